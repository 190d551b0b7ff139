//! Predicates that a Parquet scan gets beside the filter above it, which still decides every row.

use super::predicate_methods;
use crate::plan::expr::passing_rows;
use crate::plan::prelude::*;

/// Skipping to a run of rows costs about as much as decoding this many.
const ROWS_FOR_A_SKIP: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Hint {
    /// Drops rows before the other columns are decoded, in each batch where that pays. It prunes nothing.
    RowFilter,
    /// Prunes by statistics, and drops no row that is read.
    PruneOnly,
    /// Marks the runtime filters by which a cluster's task is to skip pages.
    ByKeys,
}

#[derive(Debug)]
pub(crate) struct ScanHintExpr {
    pub hint: Hint,
    condition: Expr,
}

impl Hint {
    pub fn by(self, condition: Expr) -> Expr {
        Arc::new(ScanHintExpr { hint: self, condition })
    }
}

/// What decoding only these rows costs, as a share of decoding all of them.
pub(crate) fn share_of_decoding(rows: &BooleanBuffer) -> f64 {
    let cost = rows.count_set_bits() + ROWS_FOR_A_SKIP * rows.set_slices().count();
    cost as f64 / rows.len().max(1) as f64
}

impl PhysicalExpr for ScanHintExpr {
    predicate_methods!();

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let kept = match self.hint {
            Hint::RowFilter => Some(passing_rows(&self.condition, batch)?),
            Hint::PruneOnly | Hint::ByKeys => None,
        };
        Ok(match kept.filter(|rows| share_of_decoding(rows) < 1.0) {
            Some(rows) => ColumnarValue::Array(Arc::new(BooleanArray::new(rows, None))),
            None => ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))),
        })
    }

    /// Pruning sees this in its place.
    fn snapshot(&self) -> Result<Option<Expr>> {
        Ok((self.hint == Hint::PruneOnly).then(|| Arc::clone(&self.condition)))
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.condition]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Ok(self.hint.by(the_child(children)?))
    }
}

impl fmt::Display for ScanHintExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.hint {
            Hint::RowFilter => "row_filter",
            Hint::PruneOnly => "prune_by",
            Hint::ByKeys => "skip_by_keys",
        };
        write!(f, "{name}({})", self.condition)
    }
}

impl PartialEq for ScanHintExpr {
    fn eq(&self, other: &Self) -> bool {
        self.hint == other.hint && self.condition.eq(&other.condition)
    }
}

impl Eq for ScanHintExpr {}

impl std::hash::Hash for ScanHintExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.condition.hash(state);
    }
}
