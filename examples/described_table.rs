//! Describes a provider of one's own, so that a join's keys go into the query that it sends.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_aqe::{AdaptiveExt, DescribedTable};
use datafusion_aqe_examples::RemoteTable;

#[tokio::main]
async fn main() -> Result<()> {
    let database = SessionContext::new();
    let rows = "SELECT value AS id, value % 50000 AS customer_id FROM range(1000000)";
    let orders = RemoteTable::new(database.sql(rows).await?);
    let sent = Arc::clone(&orders.sent);

    let ctx = SessionContext::new().with_adaptive_execution();
    let orders = DescribedTable::new(Arc::new(orders))
        .repeatable()
        .with_identity("shop/orders@42")
        .with_key_filters(["id", "customer_id"])?;
    ctx.register_table("orders", Arc::new(orders))?;

    let sql =
        "SELECT count(*) FROM orders JOIN (VALUES (7), (4242)) vip(id) ON customer_id = vip.id";
    ctx.sql(sql).await?.show().await?;
    for filter in sent.lock().unwrap().iter().flatten() {
        println!("The database was asked for: {filter}");
    }
    Ok(())
}
