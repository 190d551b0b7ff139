//! An input of a join: a finished stage, or a plan that has yet to run.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use super::query::Query;
use crate::plan::Plan;
use crate::plan::estimate::Estimate;
use crate::rules::empty;
use crate::stage::{Shuffle, Size, Stage, StageReadExec};

#[derive(Clone)]
pub(super) struct Input {
    pub rows: Rows,
    pub estimate: Estimate,
}

#[derive(Clone)]
pub(super) enum Rows {
    Stored(Arc<Stage>),
    Planned(Plan),
}

impl Input {
    pub fn planned(plan: Plan, estimate: Estimate) -> Self {
        Self { rows: Rows::Planned(plan), estimate }
    }

    pub fn stored(stage: Stage, estimate: Estimate) -> Self {
        let Size { rows, bytes } = stage.size();
        Self { rows: Rows::Stored(Arc::new(stage)), estimate: estimate.measured(rows, bytes) }
    }

    pub fn stage(&self) -> Option<&Arc<Stage>> {
        match &self.rows {
            Rows::Stored(stage) => Some(stage),
            Rows::Planned(_) => None,
        }
    }

    pub fn schema(&self) -> SchemaRef {
        match &self.rows {
            Rows::Stored(stage) => Arc::clone(&stage.schema),
            Rows::Planned(plan) => plan.schema(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.rows {
            Rows::Stored(stage) => stage.size().rows == 0,
            Rows::Planned(plan) => empty::is_nothing(plan),
        }
    }

    pub fn into_plan(self) -> Plan {
        match self.rows {
            Rows::Stored(stage) => StageReadExec::all(&stage, self.estimate).into_plan(),
            Rows::Planned(plan) => plan,
        }
    }

    /// Runs it to its end, unless that is done.
    pub async fn finish(self, query: &Query) -> Result<Self> {
        if self.stage().is_some() { Ok(self) } else { self.run(query, None).await }
    }

    /// Runs it to its end, into a new stage.
    pub async fn run(self, query: &Query, shuffle: Option<Shuffle>) -> Result<Self> {
        let estimate = self.estimate.clone();
        let outcome = query.run_stage(self.into_plan(), shuffle, estimate.rows, usize::MAX).await?;
        Ok(Self::stored(outcome.stage, estimate))
    }

    /// Runs it until it ends or has produced `byte_limit`. In the second case it is paused, and
    /// the input that is returned carries on from there.
    pub async fn look_ahead(self, query: &Query, byte_limit: usize) -> Result<LookAhead> {
        let estimate = self.estimate.clone();
        let outcome = query.run_stage(self.into_plan(), None, estimate.rows, byte_limit).await?;
        let seen = outcome.stage.size();
        if outcome.report.finished {
            return Ok(LookAhead { input: Self::stored(outcome.stage, estimate), seen });
        }
        let estimate = estimate.outgrown(seen.rows, seen.bytes);
        let rest = StageReadExec::resumed(&outcome.stage, outcome.remainders, estimate.clone());
        Ok(LookAhead { input: Self::planned(rest.into_plan(), estimate), seen })
    }
}

pub(super) struct LookAhead {
    pub input: Input,
    pub seen: Size,
}
