//! Ballista's scheduler, with our codec.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::{TcpListener, TcpSocket};

use crate::codec::JobCodec;

/// A Ballista scheduler for adaptive plans. It also runs the jobs of Ballista's own clients.
#[derive(Debug, Clone, clap::Parser)]
#[command(name = "datafusion-aqe-scheduler", version)]
#[non_exhaustive]
pub struct Scheduler {
    /// Address to listen on. Ballista authenticates no one.
    #[arg(long, default_value = "127.0.0.1")]
    pub bind_host: IpAddr,
    /// Port to listen on.
    #[arg(long, default_value_t = 50050)]
    pub port: u16,
    /// Name by which executors reach it. The default is the address that it listens on.
    #[arg(long)]
    pub external_host: Option<String>,
    /// Seconds of silence after which an executor's tasks are given to others.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(2..))]
    pub executor_timeout: u64,
}

impl Scheduler {
    /// Serves until the process ends.
    pub async fn run(self) -> Result<()> {
        let address = SocketAddr::new(self.bind_host, self.port);
        let listener = listen(address)
            .map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))?;
        let config = SchedulerConfig {
            bind_host: self.bind_host.to_string(),
            bind_port: self.port,
            external_host: self.external_host.unwrap_or_else(|| self.bind_host.to_string()),
            executor_timeout_seconds: self.executor_timeout,
            no_executors_grace_period_seconds: self.executor_timeout,
            expire_dead_executor_interval_seconds: 1,
            // A job for each stage adds up to many jobs.
            finished_job_state_clean_up_interval_seconds: 600,
            override_physical_codec: Some(Arc::new(JobCodec::new(None))),
            ..SchedulerConfig::default()
        };
        let serve = async {
            let cluster = BallistaCluster::new_from_config(&config).await?;
            let server =
                create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config));
            start_grpc_service_with_listener(listener, server.await?).await
        };
        serve.await.map_err(BallistaError::into_datafusion)
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it. Without it, a job's short status messages wait for acknowledgements.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
