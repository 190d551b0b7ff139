//! The decisions. A rule is a synchronous function of plans, options and statistics. It runs
//! nothing: it asks for what it needs to know ([`step`]), so it is tested on made-up numbers.
//!
//! They apply in this order:
//!
//! | rule | why here |
//! |---|---|
//! | [`eligibility`] | At planning, so that a plan with nothing to gain costs nothing. |
//! | [`reuse`] | First, while copies still look alike. It only marks them. |
//! | [`resolve`] | Walks the plan, and hands each part to one of the rules below. |
//! | [`region`] | Measures a group of joins' inputs before [`reorder`] needs their sizes. [`runtime_filter`] comes just before an input starts, when the best filters are known. |
//! | [`join`] | After the order, which gives it its sides. |
//! | [`aggregate`], [`window`] | Once their input is decided, so that they can [`peek`] at it. Only [`aggregate::early`] comes before its join. |
//! | [`exchange`], [`layout`] | On what those rules leave to be shuffled. |
//! | [`scan`], [`optimizer`], [`runnable`] | On each fragment, since they fix its partitions. |
//! | [`narrow`] | Last, since no other rule could read its expressions. |

mod aggregate;
mod context;
mod contracts;
pub(crate) mod eligibility;
pub(crate) mod empty;
pub(crate) mod estimator;
mod exchange;
mod join;
pub(crate) mod layout;
#[cfg(test)]
mod made_up;
mod narrow;
pub(crate) mod optimizer;
mod peek;
mod reader;
mod region;
mod reorder;
pub(crate) mod resolve;
mod reuse;
mod runnable;
mod runtime_filter;
pub(crate) mod scan;
mod selectivity;
pub(crate) mod step;
mod subplan;
mod window;

pub(crate) use context::{Capabilities, DecisionLog, Machine, PlanningContext};

/// How much of a plan's output its reader will take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    AllRows,
    /// A LIMIT will stop it early, so whatever streams is nearly free.
    FirstRows,
}
