//! Puts a write's sink at the root, with the order that its statement or table asks for and no other.

use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;

use crate::plan::order::promised_order;
use crate::plan::prelude::*;
use crate::write::unordered_copy;

/// What only the logical plan tells of a write.
#[derive(Debug, Default)]
pub(super) struct Target {
    pub is_copy: bool,
    pub partition_by: Vec<String>,
}

impl Target {
    pub fn of(statement: &LogicalPlan) -> Self {
        match statement {
            LogicalPlan::Explain(explain) => Self::of(&explain.plan),
            LogicalPlan::Analyze(analyze) => Self::of(&analyze.input),
            LogicalPlan::Copy(copy) => {
                Self { is_copy: true, partition_by: copy.partition_by.clone() }
            }
            LogicalPlan::Dml(insert) => {
                let table = source_as_provider(&insert.target).ok();
                let files = table.as_ref().and_then(|it| it.downcast_ref::<ListingTable>());
                let columns = files.iter().flat_map(|it| &it.options().table_partition_cols);
                Self {
                    is_copy: false,
                    partition_by: columns.map(|(name, _)| name.clone()).collect(),
                }
            }
            _ => Self::default(),
        }
    }
}

/// DataFusion runs a statement's scalar subqueries above all else, but only the query reads them.
pub(super) fn with_sink_at_root(raw: Plan) -> Result<Plan> {
    let Some(subqueries) = bare::<ScalarSubqueryExec>(&raw) else { return Ok(raw) };
    let Some(sink) = bare::<DataSinkExec>(subqueries.input()) else { return Ok(raw) };
    let (links, slots) = (subqueries.subqueries().to_vec(), subqueries.results().clone());
    let query = ScalarSubqueryExec::new(Arc::clone(sink.input()), links, slots);
    with_child(subqueries.input(), Arc::new(query))
}

/// A write, in the two parts that are planned apart.
pub(super) struct Write {
    pub sink: Plan,
    /// It promises the order that the sink needs.
    pub query: Plan,
}

impl Write {
    pub fn of(raw: &Plan, is_copy: bool) -> Option<Self> {
        let (exec, query) = raw.downcast_ref::<DataSinkExec>().zip(only_child(raw))?;
        let (mut sink, mut query) = (Arc::clone(raw), Arc::clone(query));
        let promised = promised_order(&query);
        let needed = exec.sort_order().clone().map(LexOrdering::from);
        if let Some(needed) = needed.filter(|needed| Some(needed) != promised.as_ref()) {
            // COPY asks for whatever order its raw input claims.
            let is_unasked = is_copy && promised.is_none();
            match bare(raw).filter(|_| is_unasked).and_then(unordered_copy) {
                Some(unordered) => {
                    sink = Arc::new(DataSinkExec::new(query.clone(), unordered, None))
                }
                // Inside the query it runs on every core, or not at all if the order survives.
                None => query = Arc::new(SortExec::new(needed, query)),
            }
        }
        Some(Self { sink, query })
    }
}
