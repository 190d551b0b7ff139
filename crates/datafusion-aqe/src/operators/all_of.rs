//! Tests a filter's conditions in the order of their measured cost for each row that they drop.
//!
//! A cheap one is tested on the whole batch. A costly one is tested only on the rows that are left, if
//! they are few enough to pay for copying its columns. DataFusion's AND copies every column as soon as a
//! fifth of the rows are left, whatever comes next.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::plan::expr::{columns_of, passing_rows, substitute};
use crate::plan::{Expr, batch_of};

/// Every condition is measured again on one batch in this many, since the data may change.
const BATCHES_TO_MEASURE_AGAIN: usize = 64;
/// What it takes to copy one value, or to mark one row.
const NANOSECONDS_TO_COPY: f64 = 2.5;

/// It is false where a condition is NULL, so it suits only a filter. No condition may be able to fail.
#[derive(Debug)]
pub(crate) struct AllOfExpr {
    conditions: Vec<Condition>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct Condition {
    written: Expr,
    columns: Vec<usize>,
    /// Over a batch of just those columns.
    alone: Expr,
}

#[derive(Debug, Default)]
struct State {
    order: Arc<[Measured]>,
    batches: usize,
}

#[derive(Debug)]
struct Measured {
    condition: usize,
    nanoseconds_a_row: f64,
    dropped_share: f64,
}

impl Condition {
    fn try_new(written: Expr) -> Result<Self> {
        let columns = columns_of(&written);
        let alone = substitute(&written, |at| {
            Some(Arc::new(Column::new("", columns.binary_search(&at).ok()?)))
        })?;
        Ok(Self { written, columns, alone })
    }

    fn passing_among(&self, rows: &BooleanBuffer, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (read, rows) =
            (batch.project(&self.columns)?, UInt32Array::from_iter_values(rows.set_indices_u32()));
        let few =
            batch_of(read.schema_ref(), take_arrays(read.columns(), &rows, None)?, rows.len())?;
        let mut passing = BooleanBufferBuilder::new(batch.num_rows());
        passing.append_n(batch.num_rows(), false);
        for at in passing_rows(&self.alone, &few)?.set_indices() {
            passing.set_bit(rows.value(at) as usize, true);
        }
        Ok(passing.finish())
    }
}

impl AllOfExpr {
    pub fn try_new(conditions: Vec<Expr>) -> Result<Expr> {
        let conditions = conditions.into_iter().map(Condition::try_new).try_collect()?;
        Ok(Arc::new(Self { conditions, state: Mutex::default() }))
    }

    fn measure(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (mut kept, mut order) = (BooleanBuffer::new_set(batch.num_rows()), Vec::new());
        let rows = batch.num_rows().max(1) as f64;
        for (condition, own) in self.conditions.iter().enumerate() {
            let start = Instant::now();
            let passing = passing_rows(&own.written, batch)?;
            let nanoseconds_a_row = start.elapsed().as_nanos() as f64 / rows;
            let dropped_share = 1.0 - passing.count_set_bits() as f64 / rows;
            order.push(Measured { condition, nanoseconds_a_row, dropped_share });
            kept = &kept & &passing;
        }
        let price = |it: &Measured| it.nanoseconds_a_row / it.dropped_share.max(0.001);
        order.sort_by(|a, b| price(a).total_cmp(&price(b)));
        self.state.lock().order = order.into();
        Ok(kept)
    }

    fn in_order(&self, order: &[Measured], batch: &RecordBatch) -> Result<BooleanBuffer> {
        let mut kept = BooleanBuffer::new_set(batch.num_rows());
        for &Measured { condition, nanoseconds_a_row: cost, .. } in order {
            let (own, left) = (&self.conditions[condition], kept.count_set_bits());
            let copying = NANOSECONDS_TO_COPY * (own.columns.len() + 1) as f64;
            kept = match left as f64 * (cost + copying) < batch.num_rows() as f64 * cost {
                _ if left == 0 => break,
                true => own.passing_among(&kept, batch)?,
                false => &kept & &passing_rows(&own.written, batch)?,
            };
        }
        Ok(kept)
    }
}

impl PhysicalExpr for AllOfExpr {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (order, number) = {
            let mut state = self.state.lock();
            state.batches += 1;
            (Arc::clone(&state.order), state.batches)
        };
        // The first measure is of cold code.
        let kept = match order.is_empty() || number % BATCHES_TO_MEASURE_AGAIN == 4 {
            true => self.measure(batch)?,
            false => self.in_order(&order, batch)?,
        };
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(kept, None))))
    }

    fn children(&self) -> Vec<&Expr> {
        self.conditions.iter().map(|it| &it.written).collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Self::try_new(children)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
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
