//! Runs a stage in this process, as tokio tasks: one for each partition of its plan.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::sync::Notify;
use tracing::Instrument;

use super::tasks::spawn_all;
use super::writer::{TaskOutput, TaskWriter};
use super::{Holds, Remainder, Shuffle, Stage, StageStore};
use crate::plan::prelude::*;
use crate::report::{StageReport, TaskReport};
use crate::stats::keys::KeyProfile;

#[derive(Debug)]
pub(crate) struct StageRunner {
    pub store: Arc<StageStore>,
    pub context: Arc<TaskContext>,
    pub started: Instant,
}

/// A stage to run.
pub(crate) struct StageSpec {
    /// Optimized.
    pub plan: Plan,
    pub shuffle: Option<Shuffle>,
    pub estimated_rows: f64,
    /// Once it has stored more than this, the rest of each task is left as a [`Remainder`].
    pub byte_limit: usize,
}

pub(crate) struct StageOutcome {
    pub stage: Stage,
    /// For each task, what it had yet to produce when the stage passed its byte limit.
    pub remainders: Vec<Option<Remainder>>,
    pub report: StageReport,
    pub metrics: RemoteMetrics,
    /// Whether it ran on other machines, which always store their rows.
    pub is_remote: bool,
}

/// Of the operators that have run on other machines, by the address of each one's node.
pub(crate) type RemoteMetrics = HashMap<usize, MetricsSet>;

pub(crate) struct TaskOutcome {
    pub output: TaskOutput,
    pub remainder: Option<Remainder>,
    pub report: TaskReport,
}

impl StageRunner {
    pub async fn run(&self, id: usize, spec: &StageSpec, holds: Holds) -> Result<StageOutcome> {
        let (plan, shuffle, byte_limit) = (&spec.plan, &spec.shuffle, spec.byte_limit);
        let span = tracing::debug_span!("stage", id);
        let task_count = plan.output_partitioning().partition_count();
        let (stored, passed) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
        let tasks = (0..task_count).map(|partition| {
            let (plan, context) = (Arc::clone(plan), Arc::clone(&self.context));
            let (stored, query_start) = (Arc::clone(&stored), self.started);
            let batch_size = context.session_config().batch_size();
            let (store, passed) = (Arc::clone(&self.store), Arc::clone(&passed));
            let mut writer =
                TaskWriter::new(Arc::clone(&store), shuffle.clone(), task_count, batch_size);
            async move {
                let start = Instant::now();
                let schema = plan.schema();
                let mut stream = plan.execute(partition, context)?;
                let mut passing = pin!(passed.notified());
                let stopped = loop {
                    // A task whose filter passes nothing must not keep the paused ones waiting.
                    let next = poll_fn(|cx| match stream.poll_next_unpin(cx) {
                        Poll::Pending
                            if stored.load(Relaxed) > byte_limit
                                || passing.poll_unpin(cx).is_ready() =>
                        {
                            Poll::Ready(Poll::Pending)
                        }
                        next => next.map(Poll::Ready),
                    });
                    let Poll::Ready(next) = next.await else {
                        break Some((stream, holds > Holds::Nothing));
                    };
                    let Some(batch) = next.transpose()? else {
                        drop(stream);
                        break None;
                    };
                    let before = writer.stored_bytes();
                    writer.push(relabel(batch, &schema)?).await?;
                    let added = writer.stored_bytes() - before;
                    if stored.fetch_add(added, Relaxed) + added > byte_limit {
                        // The others may be queued for what this one keeps until its end.
                        if holds == Holds::Anything {
                            passed.notify_waiters();
                        }
                        break Some((stream, holds == Holds::Anything));
                    }
                    tokio::task::consume_budget().await;
                };
                let remainder = stopped.map(|(rest, may_own)| match may_own {
                    true => Remainder::running(rest, holds, schema, store, batch_size),
                    false => Remainder::paused(rest, holds),
                });
                let output = writer.finish().await?;
                let report = output.report(start.duration_since(query_start), start.elapsed());
                Ok(TaskOutcome { output, remainder, report })
            }
            .instrument(span.clone())
        });
        let ended = spawn_all(tasks.collect()).await?;
        Ok(StageOutcome::of_tasks(id, plan, shuffle.as_ref(), ended))
    }
}

impl StageOutcome {
    pub fn of_tasks(
        id: usize,
        plan: &Plan,
        shuffle: Option<&Shuffle>,
        tasks: Vec<TaskOutcome>,
    ) -> Self {
        let mut partitions = vec![Vec::new(); shuffle.map_or(0, |s| s.partitions)];
        let mut report = StageReport { id, shuffled: shuffle.is_some(), ..StageReport::default() };
        let (mut profilers, mut remainders) = (Vec::new(), Vec::new());
        for TaskOutcome { output, remainder, report: task } in tasks {
            if report.shuffled {
                partitions.iter_mut().zip(output.partitions).for_each(|(all, own)| all.extend(own));
            } else {
                partitions.extend(output.partitions);
            }
            profilers.extend(output.profiler);
            remainders.push(remainder);
            report.rows += task.rows;
            report.bytes += task.bytes;
            report.spilled_bytes += output.spilled_bytes as u64;
            report.tasks.push(task);
        }
        report.finished = remainders.iter().all(Option::is_none);
        let profile = shuffle.filter(|s| s.profile).map(|_| KeyProfile::merge(profilers));
        let stage = Stage { id, schema: plan.schema(), partitions, profile };
        Self { stage, remainders, report, metrics: RemoteMetrics::new(), is_remote: false }
    }
}
