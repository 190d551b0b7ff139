//! DataFusion moves a filter down a plan by the names of its columns, whatever it may fail on.

use datafusion::common::Result;
use itertools::Itertools;

use crate::operators::FenceExec;
use crate::plan::{Expr, Plan, filter, nodes};

/// Filters exactly here. DataFusion would move a plain filter down, finding its columns by name:
/// wrong if names repeat, and unsafe if the predicate can fail on rows that are removed on the way.
pub(crate) fn filter_in_place(input: Plan, predicate: Expr) -> Result<Plan> {
    filter(FenceExec::over(input), predicate)
}

/// Filters `input`, and lets DataFusion move the filter down only if no column name repeats.
pub(crate) fn filter_by_position(input: Plan, predicate: Expr) -> Result<Plan> {
    if nodes(&input).all(|node| repeated_names(node).is_empty()) {
        filter(input, predicate)
    } else {
        filter_in_place(input, predicate)
    }
}

/// Names that two of `node`'s output columns share.
pub(crate) fn repeated_names(node: &Plan) -> Vec<String> {
    node.schema().fields().iter().map(|field| field.name()).duplicates().cloned().collect()
}
