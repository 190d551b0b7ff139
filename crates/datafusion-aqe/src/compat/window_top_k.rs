//! A top-k makes the aggregate beneath it keep only its best groups, even through a window, which then
//! counts and ranks only those (apache/datafusion#25066).

use crate::plan::prelude::*;

pub(super) fn is_at_risk(plan: &Plan) -> bool {
    let mut windows = nodes(plan).filter(|node| window_exprs(node).is_some());
    windows.any(|window| nodes(window).any(|node| node.is::<AggregateExec>()))
}
