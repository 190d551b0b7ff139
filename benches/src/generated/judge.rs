//! Decides whether a case came out right. Nothing is run again in the hope of a better outcome.

use std::fmt;
use std::panic::AssertUnwindSafe;

use anyhow::{Context, Error, Result, anyhow, ensure};
use datafusion::common::DataFusionError;
use datafusion::prelude::SessionContext;
use datafusion_aqe::{FallBackCause, QueryReport};
use futures::FutureExt;

use super::case::Case;
use super::columns::Payload;
use super::referees::{referees, without_order_checks};
use super::statement::{Attempt, Statement};
use super::{Kind, Place, duckdb};
use crate::harness::{assert_all_freed, stock, variant};
use crate::scarce::unless_stuck;

/// A filter may repeat each condition of the query a few times, but not once for each subset of them.
const MAX_OPERATOR_TEXT_PER_SQL_BYTE: usize = 30;

/// The outcomes that are not failures. [`Coverage`](super::Coverage) describes and counts them.
pub enum Verdict {
    Right { report: Box<QueryReport>, stock_was_wrong: bool, is_confirmed: bool },
    StockFailed(Error),
    TooLarge(Error),
    OnlyStockFitted(Error),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Right { report, .. } => write!(f, "{report}"),
            Self::StockFailed(error) => write!(f, "stock failed: {error:#}"),
            Self::TooLarge(error) | Self::OnlyStockFitted(error) => write!(f, "{error:#}"),
        }
    }
}

pub async fn judge(case: &Case) -> Result<Verdict> {
    let (statement, unchecked) = (&case.statement, without_order_checks(&case.ctx));
    let stock = stock(&unchecked);
    let expected = match statement.attempt(&stock).await.outcome {
        Ok(expected) => expected,
        Err(error) => return Ok(Verdict::StockFailed(error)),
    };
    let Attempt { outcome, report, is_fragile } = statement.attempt(&case.ctx).await;
    if let Some(cause) = report.fall_back_cause {
        ensure!(cause == FallBackCause::OutOfResources, "it fell back: {cause}");
    }
    let ran = match outcome {
        Ok(ran) => ran,
        Err(error) if case.memory_limit.is_some() && ran_out_of_memory(&error) => {
            let stock_fits = case.place == Place::InProcess
                && fits_on_one_thread(statement, variant(&unchecked, "aqe.enabled=false")).await?
                && !fits_on_one_thread(statement, unchecked).await?;
            return Ok(if stock_fits {
                Verdict::OnlyStockFitted(error)
            } else if case.kinds.contains(&Kind::SmallPlan) {
                // It ran on DataFusion's operators, which do not fit without us either.
                Verdict::StockFailed(error)
            } else {
                Verdict::TooLarge(error)
            });
        }
        // Whether a small dictionary key overflows depends on which batches meet.
        Err(error) if is_fragile => return Ok(Verdict::StockFailed(error)),
        Err(error) => return Err(error.context("stock succeeds")),
    };
    let filters = report.final_plan.iter().filter(|node| node.operator == "FilterExec");
    let longest = filters.map(|node| node.text.len()).max().unwrap_or(0);
    ensure!(
        longest <= MAX_OPERATOR_TEXT_PER_SQL_BYTE * statement.query.len(),
        "a filter has grown to {longest} bytes of text"
    );

    // It may run stock again, whose dictionary keys overflow only when certain batches meet.
    let checked = AssertUnwindSafe(statement.check(&ran, &expected, &stock)).catch_unwind().await;
    let Ok(difference) = checked.map(Result::err) else {
        return Ok(Verdict::StockFailed(anyhow!("it panicked when it was run again")));
    };
    let is_confirmed = duckdb::confirms(case, &ran).await.context(match difference {
        Some(_) => "stock differs too",
        None => "stock agrees with us",
    })?;
    if let Some(difference) = difference.as_ref().filter(|_| !is_confirmed) {
        // The referees share its logical rules, and so its misreadings of SQL.
        if [Kind::Page, Kind::Subquery, Kind::SetOperation].iter().any(|it| case.kinds.contains(it))
        {
            return Ok(Verdict::StockFailed(anyhow!("only DuckDB could settle it: {difference}")));
        }
        // Arrow pads run-end and union columns with whichever value comes first, so it varies.
        let has_union = matches!(case.payload(), Some(Payload::SparseUnion | Payload::DenseUnion));
        if is_fragile
            || (has_union || case.kinds.contains(&Kind::RunEndColumn)) && has_padding(statement)
        {
            return Ok(Verdict::StockFailed(anyhow!(
                "its own plan gave two answers: {difference}"
            )));
        }
        // DataFusion has faults of its own, which docs/datafusion-faults.md lists. One referee could share
        // a fault with us, so it takes all of them to overrule stock.
        for referee in referees(&stock) {
            let agreed = async {
                let ruling = statement.attempt(&referee.ctx).await.outcome?;
                statement.check(&ran, &ruling, &referee.ctx).await
            };
            agreed.await.with_context(|| {
                let (ours, stocks) = (ran.text(), expected.text());
                format!("{difference:#}\n{ours}\nstock:\n{stocks}\nby {}", referee.name)
            })?;
        }
    }
    if let Some((size, folder)) = case.cache_size.zip(case.folder()).filter(|_| !is_fragile) {
        super::cached::check(case, folder, size, &ran).await?;
    } else if let Some(scarcity) = case.scarcity.filter(|_| !is_fragile) {
        scarcity.check(case, &ran).await?;
    }
    let (report, stock_was_wrong) = (Box::new(report), difference.is_some());
    Ok(Verdict::Right { report, stock_was_wrong, is_confirmed })
}

fn has_padding(statement: &Statement) -> bool {
    ["LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].iter().any(|it| statement.query.contains(it))
}

/// On several threads, whether any plan fits near the limit depends on a race, stock's too.
async fn fits_on_one_thread(statement: &Statement, ctx: SessionContext) -> Result<bool> {
    assert_all_freed(&ctx).await;
    let statement = statement.clone();
    let fits = unless_stuck(async move {
        let fits = statement.attempt(&ctx).await.outcome.is_ok();
        assert_all_freed(&ctx).await;
        fits
    });
    Ok(fits.await? == Some(true))
}

fn ran_out_of_memory(error: &Error) -> bool {
    let root = error.downcast_ref::<DataFusionError>().map(DataFusionError::find_root);
    matches!(root, Some(DataFusionError::ResourcesExhausted(_)))
}
