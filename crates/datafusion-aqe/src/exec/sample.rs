//! Tries a plan on the first rows of its one scan, to learn what its filters and groups do.
//!
//! The scan is dropped afterwards and started again when its turn comes, so it misses no runtime
//! filter, and no request to a remote store is left open meanwhile.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, collect};
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::finisher::fresh;
use super::query::Query;
use crate::plan::source::{is_scan, reading_only_its_fields};
use crate::plan::{
    Plan, as_plain_filter, is_passthrough, map_children, nodes, only_child, with_child,
};
use crate::rules::estimator::estimate;
use crate::rules::safety::is_repeatable;
use crate::stage::StageRunner;

/// Data is often sorted, so one place in it says little.
const PLACES: usize = 2;

pub(super) struct Sample {
    /// The plan's output for one batch from each place.
    pub outputs: Vec<Vec<RecordBatch>>,
    /// Rows of the scan for each row that was read.
    scale: f64,
}

impl Sample {
    /// The rows that the plan would give from all of its scan. Never none.
    pub fn rows_of_whole(&self) -> f64 {
        let rows: usize = self.outputs.iter().flatten().map(RecordBatch::num_rows).sum();
        (rows as f64).max(0.5) * self.scale
    }
}

/// Whether `plan` is one scan under operators that can run on a part of it, without the rules.
pub(super) fn can_sample(plan: &Plan) -> bool {
    let runs_raw = |node: &Plan| {
        is_scan(node)
            || as_plain_filter(node).is_some()
            || node.is::<ProjectionExec>()
            || is_passthrough(node)
            || node.is::<AggregateExec>() && node.required_input_ordering() == [None]
    };
    nodes(plan).all(runs_raw) && is_repeatable(plan)
}

/// `None` if it fails: a part of a group can, where the whole would not.
pub(super) async fn sample(query: &Query, plan: &Plan) -> Option<Sample> {
    try_sample(query, plan).await.ok().flatten()
}

async fn try_sample(query: &Query, plan: &Plan) -> Result<Option<Sample>> {
    let plan = &with_fields_in_scan(plan)?;
    let Some(scan) = nodes(plan).last() else { return Ok(None) };
    let total_rows = estimate(scan).rows;
    let divided = match query.config().optimizer.repartition_file_scans {
        true => scan.repartitioned(PLACES, query.config())?,
        false => None,
    };
    let scan = fresh(divided.unwrap_or_else(|| Arc::clone(scan)))?;
    let places = (0..scan.output_partitioning().partition_count().min(PLACES)).map(|place| {
        let (plan, scan, context) =
            (Arc::clone(plan), Arc::clone(&scan), Arc::clone(&query.context));
        StageRunner::spawn(async move {
            let Some(batch) = scan.execute(place, Arc::clone(&context))?.try_next().await? else {
                return Ok(None);
            };
            let rows = batch.num_rows();
            let source = MemorySourceConfig::try_new_exec(&[vec![batch]], scan.schema(), None)?;
            Ok(Some((rows, collect(fresh(over(&plan, source)?)?, context).await?)))
        })
    });
    let (rows, outputs): (Vec<usize>, Vec<_>) =
        try_join_all(places).await?.into_iter().flatten().unzip();
    let rows: usize = rows.into_iter().sum();
    Ok((rows > 0).then(|| Sample { outputs, scale: (total_rows / rows as f64).max(1.0) }))
}

fn with_fields_in_scan(plan: &Plan) -> Result<Plan> {
    reading_only_its_fields(plan).map_or_else(|| map_children(plan, with_fields_in_scan), Ok)
}

fn over(plan: &Plan, source: Plan) -> Result<Plan> {
    match only_child(plan) {
        Some(child) => with_child(plan, over(child, source)?),
        None => Ok(source),
    }
}
