//! Computes an aggregate over whole partitions once for each, and joins it to the rows.
//!
//! Every row has exactly one group, if NULL keys are taken to be equal. The rows are then neither
//! sorted nor held, however large a partition is.
//!
//! ```text
//! Window: sum(v) OVER (PARTITION BY k)   =>   input JOIN (by k: sum(v)) ON k IS NOT DISTINCT FROM k
//! ```

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality, Result, ScalarValue};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use itertools::Itertools;

use crate::plan::aggregate::{Aggregate, Call};
use crate::plan::expr::{as_column, column, columns_of};
use crate::plan::join::{JoinKey, JoinMethod, JoinSpec};
use crate::plan::source::{as_file_scan, is_remote};
use crate::plan::window::{Window, WindowCall};
use crate::plan::{Plan, nodes, only_child, project_as, with_child};
use crate::report::{Decision, DecisionKind};
use crate::rules::aggregate::{self, can_run_twice};
use crate::rules::peek::{SMALL_INPUT, SMALL_SAMPLE, is_plain_key, peek, with_spread};
use crate::rules::reader::Reader;
use crate::rules::step::{Planned, Then, done};
use crate::rules::subplan::{Subplan, is_plain_scan};
use crate::rules::{Demand, PlanningContext, exchange, resolve};

/// Whether it gives the same value for a group as for a window.
fn is_known(function: &AggregateFunctionExpr) -> bool {
    let built_in = function.fun().inner();
    can_run_twice(function)
        || built_in.is::<Count>()
        || built_in.is::<Avg>() && !function.is_distinct()
}

fn calls_of(window: &Window) -> Option<Vec<Call>> {
    let call = |call: &WindowCall| match call {
        WindowCall::WholePartition(function) if is_known(function) => {
            Some(Call { function: Arc::clone(function), filter: None })
        }
        _ => None,
    };
    window.calls.iter().map(call).collect()
}

pub(super) fn applies_to(window: &Window, input: &Plan) -> bool {
    calls_of(window).is_some()
        && window.partition_by.iter().all(|key| is_plain_key(key, &input.schema()))
}

/// A window counts distinct values one partition at a time, which beats counting in all at once.
pub(super) fn is_fast(window: &Window) -> bool {
    calls_of(window).is_some_and(|calls| calls.iter().all(|call| !call.function.is_distinct()))
}

pub(super) fn resolve(context: Arc<PlanningContext>, plan: Plan, window: Window) -> Planned<Plan> {
    let rewrite = Decision::new(DecisionKind::WindowJoin, window.describe());
    let Some((input, calls)) = only_child(&plan).cloned().zip(calls_of(&window)) else {
        return done(plan);
    };
    if !context.permits(&rewrite, context.options.enable_window_join, "aqe.enable_window_join") {
        return exchange::resolve(context, plan);
    }
    let again = Some(Arc::clone(&input)).filter(is_cheap_to_read_again);
    peek(&context, input, SMALL_SAMPLE).then(move |peeked| {
        let spread = peeked.spread(&window.partition_by)?;
        let rewrite = with_spread(rewrite, &spread);
        // DataFusion takes longer over each partition than a join does, so their number is no bar.
        if !peeked.is_large(&context) && !exchange::may_outgrow(&plan, context.machine.pool_size) {
            context.decline(rewrite, SMALL_INPUT);
            return exchange::resolve(context, with_child(&plan, peeked.input.into_plan())?);
        }
        context.decide(rewrite);
        let copies = match again.filter(|_| peeked.input.stage().is_none()) {
            Some(again) => done([only_read_columns(&again, &window, &calls)?, again]),
            None => {
                peeked.input.store().map_done(|rows| [rows.clone().into_plan(), rows.into_plan()])
            }
        };
        let schema = plan.schema();
        copies.then(move |[summed, rows]| {
            let keys = window.partition_by.iter().cloned().zip((1..).map(|n| format!("key#{n}")));
            let groups = PhysicalGroupBy::new_single(keys.collect());
            let totals = Aggregate::try_new(groups, &calls, summed)?;
            aggregate::resolve(Arc::clone(&context), totals, &Reader::taking(Demand::AllRows))
                .then(|totals| Subplan::estimated(totals).store())
                .then(move |totals| {
                    let width = rows.schema().fields().len();
                    let join = joined(&window, rows, totals.into_plan())?;
                    let (own, count) = (join.schema(), join.schema().fields().len());
                    let wanted = (0..width).chain(count - calls.len()..count);
                    let columns = wanted.map(|at| column(&own, at)).collect();
                    resolve::resolve(&context, project_as(join, columns, &schema)?, Demand::AllRows)
                })
        })
    })
}

/// `input` with NULL for each column that the totals do not read, so that its scan leaves those out.
fn only_read_columns(input: &Plan, window: &Window, calls: &[Call]) -> Result<Plan> {
    let arguments = calls.iter().flat_map(|call| call.function.expressions());
    let read =
        arguments.chain(window.partition_by.clone()).flat_map(|it| columns_of(&it)).collect_vec();
    let schema = input.schema();
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        let value = if read.contains(&at) { column(&schema, at) } else { lit(ScalarValue::Null) };
        ProjectionExpr::new(value, field.name())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect_vec(), Arc::clone(input))?))
}

/// Decoding a local Parquet file again costs less than holding its rows.
fn is_cheap_to_read_again(input: &Plan) -> bool {
    let mut files = nodes(input).filter_map(as_file_scan);
    is_plain_scan(input)
        && nodes(input).all(|node| node.children().is_empty() || node.is::<ProjectionExec>())
        && files.all(|scan| !is_remote(scan) && scan.file_source.file_type() == "parquet")
}

/// The columns of `rows`, any keys that had to be computed, and then those of `totals`.
fn joined(window: &Window, mut rows: Plan, totals: Plan) -> Result<Plan> {
    let schema = rows.schema();
    let own = schema.fields().iter().enumerate();
    let mut columns =
        own.map(|(at, f)| ProjectionExpr::new(column(&schema, at), f.name())).collect_vec();
    let mut keys = Vec::new();
    for (right, key) in window.partition_by.iter().enumerate() {
        let left = as_column(key).unwrap_or_else(|| {
            columns.push(ProjectionExpr::new(Arc::clone(key), format!("partition#{right}")));
            columns.len() - 1
        });
        keys.push(JoinKey { left, right });
    }
    if columns.len() > schema.fields().len() {
        rows = Arc::new(ProjectionExec::try_new(columns, rows)?);
    }
    let mut spec = JoinSpec::new(JoinType::Inner, keys);
    spec.null_equality = NullEquality::NullEqualsNull;
    spec.build_hashing(
        datafusion::common::JoinSide::Right,
        JoinMethod::PartitionedHash,
        rows,
        totals,
    )
}

#[cfg(test)]
before_and_after!(WindowJoin, "SELECT v, sum(v) OVER (PARTITION BY k) FROM facts");
