//! Which side of a join to hash, and whether one table should serve every partition.
//!
//! A broadcast saves shuffling both sides, but DataFusion builds its table on one thread while the
//! other cores wait. So it nearly always wins on 2 cores, and on 64 only for a much smaller side.

use super::Machine;
use super::out_of_core::hash_table_need;
use crate::AdaptiveOptions;
use crate::plan::estimate::Estimate;
use crate::report::Objection;
use crate::stage::Size;

/// A table this small is built before a shuffle would be set up.
const NEGLIGIBLE_ROWS: usize = 131_072;
const POOL_SHARE: f64 = 0.2;

/// Costs are in units of one probe of a small hash table.
pub(crate) fn hashing_cost(rows: f64, row_width: f64) -> f64 {
    rows * (3.0 + row_width / 12.0)
}

pub(crate) fn cost_to_hash(side: &Estimate) -> f64 {
    hashing_cost(side.rows, side.row_width())
}

fn cost_to_shuffle(side: &Estimate) -> f64 {
    side.rows * (1.0 + side.row_width() / 12.0)
}

pub(crate) fn check(
    build: &Estimate,
    probe: &Estimate,
    options: &AdaptiveOptions,
    machine: Machine,
) -> Result<(), Objection> {
    let size = Size { rows: build.rows as usize, bytes: build.bytes().round() as usize };
    let threshold = options.broadcast_threshold.bytes();
    let fits_pool = |pool| hash_table_need(size) as f64 <= pool as f64 * POOL_SHARE;
    let idle_cost = cost_to_hash(build) * (machine.cores - 1) as f64;
    if threshold == 0 || size.bytes > threshold {
        Err(Objection::by("aqe.broadcast_threshold", "the smaller side is over the threshold"))
    } else if !machine.pool_size.is_none_or(fits_pool) {
        Err(Objection::by(
            "datafusion.runtime.memory_limit",
            "its table would take over a fifth of the pool",
        ))
    } else if size.rows > options.scale.of(NEGLIGIBLE_ROWS)
        && idle_cost > cost_to_shuffle(build) + cost_to_shuffle(probe)
    {
        Err(Objection::by(
            "aqe.parallelism",
            "the other cores would wait longer than a shuffle takes",
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ByteSize;
    use crate::rules::made_up;

    fn broadcasts(build: f64, probe: f64, cores: usize) -> bool {
        let machine = Machine { cores, pool_size: None };
        check(&made_up(build, 2), &made_up(probe, 2), &AdaptiveOptions::default(), machine).is_ok()
    }

    #[test]
    fn the_more_cores_would_wait_the_smaller_a_broadcast_side_must_be() {
        assert_eq!([2, 32, 64].map(|cores| broadcasts(5e6, 1e8, cores)), [true, false, false]);
        assert_eq!([2, 32, 64].map(|cores| broadcasts(1.2e6, 1e8, cores)), [true, true, false]);
        assert_eq!([2, 32, 64].map(|cores| broadcasts(1e5, 1e8, cores)), [true, true, true]);
    }

    #[test]
    fn the_threshold_and_a_fifth_of_the_pool_are_upper_limits() {
        let (build, probe) = (made_up(1e6, 2), made_up(1e9, 2));
        let decide = |threshold, pool_size| {
            let mut options = AdaptiveOptions::default();
            options.broadcast_threshold = ByteSize::mib(threshold);
            check(&build, &probe, &options, Machine { cores: 2, pool_size }).is_ok()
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
