//! Ballista's executor, with our codec and the user's functions and stores.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::error::BallistaError;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::prelude::SessionContext;
use datafusion_aqe::ByteSize;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use object_store::RetryConfig;
use object_store::aws::AmazonS3Builder;
use url::Url;

use crate::codec::JobCodec;
use crate::task_exec::Codec;

/// How long a request to a `--bucket` is retried before its task fails.
const STORE_PATIENCE: Duration = Duration::from_secs(20);

/// A Ballista executor for adaptive plans. It also runs the tasks of Ballista's own clients.
#[derive(Debug, Clone, clap::Parser)]
#[command(name = "datafusion-aqe-executor", version)]
#[non_exhaustive]
pub struct Executor {
    /// The scheduler's host.
    #[arg(long, default_value = "127.0.0.1")]
    pub scheduler_host: String,
    /// The scheduler's port.
    #[arg(long, default_value_t = 50050)]
    pub scheduler_port: u16,
    /// Address to listen on. Ballista authenticates no one.
    #[arg(long, default_value = "127.0.0.1")]
    pub bind_host: IpAddr,
    /// Name by which the scheduler reaches it. The default is the address that it connects from.
    #[arg(long)]
    pub external_host: Option<String>,
    /// Port for Ballista's own shuffles.
    #[arg(long, default_value_t = 50051)]
    pub port: u16,
    /// Port on which it is given tasks.
    #[arg(long, default_value_t = 50052)]
    pub grpc_port: u16,
    /// Tasks to run at once. The default is the number of cores.
    #[arg(long)]
    pub cores: Option<NonZero<usize>>,
    /// Memory for all its tasks, such as 8GB. The default is 70% of the machine's. 0 is no limit.
    #[arg(long, short)]
    pub memory_limit: Option<ByteSize>,
    /// An S3 bucket with tables or stages, such as `s3://name`, set up from the `AWS_*` variables.
    #[arg(long)]
    pub bucket: Vec<Url>,
    #[arg(skip)]
    codec: Option<Codec>,
}

impl Executor {
    /// Decodes the clients' own operators and expressions.
    #[must_use]
    pub fn with_codec(self, codec: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self { codec: Some(codec), ..self }
    }

    /// Serves until the process is told to stop. Tasks get the functions and object stores of `ctx`.
    pub async fn run(self, ctx: SessionContext) -> Result<()> {
        for bucket in &self.bucket {
            let retry = RetryConfig { retry_timeout: STORE_PATIENCE, ..RetryConfig::default() };
            let store = AmazonS3Builder::from_env().with_url(bucket.as_str()).with_retry(retry);
            ctx.register_object_store(bucket, Arc::new(store.build()?));
        }
        // Ballista would report a port in use without its number, after it has registered.
        for address in [self.port, self.grpc_port].map(|port| SocketAddr::new(self.bind_host, port))
        {
            std::net::TcpListener::bind(address)
                .map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))?;
        }
        let runtime = ctx.runtime_env();
        let work_dir = tempfile::tempdir()?;
        let config = ExecutorProcessConfig {
            bind_host: self.bind_host.to_string(),
            external_host: self.external_host,
            port: self.port,
            grpc_port: self.grpc_port,
            scheduler_host: self.scheduler_host,
            scheduler_port: self.scheduler_port,
            // Above 0, Ballista keeps trying, so the two may start in either order.
            scheduler_connect_timeout_seconds: 60,
            vcores: self.cores.map_or(0, NonZero::get),
            memory_pool_size: self.memory_limit.map(|limit| limit.bytes() as u64),
            work_dir: Some(work_dir.path().to_string_lossy().into_owned()),
            executor_heartbeat_interval_seconds: 1,
            override_function_registry: Some(Arc::new(BallistaFunctionRegistry::from(
                &ctx.state(),
            ))),
            override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
            override_physical_codec: Some(Arc::new(JobCodec::new(self.codec))),
            ..ExecutorProcessConfig::default()
        };
        start_executor_process(Arc::new(config)).await.map_err(BallistaError::into_datafusion)
    }
}
