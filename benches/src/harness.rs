//! Sessions for tests, and running a query against stock's answer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_aqe::{
    AdaptiveExec, AdaptiveExt, AdaptiveOptions, AdaptiveReports, Decision, DecisionKind, Quantity,
    QueryReport,
};

use crate::answer::Answer;
use crate::order_check::with_adaptive_order_checked;

/// A query that takes longer than this has hung.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const MODES: [&str; 2] = ["auto", "staged"];

/// An option that only [`set`] knows. It divides the library's built-in size thresholds.
pub const THRESHOLD_DIVISOR: &str = "test.threshold_divisor";

/// Thresholds under which every rewrite fires on a few rows.
pub const LOW_THRESHOLDS: &str = "aqe.small_plan_rows=0 aqe.broadcast_threshold=200 aqe.skew_threshold=1 \
    aqe.skew_factor=1 aqe.advisory_partition_size=300 aqe.min_partition_size=1";

/// An adaptive session that decides alike on any machine. `options` are `name=value` words.
pub fn session(options: &str) -> SessionContext {
    session_on(RuntimeEnvBuilder::new(), options)
}

pub fn session_on(runtime: RuntimeEnvBuilder, options: &str) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(4).with_information_schema(true);
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap())
        .with_adaptive_execution();
    set(&ctx, "aqe.parallelism=4");
    set(&ctx, options);
    ctx
}

pub fn pool(bytes: usize, is_fair: bool) -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_memory_pool(match is_fair {
        true => Arc::new(FairSpillPool::new(bytes)),
        false => Arc::new(GreedyMemoryPool::new(bytes)),
    })
}

/// Names that do not start with `aqe.` get `datafusion.` in front.
pub fn set(ctx: &SessionContext, options: &str) {
    for option in options.split_whitespace() {
        let (name, value) = option.split_once('=').unwrap();
        if name == THRESHOLD_DIVISOR {
            divide_thresholds(ctx, value.parse().unwrap());
            continue;
        }
        let name =
            if name.starts_with("aqe.") { name.to_owned() } else { format!("datafusion.{name}") };
        ctx.state_ref().write().config_mut().options_mut().set(&name, value).unwrap();
    }
}

fn divide_thresholds(ctx: &SessionContext, divisor: u32) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let options: &mut AdaptiveOptions =
        state.config_mut().options_mut().extensions.get_mut().unwrap();
    *options = options.clone().with_thresholds_divided_by(divisor);
}

/// A session with the same tables and settings, and then `options`.
pub fn variant(ctx: &SessionContext, options: &str) -> SessionContext {
    let variant = SessionContext::new_with_state(ctx.state());
    set(&variant, options);
    variant
}

/// The same session as stock DataFusion, without a memory limit.
pub fn stock(ctx: &SessionContext) -> SessionContext {
    let runtime = RuntimeEnv {
        memory_pool: Arc::new(UnboundedMemoryPool::default()),
        ..RuntimeEnv::clone(&ctx.runtime_env())
    };
    let state = SessionStateBuilder::from(ctx.state()).with_runtime_env(Arc::new(runtime)).build();
    variant(&SessionContext::new_with_state(state), "aqe.enabled=false")
}

/// Runs statements, separated by semicolons.
pub async fn execute(ctx: &SessionContext, statements: &str) {
    for sql in statements.split(';').filter(|sql| !sql.trim().is_empty()) {
        ctx.sql(sql).await.unwrap().collect().await.unwrap();
    }
}

pub struct Ran {
    pub answer: Answer,
    pub report: QueryReport,
    pub plan: Arc<dyn ExecutionPlan>,
}

pub async fn run(ctx: &SessionContext, sql: &str) -> Result<Ran> {
    run_plan(ctx, ctx.sql(sql).await?.create_physical_plan().await?).await
}

/// Fails, too, if an adapted plan gives its rows in another order than it declares.
pub async fn run_plan(ctx: &SessionContext, plan: Arc<dyn ExecutionPlan>) -> Result<Ran> {
    let checked = with_adaptive_order_checked(Arc::clone(&plan))?;
    let batches = tokio::time::timeout(PATIENCE, collect(checked, ctx.task_ctx())).await;
    let report = report_of(ctx, &plan);
    let batches = batches.with_context(|| {
        format!("it hung\n{report}\n{}", displayable(plan.as_ref()).indent(false))
    })??;
    Ok(Ran { answer: Answer::new(&plan.schema(), &batches)?, report, plan })
}

/// Empty for a static plan, unless it is a write.
pub fn report_of(ctx: &SessionContext, plan: &Arc<dyn ExecutionPlan>) -> QueryReport {
    let has_one = plan.is::<DataSinkExec>() || AdaptiveExec::find(plan).is_some();
    if has_one { ctx.adaptive_report(plan) } else { QueryReport::default() }
}

/// Runs `sql`, and asserts that it gave stock's answer without falling back to stock's plan.
pub async fn checked(ctx: &SessionContext, sql: &str) -> Ran {
    let strict = variant(ctx, "aqe.enable_fall_back=false");
    let ran = run(&strict, sql).await.unwrap_or_else(|error| panic!("{sql}\n{error:#}"));
    ran.check(&stock(ctx), sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}\n{error:#}\n{}", ran.text()));
    ran
}

impl Ran {
    pub async fn check(&self, stock: &SessionContext, sql: &str) -> Result<()> {
        self.check_against(&run(stock, sql).await?.answer, stock, sql).await
    }

    pub async fn check_against(
        &self,
        expected: &Answer,
        stock: &SessionContext,
        sql: &str,
    ) -> Result<()> {
        self.answer.check(expected, async || Ok(stock.sql(sql).await?)).await
    }

    pub fn text(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    /// The first decision of this kind, which must have been taken.
    #[track_caller]
    pub fn fired(&self, kind: DecisionKind) -> &Decision {
        let found = self.report.decisions.iter().find(|decision| decision.kind == kind);
        found.unwrap_or_else(|| panic!("no {kind} in\n{}", self.text()))
    }

    #[track_caller]
    pub fn did_not_fire(&self, kind: DecisionKind) {
        assert!(!self.report.decided(kind), "{kind} in\n{}", self.text());
    }

    /// The sum of a metric over the operators of one name.
    pub fn metric(&self, operator: &str, metric: &str) -> usize {
        fn sum(plan: &dyn ExecutionPlan, operator: &str, metric: &str) -> usize {
            let own = plan.metrics().filter(|_| plan.name() == operator);
            let own = own
                .and_then(|all| all.sum(|m| m.value().name() == metric))
                .map_or(0, |value| value.as_usize());
            own + plan
                .children()
                .into_iter()
                .map(|child| sum(child.as_ref(), operator, metric))
                .sum::<usize>()
        }
        sum(self.plan.as_ref(), operator, metric)
    }
}

#[track_caller]
pub fn figure(decision: &Decision, name: &str) -> u64 {
    match decision.figure(name) {
        Some(Quantity::Count(number) | Quantity::Bytes(number)) => number,
        _ => panic!("no figure {name} in {decision}"),
    }
}

/// Waits until the session holds no memory and no temporary file. Cancelled tasks end in their own time.
pub async fn assert_all_freed(ctx: &SessionContext) {
    let runtime = ctx.runtime_env();
    let held = || {
        [
            runtime.memory_pool.reserved(),
            runtime.disk_manager.spilling_progress().active_files_count,
        ]
    };
    eventually(|| held() == [0, 0]).await;
    assert_eq!(held(), [0, 0], "bytes and files are still held");
}

/// Gives `condition` ample time to come true. The caller asserts it.
pub async fn eventually(condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Through a session of its own, since `ctx` may have pinned the cache's size.
pub async fn empty_column_cache(ctx: &SessionContext) {
    let other = SessionContext::new_with_config_rt(SessionConfig::new(), ctx.runtime_env());
    let other =
        variant(&other.with_adaptive_execution(), "aqe.column_cache_size=1 aqe.small_plan_rows=0");
    execute(&other, "SELECT count(*) FROM range(9) a JOIN range(9) b USING (value)").await;
}
