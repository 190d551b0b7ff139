//! Many clients in one pool, as in a service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use datafusion::error::DataFusionError;
use futures::future::try_join_all;
use itertools::Itertools;
use rand::prelude::*;
use serde::Serialize;

use crate::answer::Answer;
use crate::case::{Case, Session, Settings};
use crate::compare::Comparison;
use crate::summary::{milliseconds, plain_table};
use crate::worker::cpu_seconds;

/// One side's sessions, one for each case, and what it has measured.
#[derive(Default, Serialize)]
struct Side {
    #[serde(skip)]
    sessions: Vec<Arc<Session>>,
    seconds: f64,
    /// Of the queries that finished.
    latencies: Vec<f64>,
    out_of_memory: usize,
    /// For each case, from dropping it halfway until the process is idle.
    cancel_seconds: Vec<f64>,
}

async fn open(cases: &[Case], settings: &Settings) -> Result<Vec<Arc<Session>>> {
    let first = cases.first().context("there are no queries")?;
    // Tables are registered if the text names them.
    let names = cases.iter().flat_map(|case| case.sql.split_whitespace()).join(" ");
    let all = Case { sql: format!("SELECT 1 -- {names}"), ..first.clone() }.open(settings).await?;
    let mut sessions = Vec::new();
    for case in cases {
        sessions.push(Arc::new(all.also(case).await?));
    }
    Ok(sessions)
}

async fn answer(session: Arc<Session>) -> Result<Answer> {
    let query = session.query().await?;
    let schema = Arc::clone(query.schema().inner());
    Answer::new(&schema, &query.collect().await?)
}

pub async fn compare(
    comparison: &Comparison,
    cases: &[Case],
    clients: usize,
    each: usize,
) -> Result<serde_json::Value> {
    let stock = open(cases, &comparison.off.unlimited()).await?;
    let mut expected = Vec::new();
    for session in &stock {
        expected.push(answer(Arc::clone(session)).await?);
    }
    let mut sides = [Side::default(), Side::default()];
    for (side, settings) in sides.iter_mut().zip([&comparison.off, &comparison.on]) {
        side.sessions = open(cases, settings).await?;
    }
    for iteration in 0..comparison.iterations {
        for side in &mut sides {
            for (case, found) in side.serve(clients, each, iteration).await? {
                let checked =
                    found.check(&expected[case], async || stock[case].query().await).await;
                checked.with_context(|| format!("WRONG ANSWER to {}", cases[case].name))?;
            }
        }
    }

    let mut table = plain_table(&[
        "adaptation",
        "finished",
        "out of memory",
        "finished a second",
        "p99 ms",
        "slowest cancel ms",
        "",
    ]);
    for (name, side) in ["off", "on"].into_iter().zip(&mut sides) {
        side.cancel_each().await?;
        side.latencies.sort_by(f64::total_cmp);
        table.add_row([
            name.to_owned(),
            side.latencies.len().to_string(),
            side.out_of_memory.to_string(),
            format!("{:.2}", side.latencies.len() as f64 / side.seconds),
            milliseconds(
                side.latencies.get(side.latencies.len() * 99 / 100).copied().unwrap_or(0.0),
            ),
            milliseconds(side.cancel_seconds.iter().copied().fold(0.0, f64::max)),
        ]);
    }
    println!("{table}");
    Ok(serde_json::json!({ "off": sides[0], "on": sides[1] }))
}

impl Side {
    /// The answers, by case.
    async fn serve(
        &mut self,
        clients: usize,
        each: usize,
        iteration: usize,
    ) -> Result<Vec<(usize, Answer)>> {
        let sessions = &self.sessions;
        let client = async |number: usize| {
            let mut rng = StdRng::seed_from_u64((iteration * clients + number) as u64);
            let mut results = Vec::new();
            for _ in 0..each {
                let (case, start) = (rng.random_range(0..sessions.len()), Instant::now());
                let result = tokio::spawn(answer(Arc::clone(&sessions[case]))).await?;
                results.push((case, result, start.elapsed()));
            }
            anyhow::Ok(results)
        };
        let start = Instant::now();
        let results = try_join_all((0..clients).map(client)).await?;
        self.seconds += start.elapsed().as_secs_f64();

        let is_out_of_memory = |error: &anyhow::Error| {
            error
                .downcast_ref()
                .map(DataFusionError::find_root)
                .is_some_and(|e| matches!(e, DataFusionError::ResourcesExhausted(_)))
        };
        let mut answers = Vec::new();
        for (case, result, elapsed) in results.into_iter().flatten() {
            match result {
                Err(error) if is_out_of_memory(&error) => self.out_of_memory += 1,
                result => {
                    answers.push((case, result?));
                    self.latencies.push(elapsed.as_secs_f64());
                }
            }
        }
        Ok(answers)
    }

    async fn cancel_each(&mut self) -> Result<()> {
        const WINDOW: Duration = Duration::from_millis(10);
        for session in &self.sessions {
            let start = Instant::now();
            let _ = answer(Arc::clone(session)).await;
            let _ = tokio::time::timeout(start.elapsed() / 2, answer(Arc::clone(session))).await;
            let dropped = Instant::now();
            loop {
                let (busy_for, cpu) = (dropped.elapsed(), cpu_seconds()?);
                tokio::time::sleep(WINDOW).await;
                if cpu_seconds()? - cpu < WINDOW.as_secs_f64() / 10.0 {
                    self.cancel_seconds.push(busy_for.as_secs_f64());
                    break;
                }
            }
        }
        Ok(())
    }
}
