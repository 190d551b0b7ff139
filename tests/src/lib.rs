//! The integration tests, in one binary, since each binary links all of DataFusion.

#![cfg(any(test, doctest))]

/// The Rust in the manual compiles.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/service.md")]
#[doc = include_str!("../../docs/reports.md")]
#[doc = include_str!("../../docs/tables.md")]
struct Manual;

mod admission;
mod cluster;
mod cluster_rewrites;
mod cluster_scans;
mod cluster_writes;
mod column_cache;
mod delta;
mod faults;
mod few_connections;
mod flaky_store;
mod generated;
mod grouping_memory;
mod hosts;
mod imports;
mod manual;
mod many_cores;
mod memory;
mod other_code;
mod planning_growth;
mod promises;
mod providers;
mod read_ahead;
mod report;
mod rewrites;
mod scripts;
mod services;
mod session;
mod snapshots;
mod soak;
mod source;
mod sqllogic;
mod stage_store;
mod stock_faults;
mod tools;
mod tpch;
mod traps;
mod verdict;
mod whole_writes;
mod writes;
