//! The index for one lookup: the held rows by their keys, and sorted within each key by a bound.
//!
//! Each inequality is turned into `held <= streamed` on ranks, so one search serves a point in
//! intervals, an interval over points, overlaps and bands.
//!
//! The expressions meet rows here that they do not meet as written. One that fails on some row is
//! not used, which only finds more pairs, and the condition then decides those as written.

use datafusion::arrow::buffer::ScalarBuffer;

use super::entries::{Entries, Entry, Search};
use super::groups::Groups;
use super::ranks::ranks_of;
use crate::plan::lookup::{Comparison, Lookup, has_exact_rank};
use crate::plan::prelude::*;

const NOT_INDEXED: u32 = u32::MAX;
/// The most that an index takes for a row: an entry, its position, and a group of its own.
pub(crate) const INDEX_BYTES_PER_ROW: usize = size_of::<Entry>() + 4 + 4 + 21;

pub(super) struct Index {
    /// With only the parts that could be computed for every held row.
    lookup: Lookup,
    is_whole: bool,
    groups: Groups,
    /// Where each group's entries start, and then their end.
    starts: Vec<u32>,
    pub entries: Entries,
    /// Of each held row's entry.
    pub positions: Vec<u32>,
}

/// A search for each row of a batch.
pub(super) struct Searches {
    pub of_rows: Vec<Search>,
    /// Whether every part of the lookup was used.
    pub is_whole: bool,
}

/// One side's rows, while those that can match nothing are struck out.
struct Side<'a> {
    batch: &'a RecordBatch,
    may_match: BooleanBuffer,
    is_whole: bool,
}

impl<'a> Side<'a> {
    fn passing(tests: &[Expr], batch: &'a RecordBatch) -> Self {
        let mut side =
            Self { batch, may_match: BooleanBuffer::new_set(batch.num_rows()), is_whole: true };
        for test in tests {
            if let Some(passes) = side.values(test, false).as_ref().and_then(|v| v.as_boolean_opt())
            {
                side.may_match = &side.may_match & passes.values();
            }
        }
        side
    }

    fn values(&mut self, expr: &Expr, null_matches: bool) -> Option<ArrayRef> {
        let values =
            expr.evaluate(self.batch).and_then(|v| v.into_array(self.batch.num_rows())).ok();
        self.is_whole &= values.is_some();
        if let Some(nulls) =
            values.as_ref().filter(|_| !null_matches).and_then(|v| v.logical_nulls())
        {
            self.may_match = &self.may_match & nulls.inner();
        }
        values
    }

    fn key(&mut self, key: &Comparison, expr: &Expr) -> Option<ArrayRef> {
        self.values(expr, key.op == Operator::IsNotDistinctFrom)
    }

    fn ranks(&mut self, bound: &Comparison, expr: &Expr) -> Result<Option<Ranks>> {
        let ranks = self.values(expr, false).as_ref().map(ranks_of).transpose()?;
        Ok(ranks.map(|values| Ranks {
            values,
            flip: if bound.is_upper_bound() { 0 } else { -1 },
            margin: i64::from(bound.is_strict() && has_exact_rank(&bound.data_type)),
        }))
    }
}

struct Ranks {
    values: ScalarBuffer<i64>,
    /// All ones reverses the order.
    flip: i64,
    margin: i64,
}

impl Ranks {
    fn held(ranks: Option<&Self>, row: usize) -> i64 {
        ranks.map_or(0, |own| own.values[row] ^ own.flip)
    }

    /// The greatest held rank that a streamed row matches.
    fn limit(&self, row: usize) -> Option<i64> {
        (self.values[row] ^ self.flip).checked_sub(self.margin)
    }
}

impl Index {
    /// `held` has fewer than `u32::MAX` rows.
    pub fn try_new(lookup: &Lookup, held: &RecordBatch) -> Result<Self> {
        let (mut side, mut lookup) = (Side::passing(&lookup.left_tests, held), lookup.clone());
        let (mut keys, mut ranks) = (Vec::new(), Vec::new());
        lookup
            .keys
            .retain(|key| side.key(key, &key.left).map(|values| keys.push(values)).is_some());
        for bound in std::mem::take(&mut lookup.bounds) {
            if let Some(values) = side.ranks(&bound, &bound.left)? {
                ranks.push(values);
                lookup.bounds.push(bound);
            }
        }

        let (groups, numbers) = Groups::try_new(keys, &side.may_match)?;
        let mut starts = vec![0; groups.len() + 1];
        numbers.iter().for_each(|&group| starts[group as usize + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut all: Vec<_> = std::iter::repeat_with(Entry::default).take(numbers.len()).collect();
        let mut free = starts.clone();
        for (row, group) in side.may_match.set_indices().zip(numbers) {
            let [first, second] = [0, 1].map(|bound| Ranks::held(ranks.get(bound), row));
            let at = &mut free[group as usize];
            all[*at as usize] =
                Entry { first, second: second.into(), least_so_far: 0, row: row as u32 };
            *at += 1;
        }
        let entries = Entries::new(all, &starts);
        let mut positions = vec![NOT_INDEXED; held.num_rows()];
        entries.all.iter().zip(0..).for_each(|(entry, at)| positions[entry.row as usize] = at);
        Ok(Self { lookup, is_whole: side.is_whole, groups, starts, entries, positions })
    }

    pub fn bytes(&self) -> usize {
        let numbers = size_of_val(&self.starts[..]) + size_of_val(&self.positions[..]);
        size_of_val(&self.entries.all[..]) + numbers + self.groups.bytes()
    }

    pub fn searches(&self, streamed: &RecordBatch) -> Result<Searches> {
        let Lookup { keys, bounds, right_tests, .. } = &self.lookup;
        let mut side = Side::passing(right_tests, streamed);
        let keys: Option<Vec<_>> = keys.iter().map(|key| side.key(key, &key.right)).collect();
        let mut ranks = |at| {
            bounds.get(at).map_or(Ok(None), |bound: &Comparison| side.ranks(bound, &bound.right))
        };
        let (first, second) = (ranks(0)?, ranks(1)?);
        let mut of_rows = vec![Search::default(); streamed.num_rows()];
        let is_whole = self.is_whole && side.is_whole;
        let Some(keys) = keys else {
            let end = self.entries.all.len() as u32;
            of_rows.fill(Search { start: 0, next: end, end, limit: i64::MAX });
            return Ok(Searches { of_rows, is_whole });
        };
        self.groups.find(&keys, &side.may_match, |row, group| {
            (of_rows[row].start, of_rows[row].end) = (self.starts[group], self.starts[group + 1]);
        })?;
        // A retired entry is above every limit but the greatest.
        let no_limit = Some(if bounds.len() < 2 { 0 } else { i64::MAX });
        for (row, search) in of_rows.iter_mut().enumerate().filter(|(_, s)| s.start < s.end) {
            let run = &self.entries.all[search.start as usize..search.end as usize];
            let begun = match &first {
                Some(ranks) => {
                    ranks.limit(row).map(|most| run.partition_point(|e| e.first <= most))
                }
                None => Some(run.len()),
            };
            let limit = second.as_ref().map_or(no_limit, |ranks| ranks.limit(row));
            let (begun, limit) = begun.zip(limit).unwrap_or_default();
            let end = search.start + begun as u32;
            *search = Search { start: search.start, next: end, end, limit };
        }
        Ok(Searches { of_rows, is_whole })
    }
}
