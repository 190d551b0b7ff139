//! How a memory pool is shared among hash tables, stages and the rest.

mod admission;
mod broker;
mod context;
mod grant;
mod overdraft;
mod query_pool;
pub(crate) mod shares;

pub(crate) use admission::{Admission, Place};
#[cfg(feature = "parquet")]
pub(crate) use broker::Reclaim;
pub(crate) use broker::{Account, Broker, Claim};
pub(crate) use context::{copy_of, with_pool};
pub(crate) use grant::{JoinMemory, MemoryGrant};
pub(crate) use overdraft::Overdraft;
#[cfg(feature = "parquet")]
pub(crate) use query_pool::whole_pool;
pub(crate) use query_pool::{QueryMemory, QueryPool, size_of_pool};
