//! Turns a raw plan into one that can run, with the session's own rules.

use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::execution_plan::InvariantLevel;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;

use super::Capabilities;
use super::contracts::{check_invariants, check_schema};
use super::scan::skipping::has_many_small_files;
use crate::compat::nested_loop_spill::keep_joins_in_memory;
use crate::compat::stale_state::fresh;
use crate::compat::{self, interleave};
use crate::operators::{FenceExec, IndexJoinExec};
use crate::plan::names::TableNames;
use crate::plan::source::is_remote;
use crate::plan::{is_wrapper, replace_nodes};
use crate::rules::prelude::*;
use crate::stats::keys::KeyValues;

pub(crate) type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Applies the rule at this place in a list.
pub(crate) type Apply<'a> = &'a dyn Fn(usize, Plan, &dyn PhysicalOptimizerContext) -> Result<Plan>;

struct Context<'a> {
    config: &'a ConfigOptions,
    registry: Option<&'a StatisticsRegistry>,
}

impl PhysicalOptimizerContext for Context<'_> {
    fn config_options(&self) -> &ConfigOptions {
        self.config
    }

    fn statistics_registry(&self) -> Option<&StatisticsRegistry> {
        self.registry
    }
}

/// What DataFusion's planner does with a list of rules.
pub(crate) fn run_rules(
    rules: &[Rule],
    plan: Plan,
    context: &dyn PhysicalOptimizerContext,
    apply: Apply,
) -> Result<Plan> {
    let apply_one = |plan: Plan, place: usize, rule: &Rule| -> Result<Plan> {
        let schema = plan.schema();
        let plan = apply(place, plan, context)?;
        if rule.schema_check() {
            check_schema(&schema, &plan.schema())?;
        }
        if cfg!(debug_assertions) {
            check_invariants(&plan, InvariantLevel::Always)?;
        }
        Ok(plan)
    };
    check_invariants(&plan, InvariantLevel::Always)?;
    let optimized = rules.iter().enumerate().try_fold(plan, |plan, (place, rule)| {
        apply_one(plan, place, rule).map_err(|error| error.context(rule.name()))
    })?;
    check_invariants(&optimized, InvariantLevel::Executable)?;
    Ok(optimized)
}

/// The same, kept clear of DataFusion's faults.
fn run_guarded(
    rules: &[Rule],
    raw: Plan,
    mut config: ConfigOptions,
    registry: Option<&StatisticsRegistry>,
    apply: Apply,
) -> Result<Plan> {
    let raw = compat::before_rules(raw, &mut config)?;
    interleave::optimized(raw, &mut config, |raw, config| {
        run_rules(rules, raw, &Context { config, registry }, apply)
    })
}

/// DataFusion's own plan, with its faults mended.
pub(crate) fn static_plan(
    rules: &[Rule],
    raw: Plan,
    context: &dyn PhysicalOptimizerContext,
    apply: Apply,
) -> Result<Plan> {
    let (config, registry) = (context.config_options().clone(), context.statistics_registry());
    let plan = replace_nodes(run_guarded(rules, raw, config, registry, apply)?, |node| {
        let is_spent = bare::<FenceExec>(node).is_some_and(|fence| !fence.hides_order());
        Ok(only_child(node).filter(|_| is_spent).cloned())
    })?;
    compat::after_rules(keep_joins_in_memory(plan)?)
}

/// A rule that wraps each node, as one for tracing does, hides them from the last mends. So it is
/// applied again, to the plan that `finish` makes.
pub(crate) fn finished_before_wrappers(
    rule: &Rule,
    plan: Plan,
    context: &dyn PhysicalOptimizerContext,
    finish: impl FnOnce(Plan) -> Result<Plan>,
) -> Result<Plan> {
    let changed = rule.optimize_with_context(Arc::clone(&plan), context)?;
    if is_wrapper(&plan) || !is_wrapper(&changed) {
        return Ok(changed);
    }
    let finished = finish(Arc::clone(&plan))?;
    match Arc::ptr_eq(&finished, &plan) {
        true => Ok(changed),
        false => rule.optimize_with_context(finished, context),
    }
}

/// DataFusion prepares a join's filter anew for each file, which takes longer than reading a small
/// one. If every hashed side has been stored, its keys have already ruled out what files they can.
fn would_test_small_files_again(fragment: &Plan) -> bool {
    let joins = || nodes(fragment).filter_map(|node| node.downcast_ref::<HashJoinExec>());
    let mut scans = joins().flat_map(|join| nodes(join.right())).filter_map(as_file_scan);
    let has_had_bounds = |join: &HashJoinExec| {
        let [(key, _)] = join.on() else { return false };
        key.data_type(&join.left().schema()).is_ok_and(|it| KeyValues::can_bound(&it))
            && nodes(join.left()).all(|node| as_file_scan(node).is_none())
    };
    joins().all(has_had_bounds) && scans.any(|scan| has_many_small_files(scan) && !is_remote(scan))
}

/// What planning had, kept for while the query runs: a `TaskContext` has no rules.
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

    pub fn options(&self) -> AdaptiveOptions {
        AdaptiveOptions::of(&self.config)
    }

    /// With the last mends. A cluster's tasks make those once they are decoded.
    pub(super) fn finish(&self, plan: Plan) -> Result<Plan> {
        if self.capabilities.tasks_share_memory { compat::after_rules(plan) } else { Ok(plan) }
    }

    fn applying(&self) -> impl Fn(usize, Plan, &dyn PhysicalOptimizerContext) -> Result<Plan> {
        |place, plan, context| {
            finished_before_wrappers(&self.rules[place], plan, context, |it| self.finish(it))
        }
    }

    /// The plan that would run if `raw` were left static.
    pub fn stock(&self, raw: &Plan) -> Result<Plan> {
        let raw = fresh(TableScanExec::open_all(Arc::clone(raw))?)?;
        static_plan(&self.rules, raw, self, &self.applying())
    }

    /// The part of a statement that lies above its `AdaptiveExec`.
    pub fn outer(&self, raw: Plan, finish: &dyn Fn(Plan) -> Result<Plan>) -> Result<Plan> {
        static_plan(&self.rules, TableScanExec::open_all(raw)?, self, &|place, plan, context| {
            finished_before_wrappers(&self.rules[place], plan, context, finish)
        })
    }

    /// A fragment whose joins are decided, in `partitions` partitions.
    pub fn fragment(&self, raw: Plan, partitions: usize) -> Result<Plan> {
        let mut config = self.config.clone();
        config.execution.target_partitions = partitions;
        // Or DataFusion's estimates would swap our sides back.
        config.optimizer.join_reordering = false;

        if !self.capabilities.tasks_share_memory {
            let optimizer = &mut config.optimizer;
            // A task runs one partition. These would wait for the others, or exchange with them.
            optimizer.enable_join_dynamic_filter_pushdown = false;
            optimizer.enable_aggregate_dynamic_filter_pushdown = false;
            optimizer.enable_topk_dynamic_filter_pushdown = false;
            optimizer.enable_round_robin_repartition = false;
            optimizer.repartition_file_scans = false;
        }
        let raw = fresh(TableScanExec::open_all(raw)?)?;
        if self.options().enable_runtime_filters && would_test_small_files_again(&raw) {
            config.optimizer.enable_join_dynamic_filter_pushdown = false;
        }
        let optimized =
            run_guarded(&self.rules, raw, config, self.registry.as_ref(), &self.applying())?;
        keep_joins_in_memory(IndexJoinExec::put_into(optimized)?)
    }
}
