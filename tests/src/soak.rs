//! The example service under many clients, a fifth of whom hang up.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_examples::{router, session};
use rand::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const CLIENTS: u64 = 32;
const QUERIES: u64 = 3_000;
const POOL: usize = 64 << 20;
const ENDLESS: &str =
    "SELECT count(*) FROM range(1000000000000) a JOIN customers ON value % 3000 = id";

fn queries() -> Vec<String> {
    let templates = [
        "SELECT amount FROM orders WHERE id = ?",
        "SELECT count(*) FROM customers a JOIN customers b ON a.id = b.region WHERE a.id = ?",
        "SELECT region, sum(amount) FROM orders o JOIN customers c ON customer = c.id WHERE region = ? GROUP BY 1",
        "SELECT count(*) FROM customers WHERE id NOT IN (SELECT customer FROM orders WHERE amount = ?)",
        "SELECT count(*) FROM orders o JOIN customers c ON customer = c.id WHERE o.id < 0 - ?",
    ];
    itertools::iproduct!(templates, 1..5)
        .map(|(template, n)| template.replace('?', &n.to_string()))
        .collect()
}

async fn serve(ctx: SessionContext, timeout: Duration) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router(ctx, timeout)).into_future());
    address
}

async fn assert_only_cached_columns_are_held(ctx: &SessionContext) {
    empty_column_cache(ctx).await;
    assert_all_freed(ctx).await;
}

async fn send(address: SocketAddr, sql: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!(
        "POST /query HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{sql}",
        sql.len()
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

/// The status line and the body.
async fn ask(address: SocketAddr, sql: &str) -> String {
    let (mut stream, mut response) = (send(address, sql).await, String::new());
    tokio::time::timeout(Duration::from_secs(600), stream.read_to_string(&mut response))
        .await
        .expect("it hung")
        .unwrap();
    format!("{}\n{}", response.lines().next().unwrap(), response.split_once("\r\n\r\n").unwrap().1)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn thousands_of_queries_give_no_wrong_answer_and_leave_nothing_behind() {
    if !crate::tools::is_swept(1) {
        return;
    }
    let ctx = session(POOL, drop).await.unwrap();
    // So that some stages go to disk.
    set(&ctx, "aqe.stage_memory_limit=2KB");
    let patient = Duration::from_secs(3600);
    let (address, stock_address) =
        (serve(ctx.clone(), patient).await, serve(stock(&ctx), patient).await);
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    // The two servers. A count taken here could include a task of the set-up that is still ending.
    let baseline = 2;
    let mut cases = Vec::new();
    for sql in queries() {
        let expected = ask(stock_address, &sql).await;
        assert!(expected.starts_with("HTTP/1.1 200"), "{expected}");
        cases.push((sql, expected));
    }
    let cases = Arc::new(cases);
    let client = |number: u64| {
        let (cases, mut rng) = (Arc::clone(&cases), StdRng::seed_from_u64(number));
        tokio::spawn(async move {
            for _ in (number..QUERIES).step_by(CLIENTS as usize) {
                let (sql, expected) = cases.choose(&mut rng).unwrap();
                if rng.random_bool(0.2) {
                    let _hung_up =
                        send(address, if rng.random_bool(0.01) { ENDLESS } else { sql }).await;
                    tokio::time::sleep(Duration::from_millis(rng.random_range(0..200))).await;
                } else {
                    assert_eq!(&ask(address, sql).await, expected, "{sql}");
                }
            }
        })
    };
    futures::future::try_join_all((0..CLIENTS).map(client)).await.unwrap();
    assert_only_cached_columns_are_held(&ctx).await;
    eventually(|| tasks() <= baseline).await;
    assert_eq!(tasks(), baseline);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_times_out_is_cancelled_and_a_tenant_cannot_write() {
    let (log, entries) = std::sync::mpsc::channel();
    let ctx = session(POOL, move |entry| drop(log.send(entry))).await.unwrap();
    let address = serve(ctx.clone(), Duration::from_millis(300)).await;
    assert!(ask(address, ENDLESS).await.starts_with("HTTP/1.1 504"));
    assert_only_cached_columns_are_held(&ctx).await;
    assert!(
        entries.try_iter().any(|it| it.contains("Cancelled after") && it.contains("peak memory"))
    );
    let address = serve(ctx, PATIENCE).await;
    let by_region = "SELECT name, count(*) FROM customers JOIN regions r ON region = r.id WHERE r.id = 3 GROUP BY 1";
    assert!(ask(address, by_region).await.contains("region 3,120"));
    assert!(ask(address, "SELECT * FROM orders, customers").await.contains("no cross joins"));
    assert!(ask(address, "DROP TABLE orders").await.starts_with("HTTP/1.1 400"));
}
