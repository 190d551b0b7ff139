//! The ways to number groups.

use datafusion::arrow::compute::{partition, take_arrays};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::array::ArrayTable;
use super::dictionary;
use crate::common::*;
use crate::stats::keys::hash_keys;

#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum TableKind {
    /// Each row is a group. Only for states.
    Rows,
    /// Each run of equal keys is a group, until the runs stop. Only for states.
    Runs,
    /// One integer key, which is expected in this range.
    Array(RangeInclusive<i64>),
    /// Keys with a few values each.
    Dictionary,
    Hash,
}

pub(super) trait Table: Send {
    /// Fills `groups` with each row's group. Groups are numbered from 0, without gaps.
    fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()>;

    fn len(&self) -> usize;

    /// In bytes.
    fn size(&self) -> usize;

    fn into_keys(self: Box<Self>) -> Result<Vec<ArrayRef>>;

    fn keys_of_runs(&self) -> &[ArrayRef] {
        &[]
    }
}

/// Watches whether the keys of runs come back, which a hash table would gain by and runs do not.
#[derive(Default)]
pub(super) struct Recurrence {
    /// The hashes of one key in 64.
    seen: HashSet<u64>,
    runs: usize,
}

impl Recurrence {
    /// With more keys than these stand for, a hash table is slow however often they come back.
    const MOST_WATCHED: usize = 2048;

    pub fn has_shown(&mut self, keys: &[ArrayRef]) -> Result<bool> {
        if self.seen.len() > Self::MOST_WATCHED {
            return Ok(false);
        }
        for hash in hash_keys(keys, 0)?.into_iter().filter(|hash| hash % 64 == 0) {
            self.seen.insert(hash);
            self.runs += 1;
        }
        Ok(self.runs > 2 * self.seen.len())
    }
}

impl TableKind {
    pub(super) fn create(&self, keys: &SchemaRef) -> Result<Box<dyn Table>> {
        Ok(match self {
            Self::Rows => Box::new(OneBatch::default()),
            Self::Runs => Box::new(OneBatch { merges_runs: true, ..OneBatch::default() }),
            Self::Array(range) => Box::new(ArrayTable::new(range, keys.field(0).data_type())),
            Self::Dictionary | Self::Hash => Box::new(HashTable {
                values: new_group_values(keys.clone(), &GroupOrdering::None)?,
                has_few_values: *self == Self::Dictionary,
            }),
        })
    }
}

impl fmt::Display for TableKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Rows => "none",
            Self::Runs => "runs",
            Self::Array(_) => "array",
            Self::Dictionary => "dictionary",
            Self::Hash => "hash",
        })
    }
}

/// An array's bounds are users' data.
impl fmt::Debug for TableKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct HashTable {
    values: Box<dyn GroupValues>,
    has_few_values: bool,
}

impl Table for HashTable {
    fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        match self.has_few_values {
            true => dictionary::intern(&mut *self.values, keys, groups),
            false => self.values.intern(keys, groups),
        }
    }

    fn len(&self) -> usize {
        self.values.len()
    }

    fn size(&self) -> usize {
        self.values.size()
    }

    fn into_keys(mut self: Box<Self>) -> Result<Vec<ArrayRef>> {
        self.values.emit(EmitTo::All)
    }
}

/// Lasts for one batch, and looks nothing up.
#[derive(Default)]
struct OneBatch {
    merges_runs: bool,
    keys: Vec<ArrayRef>,
}

impl Table for OneBatch {
    fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let rows = keys.first().map_or(0, |key| key.len());
        groups.clear();
        if !self.merges_runs {
            groups.extend(0..rows);
            self.keys = keys.to_vec();
            return Ok(());
        }
        let runs = partition(keys)?.ranges();
        // A sum of the starts has no branch to mispredict, as a fill of each short run has.
        groups.resize(rows, 0);
        runs.iter().skip(1).for_each(|run| groups[run.start] = 1);
        let mut run = 0;
        for group in groups {
            run += *group;
            *group = run;
        }
        let starts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
        self.keys = take_arrays(keys, &starts, None)?;
        Ok(())
    }

    fn len(&self) -> usize {
        self.keys.first().map_or(0, |key| key.len())
    }

    fn size(&self) -> usize {
        0
    }

    fn into_keys(self: Box<Self>) -> Result<Vec<ArrayRef>> {
        Ok(self.keys)
    }

    fn keys_of_runs(&self) -> &[ArrayRef] {
        &self.keys
    }
}
