//! `BestRowsExec`: drops the rows that cannot be among the first `k` of their group.
//!
//! It compares only the first bytes of each row's sort key and keeps all that tie on them, so it may
//! keep too many rows, and never too few.

use datafusion::arrow::compute::BatchCoalescer;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::sort_key::{KeyEncoder, Prefix, prefix_of};
use super::stream::{StreamOperator, Transform};
use crate::plan::prelude::*;
use crate::plan::window::Window;
use crate::stage::data_size;

/// Candidates are weeded out when they have grown by half, and fill at least this many batches.
const LEAST_BATCHES_TO_WEED: usize = 2;

#[derive(Debug, Clone)]
pub(crate) struct BestRows {
    pub window: Window,
    pub k: usize,
    /// Whether rows that tie count as one, as for `dense_rank`.
    pub counts_ties_once: bool,
    /// Whether each group's rows are brought together first.
    pub is_after_shuffle: bool,
    /// Candidates are passed on when they take more.
    pub memory_limit: usize,
    pub schema: SchemaRef,
}

impl BestRows {
    fn table(&self) -> Result<Option<Box<dyn GroupValues>>> {
        let keys = self.window.partition_by.iter().map(|key| key.return_field(&self.schema));
        let keys = Arc::new(Schema::new(keys.collect::<Result<Vec<_>>>()?));
        (!keys.fields().is_empty())
            .then(|| new_group_values(keys, &GroupOrdering::None))
            .transpose()
    }
}

impl StreamOperator for BestRows {
    fn name(&self) -> &'static str {
        "BestRowsExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keys(&self) -> Option<Vec<Expr>> {
        self.is_after_shuffle.then(|| self.window.partition_by.clone())
    }

    fn is_filter(&self) -> bool {
        true
    }

    fn start(&self, batch_size: usize, memory: MemoryReservation) -> Result<Box<dyn Transform>> {
        Ok(Box::new(Candidates {
            encoder: KeyEncoder::try_new(&self.window.order_by, &self.schema)?,
            table: self.table()?,
            bounds: Vec::new(),
            full: Vec::new(),
            full_bytes: 0,
            filling: BatchCoalescer::new(self.schema(), batch_size),
            groups: Vec::new(),
            prefixes: Vec::new(),
            weed_at: LEAST_BATCHES_TO_WEED * batch_size,
            rows_seen: 0,
            has_given_up: false,
            operator: self.clone(),
            batch_size,
            memory,
        }))
    }
}

struct Candidates {
    operator: BestRows,
    encoder: KeyEncoder,
    /// `None` if all rows are one group.
    table: Option<Box<dyn GroupValues>>,
    /// For each group. A row that sorts after it is not wanted.
    bounds: Vec<Prefix>,
    full: Vec<RecordBatch>,
    full_bytes: usize,
    filling: BatchCoalescer,
    /// Of each row of `full`, and then of `filling`.
    groups: Vec<usize>,
    prefixes: Vec<Prefix>,
    weed_at: usize,
    rows_seen: usize,
    has_given_up: bool,
    batch_size: usize,
    memory: MemoryReservation,
}

impl Candidates {
    /// Keeps those of the batch's rows that are within their groups' bounds.
    fn offer(&mut self, batch: RecordBatch, groups: &[usize], prefixes: &[Prefix]) -> Result<()> {
        let is_wanted = |row: usize| prefixes[row] <= self.bounds[groups[row]];
        let wanted = BooleanBuffer::collect_bool(batch.num_rows(), is_wanted);
        for row in wanted.set_indices() {
            self.groups.push(groups[row]);
            self.prefixes.push(prefixes[row]);
        }
        if wanted.count_set_bits() == batch.num_rows() && 2 * batch.num_rows() > self.batch_size {
            self.filling.finish_buffered_batch()?;
            self.collect_full();
            self.keep(batch);
        } else {
            self.filling.push_batch_with_filter(batch, &BooleanArray::new(wanted, None))?;
            self.collect_full();
        }
        Ok(())
    }

    fn collect_full(&mut self) {
        while let Some(batch) = self.filling.next_completed_batch() {
            self.keep(batch);
        }
    }

    fn keep(&mut self, batch: RecordBatch) {
        self.full_bytes += data_size(&batch);
        self.full.push(batch);
    }

    /// Lowers each group's bound to its `k`th candidate.
    fn tighten_bounds(&mut self) {
        let BestRows { k, counts_ties_once, .. } = self.operator;
        if k == 1 {
            return;
        }
        let mut ends = vec![0; self.bounds.len()];
        self.groups.iter().for_each(|&group| ends[group] += 1);
        let mut total = 0;
        for end in &mut ends {
            total += std::mem::replace(end, total);
        }
        let mut by_group = vec![0; total];
        for (&group, &prefix) in self.groups.iter().zip(&self.prefixes) {
            by_group[ends[group]] = prefix;
            ends[group] += 1;
        }
        let mut start = 0;
        for (bound, end) in self.bounds.iter_mut().zip(ends) {
            let own = &mut by_group[std::mem::replace(&mut start, end)..end];
            if own.len() >= k && counts_ties_once {
                own.sort_unstable();
                *bound = own.iter().dedup().nth(k - 1).map_or(*bound, |kth| *kth);
            } else if own.len() >= k {
                *bound = *own.select_nth_unstable(k - 1).1;
            }
        }
    }

    fn take_rows(&mut self) -> Result<Vec<RecordBatch>> {
        self.filling.finish_buffered_batch()?;
        self.collect_full();
        self.full_bytes = 0;
        Ok(std::mem::take(&mut self.full))
    }

    fn weed(&mut self) -> Result<()> {
        self.tighten_bounds();
        let mut rows = self.groups.iter().zip(&self.prefixes);
        if rows.any(|(&group, &prefix)| prefix > self.bounds[group]) {
            let groups = std::mem::take(&mut self.groups);
            let prefixes = std::mem::take(&mut self.prefixes);
            let mut start = 0;
            for batch in self.take_rows()? {
                let rows = start..start + batch.num_rows();
                start = rows.end;
                self.offer(batch, &groups[rows.clone()], &prefixes[rows])?;
            }
        }
        self.weed_at = (self.groups.len() / 2 * 3).max(LEAST_BATCHES_TO_WEED * self.batch_size);
        Ok(())
    }

    fn size(&self) -> usize {
        self.full_bytes
            + self.table.as_ref().map_or(0, |table| table.size())
            + (self.bounds.capacity() + self.prefixes.capacity()) * size_of::<Prefix>()
            + self.groups.capacity() * size_of::<usize>()
    }
}

impl Transform for Candidates {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        if self.has_given_up {
            return Ok(vec![batch]);
        }
        self.rows_seen += batch.num_rows();
        let mut groups = vec![0; batch.num_rows()];
        if let Some(table) = &mut self.table {
            let keys = evaluate_expressions_to_arrays(&self.operator.window.partition_by, &batch)?;
            table.intern(&keys, &mut groups)?;
        }
        self.bounds.resize(self.table.as_ref().map_or(1, |table| table.len()), Prefix::MAX);
        let prefixes = self.encoder.encode(&batch)?.iter().map(prefix_of).collect_vec();
        if self.operator.k == 1 {
            for (&group, &prefix) in groups.iter().zip(&prefixes) {
                self.bounds[group] = self.bounds[group].min(prefix);
            }
        }
        self.offer(relabel(batch, &self.operator.schema)?, &groups, &prefixes)?;
        if self.groups.len() >= self.weed_at {
            self.weed()?;
            // Most rows tie with their group's bound, so holding them gains nothing.
            let without_ties = self.bounds.len().saturating_mul(self.operator.k);
            self.has_given_up =
                self.groups.len() / 2 > without_ties && self.groups.len() > self.rows_seen / 4 * 3;
        }
        let size = self.size();
        if !self.has_given_up
            && size <= self.operator.memory_limit
            && self.memory.try_resize(size).is_ok()
        {
            return Ok(Vec::new());
        }
        self.finish()
    }

    /// It can start afresh afterwards.
    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        self.weed()?;
        self.table = self.operator.table()?;
        (self.bounds, self.groups, self.prefixes, self.rows_seen) = Default::default();
        // The sort above takes these rows over.
        self.memory.free();
        self.take_rows()
    }
}

impl fmt::Display for BestRows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Window { partition_by, order_by, .. } = &self.window;
        let (groups, order) = (partition_by.iter().join(", "), order_by.iter().join(", "));
        write!(f, "k={}, partition_by=[{groups}], order_by=[{order}]", self.k)
    }
}
