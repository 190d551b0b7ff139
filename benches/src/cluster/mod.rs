//! A Ballista cluster on this machine, and the comparison of planners on it.

pub mod compare;
pub mod local;
pub mod servers;
