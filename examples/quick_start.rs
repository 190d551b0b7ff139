//! One line turns adaptive execution on, and `EXPLAIN ADAPTIVE` shows what it did.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_aqe::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new().with_adaptive_execution();

    let sql = "SELECT count(*) AS matches
        FROM range(1000000) AS sales
        JOIN range(2000000) AS products ON sales.value = products.value
        WHERE products.value % 1000 = 0";
    ctx.sql(sql).await?.show().await?;
    ctx.adaptive_sql(&format!("EXPLAIN ADAPTIVE {sql}")).await?.show().await
}
