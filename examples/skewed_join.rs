//! A skewed join, before and after. Compare the slowest task in the two reports.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_aqe::{AdaptiveExt, AdaptiveReports, strip_explain_adaptive};

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new().with_adaptive_execution();
    for statement in include_str!("skewed_join.sql").trim().split_terminator(';') {
        let result = ctx.adaptive_sql(statement).await?;
        if strip_explain_adaptive(statement).is_some() {
            result.show().await?;
        }
    }
    Ok(())
}
