//! Has the session's own planner run our rule in place of the session's list of rules.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, Session};
use datafusion::common::display::{PlanType, StringifiedPlan};
use datafusion::common::{DFSchema, Result};
use datafusion::config::TableOptions;
use datafusion::execution::TaskContext;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::ExtensionTypeRegistryRef;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;

use super::AdaptiveRule;
use super::tables::Scans;
use crate::byte_size::ByteSize;
use crate::config::AdaptiveOptions;
use crate::memory::size_for_query;
use crate::plan::{Expr, Plan};
use crate::rules::optimizer::Rule;

type Planner = Arc<dyn QueryPlanner + Send + Sync>;

#[derive(Debug)]
pub(super) struct AdaptivePlanner {
    /// `None` stands for DataFusion's default, which is private.
    inner: Option<Planner>,
}

impl AdaptivePlanner {
    pub fn wrapping(inner: Option<Planner>) -> Self {
        Self { inner }
    }

    async fn plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        match &self.inner {
            Some(inner) => inner.create_physical_plan(plan, session).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await,
        }
    }
}

#[async_trait]
impl QueryPlanner for AdaptivePlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let rules = session.physical_optimizers();
        let is_installed = rules.iter().any(|rule| (&**rule as &dyn Any).is::<AdaptiveRule>());
        let options = AdaptiveOptions::of(session.config_options());
        let has_no_limit = options.query_memory_limit.bytes() == 0;
        if is_installed || !options.enabled && !options.is_watched() && has_no_limit {
            return self.plan(plan, session).await;
        }
        let scans = Arc::new(Scans::default());
        let pool_size = size_for_query(&*session.runtime_env().memory_pool, ByteSize::new(0));
        let rule =
            AdaptiveRule::new(rules.to_vec()).for_statement(plan, pool_size, Arc::clone(&scans));
        let ours = WithOurRule { inner: session, rules: [Arc::new(rule)], table_options: None };
        let watched = scans.watch(plan, self.inner.as_ref().map(|inner| inner as _))?;
        let adapted = self.plan(&watched, &ours).await?;
        match adapted.downcast_ref::<ExplainExec>().filter(|explain| explain.verbose()) {
            Some(explain) => Ok(with_each_rule(explain, &self.plan(plan, session).await?)),
            None => Ok(adapted),
        }
    }
}

/// `EXPLAIN VERBOSE` shows the plan after each rule, and ours stands for all of `stock`'s.
fn with_each_rule(ours: &ExplainExec, stock: &Plan) -> Plan {
    let is_after_rule =
        |step: &StringifiedPlan| matches!(step.plan_type, PlanType::OptimizedPhysicalPlan { .. });
    let of_stock = stock.downcast_ref().map_or(&[][..], ExplainExec::stringified_plans);
    let mut steps = ours.stringified_plans().to_vec();
    if let Some(at) = steps.iter().position(is_after_rule) {
        steps.splice(at..at, of_stock.iter().filter(|step| is_after_rule(step)).cloned());
    }
    Arc::new(ExplainExec::new(ours.schema(), steps, true))
}

/// The session in all but its physical rules.
struct WithOurRule<'a> {
    inner: &'a dyn Session,
    rules: [Rule; 1],
    /// A copy, made only if someone asks to change them.
    table_options: Option<TableOptions>,
}

macro_rules! forward {
    ($($method:ident -> $type:ty;)*) => {
        $(fn $method(&self) -> $type {
            self.inner.$method()
        })*
    };
}

#[async_trait]
impl Session for WithOurRule<'_> {
    forward! {
        session_id -> &str;
        config -> &SessionConfig;
        catalog_list -> Arc<dyn CatalogProviderList>;
        query_planner -> Planner;
        statistics_registry -> Option<&StatisticsRegistry>;
        scalar_functions -> &HashMap<String, Arc<ScalarUDF>>;
        higher_order_functions -> &HashMap<String, Arc<HigherOrderUDF>>;
        aggregate_functions -> &HashMap<String, Arc<AggregateUDF>>;
        window_functions -> &HashMap<String, Arc<WindowUDF>>;
        extension_type_registry -> &ExtensionTypeRegistryRef;
        runtime_env -> &Arc<RuntimeEnv>;
        execution_props -> &ExecutionProps;
        task_ctx -> Arc<TaskContext>;
        // Table providers downcast it to `SessionState`.
        as_any -> &dyn Any;
    }

    fn physical_optimizers(&self) -> &[Rule] {
        &self.rules
    }

    fn optimize(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        self.inner.optimize(plan)
    }

    async fn create_physical_plan(&self, plan: &LogicalPlan) -> Result<Plan> {
        self.inner.create_physical_plan(plan).await
    }

    fn create_physical_expr(
        &self,
        expr: datafusion::prelude::Expr,
        schema: &DFSchema,
    ) -> Result<Expr> {
        self.inner.create_physical_expr(expr, schema)
    }

    fn table_options(&self) -> &TableOptions {
        self.table_options.as_ref().unwrap_or_else(|| self.inner.table_options())
    }

    fn table_options_mut(&mut self) -> &mut TableOptions {
        self.table_options.get_or_insert_with(|| self.inner.table_options().clone())
    }
}
