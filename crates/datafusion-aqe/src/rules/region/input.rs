//! A relation of a region, or several that are joined already.

use super::lookahead;
use crate::memory::Claim;
use crate::plan::source::{is_remote_scan, keeps_request_open};
use crate::rules::prelude::*;
use crate::rules::reorder::{ColumnId, RelationSet};
use crate::rules::resolve::resolve;
use crate::rules::scan::skipping::rows_skipped;
use crate::rules::selectivity::share_within_bounds;
use crate::rules::subplan::{Rows, can_sample, is_plain_scan};
use crate::rules::{empty, estimator};
use crate::safety::is_repeatable;
use crate::stats::keys::KeySet;

/// A remote scan that overruns starts again, so it gets a margin that makes that rare.
const REMOTE_BYTE_LIMIT: usize = 64 << 20;

pub(super) struct JoinInput {
    pub set: RelationSet,
    pub label: String,
    pub columns: Vec<ColumnId>,
    pub subplan: Subplan,
    /// Of a finished input, by key columns. `None` where there was no room for one.
    pub key_sets: HashMap<Vec<ColumnId>, Option<Arc<KeySet>>>,
    /// Other inputs' keys that it has been filtered by, or that were found to remove little.
    pub tried: Vec<std::sync::Weak<KeySet>>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    is_resolved: bool,
    is_sampled: bool,
    /// It has used up the look-ahead budget.
    is_large: bool,
    /// For what it has buffered while it is paused.
    claim: Option<Claim>,
    seen_bytes: usize,
}

impl JoinInput {
    pub fn new(
        context: &PlanningContext,
        relation: usize,
        plan: Plan,
        columns: Vec<ColumnId>,
    ) -> Self {
        let (set, label) = (RelationSet::of(relation), context.optimizer.tables.label(&plan));
        let mut size = estimator::estimate(&plan);
        if is_plain_scan(&plan) {
            size.work = (size.work - rows_skipped(&plan, &context.site())).max(1.0);
            size.rows = size.rows.min(size.work);
        }
        let mut input = Self::decided(set, label, columns, Subplan::planned(plan, size));
        input.progress.is_resolved = false;
        input
    }

    /// An input whose joins need no deciding.
    pub fn decided(
        set: RelationSet,
        label: String,
        columns: Vec<ColumnId>,
        subplan: Subplan,
    ) -> Self {
        let progress = Progress { is_resolved: true, ..Progress::default() };
        Self { set, label, columns, subplan, key_sets: HashMap::new(), tried: Vec::new(), progress }
    }

    pub fn is_finished(&self) -> bool {
        self.subplan.stage().is_some()
    }

    pub fn position(&self, column: ColumnId) -> Option<usize> {
        self.columns.iter().position(|own| *own == column)
    }

    pub fn column(&self, column: ColumnId) -> Option<&ColumnEstimate> {
        self.subplan.estimate.columns.get(self.position(column)?)
    }

    /// Whether it is worth starting, given its `estimate` with the filters that it would get.
    pub fn can_run(&self, context: &PlanningContext, estimate: &Estimate) -> bool {
        let is_known_large = estimate.certainty >= Certainty::Informed
            && estimate.bytes() > context.lookahead_budget as f64;
        let is_still_large =
            self.progress.is_large && estimate.rows > self.subplan.estimate.rows / 2.0;
        !context.capabilities.streams || !is_still_large && !is_known_large
    }

    /// What it did without its newest filters says little of what it will do with them.
    pub fn give_another_chance(&mut self) {
        (self.progress.is_large, self.progress.seen_bytes) = (false, 0);
    }

    pub fn can_sample(&self) -> bool {
        let (Rows::Planned(plan), estimate) = (&self.subplan.rows, &self.subplan.estimate) else {
            return false;
        };
        // A remote sample costs a round trip, which is more than a wrong guess about a small input.
        let is_small_and_remote = nodes(plan).any(is_remote_scan)
            && estimate.unfiltered_rows * estimate.row_width() <= REMOTE_BYTE_LIMIT as f64;
        !self.progress.is_sampled
            && estimate.certainty == Certainty::Guessed
            && !is_small_and_remote
            && can_sample(plan)
            && !plan.children().is_empty()
    }

    /// Corrects its estimate from a few of its rows.
    pub async fn sample(mut self, context: Arc<PlanningContext>) -> Result<Self> {
        self.progress.is_sampled = true;
        let sample = self.subplan.sample(&context, Vec::new()).await;
        let (Some(sample), Rows::Planned(plan)) = (sample, &self.subplan.rows) else {
            return Ok(self);
        };
        let estimate = &mut self.subplan.estimate;
        // Groups recur, so for an aggregate that is only an upper bound.
        let aggregates = nodes(plan).any(|node| as_final_aggregate(node).is_some());
        let most = if aggregates { estimate.rows } else { estimate.unfiltered_rows };
        // Where the rows are sorted by a bounded column, its range says more than their first few.
        let filters = nodes(plan).filter_map(as_plain_filter);
        let bounded: f64 = filters
            .map(|f| share_within_bounds(f.predicate(), &estimator::estimate(f.input()).columns))
            .product();
        // So it does if the range is its only condition, statistics skip about all that it drops, and the
        // sample lay wholly outside it.
        let in_range = bounded * estimate.unfiltered_rows;
        let is_missed = sample.rows() == 0
            && estimate.rows >= 0.9 * in_range
            && estimate.work < estimate.unfiltered_rows.min(2.0 * in_range);
        if bounded == 1.0 || !is_missed && !sample.looks_sorted(estimate.unfiltered_rows) {
            estimate.rows = sample.rows_of_whole().min(most);
        }
        Ok(self)
    }

    /// Decides the joins inside it.
    pub async fn resolve(mut self, context: &Arc<PlanningContext>, demand: Demand) -> Result<Self> {
        let was_resolved = std::mem::replace(&mut self.progress.is_resolved, true);
        let (Rows::Planned(plan), false) = (&mut self.subplan.rows, was_resolved) else {
            return Ok(self);
        };
        let is_simple = can_sample(plan);
        let raw = std::mem::replace(plan, empty::nothing(plan.schema()));
        let plan = resolve(context, raw, demand).await?;
        if !is_simple {
            let unfiltered_rows = self.subplan.estimate.unfiltered_rows;
            self.subplan.estimate = Estimate { unfiltered_rows, ..estimator::estimate(&plan) };
        }
        self.subplan.rows = Rows::Planned(plan);
        Ok(self)
    }

    /// Runs it until it ends or proves larger than was thought, within `share` of the budget.
    pub async fn run(self, context: Arc<PlanningContext>, share: usize) -> Result<Self> {
        let resolved = self.resolve(&context, Demand::AllRows).await?;
        match context.capabilities.streams && !resolved.subplan.is_empty() {
            true => resolved.look_ahead(&context, share).await,
            false => Ok(Self { subplan: resolved.subplan.store(&context).await?, ..resolved }),
        }
    }

    async fn look_ahead(mut self, context: &Arc<PlanningContext>, share: usize) -> Result<Self> {
        // A paused request would time out.
        let restart = match &self.subplan.rows {
            Rows::Planned(plan) if nodes(plan).any(keeps_request_open) && is_repeatable(plan) => {
                Some(Arc::clone(plan))
            }
            _ => None,
        };
        let least = if restart.is_some() { REMOTE_BYTE_LIMIT } else { 0 };
        let wanted =
            lookahead::byte_limit(&self.subplan.estimate, context.options.scale).max(least);
        self.progress.claim = None;
        let budget = context.lookahead_budget;
        let claim = context.looked_ahead.claim_up_to(wanted.min(share), budget);
        let look = self.subplan.take().look_ahead(context, claim.bytes).await?;
        self.subplan = look.subplan;
        if !self.is_finished() {
            let progress = &mut self.progress;
            progress.is_large = 2 * look.seen.bytes > budget || claim.bytes <= progress.seen_bytes;
            (progress.is_sampled, progress.seen_bytes) = (true, look.seen.bytes);
            match restart {
                Some(plan) => self.subplan.rows = Rows::Planned(plan),
                None => progress.claim = Some(claim),
            }
        }
        Ok(self)
    }
}
