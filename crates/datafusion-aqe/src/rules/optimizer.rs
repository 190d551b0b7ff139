//! Turns a raw plan into one that can run, with the session's own rules.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::execution_plan::InvariantLevel;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;
use datafusion::physical_plan::union::UnionExec;

use super::Capabilities;
use super::contracts::{check_invariants, check_schema};
use crate::compat::guard;
use crate::compat::nested_loop_spill::keep_joins_in_memory;
use crate::compat::stale_state::fresh;
use crate::config::AdaptiveOptions;
use crate::operators::IndexJoinExec;
use crate::plan::names::TableNames;
use crate::plan::table_scan::TableScanExec;
use crate::plan::{Plan, nodes};

pub(crate) type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// What planning had, kept for while the query runs: a `TaskContext` has no rules.
#[derive(Clone)]
pub(crate) struct FragmentOptimizer {
    rules: Arc<[Rule]>,
    config: ConfigOptions,
    registry: Option<StatisticsRegistry>,
    pub capabilities: Capabilities,
    pub tables: Arc<TableNames>,
}

impl PhysicalOptimizerContext for FragmentOptimizer {
    fn config_options(&self) -> &ConfigOptions {
        &self.config
    }

    fn statistics_registry(&self) -> Option<&StatisticsRegistry> {
        self.registry.as_ref()
    }
}

impl FragmentOptimizer {
    pub fn new(
        rules: Arc<[Rule]>,
        context: &dyn PhysicalOptimizerContext,
        capabilities: Capabilities,
        tables: Arc<TableNames>,
    ) -> Self {
        Self {
            tables,
            rules,
            capabilities,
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
        let optimized = rules.iter().try_fold(plan, |plan, rule| {
            apply_one(plan, rule).map_err(|error| error.context(rule.name()))
        })?;
        check_invariants(&optimized, InvariantLevel::Executable)?;
        Ok(optimized)
    }

    pub fn options(&self) -> AdaptiveOptions {
        AdaptiveOptions::of(&self.config)
    }

    /// The plan that DataFusion would run without us.
    pub fn stock(&self, raw: &Plan) -> Result<Plan> {
        Self::apply(&self.rules, fresh(TableScanExec::open_all(Arc::clone(raw))?)?, self)
    }

    /// A fragment whose joins are decided, in `partitions` partitions.
    pub fn fragment(&self, raw: Plan, partitions: usize) -> Result<Plan> {
        let mut context = self.clone();
        context.config.execution.target_partitions = partitions;
        // Or DataFusion's estimates would swap our sides back.
        context.config.optimizer.join_reordering = false;

        if !self.capabilities.tasks_share_memory {
            let optimizer = &mut context.config.optimizer;
            // A task runs one partition. These would wait for the others, or exchange with them.
            optimizer.enable_join_dynamic_filter_pushdown = false;
            optimizer.enable_aggregate_dynamic_filter_pushdown = false;
            optimizer.enable_topk_dynamic_filter_pushdown = false;
            optimizer.enable_round_robin_repartition = false;
            optimizer.repartition_file_scans = false;
        }
        let raw =
            guard::guarded(&fresh(TableScanExec::open_all(raw)?)?, &mut context.config.optimizer)?;
        let optimized = Self::apply(&self.rules, Arc::clone(&raw), &context).or_else(|error| {
            if !nodes(&raw).any(|node| node.is::<UnionExec>()) {
                return Err(error);
            }
            // The rules may interleave a union, then repartition a branch and fail on their own work.
            context.config.optimizer.prefer_existing_union = true;
            Self::apply(&self.rules, raw, &context)
        })?;
        keep_joins_in_memory(IndexJoinExec::put_into(optimized)?)
    }
}
