//! How rows fall into groups, judged from a sample.

use datafusion::common::Result;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use itertools::Itertools;

use super::Sample;
use super::keys::hash_keys;
use crate::plan::Expr;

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
        let mut hashes = Vec::new();
        for batch in sample.batches() {
            hashes.extend(hash_keys(&evaluate_expressions_to_arrays(keys, batch)?, 0)?);
        }
        Ok(Self::of_hashes(&hashes, rows, most_groups))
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
    fn sorted_keys_are_many_and_none_is_hot() {
        let sorted = spread(|row| row / 4096);
        assert_eq!((sorted.run_length, sorted.hottest_share), (4096.0, 0.0));
        assert_eq!(sorted.groups, 1e7 / 4096.0);
        assert_eq!(spread(|row| if row % 4 == 0 { 0 } else { row }).hottest_share, 0.25);
    }
}
