//! The time that a query's scans take alone, which no better plan can save unless it reads less.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;

use crate::case::{Case, Settings};

/// Runs each scan of the plan that `stock` makes, one after another, and drops its rows.
pub async fn seconds(case: &Case, stock: &Settings) -> Result<f64> {
    let session = case.open(stock).await?;
    let (mut nodes, mut seconds) =
        (vec![session.query().await?.create_physical_plan().await?], 0.0);
    while let Some(node) = nodes.pop() {
        nodes.extend(node.children().into_iter().map(Arc::<dyn ExecutionPlan>::clone));
        if node.children().is_empty() {
            let start = Instant::now();
            execute_stream(node, session.ctx.task_ctx())?.try_for_each(async |_| Ok(())).await?;
            seconds += start.elapsed().as_secs_f64();
        }
    }
    Ok(seconds)
}
