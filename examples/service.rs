//! Serves `query_service.rs` on loopback. It does not authenticate.

use std::time::Duration;

use datafusion_aqe_examples::{router, session};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let service =
        router(session(256 << 20, |entry| eprintln!("{entry}")).await?, Duration::from_secs(30));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let sql =
        "SELECT region, sum(amount) FROM orders JOIN customers c ON customer = c.id GROUP BY 1";
    println!("Try: curl http://{}/query -d '{sql}'", listener.local_addr()?);
    Ok(axum::serve(listener, service).await?)
}
