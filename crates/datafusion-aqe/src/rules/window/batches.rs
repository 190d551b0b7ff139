//! Has ranks, `lag`, `lead` and running aggregates computed a batch at a time.
//!
//! It acts on an optimized plan, so DataFusion has chosen the sort. The operator gives the same rows
//! in the same order.
//!
//! ```text
//! BoundedWindowAggExec        BatchWindowExec
//!   SortExec             =>     MemorySortExec, if it need not spill
//! ```

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::known;
use crate::operators::{BatchWindow, MemorySort, StreamExec};
use crate::plan::join::is_join;
use crate::plan::{Plan, bare, is_flat, nodes};
use crate::report::{Decision, DecisionKind};
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::rules::exchange::may_outgrow;
use crate::rules::peek::is_large;
use crate::rules::rule::{Outcome, Rule, Site};

pub(in crate::rules) struct InBatches {
    decision: Decision,
    operator: BatchWindow,
    input: Plan,
}

#[async_trait]
impl Rule for InBatches {
    fn find(node: &Plan, _: &Site) -> Option<Self> {
        let (window, input) = known(node)?;
        let decision = Decision::new(DecisionKind::BatchWindow, window.describe())
            .count("functions", window.calls.len())
            .count("est_rows", estimate(input).rows as usize);
        let operator = BatchWindow::new(window, input.schema(), node.schema())?;
        Some(Self { decision, operator, input: Arc::clone(input) })
    }

    fn may_gain(node: &Plan, site: &Site) -> bool {
        known(node).is_some_and(|(_, input)| is_large(&estimate(input), site.options))
    }

    fn decision(&self) -> Option<Decision> {
        Some(self.decision.clone())
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let sorted = sorted_in_memory(context, &node, &self.input).unwrap_or(self.input);
        Ok(Outcome::rewritten(StreamExec::in_place_of(&node, Arc::new(self.operator), sorted)))
    }
}

/// In place of the window's `input`, if that is a sort which will not have to spill.
fn sorted_in_memory(context: &PlanningContext, window: &Plan, input: &Plan) -> Option<Plan> {
    let sort = bare::<SortExec>(input).filter(|sort| sort.fetch().is_none())?;
    let (rows, pool_size) = (sort.input(), context.machine.pool_size);
    // A join may give any number of rows.
    let fits = pool_size.is_none() || !may_outgrow(window, pool_size) && !nodes(rows).any(is_join);
    // Gathering from many dictionaries, or from the parts of a nested column, is slow.
    let is_plain = rows.schema().fields().iter().all(|field| is_flat(field.data_type()));
    let keeps_partitions = rows.output_partitioning().partition_count()
        == input.output_partitioning().partition_count();
    let operator = MemorySort { order: sort.expr().clone(), schema: input.schema() };
    (fits && is_plain && keeps_partitions)
        .then(|| StreamExec::in_place_of(input, Arc::new(operator), Arc::clone(rows)))
}

#[cfg(test)]
before_and_after!(BatchWindow, "SELECT lag(v) OVER (PARTITION BY k ORDER BY id) FROM facts");
