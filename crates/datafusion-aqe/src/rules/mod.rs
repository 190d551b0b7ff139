//! The decisions, and the only place that knows their order.
//!
//! A [`Rule`](rule::Rule) rewrites one node. It learns what it needs through [`Measure`], so it can be
//! tested on made-up numbers. The [`runner`] applies these lists, and [`eligibility`] asks them at
//! planning whether a plan has anything to gain.

mod aggregate;
mod context;
mod contracts;
mod costs;
pub(crate) mod eligibility;
pub(crate) mod empty;
pub(crate) mod estimator;
mod exchange;
pub(crate) mod fragment;
mod gate;
mod join;
pub(crate) mod layout;
#[cfg(test)]
mod made_up;
mod measure;
mod narrow;
pub(crate) mod optimizer;
mod peek;
mod prelude;
mod reader;
mod recursion;
mod region;
mod reorder;
pub(crate) mod resolve;
mod reuse;
mod rule;
mod runner;
mod runtime_filter;
pub(crate) mod scan;
mod selectivity;
mod sort;
mod subplan;
mod subqueries;
mod window;
pub(crate) mod working_set;

pub(crate) use context::{Capabilities, DecisionLog, Machine, PlanningContext};
pub(crate) use measure::Measure;
use rule::{Listed, rule};

/// For the root of a raw plan.
const ON_QUERY: &[Listed] = &[
    rule::<recursion::SealRecursions>(),
    #[cfg(feature = "parquet")]
    rule::<scan::read_ahead::WarmUp>(),
    // While copies still look alike. It only marks them.
    rule::<reuse::MarkCopies>(),
];

/// For each node of that plan, before any region of joins has taken it in.
const BEFORE_REGIONS: &[Listed] = &[rule::<aggregate::late_distinct::LateDistinct>()];

/// For each node, from the root down.
const BEFORE_INPUTS: &[Listed] = &[
    rule::<subqueries::RunSubqueries>(),
    rule::<reuse::ReadCopy>(),
    #[cfg(feature = "parquet")]
    rule::<scan::late_fetch::WideTopK>(),
    // It leaves a window, which the rules beneath it then decide.
    rule::<aggregate::best_row::BestRow>(),
    // With steps of its own: it runs inputs, filters others by their keys, chooses an order, and
    // then each join's method.
    rule::<region::Joins>(),
    // It has to reach the join beneath it before that is decided.
    rule::<aggregate::early::GroupJoin>(),
];

/// For each node whose inputs are decided, so that it can look at their first rows.
const AFTER_INPUTS: &[Listed] = &[
    rule::<empty::EmptyInput>(),
    rule::<aggregate::finest_first::FinestFirst>(),
    rule::<aggregate::distinct::DistinctSplit>(),
    // For the sets that could not become groups.
    rule::<aggregate::in_order::InOrder>(),
    rule::<aggregate::pivot::Pivot>(),
    rule::<aggregate::table::ChooseTable>(),
    rule::<window::top_n::TopN>(),
    rule::<window::join_back::JoinBack>(),
    // On what those leave to be shuffled.
    rule::<exchange::StoredShuffle>(),
];

/// For a fragment that is about to run, before its size sets its partitions.
const ON_FRAGMENT: &[Listed] = &[rule::<scan::subquery::SubqueryValues>()];

/// For its scans.
const ON_SCANS: &[Listed] = &[
    rule::<scan::foreign::Offer>(),
    // The rest see a provider's files only from here on.
    rule::<scan::foreign::OpenScan>(),
    #[cfg(feature = "parquet")]
    rule::<scan::key_pruning::KeyPruning>(),
    // It samples only what pruning has left.
    #[cfg(feature = "parquet")]
    rule::<scan::row_filter::RowFilter>(),
    // For a scan that neither has helped.
    #[cfg(feature = "parquet")]
    rule::<scan::late_widening::LateWidening>(),
    #[cfg(feature = "parquet")]
    rule::<scan::split::ScanSplit>(),
];

/// For an optimized fragment. DataFusion's rules could not read what these put in, or would undo it.
const AFTER_DATAFUSION: &[Listed] = &[
    #[cfg(feature = "parquet")]
    rule::<scan::row_filter::SwitchOn>(),
    rule::<narrow::CheaperExpressions>(),
    rule::<sort::FastSort>(),
    // It can take the size of a partition from that sort.
    rule::<window::batches::InBatches>(),
];

/// For the root of a fragment that will run in this process, before the last mends.
const LAST: &[Listed] = &[
    #[cfg(feature = "parquet")]
    rule::<scan::read_ahead::ReadAhead>(),
];

/// How much of a plan's output its reader will take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    AllRows,
    /// A LIMIT will stop it early, so whatever streams is nearly free.
    FirstRows,
}
