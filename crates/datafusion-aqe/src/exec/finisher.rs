//! Turns a raw plan into one that can run, with the session's own rules.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::InvariantLevel;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::union::UnionExec;

use super::contracts::{check_invariants, check_schema};
use crate::AdaptiveOptions;
use crate::plan::{Plan, bare, nodes};
use crate::rules::guard;
use crate::stage::keep_joins_in_memory;

pub(crate) type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// What planning had, kept for while the query runs: a `TaskContext` has no rules.
#[derive(Clone)]
pub(crate) struct Finisher {
    rules: Arc<[Rule]>,
    config: ConfigOptions,
    registry: Option<StatisticsRegistry>,
}

impl PhysicalOptimizerContext for Finisher {
    fn config_options(&self) -> &ConfigOptions {
        &self.config
    }

    fn statistics_registry(&self) -> Option<&StatisticsRegistry> {
        self.registry.as_ref()
    }
}

impl Finisher {
    pub fn new(rules: Arc<[Rule]>, context: &dyn PhysicalOptimizerContext) -> Self {
        Self {
            rules,
            config: context.config_options().clone(),
            registry: context.statistics_registry().cloned(),
        }
    }

    pub fn apply(
        rules: &[Rule],
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        let apply_one = |plan: Plan, rule: &Rule| -> Result<Plan> {
            let schema = plan.schema();
            let plan = rule.optimize_with_context(plan, context)?;
            if rule.schema_check() {
                check_schema(&schema, &plan.schema())?;
            }
            if cfg!(debug_assertions) {
                check_invariants(&plan, InvariantLevel::Always)?;
            }
            Ok(plan)
        };
        check_invariants(&plan, InvariantLevel::Always)?;
        let finished = rules.iter().try_fold(plan, |plan, rule| {
            apply_one(plan, rule).map_err(|error| error.context(rule.name()))
        })?;
        check_invariants(&finished, InvariantLevel::Executable)?;
        Ok(finished)
    }

    pub fn options(&self) -> AdaptiveOptions {
        AdaptiveOptions::of(&self.config)
    }

    /// The plan that DataFusion would run without us.
    pub fn stock(&self, raw: &Plan) -> Result<Plan> {
        Self::apply(&self.rules, fresh(Arc::clone(raw))?, self)
    }

    /// A fragment whose joins are decided, in `partitions` partitions.
    pub fn fragment(&self, raw: Plan, partitions: usize) -> Result<Plan> {
        let mut context = self.clone();
        context.config.execution.target_partitions = partitions;
        // Or DataFusion's estimates would swap our sides back.
        context.config.optimizer.join_reordering = false;

        if self.config.extensions.get().is_some_and(AdaptiveOptions::is_on_cluster) {
            let optimizer = &mut context.config.optimizer;
            // A task runs one partition. These would wait for the others, or exchange with them.
            optimizer.enable_join_dynamic_filter_pushdown = false;
            optimizer.enable_aggregate_dynamic_filter_pushdown = false;
            optimizer.enable_topk_dynamic_filter_pushdown = false;
            optimizer.enable_round_robin_repartition = false;
            optimizer.repartition_file_scans = false;
        }
        let raw = guard::guarded(&fresh(raw)?, &mut context.config.optimizer)?;
        let finished = Self::apply(&self.rules, Arc::clone(&raw), &context).or_else(|error| {
            if !nodes(&raw).any(|node| node.is::<UnionExec>()) {
                return Err(error);
            }
            // The rules may interleave a union, then repartition a branch and fail on their own work.
            context.config.optimizer.prefer_existing_union = true;
            Self::apply(&self.rules, raw, &context)
        })?;
        keep_joins_in_memory(finished)
    }
}

/// A copy that shares no execution state with `plan`, which may be run again or kept for printing.
/// Other leaves are left alone: many cannot be rebuilt, and ours are read once.
pub(super) fn fresh(plan: Plan) -> Result<Plan> {
    let reset = plan.transform_up(|node| {
        let is_other_leaf = node.children().is_empty()
            && !node.is::<DataSourceExec>()
            && !node.is::<LazyMemoryExec>();
        // Resetting that would empty the slots that a running query reads.
        if is_other_leaf || node.is::<ScalarSubqueryExec>() {
            return Ok(Transformed::no(node));
        }
        match bare::<AggregateExec>(&node) {
            Some(aggregate) if !aggregate.dynamic_expressions_produced().is_empty() => {
                without_bounds(aggregate).map(Transformed::yes)
            }
            _ => node.reset_state().map(Transformed::yes),
        }
    })?;
    Ok(reset.data)
}

/// A `min` or `max` makes its scan skip all that cannot beat its bound, and `reset_state` keeps that
/// bound. A second run would skip the answer itself.
fn without_bounds(aggregate: &AggregateExec) -> Result<Plan> {
    let rebuilt = AggregateExec::try_new(
        *aggregate.mode(),
        aggregate.group_expr().clone(),
        aggregate.aggr_expr().to_vec(),
        aggregate.filter_expr().to_vec(),
        Arc::clone(aggregate.input()),
        aggregate.input_schema(),
    )?;
    Ok(Arc::new(rebuilt.with_limit_options(aggregate.limit_options())))
}
