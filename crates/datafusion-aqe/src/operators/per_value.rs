//! Tests a predicate on one text column once for each distinct value of a batch.
//!
//! Parquet's reader gives all rows of a dictionary entry the same 16-byte view, so no text is compared
//! to find them. It rests on columns whose views hardly repeat.

use datafusion::arrow::array::{StringViewArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::physical_expr::expressions::Column;
use hashbrown::HashTable;

use super::backoff::Backoff;
use super::predicate_methods;
use crate::plan::expr::passing_rows;
use crate::plan::prelude::*;
use crate::stats::keys::mix;

const LEAST_ROWS_FOR_A_VALUE: usize = 4;

/// It is false where its predicate is NULL, so it suits only a filter.
#[derive(Debug)]
pub(crate) struct PerValueExpr {
    column: Expr,
    /// Over a batch of that one column.
    pub predicate: Expr,
    backoff: Arc<Backoff>,
}

/// A batch's distinct views.
struct Distinct {
    /// A row of each.
    rows: Vec<u32>,
    /// Which of them each row has.
    codes: Vec<u32>,
}

impl Distinct {
    /// `None` if they are too many.
    fn of(values: &StringViewArray) -> Option<Self> {
        let (views, most) = (values.views(), values.len() / LEAST_ROWS_FOR_A_VALUE);
        // No view has this length.
        let view_of =
            |row: u32| if values.is_valid(row as usize) { views[row as usize] } else { u128::MAX };
        let hash_of = |view: u128| mix(view as u64 ^ ((view >> 64) as u64).rotate_left(17));
        let (mut table, mut rows) = (HashTable::<(u128, u32)>::new(), Vec::new());
        let mut codes = Vec::with_capacity(values.len());
        for row in 0..values.len() as u32 {
            let view = view_of(row);
            let entry =
                table.entry(hash_of(view), |(own, _)| *own == view, |(own, _)| hash_of(*own));
            let new = || {
                rows.push(row);
                (view, rows.len() as u32 - 1)
            };
            codes.push(entry.or_insert_with(new).get().1);
            if rows.len() > most {
                return None;
            }
        }
        Some(Self { rows, codes })
    }
}

impl PerValueExpr {
    /// In place of `written`, which reads no other column than `column`.
    pub fn of(written: &Expr, column: &Column) -> Result<Expr> {
        let alone = substitute(written, |_| Some(Arc::new(Column::new(column.name(), 0))))?;
        Ok(Arc::new(Self::new(Arc::new(column.clone()), alone)))
    }

    pub fn written(&self) -> Result<Expr> {
        substitute(&self.predicate, |_| Some(Arc::clone(&self.column)))
    }

    fn new(column: Expr, predicate: Expr) -> Self {
        Self { column, predicate, backoff: Arc::default() }
    }
}

impl PhysicalExpr for PerValueExpr {
    predicate_methods!();

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let values = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let views = values.as_string_view_opt().filter(|_| !self.backoff.is_resting());
        let distinct =
            views.map(Distinct::of).inspect(|it| self.backoff.record(it.is_none())).flatten();
        let tested = match &distinct {
            Some(distinct) => take(&values, &UInt32Array::from(distinct.rows.clone()), None)?,
            None => values,
        };
        let schema = Arc::new(Schema::new(vec![self.column.return_field(batch.schema_ref())?]));
        let passing = passing_rows(
            &self.predicate,
            &batch_of(&schema, vec![Arc::clone(&tested)], tested.len())?,
        )?;
        let passing = BooleanArray::new(passing, None);
        Ok(ColumnarValue::Array(match distinct {
            Some(distinct) => take(&passing, &UInt32Array::from(distinct.codes), None)?,
            None => Arc::new(passing),
        }))
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        let column = the_child(children)?;
        Ok(Arc::new(Self::new(column, Arc::clone(&self.predicate))))
    }
}

impl fmt::Display for PerValueExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "per_value({})", self.predicate)
    }
}

impl PartialEq for PerValueExpr {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.predicate.eq(&other.predicate)
    }
}

impl Eq for PerValueExpr {}

impl std::hash::Hash for PerValueExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.predicate.hash(state);
    }
}
