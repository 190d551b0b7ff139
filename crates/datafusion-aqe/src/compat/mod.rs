//! Ways round the faults of DataFusion 55 and its Arrow, each to be deleted when the fault is mended.
//! `docs/guarantees.md` lists the faults.

pub(crate) mod filter_by_name;
pub(crate) mod fragile_types;
pub(crate) mod guard;
mod lambda;
pub(crate) mod nested_loop_spill;
mod packed_files;
pub(crate) mod repartition_spill;
pub(crate) mod short_circuit;
pub(crate) mod stale_state;
