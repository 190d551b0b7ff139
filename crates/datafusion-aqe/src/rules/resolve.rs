//! Walks a raw plan and decides its joins, aggregates and windows, running whatever that takes.

use std::ops::ControlFlow::{Break, Continue};

use super::reader::Reader;
use super::runner::{on_every_node, on_node, on_root};
use super::{AFTER_INPUTS, BEFORE_INPUTS, BEFORE_REGIONS, ON_QUERY};
use crate::rules::prelude::*;
use crate::stage::tasks::side_by_side;

/// A whole query's last fragment.
pub(crate) async fn resolve_query(context: &Arc<PlanningContext>, raw: Plan) -> Result<Plan> {
    let raw = on_root(ON_QUERY, raw, context).await?;
    resolve(context, on_every_node(BEFORE_REGIONS, raw, context).await?, Demand::AllRows).await
}

/// A raw plan with the same output, whose joins are all decided. It can be run once.
pub(super) fn resolve(
    context: &Arc<PlanningContext>,
    plan: Plan,
    demand: Demand,
) -> BoxFuture<'static, Result<Plan>> {
    resolve_for(Arc::clone(context), plan, Reader::taking(demand))
}

/// A chain of single inputs is a loop, and several inputs are tasks, so depth takes no stack.
fn resolve_for(
    context: Arc<PlanningContext>,
    mut plan: Plan,
    mut reader: Reader,
) -> BoxFuture<'static, Result<Plan>> {
    async move {
        let mut above = Vec::new();
        let mut inputs = loop {
            if plan.children().is_empty() {
                break vec![plan];
            }
            let node = match on_node(BEFORE_INPUTS, plan, &reader, &context).await? {
                Break(settled) => break vec![settled],
                Continue(node) => node,
            };
            let inner = reader.through(&node);
            above.push((Arc::clone(&node), reader));
            let Some(input) = only_child(&node) else {
                let each = |input| resolve_for(Arc::clone(&context), input, inner.clone());
                let inputs = side_by_side(node.children().into_iter().cloned().map(each));
                break inputs.await?;
            };
            (plan, reader) = (Arc::clone(input), inner);
        };
        while let Some((node, reader)) = above.pop() {
            let node = replace_children_if_necessary(node, inputs)?;
            let (Break(done) | Continue(done)) =
                on_node(AFTER_INPUTS, node, &reader, &context).await?;
            inputs = vec![done];
        }
        Ok(inputs.swap_remove(0))
    }
    .boxed()
}
