//! A decision and the numbers behind it.

use std::fmt;

use super::{NodeHandle, Subject};
use crate::byte_size::ByteSize;

macro_rules! kinds {
    ($(#[doc = $doc:literal] $kind:ident = $name:literal,)*) => {
        /// The rewrites, by the names used in `EXPLAIN ANALYZE`, logs and reports.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
        #[non_exhaustive]
        pub enum DecisionKind { $(#[doc = $doc] $kind,)* }

        impl DecisionKind {
            /// Every kind that this release has.
            pub const ALL: &[Self] = &[$(Self::$kind),*];
        }

        impl fmt::Display for DecisionKind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$kind => $name,)* })
            }
        }
    };
}

kinds! {
    /// Small partitions were merged.
    Coalesce = "coalesce",
    /// One hash table served every partition, so the other side was not shuffled.
    Broadcast = "broadcast",
    /// The side written second was hashed.
    Swap = "swap",
    /// An overloaded partition was divided among several tasks.
    SkewSplit = "skew_split",
    /// Work that an empty input made pointless was removed.
    Empty = "empty",
    /// Joins ran in another order than written.
    Reorder = "reorder",
    /// The keys of a finished input filtered another.
    RuntimeFilter = "runtime_filter",
    /// Equal subplans ran once.
    Reuse = "reuse",
    /// An operator that did not fit in memory ran a few partitions at a time.
    OutOfCore = "out_of_core",
    /// A stage was sent to the cluster. Only declines are reported: their stages ran in the client.
    Distribute = "distribute",
    /// Grouping sets were merged from the groups of all their keys.
    FinestFirst = "finest_first",
    /// The sets of distinct aggregates became groups, which can spill.
    DistinctSplit = "distinct_split",
    /// One side of a join was aggregated before the join.
    EarlyAggregate = "early_aggregate",
    /// An aggregate found its groups by array, dictionary or runs.
    GroupTable = "group_table",
    /// Rows that could not rank high enough were dropped before a window sorted them.
    TopN = "top_n",
    /// A window over whole partitions became an aggregate and a join.
    WindowJoin = "window_join",
    /// Window functions were computed a batch at a time.
    BatchWindow = "batch_window",
    /// A join found its pairs by searching a sorted index for a range.
    RangeJoin = "range_join",
    /// A join on an OR found its pairs in an index for each branch.
    OrJoin = "or_join",
    /// A join stopped searching at each row's first or nearest partner.
    FirstMatch = "first_match",
    /// The side that EXISTS or IN tests was shrunk to one row for each key.
    DistinctKeys = "distinct_keys",
    /// A Parquet scan tested its filter before it decoded its other columns.
    RowFilter = "row_filter",
    /// A scan skipped the files, row groups or pages that hold none of a runtime filter's keys.
    KeyPruning = "key_pruning",
    /// A scan skipped by the values of scalar subqueries.
    SubqueryPruning = "subquery_pruning",
    /// A top-k decoded most columns only for the rows that could win.
    LateFetch = "late_fetch",
    /// Text was tested once for each distinct value, or decimals were computed in 64 bits.
    NarrowData = "narrow_data",
    /// A write's files were sized by what it measured of its output.
    FileSize = "file_size",
    /// A partitioned write gathered its rows by partition, to keep few files open.
    ClusteredWrite = "clustered_write",
    /// All keys of a sort were sorted at once, in runs that fit in memory.
    FastSort = "fast_sort",
    /// An aggregate that holds its rows took them sorted, a group at a time.
    SortedAggregate = "sorted_aggregate",
    /// Each group's first row was found once for all its columns.
    BestRow = "best_row",
    /// Conditional aggregates were computed from totals by the columns that they test.
    Pivot = "pivot",
    /// An EXCEPT or INTERSECT removed its duplicates after its join.
    LateDistinct = "late_distinct",
    /// A join on several keys found its pairs by one that is unique.
    UniqueKey = "unique_key",
}

/// A number with its unit. The alternate format, `{:#}`, separates thousands, in a [`Decision`] too.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(
    feature = "json",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Quantity {
    /// Rows, keys, partitions or tasks.
    Count(u64),
    /// Bytes in memory.
    Bytes(u64),
    /// A share, from 0 to 1.
    Share(f64),
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Count(count) if f.alternate() => f.write_str(&super::units::count(count)),
            Self::Count(count) => write!(f, "{count}"),
            Self::Bytes(bytes) if f.alternate() => f.write_str(&super::units::size(bytes)),
            Self::Bytes(bytes) => f.write_str(&ByteSize::new(bytes as usize).rounded()),
            Self::Share(share) => write!(f, "{:.1}%", share * 100.0),
        }
    }
}

/// One of the numbers behind a decision.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Figure {
    /// What was counted. A name that starts with `est_` is an estimate; the rest are measured.
    pub name: String,
    /// The number.
    pub value: Quantity,
}

/// One rewrite of the plan.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Decision {
    /// Which rewrite.
    pub kind: DecisionKind,
    /// What it was applied to. This may name columns.
    pub subject: String,
    /// The numbers behind it.
    pub figures: Vec<Figure>,
    #[cfg_attr(feature = "json", serde(skip))]
    pub(crate) node: NodeHandle,
}

/// A rewrite that was considered and not made.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Declined {
    /// The rewrite, with the numbers that it was judged by.
    pub rewrite: Decision,
    /// Why not.
    pub reason: String,
    /// The option that would change that, if one would.
    pub option: Option<String>,
}

/// Why a rule said no.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Objection {
    pub reason: &'static str,
    pub option: Option<&'static str>,
}

impl Objection {
    pub const fn new(reason: &'static str) -> Self {
        Self { reason, option: None }
    }

    pub const fn by(option: &'static str, reason: &'static str) -> Self {
        Self { reason, option: Some(option) }
    }

    pub const fn turned_off(option: &'static str) -> Self {
        Self::by(option, "it is turned off")
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rewrite.fmt(f)?;
        write!(f, "; not done: {}", self.reason)?;
        self.option.iter().try_for_each(|option| write!(f, " (see {option})"))
    }
}

impl Decision {
    pub(crate) fn declined(self, objection: Objection) -> Declined {
        Declined {
            rewrite: self,
            reason: objection.reason.to_owned(),
            option: objection.option.map(str::to_owned),
        }
    }

    pub(crate) fn new(kind: DecisionKind, subject: impl Into<Subject>) -> Self {
        let Subject { text, node } = subject.into();
        Self { kind, subject: text, figures: Vec::new(), node }
    }

    pub(crate) fn with(mut self, name: &str, value: Quantity) -> Self {
        self.figures.push(Figure { name: name.to_owned(), value });
        self
    }

    pub(crate) fn count(self, name: &str, count: usize) -> Self {
        self.with(name, Quantity::Count(count as u64))
    }

    pub(crate) fn bytes(self, name: &str, bytes: usize) -> Self {
        self.with(name, Quantity::Bytes(bytes as u64))
    }

    /// The figure of this name, if the decision has one.
    pub fn figure(&self, name: &str) -> Option<Quantity> {
        self.figures.iter().find(|figure| figure.name == name).map(|figure| figure.value)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=", self.name)?;
        self.value.fmt(f)
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.subject)?;
        self.figures.iter().try_for_each(|figure| f.write_str(", ").and_then(|()| figure.fmt(f)))
    }
}
