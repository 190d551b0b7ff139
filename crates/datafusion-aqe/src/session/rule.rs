//! The physical optimizer rule that puts an [`AdaptiveExec`] over a raw plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::repartition::RepartitionExec;

use super::explain::static_report;
use super::sink::Write;
use crate::backend;
use crate::config::AdaptiveOptions;
use crate::exec::AdaptiveExec;
use crate::plan::{Plan, nodes, with_child};
use crate::report::{QueryEvent, StaticReason};
use crate::rules::eligibility;
use crate::rules::optimizer::{FragmentOptimizer, Rule};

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
}

impl AdaptiveRule {
    /// Stands for `rules`, in their order.
    pub fn new(rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) -> Self {
        Self { rules: rules.into(), is_explaining: false, is_copy: false, pool_size: None }
    }

    /// Tells it what the physical plan does not show.
    pub(super) fn for_statement(self, statement: &LogicalPlan, pool: &dyn MemoryPool) -> Self {
        let explained = match statement {
            LogicalPlan::Explain(explain) => &explain.plan,
            LogicalPlan::Analyze(analyze) => &analyze.input,
            other => other,
        };
        Self {
            is_explaining: matches!(statement, LogicalPlan::Explain(_)),
            is_copy: matches!(explained, LogicalPlan::Copy(_)),
            pool_size: match pool.memory_limit() {
                MemoryLimit::Finite(size) => Some(size),
                _ => None,
            },
            ..self
        }
    }

    fn adapt(&self, raw: Plan, optimizer: FragmentOptimizer) -> Result<Plan> {
        let exec = AdaptiveExec::new(raw, optimizer);
        Ok(Arc::new(if self.is_explaining { exec.showing_initial_plan()? } else { exec }))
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
        let left_static = |stock: Plan, reason| {
            if let Some(listener) = options.listener().filter(|_| !self.is_explaining) {
                let report = static_report(&stock, &options, reason);
                listener.on_event(&report.id, QueryEvent::Ended(&report));
            }
            stock
        };
        let capabilities = backend::capabilities(&options);
        if let Err(reason) = eligibility::check(
            &raw,
            context.config_options(),
            &options,
            capabilities,
            self.pool_size,
        ) {
            return Ok(left_static(FragmentOptimizer::apply(&self.rules, raw, context)?, reason));
        }
        if nodes(&raw).any(|node| node.is::<RepartitionExec>()) {
            let stock = FragmentOptimizer::apply(&self.rules, Arc::clone(&raw), context)?;
            if keeps_users_repartition(&raw, &stock) {
                return Ok(left_static(stock, StaticReason::UserRepartition));
            }
        }
        let optimizer = FragmentOptimizer::new(Arc::clone(&self.rules), context, capabilities);
        // A sink stays outside, so that it runs exactly once whatever happens beneath it.
        match Write::of(&raw, self.is_copy) {
            Some(Write { sink, query }) => FragmentOptimizer::apply(
                &self.rules,
                with_child(&sink, self.adapt(query, optimizer)?)?,
                context,
            ),
            None => self.adapt(raw, optimizer),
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
