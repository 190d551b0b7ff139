//! Aggregates by all the keys of a ROLLUP, CUBE or grouping sets first.
//!
//! Each group of each set is a union of finest groups, so their states merge into its state. Each
//! row is then hashed once, and not once for each set.
//!
//! ```text
//! Final                              Final
//!   Partial by sets of (a, b)   =>     Expand to each set
//!                                        GroupTable: states by a, b
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use datafusion::physical_plan::union::UnionExec;

use super::{task_memory, unchanged};
use crate::operators::{Expand, GroupTable, StreamExec, TableKind};
use crate::plan::Plan;
use crate::plan::aggregate::Aggregate;
use crate::plan::expr::column;
use crate::report::{Decision, DecisionKind, Objection};
use crate::rules::estimator::estimate;
use crate::rules::peek::{LARGE_SAMPLE, SMALL_INPUT, is_plain_key, peek, with_spread};
use crate::rules::step::{Planned, Then};
use crate::rules::{PlanningContext, empty, exchange};
use crate::safety::can_regroup;

pub(super) fn applies_to(aggregate: &Aggregate) -> bool {
    let (keys, schema) = (aggregate.keys(), aggregate.input().schema());
    aggregate.groups().groups().len() > 1
        && !keys.is_empty()
        && aggregate.partial.aggr_expr().iter().all(|call| can_regroup(call))
        && keys.iter().all(|key| is_plain_key(key, &schema))
}

pub(super) fn resolve(context: Arc<PlanningContext>, aggregate: Aggregate) -> Planned<Plan> {
    let sets = aggregate.groups().groups();
    let rewrite =
        Decision::new(DecisionKind::FinestFirst, aggregate.describe()).count("sets", sets.len());
    if !context.permits(&rewrite, context.options.enable_finest_first, "aqe.enable_finest_first") {
        return exchange::resolve(context, aggregate.plan);
    }
    // Otherwise the finest table is an extra one, and larger than any that the query needs.
    let least_shrinkage = if sets.iter().any(|nulls| !nulls.contains(&true)) { 4.0 } else { 64.0 };
    peek(&context, Arc::clone(aggregate.input()), LARGE_SAMPLE).then(move |peeked| {
        let spread = peeked.spread(&aggregate.keys())?;
        // Each task may meet every group.
        let shrinkage = f64::max(least_shrinkage, 2.0 * context.machine.cores as f64);
        let objection = match peeked.is_large(&context) {
            true => (spread.groups * shrinkage > spread.rows).then_some(Objection::new(
                "the finest grouping is not much smaller than the input",
            )),
            false => Some(SMALL_INPUT),
        };
        let (rewrite, input) = (with_spread(rewrite, &spread), peeked.input.into_plan());
        if let Some(objection) = objection {
            context.decline(rewrite, objection);
            return unchanged(context, &aggregate, input);
        }
        context.decide(rewrite);
        let states = expanded_states(&context, &aggregate, input, TableKind::Hash)?;
        exchange::resolve(context, aggregate.merging(states)?)
    })
}

/// What the first half of `aggregate` gives, by way of its finest groups in a table of this `kind`.
pub(super) fn expanded_states(
    context: &PlanningContext,
    aggregate: &Aggregate,
    input: Plan,
    kind: TableKind,
) -> Result<Plan> {
    let written = aggregate.groups();
    let by_all = PhysicalGroupBy::new_single(written.expr().to_vec());
    let finest = Aggregate::try_new(by_all, &aggregate.calls(), Arc::clone(&input))?;
    let finest_schema = finest.state_schema();
    let keys = written.expr().iter().enumerate();
    let keys = keys.map(|(at, (_, name))| (column(&finest_schema, at), name.clone())).collect();
    let (nulls, sets) = (written.null_expr().to_vec(), written.groups().to_vec());
    let expand = Expand {
        sets: PhysicalGroupBy::new(keys, nulls, sets, true),
        schema: aggregate.state_schema(),
    };
    let table = GroupTable::try_new(&finest.partial, kind, task_memory(context))?;
    let (size, no_rows) =
        (estimate(&aggregate.states_of(Arc::clone(&input))?), empty::nothing(input.schema()));
    let states = StreamExec::raw(Arc::new(table), input, estimate(&finest.plan));
    let states = StreamExec::raw(Arc::new(expand), states, size);
    // A set without keys has a row even if there is no input.
    match written.groups().iter().any(|nulls| !nulls.contains(&false)) {
        true => UnionExec::try_new(vec![states, aggregate.states_of(no_rows)?]),
        false => Ok(states),
    }
}

#[cfg(test)]
before_and_after!(FinestFirst, "SELECT k, day, sum(v) FROM facts GROUP BY CUBE (k, day)");
