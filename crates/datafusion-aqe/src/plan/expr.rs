//! Questions about physical expressions, and moving them between schemas.

use datafusion::arrow::array::{BooleanBufferBuilder, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;

use super::lambda::portable;
use crate::plan::prelude::*;

pub(crate) fn column(schema: &Schema, index: usize) -> Expr {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub(crate) fn all_columns(schema: &Schema) -> Vec<Expr> {
    (0..schema.fields().len()).map(|at| column(schema, at)).collect()
}

pub(crate) fn named_columns(schema: &Schema) -> Vec<(Expr, String)> {
    all_columns(schema)
        .into_iter()
        .zip(schema.fields().iter().map(|it| it.name().clone()))
        .collect()
}

pub(crate) fn as_column(expr: &Expr) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

pub(crate) fn binary(left: Expr, op: Operator, right: Expr) -> Expr {
    Arc::new(BinaryExpr::new(left, op, right))
}

/// The value of an expression that reads no column.
pub(crate) fn constant_value(expr: &Expr) -> Result<ScalarValue> {
    let one_row = super::batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
    ScalarValue::try_from_array(&expr.evaluate(&one_row)?.into_array(1)?, 0)
}

/// The rows for which a predicate is true, and not false or NULL.
pub(crate) fn passing_rows(predicate: &Expr, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let verdicts = predicate.evaluate(batch)?.into_array(batch.num_rows())?;
    let verdicts = as_boolean_array(&verdicts)?;
    Ok(verdicts.nulls().map_or(verdicts.values().clone(), |n| n.inner() & verdicts.values()))
}

/// Those of the `rows` of a batch that pass `test`, which is given only their `columns`.
pub(crate) fn passing_among(
    rows: &BooleanBuffer,
    columns: &[ArrayRef],
    test: impl FnOnce(Vec<ArrayRef>) -> Result<BooleanBuffer>,
) -> Result<BooleanBuffer> {
    let mut passing = BooleanBufferBuilder::new(rows.len());
    passing.append_n(rows.len(), false);
    let rows = UInt32Array::from_iter_values(rows.set_indices_u32());
    for at in test(take_arrays(columns, &rows, None)?)?.set_indices() {
        passing.set_bit(rows.value(at) as usize, true);
    }
    Ok(passing.finish())
}

/// For a decision. A computed key is not spelt out, since it may print a scalar subquery's value.
pub(crate) fn key_names(keys: &[Expr]) -> String {
    keys.iter().map(|key| key.downcast_ref().map_or("an expression", Column::name)).join(", ")
}

pub(crate) fn column_names(exprs: &[Expr]) -> impl Iterator<Item = String> {
    exprs.iter().flat_map(collect_columns).map(|column| column.name().to_owned())
}

/// The positions that `expr` reads, ascending.
pub(crate) fn columns_of(expr: &Expr) -> Vec<usize> {
    collect_columns(expr).iter().map(Column::index).sorted().dedup().collect()
}

/// `expr` with each column replaced, by position: names may repeat.
pub(crate) fn substitute(expr: &Expr, replace: impl Fn(usize) -> Option<Expr>) -> Result<Expr> {
    let rewritten = portable(expr)?.transform_up(|node| match as_column(&node) {
        Some(index) => replace(index)
            .map(Transformed::yes)
            .ok_or_else(|| internal_datafusion_err!("column {index} is out of reach")),
        None => Ok(Transformed::no(node)),
    })?;
    Ok(rewritten.data)
}

/// `expr` over `schema`, which has only the `kept` columns of its input. They are ascending.
pub(crate) fn over_kept(expr: &Expr, kept: &[usize], schema: &Schema) -> Result<Expr> {
    substitute(expr, |at| Some(column(schema, kept.binary_search(&at).ok()?)))
}

/// Whether any of the node's own expressions passes `test`.
pub(crate) fn any_expression(plan: &Plan, mut test: impl FnMut(&Expr) -> bool) -> bool {
    let walk = plan.apply_expressions(&mut |expr| {
        Ok(if test(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(walk, Ok(TreeNodeRecursion::Continue))
}
