//! Connects a session to a scheduler, and submits its jobs.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::config::BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{CancelJobParams, ExecuteQueryParams, KeyValuePair};
use ballista_core::version::insert_version_header;
use datafusion::common::runtime::trace_future;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::prelude::SessionContext;
use datafusion_aqe::cluster::{JobScheduler, connect};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use tokio::sync::oneshot;
use tonic::transport::{Channel, Endpoint};

use crate::codec::JobCodec;
use crate::task_exec::{AdaptiveTaskExec, Codec};

/// A job's tickets are one gRPC message, which Ballista limits to 16 MiB.
const TICKETS_PER_JOB: usize = 8192;

/// Where a session's stages are to run.
#[derive(Debug, Clone)]
pub struct Connection {
    scheduler: String,
    stage_store: String,
    codec: Option<Codec>,
    timeout: Duration,
}

impl Connection {
    /// `scheduler` is a URL such as `http://host:50050`. `stage_store` is a URL in an object store
    /// that the session and every executor have registered.
    pub fn new(scheduler: impl Into<String>, stage_store: impl Into<String>) -> Self {
        Self {
            scheduler: scheduler.into(),
            stage_store: stage_store.into(),
            codec: None,
            timeout: Duration::from_secs(20),
        }
    }

    /// Encodes the session's own operators and expressions. Executors need the same codec.
    #[must_use]
    pub fn with_codec(self, codec: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self { codec: Some(codec), ..self }
    }

    /// How long a scheduler may be silent, or [`open`](Self::open) may take. The default is 20 s.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Turns adaptive execution on in `ctx`, and sends its stages to the cluster.
    ///
    /// It runs an empty job, so it fails unless an executor is up and shares the stage store.
    pub async fn open(self, ctx: SessionContext) -> Result<SessionContext> {
        let Self { scheduler: url, stage_store, codec, timeout } = self;
        let url = url.trim();
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let endpoint = Endpoint::from_shared(url.clone()).map_err(|e| unreachable(&url, &e))?;
        let channel = endpoint
            .connect_timeout(timeout)
            .timeout(timeout)
            .http2_keep_alive_interval(timeout / 2)
            .keep_alive_timeout(timeout / 2)
            .connect_lazy();
        let codec = JobCodec::new(codec);
        let users = Arc::clone(&codec.users);
        let client = Client {
            grpc: SchedulerGrpcClient::new(channel),
            url: url.clone(),
            session_id: ctx.session_id(),
            codec: Arc::new(codec),
        };
        let connected = connect(ctx, Arc::new(client), users, &stage_store);
        tokio::time::timeout(timeout, connected).await.unwrap_or_else(|_| {
            exec_err!(
                "the Ballista scheduler at {url} ran no job in {timeout:?}: has it an executor?"
            )
        })
    }
}

#[derive(Debug, Clone)]
struct Client {
    grpc: SchedulerGrpcClient<Channel>,
    url: String,
    session_id: String,
    codec: Arc<JobCodec>,
}

#[async_trait]
impl JobScheduler for Client {
    async fn run_job(&self, tickets: Vec<Vec<u8>>) -> Result<()> {
        let jobs = tickets.chunks(TICKETS_PER_JOB).map(async |tickets| {
            let (reply, replied) = oneshot::channel();
            // It outlives a caller that gives up, since only it can learn the job's id and cancel it.
            #[expect(clippy::disallowed_methods)]
            tokio::spawn(trace_future(self.clone().watch(self.request(tickets)?, reply)));
            replied.await.map_err(|_| exec_datafusion_err!("the runtime is shutting down"))?
        });
        futures::future::try_join_all(jobs.collect::<Vec<_>>()).await.map(drop)
    }
}

impl Client {
    fn request(&self, tickets: &[Vec<u8>]) -> Result<tonic::Request<ExecuteQueryParams>> {
        let plan = AdaptiveTaskExec::of_tickets(tickets, &self.codec.users)?;
        let plan = physical_plan_to_bytes_with_extension_codec(plan, &*self.codec)?;
        // Tasks that Ballista packed together would share one pool, and be retried together.
        let one_ticket_each = KeyValuePair {
            key: BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK.to_owned(),
            value: Some("1".to_owned()),
        };
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan.into())),
            settings: vec![one_ticket_each],
            session_id: self.session_id.clone(),
            operation_id: uuid::Uuid::new_v4().to_string(),
        });
        insert_version_header(request.metadata_mut());
        Ok(request)
    }

    async fn watch(
        mut self,
        request: tonic::Request<ExecuteQueryParams>,
        mut reply: oneshot::Sender<Result<()>>,
    ) {
        let outcome = self.follow(request, &mut reply).await;
        let _ = reply.send(outcome);
    }

    /// Submits a job, and waits until it ends or `reply` is no longer wanted.
    async fn follow(
        &mut self,
        request: tonic::Request<ExecuteQueryParams>,
        reply: &mut oneshot::Sender<Result<()>>,
    ) -> Result<()> {
        let lost = |status: tonic::Status| match status.source() {
            Some(cause) => unreachable(&self.url, cause),
            None => {
                exec_datafusion_err!("the Ballista scheduler at {}: {}", self.url, status.message())
            }
        };
        let mut updates = self.grpc.execute_query_push(request).await.map_err(lost)?.into_inner();
        let mut job_id = None;
        loop {
            let update = tokio::select! {
                update = updates.message() => update.map_err(lost)?,
                () = reply.closed(), if job_id.is_some() => break,
            };
            let Some(update) = update else {
                return exec_err!("the Ballista scheduler at {} gave a job up", self.url);
            };
            let Some(job) = update.status else { continue };
            match job.status {
                Some(Status::Successful(_)) => return Ok(()),
                Some(Status::Failed(failure)) => {
                    return exec_err!("Ballista job {} failed: {}", job.job_id, failure.error);
                }
                _ => job_id = Some(job.job_id),
            }
        }
        let cancel = CancelJobParams { job_id: job_id.unwrap_or_default() };
        self.grpc.cancel_job(cancel).await.map(drop).map_err(lost)
    }
}

fn unreachable(url: &str, error: &(dyn Error + 'static)) -> DataFusionError {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    exec_datafusion_err!("cannot reach the Ballista scheduler at {url}: {cause}")
}
