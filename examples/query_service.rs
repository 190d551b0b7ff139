//! An HTTP query service: one session, one memory pool and one column cache for all requests. Its
//! tables are Parquet files in an object store, and a provider of its own.
//!
//! A request's query is cancelled when it times out or its client goes away, since either drops the
//! query's stream. Each query that is slow or does not finish goes into a log, under the id of its request.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use datafusion::arrow::csv::Writer;
use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::object_store::memory::InMemory;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_aqe::DescribedTable;
use datafusion_aqe::{AdaptiveExt, AdaptiveOptions, AdaptiveRequest, QueryEvent, QueryStatus};

use crate::RemoteTable;

const SLOW: Duration = Duration::from_millis(500);

/// A session for others' SQL, with three tables to try it on. `log` gets the slow-query log's entries.
pub async fn session(
    pool_bytes: usize,
    log: impl Fn(String) + Send + Sync + 'static,
) -> Result<SessionContext> {
    let slow_query_log = move |id: &str, event: QueryEvent| {
        let QueryEvent::Ended(report) = event else { return };
        let time = report.total_time();
        if time >= SLOW || matches!(report.status, QueryStatus::Failed | QueryStatus::Cancelled) {
            log(format!(
                "query {id:?}, {:?} after {time:.1?}\n{}",
                report.status,
                report.verdict()
            ));
        }
    };
    let options = AdaptiveOptions::default()
        .pin("aqe.query_memory_limit", &(pool_bytes / 2).to_string())?
        .pin("aqe.column_cache_size", &(pool_bytes / 4).to_string())?
        .pin("aqe.stage_spill_limit", "1GB")?
        .pin("aqe.stage_store", "")?
        .with_listener(Arc::new(slow_query_log));
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(pool_bytes, 1.0).build_arc()?;
    let config = SessionConfig::new().with_option_extension(options);
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_physical_optimizer_rule(Arc::new(NoCrossJoins));
    let ctx = SessionContext::from(state.build()).with_adaptive_execution();
    add_tables(&ctx).await?;
    Ok(ctx)
}

async fn add_tables(ctx: &SessionContext) -> Result<()> {
    // It stands for an `AmazonS3`.
    ctx.register_object_store(
        ObjectStoreUrl::parse("s3://lake")?.as_ref(),
        Arc::new(InMemory::new()),
    );
    for (name, columns, rows) in [
        ("orders", "value AS id, value * 7 % 3000 AS customer, value % 97 AS amount", 15_000),
        ("customers", "value AS id, value % 25 AS region", 3000),
    ] {
        let file = format!("s3://lake/{name}.parquet");
        ctx.sql(&format!("COPY (SELECT {columns} FROM range({rows})) TO '{file}'"))
            .await?
            .collect()
            .await?;
        ctx.register_parquet(name, file, Default::default()).await?;
    }
    let database = SessionContext::new();
    let regions =
        database.sql("SELECT value AS id, 'region ' || value AS name FROM range(25)").await?;
    let regions = DescribedTable::new(Arc::new(RemoteTable::new(regions))).repeatable();
    ctx.register_table("regions", Arc::new(regions.with_key_filters(["id"])?))?;
    Ok(())
}

/// A rule of the host's own. It sees each whole plan once, before anything runs.
#[derive(Debug)]
struct NoCrossJoins;

impl PhysicalOptimizerRule for NoCrossJoins {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match plan.exists(|node| Ok(node.is::<CrossJoinExec>()))? {
            true => plan_err!("this service runs no cross joins: give each join a condition"),
            false => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "NoCrossJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

struct Service {
    ctx: SessionContext,
    timeout: Duration,
}

/// `POST /query` takes SQL and answers in CSV. A header `x-request-id` names the query.
pub fn router(ctx: SessionContext, timeout: Duration) -> Router {
    Router::new().route("/query", post(answer)).with_state(Arc::new(Service { ctx, timeout }))
}

async fn answer(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    sql: String,
) -> (StatusCode, Vec<u8>) {
    let id = headers.get("x-request-id").and_then(|id| id.to_str().ok());
    match tokio::time::timeout(service.timeout, run(&service.ctx, &sql, id)).await {
        Ok(Ok(csv)) => (StatusCode::OK, csv),
        Ok(Err(error)) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
            (StatusCode::SERVICE_UNAVAILABLE, error.strip_backtrace().into())
        }
        Ok(Err(error)) => (StatusCode::BAD_REQUEST, error.strip_backtrace().into()),
        Err(_) => {
            (StatusCode::GATEWAY_TIMEOUT, format!("cancelled after {:?}", service.timeout).into())
        }
    }
}

async fn run(ctx: &SessionContext, sql: &str, id: Option<&str>) -> Result<Vec<u8>> {
    let read_only =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let mut csv = Writer::new(Vec::new());
    let mut query = ctx.sql_with_options(sql, read_only).await?;
    if let Some(id) = id {
        query = query.with_query_id(id);
    }
    for batch in query.collect().await? {
        csv.write(&batch)?;
    }
    Ok(csv.into_inner())
}
