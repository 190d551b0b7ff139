//! Other people's tables: described, unknown, and behind DataFusion's FFI.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TaskContextProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{Broadcast, KeyPruning, OutOfCore, Reuse};
use datafusion_aqe::DescribedTable;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_examples::{RemoteTable, Sent};
use datafusion_ffi::execution_plan::{FFI_ExecutionPlan, ForeignExecutionPlan};
use datafusion_ffi::table_provider::{FFI_TableProvider, ForeignTableProvider};
use itertools::Itertools;

use crate::source::Source;

type Plan = Arc<dyn ExecutionPlan>;

const ORDERS: &str =
    "SELECT value AS id, value % 5000 + 739173917000 AS customer FROM range(120000)";
const STAR: &str = "SELECT count(*), sum(o.id) FROM orders o JOIN vip USING (customer)";
const TWICE: &str = "SELECT count(*) FROM (SELECT customer, count(*) AS n FROM orders GROUP BY 1) a \
    JOIN (SELECT customer, count(*) AS n FROM again GROUP BY 1) b ON a.customer = b.customer + b.n";

async fn with_vips(ctx: SessionContext, count: usize) -> SessionContext {
    execute(
        &ctx,
        &format!(
            "CREATE TABLE vip AS SELECT value * 3 + 739173917000 AS customer FROM range({count})"
        ),
    )
    .await;
    ctx
}

async fn remote(
    ctx: &SessionContext,
    name: &str,
    describe: impl Fn(DescribedTable) -> DescribedTable,
) -> Sent {
    let table = RemoteTable::new(SessionContext::new().sql(ORDERS).await.unwrap());
    let sent = Arc::clone(&table.sent);
    ctx.register_table(name, Arc::new(describe(DescribedTable::new(Arc::new(table))))).unwrap();
    sent
}

#[tokio::test]
async fn a_described_table_is_sent_a_list_or_a_range_which_no_report_shows() {
    for (keys, expected) in
        [(2, "customer IN (["), (300, "customer IN (["), (1200, "customer >= Int64(739173917000)")]
    {
        let ctx = with_vips(session(""), keys).await;
        let sent = remote(&ctx, "orders", |it| it.with_key_filters(["customer"]).unwrap()).await;
        let ran = run(&ctx, STAR).await.unwrap();
        let queries = sent.lock().unwrap().iter().map(|it| it.iter().join(" AND ")).collect_vec();
        assert!(matches!(&queries[..], [only] if only.starts_with(expected)), "{queries:?}");
        assert_eq!(ran.fired(KeyPruning).subject, "orders by customer");
        assert!(!(ran.report.to_json().unwrap() + &ran.text()).contains("739173917"));
        ran.check(&stock(&ctx), STAR).await.unwrap();
    }
}

#[tokio::test]
async fn a_table_that_allows_nothing_is_read_once_as_written() {
    let ctx = with_vips(session(""), 2).await;
    let sent = remote(&ctx, "orders", |it| it).await;
    run(&ctx, STAR).await.unwrap().did_not_fire(KeyPruning);
    assert_eq!(*sent.lock().unwrap(), [[]]);
    let table = DescribedTable::new(ctx.table_provider("orders").await.unwrap());
    assert!(table.with_key_filters(["costumer"]).unwrap_err().to_string().contains("costumer"));
}

#[tokio::test]
async fn scans_are_shared_only_if_they_are_repeatable_and_of_one_identity() {
    for (is_repeatable, other, is_shared) in
        [(true, "v1", true), (true, "v2", false), (false, "v1", false)]
    {
        let ctx = session("");
        for (name, identity) in [("orders", "v1"), ("again", other)] {
            remote(&ctx, name, |it| {
                if is_repeatable { it.repeatable() } else { it }.with_identity(identity)
            })
            .await;
        }
        assert_eq!(checked(&ctx, TWICE).await.report.decided(Reuse), is_shared);
    }
}

#[tokio::test]
async fn a_cursor_is_reset_with_its_plan_and_a_refused_scan_with_keys_fails_nothing() {
    let sql = "SELECT count(*) FROM t JOIN (SELECT value FROM range(0, 900, 100)) b ON k = value";
    for refuses_filters in [false, true] {
        let ctx = session("");
        let source = Source {
            is_cursor: true,
            refuses_filters,
            claimed_rows: Some(200_000),
            ..Source::new(200_000, 1000)
        };
        let counters = Arc::clone(&source.counters);
        let table = DescribedTable::new(Arc::new(source)).with_key_filters(["k"]).unwrap();
        ctx.register_table("t", Arc::new(table)).unwrap();
        let first = checked(&ctx, sql).await;
        assert_eq!(counters.refusals.load(SeqCst) > 0, refuses_filters);
        let again = run_plan(&ctx, reset_plan_states(first.plan).unwrap()).await.unwrap();
        assert_eq!(again.answer, first.answer);
    }
}

/// Another table's scan, changed.
pub struct Changed<F>(pub Arc<dyn TableProvider>, pub F);

impl<F> fmt::Debug for Changed<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Changed")
    }
}

#[async_trait]
impl<F: Fn(Plan) -> Result<Plan> + Send + Sync + 'static> TableProvider for Changed<F> {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        self.1(self.0.scan(state, columns, &[], None).await?)
    }
}

/// A source that notes the predicates that DataFusion's pushdown offers it.
#[derive(Debug)]
struct ListeningExec(Plan, Arc<Mutex<Vec<String>>>);

impl DisplayAs for ListeningExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ListeningExec {
    fn name(&self) -> &str {
        "ListeningExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        self.1
            .lock()
            .unwrap()
            .extend(offered.parent_filters.iter().map(|it| it.filter.to_string()));
        Ok(FilterPushdownPropagation::all_unsupported(offered))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, ctx)
    }
}

async fn orders_in_memory() -> Arc<dyn TableProvider> {
    let ctx = SessionContext::new();
    execute(&ctx, &format!("CREATE TABLE t AS {ORDERS}")).await;
    ctx.table_provider("t").await.unwrap()
}

#[tokio::test]
async fn an_unknown_scan_is_offered_plain_predicates_by_datafusions_pushdown() {
    for (keys, expected) in [(3, "customer@1 IN (SET) (["), (1200, "customer@1 <= 739173920597")] {
        let (ctx, offered) = (with_vips(session(""), keys).await, Arc::new(Mutex::new(Vec::new())));
        let notes = Arc::clone(&offered);
        let listening = move |plan| Ok(Arc::new(ListeningExec(plan, Arc::clone(&notes))) as Plan);
        ctx.register_table("orders", Arc::new(Changed(orders_in_memory().await, listening)))
            .unwrap();
        checked(&ctx, STAR).await;
        let offered = offered.lock().unwrap();
        assert!(offered.iter().any(|it| it.starts_with(expected)), "{offered:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_behind_the_ffi_is_adapted_around_even_in_a_small_pool() {
    // Within one library the FFI would hand back the plan itself.
    extern "C" fn another_library() -> usize {
        1
    }
    let foreign = |plan| {
        let mut plan = FFI_ExecutionPlan::new(plan, tokio::runtime::Handle::try_current().ok());
        plan.library_marker_id = another_library;
        Ok(Arc::new(ForeignExecutionPlan::try_from(plan)?) as Plan)
    };
    let host: Arc<dyn TaskContextProvider> = Arc::new(SessionContext::new());
    let exported = FFI_TableProvider::new(orders_in_memory().await, true, None, &host, None);
    let ctx = with_vips(session_on(pool(4 << 20, false), ""), 3).await;
    ctx.register_table(
        "orders",
        Arc::new(Changed(Arc::new(ForeignTableProvider(exported)), foreign)),
    )
    .unwrap();

    checked(&ctx, STAR).await.fired(Broadcast);
    checked(&ctx, "SELECT sum(a.customer - b.customer) FROM orders a JOIN orders b USING (id)")
        .await
        .fired(OutOfCore);
    checked(&ctx, &TWICE.replace("again", "orders")).await.did_not_fire(Reuse);
    assert_all_freed(&ctx).await;
}
