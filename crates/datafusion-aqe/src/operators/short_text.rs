//! Compares a text column with constants of up to 12 bytes, which lie whole in their views.
//!
//! Arrow's comparison branches on each row's length, and mispredicts if the column has a few values.

use datafusion::arrow::array::StringViewArray;
use datafusion::physical_expr::expressions::{Column, InListExpr};

use crate::plan::prelude::*;
use crate::stats::keys::test_each;

const LONGEST_INLINE: usize = 12;
/// A longer list is faster as a hash set.
const MOST_CONSTANTS: usize = 8;

#[derive(Debug, Eq)]
pub(crate) struct ShortTextExpr {
    pub column: Expr,
    pub views: Vec<u128>,
    pub is_negated: bool,
    /// The comparison as it was written.
    pub text: String,
}

fn view_of(constant: &Expr) -> Option<u128> {
    let ScalarValue::Utf8View(Some(text)) = constant.downcast_ref::<Literal>()?.value() else {
        return None;
    };
    let views = StringViewArray::from_iter_values([text]);
    views.views().first().copied().filter(|_| text.len() <= LONGEST_INLINE)
}

impl ShortTextExpr {
    /// `expr` with this in place of each `=`, `<>` and `IN` that it can do.
    pub fn put_into(expr: &Expr, schema: &Schema) -> Result<Transformed<Expr>> {
        Arc::clone(expr).transform_up(|node| {
            Ok(Self::of(&node, schema)
                .map_or(Transformed::no(node), |it| Transformed::yes(Arc::new(it))))
        })
    }

    fn of(node: &Expr, schema: &Schema) -> Option<Self> {
        let (column, constants, is_negated) = match node.downcast_ref::<BinaryExpr>() {
            Some(own) if matches!(own.op(), Operator::Eq | Operator::NotEq) => {
                (own.left(), std::slice::from_ref(own.right()), *own.op() == Operator::NotEq)
            }
            _ => node
                .downcast_ref::<InListExpr>()
                .map(|own| (own.expr(), own.list(), own.negated()))?,
        };
        let is_text = column.is::<Column>() && column.data_type(schema).ok()? == DataType::Utf8View;
        if !is_text || !(1..=MOST_CONSTANTS).contains(&constants.len()) {
            return None;
        }
        let views = constants.iter().map(view_of).collect::<Option<_>>()?;
        Some(Self { column: Arc::clone(column), views, is_negated, text: node.to_string() })
    }
}

impl PhysicalExpr for ShortTextExpr {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.column.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let values = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let each = values.as_string_view_opt().into_iter().flat_map(|texts| {
            self.views.iter().map(|&wanted| test_each(texts.views(), |view| view == wanted))
        });
        let Some(found) = each.reduce(|a, b| &a | &b) else {
            return internal_err!("{} is not on text", self.text);
        };
        let verdicts = if self.is_negated { !&found } else { found };
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(verdicts, values.nulls().cloned()))))
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        let column = the_child(children)?;
        Ok(Arc::new(Self { column, views: self.views.clone(), text: self.text.clone(), ..*self }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for ShortTextExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for ShortTextExpr {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column)
            && (&self.views, self.is_negated) == (&other.views, other.is_negated)
    }
}

impl std::hash::Hash for ShortTextExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.views.hash(state);
    }
}
