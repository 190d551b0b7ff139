//! Finds the subplans that may be copies of each other.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;

use super::fuse_scan::table_hash;
use crate::plan::expr::any_expression;
use crate::rules::costs::ROWS_WORTH_TUNING;
use crate::rules::prelude::*;

/// A subplan's operators and tables, apart from its filters and projections.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    hash: u64,
    pub operators: usize,
    /// Whose scalar subqueries it reads. Those are ready only beneath their own `ScalarSubqueryExec`.
    subquery_slots: Option<u64>,
}

pub(super) struct Candidate<'a> {
    pub plan: &'a Plan,
    pub shape: Shape,
    /// Equal for copies whose filters compare with the same constants.
    pub constants: u64,
}

/// Filtered files, aggregates, windows and whole regions of joins. A part of a region is left alone, since sharing
/// it would fix the region's order.
pub(super) fn find_candidates<'a>(plan: &'a Plan, site: &Site) -> Vec<Candidate<'a>> {
    let mut found = Vec::new();
    visit(plan, false, &mut found);
    let least_rows = site.options.scale.of(ROWS_WORTH_TUNING) as f64;
    found.retain(|it| it.shape.operators > 1 || estimate(it.plan).unfiltered_rows >= least_rows);
    found
}

fn hash_of(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn visit<'a>(plan: &'a Plan, under_join: bool, found: &mut Vec<Candidate<'a>>) -> Candidate<'a> {
    let (is_join, filter) = (JoinNode::of(plan).is_some(), as_plain_filter(plan));
    let is_transparent = plan.is::<ProjectionExec>() || filter.is_some();
    let in_region = is_join || under_join && is_transparent;
    let inputs = plan.children().into_iter().map(|c| visit(c, in_region, found)).collect_vec();
    let subquery_slots =
        subquery_slots(plan).or_else(|| inputs.iter().find_map(|input| input.shape.subquery_slots));
    let own_constants = filter.map_or(0, |filter| constants_in(filter.predicate()));
    let constants =
        inputs.iter().map(|input| input.constants).fold(own_constants, u64::wrapping_add);
    if let ([input], true) = (&inputs[..], is_transparent) {
        let own = || Candidate { plan, shape: Shape { subquery_slots, ..input.shape }, constants };
        found.extend(filter.and_then(|filter| as_file_scan(filter.input())).map(|_| own()));
        return own();
    }
    let aggregate = as_final_aggregate(plan);
    // Without groups, copies over more than a scan fuse only if they filter alike.
    let is_over_more = || inputs.iter().any(|input| input.shape.operators > 2);
    let filters =
        aggregate.filter(|a| a.group_expr().is_empty() && is_over_more()).map(|_| constants);
    let below = inputs.iter().map(|input| input.shape.hash).collect_vec();
    let shape = Shape {
        hash: hash_of((plan.name(), below, table_hash(plan), filters)),
        subquery_slots,
        operators: 1 + inputs.iter().map(|input| input.shape.operators).sum::<usize>(),
    };
    if aggregate.is_some() || window_exprs(plan).is_some() || is_join && !under_join {
        found.push(Candidate { plan, shape, constants });
    }
    Candidate { plan, shape, constants }
}

/// A hash that does not depend on their order.
fn constants_in(expr: &Expr) -> u64 {
    let own = expr.downcast_ref::<Literal>().map_or(0, |constant| hash_of(constant.value()));
    expr.children().into_iter().map(constants_in).fold(own, u64::wrapping_add)
}

fn subquery_slots(node: &Plan) -> Option<u64> {
    let mut slots = None;
    any_expression(node, |expr| {
        let found = expr.exists(|part| {
            slots = part.downcast_ref::<ScalarSubqueryExpr>().map(|s| hash_of(s.results()));
            Ok(slots.is_some())
        });
        found.unwrap_or(false)
    });
    slots
}
