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

use super::{is_candidate, task_memory, unchanged};
use crate::operators::{Expand, GroupTable, StreamExec, TableKind};
use crate::rules::empty;
use crate::rules::peek::{LARGE_SAMPLE, SMALL_INPUT, peek};
use crate::rules::prelude::*;
use crate::safety::can_regroup;

/// Below these, the rows do not shrink enough to pay for a further table. If no set has all keys, the
/// finest table is larger than any that the query needs.
const LEAST_SHRINKAGE: f64 = 4.0;
const LEAST_SHRINKAGE_OF_EXTRA_TABLE: f64 = 64.0;

fn applies_to(aggregate: &Aggregate) -> bool {
    let (keys, schema) = (aggregate.keys(), aggregate.input().schema());
    aggregate.groups().groups().len() > 1
        && !keys.is_empty()
        && aggregate.partial.aggr_expr().iter().all(|call| can_regroup(call))
        && keys.iter().all(|key| is_plain_key(key, &schema))
}

pub(in crate::rules) struct FinestFirst(Aggregate);

#[async_trait]
impl Rule for FinestFirst {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        Aggregate::of(node).filter(|it| applies_to(it) && is_candidate(it, site)).map(Self)
    }

    fn decision(&self) -> Option<Decision> {
        let sets = self.0.groups().groups().len();
        Some(Decision::new(DecisionKind::FinestFirst, self.0.describe()).count("sets", sets))
    }

    async fn apply(self: Box<Self>, _: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let (keys, aggregate) = (self.0.keys(), self.0);
        let peeked = peek(context, Arc::clone(aggregate.input()), &keys, LARGE_SAMPLE).await?;
        let (spread, is_large) = (peeked.spread(&keys)?, peeked.is_large(context));
        let has_finest = aggregate.groups().groups().iter().any(|nulls| !nulls.contains(&true));
        let least = if has_finest { LEAST_SHRINKAGE } else { LEAST_SHRINKAGE_OF_EXTRA_TABLE };
        // Each task may meet every group.
        let shrinkage = least.max(2.0 * context.machine.cores as f64);
        let input = peeked.input.into_plan();
        let outcome = if !is_large {
            unchanged(&aggregate, input, SMALL_INPUT)?
        } else if spread.groups * shrinkage > spread.rows {
            let objection =
                Objection::new("the finest grouping is not much smaller than the input");
            unchanged(&aggregate, input, objection)?
        } else {
            let states = expanded_states(context, &aggregate, input, TableKind::Hash)?;
            Outcome::rewritten(aggregate.merging(states)?)
        };
        Ok(outcome.with_spread(&spread))
    }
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

before_and_after!(FinestFirst, "SELECT k, day, sum(v) FROM facts GROUP BY CUBE (k, day)");
