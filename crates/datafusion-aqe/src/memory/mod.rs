//! How a memory pool is shared among hash tables, stages and the rest.

mod context;
mod grant;
mod look_ahead;
mod pool_watch;
pub(crate) mod shares;

pub(crate) use context::{copy_of, with_pool};
pub(crate) use grant::{JoinMemory, MemoryGrant};
pub(crate) use look_ahead::{Claim, LookAheadBudget};
pub(crate) use pool_watch::PoolWatch;
