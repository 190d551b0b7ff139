//! Finds one plan whose output holds the outputs of two.
//!
//! Where the two filter differently, the fused plan keeps the rows of either, and each copy's own
//! condition is carried to the top. At every level it has exactly the rows that one copy or the
//! other has there, so an expression that both copies compute meets no new row.

use std::sync::Arc;

use datafusion::common::JoinSide;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::fuse_aggregate::fuse_aggregates;
use super::fuse_scan::fuse_scans;
use crate::plan::expr::{binary, can_fail, column, columns_of, substitute};
use crate::plan::fence::filter_by_position;
use crate::plan::join::{JoinKey, JoinMethod, JoinNode, JoinSpec};
use crate::plan::{Expr, Plan, as_final_aggregate, as_plain_filter, window_exprs};

/// A copy's output, as a part of a fused plan's.
#[derive(Debug, Clone)]
pub(super) struct View {
    pub columns: Vec<usize>,
    /// `None` if it has all the rows.
    pub rows: Option<Expr>,
}

pub(super) struct Fused {
    pub plan: Plan,
    pub first: View,
    pub second: View,
}

impl View {
    pub fn all_of(plan: &Plan) -> Self {
        Self { columns: (0..plan.schema().fields().len()).collect(), rows: None }
    }

    /// An expression over the copy, as one over `fused`.
    pub fn rewrite(&self, expr: &Expr, fused: &Plan) -> Option<Expr> {
        let schema = fused.schema();
        substitute(expr, |index| Some(column(&schema, *self.columns.get(index)?))).ok()
    }

    /// This view of some plan, once that plan is itself the `outer` view of `fused`.
    pub fn through(&self, outer: &Self, fused: &Plan) -> Option<Self> {
        let rows =
            self.rows.as_ref().map(|rows| outer.rewrite(rows, fused).ok_or(())).transpose().ok()?;
        Some(Self {
            columns: self
                .columns
                .iter()
                .map(|&index| outer.columns.get(index).copied())
                .collect::<Option<_>>()?,
            rows: conjunction_opt(outer.rows.clone().into_iter().chain(rows)),
        })
    }

    /// The view of `plan` with `columns`, where this view's condition finds its own by `position`.
    pub fn carried(
        &self,
        plan: &Plan,
        columns: Vec<usize>,
        position: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        let schema = plan.schema();
        let carry = |rows| substitute(rows, |index| Some(column(&schema, position(index)?)));
        Some(Self { columns, rows: self.rows.as_ref().map(carry).transpose().ok()? })
    }
}

impl Fused {
    fn is_same(&self, like: &Plan) -> bool {
        let all = View::all_of(like).columns;
        self.plan.schema().fields().len() == all.len()
            && [&self.first, &self.second]
                .iter()
                .all(|view| view.rows.is_none() && view.columns == all)
    }

    /// Drops the rows that neither copy has, and those that fail `common`.
    fn tightened(mut self, common: Vec<Expr>, may_have_strays: bool) -> Option<Self> {
        let both =
            self.first.rows.clone().zip(self.second.rows.clone()).filter(|_| may_have_strays);
        let either = both.map(|(first, second)| binary(first, Operator::Or, second));
        if let Some(predicate) = conjunction_opt(common.into_iter().chain(either)) {
            self.plan = filter_by_position(self.plan, predicate).ok()?;
        }
        Some(self)
    }
}

/// The position of `item` in `all`, where it is added if it is not there.
pub(super) fn position_or_push<T>(
    all: &mut Vec<T>,
    item: T,
    same: impl Fn(&T, &T) -> bool,
) -> usize {
    all.iter().position(|other| same(other, &item)).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

pub(super) fn fuse(a: &Plan, b: &Plan) -> Option<Fused> {
    let is_projection = |plan: &Plan| plan.is::<ProjectionExec>();
    if is_projection(a) && is_projection(b) {
        fuse_projections(a, b)
    } else if as_plain_filter(a).or(as_plain_filter(b)).is_some() {
        fuse_filters(a, b)
    } else if is_projection(a) || is_projection(b) {
        fuse_projections(a, b)
    } else if let Some((a, b)) = JoinNode::of(a).zip(JoinNode::of(b)) {
        fuse_joins(&a, &b)
    } else if let Some((a, b)) = as_final_aggregate(a).zip(as_final_aggregate(b)) {
        fuse_aggregates(a, b)
    } else if a.is::<UnionExec>() && b.is::<UnionExec>() || are_same_windows(a, b) {
        fuse_if_inputs_are_same(a, b)
    } else {
        fuse_scans(a, b)
    }
}

fn fuse_filters(a: &Plan, b: &Plan) -> Option<Fused> {
    let input = |plan| as_plain_filter(plan).map_or(plan, |filter| filter.input());
    let mut fused = fuse(input(a), input(b))?;
    let conjuncts = |plan, view: &View| -> Option<Vec<Expr>> {
        let all = as_plain_filter(plan).into_iter().flat_map(|f| split_conjunction(f.predicate()));
        all.map(|conjunct| view.rewrite(conjunct, &fused.plan)).collect()
    };
    let (of_a, of_b) = (conjuncts(a, &fused.first)?, conjuncts(b, &fused.second)?);
    let schema = fused.plan.schema();
    if of_a != of_b && of_a.iter().chain(&of_b).any(|conjunct| can_fail(conjunct, &schema)) {
        return None;
    }
    let (common, only_a): (Vec<_>, Vec<_>) = of_a.into_iter().partition(|c| of_b.contains(c));
    let only_b = of_b.into_iter().filter(|c| !common.contains(c)).collect_vec();
    let differ = !only_a.is_empty() || !only_b.is_empty();
    for (view, own) in [(&mut fused.first, only_a), (&mut fused.second, only_b)] {
        view.rows = conjunction_opt(view.rows.take().into_iter().chain(own));
    }
    fused.tightened(common, differ)
}

fn fuse_projections(a: &Plan, b: &Plan) -> Option<Fused> {
    fn input(plan: &Plan) -> &Plan {
        plan.downcast_ref::<ProjectionExec>().map_or(plan, |projection| projection.input())
    }
    let Fused { plan, first, second } = fuse(input(a), input(b))?;
    let schema = plan.schema();
    let mut exprs: Vec<Expr> = Vec::new();
    let mut add = |expr| position_or_push(&mut exprs, expr, |a, b| a == b);
    let mut place = |copy: &Plan, view: &View| -> Option<Vec<usize>> {
        match copy.downcast_ref::<ProjectionExec>() {
            Some(own) => {
                own.expr().iter().map(|p| view.rewrite(&p.expr, &plan).map(&mut add)).collect()
            }
            None => Some(view.columns.iter().map(|&index| add(column(&schema, index))).collect()),
        }
    };
    let (of_a, of_b) = (place(a, &first)?, place(b, &second)?);
    let conditions = [&first.rows, &second.rows].into_iter().flatten().flat_map(columns_of);
    let carried: Vec<_> = conditions.map(|index| (index, add(column(&schema, index)))).collect();
    let meets_new_rows = |view: &View, own: &[usize], other: &[usize]| {
        view.rows.is_some()
            && own.iter().any(|at| !other.contains(at) && can_fail(&exprs[*at], &schema))
    };
    if meets_new_rows(&first, &of_a, &of_b) || meets_new_rows(&second, &of_b, &of_a) {
        return None;
    }
    let name = |at: usize| {
        let from = |copy: &Plan, places: &[usize]| {
            Some(copy.schema().field(places.iter().position(|p| *p == at)?).name().clone())
        };
        from(a, &of_a).unwrap_or_else(|| format!("shared#{at}"))
    };
    let named = exprs
        .iter()
        .enumerate()
        .map(|(at, expr)| ProjectionExpr::new(Arc::clone(expr), name(at)))
        .collect_vec();
    let plan: Plan = Arc::new(ProjectionExec::try_new(named, plan).ok()?);
    let position = |index| carried.iter().find(|(from, _)| *from == index).map(|(_, to)| *to);
    Some(Fused {
        first: first.carried(&plan, of_a, position)?,
        second: second.carried(&plan, of_b, position)?,
        plan,
    })
}

fn fuse_joins(a: &JoinNode, b: &JoinNode) -> Option<Fused> {
    let (left, right) = (fuse(a.left, b.left)?, fuse(a.right, b.right)?);
    let spec = moved_spec(&a.spec, &left.first, &right.first);
    let other = moved_spec(&b.spec, &left.second, &right.second);
    let same_filter = match (&spec.filter, &other.filter) {
        (Some(a), Some(b)) => {
            by_position(a) == by_position(b) && a.column_indices() == b.column_indices()
        }
        (a, b) => a.is_none() && b.is_none(),
    };
    let differs = |side: &Fused| side.first.rows.is_some() || side.second.rows.is_some();
    let both_differ = differs(&left) && differs(&right);
    let is_risky = spec.filter.as_ref().is_some_and(|f| can_fail(f.expression(), f.schema()));
    if (spec.kind, &spec.keys, spec.null_equality, spec.null_aware)
        != (other.kind, &other.keys, other.null_equality, other.null_aware)
        || !same_filter
        || differs(&left) && !spec.can_cut(JoinSide::Left)
        || differs(&right) && !spec.can_cut(JoinSide::Right)
        || both_differ && is_risky
    {
        return None;
    }
    let plan =
        spec.build(JoinMethod::Broadcast, Arc::clone(&left.plan), Arc::clone(&right.plan)).ok()?;
    let output = JoinNode::of(&plan)?.output();
    let position =
        |side, index| output.iter().position(|from| *from == ColumnIndex { side, index });
    let view = |copy: &JoinNode, left: &View, right: &View| {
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
    let (first, second) =
        (view(a, &left.first, &right.first)?, view(b, &left.second, &right.second)?);
    Fused { plan, first, second }.tightened(Vec::new(), both_differ)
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
                && format!("{a:?}") == format!("{b:?}")
        })
}

fn fuse_if_inputs_are_same(a: &Plan, b: &Plan) -> Option<Fused> {
    let (of_a, of_b) = (a.children(), b.children());
    let same = |(a, b): (&&Plan, &&Plan)| {
        fuse(a, b).is_some_and(|fused| fused.is_same(a) && fused.is_same(b))
    };
    (of_a.len() == of_b.len() && of_a.iter().zip(&of_b).all(same)).then(|| Fused {
        plan: Arc::clone(a),
        first: View::all_of(a),
        second: View::all_of(b),
    })
}
