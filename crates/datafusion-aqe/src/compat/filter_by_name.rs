//! DataFusion moves a filter down a plan by the names of its columns, and so to the wrong column if two
//! have one name (apache/datafusion#25296). Such a filter is fenced, and such a dynamic filter is off.

use datafusion::config::OptimizerOptions;

use super::walk::{Names, computed, filtered_inputs, fold_up, over_fences, reads_any};
use crate::operators::FenceExec;
use crate::plan::prelude::*;

pub(super) fn guarded(plan: Plan, options: &mut OptimizerOptions) -> Result<Plan> {
    fold_up(plan, |node, inputs: Vec<Names>| {
        let mut fenced = None;
        let filtered = &inputs[filtered_inputs(node, options)];
        if let Some(below) = filtered.iter().find(|names| !names.is_empty()) {
            if node.is::<HashJoinExec>() {
                options.enable_join_dynamic_filter_pushdown = false;
            } else if node.is::<SortExec>() {
                // A limit may yet be pushed into it.
                options.enable_topk_dynamic_filter_pushdown = false;
            } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
                options.enable_aggregate_dynamic_filter_pushdown &=
                    !aggregate.group_expr().is_empty();
            } else if let Some(filter) = node.downcast_ref::<FilterExec>()
                && reads_any(filter.predicate(), below)
            {
                let own = over_fences(node)?;
                // Once a projection is inside the filter, the next one would take a namesake for the
                // column that is tested, and sink beneath it.
                fenced =
                    Some(if repeated_names(node).is_empty() { own } else { FenceExec::over(own) });
            }
        }
        let mut names: Names = inputs.into_iter().flatten().collect();
        names.extend(computed(node, |expr| reads_any(expr, &names)));
        names.extend(repeated_names(node));
        Ok((fenced, names))
    })
}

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
