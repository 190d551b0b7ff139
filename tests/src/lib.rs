//! The integration tests, in one binary, since each binary links all of DataFusion.

#![cfg(test)]

mod cluster;
mod cluster_scans;
mod delta;
mod faults;
mod few_connections;
mod flaky_store;
mod generated;
mod grouping_memory;
mod hosts;
mod imports;
mod many_cores;
mod memory;
mod other_code;
mod promises;
mod providers;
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
