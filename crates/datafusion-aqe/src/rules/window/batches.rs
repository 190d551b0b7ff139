//! Has window functions computed a batch at a time.
//!
//! It acts on an optimized plan, so DataFusion has chosen the sort. The operator gives the same rows
//! in the same order.
//!
//! ```text
//! BoundedWindowAggExec   =>   BatchWindowExec
//! ```

use datafusion::physical_plan::WindowExpr;

use super::known;
use crate::operators::{BatchWindow, StreamExec};
use crate::plan::window::{WindowCall, is_whole_partition};
use crate::rules::peek::is_large;
use crate::rules::prelude::*;

pub(in crate::rules) struct InBatches {
    decision: Decision,
    /// `None` if it has a function that only DataFusion computes.
    operator: Option<BatchWindow>,
    input: Plan,
}

/// Such as `median over a sliding ROWS frame`.
fn describe(call: &Arc<dyn WindowExpr>) -> String {
    let (function, frame) =
        (call.name().split('(').next().unwrap_or_default(), call.get_window_frame());
    match (frame.start_bound.is_unbounded(), is_whole_partition(frame)) {
        (_, true) => format!("{function} over whole partitions"),
        (true, _) => format!("{function} over a growing {} frame", frame.units),
        _ => format!("{function} over a sliding {} frame", frame.units),
    }
}

#[async_trait]
impl Rule for InBatches {
    fn find(node: &Plan, _: &Site) -> Option<Self> {
        let (calls, input) = (window_exprs(node)?, Arc::clone(only_child(node)?));
        let made = match known(node) {
            Some((window, _)) => {
                let subject = window.describe();
                BatchWindow::try_new(window, &input, node.schema()).map(|it| (subject, it))
            }
            None => Err(calls.iter().position(|call| WindowCall::of(call).is_none())?),
        };
        let (subject, operator) = match made {
            Ok((subject, operator)) => (subject, Some(operator)),
            Err(lacking) => (describe(calls.get(lacking)?).into(), None),
        };
        let decision = Decision::new(DecisionKind::BatchWindow, subject)
            .count("functions", calls.len())
            .count("est_rows", estimate(&input).rows as usize);
        Some(Self { decision, operator, input })
    }

    /// Its sort gains, whatever its functions are.
    fn may_gain(node: &Plan, site: &Site) -> bool {
        let input = window_exprs(node).and(only_child(node));
        input.is_some_and(|input| {
            site.pool_size.is_some() || is_large(&estimate(input), site.options)
        })
    }

    fn decision(&self) -> Option<Decision> {
        Some(self.decision.clone())
    }

    async fn apply(self: Box<Self>, node: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        let Some(own) = self.operator else {
            let reason = "that function or frame is only computed a row at a time";
            return Ok(Outcome::declined(node, Objection::new(reason)));
        };
        Ok(Outcome::rewritten(StreamExec::in_place_of(&node, Arc::new(own), self.input)))
    }
}

before_and_after!(BatchWindow, "SELECT lag(v) OVER (PARTITION BY k ORDER BY id) FROM facts");
