//! What a run of cases reached, and what it let pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use datafusion_aqe::DecisionKind;
use itertools::Itertools;

use super::judge::Verdict;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Something that a case may contain.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind { $($(#[$doc])* $name,)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

kinds! {
    NestedJoins,
    CopiesOfUngroupedAggregate,
    CopiesOfGroupedAggregate,
    CopiesOfWindow,
    CopiesOfJoin,
    /// Twelve or more.
    ManyCopies,
    /// Copies that each take only a `min` or a `max`, which makes a scan skip rows.
    ExtremesOverParquet,
    VolatileWindow,
    VolatileAggregate,
    VolatileRow,
    GuardedByWhere,
    GuardedByHaving,
    GuardedByJoin,
    Lambda,
    Parameter,
    ConditionWithoutColumns,
    ScalarSubquery,
    NestedColumn,
    DictionaryColumn,
    RunEndColumn,
    DeclaredOrder,
    Copy,
    Insert,
    InsertIntoOrderedTable,
    GroupingSets,
    DistinctAggregates,
    PlainAggregate,
    AggregateOverJoin,
    FirstRanks,
    WholePartitionWindow,
    OrderedWindow,
    OrderedLists,
    FirstRowOfGroup,
    Pivot,
    LargeSort,
    RangeCondition,
    OrCondition,
    NearestMatch,
    RepeatedKeys,
    SeveralKeys,
    SelectiveFilter,
    WideTopK,
    FewKeys,
    SubqueryValues,
    LabelledUnion,
    Page,
    Subquery,
    SetOperation,
    /// A nested or dictionary column as the key or the argument of an aggregate or a window.
    PayloadInCall,
    /// Within `aqe.small_plan_rows`, and so left static.
    SmallPlan,
    /// Run again through a pool or a `LimitStore`.
    FewConnections,
    RemoteFiles,
    ColumnCache,
    /// Behind a provider of its own, which states what its scans allow.
    DescribedTables,
    MemoryLimit,
    SmallThresholds,
    InnerOrdersChecked,
    /// Planned for 64 cores, in 64 partitions.
    ManyCores,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Tally {
    pub generated: u64,
    pub compared: u64,
}

#[derive(Debug, Default)]
pub struct Coverage {
    /// Cases in which both sides gave an answer.
    pub compared: u64,
    /// Of those, the cases in which DuckDB gave one too.
    pub confirmed_by_duckdb: u64,
    pub failed_seeds: Vec<u64>,
    /// Stock could not run these, even without a memory limit, or its own plan came out in two ways.
    pub stock_failed: Vec<u64>,
    /// We differed from stock, and DuckDB agreed with us, or failing that every referee.
    pub stock_was_wrong: Vec<u64>,
    /// Of those, the cases for which DuckDB had no answer.
    pub only_referees_agreed: Vec<u64>,
    /// We ran out of memory, and DataFusion's own plan then gave the answer.
    pub fell_back: Vec<u64>,
    /// Neither we nor stock fitted in the pool. On a cluster, a task did not fit in its own.
    pub too_large: Vec<u64>,
    /// We ran out of memory, fall-back included, and on one thread only stock fitted in the same pool.
    pub only_stock_fitted: Vec<u64>,
    pub kinds: BTreeMap<Kind, Tally>,
    pub cases_with: BTreeMap<DecisionKind, u64>,
    /// In left form, whichever way the join was written.
    pub join_types: BTreeMap<DecisionKind, BTreeSet<String>>,
}

impl Coverage {
    pub(super) fn add(&mut self, seed: u64, kinds: &[Kind], verdict: &Verdict) {
        for kind in kinds {
            let tally = self.kinds.entry(*kind).or_default();
            tally.generated += 1;
            tally.compared += u64::from(matches!(verdict, Verdict::Right { .. }));
        }
        let report = match verdict {
            Verdict::StockFailed(_) => return self.stock_failed.push(seed),
            Verdict::TooLarge(_) => return self.too_large.push(seed),
            Verdict::OnlyStockFitted(_) => return self.only_stock_fitted.push(seed),
            Verdict::Right { report, stock_was_wrong, is_confirmed } => {
                self.confirmed_by_duckdb += u64::from(*is_confirmed);
                self.stock_was_wrong.extend(stock_was_wrong.then_some(seed));
                self.only_referees_agreed
                    .extend((*stock_was_wrong && !is_confirmed).then_some(seed));
                report
            }
        };
        self.compared += 1;
        self.fell_back.extend(report.fell_back.then_some(seed));
        for kind in report.decisions.iter().map(|decision| decision.kind).unique() {
            *self.cases_with.entry(kind).or_default() += 1;
        }
        for decision in &report.decisions {
            let words = decision.subject.split(' ').tuple_windows();
            let types = words.filter(|(_, next)| *next == "join").map(|(word, _)| word.to_owned());
            self.join_types.entry(decision.kind).or_default().extend(types);
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SEEDS_SHOWN: usize = 30;
        for (kind, Tally { generated, compared }) in &self.kinds {
            writeln!(f, "{kind:?}: {compared} compared of {generated}")?;
        }
        let decisions = self.cases_with.iter().map(|(kind, cases)| format!("{kind} {cases}"));
        writeln!(f, "cases with each decision: {}", decisions.format(", "))?;
        for (outcome, seeds) in [
            ("stock failed", &self.stock_failed),
            ("stock was wrong", &self.stock_was_wrong),
            ("fell back for want of memory", &self.fell_back),
            ("too large for the pool", &self.too_large),
            ("only stock fitted in the pool", &self.only_stock_fitted),
            ("failed", &self.failed_seeds),
        ] {
            let first = seeds.iter().sorted().take(SEEDS_SHOWN).collect_vec();
            writeln!(f, "{outcome}: {} {first:?}", seeds.len())?;
        }
        write!(f, "compared: {}, and with DuckDB: {}", self.compared, self.confirmed_by_duckdb)
    }
}
