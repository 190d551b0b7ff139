//! Compares DataFusion with adaptive execution off and on. The tests borrow its data, its
//! check of answers and its query generator.

pub mod answer;
pub mod case;
pub mod clients;
#[cfg(feature = "cluster")]
pub mod cluster;
pub mod compare;
pub mod data;
pub mod decoding;
#[cfg(feature = "delta")]
pub mod delta;
pub mod generated;
pub mod harness;
pub mod load;
pub mod matrix;
pub mod mock_cluster;
pub mod order_check;
pub mod scarce;
pub mod search;
pub mod serial;
pub mod slow_store;
pub mod summary;
pub mod tpch;
pub mod worker;
