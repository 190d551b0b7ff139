//! The expression that evaluates runtime filters, a batch at a time.

use std::hash::{Hash, Hasher};

use super::backoff::Backoff;
use super::predicate_methods;
use crate::plan::expr::passing_among;
use crate::plan::prelude::*;
use crate::stats::estimate::ColumnEstimate;
use crate::stats::keys::KeySet;

#[derive(Debug, Clone)]
pub(crate) struct RuntimeFilter {
    pub set: Arc<KeySet>,
    /// Over the plan that it is being applied to.
    pub keys: Vec<Expr>,
    pub null_passes: bool,
    /// Of the rows that the target's other filters keep.
    pub expected_share: f64,
    /// Whether it may stop filtering when it removes little.
    pub may_rest: bool,
    /// Rows of one batch that it must test before it rests.
    pub rows_to_judge: usize,
}

impl RuntimeFilter {
    /// Records that the filtered column now has no more values than the set.
    pub fn narrow(&self, columns: &mut [ColumnEstimate]) {
        if let [key] = &self.keys[..]
            && let Some(column) = as_column(key).and_then(|index| columns.get_mut(index))
        {
            column.distinct = column.distinct.min(keys_in_reach(&self.set, column).max(1.0));
        }
    }

    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        self.set.test(&evaluate_expressions_to_arrays(&self.keys, batch)?, self.null_passes)
    }

    /// Those of `candidates` that pass. If they are few, only they are tested.
    fn test_among(&self, batch: &RecordBatch, candidates: &BooleanBuffer) -> Result<BooleanBuffer> {
        if candidates.count_set_bits() * 4 > batch.num_rows() {
            return Ok(&self.test(batch)? & candidates);
        }
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        passing_among(candidates, &keys, |few| self.set.test(&few, self.null_passes))
    }
}

/// How many of the set's keys the column could hold.
pub(crate) fn keys_in_reach(set: &KeySet, target: &ColumnEstimate) -> f64 {
    target.range.as_ref().and_then(|range| set.distinct_within(range)).unwrap_or(set.distinct)
        as f64
}

/// True for the rows that pass all of its filters.
#[derive(Debug)]
pub(crate) struct KeyFilterExpr {
    filters: Vec<RuntimeFilter>,
    /// One for each filter, shared by all copies of the expression.
    backoffs: Arc<[Backoff]>,
}

impl KeyFilterExpr {
    pub fn new(mut filters: Vec<RuntimeFilter>) -> Self {
        filters.sort_by(|a, b| a.expected_share.total_cmp(&b.expected_share));
        Self { backoffs: filters.iter().map(|_| Backoff::default()).collect(), filters }
    }

    pub fn filters(&self) -> &[RuntimeFilter] {
        &self.filters
    }

    pub fn expected_share(&self) -> f64 {
        self.filters.iter().map(|filter| filter.expected_share).product()
    }

    pub fn narrow(&self, columns: &mut [ColumnEstimate]) {
        self.filters.iter().for_each(|filter| filter.narrow(columns));
    }
}

impl PhysicalExpr for KeyFilterExpr {
    predicate_methods!();

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (mut passed, mut count) = (BooleanBuffer::new_set(batch.num_rows()), batch.num_rows());
        for (filter, backoff) in self.filters.iter().zip(&*self.backoffs) {
            if count == 0 || filter.may_rest && backoff.is_resting() {
                continue;
            }
            passed = filter.test_among(batch, &passed)?;
            let tested = std::mem::replace(&mut count, passed.count_set_bits());
            backoff.record(tested >= filter.rows_to_judge && count * 10 > tested * 9);
        }
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(passed, None))))
    }

    fn children(&self) -> Vec<&Expr> {
        self.filters.iter().flat_map(|filter| &filter.keys).collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        let mut filters = self.filters.clone();
        filters
            .iter_mut()
            .flat_map(|f| &mut f.keys)
            .zip(children)
            .for_each(|(old, new)| *old = new);
        Ok(Arc::new(Self { filters, backoffs: Arc::clone(&self.backoffs) }))
    }
}

impl fmt::Display for KeyFilterExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tests =
            self.filters.iter().map(|t| format!("{} in {:?}", t.keys.iter().join(", "), t.set));
        write!(f, "runtime_filter({})", tests.join("; "))
    }
}

impl PartialEq for KeyFilterExpr {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backoffs, &other.backoffs) && self.children() == other.children()
    }
}

impl Eq for KeyFilterExpr {}

impl Hash for KeyFilterExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.children().hash(state);
    }
}
