//! A cluster inside this process. Its tasks share nothing with the client but object stores.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{FairSpillPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::prelude::SessionContext;
use datafusion_aqe::cluster::{JobScheduler, connect, run_task};
use datafusion_proto::physical_plan::DefaultPhysicalExtensionCodec;
use object_store::memory::InMemory;
use url::Url;

pub const STAGE_STORE: &str = "memory://mock/stages";

#[derive(Debug)]
pub struct MockScheduler {
    /// For its functions and stores.
    session: SessionState,
    task_memory: Option<usize>,
}

/// `ctx` on a mock cluster, with a stage store in memory.
pub async fn on_mock_cluster(
    ctx: SessionContext,
    task_memory: Option<usize>,
) -> Result<SessionContext> {
    ctx.register_object_store(&Url::parse(STAGE_STORE).unwrap(), Arc::new(InMemory::new()));
    let scheduler = Arc::new(MockScheduler::new(&ctx, task_memory));
    connect(ctx, scheduler, Arc::new(DefaultPhysicalExtensionCodec {}), STAGE_STORE).await
}

impl MockScheduler {
    pub fn new(ctx: &SessionContext, task_memory: Option<usize>) -> Self {
        Self { session: ctx.state(), task_memory }
    }

    pub async fn attempt(&self, ticket: &[u8]) -> Result<()> {
        let runtime = RuntimeEnv {
            memory_pool: match self.task_memory {
                Some(bytes) => Arc::new(FairSpillPool::new(bytes)),
                None => Arc::new(UnboundedMemoryPool::default()),
            },
            ..RuntimeEnv::clone(self.session.runtime_env())
        };
        let ctx = TaskContext::from(&self.session).with_runtime(Arc::new(runtime));
        run_task(ticket, &ctx, &DefaultPhysicalExtensionCodec {}).await
    }
}

#[async_trait]
impl JobScheduler for MockScheduler {
    /// One at a time and last first, so that a task that waits for another hangs.
    async fn run_job(&self, tickets: Vec<Vec<u8>>) -> Result<()> {
        for ticket in tickets.iter().rev() {
            self.attempt(ticket).await?;
        }
        Ok(())
    }
}
