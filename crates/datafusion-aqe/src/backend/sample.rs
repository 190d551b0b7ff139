//! Tries a plan on the first rows of its one scan, to learn what its filters and groups do.
//!
//! The scan is dropped afterwards and started again when its turn comes, so it misses no runtime
//! filter, and no request to a remote store is left open meanwhile.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlanProperties, collect};
use futures::TryStreamExt;

use crate::compat::stale_state::fresh;
use crate::plan::source::reading_only_its_fields;
use crate::plan::{Plan, map_children, nodes, only_child, with_child};
use crate::rules::estimator::estimate;
use crate::stage::tasks::spawn_all;
use crate::stats::Sample;

/// Data is often sorted, so one place in it says little.
const PLACES: usize = 2;

pub(crate) async fn sample(
    plan: &Plan,
    config: &ConfigOptions,
    ctx: &Arc<TaskContext>,
) -> Result<Option<Sample>> {
    let plan = &with_fields_in_scan(plan)?;
    let Some(scan) = nodes(plan).last() else { return Ok(None) };
    let total_rows = estimate(scan).rows;
    let divided = match config.optimizer.repartition_file_scans {
        true => scan.repartitioned(PLACES, config)?,
        false => None,
    };
    let scan = fresh(divided.unwrap_or_else(|| Arc::clone(scan)))?;
    let places = (0..scan.output_partitioning().partition_count().min(PLACES)).map(|place| {
        let (plan, scan, context) = (Arc::clone(plan), Arc::clone(&scan), Arc::clone(ctx));
        async move {
            let Some(batch) = scan.execute(place, Arc::clone(&context))?.try_next().await? else {
                return Ok(None);
            };
            let rows = batch.num_rows();
            let source = MemorySourceConfig::try_new_exec(&[vec![batch]], scan.schema(), None)?;
            Ok(Some((rows, collect(fresh(over(&plan, source)?)?, context).await?)))
        }
    });
    let (rows, places): (Vec<usize>, Vec<_>) =
        spawn_all(places.collect()).await?.into_iter().flatten().unzip();
    let rows: usize = rows.into_iter().sum();
    Ok((rows > 0).then(|| Sample { places, scale: (total_rows / rows as f64).max(1.0) }))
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
