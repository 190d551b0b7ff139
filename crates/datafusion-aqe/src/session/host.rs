//! Keeps the host's own physical rules in force.
//!
//! Such a rule is written for a whole plan. On each stage it could cap a count that it meant to leave,
//! or pass a query that it would refuse. So it runs once, on the static plan, and what it did there
//! decides what follows:
//!
//! | the rule | the query |
//! |---|---|
//! | fails | is refused |
//! | changes nothing | is adapted |
//! | puts operators above the root | is adapted beneath those |
//! | wraps each operator, or is a [`FragmentRule`] | is adapted, and the rule runs on each fragment too |
//! | changes anything else | runs static |

use std::any::Any;
use std::cell::RefCell;

use datafusion::physical_expr::Distribution;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::displayable;

use crate::plan::is_wrapper;
use crate::plan::prelude::*;
use crate::rules::optimizer::{Rule, finished_before_wrappers, static_plan};

/// Declares that a physical rule of yours is right on any part of a plan, and not only on the whole.
///
/// Without this, a query runs static if the rule changes anything beneath its root. With it, the rule
/// also runs on each stage and on the final plan, whose leaves may be earlier stages.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::execution::SessionStateBuilder;
/// # use datafusion::physical_optimizer::ensure_coop::EnsureCooperative as YourRule;
/// use datafusion_aqe::{AdaptiveExt, FragmentRule};
/// let state = SessionStateBuilder::new_with_default_features()
///     .with_physical_optimizer_rule(Arc::new(FragmentRule::new(Arc::new(YourRule::new()))))
///     .with_adaptive_execution()
///     .build();
/// ```
#[derive(Debug)]
pub struct FragmentRule(Rule);

impl FragmentRule {
    /// It has the name of `rule`, and does what that does.
    pub fn new(rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>) -> Self {
        Self(rule)
    }
}

impl PhysicalOptimizerRule for FragmentRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.0.optimize(plan, config)
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        self.0.optimize_with_context(plan, context)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

static DATAFUSIONS: LazyLock<Vec<Rule>> = LazyLock::new(|| PhysicalOptimizer::new().rules);

fn as_any(rule: &Rule) -> &dyn Any {
    &**rule
}

pub(super) fn is_datafusions(rule: &Rule) -> bool {
    DATAFUSIONS.iter().any(|own| as_any(own).type_id() == as_any(rule).type_id())
}

/// A rule for tracing may wrap each of DataFusion's under its name.
fn suits_fragments(rule: &Rule) -> bool {
    as_any(rule).is::<FragmentRule>() || DATAFUSIONS.iter().any(|own| own.name() == rule.name())
}

/// The static plan, and what the host's rules did to it.
pub(super) struct Inspection {
    pub plan: Plan,
    /// How many partitions DataFusion's rules gave it.
    pub partitions: usize,
    pub fragment_rules: Vec<Rule>,
    /// In the order that they were made.
    pub roots: Vec<Root>,
    /// The first rule whose change only the static plan has.
    pub unkept: Option<String>,
}

/// Operators that the host has put above a plan.
pub(super) struct Root {
    pub rule: String,
    pub before: Plan,
    pub after: Plan,
}

impl Inspection {
    /// `finish` makes the changes that wrappers would stand in the way of.
    pub fn of(
        rules: &[Rule],
        raw: Plan,
        context: &dyn PhysicalOptimizerContext,
        finish: &dyn Fn(Plan) -> Result<Plan>,
    ) -> Result<Self> {
        let steps = RefCell::new(Vec::new());
        let plan = static_plan(rules, raw, context, &|place, before, context| {
            let after =
                finished_before_wrappers(&rules[place], Arc::clone(&before), context, finish)?;
            let mut steps = steps.borrow_mut();
            // The rules may be run a second time.
            steps.truncate(place);
            steps.push((before, Arc::clone(&after)));
            Ok(after)
        })?;
        let partitions = plan.output_partitioning().partition_count();
        let mut found =
            Self { plan, partitions, fragment_rules: Vec::new(), roots: Vec::new(), unkept: None };
        for (place, (before, after)) in steps.into_inner().into_iter().enumerate() {
            let (rule, later) = (&rules[place], &rules[place + 1..]);
            let name = rule.name().to_owned();
            if suits_fragments(rule) {
                found.fragment_rules.push(Arc::clone(rule));
            } else if Arc::ptr_eq(&before, &after) {
            } else if above(&after, &before).is_some() && !later.iter().any(is_datafusions) {
                if found.roots.is_empty() {
                    found.partitions = before.output_partitioning().partition_count();
                }
                found.roots.push(Root { rule: name, before, after });
            } else if wraps_each_operator(&before, &after) {
                found.fragment_rules.push(Arc::clone(rule));
            } else {
                found.unkept.get_or_insert(name);
            }
        }
        Ok(found)
    }
}

fn wraps_each_operator(before: &Plan, after: &Plan) -> bool {
    let text = |plan: &Plan| displayable(plan.as_ref()).indent(true).to_string();
    nodes(after).all(is_wrapper) && text(before) == text(after)
}

/// The operators of `whole` above `part`, root first, if each has one input.
fn above<'a>(whole: &'a Plan, part: &Plan) -> Option<Vec<&'a Plan>> {
    let mut chain = std::iter::successors(Some(whole), |node| only_child(node)).collect_vec();
    chain.truncate(chain.iter().position(|node| Arc::ptr_eq(node, part))?);
    Some(chain)
}

impl Root {
    /// The same operators above `ours`. `None` if they could tell it from the plan that they had.
    pub fn over(&self, ours: Plan) -> Result<Option<Plan>> {
        let count = |plan: &Plan| plan.output_partitioning().partition_count();
        let takes_any_rows = |node: &&Plan| {
            let layouts = node.input_distribution_requirements().into_per_child();
            node.required_input_ordering().iter().all(Option::is_none)
                && layouts.iter().all(|it| {
                    matches!(
                        it,
                        Distribution::UnspecifiedDistribution | Distribution::SinglePartition
                    )
                })
        };
        let chain = above(&self.after, &self.before).filter(|chain| {
            count(&ours) == count(&self.before) && chain.last().is_none_or(takes_any_rows)
        });
        chain
            .map(|it| it.iter().rev().try_fold(ours, |rows, node| with_child(node, rows)))
            .transpose()
    }
}
