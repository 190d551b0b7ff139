//! Finds the entries of a sorted run whose second rank is at most some limit.
//!
//! For intervals sorted by their start, that is those that have not ended yet. A search walks back
//! from the last one that has begun. If intervals are short, it stops after a step or two, since no
//! earlier one reaches that far. Past a long one it cannot stop, and skips blocks through a tree.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

const FAN_OUT: usize = 16;

#[derive(Default)]
pub(super) struct Entry {
    pub first: i64,
    pub second: AtomicI64,
    /// The least `second` from the start of its run to here.
    pub least_so_far: i64,
    pub row: u32,
}

/// A search among the entries `start..end`, which has yet to look at those before `next`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Search {
    pub start: u32,
    pub next: u32,
    pub end: u32,
    pub limit: i64,
}

pub(super) struct Entries {
    pub all: Vec<Entry>,
    /// The least `second` in each block of entries, then in each block of those blocks, and so on.
    levels: Vec<Vec<AtomicI64>>,
}

fn least<'a>(values: impl IntoIterator<Item = &'a AtomicI64>) -> i64 {
    values.into_iter().map(|value| value.load(Relaxed)).min().unwrap_or(i64::MAX)
}

impl Entries {
    /// Run `n` lies from `starts[n]` to `starts[n + 1]`.
    pub fn new(mut all: Vec<Entry>, starts: &[u32]) -> Self {
        for ends in starts.windows(2) {
            let run = &mut all[ends[0] as usize..ends[1] as usize];
            run.sort_unstable_by_key(|entry| entry.first);
            let mut so_far = i64::MAX;
            for entry in run {
                so_far = so_far.min(*entry.second.get_mut());
                entry.least_so_far = so_far;
            }
        }
        let lowest = all.chunks(FAN_OUT).map(|block| least(block.iter().map(|e| &e.second)).into());
        let above = |level: &Vec<AtomicI64>| {
            let blocks = level.chunks(FAN_OUT).map(|block| least(block).into());
            (level.len() > FAN_OUT).then(|| blocks.collect())
        };
        Self { levels: std::iter::successors(Some(lowest.collect()), above).collect(), all }
    }

    /// The next entry's row, by falling `first`.
    #[inline]
    pub fn next(&self, search: &mut Search) -> Option<u32> {
        while search.next > search.start {
            let entry = &self.all[search.next as usize - 1];
            if entry.second.load(Relaxed) <= search.limit {
                search.next -= 1;
                return Some(entry.row);
            }
            search.next = match entry.least_so_far > search.limit {
                true => search.start,
                false => (search.next - self.skippable(search) as u32).max(search.start),
            };
        }
        None
    }

    /// The size of the largest block that ends at `search.next` and has nothing to find.
    fn skippable(&self, search: &Search) -> usize {
        let (end, mut size) = (search.next as usize, 1);
        for level in &self.levels {
            let larger = size * FAN_OUT;
            if end & (larger - 1) != 0 || level[end / larger - 1].load(Relaxed) <= search.limit {
                break;
            }
            size = larger;
        }
        size
    }

    /// Whether `search` finds, or has found, the entry at `position`.
    pub fn is_found(&self, search: &Search, position: u32) -> bool {
        (search.start..search.end).contains(&position)
            && self.all[position as usize].second.load(Relaxed) <= search.limit
    }

    /// Lets searches pass over an entry. Ranks only rise, so a race leaves a block's least too low,
    /// which costs a look and loses nothing.
    pub fn retire(&self, position: u32) {
        let mut at = position as usize;
        let Some(entry) = self.all.get(at) else { return };
        entry.second.store(i64::MAX, Relaxed);
        let block = self.all[at - at % FAN_OUT..].iter().take(FAN_OUT);
        let mut of_block = least(block.map(|entry| &entry.second));
        for level in &self.levels {
            at /= FAN_OUT;
            if level[at].load(Relaxed) >= of_block {
                break;
            }
            level[at].store(of_block, Relaxed);
            of_block = least(level[at - at % FAN_OUT..].iter().take(FAN_OUT));
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_search_finds_what_a_scan_finds_among_short_long_and_retired_entries() {
        let second = |row: u32| if row % 701 == 5 { -1 } else { i64::from(row * 7919 % 1000) };
        let entry =
            |row| Entry { first: i64::from(row), second: second(row).into(), row, least_so_far: 0 };
        let entries = Entries::new((0..5000).map(entry).collect(), &[0, 300, 5000]);
        let is_retired = |row: &u32| (1000..3000).contains(row) && *row != 2000;
        (0..5000).filter(is_retired).for_each(|position| entries.retire(position));
        for (start, end, limit) in [(0, 300, 10), (300, 5000, -1), (300, 4096, 3), (300, 3000, 999)]
        {
            let mut search = Search { start, next: end, end, limit };
            let found = std::iter::from_fn(|| entries.next(&mut search)).collect_vec();
            let scanned =
                (start..end).rev().filter(|row| second(*row) <= limit && !is_retired(row));
            assert_eq!(found, scanned.collect_vec());
        }
    }
}
