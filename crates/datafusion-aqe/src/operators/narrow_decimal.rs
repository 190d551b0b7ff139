//! Adds, subtracts and multiplies decimals without checking each result for overflow.
//!
//! If a batch's operands all fit in 64 bits, no result can overflow 128. Any other batch goes to
//! Arrow's checked kernel.

use datafusion::arrow::array::Decimal128Array;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::numeric::{add, mul, sub};
use datafusion::arrow::datatypes::Decimal128Type;
use datafusion::physical_expr_common::datum::apply;

use crate::plan::prelude::*;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct NarrowDecimalExpr {
    operands: [Expr; 2],
    op: Operator,
    /// What each operand is multiplied by, to bring it to the result's scale.
    factors: [i64; 2],
    result: FieldRef,
}

impl NarrowDecimalExpr {
    pub fn written(&self) -> Expr {
        let [left, right] = self.operands.clone();
        Arc::new(BinaryExpr::new(left, self.op, right))
    }

    /// `expr` with this in place of each operation that it can do.
    pub fn put_into(expr: &Expr, schema: &Schema) -> Result<Transformed<Expr>> {
        Arc::clone(expr).transform_up(|node| {
            Ok(Self::of(&node, schema)
                .map_or(Transformed::no(node), |it| Transformed::yes(Arc::new(it))))
        })
    }

    fn of(node: &Expr, schema: &Schema) -> Option<Self> {
        let own = node.downcast_ref::<BinaryExpr>()?;
        let scale_of = |expr: &Expr| match expr.data_type(schema) {
            Ok(DataType::Decimal128(_, scale)) => Some(i32::from(scale)),
            _ => None,
        };
        let (left, right, scale) = (scale_of(own.left())?, scale_of(own.right())?, scale_of(node)?);
        let factor = |own: i32| 10i64.checked_pow(u32::try_from(scale - own).ok()?);
        let factors = match own.op() {
            Operator::Plus => [factor(left)?, factor(right)?],
            Operator::Minus => [factor(left)?, -factor(right)?],
            Operator::Multiply if scale == left + right => [1, 1],
            _ => return None,
        };
        let operands = [own.left(), own.right()].map(Arc::clone);
        Some(Self { operands, op: *own.op(), factors, result: node.return_field(schema).ok()? })
    }

    fn narrow(&self, left: &ColumnarValue, right: &ColumnarValue) -> Option<Decimal128Array> {
        let [of_left, of_right] = self.factors.map(i128::from);
        let results = match self.op {
            Operator::Multiply => each_pair(left, right, |a, b| a * b),
            _ => each_pair(left, right, |a, b| a * of_left + b * of_right),
        };
        Some(results?.with_data_type(self.result.data_type().clone()))
    }
}

/// `None` unless every operand fits in 64 bits.
fn each_pair(
    left: &ColumnarValue,
    right: &ColumnarValue,
    op: impl Fn(i128, i128) -> i128,
) -> Option<Decimal128Array> {
    use ColumnarValue::{Array as Column, Scalar};
    use ScalarValue::Decimal128;
    let mut lost_bits = 0;
    let mut narrowed = |a: i128, b: i128| {
        let [short_a, short_b] = [a, b].map(|value| i128::from(value as i64));
        lost_bits |= (a ^ short_a) | (b ^ short_b);
        op(short_a, short_b)
    };
    let (values, nulls): (Vec<_>, _) = match (left, right) {
        (Column(a), Column(b)) => {
            let [a, b] = [a.as_primitive_opt::<Decimal128Type>()?, b.as_primitive_opt()?];
            let pairs = a.values().iter().zip(b.values());
            (
                pairs.map(|(&a, &b)| narrowed(a, b)).collect(),
                NullBuffer::union(a.nulls(), b.nulls()),
            )
        }
        (Scalar(Decimal128(Some(a), ..)), Column(b)) => {
            let values = b.as_primitive_opt::<Decimal128Type>()?.values().iter();
            (values.map(|&b| narrowed(*a, b)).collect(), b.nulls().cloned())
        }
        (Column(a), Scalar(Decimal128(Some(b), ..))) => {
            let values = a.as_primitive_opt::<Decimal128Type>()?.values().iter();
            (values.map(|&a| narrowed(a, *b)).collect(), a.nulls().cloned())
        }
        _ => return None,
    };
    Decimal128Array::try_new(values.into(), nulls).ok().filter(|_| lost_bits == 0)
}

impl PhysicalExpr for NarrowDecimalExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.result))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (left, right) = (self.operands[0].evaluate(batch)?, self.operands[1].evaluate(batch)?);
        match (self.narrow(&left, &right), self.op) {
            (Some(results), _) => Ok(ColumnarValue::Array(Arc::new(results))),
            (None, Operator::Plus) => apply(&left, &right, add),
            (None, Operator::Minus) => apply(&left, &right, sub),
            (None, _) => apply(&left, &right, mul),
        }
    }

    fn children(&self) -> Vec<&Expr> {
        self.operands.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        let Ok(operands) = children.try_into() else {
            return internal_err!("{} needs two operands", self.op);
        };
        Ok(Arc::new(Self { operands, result: Arc::clone(&self.result), ..*self }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for NarrowDecimalExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "narrow({} {} {})", self.operands[0], self.op, self.operands[1])
    }
}
