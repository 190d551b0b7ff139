//! The integration tests, in one binary, since each binary links all of DataFusion.

#![cfg(test)]

mod cluster;
mod cluster_scans;
mod faults;
mod flaky_store;
mod generated;
mod grouping_memory;
mod imports;
mod many_cores;
mod memory;
mod other_code;
mod promises;
mod report;
mod rewrites;
mod session;
mod snapshots;
mod soak;
mod source;
mod sqllogic;
mod stage_store;
mod tpch;
mod traps;
