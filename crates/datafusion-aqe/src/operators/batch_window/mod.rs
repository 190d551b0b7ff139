//! `BatchWindowExec`: computes window functions over sorted rows a batch at a time. DataFusion's
//! operator keeps a state and a batch for each partition, and makes a scalar of each value.

mod framed;
mod frames;
mod functions;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::compute::kernels::numeric::add;
use datafusion::arrow::datatypes::{Float64Type, UInt64Type};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::sort_key::changes;
use super::stream::{StreamOperator, Transform};
use super::{FastSortExec, RowsRead};
use crate::plan::window::{Ranking, Window, WindowCall};
use crate::stage::compact;
use framed::Frame;
use functions::{Function, PartitionSize, SortedRows};

use crate::plan::prelude::*;

#[derive(Debug, Clone)]
pub(crate) struct BatchWindow {
    pub window: Window,
    input_schema: SchemaRef,
    schema: SchemaRef,
    /// Known if it has one partition, whose sort has counted it.
    rows: Option<RowsRead>,
}

/// The rows that must be in sight of one that is computed.
#[derive(Default)]
struct Sight {
    behind: usize,
    ahead: usize,
    has_peers: bool,
    frames: Vec<Arc<WindowFrame>>,
}

impl Sight {
    fn add(&mut self, frame: &Arc<WindowFrame>) -> Frame {
        let number = self.frames.iter().position(|own| own == frame).unwrap_or(self.frames.len());
        self.frames.extend((number == self.frames.len()).then(|| Arc::clone(frame)));
        Frame { number, starts_with_partition: frame.start_bound.is_unbounded() }
    }
}

impl BatchWindow {
    /// If it cannot compute `window`, the place of a function that it lacks.
    pub fn try_new(window: Window, input: &Plan, schema: SchemaRef) -> Result<Self, usize> {
        let sort = bare::<FastSortExec>(input).filter(|_| window.partition_by.is_empty());
        let (rows, input_schema) = (sort.and_then(FastSortExec::rows_given), input.schema());
        let keys = window.partition_by.iter().cloned().chain(window.order_keys());
        let can_compare = keys.into_iter().all(|key| is_comparable(&key, &input_schema));
        let operator = Self { window, input_schema, schema, rows };
        let lacks =
            |at: &usize| !can_compare || operator.function(*at, &mut Sight::default()).is_none();
        (0..operator.window.calls.len()).find(lacks).map_or(Ok(operator), Err)
    }

    /// That of the call at this place. It adds what it needs to `sight`.
    fn function(&self, at: usize, sight: &mut Sight) -> Option<Function> {
        use functions::{at_last_peer, by_size, ranks};
        let (expr, schema) = (self.window.exprs.get(at)?, &self.input_schema);
        let mut size = || match self.rows.clone() {
            Some(rows) => PartitionSize::Counted(rows),
            None => PartitionSize::OfFrame(sight.add(&Arc::new(WindowFrame::new(None))).number),
        };
        Some(match *self.window.calls.get(at)? {
            WindowCall::Ranking(ranking) => ranks(ranking),
            WindowCall::Lag(rows) => {
                sight.behind = sight.behind.max(rows);
                functions::shifted(expr, rows, 0).ok()?
            }
            WindowCall::Lead(rows) => {
                sight.ahead = sight.ahead.max(rows);
                functions::shifted(expr, 0, rows).ok()?
            }
            WindowCall::Tiles(tiles) => {
                let tile = move |number, size| functions::tile_of(number, size, tiles);
                by_size::<UInt64Type>(ranks(Ranking::RowNumber), size(), tile)
            }
            WindowCall::PercentRank => {
                let share = |rank, size: u64| (rank - 1) as f64 / (size.max(2) - 1) as f64;
                by_size::<Float64Type>(ranks(Ranking::Rank), size(), share)
            }
            WindowCall::CumulativeShare => {
                let (numbers, size) = (at_last_peer(ranks(Ranking::RowNumber)), size());
                sight.has_peers = true;
                by_size::<Float64Type>(numbers, size, |number, size| number as f64 / size as f64)
            }
            WindowCall::Nth { n, skips_nulls, ref frame } => {
                let value =
                    expr.expressions().into_iter().next().filter(|_| self.can_find(frame))?;
                let of = value.data_type(schema).ok()?;
                (!of.is_null() && expr.field().ok()?.data_type() == &of)
                    .then(|| framed::nth(value, sight.add(frame), n, skips_nulls))?
            }
            WindowCall::Aggregate(ref function, ref frame) => {
                let of = |frame| framed::aggregate(function, frame, schema);
                if self.can_find(frame) && of(Sight::default().add(frame)).is_some() {
                    return of(sight.add(frame));
                }
                let is_running = frame.start_bound.is_unbounded()
                    && frame.end_bound == WindowFrameBound::CurrentRow;
                let takes_peers = is_running.then_some(frame.units != WindowFrameUnits::Rows)?;
                sight.has_peers |= takes_peers;
                functions::accumulated(Arc::clone(function), takes_peers).ok()?
            }
        })
    }

    /// Whether each of its distances is a count, or can be added to the one key.
    fn can_find(&self, frame: &WindowFrame) -> bool {
        let can_add = |distance: &ScalarValue| {
            let key = self.window.order_by.iter().exactly_one().ok()?;
            let keys = new_empty_array(&key.expr.data_type(&self.input_schema).ok()?);
            let sums = add(&keys, &distance.to_scalar().ok()?).ok()?;
            let is_alike = match (keys.data_type(), sums.data_type()) {
                (DataType::Decimal128(_, a), DataType::Decimal128(_, b)) => a == b,
                (a, b) => a == b,
            };
            is_alike.then_some(())
        };
        [&frame.start_bound, &frame.end_bound].into_iter().all(|bound| match bound {
            WindowFrameBound::Preceding(distance) | WindowFrameBound::Following(distance) => {
                bound.is_unbounded()
                    || match frame.units {
                        WindowFrameUnits::Range => can_add(distance).is_some(),
                        _ => distance.data_type() == DataType::UInt64,
                    }
            }
            WindowFrameBound::CurrentRow => true,
        })
    }
}

fn is_comparable(key: &Expr, schema: &Schema) -> bool {
    key.data_type(schema).is_ok_and(|key| is_flat(values_of(&key)) && !values_of(&key).is_null())
}

impl StreamOperator for BatchWindow {
    fn name(&self) -> &'static str {
        "BatchWindowExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(&self, _: usize, _: MemoryReservation) -> Result<Box<dyn Transform>> {
        let mut sight = Sight { behind: 1, ..Sight::default() };
        let functions = (0..self.window.calls.len()).map(|at| self.function(at, &mut sight));
        let functions = functions.collect::<Option<_>>();
        Ok(Box::new(Progress {
            functions: functions.ok_or_else(|| internal_datafusion_err!("a function is lost"))?,
            sight,
            operator: self.clone(),
            held: Vec::new(),
            done: 0,
            rows_to_wait_for: 0,
        }))
    }
}

struct Progress {
    operator: BatchWindow,
    functions: Vec<Function>,
    sight: Sight,
    held: Vec<RecordBatch>,
    /// The first this many held rows have been given out, and are kept to be looked back at.
    done: usize,
    /// As many as were kept, so that a wide frame or a long run of peers is not copied for each batch.
    rows_to_wait_for: usize,
}

impl Progress {
    /// The end of the rows for which all that they need is in sight.
    fn end_of_known(&self, rows: &SortedRows) -> usize {
        let count = rows.batch.num_rows();
        let whole =
            |frames: &Vec<Range<usize>>| self.done + frames.partition_point(|it| it.end < count);
        let end =
            rows.frames.iter().map(whole).fold(count.saturating_sub(self.sight.ahead), usize::min);
        match self.sight.has_peers {
            true => {
                (0..=end.min(count - 1)).rfind(|&row| rows.starts_peers.value(row)).unwrap_or(0)
            }
            false => end,
        }
    }

    /// The first row that those after `rows.wanted` may need.
    fn first_needed(&self, rows: &SortedRows) -> usize {
        let Some(last) = rows.wanted.len().checked_sub(1) else { return 0 };
        let needed = self.sight.frames.iter().zip(&rows.frames).map(|(own, all)| {
            if own.start_bound.is_unbounded() { all[last].end } else { all[last].start }
        });
        needed.fold(rows.wanted.end.saturating_sub(self.sight.behind), usize::min)
    }

    fn advance(&mut self, is_at_end: bool) -> Result<Vec<RecordBatch>> {
        let BatchWindow { window, input_schema, schema, .. } = &self.operator;
        let batch = concat_batches(input_schema, &std::mem::take(&mut self.held))?;
        let count = batch.num_rows();
        if count == self.done {
            return Ok(Vec::new());
        }
        let changes_of =
            |keys: &[Expr]| changes(&evaluate_expressions_to_arrays(keys, &batch)?, count);
        let starts_partition = changes_of(&window.partition_by)?;
        let starts_peers = &starts_partition | &changes_of(&window.order_keys())?;
        let (wanted, frames) = (self.done..count, Vec::new());
        let mut rows =
            SortedRows { batch, starts_partition, starts_peers, wanted, frames, kept_from: 0 };
        let frames = self.sight.frames.iter().map(|it| frames::frames(it, &window.order_by, &rows));
        rows.frames = frames.try_collect()?;
        if !is_at_end {
            rows.wanted.end = self.end_of_known(&rows).max(self.done);
        }
        rows.kept_from = self.first_needed(&rows);
        let SortedRows { batch, wanted, kept_from, .. } = &rows;
        self.held.push(compact(batch.slice(*kept_from, count - kept_from))?);
        self.done = wanted.end - kept_from;
        self.rows_to_wait_for = (count - kept_from).saturating_sub(self.sight.behind);
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut columns = batch.slice(wanted.start, wanted.len()).columns().to_vec();
        for function in &mut self.functions {
            columns.push(function(&rows)?);
        }
        Ok(vec![batch_of(schema, columns, wanted.len())?])
    }
}

impl Transform for Progress {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.rows_to_wait_for = self.rows_to_wait_for.saturating_sub(batch.num_rows());
        self.held.push(relabel(batch, &self.operator.input_schema)?);
        if self.rows_to_wait_for > 0 { Ok(Vec::new()) } else { self.advance(false) }
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        self.advance(true)
    }
}

impl fmt::Display for BatchWindow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "wdw=[{}]", self.window.exprs.iter().map(|expr| expr.name()).join(", "))
    }
}
