//! Fuses aggregates with the same groups. Their inputs may differ only by conditions on the
//! group keys, which keep or drop whole groups, or [by any](super::conditional) if there are no keys.

use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::aggregates::AggregateMode;
use itertools::izip;

use super::conditional::{conditions_as_columns, only_where};
use super::fuse::fuse;
use super::view::{Fused, View, position_or_push};
use crate::rules::prelude::*;
use crate::safety::{aggregate_can_fail, has_floats};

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

pub(super) fn fuse_aggregates(finals: &[&AggregateExec]) -> Option<Fused> {
    let copies: Vec<_> = finals.iter().copied().map(first_half).collect::<Option<_>>()?;
    let first = *copies.first()?;
    let mut below = fuse(&copies.iter().map(|copy| copy.input()).collect_vec())?;
    // Without keys it gives a row even from no input, and no condition may drop that row.
    let conditions = match first.group_expr().is_empty() && below.differs_in_rows() {
        true => conditions_as_columns(&copies, &mut below)?,
        false => vec![None; copies.len()],
    };
    let (input, each) = (&below.plan, || copies.iter().copied().zip(&below.views));
    let schema = input.schema();
    let keys_of = |(copy, view): (&AggregateExec, &View)| -> Option<Vec<Expr>> {
        copy.group_expr().expr().iter().map(|(key, _)| view.rewrite(key, input)).collect()
    };
    let keys = each().map(keys_of).all_equal_value().ok()??;

    let mut calls = Vec::new();
    let places = each().zip(&conditions);
    let places =
        places.map(|((copy, view), own)| place_calls(copy, view, input, own.as_ref(), &mut calls));
    let places: Vec<_> = places.collect::<Option<_>>()?;
    // A `min` or `max` skips most of a scan, but not beside other functions.
    let loses_skipping = |(copy, own): (&&AggregateExec, &Vec<usize>)| {
        !copy.dynamic_expressions_produced().is_empty() && own.len() < calls.len()
    };
    if keys.is_empty() && copies.iter().zip(&places).any(loses_skipping) {
        return None;
    }
    let is_risky = |call: &Call| {
        aggregate_can_fail(call.written)
            || call.args.iter().chain(&call.filter).any(|expr| can_fail(expr, &schema))
    };
    if calls.iter().positions(is_risky).any(|at| below.meets_new_rows(at, &places)) {
        return None;
    }

    let functions = calls.iter().enumerate().map(|(at, Call { written, args, .. })| {
        AggregateExprBuilder::new(Arc::new(written.fun().clone()), args.clone())
            .schema(Arc::clone(&schema))
            .alias(if places[0].contains(&at) {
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
    let names = first.group_expr().expr().iter().map(|(_, name)| name.clone());
    let groups = match keys.is_empty() {
        true => first.group_expr().clone(),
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
    let partial = half(AggregateMode::Partial, groups.clone(), Arc::clone(input))?;
    let plan = half(*finals.first()?.mode(), groups.as_final(), partial)?;

    // A condition on a float may keep 0.0 and drop -0.0, which are one group.
    let key_position = |index| {
        keys.iter()
            .position(|key| as_column(key) == Some(index) && !has_floats(schema.field(index)))
    };
    let view = |(view, own, copy): (&View, Vec<usize>, &&AggregateExec)| {
        let columns =
            (0..keys.len()).chain(own.into_iter().map(|at| keys.len() + at)).collect_vec();
        let (fused, written) = (plan.schema(), copy.schema());
        let types_agree = columns
            .iter()
            .zip(written.fields())
            .all(|(&at, f)| fused.field(at).data_type() == f.data_type());
        view.carried(&plan, columns, key_position).filter(|_| types_agree)
    };
    Some(Fused {
        views: izip!(&below.views, places, finals).map(view).collect::<Option<_>>()?,
        plan,
    })
}

/// Adds a copy's functions to `calls`, and says where each is.
fn place_calls<'a>(
    copy: &'a AggregateExec,
    view: &View,
    input: &Plan,
    condition: Option<&Expr>,
    calls: &mut Vec<Call<'a>>,
) -> Option<Vec<usize>> {
    let place = |(written, filter): (&'a Arc<AggregateFunctionExpr>, &Option<Expr>)| {
        let args = written
            .expressions()
            .iter()
            .map(|arg| only_where(condition, written, view.rewrite(arg, input)?))
            .collect::<Option<_>>()?;
        let filter = match filter {
            Some(filter) => Some(view.rewrite(filter, input)?),
            None => None,
        };
        Some(position_or_push(calls, Call { written, args, filter }, Call::is_same))
    };
    copy.aggr_expr().iter().zip(copy.filter_expr()).map(place).collect()
}
