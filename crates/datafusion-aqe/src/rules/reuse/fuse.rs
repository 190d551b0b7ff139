//! Finds one plan whose output holds the outputs of several copies.
//!
//! Where they filter differently, the fused plan keeps the rows of any, and each copy's own
//! condition is carried to the top. At every level it has exactly the rows that some copy has
//! there, so an expression that all copies compute meets no new row.
//!
//! All copies are fused in one pass, so the plan grows with the sum of their conditions.

use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::projection::ProjectionExpr;
use itertools::izip;

use super::fuse_aggregate::fuse_aggregates;
use super::fuse_scan::fuse_scans;
use super::view::{Fused, View, position_or_push};
use crate::compat::debug_text::are_same_calls;
use crate::compat::filter_by_name::{filter_by_position, filter_in_place};
use crate::plan::join::{JoinKey, JoinMethod};
use crate::rules::prelude::*;

/// The copies must be repeatable.
pub(super) fn fuse(copies: &[&Plan]) -> Option<Fused> {
    let all = || copies.iter().copied();
    let is_projection = |plan: &Plan| plan.is::<ProjectionExec>();
    if all().all(is_projection) {
        fuse_projections(copies)
    } else if all().any(|copy| as_plain_filter(copy).is_some()) {
        fuse_filters(copies)
    } else if all().any(is_projection) {
        fuse_projections(copies)
    } else if let Some(joins) = all().map(JoinNode::of).collect::<Option<Vec<_>>>() {
        fuse_joins(&joins)
    } else if let Some(aggregates) = all().map(as_final_aggregate).collect::<Option<Vec<_>>>() {
        fuse_aggregates(&aggregates)
    } else if all().all(|copy| copy.is::<UnionExec>())
        || all().tuple_windows().all(|(a, b)| are_same_windows(a, b))
    {
        fuse_if_inputs_are_same(copies)
    } else {
        fuse_scans(copies)
    }
}

fn fuse_filters(copies: &[&Plan]) -> Option<Fused> {
    let inputs = copies.iter().map(|&copy| as_plain_filter(copy).map_or(copy, |f| f.input()));
    let mut fused = fuse(&inputs.collect_vec())?;
    let conjuncts = |(copy, view): (&&Plan, &View)| -> Option<Vec<Expr>> {
        let all = as_plain_filter(copy).into_iter().flat_map(|f| split_conjunction(f.predicate()));
        all.map(|conjunct| view.rewrite(conjunct, &fused.plan)).collect()
    };
    let of_each: Vec<_> = copies.iter().zip(&fused.views).map(conjuncts).collect::<Option<_>>()?;
    let schema = fused.plan.schema();
    let is_risky = of_each.iter().flatten().any(|conjunct| can_fail(conjunct, &schema));
    if is_risky && !of_each.iter().all_equal() {
        return None;
    }
    // DataFusion would merge it with the filter beneath, and test it first.
    let must_stay = is_risky && fused.differs_in_rows();
    let mut common = of_each.first()?.clone();
    common.retain(|conjunct| of_each.iter().all(|own| own.contains(conjunct)));
    let mut differ = false;
    for (view, mut own) in fused.views.iter_mut().zip(of_each) {
        own.retain(|conjunct| !common.contains(conjunct));
        differ |= !own.is_empty();
        view.rows = conjunction_opt(view.rows.take().into_iter().chain(own));
    }
    let of_any = differ.then(|| fused.rows_of_any()).flatten();
    if let Some(predicate) = conjunction_opt(common.into_iter().chain(of_any)) {
        let filter = if must_stay { filter_in_place } else { filter_by_position };
        fused.plan = filter(fused.plan, predicate).ok()?;
    }
    Some(fused)
}

fn fuse_projections(copies: &[&Plan]) -> Option<Fused> {
    fn input(plan: &Plan) -> &Plan {
        plan.downcast_ref::<ProjectionExec>().map_or(plan, |projection| projection.input())
    }
    let below = fuse(&copies.iter().copied().map(input).collect_vec())?;
    let schema = below.plan.schema();
    let mut exprs: Vec<Expr> = Vec::new();
    let mut add = |expr| position_or_push(&mut exprs, expr, |a, b| a == b);
    let place = |(copy, view): (&&Plan, &View)| -> Option<Vec<usize>> {
        match copy.downcast_ref::<ProjectionExec>() {
            Some(own) => own
                .expr()
                .iter()
                .map(|p| view.rewrite(&p.expr, &below.plan).map(&mut add))
                .collect(),
            None => Some(view.columns.iter().map(|&index| add(column(&schema, index))).collect()),
        }
    };
    let places: Vec<_> = copies.iter().zip(&below.views).map(place).collect::<Option<_>>()?;
    let conditions = below.views.iter().flat_map(|view| &view.rows).flat_map(columns_of).unique();
    let carried: Vec<_> = conditions.map(|index| (index, add(column(&schema, index)))).collect();
    let mut risky = exprs.iter().positions(|expr| can_fail(expr, &schema));
    if risky.any(|at| below.meets_new_rows(at, &places)) {
        return None;
    }
    let (first, first_places) = (copies.first()?.schema(), places.first()?);
    let name = |at: usize| match first_places.iter().position(|place| *place == at) {
        Some(own) => first.field(own).name().clone(),
        None => format!("shared#{at}"),
    };
    let named = exprs.into_iter().enumerate().map(|(at, e)| ProjectionExpr::new(e, name(at)));
    let plan: Plan = Arc::new(ProjectionExec::try_new(named.collect_vec(), below.plan).ok()?);
    let position = |index| carried.iter().find(|(from, _)| *from == index).map(|(_, to)| *to);
    let views =
        below.views.iter().zip(places).map(|(view, own)| view.carried(&plan, own, position));
    Some(Fused { views: views.collect::<Option<_>>()?, plan })
}

fn fuse_joins(copies: &[JoinNode]) -> Option<Fused> {
    let left = fuse(&copies.iter().map(|copy| copy.left).collect_vec())?;
    let right = fuse(&copies.iter().map(|copy| copy.right).collect_vec())?;
    let each = || izip!(copies, &left.views, &right.views);
    let mut specs = each().map(|(copy, left, right)| moved_spec(&copy.spec, left, right));
    let spec = specs.next()?;
    // A row of one copy's left side then meets rows that only another has on its right.
    let has_strays = left.differs_in_rows() && right.differs_in_rows();
    let is_risky = spec.filter.as_ref().is_some_and(|f| can_fail(f.expression(), f.schema()));
    if !specs.all(|other| is_same_join(&spec, &other))
        || left.differs_in_rows() && !spec.can_cut(JoinSide::Left)
        || right.differs_in_rows() && !spec.can_cut(JoinSide::Right)
        || has_strays && is_risky
    {
        return None;
    }
    let plan =
        spec.build(JoinMethod::Broadcast, Arc::clone(&left.plan), Arc::clone(&right.plan)).ok()?;
    let output = JoinNode::of(&plan)?.output();
    let position =
        |side, index| output.iter().position(|from| *from == ColumnIndex { side, index });
    let view = |(copy, left, right): (&JoinNode, &View, &View)| {
        let columns =
            copy.output().into_iter().map(|from| position(from.side, moved(&from, left, right)));
        let left_rows =
            left.carried(&plan, Vec::new(), |index| position(JoinSide::Left, index))?.rows;
        let right_rows =
            right.carried(&plan, Vec::new(), |index| position(JoinSide::Right, index))?.rows;
        Some(View {
            columns: columns.collect::<Option<_>>()?,
            rows: conjunction_opt(left_rows.into_iter().chain(right_rows)),
        })
    };
    let mut fused = Fused { views: each().map(view).collect::<Option<_>>()?, plan };
    if let Some(of_any) = has_strays.then(|| fused.rows_of_any()).flatten() {
        fused.plan = filter_by_position(fused.plan, of_any).ok()?;
    }
    Some(fused)
}

fn is_same_join(a: &JoinSpec, b: &JoinSpec) -> bool {
    let filter_of = |spec: &JoinSpec| {
        spec.filter.as_ref().map(|it| (by_position(it), it.column_indices().to_vec()))
    };
    filter_of(a) == filter_of(b)
        && (a.kind, &a.keys, a.null_equality, a.null_aware)
            == (b.kind, &b.keys, b.null_equality, b.null_aware)
}

fn moved(column: &ColumnIndex, left: &View, right: &View) -> usize {
    match column.side {
        JoinSide::Left => left.columns[column.index],
        JoinSide::Right => right.columns[column.index],
        JoinSide::None => column.index,
    }
}

fn moved_spec(spec: &JoinSpec, left: &View, right: &View) -> JoinSpec {
    let filter = spec.filter.as_ref().map(|filter| {
        let sources = filter
            .column_indices()
            .iter()
            .map(|c| ColumnIndex { side: c.side, index: moved(c, left, right) });
        JoinFilter::new(
            Arc::clone(filter.expression()),
            sources.collect(),
            Arc::clone(filter.schema()),
        )
    });
    let keys = spec
        .keys
        .iter()
        .map(|k| JoinKey { left: left.columns[k.left], right: right.columns[k.right] });
    JoinSpec { keys: keys.collect(), filter, ..*spec }
}

/// The filter's expression without its columns' names.
fn by_position(filter: &JoinFilter) -> Option<Expr> {
    use datafusion::physical_expr::expressions::Column;
    substitute(filter.expression(), |index| Some(Arc::new(Column::new("", index)))).ok()
}

fn are_same_windows(a: &Plan, b: &Plan) -> bool {
    let (Some(a), Some(b)) = (window_exprs(a), window_exprs(b)) else { return false };
    // Window expressions have no equality. Their debug form has the function, its options and the
    // frame, and the expressions are compared as such.
    a.len() == b.len()
        && a.iter().zip(b).all(|(a, b)| {
            (a.expressions(), a.partition_by(), a.order_by())
                == (b.expressions(), b.partition_by(), b.order_by())
                && are_same_calls(a, b)
        })
}

fn fuse_if_inputs_are_same(copies: &[&Plan]) -> Option<Fused> {
    let inputs = copies.iter().map(|copy| copy.children()).collect_vec();
    let count = inputs.iter().map(Vec::len).all_equal_value().ok()?;
    let is_same = |at: usize| {
        fuse(&inputs.iter().map(|own| own[at]).collect_vec()).is_some_and(|f| f.is_each_copy())
    };
    let plan = Arc::clone(copies.first()?);
    (0..count).all(is_same).then(|| Fused { views: vec![View::all_of(&plan); copies.len()], plan })
}
