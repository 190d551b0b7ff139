//! Has the session's own planner run our rule in place of the session's list of rules.

use std::any::Any;
use std::borrow::Cow;
use std::sync::OnceLock;

use datafusion::catalog::{CatalogProviderList, Session};
use datafusion::common::DFSchema;
use datafusion::common::display::{PlanType, StringifiedPlan};
use datafusion::config::TableOptions;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::ExtensionTypeRegistryRef;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;

use super::host::Root;
use super::rule::{LastOffer, Offer};
use super::tables::Scans;
use super::{AdaptiveRule, rebuilt};
use crate::compat::debug_text::type_name;
use crate::compat::{partition_folders, unfiltered_changes, widened_types};
use crate::config::AdaptiveOptions;
use crate::exec::{Cause, Statement, WholeExec};
use crate::plan::names::TableNames;
use crate::plan::prelude::*;
use crate::report::StaticReason;
use crate::rules::optimizer::Rule;
use crate::write::with_careful_inner_sinks;

type Planner = Arc<dyn QueryPlanner + Send + Sync>;

#[derive(Debug)]
pub(super) struct AdaptivePlanner {
    /// `None` stands for DataFusion's default, which is private.
    pub inner: Option<Planner>,
}

impl AdaptivePlanner {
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
        #[cfg(feature = "parquet")]
        crate::reading::forget_dead_runtimes();
        let options = AdaptiveOptions::of(session.config_options());
        // DataFusion's or Delta Lake's. They neither look for a table's type nor change a finished plan.
        let name = self.inner.as_ref().map(|inner| type_name(inner));
        let host = name.filter(|it| !matches!(&**it, "DefaultQueryPlanner" | "DeltaPlanner"));
        let mut plan = Cow::Borrowed(plan);
        if options.enabled {
            plan = partition_folders::mended(&plan, session).await?.map_or(plan, Cow::Owned);
            plan = widened_types::mended(&plan)?.map_or(plan, Cow::Owned);
        }
        if options.enabled && host.is_none() {
            plan = unfiltered_changes::mended(&plan)?.map_or(plan, Cow::Owned);
        }
        let rules = session.physical_optimizers();
        let is_installed = rules.iter().any(|rule| (&**rule as &dyn Any).is::<AdaptiveRule>());
        let has_no_limit = options.query_memory_limit.bytes() == 0;
        if is_installed || !options.enabled && !options.is_watched() && has_no_limit {
            return self.plan(&plan, session).await;
        }
        let scans = Arc::new(Scans::default());
        let offers = host.as_ref().filter(|_| options.enabled).map(|_| Arc::<LastOffer>::default());
        let rule = AdaptiveRule::new(rules.to_vec());
        let ours = WithOurRule {
            inner: session,
            rules: [Arc::new(rule.for_statement(
                &plan,
                session.runtime_env(),
                Arc::clone(&scans),
                offers.clone(),
            ))],
            state: host.as_ref().map(|_| OnceLock::new()),
            table_options: None,
        };
        let planned = self.plan(&scans.watch(&plan, host.is_none())?, &ours).await;
        scans.clear();
        let offer = offers.map(|offers| offers.lock().take());
        let planned = planned?;
        match (planned.downcast_ref::<ExplainExec>(), offer.zip(host)) {
            (Some(explain), _) if explain.verbose() => {
                Ok(with_each_rule(explain, &self.plan(&plan, session).await?))
            }
            (None, Some((offer, host))) => adapted_beneath(planned, offer, host, options),
            _ => Ok(planned),
        }
    }
}

/// The host's planner was shown the static plan, so that it could refuse it or add to it as in stock.
/// The adapted plan now takes that one's place.
fn adapted_beneath(
    planned: Plan,
    offer: Option<Offer>,
    host: String,
    options: AdaptiveOptions,
) -> Result<Plan> {
    let adapted = match offer {
        Some(Offer { adapted: None, .. }) => return Ok(planned),
        Some(Offer { shown, adapted: Some(adapted) }) => {
            Root { rule: host.clone(), before: shown, after: Arc::clone(&planned) }.over(adapted)?
        }
        None => None,
    };
    adapted.map(Ok).unwrap_or_else(|| {
        let cause = Cause { reason: StaticReason::HostPlanner, host_code: Some(host) };
        let plan = with_careful_inner_sinks(planned, &[])?;
        let statement =
            Statement::stock(Arc::clone(&plan), Some(cause), options, TableNames::default());
        Ok(WholeExec::over(plan, &Arc::new(statement)))
    })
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
    /// For a planner of the host's, which may downcast its session. It takes a while to make.
    state: Option<OnceLock<SessionState>>,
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
    }

    fn as_any(&self) -> &dyn Any {
        let real = self.inner.as_any();
        let Some((ours, state)) = self.state.as_ref().zip(real.downcast_ref::<SessionState>())
        else {
            return real;
        };
        ours.get_or_init(|| {
            rebuilt(state, |it| it.with_physical_optimizer_rules(self.rules.to_vec()))
        })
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
