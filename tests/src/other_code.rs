//! Other people's planners, rules, functions and ways of running a plan.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{
    ColumnarValue, LogicalPlan, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::*;
use datafusion_aqe::DecisionKind::Broadcast;
use datafusion_aqe::{AdaptiveExec, AdaptiveExt, AdaptiveRule};
use datafusion_aqe_bench::harness::*;
use futures::TryStreamExt;
use futures::future::try_join_all;

const JOIN: &str = "SELECT a.value FROM range(50000) a JOIN range(40000) b ON a.value = b.value WHERE b.value % 999 = 0";

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, SeqCst);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn a_custom_query_planner_still_plans() {
    let planner = Arc::new(CountingPlanner::default());
    let state = SessionStateBuilder::new_with_default_features()
        .with_query_planner(Arc::clone(&planner) as _);
    checked(&state.with_adaptive_execution().build().into(), JOIN).await.fired(Broadcast);
    assert!(planner.0.load(SeqCst) >= 2);
}

/// Counts the joins that it is shown.
#[derive(Debug, Default)]
struct JoinCounter(AtomicUsize);

impl PhysicalOptimizerRule for JoinCounter {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(
            displayable(plan.as_ref()).indent(false).to_string().matches("HashJoinExec").count(),
            SeqCst,
        );
        Ok(plan)
    }

    fn name(&self) -> &str {
        "join_counter"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn rules_added_before_or_after_ours_see_each_join_once() {
    let [before, after] = [(); 2].map(|()| Arc::new(JoinCounter::default()));
    let state = SessionStateBuilder::new_with_default_features()
        .with_physical_optimizer_rule(Arc::clone(&before) as _)
        .with_adaptive_execution()
        .with_physical_optimizer_rule(Arc::clone(&after) as _);
    let ctx = SessionContext::from(state.build());
    let plan = ctx.sql(JOIN).await.unwrap().create_physical_plan().await.unwrap();
    datafusion::physical_plan::collect(Arc::clone(&plan), ctx.task_ctx()).await.unwrap();
    assert_eq!([&before, &after].map(|rule| rule.0.load(SeqCst)), [1, 1]);
    assert!(AdaptiveExec::find(&plan).unwrap().report().decided(Broadcast));
}

#[tokio::test]
async fn the_rule_works_in_a_list_of_ones_own() {
    let rule = AdaptiveRule::new(PhysicalOptimizer::new().rules);
    let state = SessionStateBuilder::new_with_default_features()
        .with_physical_optimizer_rules(vec![Arc::new(rule)]);
    checked(&state.with_adaptive_execution().build().into(), JOIN).await.fired(Broadcast);
}

#[tokio::test]
async fn datafusion_tracing_instruments_every_fragment() {
    let options =
        datafusion_tracing::InstrumentationOptions::builder().record_metrics(true).build();
    for mode in MODES {
        let rule = datafusion_tracing::instrument_with_info_spans!(options: options.clone());
        let state = SessionStateBuilder::from(session(&format!("aqe.mode={mode}")).state())
            .with_physical_optimizer_rule(rule);
        let ran = checked(
            &state.build().into(),
            &format!("SELECT value % 3, count(*) FROM ({JOIN}) GROUP BY 1"),
        )
        .await;
        ran.fired(Broadcast);
        assert_eq!(ran.metric("HashJoinExec", "output_rows"), 41, "{}", ran.text());
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AsyncEcho(Signature);

impl ScalarUDFImpl for AsyncEcho {
    fn name(&self) -> &str {
        "echo"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        datafusion::common::internal_err!("it is only ever awaited")
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for AsyncEcho {
    async fn invoke_async_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        tokio::task::yield_now().await;
        Ok(call.args.swap_remove(0))
    }
}

#[tokio::test]
async fn async_functions_run_above_and_beneath_a_join() {
    let ctx = session("");
    ctx.register_udf(
        AsyncScalarUDF::new(Arc::new(AsyncEcho(Signature::any(1, Volatility::Volatile))))
            .into_scalar_udf(),
    );
    let sql = "SELECT sum(echo(a.v)) FROM (SELECT echo(value) AS v FROM range(50000)) a JOIN range(100) b ON a.v = b.value";
    checked(&ctx, sql).await.fired(Broadcast);
}

#[tokio::test]
async fn a_prepared_statement_is_adapted_for_each_value() {
    let ctx = session("");
    let stock = stock(&ctx);
    for ctx in [&ctx, &stock] {
        execute(ctx, &format!("PREPARE p(BIGINT) AS {JOIN} AND b.value < $1")).await;
    }
    for (bound, rows) in [(1000, 2), (5000, 6)] {
        let sql = format!("EXECUTE p({bound})");
        let ran = run(&ctx, &sql).await.unwrap();
        ran.check(&stock, &sql).await.unwrap();
        assert_eq!(figure(ran.fired(Broadcast), "build_rows"), rows);
    }
}

#[tokio::test]
async fn cache_and_partitioned_streams_give_every_row_however_they_are_polled() {
    let query = session("").sql(JOIN).await.unwrap();
    assert_eq!(query.clone().cache().await.unwrap().count().await.unwrap(), 41);
    let stocks = stock(&session("")).sql(JOIN).await.unwrap().execute_stream_partitioned().await;
    let count =
        |rows: SendableRecordBatchStream| rows.try_fold(0, async |sum, it| Ok(sum + it.num_rows()));
    let streams = query.clone().execute_stream_partitioned().await.unwrap();
    assert_eq!((streams.len(), stocks.unwrap().len()), (4, 4));
    assert_eq!(
        try_join_all(streams.into_iter().map(count)).await.unwrap().iter().sum::<usize>(),
        41
    );

    let (plan, mut rows) = (query.clone().create_physical_plan().await.unwrap(), 0);
    for partition in (0..4).rev() {
        rows += count(plan.execute(partition, Arc::new(query.task_ctx())).unwrap()).await.unwrap();
    }
    assert_eq!((rows, plan.metrics().unwrap().output_rows()), (41, Some(41)));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_plan_is_reset_and_run_many_times_at_once() {
    let ctx = session("");
    execute(&ctx, "CREATE TABLE t AS SELECT value AS id, value % 100 AS k FROM range(20000)").await;
    let first = checked(&ctx, "SELECT count(*) FROM t a JOIN t b USING (id) WHERE b.k < 5").await;
    let copies =
        (0..16).map(|_| run_plan(&ctx, reset_plan_states(Arc::clone(&first.plan)).unwrap()));
    assert!(try_join_all(copies).await.unwrap().iter().all(|it| it.answer == first.answer));
}

#[tokio::test]
async fn a_plan_runs_again_with_or_without_a_reset() {
    let (ctx, folder) = (session(""), tempfile::tempdir().unwrap());
    let file = folder.path().join("t.parquet").display().to_string();
    execute(&ctx, &format!("COPY (SELECT * FROM range(50000)) TO '{file}'; CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'")).await;
    // A `min` and a top-k each leave a bound behind, which must not prune the next run's scan.
    let sql = "SELECT count(*) FROM t a JOIN t b USING (value) \
        WHERE b.value > (SELECT min(value) FROM t WHERE value % 7 = 0) \
        AND b.value < (SELECT value FROM t ORDER BY value DESC LIMIT 1)";
    let first = checked(&ctx, sql).await;
    for plan in [Arc::clone(&first.plan), reset_plan_states(Arc::clone(&first.plan)).unwrap()] {
        let again = run_plan(&ctx, plan).await.unwrap();
        again.fired(Broadcast);
        assert_eq!(again.answer, first.answer);
    }
}

#[tokio::test]
async fn a_users_repartition_is_kept_wherever_stock_keeps_it() {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| rule.name() != "EnsureRequirements");
    let without_stripping =
        SessionStateBuilder::from(session("execution.target_partitions=1").state())
            .with_physical_optimizer_rules(rules);
    for (ctx, is_kept) in
        [(session("aqe.mode=staged"), false), (without_stripping.build().into(), true)]
    {
        for ctx in [stock(&ctx), ctx] {
            let query = ctx
                .sql(JOIN)
                .await
                .unwrap()
                .repartition(Partitioning::Hash(vec![col("value")], 7))
                .unwrap();
            let partitions = query.collect_partitioned().await.unwrap();
            assert_eq!(partitions.len() == 7, is_kept);
            assert_eq!(
                partitions.iter().flatten().map(|batch| batch.num_rows()).sum::<usize>(),
                41
            );
        }
    }
}
