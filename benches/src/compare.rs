//! Measures one case with adaptation off and on, by turns, and checks its answer.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Serialize;

use crate::answer::Answer;
use crate::case::{Case, Setting, Settings};
use crate::tpch;
use crate::worker::{Request, Run, Worker};

#[derive(Clone)]
pub struct Comparison {
    pub off: Settings,
    pub on: Settings,
    pub iterations: usize,
    pub prints_plans: bool,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub case: Case,
    pub off: Measurement,
    pub on: Measurement,
    /// Why the baseline failed, if it did. It was then measured without a memory limit.
    pub off_failure: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Measurement {
    pub median_seconds: f64,
    pub seconds: Vec<f64>,
    pub busy_cores: f64,
    pub peak_rss: Option<u64>,
    pub shuffled_bytes: u64,
    pub decisions: BTreeMap<String, usize>,
    pub fell_back: bool,
    pub straggler_ratio: Option<f64>,
    pub store_requests: Option<u64>,
    pub store_bytes: Option<u64>,
}

impl Outcome {
    pub fn speed_up(&self) -> f64 {
        self.off.median_seconds / self.on.median_seconds
    }
}

/// A worker and its runs so far.
pub(crate) struct Arm {
    worker: Worker,
    pub answer: Answer,
    runs: Vec<Run>,
}

impl Arm {
    pub fn start(case: &Case, settings: &Settings) -> Result<Self> {
        Self::first_run(Worker::start(case, settings)?)
    }

    pub fn first_run(mut worker: Worker) -> Result<Self> {
        let mut first = worker.run(&Request { wants_answer: true, wants_plan: false })?;
        Ok(Self {
            worker,
            answer: first.answer.take().context("no answer came")?,
            runs: vec![first],
        })
    }

    pub fn run_again(&mut self, wants_plan: bool) -> Result<()> {
        let run = self.worker.run(&Request { wants_answer: false, wants_plan })?;
        run.plan.iter().for_each(|plan| println!("{plan}"));
        self.runs.push(run);
        Ok(())
    }

    pub fn measurement(&self) -> Measurement {
        let seconds = self.runs.iter().map(|run| run.seconds).collect_vec();
        let last = &self.runs[self.runs.len() - 1];
        Measurement {
            median_seconds: median(seconds.clone()).unwrap_or(last.seconds),
            seconds,
            busy_cores: last.cpu_seconds / last.seconds,
            peak_rss: last.peak_rss,
            shuffled_bytes: last.shuffled_bytes,
            decisions: last.decisions.clone(),
            fell_back: self.runs.iter().any(|run| run.fell_back),
            straggler_ratio: median(
                self.runs.iter().filter_map(|run| run.straggler_ratio).collect(),
            ),
            store_requests: last.store_requests,
            store_bytes: last.store_bytes,
        }
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

impl Comparison {
    pub async fn run(&self, case: &Case) -> Result<Outcome> {
        let (mut off, off_failure) = match Arm::start(case, &self.off) {
            Ok(arm) => (arm, None),
            Err(error) => (
                Arm::start(case, &self.off.unlimited()).context("with adaptation off")?,
                Some(error.to_string()),
            ),
        };
        let mut on = Arm::start(case, &self.on).context("with adaptation on")?;
        for iteration in 2..=self.iterations.max(1 + usize::from(self.prints_plans)) {
            let wants_plan = self.prints_plans && iteration >= self.iterations;
            off.run_again(wants_plan).context("with adaptation off")?;
            on.run_again(wants_plan).context("with adaptation on")?;
        }
        self.check(case, &on.answer, &off.answer).await?;
        Ok(Outcome {
            case: case.clone(),
            off: off.measurement(),
            on: on.measurement(),
            off_failure,
        })
    }

    /// The median time with adaptation on, for each of `orders` random orders of the FROM lists.
    pub async fn run_orders(&self, case: &Case, orders: u64) -> Result<Vec<f64>> {
        let expected = Arm::start(case, &self.off)?.answer;
        let start =
            |seed| Arm::start(case, &Settings { from_list_seed: Some(seed), ..self.on.clone() });
        let mut arms: Vec<_> = (0..orders).map(start).try_collect()?;
        for _ in 1..self.iterations {
            arms.iter_mut().try_for_each(|arm| arm.run_again(false))?;
        }
        for arm in &arms {
            self.check(case, &arm.answer, &expected).await?;
        }
        Ok(arms.iter().map(|arm| arm.measurement().median_seconds).collect())
    }

    pub(crate) async fn check(
        &self,
        case: &Case,
        answer: &Answer,
        expected: &Answer,
    ) -> Result<()> {
        let stock = self.off.unlimited().with([Setting::new("aqe.enabled", false)]);
        std::env::set_current_dir(&case.folder)?;
        answer
            .check(expected, async || case.open(&stock).await?.query().await)
            .await
            .context("WRONG ANSWER")?;
        case.published_answer
            .map_or(Ok(()), |number| tpch::check_published(number, answer).context("WRONG ANSWER"))
    }
}
