//! The physical optimizer rule that puts an [`AdaptiveExec`] over a raw plan.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::repartition::RepartitionExec;
use itertools::Itertools;

use super::outer::{adaptable_parts, with_part};
use super::sink::Write;
use super::tables::Scans;
use crate::backend;
use crate::config::AdaptiveOptions;
use crate::exec::{AdaptiveExec, PlanningTime, Query, Statement, WholeExec};
use crate::plan::table_scan::TableScanExec;
use crate::plan::{Plan, nodes, with_child};
use crate::report::StaticReason;
use crate::rules::eligibility;
use crate::rules::estimator::estimate;
use crate::rules::optimizer::{FragmentOptimizer, Rule};
use crate::write;

/// Adaptive execution as a physical optimizer rule, for those who assemble their own list of rules.
/// [`AdaptiveExt`](crate::AdaptiveExt) is the usual way.
///
/// It takes the place of the whole list, which it applies to each part of a plan just before that
/// part runs. Each rule then sees that part as a whole plan.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::execution::SessionStateBuilder;
/// # use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
/// # use datafusion::prelude::SessionConfig;
/// # use datafusion_aqe::{AdaptiveOptions, AdaptiveRule};
/// let rule = AdaptiveRule::new(PhysicalOptimizer::new().rules);
/// let state = SessionStateBuilder::new_with_default_features()
///     .with_config(SessionConfig::new().with_option_extension(AdaptiveOptions::default()))
///     .with_physical_optimizer_rules(vec![Arc::new(rule)])
///     .build();
/// ```
#[derive(Debug)]
pub struct AdaptiveRule {
    rules: Arc<[Rule]>,
    /// The plan will be printed and never run.
    is_explaining: bool,
    is_copy: bool,
    /// `None` if the pool is unbounded, or unknown.
    pool_size: Option<usize>,
    scans: Arc<Scans>,
    /// When its planning began, if it serves one statement.
    started: Option<Instant>,
}

/// A raw statement, and the part of it that is to be adapted.
struct Chosen {
    whole: Plan,
    part: Plan,
}

impl AdaptiveRule {
    /// Stands for `rules`, in their order.
    pub fn new(rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) -> Self {
        let (rules, scans) = (rules.into(), Arc::default());
        Self { rules, is_explaining: false, is_copy: false, pool_size: None, scans, started: None }
    }

    /// Tells it what the physical plan does not show.
    pub(super) fn for_statement(
        self,
        statement: &LogicalPlan,
        pool_size: Option<usize>,
        scans: Arc<Scans>,
    ) -> Self {
        let explained = match statement {
            LogicalPlan::Explain(explain) => &explain.plan,
            LogicalPlan::Analyze(analyze) => &analyze.input,
            other => other,
        };
        Self {
            is_explaining: matches!(statement, LogicalPlan::Explain(_)),
            is_copy: matches!(explained, LogicalPlan::Copy(_)),
            pool_size,
            scans,
            started: Some(Instant::now()),
            ..self
        }
    }

    fn choose(
        &self,
        raw: &Plan,
        context: &dyn PhysicalOptimizerContext,
        options: &AdaptiveOptions,
    ) -> Result<Result<Chosen, StaticReason>> {
        if let Err(reason) = eligibility::check_reach(raw, options) {
            return Ok(Err(reason));
        }
        let capabilities = backend::capabilities(options);
        let closed = match capabilities.tasks_share_memory {
            true => self.scans.close(Arc::clone(raw))?,
            false => Arc::clone(raw),
        };
        let own_limit = Some(options.query_memory_limit.bytes()).filter(|bytes| *bytes > 0);
        let pool_size = self.pool_size.into_iter().chain(own_limit).min();
        // A sink stays outside, so that it runs exactly once whatever happens beneath it.
        let (whole, query) = match Write::of(&closed, self.is_copy) {
            Some(Write { sink, query }) => (with_child(&sink, Arc::clone(&query))?, query),
            None => (Arc::clone(&closed), closed),
        };
        let check = |part: &Plan| {
            let config = context.config_options();
            eligibility::check(part, config, options, capabilities, pool_size)
                .map(|()| Arc::clone(part))
        };
        let (parts, reasons): (Vec<_>, Vec<_>) =
            adaptable_parts(&query, &self.scans).into_iter().map(check).partition_result();
        let most_work = |a: &Plan, b: &Plan| estimate(a).work.total_cmp(&estimate(b).work);
        let Some(part) = parts.into_iter().max_by(most_work) else {
            return Ok(Err(reasons.first().copied().unwrap_or(StaticReason::NothingToGain)));
        };
        if nodes(raw).any(|node| node.is::<RepartitionExec>()) {
            let stock = FragmentOptimizer::apply(&self.rules, Arc::clone(raw), context)?;
            if keeps_users_repartition(raw, &stock) {
                return Ok(Err(StaticReason::UserRepartition));
            }
        }
        Ok(Ok(Chosen { whole, part }))
    }

    fn adapt(
        &self,
        raw: Plan,
        chosen: Chosen,
        context: &dyn PhysicalOptimizerContext,
        started: Instant,
    ) -> Result<Plan> {
        let Chosen { whole, part } = chosen;
        let capabilities = backend::capabilities(&AdaptiveOptions::of(context.config_options()));
        let tables = Arc::new(self.scans.names());
        let optimizer = Arc::new(FragmentOptimizer::new(
            Arc::clone(&self.rules),
            context,
            capabilities,
            tables,
        ));
        let statement =
            Arc::new(Statement::adapted(Query { raw, optimizer: Arc::clone(&optimizer) }));
        let exec =
            AdaptiveExec::new(Query { raw: Arc::clone(&part), optimizer }, Arc::clone(&statement));
        let mut plan: Plan =
            Arc::new(if self.is_explaining { exec.showing_initial_plan()? } else { exec });
        if !Arc::ptr_eq(&whole, &part) {
            let outer = TableScanExec::open_all(with_part(&whole, &part, &mut Some(plan))?)?;
            plan = FragmentOptimizer::apply(&self.rules, outer, context)?;
            if !self.is_explaining {
                plan = WholeExec::over(plan, &statement);
            }
        }
        statement.planned(self.time_since(started));
        Ok(plan)
    }

    /// It stays DataFusion's own unless it is listened to, has a limit, or writes files that we size.
    fn leave_static(
        &self,
        stock: Plan,
        reason: StaticReason,
        options: AdaptiveOptions,
        started: Instant,
    ) -> Plan {
        let may_write = matches!(reason, StaticReason::NothingToGain | StaticReason::Small);
        let sizes_files = may_write && write::can_size_files(&stock, &options);
        let is_wrapped =
            sizes_files || options.is_watched() || options.query_memory_limit.bytes() > 0;
        if !is_wrapped || self.is_explaining {
            return stock;
        }
        let reason = Some(reason).filter(|_| !sizes_files);
        let statement =
            Arc::new(Statement::stock(Arc::clone(&stock), reason, options, self.scans.names()));
        statement.planned(self.time_since(started));
        WholeExec::over(stock, &statement)
    }

    fn time_since(&self, started: Instant) -> PlanningTime {
        PlanningTime { all: started.elapsed(), listing: self.scans.listing() }
    }
}

impl PhysicalOptimizerRule for AdaptiveRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.optimize_with_context(plan, &ConfigOnlyContext::new(config))
    }

    fn optimize_with_context(
        &self,
        raw: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        let options = AdaptiveOptions::of(context.config_options());
        let started = options.explained_since.or(self.started).unwrap_or_else(Instant::now);
        match self.choose(&raw, context, &options)? {
            Ok(chosen) => self.adapt(raw, chosen, context, started),
            Err(reason) => {
                let stock = FragmentOptimizer::apply(&self.rules, raw, context)?;
                Ok(self.leave_static(stock, reason, options, started))
            }
        }
    }

    fn name(&self) -> &str {
        "adaptive_execution"
    }

    /// The rules that it stands for are each checked as they ask to be.
    fn schema_check(&self) -> bool {
        false
    }
}

/// DataFusion's rules strip a repartition that nothing needs, but a user's own list may not.
fn keeps_users_repartition(raw: &Plan, stock: &Plan) -> bool {
    let partitionings = |plan| {
        let repartitions = nodes(plan).filter_map(|node| node.downcast_ref::<RepartitionExec>());
        repartitions.map(|repartition| repartition.partitioning().to_string())
    };
    partitionings(raw).any(|asked| partitionings(stock).any(|kept| kept == asked))
}
