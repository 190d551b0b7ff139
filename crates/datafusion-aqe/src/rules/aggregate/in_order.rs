//! Sorts an aggregate's rows once, by its keys and its functions' order, and then takes a group at a time.
//!
//! `array_agg` and `string_agg` keep their rows as they come, so they need no order of their own then.
//! Only the sort holds all rows, and it can spill. So this is also the way for a `median` or a set of
//! distinct values that may outgrow the pool.
//!
//! ```text
//! by k: string_agg(s ORDER BY t)   =>   SortedGroups by k: string_agg(s)
//!                                         Sort by k, t
//! ```

use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::functions_aggregate::string_agg::StringAgg;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;

use super::is_movable;
use crate::operators::{SortedGroups, StreamExec};
use crate::plan::aggregate::is_sorted_by;
use crate::rules::exchange::{has_list_states, may_outgrow};
use crate::rules::peek::is_sortable;
use crate::rules::prelude::*;
use crate::safety::can_regroup;

fn makes_list(call: &Call) -> bool {
    let function = call.function.fun().inner();
    function.is::<ArrayAgg>() || function.is::<StringAgg>()
}

/// The order in which it wants its rows, if that is all that its order does.
fn order_of(call: &Call) -> Option<Vec<PhysicalSortExpr>> {
    let function = &call.function;
    // DataFusion turns a call round to suit its input, and then the list.
    let as_written =
        |key: &PhysicalSortExpr| if function.is_reversed() { key.reverse() } else { key.clone() };
    let order = function.order_bys().iter().map(as_written).collect_vec();
    Some(order).filter(|order| makes_list(call) && !function.is_distinct() && !order.is_empty())
}

fn unordered(call: &Call, schema: &SchemaRef) -> Result<Call> {
    let written = &call.function;
    let function =
        AggregateExprBuilder::new(Arc::new(written.fun().clone()), written.expressions())
            .schema(Arc::clone(schema))
            .alias(written.name())
            .with_ignore_nulls(written.ignore_nulls());
    Ok(Call { function: Arc::new(function.build()?), filter: call.filter.clone() })
}

pub(in crate::rules) struct InOrder {
    aggregate: Aggregate,
    within_group: Vec<PhysicalSortExpr>,
    order: LexOrdering,
}

#[async_trait]
impl Rule for InOrder {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let aggregate = Aggregate::of(node).filter(|it| !it.groups().has_grouping_set())?;
        let (calls, keys, input) = (aggregate.calls(), aggregate.keys(), aggregate.input());
        let within_group = calls.iter().find_map(order_of).unwrap_or_default();
        let is_at_risk = || has_list_states(node) && may_outgrow(node, site.pool_size);
        let may_stream = within_group.is_empty()
            || site.reader.takes_top_k
            || site.reader.demand == Demand::FirstRows;
        let applies = (!within_group.is_empty() || is_at_risk())
            && calls.iter().all(|call| makes_list(call) || can_regroup(&call.function))
            && keys.iter().all(|key| is_plain_key(key, &input.schema()))
            && within_group.iter().all(|key| is_sortable(&key.expr, &input.schema()))
            && !(may_stream && is_sorted_by(input, &keys))
            && is_movable(&aggregate);
        let order = keys.into_iter().map(PhysicalSortExpr::new_default).chain(within_group.clone());
        Some(Self { order: LexOrdering::new(order).filter(|_| applies)?, aggregate, within_group })
    }

    fn decision(&self) -> Option<Decision> {
        let subject = self.aggregate.describe().operator("SortedGroupsExec");
        Some(Decision::new(DecisionKind::SortedAggregate, subject))
    }

    async fn apply(self: Box<Self>, node: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        let Self { aggregate, within_group, order } = *self;
        let (input, input_schema) = (Arc::clone(aggregate.input()), aggregate.input().schema());
        let calls = aggregate.calls().into_iter().map(|call| {
            let is_served = order_of(&call).is_some_and(|own| within_group.starts_with(&own));
            if is_served { unordered(&call, &input_schema) } else { Ok(call) }
        });
        let (calls, keys, rows) = (calls.try_collect()?, aggregate.keys(), estimate(&input).rows);
        let operator = SortedGroups { keys, order: Some(order), calls, schema: node.schema() };
        let plan = StreamExec::raw(Arc::new(operator), input, estimate(&node));
        Ok(Outcome::rewritten(plan).count("est_rows", rows))
    }
}

before_and_after!(
    SortedAggregate,
    "SELECT k, string_agg(name, ',' ORDER BY id) FROM facts GROUP BY k"
);
