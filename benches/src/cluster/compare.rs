//! Our planner against Ballista's two, by turns on one cluster.

use std::process::Command;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Serialize;

use super::local::{Launcher, LocalCluster};
use crate::case::{Case, Engine, Setting, Settings};
use crate::compare::{Arm, Comparison, median};
use crate::summary::{milliseconds, plain_table};
use crate::worker::Worker;

#[derive(Serialize)]
pub struct Outcome {
    query: String,
    /// `None` if it failed.
    ballista_static: Option<Timing>,
    ballista_adaptive: Option<Timing>,
    ours: Timing,
}

/// Medians over the runs.
#[derive(Serialize)]
struct Timing {
    seconds: f64,
    slowest_task_seconds: f64,
    jobs: f64,
    decisions: Vec<String>,
}

/// One planner's runs of one query.
struct Entrant {
    arm: Arm,
    slowest_tasks: Vec<f64>,
    jobs: Vec<f64>,
}

impl Entrant {
    fn start(case: &Case, settings: &Settings, cluster: &mut LocalCluster) -> Result<Self> {
        let worker = Worker::start(case, settings)?;
        // Connecting runs a job.
        cluster.take_tasks()?;
        let arm = Arm::first_run(worker)?;
        let mut entrant = Self { arm, slowest_tasks: Vec::new(), jobs: Vec::new() };
        entrant.record(cluster)?;
        Ok(entrant)
    }

    fn record(&mut self, cluster: &mut LocalCluster) -> Result<()> {
        let tasks = cluster.take_tasks()?;
        self.slowest_tasks.push(tasks.iter().map(|task| task.seconds).fold(0.0, f64::max));
        self.jobs.push(tasks.iter().map(|task| &task.job).unique().count() as f64);
        Ok(())
    }

    fn timing(self) -> Timing {
        let measured = self.arm.measurement();
        Timing {
            seconds: measured.median_seconds,
            slowest_task_seconds: median(self.slowest_tasks).unwrap_or_default(),
            jobs: median(self.jobs).unwrap_or_default(),
            decisions: measured.decisions.into_keys().collect(),
        }
    }
}

pub struct ClusterComparison<'a> {
    comparison: &'a Comparison,
    cluster: LocalCluster,
}

impl<'a> ClusterComparison<'a> {
    /// Its servers are this program, under its `scheduler` and `executor` commands.
    pub async fn start(comparison: &'a Comparison, executors: u16) -> Result<Self> {
        let launcher = |role: &'static str| -> Result<Launcher> {
            let program = std::env::current_exe()?;
            Ok(Box::new(move |flags| {
                let mut command = Command::new(&program);
                command.args([role, "--"]).args(flags);
                command
            }))
        };
        let mut cluster =
            LocalCluster::start(launcher("scheduler")?, launcher("executor")?, &[]).await?;
        let limit = comparison.on.memory_limit.map(|bytes| format!("--memory-limit={bytes}"));
        for _ in 0..executors {
            cluster.add_executor(limit.as_deref().as_slice()).await?;
        }
        Ok(Self { comparison, cluster })
    }

    pub async fn run(&mut self, case: &Case) -> Result<Outcome> {
        let (scheduler, cluster) = (self.cluster.scheduler_url(), &mut self.cluster);
        let slots = Setting::new("datafusion.execution.target_partitions", cluster.executors.len());
        let asked = self.comparison.on.options.iter().cloned();
        let on = |engine| Settings { engine, ..Settings::default().unlimited() };
        let on = |engine| on(engine).with([slots.clone()]).with(asked.clone());
        let stage_store = cluster.stage_store()?;
        let ours = on(Engine::Cluster { scheduler: scheduler.clone(), stage_store });
        let mut ours = Entrant::start(case, &ours, cluster)?;
        let mut theirs = [false, true].map(|adapts| {
            let planner = Setting::new("ballista.planner.adaptive.enabled", adapts);
            let settings = on(Engine::Ballista { scheduler: scheduler.clone() }).with([planner]);
            let failure =
                |error: &anyhow::Error| eprintln!("{}, Ballista: {error:.300}", case.name);
            Entrant::start(case, &settings, cluster).inspect_err(failure).ok()
        });
        for _ in 1..self.comparison.iterations {
            for entrant in theirs.iter_mut().flatten().chain([&mut ours]) {
                entrant.arm.run_again(self.comparison.prints_plans)?;
                entrant.record(cluster)?;
            }
        }
        let stock = Arm::start(case, &self.comparison.off.unlimited()).context("in one process")?;
        self.comparison.check(case, &ours.arm.answer, &stock.answer).await?;
        let [ballista_static, ballista_adaptive] = theirs.map(|run| run.map(Entrant::timing));
        let (query, ours) = (case.name.clone(), ours.timing());
        Ok(Outcome { query, ballista_static, ballista_adaptive, ours })
    }
}

pub fn print(outcomes: &[Outcome]) {
    let mut table = plain_table(&[
        "query",
        "static ms",
        "adaptive ms",
        "our ms",
        "over static",
        "over adaptive",
        "slowest task ms,\nadaptive",
        "slowest task ms,\nours",
        "our jobs",
        "decisions",
    ]);
    let shown = |timing: &Option<Timing>, show: &dyn Fn(&Timing) -> String| {
        timing.as_ref().map_or_else(|| "failed".to_owned(), show)
    };
    for Outcome { query, ballista_static, ballista_adaptive, ours } in outcomes {
        let time = |timing: &Timing| milliseconds(timing.seconds);
        let ratio = |timing: &Timing| format!("{:.2}x", timing.seconds / ours.seconds);
        let slowest = |timing: &Timing| milliseconds(timing.slowest_task_seconds);
        table.add_row([
            query.clone(),
            shown(ballista_static, &time),
            shown(ballista_adaptive, &time),
            time(ours),
            shown(ballista_static, &ratio),
            shown(ballista_adaptive, &ratio),
            shown(ballista_adaptive, &slowest),
            slowest(ours),
            ours.jobs.to_string(),
            ours.decisions.join(" "),
        ]);
    }
    println!("{}", table.trim_fmt());
    print_total("static", outcomes, |outcome| outcome.ballista_static.as_ref());
    print_total("adaptive", outcomes, |outcome| outcome.ballista_adaptive.as_ref());
}

fn print_total(planner: &str, outcomes: &[Outcome], theirs: fn(&Outcome) -> Option<&Timing>) {
    let pairs = outcomes.iter().filter_map(|o| Some([theirs(o)?.seconds, o.ours.seconds]));
    let (count, pairs) = (pairs.clone().count(), pairs.collect_vec());
    let [theirs, ours] = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).sum::<f64>());
    let logs: f64 = pairs.iter().map(|[theirs, ours]| (theirs / ours).ln()).sum();
    println!(
        "Ballista's {planner} planner ran {count} queries in {theirs:.2} s, and ours in {ours:.2} s: \
         {:.2}x, geometric mean {:.2}x",
        theirs / ours,
        (logs / count as f64).exp()
    );
}
