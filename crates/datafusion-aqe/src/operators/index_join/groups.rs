//! Numbers the distinct keys of a join's held side, and finds the numbers of other rows.

use datafusion::arrow::compute::SortOptions;
use datafusion::physical_plan::joins::utils::JoinKeyComparator;
use hashbrown::HashTable;

use crate::common::*;
use crate::stats::keys::hash_keys;

struct Group {
    number: u32,
    /// One of its rows.
    row: u32,
}

/// With no keys, all rows are in group 0.
pub(super) struct Groups {
    keys: Vec<ArrayRef>,
    table: HashTable<Group>,
}

/// The rows whose NULLs match nothing are left out beforehand.
fn comparator(held: &[ArrayRef], other: &[ArrayRef]) -> Result<JoinKeyComparator> {
    let order = vec![SortOptions::default(); held.len()];
    JoinKeyComparator::new(held, other, &order, NullEquality::NullEqualsNull)
}

impl Groups {
    /// Also gives the group of each of `rows`, in order.
    pub fn try_new(keys: Vec<ArrayRef>, rows: &BooleanBuffer) -> Result<(Self, Vec<u32>)> {
        let mut table = HashTable::new();
        if keys.is_empty() {
            return Ok((Self { keys, table }, vec![0; rows.count_set_bits()]));
        }
        let (hashes, equal) = (hash_keys(&keys, 0)?, comparator(&keys, &keys)?);
        let number = |row: usize| {
            let new = Group { number: table.len() as u32, row: row as u32 };
            let is_same = |group: &Group| equal.is_equal(group.row as usize, row);
            let entry = table.entry(hashes[row], is_same, |group| hashes[group.row as usize]);
            entry.or_insert(new).get().number
        };
        let numbers = rows.set_indices().map(number).collect();
        Ok((Self { keys, table }, numbers))
    }

    pub fn len(&self) -> usize {
        self.table.len().max(1)
    }

    pub fn bytes(&self) -> usize {
        self.table.allocation_size()
    }

    /// Calls `found` with each of `rows` that has a group, and that group.
    pub fn find(
        &self,
        keys: &[ArrayRef],
        rows: &BooleanBuffer,
        mut found: impl FnMut(usize, usize),
    ) -> Result<()> {
        if self.keys.is_empty() {
            rows.set_indices().for_each(|row| found(row, 0));
            return Ok(());
        }
        let (hashes, equal) = (hash_keys(keys, 0)?, comparator(&self.keys, keys)?);
        for row in rows.set_indices() {
            let is_same = |group: &Group| equal.is_equal(group.row as usize, row);
            if let Some(group) = self.table.find(hashes[row], is_same) {
                found(row, group.number as usize);
            }
        }
        Ok(())
    }
}
