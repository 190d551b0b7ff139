//! Where each copy's rows and columns lie in a fused plan's output.

use crate::plan::prelude::*;

/// A copy's output, as a part of a fused plan's.
#[derive(Debug, Clone)]
pub(super) struct View {
    pub columns: Vec<usize>,
    /// `None` if it has all the rows.
    pub rows: Option<Expr>,
}

pub(super) struct Fused {
    pub plan: Plan,
    /// One for each copy, in their order.
    pub views: Vec<View>,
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
    pub fn differs_in_rows(&self) -> bool {
        self.views.iter().any(|view| view.rows.is_some())
    }

    /// Whether each copy is all of it, column for column.
    pub fn is_each_copy(&self) -> bool {
        let all = View::all_of(&self.plan).columns;
        !self.differs_in_rows() && self.views.iter().all(|view| view.columns == all)
    }

    /// Of each copy. `None` if one has all the rows.
    pub fn conditions(&self) -> Option<Vec<Expr>> {
        self.views.iter().map(|view| view.rows.clone()).collect()
    }

    /// True for the rows that some copy has. `None` if one has them all.
    pub fn rows_of_any(&self) -> Option<Expr> {
        self.conditions()?.into_iter().unique().tree_reduce(|a, b| binary(a, Operator::Or, b))
    }

    /// Whether what the copies compute at `place` would meet a row that none of them gives it.
    /// `places` has what each copy computes.
    pub fn meets_new_rows(&self, place: usize, places: &[Vec<usize>]) -> bool {
        let users = || self.views.iter().zip(places).filter(|(_, own)| own.contains(&place));
        users().count() < places.len() && users().all(|(view, _)| view.rows.is_some())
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
