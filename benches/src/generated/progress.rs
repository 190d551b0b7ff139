//! Runs a case again as a service would: from several clients, through one or two connections.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DescribedTable;
use futures::future::join_all;
use object_store::limit::LimitStore;
use object_store::local::LocalFileSystem;
use rand::prelude::*;
use tokio::sync::Semaphore;

use super::case::Case;
use crate::harness::{Ran, variant};
use crate::scarce::{pooled_table, unless_stuck};

#[derive(Debug, Clone, Copy)]
pub struct Scarcity {
    connections: usize,
    clients: usize,
    partitions: usize,
    is_repeatable: bool,
}

impl Scarcity {
    pub fn draw(rng: &mut StdRng) -> Self {
        Self {
            connections: *[1, 1, 2].choose(rng).unwrap(),
            clients: *[1, 1, 3].choose(rng).unwrap(),
            partitions: rng.random_range(1..4),
            is_repeatable: rng.random_bool(0.3),
        }
    }

    /// It must end if stock does, with as many rows as it had without a limit.
    pub async fn check(self, case: &Case, unlimited: &Ran) -> Result<()> {
        let run = async |options| {
            let (ctx, statement) = (self.limited(case, options)?, case.statement.clone());
            let clients =
                async move { join_all((0..self.clients).map(|_| statement.attempt(&ctx))).await };
            unless_stuck(clients).await
        };
        let Some(attempts) = run("").await? else {
            ensure!(run("aqe.enabled=false").await?.is_none(), "it stops making progress");
            return Ok(());
        };
        for attempt in attempts {
            let ran = attempt.outcome.context("with few connections")?;
            let rows = [&ran, unlimited].map(|it| it.answer.rows.len());
            ensure!(rows[0] == rows[1], "with few connections there are {} rows", rows[0]);
        }
        Ok(())
    }

    /// Files are read through a `LimitStore`, and other tables from a pool. That changes `case`.
    fn limited(self, case: &Case, options: &str) -> Result<SessionContext> {
        let ctx = variant(&case.ctx, options);
        let store = Arc::new(LimitStore::new(LocalFileSystem::new(), self.connections));
        ctx.register_object_store(ObjectStoreUrl::local_filesystem().as_ref(), store.clone());
        ctx.register_object_store(&super::tables::REMOTE.parse()?, store);
        let connections = Arc::new(Semaphore::new(self.connections));
        for (number, rows) in case.rows.iter().enumerate().filter(|_| case.folder().is_none()) {
            let mut table = pooled_table(rows, self.partitions, 7, &connections)?;
            if self.is_repeatable {
                table = Arc::new(DescribedTable::new(table).repeatable());
            }
            ctx.deregister_table(format!("t{number}"))?;
            ctx.register_table(format!("t{number}"), table)?;
        }
        Ok(ctx)
    }
}
