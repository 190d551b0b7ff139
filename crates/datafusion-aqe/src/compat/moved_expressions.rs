//! DataFusion pushes a filter through a cast or a division, or a projection through a filter, so that
//! the expression meets rows that were to be removed first. Such a node is fenced, and a dynamic
//! filter on such a column is off.

use datafusion::config::OptimizerOptions;
use datafusion::physical_plan::aggregates::AggregateMode;
use datafusion::physical_plan::limit::LocalLimitExec;

use super::walk::{Names, computed, filtered_inputs, fold_up, over_fences, reads_any};
use crate::operators::{KeyFilterExpr, is_passthrough};
use crate::plan::expr::any_expression;
use crate::plan::prelude::*;
use crate::safety::{can_fail, is_one_of, operator_can_fail, tells_zeros_apart};

#[derive(Default)]
struct Below {
    /// Of columns whose computation could fail, or differ, on rows that are removed beneath it.
    fallible: Names,
    removes_rows: bool,
}

impl Below {
    fn could_fail(&self, expr: &Expr, schema: &Schema) -> bool {
        self.removes_rows && (reads_any(expr, &self.fallible) || can_fail(expr, schema))
    }
}

pub(super) fn guarded(plan: Plan, options: &mut OptimizerOptions) -> Result<Plan> {
    fold_up(plan, |node, inputs: Vec<Below>| {
        let Some((input, below)) = node.children().pop().zip(inputs.last()) else {
            return Ok((None, Below::default()));
        };
        let schema = input.schema();
        for side in filtered_inputs(node, options) {
            let schema = node.children()[side].schema();
            limit_dynamic_filter(node, side, &|it| inputs[side].could_fail(it, &schema), options);
        }
        let fenced = can_stray(node, below).then(|| over_fences(node)).transpose()?;
        let mut fallible = computed(node, |expr| {
            below.could_fail(expr, &schema)
                || below.removes_rows && tells_zeros_apart(expr, &schema)
        });
        let removes_rows = inputs.iter().any(|input| input.removes_rows)
            || !node.is::<ProjectionExec>() && !is_passthrough(node);
        fallible.extend(inputs.into_iter().flat_map(|input| input.fallible));
        Ok((fenced, Below { fallible, removes_rows }))
    })
}

fn limit_dynamic_filter(
    node: &Plan,
    side: usize,
    could_fail: &dyn Fn(&Expr) -> bool,
    options: &mut OptimizerOptions,
) {
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        options.enable_join_dynamic_filter_pushdown &=
            !join.on().iter().any(|(left, right)| could_fail([left, right][side]));
    } else if node.is::<SortExec>() && node.fetch().is_some() {
        options.enable_topk_dynamic_filter_pushdown &= !any_expression(node, could_fail);
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>()
        && *aggregate.mode() == AggregateMode::Partial
        && aggregate.group_expr().is_empty()
    {
        options.enable_aggregate_dynamic_filter_pushdown &= !any_expression(node, could_fail);
    }
}

fn can_stray(node: &Plan, below: &Below) -> bool {
    if let Some(filter) = node.downcast_ref::<FilterExec>() {
        return reads_any(filter.predicate(), &below.fallible);
    }
    node.downcast_ref::<ProjectionExec>().is_some_and(|projection| {
        let kept = projection.expr().iter().filter_map(|it| as_column(&it.expr)).collect_vec();
        would_sink(projection.input(), &kept) && operator_can_fail(node)
    })
}

/// Whether a projection that keeps the columns `kept` of `input` would sink beneath a filter. It
/// does so if it keeps all that the filter reads.
fn would_sink(input: &Plan, kept: &[usize]) -> bool {
    if let Some(projection) = input.downcast_ref::<ProjectionExec>() {
        let sources = kept.iter().filter_map(|&at| as_column(&projection.expr().get(at)?.expr));
        return would_sink(projection.input(), &sources.collect_vec());
    }
    if let Some(filter) = input.downcast_ref::<FilterExec>() {
        // A runtime filter guards nothing: the query as written has none.
        let mut guards = split_conjunction(filter.predicate());
        guards.retain(|conjunct| !conjunct.is::<KeyFilterExpr>());
        if !guards.is_empty() {
            return guards.into_iter().flat_map(columns_of).all(|at| kept.contains(&at));
        }
    }
    let lets_through =
        is_one_of!(input, FilterExec, SortExec, GlobalLimitExec, LocalLimitExec, UnionExec);
    lets_through && input.children().into_iter().any(|child| would_sink(child, kept))
}
