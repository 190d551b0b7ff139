//! How rows fall into groups, judged from a sample.

use super::Sample;
use super::keys::hash_keys;
use crate::plan::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Spread {
    pub rows: f64,
    pub groups: f64,
    /// Neighbouring rows that have the same key, on average.
    pub run_length: f64,
    /// The share of rows in the largest group, unless that is just one long run.
    pub hottest_share: f64,
}

impl Spread {
    /// Of `rows` rows, whose `keys` take at most `most_groups` values.
    pub fn of(sample: &Sample, keys: &[Expr], rows: f64, most_groups: f64) -> Result<Self> {
        if keys.is_empty() {
            return Ok(Self { rows, groups: 1.0, run_length: rows, hottest_share: 1.0 });
        }
        let hashes_at = |place: &Vec<RecordBatch>| {
            let hashes = |batch| hash_keys(&evaluate_expressions_to_arrays(keys, batch)?, 0);
            place.iter().map(hashes).flatten_ok().collect::<Result<Vec<_>>>()
        };
        let places: Vec<_> = sample.places.iter().map(hashes_at).try_collect()?;
        Ok(Self::of_places(&places, rows, most_groups))
    }

    /// In a clustered file each place repeats a few keys of its own. So places count as draws too.
    fn of_places(places: &[Vec<u64>], rows: f64, most_groups: f64) -> Self {
        let hashes = places.concat();
        let spread = Self::of_hashes(&hashes, rows, most_groups);
        let count = places.iter().filter(|place| !place.is_empty()).count() as f64;
        if count < 2.0 || spread.groups >= most_groups.min(rows / spread.run_length) {
            return spread;
        }
        let distinct = |place: &Vec<u64>| place.iter().copied().sorted_unstable().dedup();
        let keys = places.iter().map(distinct).kmerge().dedup_with_count().counts_by(|it| it.0);
        let in_places = |places| keys.get(&places).map_or(0.0, |keys| *keys as f64);
        let seen = keys.values().sum::<usize>() as f64;
        let missed = (count - 1.0) / count * in_places(1).powi(2) / (2.0 * (in_places(2) + 1.0));
        let most = most_groups.min(seen * rows / hashes.len() as f64);
        Self { groups: spread.groups.max((seen + missed).min(most)), ..spread }
    }

    /// How many rows have the key of a typical row.
    pub fn rows_sharing_a_key(&self) -> f64 {
        f64::max(self.rows / self.groups.max(1.0), self.hottest_share.powi(2) * self.rows)
    }

    fn of_hashes(hashes: &[u64], rows: f64, most_groups: f64) -> Self {
        if hashes.is_empty() {
            let groups = rows.min(most_groups);
            return Self { rows, groups, run_length: 1.0, hottest_share: 0.0 };
        }
        // A run is one draw of its key, or sorted data would seem to have few groups.
        let mut runs = hashes.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect_vec();
        let run_length = hashes.len() as f64 / runs.len() as f64;
        runs.sort_unstable_by_key(|(hash, _)| *hash);
        let (mut seen, mut once, mut twice, mut hottest) = (0.0, 0.0, 0.0, 0);
        for draws in runs.chunk_by(|a, b| a.0 == b.0) {
            seen += 1.0;
            match draws.len() {
                1 => once += 1.0,
                2 => twice += 1.0,
                _ => hottest = hottest.max(draws.iter().map(|(_, rows)| rows).sum()),
            }
        }
        // Chao's estimate: the keys that were drawn once or twice tell how many were missed.
        let missed = if once == seen { f64::MAX } else { once * once / (2.0 * (twice + 1.0)) };
        let groups = (seen + missed).min(rows / run_length).min(most_groups).max(seen);
        Self { rows, groups, run_length, hottest_share: hottest as f64 / hashes.len() as f64 }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    fn spread(key: impl Fn(u64) -> u64) -> Spread {
        Spread::of_hashes(&(0..8192).map(key).collect_vec(), 1e7, f64::MAX)
    }

    fn random(row: u64) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(row)
    }

    #[test]
    fn random_keys_are_counted_within_a_fifth() {
        for groups in [10, 5000, 100_000] {
            let found = spread(|row| random(row) % groups).groups / groups as f64;
            assert!((0.8..1.2).contains(&found), "{groups}: {found}");
        }
    }

    #[test]
    fn keys_that_repeat_only_nearby_are_not_taken_for_all() {
        let place = |key: &dyn Fn(u64) -> u64, start: u64| (start..start + 4096).map(key).collect();
        let groups = |key: &dyn Fn(u64) -> u64| {
            Spread::of_places(&[place(key, 0), place(key, 5_000_000)], 1e7, f64::MAX).groups
        };
        let clustered = groups(&|row| row / 10_000 * 500 + random(row) % 500);
        assert!((2e5..1e6).contains(&clustered), "{clustered} of 500,000");
        assert!((500.0..520.0).contains(&groups(&|row| random(row) % 500)));
    }

    #[test]
    fn sorted_keys_are_many_and_none_is_hot() {
        let sorted = spread(|row| row / 4096);
        assert_eq!((sorted.run_length, sorted.hottest_share), (4096.0, 0.0));
        assert_eq!(sorted.groups, 1e7 / 4096.0);
        assert_eq!(spread(|row| if row % 4 == 0 { 0 } else { row }).hottest_share, 0.25);
    }
}
