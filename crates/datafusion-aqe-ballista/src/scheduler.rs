//! Ballista's scheduler, with our codec.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, WorkAvailableReason};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;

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
        let config = self.config();
        let served = async {
            serve(listener, BallistaCluster::new_from_config(&config).await?, config).await
        };
        served.await.map_err(BallistaError::into_datafusion)
    }

    fn config(self) -> SchedulerConfig {
        SchedulerConfig {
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
        }
    }
}

/// A client can cancel a job only by its id, which comes with the job's first status. Ballista sends
/// none before a stage has ended, and our jobs have one stage. So each is announced as it starts.
async fn serve(
    listener: TcpListener,
    cluster: BallistaCluster,
    config: SchedulerConfig,
) -> Result<(), BallistaError> {
    let (submitted, mut jobs) = mpsc::unbounded_channel();
    let config = config.with_on_work_available(Arc::new(move |reason| {
        if let WorkAvailableReason::JobSubmitted { job_id } = reason {
            let _ = submitted.send(job_id);
        }
    }));
    let server =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    let state = Arc::clone(&server.state);
    let _announcer = SpawnedTask::spawn(async move {
        while let Some(job) = jobs.recv().await {
            // It fails only for a job that has ended, and its client has heard of that.
            let _ = state.task_manager.update_job(&job).await;
        }
    });
    start_grpc_service_with_listener(listener, server).await
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it. Without it, a job's short status messages wait for acknowledgements.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

#[cfg(test)]
mod tests {
    use ballista_core::serde::protobuf::job_status::Status;
    use clap::Parser;
    use datafusion::common::runtime::SpawnedTask;
    use datafusion::prelude::SessionContext;
    use tokio::time::{Duration, sleep, timeout};

    use super::*;
    use crate::Connection;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_job_that_its_client_gives_up_is_cancelled() {
        let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let config = Scheduler::parse_from(["scheduler", "--executor-timeout=3600"]).config();
        let cluster = BallistaCluster::new_from_config(&config).await.unwrap();
        let jobs = cluster.job_state();
        let _server = SpawnedTask::spawn(serve(listener, cluster, config));

        // With no executor, its job waits.
        let folder = tempfile::tempdir().unwrap();
        let store = url::Url::from_directory_path(&folder).unwrap();
        let opening = Connection::new(address.to_string(), store).open(SessionContext::new());
        let mut client = Some(SpawnedTask::spawn(opening));
        let failure = async {
            loop {
                for job in jobs.get_all_jobs().await.unwrap() {
                    drop(client.take());
                    let status = jobs.get_job_status(&job).await.unwrap();
                    if let Some(Status::Failed(failure)) = status.and_then(|job| job.status) {
                        return failure.error;
                    }
                }
                sleep(Duration::from_millis(5)).await;
            }
        };
        let failure = timeout(Duration::from_secs(60), failure).await.expect("it still waits");
        assert!(failure.contains("Cancelled"), "{failure}");
    }
}
