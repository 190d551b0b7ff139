//! A generated statement, and running it on one side.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_aqe::{AdaptiveReports, QueryReport, QueryStatus, StaticReason};
use itertools::Itertools;

use super::write::Write;
use crate::harness::{PATIENCE, Ran, run_plan, variant};

#[derive(Clone)]
pub struct Statement {
    pub query: String,
    /// The values of `$1`, `$2` and so on.
    pub parameters: Vec<i64>,
    /// With one, the answer is what is read back.
    pub write: Option<Write>,
}

pub struct Attempt {
    pub outcome: Result<Ran>,
    /// Of a run that failed, too.
    pub report: QueryReport,
    /// Whether it was left to stock for the sake of a column type on which Arrow is erratic.
    pub is_fragile: bool,
}

impl Statement {
    pub async fn attempt(&self, ctx: &SessionContext) -> Attempt {
        let (mut report, mut is_fragile) = (QueryReport::default(), false);
        let outcome = async {
            let folder = self.write.as_ref().map(|_| tempfile::tempdir()).transpose()?;
            let write = self.write.as_ref().zip(folder.as_ref().map(|folder| folder.path()));
            let frame = match write {
                Some((write, folder)) => write.start(ctx, &self.query, folder).await?,
                None => self.frame(ctx).await?,
            };
            let plan = apart(async move { Ok(frame.create_physical_plan().await?) }).await?;
            is_fragile =
                ctx.adaptive_report(&plan).status == QueryStatus::Static(StaticReason::FragileType);
            let (session, running) = (ctx.clone(), Arc::clone(&plan));
            let ran = apart(async move { run_plan(&session, running).await }).await;
            report = crate::harness::report_of(ctx, &plan);
            let ran = ran?;
            match write {
                Some((write, folder)) => {
                    Ok(Ran { answer: write.read_back(ctx, folder).await?, ..ran })
                }
                None => Ok(ran),
            }
        };
        let outcome = outcome.await;
        Attempt { outcome, report, is_fragile }
    }

    async fn frame(&self, ctx: &SessionContext) -> Result<DataFrame> {
        if self.parameters.is_empty() {
            return Ok(ctx.sql(&self.query).await?);
        }
        // A session of its own, in which the name is free.
        let ctx = variant(ctx, "");
        let types = self.parameters.iter().map(|_| "BIGINT").join(", ");
        ctx.sql(&format!("PREPARE generated({types}) AS {}", self.query)).await?;
        Ok(ctx.sql(&format!("EXECUTE generated({})", self.parameters.iter().join(", "))).await?)
    }

    /// Checks that `ran` is as right as `expected`, which `source` gave.
    pub async fn check(&self, ran: &Ran, expected: &Ran, source: &SessionContext) -> Result<()> {
        if self.write.is_some() {
            ensure!(ran.answer == expected.answer, "other rows were read back");
            return Ok(());
        }
        ran.answer.check(&expected.answer, async || self.frame(source).await).await
    }
}

/// Turns a panic, or work that never yields, into an error of the side that it came from.
async fn apart<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::time::timeout(2 * PATIENCE, tokio::spawn(work)).await.context("it never yields")??
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.write {
            Some(write) => {
                let folder = Path::new("folder");
                write!(f, "{}; {}", write.table(folder), write.statement(&self.query, folder))
            }
            None if self.parameters.is_empty() => f.write_str(&self.query),
            None => write!(f, "{} -- with {:?}", self.query, self.parameters),
        }
    }
}
