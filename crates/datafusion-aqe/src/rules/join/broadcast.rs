//! Which side of a join to hash, and whether one table should serve every partition.
//!
//! A broadcast saves shuffling both sides, but DataFusion builds its table on one thread while the
//! other cores wait. Dense integer keys index an array, which is built in no time and which a
//! shuffle would thin out. Any other table misses the cache on each row once it is large, so it is
//! broadcast only to a side that is many times larger. The more cores, the more times.
//!
//! Every probe row meets the whole table once, so the rows are those of the partitioned join.
//!
//! ```text
//! HashJoin: Partitioned          HashJoin: CollectLeft
//!   shuffle(large)         =>      StageRead(small)
//!   shuffle(small)                 large
//! ```

use super::out_of_core::hash_table_need;
use crate::rules::Machine;
use crate::rules::costs::BYTES_FOR_UNIT_COST;
use crate::rules::prelude::*;

/// A table this small is built before a shuffle would be set up.
const NEGLIGIBLE_ROWS: usize = 131_072;
const COST_TO_INDEX_ROW: f64 = 0.5;
const COST_TO_HASH_ROW: f64 = 12.0;
/// Against one that streams.
const COST_OF_STORED_SHUFFLE: f64 = 4.0;
/// Wider rows are mostly strings, of which a shuffle moves only the views.
const MOST_SHUFFLED_WIDTH: f64 = 32.0;

fn cost_to_shuffle(side: &Estimate) -> f64 {
    side.rows * (1.0 + side.row_width().min(MOST_SHUFFLED_WIDTH) / BYTES_FOR_UNIT_COST)
}

/// Whether DataFusion would index an array with `rows` integer keys from `range`.
pub(crate) fn is_dense(rows: f64, range: &RangeInclusive<i64>, config: &ConfigOptions) -> bool {
    let least = config.execution.perfect_hash_join_min_key_density;
    rows > least * range.end().abs_diff(*range.start()) as f64
}

/// A join, as far as the choice between one table and several depends on it.
pub(crate) struct Sides<'a> {
    pub build: &'a Estimate,
    pub probe: &'a Estimate,
    /// Whether DataFusion would index an array with the build side's keys.
    pub has_dense_keys: bool,
    /// Whether a shuffle's rows would be written and read back.
    pub is_shuffle_stored: bool,
}

impl Sides<'_> {
    /// What the other cores could have done while one builds the table.
    fn cost_of_broadcast(&self, cores: usize) -> f64 {
        let per_row = if self.has_dense_keys { COST_TO_INDEX_ROW } else { COST_TO_HASH_ROW };
        self.build.rows
            * (per_row + self.build.row_width() / BYTES_FOR_UNIT_COST)
            * (cores - 1) as f64
    }

    fn cost_of_partitioning(&self) -> f64 {
        let shuffles = cost_to_shuffle(self.build) + cost_to_shuffle(self.probe);
        shuffles * if self.is_shuffle_stored { COST_OF_STORED_SHUFFLE } else { 1.0 }
    }
}

pub(crate) fn check(
    sides: &Sides,
    options: &AdaptiveOptions,
    machine: Machine,
) -> Result<(), Objection> {
    let size = sides.build.size();
    let threshold = options.broadcast_threshold.bytes();
    let fits_pool = |pool| hash_table_need(size) <= shares::BROADCAST.of(pool);
    if threshold == 0 || size.bytes > threshold {
        Err(Objection::by("aqe.broadcast_threshold", "the smaller side is over the threshold"))
    } else if !machine.pool_size.is_none_or(fits_pool) {
        Err(Objection::by(
            "datafusion.runtime.memory_limit",
            "its table would take over a fifth of the pool",
        ))
    } else if size.rows > options.scale.of(NEGLIGIBLE_ROWS)
        && sides.cost_of_broadcast(machine.cores) > sides.cost_of_partitioning()
    {
        Err(Objection::by(
            "aqe.parallelism",
            "building one table on one core would take longer than a shuffle",
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::byte_size::ByteSize;
    use crate::rules::costs::cost_to_hash;
    use crate::rules::made_up::made_up;

    fn sides<'a>(build: &'a Estimate, probe: &'a Estimate) -> Sides<'a> {
        Sides { build, probe, has_dense_keys: false, is_shuffle_stored: false }
    }

    fn broadcasts(sides: &Sides, cores: usize) -> bool {
        check(sides, &AdaptiveOptions::default(), Machine { cores, pool_size: None }).is_ok()
    }

    #[test]
    fn the_more_cores_would_wait_the_smaller_a_broadcast_side_must_be() {
        let on_cores = |build| {
            [2, 32, 64].map(|cores| broadcasts(&sides(&made_up(build, 2), &made_up(1e8, 2)), cores))
        };
        assert_eq!(on_cores(5e6), [true, false, false]);
        assert_eq!(on_cores(5e5), [true, true, false]);
        assert_eq!(on_cores(1e5), [true, true, true]);
    }

    #[test]
    fn sides_of_like_size_are_partitioned_unless_their_keys_index_an_array_or_a_shuffle_is_stored()
    {
        let (build, probe) = (made_up(1e6, 2), made_up(1.5e6, 2));
        assert!(!broadcasts(&sides(&build, &probe), 2));
        assert!(broadcasts(&Sides { has_dense_keys: true, ..sides(&build, &probe) }, 2));
        assert!(broadcasts(&Sides { is_shuffle_stored: true, ..sides(&build, &probe) }, 2));
    }

    #[test]
    fn the_threshold_and_a_fifth_of_the_pool_are_upper_limits() {
        let (build, probe) = (made_up(1e6, 2), made_up(1e9, 2));
        let decide = |threshold, pool_size| {
            let mut options = AdaptiveOptions::default();
            options.broadcast_threshold = ByteSize::mib(threshold);
            check(&sides(&build, &probe), &options, Machine { cores: 2, pool_size }).is_ok()
        };
        assert!(decide(16, Some(300 << 20)));
        assert!(!decide(15, None));
        assert!(!decide(0, None));
        assert!(!decide(16, Some(200 << 20)));
    }

    #[test]
    fn fewer_but_much_wider_rows_cost_more_to_hash() {
        assert!(cost_to_hash(&made_up(1e6, 100)) > cost_to_hash(&made_up(2e6, 1)));
    }
}

before_and_after!(Broadcast, "SELECT v, lo FROM dims JOIN facts USING (k)");
