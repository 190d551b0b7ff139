//! How rows are spread over a shuffle's keys: how many keys there are, and which are heavy.

use itertools::Itertools;

use super::mix;

const REGISTER_BITS: u32 = 11;
const SAMPLE_SIZE: usize = 16_384;
/// A key sampled fewer times than this may be there by chance.
const HEAVY_HITS: usize = 8;
/// In sorted data each key is one run, or two where the count of runs starts anew.
const HEAVY_RUNS: usize = 3;
/// A longer run counts as several.
const LONGEST_RUN: usize = 1024;

#[derive(Debug, Clone, Default)]
pub(crate) struct KeyProfile {
    pub distinct: f64,
    pub heavy: Vec<HeavyKey>,
}

/// A key by its hash: the value itself is never kept.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HeavyKey {
    pub hash: u64,
    pub rows: f64,
}

/// One task's HyperLogLog sketch, and a sample that is thinned whenever it fills.
#[derive(Debug)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct KeyProfiler {
    registers: Vec<u8>,
    sample: Vec<u64>,
    /// Rows that each sampled row stands for.
    stride: usize,
    /// Rows to pass over before the next is sampled.
    gap: usize,
    draws: u64,
}

impl Default for KeyProfiler {
    fn default() -> Self {
        Self {
            registers: vec![0; 1 << REGISTER_BITS],
            sample: Vec::new(),
            stride: 1,
            gap: 0,
            draws: 0,
        }
    }
}

impl KeyProfiler {
    pub fn add(&mut self, hashes: &[u64]) {
        for &hash in hashes {
            let register = &mut self.registers[hash as usize & ((1 << REGISTER_BITS) - 1)];
            *register = (*register).max((hash >> REGISTER_BITS).trailing_zeros() as u8 + 1);
        }
        // Gaps vary, or data that repeats with a period would be misjudged.
        while let Some(&hash) = hashes.get(self.gap) {
            self.sample.push(hash);
            self.draws += 1;
            self.gap += 1 + mix(self.draws) as usize % (2 * self.stride - 1);
        }
        self.gap -= hashes.len();
        if self.sample.len() > SAMPLE_SIZE {
            self.sample.retain(|_| {
                self.draws += 1;
                mix(self.draws) & 1 == 0
            });
            self.stride *= 2;
        }
    }
}

impl KeyProfile {
    /// From the hashes of a few rows at each of several places, in an input of `rows` rows. A key
    /// counts only if it recurs, and only as much as it does at every place: sorted data has runs
    /// that are not skew.
    pub fn of_samples(places: &[Vec<u64>], rows: f64, distinct: f64) -> Self {
        let stretches = places.iter().flat_map(|hashes| hashes.chunks(LONGEST_RUN));
        let runs = stretches.flat_map(|hashes| hashes.iter().dedup()).counts();
        let is_most_of_input = 2.0 * places.iter().map(Vec::len).sum::<usize>() as f64 >= rows;
        let recurs = |hash| is_most_of_input || runs.get(hash).is_some_and(|n| *n >= HEAVY_RUNS);
        let counts = places
            .iter()
            .filter(|hashes| !hashes.is_empty())
            .map(|hashes| (hashes.iter().counts(), hashes.len()));
        let counts = counts.collect_vec();
        let frequent = counts
            .iter()
            .take(1)
            .flat_map(|(counts, _)| counts)
            .filter(|(hash, hits)| **hits >= HEAVY_HITS && recurs(**hash));
        let heavy = frequent.map(|(&&hash, _)| {
            let shares = counts.iter().map(|(counts, len)| {
                counts.get(&hash).map_or(0.0, |hits| *hits as f64 / *len as f64)
            });
            HeavyKey { hash, rows: rows * shares.fold(1.0, f64::min) }
        });
        Self { distinct, heavy: heavy.filter(|key| key.rows > 0.0).collect() }
    }

    pub fn merge(tasks: Vec<KeyProfiler>) -> Self {
        let mut registers = vec![0u8; 1 << REGISTER_BITS];
        let mut sightings = Vec::new();
        for task in tasks {
            registers.iter_mut().zip(task.registers).for_each(|(all, own)| *all = own.max(*all));
            let rows = task.stride as f64;
            sightings.extend(task.sample.into_iter().map(|hash| HeavyKey { hash, rows }));
        }
        sightings.sort_unstable_by_key(|key| key.hash);
        let heavy =
            sightings.chunk_by(|a, b| a.hash == b.hash).filter(|hits| hits.len() >= HEAVY_HITS);
        let total =
            |hits: &[HeavyKey]| HeavyKey { rows: hits.iter().map(|hit| hit.rows).sum(), ..hits[0] };
        Self { distinct: count_distinct(&registers), heavy: heavy.map(total).collect() }
    }
}

fn count_distinct(registers: &[u8]) -> f64 {
    let size = registers.len() as f64;
    let harmonic: f64 = registers.iter().map(|&rank| 0.5f64.powi(rank.into())).sum();
    let estimate = 0.72 * size * size / harmonic;
    match registers.iter().filter(|&&rank| rank == 0).count() {
        unused @ 1.. if estimate < 2.5 * size => size * (size / unused as f64).ln(),
        _ => estimate,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_of_sorted_keys_are_not_heavy_unless_one_fills_much_of_the_sample() {
        let heavy = |key: fn(u64) -> u64| {
            let profile = KeyProfile::of_samples(&[(0..8192).map(key).collect()], 2e6, 2e5);
            profile.heavy.iter().map(|key| key.hash).collect_vec()
        };
        assert!(heavy(|row| row / 10).is_empty());
        assert_eq!(heavy(|row| row.max(4000) / 10), [400]);
    }

    #[test]
    fn a_key_that_repeats_with_a_period_is_weighed_fairly() {
        let hashes: Vec<_> =
            (1..=400_000).map(|row| mix(if row % 4 == 0 { 7 } else { row })).collect();
        let mut profiler = KeyProfiler::default();
        hashes.chunks(8192).for_each(|batch| profiler.add(batch));
        let profile = KeyProfile::merge(vec![profiler]);
        let [heavy] = profile.heavy[..] else { panic!("{:?}", profile.heavy) };
        assert_eq!(heavy.hash, mix(7));
        assert!((90_000.0..110_000.0).contains(&heavy.rows), "{}", heavy.rows);
        assert!((270_000.0..330_000.0).contains(&profile.distinct), "{}", profile.distinct);
    }
}
