//! A part of the plan with its estimate: a finished stage, or a plan that has yet to run.

use super::empty;
use super::estimator::combinations;
use super::peek::SMALL_SAMPLE;
use crate::operators::is_passthrough;
use crate::plan::source::is_scan;
use crate::rules::prelude::*;
use crate::safety::is_repeatable;
use crate::stage::tasks::side_by_side;
use crate::stage::{Shuffle, StageOutcome, StageSpec};
use crate::stats::spread::Spread;

#[derive(Clone)]
pub(super) struct Subplan {
    pub rows: Rows,
    pub estimate: Estimate,
}

#[derive(Clone)]
pub(super) enum Rows {
    Stored(Arc<Stage>),
    Planned(Plan),
}

impl Subplan {
    pub fn planned(plan: Plan, estimate: Estimate) -> Self {
        Self { rows: Rows::Planned(plan), estimate }
    }

    pub fn estimated(plan: Plan) -> Self {
        Self { estimate: estimate(&plan), rows: Rows::Planned(plan) }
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

    /// Moves it out, so that nothing pins its stages while it runs.
    pub fn take(&mut self) -> Self {
        let nothing = Self::planned(empty::nothing(self.schema()), self.estimate.clone());
        std::mem::replace(self, nothing)
    }

    pub fn into_plan(self) -> Plan {
        match self.rows {
            Rows::Stored(stage) => StageReadExec::all(&stage, self.estimate).into_plan(),
            Rows::Planned(plan) => plan,
        }
    }

    /// A few of its rows, if they can be had without running all of it. Only `columns` are sure to
    /// hold their values.
    pub async fn sample(&self, context: &PlanningContext, columns: Vec<usize>) -> Option<Sample> {
        self.sample_of(context, columns, SMALL_SAMPLE).await
    }

    async fn sample_of(
        &self,
        context: &PlanningContext,
        columns: Vec<usize>,
        rows: usize,
    ) -> Option<Sample> {
        match &self.rows {
            Rows::Stored(stage) => Some(stage.sample()),
            Rows::Planned(plan) if can_sample(plan) => {
                context.measure.sample(context, plan, columns, rows).await
            }
            Rows::Planned(_) => None,
        }
    }

    /// How its rows fall into groups by `keys`, if about so many `rows` of it can be sampled.
    pub async fn spread(
        &self,
        context: &PlanningContext,
        keys: &[Expr],
        rows: usize,
    ) -> Result<Option<Spread>> {
        let sample =
            self.sample_of(context, keys.iter().flat_map(columns_of).collect(), rows).await;
        let most_groups = combinations(keys, &self.estimate);
        sample.map(|it| Spread::of(&it, keys, it.rows_of_whole(), most_groups)).transpose()
    }

    /// Samples two subplans, side by side.
    pub async fn sample_both(
        context: &Arc<PlanningContext>,
        both: [(&Self, Vec<usize>); 2],
    ) -> Result<Vec<Option<Sample>>> {
        let samples = both.map(|(input, columns)| {
            let (input, context) = (input.clone(), Arc::clone(context));
            async move { Ok(input.sample(&context, columns).await) }
        });
        side_by_side(samples).await
    }

    /// Runs it to its end, unless that is done.
    pub async fn store(self, context: &Arc<PlanningContext>) -> Result<Self> {
        if self.stage().is_some() { Ok(self) } else { self.store_anew(context, None).await }
    }

    /// Runs it to its end, into a new stage.
    pub async fn store_anew(
        self,
        context: &Arc<PlanningContext>,
        shuffle: Option<Shuffle>,
    ) -> Result<Self> {
        let estimate = self.estimate.clone();
        Ok(Self::stored(self.run(context, shuffle, usize::MAX).await?.stage, estimate))
    }

    /// Runs it until it ends or has produced `byte_limit`. In the second case it is paused, and
    /// the subplan that is returned carries on from there.
    pub async fn look_ahead(
        self,
        context: &Arc<PlanningContext>,
        byte_limit: usize,
    ) -> Result<LookAhead> {
        let estimate = self.estimate.clone();
        Ok(LookAhead::of(self.run(context, None, byte_limit).await?, estimate))
    }

    /// The same, with up to `rows` of the rows that were seen.
    pub async fn sample_ahead(
        self,
        context: &Arc<PlanningContext>,
        byte_limit: usize,
        rows: usize,
    ) -> Result<Peeked> {
        let estimate = self.estimate.clone();
        let is_scan = matches!(&self.rows, Rows::Planned(plan) if is_plain_scan(plan));
        let outcome = self.run(context, None, byte_limit).await?;
        let sample = outcome.stage.sample_of(rows, is_scan && !outcome.report.finished);
        Ok(Peeked { input: LookAhead::of(outcome, estimate).subplan, sample })
    }

    async fn run(
        self,
        context: &Arc<PlanningContext>,
        shuffle: Option<Shuffle>,
        byte_limit: usize,
    ) -> Result<StageOutcome> {
        let estimated_rows = self.estimate.rows;
        let plan = context.measure.prepare(context, self.into_plan()).await?;
        context.measure.run(context, StageSpec { plan, shuffle, estimated_rows, byte_limit }).await
    }
}

pub(super) struct LookAhead {
    pub subplan: Subplan,
    pub seen: Size,
}

impl LookAhead {
    fn of(
        StageOutcome { stage, remainders, report, .. }: StageOutcome,
        estimate: Estimate,
    ) -> Self {
        let seen = stage.size();
        if report.finished {
            return Self { subplan: Subplan::stored(stage, estimate), seen };
        }
        let estimate = estimate.outgrown(seen.rows, seen.bytes);
        let rest = StageReadExec::resumed(&stage, remainders, estimate.clone());
        Self { subplan: Subplan::planned(rest.into_plan(), estimate), seen }
    }
}

/// An input that has started, and some of its rows.
pub(super) struct Peeked {
    pub input: Subplan,
    pub sample: Sample,
}

/// Whether `plan` is one scan under filters and projections.
pub(super) fn is_plain_scan(plan: &Plan) -> bool {
    can_sample(plan) && !nodes(plan).any(|node| node.is::<AggregateExec>())
}

/// Whether `plan` is one scan under operators that can run on a part of it, without the rules.
pub(super) fn can_sample(plan: &Plan) -> bool {
    let runs_raw = |node: &Plan| {
        is_scan(node)
            || as_plain_filter(node).is_some()
            || node.is::<ProjectionExec>()
            || is_passthrough(node)
            || node.is::<AggregateExec>() && node.required_input_ordering() == [None]
    };
    nodes(plan).all(runs_raw) && is_repeatable(plan)
}
