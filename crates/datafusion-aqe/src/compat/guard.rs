//! Keeps a fragment clear of the faults in DataFusion's rules.
//!
//! Stock has them too, but in other plans than ours: a swapped join or an added filter can reach a
//! fault that the query as written escapes.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::OptimizerOptions;
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::lambda::with_portable_lambdas;
use super::short_circuit::with_sure_short_circuits;
use crate::compat::filter_by_name::repeated_names;
use crate::operators::FenceExec;
use crate::operators::KeyFilterExpr;
use crate::operators::is_passthrough;
use crate::plan::expr::{any_expression, as_column, columns_of};
use crate::plan::{Expr, Plan, as_plain_filter, filter};
use crate::safety::{can_fail, has_floats, operator_can_fail, tells_zeros_apart};

/// `plan` with a fence wherever a rule would go wrong. Each kind of dynamic filter that could remove
/// the wrong rows, or fail, is turned off in `options`.
pub(crate) fn guarded(plan: &Plan, options: &mut OptimizerOptions) -> Result<Plan> {
    Ok(guard(plan, options)?.plan)
}

/// A filter on its way down finds its columns by name, and takes on the expressions behind them.
struct Guarded {
    plan: Plan,
    /// In the output of any node of `plan`, with the names of columns that are computed from them.
    repeated_names: HashSet<String>,
    /// Of columns whose computation could fail, or differ, on rows that are removed beneath it.
    fallible_names: HashSet<String>,
    removes_rows: bool,
}

fn guard(node: &Plan, options: &mut OptimizerOptions) -> Result<Guarded> {
    let mut inputs: Vec<_> =
        node.children().into_iter().map(|input| guard(input, options)).try_collect()?;
    // A join's filter goes down its last input, as does that of a node with only one.
    if let Some(target) = inputs.last_mut() {
        limit_dynamic_filter(node, target, options);
        if node.downcast_ref::<FilterExec>().is_some_and(|filter| can_stray(filter, target)) {
            target.plan = FenceExec::over(Arc::clone(&target.plan));
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>()
            && operator_can_fail(node)
        {
            let kept = projection.expr().iter().filter_map(|p| as_column(&p.expr)).collect_vec();
            if would_sink(&target.plan, &kept) {
                target.plan = FenceExec::over(Arc::clone(&target.plan));
            }
        }
    }

    let children = inputs.iter().map(|input| Arc::clone(&input.plan)).collect();
    let mut plan =
        with_portable_lambdas(replace_children_if_necessary(Arc::clone(node), children)?)?;
    plan = with_sure_guards(plan)?;
    // DataFusion takes these to be as sorted as their input, though each set fills some columns
    // with NULL. The final aggregate would then emit a group twice.
    if node.downcast_ref::<AggregateExec>().is_some_and(|a| a.group_expr().has_grouping_set()) {
        plan = FenceExec::hiding_order(plan);
    }
    // DataFusion pushes a projection through it without moving its filter's columns.
    if node.downcast_ref::<SortMergeJoinExec>().is_some_and(|join| join.filter().is_some()) {
        plan = FenceExec::over(plan);
    }
    let mut output = Guarded {
        plan,
        repeated_names: repeated_names(node).into_iter().collect(),
        fallible_names: inputs.first().map(|input| fallible_names(node, input)).unwrap_or_default(),
        removes_rows: !inputs.is_empty() && !node.is::<ProjectionExec>() && !is_passthrough(node),
    };
    for input in inputs {
        let derived =
            computed(node).into_iter().filter(|it| reads_any(it.expr, &input.repeated_names));
        output.repeated_names.extend(derived.map(|it| it.name.to_owned()));
        output.repeated_names.extend(input.repeated_names);
        output.fallible_names.extend(input.fallible_names);
        output.removes_rows |= input.removes_rows;
    }
    Ok(output)
}

struct Computed<'a> {
    expr: &'a Expr,
    name: &'a str,
}

/// The columns of `node` that a filter on its way down replaces with their expressions.
fn computed(node: &Plan) -> Vec<Computed<'_>> {
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        projection.expr().iter().map(|p| Computed { expr: &p.expr, name: &p.alias }).collect()
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        aggregate.group_expr().expr().iter().map(|(expr, name)| Computed { expr, name }).collect()
    } else {
        Vec::new()
    }
}

/// The columns that `node` computes, and that a filter must not compute further down.
fn fallible_names(node: &Plan, input: &Guarded) -> HashSet<String> {
    let fallible = computed(node).into_iter().filter(|Computed { expr, .. }| {
        input.could_fail_below(expr)
            || input.removes_rows && tells_zeros_apart(expr, &input.plan.schema())
    });
    fallible.map(|it| it.name.to_owned()).collect()
}

impl Guarded {
    fn could_fail_below(&self, expr: &Expr) -> bool {
        self.removes_rows
            && (reads_any(expr, &self.fallible_names) || can_fail(expr, &self.plan.schema()))
    }
}

fn reads_any(expr: &Expr, names: &HashSet<String>) -> bool {
    !names.is_empty() && collect_columns(expr).iter().any(|column| names.contains(column.name()))
}

fn limit_dynamic_filter(node: &Plan, target: &Guarded, options: &mut OptimizerOptions) {
    let has_unique_names = target.repeated_names.is_empty();
    let is_safe = || has_unique_names && !any_expression(node, |e| target.could_fail_below(e));
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        let has_fallible_key = join.on().iter().any(|(_, key)| target.could_fail_below(key));
        options.enable_join_dynamic_filter_pushdown &=
            has_unique_names && !has_fallible_key && !hashes_floats(join);
    } else if node.is::<SortExec>() && node.fetch().is_some() {
        options.enable_topk_dynamic_filter_pushdown &= is_safe();
    } else if node.is::<SortExec>() {
        // A limit may yet be pushed into it.
        options.enable_topk_dynamic_filter_pushdown &= has_unique_names;
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>()
        && *aggregate.mode() == AggregateMode::Partial
        && aggregate.group_expr().is_empty()
    {
        options.enable_aggregate_dynamic_filter_pushdown &=
            is_safe() && bounds_one_column(aggregate);
    }
}

/// The filter of a `min` or `max` leaves out the calls that have no bound, because their argument
/// is computed or has been NULL so far. It then skips rows that those need. A partition of NULLs can
/// also wipe the bound of a `min`, which leaves only that of a `max` beside it.
fn bounds_one_column(aggregate: &AggregateExec) -> bool {
    let arguments =
        aggregate.aggr_expr().iter().map(|call| (call.fun().name(), call.expressions()));
    arguments.zip(aggregate.filter_expr()).all_equal()
}

fn can_stray(filter: &FilterExec, input: &Guarded) -> bool {
    let hazards = [&input.repeated_names, &input.fallible_names];
    !input.plan.is::<FenceExec>()
        && hazards.iter().any(|names| reads_any(filter.predicate(), names))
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
    let lets_through = input.is::<FilterExec>()
        || input.is::<SortExec>()
        || input.is::<GlobalLimitExec>()
        || input.is::<LocalLimitExec>()
        || input.is::<UnionExec>();
    lets_through && input.children().into_iter().any(|child| would_sink(child, kept))
}

fn with_sure_guards(node: Plan) -> Result<Plan> {
    let Some(own) = as_plain_filter(&node) else { return Ok(node) };
    let sure = with_sure_short_circuits(own.predicate(), &own.input().schema())?;
    if sure.transformed { filter(Arc::clone(own.input()), sure.data) } else { Ok(node) }
}

/// A join takes -0.0 for 0.0, but its dynamic filter does not. Which rows that loses depends on the
/// side that is hashed.
fn hashes_floats(join: &HashJoinExec) -> bool {
    let mut keys =
        join.on().iter().filter_map(|(key, _)| key.return_field(&join.left().schema()).ok());
    keys.any(|key| has_floats(&key))
}
