//! Gives a short query one core while many others keep the machine busy.
//!
//! Dividing a query among cores costs shuffles and memory, and gains nothing if no core is idle. A long
//! query keeps all cores, since it may outlast the crowd.

use crate::config::AdaptiveOptions;
use crate::plan::leaves;
use crate::plan::prelude::*;
use crate::plan::source::is_remote_scan;
use crate::rules::estimator::estimate;
use crate::stats::estimate::Certainty;

const QUERIES_FOR_EACH_CORE: usize = 4;
/// About a fifth of a second on one core.
const WORK_OF_SHORT_QUERY: f64 = 10e6;

/// In this process, whose cores they share.
static AWAITED: AtomicUsize = AtomicUsize::new(0);

/// A query whose caller waits for its next batch.
pub(super) struct Awaited(());

impl Awaited {
    pub fn begin() -> Self {
        AWAITED.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        AWAITED.fetch_sub(1, Relaxed);
    }
}

/// Whether it keeps a core busy while it is awaited, and leaves the number of cores to us.
pub(super) fn takes_part(raw: &Plan, options: &AdaptiveOptions) -> bool {
    let is_local = |leaf: &Plan| {
        as_memory_scan(leaf).is_some() || as_file_scan(leaf).is_some() && !is_remote_scan(leaf)
    };
    options.parallelism == 0 && options.enable_coalesce && leaves(raw).all(is_local)
}

/// The queries that are awaited, if they are so many that `raw` is better off on one core.
pub(super) fn around(raw: &Plan, cores: usize) -> Option<usize> {
    let queries = AWAITED.load(Relaxed);
    let is_short = || {
        let size = estimate(raw);
        size.certainty > Certainty::Unknown && size.work <= WORK_OF_SHORT_QUERY
    };
    let is_crowded = cores > 1 && queries >= QUERIES_FOR_EACH_CORE * cores;
    (is_crowded && is_short()).then_some(queries)
}
