//! Runs the stages of [`datafusion_aqe`] on an Apache Ballista cluster.
//!
//! The session plans and re-plans as it does on one machine. Each stage becomes a Ballista job, and
//! its output goes to an object store that the client and all executors share.
//!
//! ```no_run
//! use datafusion::prelude::*;
//! use datafusion_aqe_ballista::Connection;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = Connection::new("http://127.0.0.1:50050", "file:///shared/stages")
//!     .open(SessionContext::new())
//!     .await?;
//! # Ok(())
//! # }
//! ```
//!
//! The cluster must run this crate's [`Scheduler`] and [`Executor`], which its two binaries start.
//! Ballista authenticates no one: whoever can reach their ports can run plans with their rights.

#![warn(missing_docs)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

/// The Rust in the manual compiles.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/cluster.md")]
struct Manual;

mod client;
mod codec;
mod executor;
mod scheduler;
mod serve;
mod task_exec;

pub use client::Connection;
pub use executor::Executor;
pub use scheduler::Scheduler;
pub use serve::serve;
