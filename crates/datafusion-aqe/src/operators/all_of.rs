//! Tests a filter's conditions in the order of their measured cost for each row that they drop.
//!
//! A cheap one is tested on the whole batch. A costly one is tested only on the rows that are left, if
//! they are few enough to pay for copying its columns. DataFusion's AND copies every column as soon as a
//! fifth of the rows are left, whatever comes next.
//!
//! That order may bring a condition a row that it fails on. From then on those that can fail come last,
//! as written, and each meets only the rows that pass all before it.

use datafusion::physical_expr::expressions::Column;

use super::predicate_methods;
use crate::plan::expr::{passing_among, passing_rows};
use crate::plan::prelude::*;

/// Every condition is measured again on one batch in this many, since the data may change.
const BATCHES_TO_MEASURE_AGAIN: usize = 64;
/// What it takes to copy one value, or to mark one row.
const NANOSECONDS_TO_COPY: f64 = 2.5;
/// All conditions together are measured on this many values, so that a long list costs no more.
const VALUES_TO_MEASURE: usize = 16_384;
/// With one row in this many left, all columns are cut down for the conditions that remain.
const ROWS_FOR_EACH_LEFT: usize = 16;

/// It is false where a condition is NULL, so it suits only a filter.
#[derive(Debug)]
pub(crate) struct AllOfExpr {
    conditions: Vec<Condition>,
    /// Those that any condition reads.
    columns: Vec<usize>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct Condition {
    written: Expr,
    can_fail: bool,
    /// Among the columns of all.
    columns: Vec<usize>,
    /// Over a batch of just its own.
    alone: Expr,
}

#[derive(Debug, Default)]
struct State {
    order: Arc<[Measured]>,
    batches: usize,
    has_failed: bool,
}

#[derive(Debug)]
struct Measured {
    condition: usize,
    /// Infinite for one that must meet no more rows than it has to.
    nanoseconds_a_row: f64,
    dropped_share: f64,
}

impl AllOfExpr {
    /// For each of its children.
    pub fn can_fail(&self) -> Vec<bool> {
        self.conditions.iter().map(|it| it.can_fail).collect()
    }

    /// Each condition comes with whether it can fail.
    pub fn try_new(conditions: Vec<(Expr, bool)>) -> Result<Expr> {
        let all = conditions.iter().flat_map(|it| columns_of(&it.0)).sorted().dedup().collect_vec();
        let condition = |(written, can_fail): (Expr, bool)| -> Result<_> {
            let own = columns_of(&written);
            let alone = substitute(&written, |at| {
                Some(Arc::new(Column::new("", own.binary_search(&at).ok()?)))
            })?;
            let columns = own.iter().filter_map(|at| all.binary_search(at).ok()).collect();
            Ok(Condition { written, can_fail, columns, alone })
        };
        let conditions = conditions.into_iter().map(condition).try_collect()?;
        Ok(Arc::new(Self { conditions, columns: all, state: Mutex::default() }))
    }

    fn measure(&self, batch: &RecordBatch, is_careful: bool) -> Result<Arc<[Measured]>> {
        let rows = (VALUES_TO_MEASURE / self.conditions.len().max(4)).max(32);
        let batch = batch.slice(0, rows.min(batch.num_rows()));
        let (rows, mut order) = (batch.num_rows().max(1) as f64, Vec::new());
        for (condition, own) in self.conditions.iter().enumerate() {
            let (mut nanoseconds_a_row, mut dropped_share) = (f64::INFINITY, 0.0);
            if !(is_careful && own.can_fail) {
                let (read, start) = (batch.project(&own.columns)?, Instant::now());
                let passing = passing_rows(&own.alone, &read)?;
                nanoseconds_a_row = start.elapsed().as_nanos() as f64 / rows;
                dropped_share = 1.0 - passing.count_set_bits() as f64 / rows;
            }
            order.push(Measured { condition, nanoseconds_a_row, dropped_share });
        }
        let price = |it: &Measured| it.nanoseconds_a_row / it.dropped_share.max(0.001);
        order.sort_by(|a, b| price(a).total_cmp(&price(b)));
        Ok(order.into())
    }

    fn in_order(&self, order: &[Measured], batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (mut kept, rows) = (BooleanBuffer::new_set(batch.num_rows()), batch.num_rows());
        for (at, &Measured { condition, nanoseconds_a_row: cost, .. }) in order.iter().enumerate() {
            let (own, left) = (&self.conditions[condition], kept.count_set_bits());
            if left == 0 {
                break;
            }
            if left * ROWS_FOR_EACH_LEFT < rows && order.len() - at > self.columns.len() {
                let rest =
                    |few| self.in_order(&order[at..], &batch_of(batch.schema_ref(), few, left)?);
                return passing_among(&kept, batch.columns(), rest);
            }
            let (read, test) =
                (batch.project(&own.columns)?, |it: &_| passing_rows(&own.alone, it));
            let copying = NANOSECONDS_TO_COPY * (own.columns.len() + 1) as f64;
            kept = match left < rows && (left as f64 * copying) < (rows - left) as f64 * cost {
                true => passing_among(&kept, read.columns(), |few| {
                    test(&batch_of(read.schema_ref(), few, left)?)
                })?,
                false => &kept & &test(&read)?,
            };
        }
        Ok(kept)
    }

    fn passing(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (mut order, number, is_careful) = {
            let mut state = self.state.lock();
            state.batches += 1;
            (Arc::clone(&state.order), state.batches, state.has_failed)
        };
        let mut attempt = || {
            // The first measure is of cold code.
            if order.is_empty() || number % BATCHES_TO_MEASURE_AGAIN == 4 {
                order = self.measure(batch, is_careful)?;
                let mut state = self.state.lock();
                if state.has_failed == is_careful {
                    state.order = Arc::clone(&order);
                }
            }
            self.in_order(&order, batch)
        };
        match attempt() {
            Err(_) if !is_careful => {
                *self.state.lock() = State { has_failed: true, ..State::default() };
                self.passing(batch)
            }
            outcome => outcome,
        }
    }
}

impl PhysicalExpr for AllOfExpr {
    predicate_methods!();

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let kept = self.passing(&batch.project(&self.columns)?)?;
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(kept, None))))
    }

    fn children(&self) -> Vec<&Expr> {
        self.conditions.iter().map(|it| &it.written).collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Self::try_new(children.into_iter().zip(self.can_fail()).collect())
    }
}

impl fmt::Display for AllOfExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "all_of({})", self.children().iter().format(", "))
    }
}

impl PartialEq for AllOfExpr {
    fn eq(&self, other: &Self) -> bool {
        self.children() == other.children()
    }
}

impl Eq for AllOfExpr {}

impl std::hash::Hash for AllOfExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.children().hash(state);
    }
}
