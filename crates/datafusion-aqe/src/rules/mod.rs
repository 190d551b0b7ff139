//! The decisions, one to a file. A rule is a function of plans, options and statistics. It runs
//! nothing, so it is tested on made-up numbers.

pub(crate) mod broadcast;
pub(crate) mod coalesce;
pub(crate) mod eligibility;
pub(crate) mod empty;
pub(crate) mod estimator;
mod fragile_types;
pub(crate) mod guard;
pub(crate) mod join_layout;
pub(crate) mod lookahead;
pub(crate) mod out_of_core;
pub(crate) mod reorder;
pub(crate) mod reuse;
pub(crate) mod runtime_filter;
pub(crate) mod safety;
pub(crate) mod scan_layout;
pub(crate) mod scan_overlap;
#[cfg(feature = "parquet")]
pub(crate) mod scan_split;
mod selectivity;
pub(crate) mod short_circuit;
pub(crate) mod skew_split;

use std::num::NonZero;
use std::sync::LazyLock;

use datafusion::config::ConfigOptions;
use tokio::runtime::Handle;

use crate::AdaptiveOptions;

/// What a query has to run on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Machine {
    /// Tasks that can make progress at once: at most the session's `target_partitions`.
    pub cores: usize,
    /// `None` if the pool is unbounded.
    pub pool_size: Option<usize>,
}

impl Machine {
    pub fn cores_for(config: &ConfigOptions, options: &AdaptiveOptions) -> usize {
        // Asking the system reads several files.
        static SYSTEM: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let cores = match (options.parallelism, Handle::try_current()) {
            (0, _) if options.is_on_cluster() => usize::MAX,
            (0, Ok(runtime)) => runtime.metrics().num_workers().min(*SYSTEM),
            (0, Err(_)) => *SYSTEM,
            (stated, _) => stated.into(),
        };
        cores.min(config.execution.target_partitions).max(1)
    }
}

/// How much of a plan's output its reader will take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    AllRows,
    /// A LIMIT will stop it early, so whatever streams is nearly free.
    FirstRows,
}

#[cfg(test)]
pub(crate) fn made_up(rows: f64, columns: usize) -> crate::plan::estimate::Estimate {
    use datafusion::arrow::datatypes::{DataType, Field, Schema};

    use crate::plan::estimate::{Certainty, Estimate};
    let fields = (0..columns).map(|n| Field::new(format!("c{n}"), DataType::Int64, false));
    Estimate::new(&Schema::new(fields.collect::<Vec<_>>()), rows, Certainty::Informed)
}
