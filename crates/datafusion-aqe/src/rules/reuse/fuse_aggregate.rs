//! Fuses two aggregates with the same groups. Their inputs may differ only by conditions on the
//! group keys, which keep or drop whole groups.

use std::sync::Arc;

use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use itertools::Itertools;

use super::fuse::{Fused, View, fuse, position_or_push};
use crate::plan::expr::{as_column, can_fail};
use crate::plan::{Expr, Plan};

/// An aggregate function of a copy, over the fused input.
struct Call<'a> {
    written: &'a AggregateFunctionExpr,
    args: Vec<Expr>,
    filter: Option<Expr>,
}

impl Call<'_> {
    fn is_same(&self, other: &Self) -> bool {
        let (a, b) = (self.written, other.written);
        (a.fun(), a.is_distinct(), a.ignore_nulls()) == (b.fun(), b.is_distinct(), b.ignore_nulls())
            && (&self.args, &self.filter) == (&other.args, &other.filter)
    }
}

fn first_half(aggregate: &AggregateExec) -> Option<&AggregateExec> {
    let is_plain = |partial: &&AggregateExec| {
        *partial.mode() == AggregateMode::Partial
            && !partial.group_expr().has_grouping_set()
            && partial.aggr_expr().iter().all(|call| call.order_bys().is_empty())
    };
    aggregate.input().downcast_ref::<AggregateExec>().filter(is_plain)
}

pub(super) fn fuse_aggregates(final_a: &AggregateExec, final_b: &AggregateExec) -> Option<Fused> {
    let (a, b) = (first_half(final_a)?, first_half(final_b)?);
    let Fused { plan: input, first, second } = fuse(a.input(), b.input())?;
    let schema = input.schema();
    let keys_of = |copy: &AggregateExec, view: &View| -> Option<Vec<Expr>> {
        copy.group_expr().expr().iter().map(|(key, _)| view.rewrite(key, &input)).collect()
    };
    let keys = keys_of(a, &first)?;
    if keys != keys_of(b, &second)? {
        return None;
    }

    let mut calls = Vec::new();
    let of_a = place_calls(a, &first, &input, &mut calls)?;
    let of_b = place_calls(b, &second, &input, &mut calls)?;
    let meets_new_rows = |view: &View, own: &[usize], other: &[usize]| {
        let is_risky =
            |call: &Call| call.args.iter().chain(&call.filter).any(|e| can_fail(e, &schema));
        view.rows.is_some() && own.iter().any(|at| !other.contains(at) && is_risky(&calls[*at]))
    };
    if meets_new_rows(&first, &of_a, &of_b) || meets_new_rows(&second, &of_b, &of_a) {
        return None;
    }

    let functions = calls.iter().enumerate().map(|(at, Call { written, args, .. })| {
        AggregateExprBuilder::new(Arc::new(written.fun().clone()), args.clone())
            .schema(Arc::clone(&schema))
            .alias(if of_a.contains(&at) {
                written.name().to_owned()
            } else {
                format!("{}#{at}", written.name())
            })
            .with_distinct(written.is_distinct())
            .with_ignore_nulls(written.ignore_nulls())
            .build()
            .map(Arc::new)
    });
    let functions: Vec<_> = functions.try_collect().ok()?;
    let filters = calls.iter().map(|call| call.filter.clone()).collect_vec();
    let names = a.group_expr().expr().iter().map(|(_, name)| name.clone());
    let groups = match keys.is_empty() {
        true => a.group_expr().clone(),
        false => PhysicalGroupBy::new_single(keys.iter().cloned().zip(names).collect()),
    };
    let half = |mode, groups: PhysicalGroupBy, input: Plan| -> Option<Plan> {
        let half = AggregateExec::try_new(
            mode,
            groups,
            functions.clone(),
            filters.clone(),
            input,
            Arc::clone(&schema),
        );
        Some(Arc::new(half.ok()?))
    };
    let plan =
        half(*final_a.mode(), groups.as_final(), half(AggregateMode::Partial, groups, input)?)?;

    let key_position = |index| keys.iter().position(|key| as_column(key) == Some(index));
    let view = |view: &View, own: Vec<usize>, copy: &AggregateExec| {
        let columns =
            (0..keys.len()).chain(own.into_iter().map(|at| keys.len() + at)).collect_vec();
        let (fused, written) = (plan.schema(), copy.schema());
        let types_agree = columns
            .iter()
            .zip(written.fields())
            .all(|(&at, f)| fused.field(at).data_type() == f.data_type());
        view.carried(&plan, columns, key_position).filter(|_| types_agree)
    };
    Some(Fused { first: view(&first, of_a, final_a)?, second: view(&second, of_b, final_b)?, plan })
}

/// Adds a copy's functions to `calls`, and says where each is.
fn place_calls<'a>(
    copy: &'a AggregateExec,
    view: &View,
    input: &Plan,
    calls: &mut Vec<Call<'a>>,
) -> Option<Vec<usize>> {
    let place = |(written, filter): (&'a Arc<AggregateFunctionExpr>, &Option<Expr>)| {
        let args = written
            .expressions()
            .iter()
            .map(|arg| view.rewrite(arg, input))
            .collect::<Option<_>>()?;
        let filter = match filter {
            Some(filter) => Some(view.rewrite(filter, input)?),
            None => None,
        };
        Some(position_or_push(calls, Call { written, args, filter }, Call::is_same))
    };
    copy.aggr_expr().iter().zip(copy.filter_expr()).map(place).collect()
}
