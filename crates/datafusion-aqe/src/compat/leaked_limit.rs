//! A top-k directly over an operator that needs sorted input hands its limit on to that operator's own
//! sort, which then drops rows that the operator needs (apache/datafusion#24927).

use datafusion::physical_plan::InputOrderMode;

use super::walk::over_fences;
use crate::plan::prelude::*;

pub(super) fn stopped(node: &Plan) -> Result<Option<Plan>> {
    let top_k = node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_some());
    let is_at_risk = top_k.map(SortExec::input).is_some_and(|input| {
        match input.downcast_ref::<AggregateExec>() {
            Some(aggregate) => *aggregate.input_order_mode() != InputOrderMode::Linear,
            None => input.required_input_ordering().iter().any(Option::is_some),
        }
    });
    is_at_risk.then(|| over_fences(node)).transpose()
}
