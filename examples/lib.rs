//! The parts of the examples that the tests also run.

#[cfg(feature = "service")]
mod query_service;
mod remote_table;

#[cfg(feature = "service")]
pub use query_service::{router, session};
pub use remote_table::{RemoteTable, Sent};
