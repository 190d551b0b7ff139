//! Joins one streamed batch with the table, a bounded number of pairs at a time. The streamed rows
//! keep their order, as they do in a hash join.

use datafusion::arrow::array::{UInt32Array, UInt32Builder};
use datafusion::physical_plan::metrics::{BaselineMetrics, Count};

use super::entries::Search;
use super::method::Method;
use super::pairs::{Inputs, Pairs, Picked};
use super::table::Table;
use crate::common::*;

/// What all streamed batches of one partition share.
pub(super) struct Joining {
    pub method: Arc<Method>,
    pub table: Arc<Table>,
    pub batch_size: usize,
    pub metrics: BaselineMetrics,
    pub listed_pairs: Count,
}

pub(super) struct Probe<'a> {
    joining: &'a Joining,
    batch: &'a RecordBatch,
    /// For each index, and each row.
    searches: Vec<Vec<Search>>,
    is_whole: bool,
    progress: Progress,
}

enum Progress {
    AllPairs {
        next_row: usize,
        /// The rows before this have been given, with a partner or without.
        given: u32,
    },
    /// Each round tries twice as many partners for the rows that are still `open`.
    FirstPartners {
        open: Vec<u32>,
        tries: usize,
        partners: Vec<Option<u32>>,
    },
    Done,
}

impl<'a> Probe<'a> {
    pub fn try_new(batch: &'a RecordBatch, joining: &'a Joining) -> Result<Self> {
        use JoinType::{RightAnti, RightMark, RightSemi};
        let Joining { method, table, .. } = joining;
        let all: Vec<_> = table.indexes.iter().map(|index| index.searches(batch)).try_collect()?;
        let rows = batch.num_rows();
        let is_whole = all.iter().all(|searches| searches.is_whole);
        // A search without its keys goes through several runs, so its first is not the nearest.
        let progress = match method.takes_nearest && is_whole
            || matches!(method.kind, RightSemi | RightAnti | RightMark)
        {
            true => Progress::FirstPartners {
                open: (0..rows as u32).collect(),
                tries: 1,
                partners: vec![None; rows],
            },
            false => Progress::AllPairs { next_row: 0, given: 0 },
        };
        let searches = all.into_iter().map(|searches| searches.of_rows).collect();
        Ok(Self { joining, batch, searches, is_whole, progress })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.progress, Progress::Done)
    }

    /// Does some of the work, and gives the rows that this settles.
    pub fn advance(&mut self) -> Result<Picked> {
        match std::mem::replace(&mut self.progress, Progress::Done) {
            Progress::AllPairs { next_row, given } => self.more_pairs(next_row, given),
            Progress::FirstPartners { open, tries, partners } => {
                self.try_partners(open, tries, partners)
            }
            Progress::Done => Ok(Pairs::default().into()),
        }
    }

    /// Adds partners of `row` until there are `most` pairs. False if it has no more.
    #[inline]
    fn list(&mut self, row: usize, most: usize, table: &Table, pairs: &mut Pairs) -> bool {
        for (branch, index) in table.indexes.iter().enumerate() {
            let mut search = self.searches[branch][row];
            while pairs.len() < most
                && let Some(held) = index.entries.next(&mut search)
            {
                let mut earlier = table.indexes.iter().zip(&self.searches).take(branch);
                let is_listed = earlier.any(|(index, searches)| {
                    index.entries.is_found(&searches[row], index.positions[held as usize])
                });
                if !is_listed {
                    pairs.push(held, row as u32);
                }
            }
            self.searches[branch][row].next = search.next;
        }
        pairs.len() >= most
    }

    fn passing(&self, pairs: Pairs) -> Result<Pairs> {
        let Joining { method, table, listed_pairs, .. } = self.joining;
        listed_pairs.add(pairs.len());
        let filter = if self.is_whole { method.residual.as_ref() } else { Some(&method.condition) };
        pairs.passing(filter, Inputs { held: &table.rows, streamed: self.batch })
    }

    fn more_pairs(&mut self, mut row: usize, mut given: u32) -> Result<Picked> {
        use JoinType::*;
        let (method, table) = (&*self.joining.method, &*self.joining.table);
        let (batch_size, rows) = (self.joining.batch_size, self.batch.num_rows());
        let mut pairs = Pairs::with_capacity(batch_size.min(8192));
        while row < rows && !self.list(row, batch_size, table, &mut pairs) {
            row += 1;
        }
        let pairs = self.passing(pairs)?;
        let gives_no_pairs = matches!(method.kind, LeftSemi | LeftAnti | LeftMark);
        if method.gives_held_rows_last() {
            pairs.held.iter().for_each(|&held| table.mark(held, gives_no_pairs));
        }
        let picked = match method.kind {
            _ if gives_no_pairs => Pairs::default().into(),
            Right | Full => with_unmatched(pairs, &mut given, row as u32),
            _ => pairs.into(),
        };
        if row < rows {
            self.progress = Progress::AllPairs { next_row: row, given };
        }
        Ok(picked)
    }

    fn try_partners(
        &mut self,
        mut open: Vec<u32>,
        tries: usize,
        mut partners: Vec<Option<u32>>,
    ) -> Result<Picked> {
        let Joining { method, table, batch_size, .. } = self.joining;
        let tries = tries.min(batch_size / open.len().max(1)).max(1);
        let mut pairs = Pairs::with_capacity(open.len() * tries);
        open.retain(|&row| self.list(row as usize, pairs.len() + tries, table, &mut pairs));
        let Pairs { held, streamed } = self.passing(pairs)?;
        for (held, row) in held.into_iter().zip(streamed) {
            partners[row as usize].get_or_insert(held);
        }
        open.retain(|&row| partners[row as usize].is_none());
        if !open.is_empty() {
            self.progress = Progress::FirstPartners { open, tries: 2 * tries, partners };
            return Ok(Pairs::default().into());
        }
        let is_given = |partner: &Option<u32>| match method.kind {
            JoinType::Inner | JoinType::RightSemi => partner.is_some(),
            JoinType::RightAnti => partner.is_none(),
            _ => true,
        };
        let rows = partners.iter().positions(is_given).map(|row| row as u32);
        let streamed = UInt32Array::from(rows.collect_vec());
        partners.retain(is_given);
        Ok(Picked { held: partners.into(), streamed })
    }
}

/// `pairs`, with each streamed row from `given` up to `searched` that is in none of them.
fn with_unmatched(pairs: Pairs, given: &mut u32, searched: u32) -> Picked {
    let (mut held, mut streamed) = (UInt32Builder::with_capacity(pairs.len()), Vec::new());
    let rows = pairs.held.into_iter().map(Some).zip(pairs.streamed);
    for (partner, row) in rows.chain([(None, searched)]) {
        if *given < row {
            held.append_nulls((row - *given) as usize);
            streamed.extend(*given..row);
            *given = row;
        }
        if let Some(partner) = partner {
            held.append_value(partner);
            streamed.push(row);
            *given = row + 1;
        }
    }
    Picked { held: held.finish(), streamed: streamed.into() }
}
