//! The physical optimizer rule that puts an [`AdaptiveExec`] over a raw plan.

use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::host::{Inspection, is_datafusions};
use super::outer::{adaptable_parts, with_part};
use super::partitions;
use super::sink::{Target, Write, with_sink_at_root};
use super::tables::Scans;
use crate::backend::capabilities;
use crate::compat::{after_rules, mend_statement};
use crate::config::AdaptiveOptions;
use crate::exec::{AdaptiveExec, Cause, PlanningTime, Query, Statement, WholeExec};
use crate::memory::size_of_pool;
use crate::plan::prelude::*;
use crate::report::StaticReason;
use crate::rules::eligibility;
use crate::rules::estimator::estimate;
use crate::rules::optimizer::{FragmentOptimizer, Rule, run_rules};
use crate::write::{can_size_files, with_careful_inner_sinks, with_careful_sinks, writes_files};

/// Adaptive execution as a physical optimizer rule, for those who assemble their own list of rules.
/// [`AdaptiveExt`](crate::AdaptiveExt) is the usual way.
///
/// It takes the place of the whole list. It applies DataFusion's rules to each part of a plan just
/// before that part runs, and [yours](crate::FragmentRule) once. Install the extension as well, since a
/// physical rule comes too late to mend the faults in DataFusion's logical ones.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::execution::SessionStateBuilder;
/// # use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
/// # use datafusion_aqe::{AdaptiveExt, AdaptiveRule};
/// let rule = AdaptiveRule::new(PhysicalOptimizer::new().rules);
/// let state = SessionStateBuilder::new_with_default_features()
///     .with_physical_optimizer_rules(vec![Arc::new(rule)])
///     .with_adaptive_execution()
///     .build();
/// ```
pub struct AdaptiveRule {
    rules: Arc<[Rule]>,
    /// The plan will be printed and never run.
    is_explaining: bool,
    target: Target,
    /// `None` if the pool is unbounded, or unknown.
    pool_size: Option<usize>,
    footers: Option<Arc<FileMetadataCache>>,
    scans: Arc<Scans>,
    /// When its planning began, if it serves one statement.
    started: Option<Instant>,
    /// With this, it gives the host's planner the static plan, and leaves the adapted one here.
    offers: Option<Arc<LastOffer>>,
}

/// Any before it are of subplans.
pub(super) type LastOffer = Mutex<Option<Offer>>;

pub(super) struct Offer {
    pub shown: Plan,
    /// `None` if the query is to run static anyway.
    pub adapted: Option<Plan>,
}

/// A raw statement, and the part of it that is to be adapted.
struct Chosen {
    whole: Plan,
    part: Plan,
}

impl AdaptiveRule {
    /// Stands for `rules`, in their order.
    pub fn new(rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) -> Self {
        Self {
            rules: rules.into(),
            is_explaining: false,
            target: Target::default(),
            pool_size: None,
            footers: None,
            scans: Arc::default(),
            started: None,
            offers: None,
        }
    }

    /// Tells it what the physical plan does not show.
    pub(super) fn for_statement(
        self,
        statement: &LogicalPlan,
        runtime: &RuntimeEnv,
        scans: Arc<Scans>,
        offers: Option<Arc<LastOffer>>,
    ) -> Self {
        Self {
            is_explaining: matches!(statement, LogicalPlan::Explain(_)),
            target: Target::of(statement),
            pool_size: size_of_pool(&*runtime.memory_pool),
            footers: Some(runtime.cache_manager.get_file_metadata_cache()),
            scans,
            started: Some(Instant::now()),
            offers,
            ..self
        }
    }

    fn choose(
        &self,
        raw: &Plan,
        config: &ConfigOptions,
        options: &AdaptiveOptions,
    ) -> Result<Result<Chosen, StaticReason>> {
        if let Err(reason) = eligibility::check_reach(raw, options) {
            return Ok(Err(reason));
        }
        let capabilities = capabilities(options);
        let own_limit = Some(options.query_memory_limit.bytes()).filter(|bytes| *bytes > 0);
        let pool_size = self.pool_size.into_iter().chain(own_limit).min();
        // A sink stays outside, so that it runs exactly once whatever happens beneath it.
        let (whole, query) = match Write::of(raw, self.target.is_copy) {
            Some(Write { sink, query }) => (with_child(&sink, Arc::clone(&query))?, query),
            None => (Arc::clone(raw), Arc::clone(raw)),
        };
        let is_sent = !capabilities.tasks_share_memory && can_size_files(&whole, options);
        let check = |part: &Plan| {
            let footers = self.footers.as_ref();
            let makes_rows = || nodes(part).any(|it| it.is::<LazyMemoryExec>());
            match eligibility::check(part, config, options, capabilities, pool_size, footers) {
                // A cluster's tasks can write the rows that they make.
                Err(StaticReason::NothingToGain) if is_sent && makes_rows() => Ok(Arc::clone(part)),
                checked => checked.map(|()| Arc::clone(part)),
            }
        };
        let (parts, reasons): (Vec<_>, Vec<_>) =
            adaptable_parts(&query, &self.scans).into_iter().map(check).partition_result();
        let most_work = |a: &Plan, b: &Plan| estimate(a).work.total_cmp(&estimate(b).work);
        let part = parts.into_iter().max_by(most_work);
        Ok(part
            .map(|part| Chosen { whole, part })
            .ok_or_else(|| reasons.first().copied().unwrap_or(StaticReason::NothingToGain)))
    }

    /// `inspected` is there if the host has rules of its own.
    fn adapt(
        &self,
        raw: &Plan,
        chosen: Chosen,
        inspected: Option<&Inspection>,
        context: &dyn PhysicalOptimizerContext,
        started: Instant,
    ) -> Result<Result<Plan, Cause>> {
        let Chosen { whole, part } = chosen;
        if let Some(rule) = inspected.and_then(|it| it.unkept.clone()) {
            return Ok(Err(Cause::of_rule(rule)));
        }
        if inspected.is_some_and(|it| keeps_users_repartition(raw, &it.plan)) {
            return Ok(Err(StaticReason::UserRepartition.into()));
        }
        let rules =
            inspected.map_or(Arc::clone(&self.rules), |it| it.fragment_rules.clone().into());
        let capabilities = capabilities(&AdaptiveOptions::of(context.config_options()));
        let tables = Arc::new(self.scans.names());
        let optimizer = Arc::new(FragmentOptimizer::new(rules, context, capabilities, tables));
        let is_all = Arc::ptr_eq(&whole, &part);
        let partitions = match inspected {
            _ if !is_all => 1,
            Some(inspected) => inspected.partitions,
            None => partitions::of_stock(
                &self.rules,
                &TableScanExec::open_all(Arc::clone(raw))?,
                context,
            ),
        };
        let all = Query { raw: Arc::clone(raw), optimizer: Arc::clone(&optimizer) };
        let statement = Arc::new(Statement::adapted(all, self.target.partition_by.clone()));
        let query = Query { raw: Arc::clone(&part), optimizer: Arc::clone(&optimizer) };
        let exec = AdaptiveExec::new(query, Arc::clone(&statement), partitions);
        let mut plan: Plan =
            Arc::new(if self.is_explaining { exec.showing_initial_plan()? } else { exec });
        let whole_of =
            |plan| if self.is_explaining { plan } else { WholeExec::over(plan, &statement) };
        if !is_all {
            let outer = with_part(&whole, &part, &mut Some(plan))?;
            let outer = optimizer.outer(outer, &|plan| self.finish(plan))?;
            plan = whole_of(with_careful_inner_sinks(outer, &self.target.partition_by)?);
        }
        let roots = inspected.map_or(&[][..], |it| &it.roots);
        for root in roots {
            let Some(taller) = root.over(plan)? else {
                return Ok(Err(Cause::of_rule(root.rule.clone())));
            };
            plan = taller;
        }
        statement.planned(self.time_since(started));
        Ok(Ok(if is_all && !roots.is_empty() { whole_of(plan) } else { plan }))
    }

    /// It has no root of ours unless there is something to report, to limit or to write.
    fn leave_static(
        &self,
        stock: Plan,
        cause: Cause,
        options: AdaptiveOptions,
        started: Instant,
    ) -> Result<Plan> {
        let is_guarded = cause.guards_writes();
        let stock = match is_guarded {
            true => with_careful_inner_sinks(stock, &self.target.partition_by)?,
            false => stock,
        };
        let may_spill =
            || self.pool_size.is_some() && nodes(&stock).any(|it| it.is::<RepartitionExec>());
        let is_wrapped = is_guarded && (writes_files(&stock) || may_spill())
            || cause.host_code.is_some()
            // The cache makes room only for a query's own view of the pool.
            || self.pool_size.is_some() && options.column_cache_size.bytes() > 0
            || options.is_watched()
            || options.query_memory_limit.bytes() > 0;
        if !is_wrapped || self.is_explaining {
            return Ok(stock);
        }
        let may_size = matches!(cause.reason, StaticReason::NothingToGain | StaticReason::Small);
        let cause = Some(cause).filter(|_| !(may_size && can_size_files(&stock, &options)));
        let mut statement =
            Statement::stock(Arc::clone(&stock), cause, options, self.scans.names());
        statement.partition_by.clone_from(&self.target.partition_by);
        statement.planned(self.time_since(started));
        Ok(WholeExec::over(stock, &Arc::new(statement)))
    }

    fn time_since(&self, started: Instant) -> PlanningTime {
        PlanningTime { all: started.elapsed(), listing: self.scans.listing() }
    }

    fn inspect(&self, raw: &Plan, context: &dyn PhysicalOptimizerContext) -> Result<Inspection> {
        let raw = TableScanExec::open_all(Arc::clone(raw))?;
        Inspection::of(&self.rules, raw, context, &|plan| self.finish(plan))
    }

    /// What a plan needs before a rule wraps its operators.
    fn finish(&self, plan: Plan) -> Result<Plan> {
        with_careful_sinks(after_rules(plan)?, &self.target.partition_by)
    }
}

impl std::fmt::Debug for AdaptiveRule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("AdaptiveRule").field("rules", &self.rules).finish_non_exhaustive()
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
        if !options.enabled {
            let stock = run_rules(&self.rules, raw, context, &|place, plan, context| {
                self.rules[place].optimize_with_context(plan, context)
            })?;
            return self.leave_static(stock, StaticReason::Disabled.into(), options, started);
        }
        let raw = match capabilities(&options).tasks_share_memory {
            true => self.scans.close(raw)?,
            false => raw,
        };
        let raw = mend_statement(with_sink_at_root(raw)?, self.footers.as_deref())?;
        let needs_static_plan = self.offers.is_some()
            || !self.rules.iter().all(is_datafusions)
            || nodes(&raw).any(|node| node.is::<RepartitionExec>());
        let inspected = needs_static_plan.then(|| self.inspect(&raw, context)).transpose()?;
        let adapted = match self.choose(&raw, context.config_options(), &options)? {
            Ok(chosen) => self.adapt(&raw, chosen, inspected.as_ref(), context, started)?,
            Err(reason) => Err(reason.into()),
        };
        let stock = || inspected.map_or_else(|| self.inspect(&raw, context), Ok).map(|it| it.plan);
        let (shown, adapted) = match adapted {
            Err(cause) => (self.leave_static(stock()?, cause, options, started)?, None),
            Ok(adapted) if self.offers.is_none() || self.is_explaining => (adapted, None),
            Ok(adapted) => (stock()?, Some(adapted)),
        };
        if let Some(offers) = &self.offers {
            *offers.lock() = Some(Offer { shown: Arc::clone(&shown), adapted });
        }
        Ok(shown)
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
