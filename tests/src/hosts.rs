//! A host's rules, planner and context hold as they do on stock.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_aqe::{AdaptiveExt, AdaptiveReports, FragmentRule, QueryStatus, StaticReason};
use datafusion_aqe_bench::harness::*;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::flaky_store::FlakyStore;
use crate::memory::{OPTIONS, POOL, SPREAD_KEYS, tables};

type Plan = Arc<dyn ExecutionPlan>;

const JOINS: &str = "FROM range(100000) a JOIN range(0, 100000, 10) b USING (value) JOIN range(0, 100000, 20) c USING (value)";
const CROSS: &str = "SELECT sum(a.value + b.value) FROM range(50000) a, range(10) b";

fn count(plan: &Plan, operator: &str) -> usize {
    displayable(plan.as_ref()).indent(false).to_string().matches(operator).count()
}

/// As a rule, and as a planner that applies it to the finished plan.
#[derive(Debug, Clone, Copy)]
struct Host(fn(Plan) -> Result<Plan>);

const CAPS_ROWS: Host = Host(|plan| {
    Ok(Arc::new(GlobalLimitExec::new(Arc::new(CoalescePartitionsExec::new(plan)), 0, Some(1000))))
});
const BANS_CROSS_JOINS: Host = Host(|plan| match count(&plan, "CrossJoinExec") {
    0 => Ok(plan),
    _ => plan_err!("not allowed"),
});
const HAS_A_QUOTA: Host = Host(|plan| match count(&plan, "LazyMemoryExec") {
    0..3 => Ok(plan),
    _ => plan_err!("not allowed"),
});
const MARKS_JOINS: Host = Host(|plan| {
    let marked = plan.transform_up(|node| match node.name() {
        "HashJoinExec" => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as Plan)),
        _ => Ok(Transformed::no(node)),
    });
    Ok(marked?.data)
});

impl PhysicalOptimizerRule for Host {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        self.0(plan)
    }

    fn name(&self) -> &str {
        "host"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[async_trait]
impl QueryPlanner for Host {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        self.0(DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await?)
    }
}

fn builder() -> SessionStateBuilder {
    let config = SessionConfig::new().with_target_partitions(4);
    SessionStateBuilder::new_with_default_features().with_config(config)
}

/// A rule before the one line and after it, and a planner.
fn sessions(host: Host) -> [SessionContext; 3] {
    [
        builder().with_physical_optimizer_rule(Arc::new(host)).with_adaptive_execution(),
        builder().with_adaptive_execution().with_physical_optimizer_rule(Arc::new(host)),
        builder().with_query_planner(Arc::new(host)).with_adaptive_execution(),
    ]
    .map(|state| state.build().into())
}

#[tokio::test]
async fn a_cap_on_rows_acts_once_on_the_result() {
    for (ctx, mode) in itertools::iproduct!(sessions(CAPS_ROWS), MODES) {
        let ctx = variant(&ctx, &format!("aqe.mode={mode}"));
        let ran = checked(&ctx, &format!("SELECT count(*) {JOINS}")).await;
        assert!(!ctx.adaptive_report(&ran.plan).decisions.is_empty(), "{}", ran.text());
        let rows = run(&ctx, &format!("SELECT a.value {JOINS}")).await.unwrap().answer.rows;
        assert_eq!(rows.len(), 1000);
    }
}

#[tokio::test]
async fn what_a_host_refuses_is_refused_at_planning() {
    for (host, sql) in
        [(BANS_CROSS_JOINS, CROSS), (HAS_A_QUOTA, &format!("SELECT count(*) {JOINS}"))]
    {
        for ctx in sessions(host) {
            let refusal = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap_err();
            assert!(refusal.to_string().contains("not allowed"), "{refusal}");
        }
    }
}

#[tokio::test]
async fn a_change_that_cannot_be_kept_leaves_the_plan_static_and_is_named() {
    let reasons = [StaticReason::HostRule, StaticReason::HostRule, StaticReason::HostPlanner];
    for (ctx, reason) in sessions(MARKS_JOINS).into_iter().zip(reasons) {
        let ran = checked(&ctx, &format!("SELECT count(*) {JOINS}")).await;
        let report = ctx.adaptive_report(&ran.plan);
        assert_eq!(report.status, QueryStatus::Static(reason));
        assert!(reason == StaticReason::HostPlanner || report.host_code.as_deref() == Some("host"));
        assert_eq!(count(&ran.plan, "CooperativeExec"), 2);
    }
}

#[tokio::test]
async fn a_rule_that_is_declared_safe_runs_on_each_fragment() {
    let rule = Arc::new(FragmentRule::new(Arc::new(MARKS_JOINS)));
    let state = builder().with_physical_optimizer_rule(rule).with_adaptive_execution();
    let ran = checked(&state.build().into(), &format!("SELECT count(*) {JOINS}")).await;
    assert!(!ran.report.decisions.is_empty() && count(&ran.plan, "CooperativeExec") >= 2);
}

#[derive(Debug)]
struct Downcasting;

#[async_trait]
impl QueryPlanner for Downcasting {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let state = session.as_any().downcast_ref::<SessionState>().unwrap();
        DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await
    }
}

#[tokio::test]
async fn a_planner_that_downcasts_its_session_is_adapted() {
    let state = builder().with_query_planner(Arc::new(Downcasting)).with_adaptive_execution();
    let ran = checked(&state.build().into(), &format!("SELECT count(*) {JOINS}")).await;
    assert!(!ran.report.decisions.is_empty());
}

tokio::task_local!(pub static HAS_TENANT: bool);

struct CarriesTenant;

impl JoinSetTracer for CarriesTenant {
    fn trace_future(
        &self,
        work: BoxFuture<'static, Box<dyn Any + Send>>,
    ) -> BoxFuture<'static, Box<dyn Any + Send>> {
        match HAS_TENANT.try_with(|it| *it) {
            Ok(has_tenant) => HAS_TENANT.scope(has_tenant, work).boxed(),
            Err(_) => work,
        }
    }

    fn trace_block(
        &self,
        work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>,
    ) -> Box<dyn FnOnce() -> Box<dyn Any + Send> + Send> {
        work
    }
}

#[tokio::test]
async fn every_request_to_a_store_has_its_callers_context() {
    set_join_set_tracer(&CarriesTenant).unwrap();
    let ctx =
        session_on(pool(POOL, false), &format!("{OPTIONS} aqe.stage_store=mock://lake/stages"));
    let store = FlakyStore::register(&ctx, "mock://lake");
    let requests = async {
        tables(&ctx, SPREAD_KEYS).await;
        checked(&ctx, crate::faults::JOIN).await;
        execute(
            &ctx,
            "COPY (SELECT * FROM range(10)) TO 'mock://lake/one.csv'; \
            COPY (SELECT * FROM range(10)) TO 'mock://lake/folder/' STORED AS CSV",
        )
        .await;
    };
    HAS_TENANT.scope(true, requests).await;
    assert_all_freed(&ctx).await;
    let callers = store.callers_had_tenant.lock().unwrap();
    assert!(callers.len() > 3 && callers.iter().all(|it| *it), "{callers:?}");
}
