//! DataFusion gives a table only the plain filters of a DELETE or an UPDATE. A condition that has become
//! a join or an empty relation is lost, as is a LIMIT, and every row is changed (apache/datafusion#24654,
//! #24998). A memory table also changes its rows as soon as it is planned, even by EXPLAIN (#24656).

use datafusion::common::not_impl_err;
use datafusion::logical_expr::{DmlStatement, Explain, LogicalPlanBuilder, WriteOp, lit};

use crate::common::*;

fn as_change(plan: &LogicalPlan) -> Option<&DmlStatement> {
    match plan {
        LogicalPlan::Dml(change) if matches!(change.op, WriteOp::Delete | WriteOp::Update) => {
            Some(change)
        }
        LogicalPlan::Analyze(analyze) => as_change(&analyze.input),
        _ => None,
    }
}

/// For DataFusion's own planner. `None` if `plan` needs no change.
pub(crate) fn mended(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if let LogicalPlan::Explain(explain) = plan {
        let logical_only = || Explain { logical_optimization_succeeded: false, ..explain.clone() };
        return Ok(as_change(&explain.plan).map(|_| LogicalPlan::Explain(logical_only())));
    }
    let Some(change) = as_change(plan) else { return Ok(None) };
    let is_plain = |node: &LogicalPlan| {
        use LogicalPlan::{EmptyRelation, Filter, Projection, SubqueryAlias, TableScan};
        matches!(node, Filter(_) | Projection(_) | SubqueryAlias(_) | EmptyRelation(_))
            || matches!(node, TableScan(scan) if scan.fetch.is_none())
    };
    if change.input.exists(|node| Ok(!is_plain(node)))? {
        return not_impl_err!(
            "a DELETE or an UPDATE with a subquery, a join or a LIMIT would change every row of {}. \
            Select the keys first, and list them in its WHERE",
            change.table_name
        );
    }
    let has_no_rows =
        change.input.exists(|node| Ok(matches!(node, LogicalPlan::EmptyRelation(_))))?;
    let none_changed =
        || LogicalPlanBuilder::empty(true).project([lit(0u64).alias("count")])?.build();
    has_no_rows.then(none_changed).transpose()
}
