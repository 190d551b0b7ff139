//! Makes `x <> 0 AND 1 / x > y` skip the division on every row where `x` is 0.
//!
//! DataFusion skips the right side of an AND or OR only if few rows of a batch need it. So a query
//! that succeeds as written can fail once a filter or a swapped join makes other batches.
//!
//! ```text
//! a AND b   =>   a AND CASE WHEN NOT a THEN false ELSE b END
//! a OR b    =>   a OR  CASE WHEN a     THEN true  ELSE b END
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, case, lit, not};

use crate::plan::Expr;
use crate::plan::expr::{binary, columns_of};
use crate::safety::can_fail;

/// CASE is slower, so it is used only where the left side tests a column that the right side reads,
/// or where the right side parses text, which costs far more.
pub(crate) fn with_sure_short_circuits(
    predicate: &Expr,
    schema: &Schema,
) -> Result<Transformed<Expr>> {
    Arc::clone(predicate).transform_up(|node| {
        let logical = node.downcast_ref::<BinaryExpr>().filter(|b| b.op().is_logic_operator());
        let Some(own) = logical.filter(|own| can_fail(own.right(), schema)) else {
            return Ok(Transformed::no(node));
        };
        let (op, read) = (*own.op(), columns_of(own.right()));
        let is_costly = parses_text(own.right(), schema);
        let guards = operands(own.left(), op).into_iter().filter(|test| {
            !can_fail(test, schema)
                && (is_costly || columns_of(test).iter().any(|at| read.contains(at)))
        });
        let Some(guard) = guards.cloned().reduce(|a, b| binary(a, op, b)) else {
            return Ok(Transformed::no(node));
        };
        let is_decided = if op == Operator::Or { guard } else { not(guard)? };
        let right =
            case(None, vec![(is_decided, lit(op == Operator::Or))], Some(Arc::clone(own.right())))?;
        Ok(Transformed::yes(binary(Arc::clone(own.left()), op, right)))
    })
}

/// For a filter: true where all of `conditions` are, with each tested only where those before it hold.
pub(crate) fn each_behind_the_last(conditions: Vec<Expr>) -> Result<Expr> {
    let mut backwards = conditions.into_iter().rev();
    let last = backwards.next().unwrap_or_else(|| lit(true));
    backwards.try_fold(last, |rest, guard| case(None, vec![(guard, rest)], None))
}

fn parses_text(expr: &Expr, schema: &Schema) -> bool {
    let is_text = |data_type: &DataType| match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string(),
    };
    let parses = expr.downcast_ref::<CastExpr>().is_some_and(|cast| {
        !is_text(cast.cast_type()) && cast.expr().data_type(schema).is_ok_and(|it| is_text(&it))
    });
    parses || expr.children().into_iter().any(|child| parses_text(child, schema))
}

fn operands(expr: &Expr, op: Operator) -> Vec<&Expr> {
    match expr.downcast_ref::<BinaryExpr>().filter(|chain| *chain.op() == op) {
        Some(chain) => [operands(chain.left(), op), operands(chain.right(), op)].concat(),
        None => vec![expr],
    }
}
