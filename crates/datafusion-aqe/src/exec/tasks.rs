//! Reads the tasks of a plan that has run, to show where its time went.

use datafusion::physical_plan::metrics::MetricValue;

use crate::operators::{SealedExec, StageReadExec};
use crate::plan::join::is_join;
use crate::plan::prelude::*;
use crate::report::{TaskGroup, TaskReport};
use crate::stats::Size;

/// A group for each sealed operator. With `streaming_since`, also one for each join that streamed.
pub(crate) fn task_groups(plan: &Plan, streaming_since: Option<Duration>) -> Vec<TaskGroup> {
    let group = |node: &Plan| match node.downcast_ref::<SealedExec>() {
        Some(sealed) => Some(of_sealed(sealed)),
        None => of_metrics(node, streaming_since.filter(|_| is_join(node))?),
    };
    nodes(plan).filter_map(group).collect()
}

fn of_sealed(sealed: &SealedExec) -> TaskGroup {
    let is_own = |name: &&str| !matches!(*name, "ProjectionExec" | "CooperativeExec" | "FenceExec");
    let operator = sealed.parts.iter().flat_map(nodes).map(|node| node.name()).find(is_own);
    let sum_over_reads = |part: &Plan, sizes: fn(&StageReadExec) -> &[Size]| {
        let mut sums = Vec::new();
        for sizes in nodes(part).filter_map(|node| node.downcast_ref()).map(sizes) {
            sums.resize(sizes.len(), 0);
            sums.iter_mut().zip(sizes).for_each(|(sum, size)| *sum += size.bytes as u64);
        }
        sums
    };
    TaskGroup {
        operator: operator.unwrap_or_default().to_owned(),
        bytes_before: sealed
            .parts
            .iter()
            .take(1)
            .flat_map(|part| sum_over_reads(part, |read| &read.stage_partitions))
            .collect(),
        bytes_after: sealed
            .parts
            .iter()
            .flat_map(|part| sum_over_reads(part, |read| &read.sizes))
            .collect(),
        tasks: sealed.ended_tasks.lock().clone(),
    }
}

fn of_metrics(join: &Plan, start: Duration) -> Option<TaskGroup> {
    let mut tasks = BTreeMap::new();
    for metric in join.metrics()?.iter() {
        let Some(partition) = metric.partition() else { continue };
        let task = tasks.entry(partition).or_insert(TaskReport { start, ..TaskReport::default() });
        match metric.value() {
            MetricValue::ElapsedCompute(time) => {
                task.elapsed += Duration::from_nanos(time.value() as u64)
            }
            MetricValue::OutputRows(rows) => task.rows += rows.value() as u64,
            MetricValue::OutputBytes(bytes) => task.bytes += bytes.value() as u64,
            _ => {}
        }
    }
    let operator = join.name().to_owned();
    (tasks.len() > 1).then(|| TaskGroup {
        operator,
        tasks: tasks.into_values().collect(),
        ..TaskGroup::default()
    })
}
