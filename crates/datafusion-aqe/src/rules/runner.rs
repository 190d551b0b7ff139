//! Applies lists of rules: it tests each one's option and needs, and reports what came of it.

use std::ops::ControlFlow::{self, Break, Continue};

use super::contracts::check_schema;
use super::reader::Reader;
use super::rule::Listed;
use crate::rules::prelude::*;
use crate::stage::tasks::side_by_side;

async fn apply(rule: Box<dyn Rule>, node: Plan, context: Arc<PlanningContext>) -> Result<Outcome> {
    let (decision, schema) = (rule.decision(), node.schema());
    if decision.as_ref().is_some_and(|it| !context.permits(it)) {
        return Ok(Outcome::unreported(node));
    }
    let mut outcome = rule.apply(node, &context).await?;
    if cfg!(debug_assertions) {
        check_schema(&schema, &outcome.plan.schema())?;
    }
    if let Some((mut decision, verdict)) = decision.zip(outcome.verdict) {
        decision.subject += &outcome.detail;
        decision.figures.append(&mut outcome.figures);
        match verdict {
            Ok(()) => context.decide(decision),
            Err(objection) => context.decline(decision, objection),
        }
    }
    Ok(outcome)
}

/// Gives `node` to each rule in turn. It breaks off if one settles it.
pub(super) async fn on_node(
    rules: &[Listed],
    mut node: Plan,
    reader: &Reader,
    context: &Arc<PlanningContext>,
) -> Result<ControlFlow<Plan, Plan>> {
    for listed in rules {
        let Some(rule) = (listed.find)(&node, &Site { reader, ..context.site() }) else { continue };
        let outcome = apply(rule, node, Arc::clone(context)).await?;
        if outcome.is_settled {
            return Ok(Break(outcome.plan));
        }
        node = outcome.plan;
    }
    Ok(Continue(node))
}

/// The same, for a node of which nothing is known but itself.
pub(super) async fn on_root(
    rules: &[Listed],
    node: Plan,
    context: &Arc<PlanningContext>,
) -> Result<Plan> {
    let (Break(plan) | Continue(plan)) =
        on_node(rules, node, Reader::of_all_rows(), context).await?;
    Ok(plan)
}

/// Each rule in turn goes over all nodes, inputs first.
pub(super) async fn on_every_node(
    rules: &[Listed],
    mut plan: Plan,
    context: &Arc<PlanningContext>,
) -> Result<Plan> {
    let lost = || internal_datafusion_err!("a node is lost");
    for listed in rules {
        let mut done = Vec::new();
        for node in nodes(&plan).collect_vec().into_iter().rev() {
            let node = map_children(node, |_| done.pop().ok_or_else(lost))?;
            done.push(match (listed.find)(&node, &context.site()) {
                Some(rule) => apply(rule, node, Arc::clone(context)).await?.plan,
                None => node,
            });
        }
        plan = done.pop().ok_or_else(lost)?;
    }
    Ok(plan)
}

/// Each rule in turn takes the topmost nodes that it finds, side by side, since it may sample each.
pub(super) async fn on_topmost(
    rules: &[Listed],
    mut plan: Plan,
    partitions: usize,
    context: &Arc<PlanningContext>,
) -> Result<Plan> {
    for listed in rules {
        let mut found = Vec::new();
        let site = Site { partitions, ..context.site() };
        find_topmost(listed, &plan, &mut Vec::new(), site, &mut found);
        if found.is_empty() {
            continue;
        }
        let old = found.iter().map(|(node, _)| Arc::clone(node)).collect_vec();
        let new = side_by_side(
            found.into_iter().map(|(node, rule)| apply(rule, node, Arc::clone(context))),
        );
        let mut changes = old.into_iter().zip(new.await?).peekable();
        let changed = plan.transform_down(|node| {
            Ok(match changes.next_if(|(old, _)| Arc::ptr_eq(old, &node)) {
                Some((_, new)) => Transformed::new(new.plan, true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            })
        });
        plan = changed?.data;
    }
    Ok(plan)
}

fn find_topmost<'a>(
    listed: &Listed,
    node: &'a Plan,
    above: &mut Vec<&'a Plan>,
    site: Site,
    found: &mut Vec<(Plan, Box<dyn Rule>)>,
) {
    if let Some(rule) = (listed.find)(node, &Site { above, ..site }) {
        return found.push((Arc::clone(node), rule));
    }
    above.push(node);
    for input in node.children() {
        find_topmost(listed, input, above, site, found);
    }
    above.pop();
}
