//! The situations in `benches/load`: one query from many clients at once, as in a service.
//!
//! A `-- clients:` line gives their number, and `$1` is a number that changes with each query. After
//! `-- beside:` come a number of further clients and their query, which is not timed.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use datafusion_aqe::ByteSize;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::case::{Case, Session};
use crate::compare::{Comparison, median};
use crate::summary::{milliseconds, plain_table};
use crate::worker::{Request, Worker, peak_rss};

const NUMBERS: usize = 90;

#[derive(Debug, Serialize, Deserialize)]
pub struct Served {
    a_second: f64,
    p99_seconds: f64,
    failed: usize,
    peak_rss: Option<u64>,
    /// The first that came for each number.
    answers: Vec<Option<Answer>>,
}

type Outcome = (usize, f64, Result<Answer>);

async fn client(session: Arc<Session>, own: usize, seconds: f64) -> Vec<Outcome> {
    let (start, mut outcomes) = (Instant::now(), Vec::new());
    while start.elapsed().as_secs_f64() < seconds {
        let (sent, number) = (Instant::now(), (own * 31 + outcomes.len() * 7) % NUMBERS);
        // A request waits its turn for a worker, as one from a socket does.
        tokio::task::yield_now().await;
        let answer = async {
            let query = session.query_for(number as i64).await?;
            Answer::new(&Arc::clone(query.schema().inner()), &query.collect().await?)
        };
        let answer = answer.await;
        outcomes.push((number, sent.elapsed().as_secs_f64(), answer));
    }
    outcomes
}

/// The worker's side.
pub(crate) async fn serve(case: &Case, session: &Arc<Session>, seconds: f64) -> Result<Served> {
    let marked = |mark| case.sql.lines().find_map(|line| line.strip_prefix(mark));
    let start_all = |session: &Arc<Session>, count: &str| {
        let start = |own| tokio::spawn(client(Arc::clone(session), own, seconds));
        anyhow::Ok(try_join_all((0..count.trim().parse()?).map(start)))
    };
    let mut beside = None;
    if let Some((count, sql)) = marked("-- beside: ").and_then(|it| it.split_once(' ')) {
        let other = session.also(&Case { sql: sql.to_owned(), ..case.clone() }).await?;
        beside = Some(start_all(&Arc::new(other), count)?);
    }
    let start = Instant::now();
    let outcomes =
        start_all(session, marked("-- clients:").context("it names no clients")?)?.await?;
    let elapsed = start.elapsed().as_secs_f64();
    let (mut answers, mut times) = ((0..NUMBERS).map(|_| None).collect::<Vec<_>>(), Vec::new());
    let mut failed = 0;
    for (number, seconds, answer) in outcomes.into_iter().flatten() {
        let Ok(answer) = answer.inspect_err(|_| failed += 1) else { continue };
        times.push(seconds);
        ensure!(answers[number].get_or_insert(answer.clone()).rows == answer.rows, "WRONG ANSWER");
    }
    if let Some(beside) = beside {
        failed += beside.await?.iter().flatten().filter(|it| it.2.is_err()).count();
    }
    times.sort_by(f64::total_cmp);
    let p99_seconds = times.get(times.len() * 99 / 100).copied().unwrap_or(0.0);
    Ok(Served {
        a_second: times.len() as f64 / elapsed,
        p99_seconds,
        failed,
        peak_rss: peak_rss(),
        answers,
    })
}

pub async fn compare(
    sides: &Comparison,
    cases: &[Case],
    seconds: f64,
) -> Result<serde_json::Value> {
    let mut table =
        plain_table(&["situation", "adaptation", "a second", "p99 ms", "failed", "RSS", ""]);
    let mut results = serde_json::Map::new();
    for case in cases {
        let once = Request { wants_answer: true, wants_plan: false };
        let expected = Worker::start(case, &sides.off.unlimited())?
            .run(&once)?
            .answer
            .context("no answer came")?;
        let mut workers = [Worker::start(case, &sides.off)?, Worker::start(case, &sides.on)?];
        let mut runs = [Vec::new(), Vec::new()];
        for _ in 0..sides.iterations {
            for (worker, runs) in workers.iter_mut().zip(&mut runs) {
                let served = worker.serve_clients(seconds)?;
                ensure!(
                    served.answers[1].iter().all(|it| it.rows == expected.rows),
                    "WRONG ANSWER"
                );
                runs.push(Served { answers: Vec::new(), ..served });
            }
        }
        for (name, runs) in ["off", "on"].into_iter().zip(&runs) {
            let middle =
                |of: fn(&Served) -> f64| median(runs.iter().map(of).collect()).unwrap_or(0.0);
            let rss = runs.iter().filter_map(|it| it.peak_rss).max();
            table.add_row([
                case.name.clone(),
                name.to_owned(),
                format!("{:.1}", middle(|it| it.a_second)),
                milliseconds(middle(|it| it.p99_seconds)),
                runs.iter().map(|it| it.failed).sum::<usize>().to_string(),
                rss.map(|it| ByteSize::new(it as usize).rounded()).unwrap_or_default(),
            ]);
        }
        results.insert(case.name.clone(), serde_json::json!({ "off": runs[0], "on": runs[1] }));
    }
    println!("{table}");
    Ok(results.into())
}
