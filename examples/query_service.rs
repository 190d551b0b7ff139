//! An HTTP query service: one session and one memory pool for all requests.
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
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_aqe::{AdaptiveExt, AdaptiveOptions, AdaptiveRequest, QueryEvent, QueryStatus};

const SLOW: Duration = Duration::from_millis(500);

/// A session for others' SQL, with two tables to try it on. `log` gets the slow-query log's entries.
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
        .pin("aqe.stage_spill_limit", "1GB")?
        .pin("aqe.stage_store", "")?
        .with_listener(Arc::new(slow_query_log));
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(pool_bytes, 1.0).build_arc()?;
    let config = SessionConfig::new().with_option_extension(options);
    let ctx = SessionContext::new_with_config_rt(config, runtime).with_adaptive_execution();
    ctx.sql("CREATE TABLE orders AS SELECT value AS id, value * 7 % 3000 AS customer, value % 97 AS amount FROM range(15000)").await?;
    ctx.sql("CREATE TABLE customers AS SELECT value AS id, value % 25 AS region FROM range(3000)")
        .await?;
    Ok(ctx)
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
