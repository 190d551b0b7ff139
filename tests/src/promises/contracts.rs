//! What DataFusion promises to its options, rules and operators.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::StatisticsArgs;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_aqe::DecisionKind::{Reorder, RuntimeFilter, Swap};

use datafusion_aqe_bench::mock_cluster::on_mock_cluster;

use super::*;
use crate::providers::Changed;

type Plan = Arc<dyn ExecutionPlan>;

const CHAIN: &str = "SELECT count(*) FROM range(50000) a JOIN range(40000) b ON a.value = b.value \
    JOIN range(10) c ON c.value = b.value";

#[tokio::test]
async fn joins_keep_their_written_order_and_sides_if_datafusion_is_told_to() {
    let free = Scene::new("", "").await.gives(CHAIN, "10").await;
    free.fired(Swap);
    let fixed = Scene::new("optimizer.join_reordering=false", "").await.gives(CHAIN, "10").await;
    fixed.did_not_fire(Swap);
    fixed.did_not_fire(Reorder);
}

#[tokio::test]
async fn explain_verbose_shows_the_plan_after_each_of_datafusions_rules() {
    let ran = run(&session(""), &format!("EXPLAIN VERBOSE {CHAIN}")).await.unwrap();
    for step in ["after join_selection", "after SanityCheckPlan", "after adaptive_execution"] {
        assert!(rows_of(&ran).contains(step), "{step}");
    }
}

#[derive(Debug)]
struct ChangesTheSchema;

impl PhysicalOptimizerRule for ChangesTheSchema {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(Arc::new(ProjectionExec::try_new([(lit(0i64), "other".to_owned())], plan)?))
    }

    fn name(&self) -> &str {
        "changes_the_schema"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn a_rule_that_changes_the_schema_is_refused_by_name_in_any_plan() {
    let state = SessionStateBuilder::from(session("aqe.enable_fall_back=false").state())
        .with_physical_optimizer_rule(Arc::new(ChangesTheSchema));
    let ctx = state.build().into();
    for sql in [CHAIN, "SELECT 1"] {
        let error = format!("{:#}", run(&ctx, sql).await.err().unwrap());
        assert!(
            error.contains("changes_the_schema") && error.contains("Schema mismatch"),
            "{error}"
        );
    }
}

/// How a provider's own operator stands to its scan.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Stance {
    /// It passes for the scan.
    Wrapper,
    /// It needs its scan as it is.
    Parent,
}

#[derive(Debug, Clone)]
struct CountingExec {
    scan: Plan,
    stance: Stance,
    partitions_run: Arc<AtomicUsize>,
}

impl DisplayAs for CountingExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CountingExec {
    fn name(&self) -> &str {
        "CountingExec"
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        (self.stance == Stance::Wrapper).then_some(&*self.scan)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.scan.properties()
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.scan.statistics_from_inputs(&[], args)
    }

    fn children(&self) -> Vec<&Plan> {
        (self.stance == Stance::Parent).then_some(&self.scan).into_iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let scan = children.pop().unwrap_or_else(|| Arc::clone(&self.scan));
        Ok(Arc::new(Self { scan, ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.partitions_run.fetch_add(1, SeqCst);
        self.scan.execute(partition, ctx)
    }
}

#[tokio::test]
async fn a_providers_own_operator_stays_in_the_plan_and_its_scan_stays_whole() {
    for stance in [Stance::Wrapper, Stance::Parent] {
        let scene = Scene::new("optimizer.repartition_file_min_size=100000000", "").await;
        scene.execute("CREATE TABLE few AS SELECT * FROM range(5)").await;
        scene.parquet("inner_table", "SELECT value % 1000 AS k FROM range(300000)", 1 << 20).await;
        let table = scene.ctx.table_provider("inner_table").await.unwrap();
        let partitions_run = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&partitions_run);
        let counting = Changed(table, move |scan| {
            Ok(Arc::new(CountingExec { scan, stance, partitions_run: Arc::clone(&counter) })
                as Plan)
        });
        scene.ctx.register_table("counted", Arc::new(counting)).unwrap();
        let ran =
            run(&scene.ctx, "SELECT count(*) FROM counted JOIN few ON k = value").await.unwrap();
        assert_eq!(rows_of(&ran), "1500");
        ran.fired(RuntimeFilter);
        assert_eq!(partitions_run.load(SeqCst), 1, "{stance:?}\n{}", ran.text());
    }
}

#[tokio::test]
async fn a_window_keeps_its_filter_on_a_cluster() {
    let ctx = on_mock_cluster(session("aqe.client_stage_rows=0"), None).await.unwrap();
    let sql = "SELECT max(n) FROM (SELECT count(*) FILTER (WHERE value < 30) OVER (PARTITION BY value % 3) AS n FROM range(3000))";
    assert_eq!(rows_of(&run(&ctx, sql).await.unwrap()), "10");
}
