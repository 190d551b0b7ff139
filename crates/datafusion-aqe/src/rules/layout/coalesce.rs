//! Merges partitions that are too small to be worth a task.
//!
//! Neighbouring hash partitions, read together, still hold every row of each of their keys. So a
//! join, aggregate or window gives the same rows, as long as all of its inputs are merged alike.
//!
//! ```text
//! [0] [1] [2] [3] [4] [5]   =>   [0..4] [4..6]
//! ```

use crate::rules::Machine;
use crate::rules::gate::turned_off;
use crate::rules::prelude::*;

/// The size to merge up to, for a shuffle of `total` bytes.
pub(crate) fn target_size(total: usize, options: &AdaptiveOptions, machine: Machine) -> usize {
    let mut size = options.advisory_partition_size.bytes();
    if options.parallelism_first {
        size = size.min(total.div_ceil(machine.cores));
    }
    size.max(options.min_partition_size.bytes()).max(1)
}

/// Packs `sizes` left to right up to `target`. A run under `minimum` joins its smaller neighbour.
pub(crate) fn pack(sizes: &[usize], target: usize, minimum: usize) -> Vec<Range<usize>> {
    struct Run {
        partitions: Range<usize>,
        bytes: usize,
    }
    let mut runs: Vec<Run> = Vec::new();
    for (index, &bytes) in sizes.iter().enumerate() {
        match runs.last_mut() {
            Some(run) if bytes == 0 || run.bytes.saturating_add(bytes) <= target => {
                run.partitions.end += 1;
                run.bytes += bytes;
            }
            _ => runs.push(Run { partitions: index..index + 1, bytes }),
        }
    }
    while runs.len() > 1
        && let Some(small) = runs.iter().position(|run| run.bytes < minimum.max(1))
    {
        let bytes_at =
            |index: Option<usize>| index.and_then(|i| runs.get(i)).map_or(usize::MAX, |r| r.bytes);
        let joins_left = small > 0 && bytes_at(small.checked_sub(1)) <= bytes_at(Some(small + 1));
        let first = if joins_left { small - 1 } else { small };
        let second = runs.remove(first + 1);
        runs[first].partitions.end = second.partitions.end;
        runs[first].bytes = runs[first].bytes.saturating_add(second.bytes);
    }
    runs.into_iter().map(|run| run.partitions).collect()
}

/// The runs that `sizes` are read in. No merging makes a run of more than `most` bytes.
pub(crate) fn merge(
    sizes: &[usize],
    target: usize,
    most: usize,
    options: &AdaptiveOptions,
) -> Vec<Range<usize>> {
    if !options.enable_coalesce {
        return (0..sizes.len()).map(|index| index..index + 1).collect();
    }
    let minimum = if most == usize::MAX { options.min_partition_size.bytes() } else { 0 };
    pack(sizes, target.min(most), minimum)
}

/// Why a shuffle's partitions were left as they are.
pub(crate) fn objection(options: &AdaptiveOptions) -> Objection {
    let too_large = Objection::by(
        "aqe.advisory_partition_size",
        "no two neighbouring partitions fit in the target size together",
    );
    turned_off(DecisionKind::Coalesce, options).unwrap_or(too_large)
}

/// What processing a row is taken to be worth, in bytes of partition size: a batch to the megabyte.
const BYTES_PER_ROW_OF_WORK: f64 = 128.0;

/// Partitions for a fragment whose exchanges stream. These hold nothing, so their size does not
/// matter: partitions beyond the cores only add hash tables, channels and small batches.
pub(crate) fn streaming_partitions(
    fragment: &Estimate,
    requested: usize,
    options: &AdaptiveOptions,
    machine: Machine,
) -> usize {
    if !options.enable_coalesce {
        return requested;
    }
    if fragment.certainty == Certainty::Unknown {
        return machine.cores;
    }
    let bytes = (fragment.work * BYTES_PER_ROW_OF_WORK) as usize;
    bytes.div_ceil(options.min_partition_size.bytes().max(1)).clamp(1, machine.cores)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::byte_size::ByteSize;

    const MB: usize = 1 << 20;

    #[test]
    fn four_hundred_megabytes_in_200_partitions_are_read_as_4() {
        let mut options = AdaptiveOptions::default();
        options.advisory_partition_size = ByteSize::mib(128);
        options.parallelism_first = false;
        let machine = Machine { cores: 64, pool_size: None };
        let read = |options: &AdaptiveOptions| {
            merge(&[2 * MB; 200], target_size(400 * MB, options, machine), usize::MAX, options)
        };
        assert_eq!(read(&options), [0..64, 64..128, 128..192, 192..200]);
        options.parallelism_first = true;
        assert_eq!(read(&options).len(), 67);
    }

    #[test]
    fn a_run_under_the_minimum_joins_its_smaller_neighbour() {
        assert_eq!(pack(&[120, 5, 98], 100, 10), [0..1, 1..3]);
        assert_eq!(pack(&[98, 5, 120], 100, 10), [0..2, 2..3]);
    }

    #[test]
    fn an_empty_shuffle_keeps_one_partition() {
        assert_eq!(pack(&[0; 8], 100, 10), std::iter::once(0..8).collect::<Vec<_>>());
    }
}

before_and_after!(
    Coalesce,
    "SELECT name, max(note) FROM facts GROUP BY name",
    "SET aqe.mode = staged; SET aqe.initial_partitions = 8"
);
