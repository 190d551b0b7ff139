//! One process for each query and setting, so that its peak memory is its own. It reads requests
//! and writes replies as lines of JSON.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc;
use std::time::Duration;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_aqe::{QueryReport, TaskGroup};
use itertools::Itertools;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::case::{Case, Session, Settings};
use crate::clients::{self, Served};
use crate::harness::report_of;

#[derive(Serialize, Deserialize)]
struct Job {
    case: Case,
    settings: Settings,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub wants_answer: bool,
    pub wants_plan: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    /// From the parsed statement to its last row, planning included.
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Of the process so far. Known on Linux.
    pub peak_rss: Option<u64>,
    pub shuffled_bytes: u64,
    pub decisions: BTreeMap<String, usize>,
    pub fell_back: bool,
    /// The slowest task over the median, in the longest operator that read a stored shuffle.
    pub straggler_ratio: Option<f64>,
    pub store_requests: Option<u64>,
    pub store_bytes: Option<u64>,
    pub answer: Option<Answer>,
    pub plan: Option<String>,
}

pub struct Worker {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(case: &Case, settings: &Settings) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("worker")
            .current_dir(&case.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn()?;
        let requests = process.stdin.take().context("no pipe to the worker")?;
        let replies = BufReader::new(process.stdout.take().context("no pipe from the worker")?);
        let mut worker = Self { process, requests, replies };
        worker.ask::<()>(&Job { case: case.clone(), settings: settings.clone() })?;
        Ok(worker)
    }

    pub fn run(&mut self, request: &Request) -> Result<Run> {
        self.ask(request)
    }

    /// Runs the case from as many clients as it asks for.
    pub fn serve_clients(&mut self, seconds: f64) -> Result<Served> {
        self.ask(&seconds)
    }

    fn ask<T: for<'de> Deserialize<'de>>(&mut self, request: &impl Serialize) -> Result<T> {
        writeln!(self.requests, "{}", serde_json::to_string(request)?)?;
        let mut line = String::new();
        if self.replies.read_line(&mut line)? == 0 {
            return Err(anyhow!("the process ended: {}", self.process.wait()?));
        }
        serde_json::from_str::<Result<T, String>>(&line)?.map_err(|error| anyhow!(error))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // An empty line asks it to end, which lets it remove its temporary files.
        let _ = writeln!(self.requests);
        let _ = self.process.wait();
    }
}

/// The worker's side.
pub async fn serve() -> Result<()> {
    fn reply<T: Serialize>(result: Result<T, &anyhow::Error>) -> Result<()> {
        println!("{}", serde_json::to_string(&result.map_err(|error| format!("{error:#}")))?);
        Ok(())
    }
    let mut lines =
        std::io::stdin().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let Job { case, settings } = serde_json::from_str(&lines.next().context("no job was given")?)?;
    let session = case.open(&settings).await;
    reply(session.as_ref().map(|_| ()))?;
    let Ok(session) = session.map(Arc::new) else { return Ok(()) };
    for line in lines {
        match line.parse() {
            Ok(seconds) => reply(clients::serve(&case, &session, seconds).await.as_ref())?,
            Err(_) => {
                let _watch = settings.time_limit.map(|limit| {
                    end_after(limit, move || {
                        let error = anyhow!("it took over {} s; see --time-limit", limit.as_secs());
                        drop(reply::<()>(Err(&error)));
                    })
                });
                reply(measure(&session, serde_json::from_str(&line)?).await.as_ref())?;
            }
        }
    }
    Ok(())
}

/// Ends the process unless the result is dropped in time. A query that never yields ignores a timer.
fn end_after(limit: Duration, last_word: impl FnOnce() + Send + 'static) -> mpsc::Sender<()> {
    let (watch, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        if dropped.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
            last_word();
            std::process::exit(1);
        }
    });
    watch
}

async fn measure(session: &Session, request: Request) -> Result<Run> {
    session.clear_output()?;
    session.store.as_ref().map(|store| (store.take_requests(), store.take_bytes_read()));
    let (start, cpu_start) = (Instant::now(), cpu_seconds()?);
    let plan = session.query().await?.create_physical_plan().await?;
    let batches = collect(Arc::clone(&plan), session.ctx.task_ctx()).await?;
    let elapsed = start.elapsed();

    let report = report_of(&session.ctx, &plan);
    let stored: u64 =
        report.stages.iter().filter(|stage| stage.shuffled).map(|stage| stage.bytes).sum();
    let mut run = Run {
        seconds: 0.0,
        cpu_seconds: cpu_seconds()? - cpu_start,
        peak_rss: peak_rss(),
        shuffled_bytes: stored + streamed_shuffle_bytes(plan.as_ref()),
        decisions: report
            .decisions
            .iter()
            .map(|d| d.kind.to_string())
            .counts()
            .into_iter()
            .collect(),
        fell_back: report.fell_back,
        straggler_ratio: straggler_ratio(&report),
        store_requests: session.store.as_ref().map(|store| store.take_requests()),
        store_bytes: session.store.as_ref().map(|store| store.take_bytes_read()),
        answer: request.wants_answer.then(|| Answer::new(&plan.schema(), &batches)).transpose()?,
        plan: request.wants_plan.then(|| {
            DisplayableExecutionPlan::with_metrics(plan.as_ref()).indent(false).to_string()
        }),
    };
    // A plan frees its hash tables when it is dropped, and that is part of the query.
    let start = Instant::now();
    drop(plan);
    run.seconds = (elapsed + start.elapsed()).as_secs_f64();
    Ok(run)
}

fn streamed_shuffle_bytes(plan: &dyn ExecutionPlan) -> u64 {
    use datafusion::physical_plan::metrics::MetricValue::OutputBytes;
    let is_hashed =
        matches!(plan.properties().partitioning, datafusion::physical_expr::Partitioning::Hash(..));
    let metrics = plan.metrics().filter(|_| plan.name() == "RepartitionExec" && is_hashed);
    let own = metrics.and_then(|metrics| metrics.sum(|m| matches!(m.value(), OutputBytes(_))));
    let beneath: u64 =
        plan.children().into_iter().map(|child| streamed_shuffle_bytes(child.as_ref())).sum();
    own.map_or(0, |bytes| bytes.as_usize() as u64) + beneath
}

fn straggler_ratio(report: &QueryReport) -> Option<f64> {
    let busy_time = |group: &&TaskGroup| {
        group.tasks.iter().map(|task| task.elapsed).sum::<std::time::Duration>()
    };
    report
        .task_groups
        .iter()
        .filter(|group| !group.bytes_before.is_empty())
        .max_by_key(busy_time)?
        .straggler_ratio()
}

/// Of all the process's threads, so far.
pub fn cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

pub(crate) fn peak_rss() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kilobytes.trim().parse::<u64>().ok()? * 1024)
}
