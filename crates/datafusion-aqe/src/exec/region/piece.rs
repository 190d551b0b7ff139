//! A relation of a region, or several that are joined already.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use crate::exec::input::{Input, Rows};
use crate::exec::query::{Claim, Query};
use crate::exec::resolve::resolve;
use crate::exec::sample::{can_sample, sample};
use crate::plan::estimate::{Certainty, Estimate};
use crate::plan::source::{is_remote_scan, is_repeatable, label};
use crate::plan::{Plan, as_final_aggregate, nodes};
use crate::rules::estimator::estimate;
use crate::rules::reorder::{ColumnId, RelationSet};
use crate::rules::{Demand, empty, lookahead};
use crate::stage::data_size;
use crate::stage::keys::KeySet;

/// A remote scan that overruns starts again, so it gets a margin that makes that rare.
const REMOTE_BYTE_LIMIT: usize = 64 << 20;

pub(super) struct Piece {
    pub set: RelationSet,
    pub label: String,
    pub columns: Vec<ColumnId>,
    pub input: Input,
    /// Of a finished piece, by key columns. `None` where there was no room for one.
    pub key_sets: HashMap<Vec<ColumnId>, Option<Arc<KeySet>>>,
    /// Other pieces' keys that it has been filtered by, or that were found to remove little.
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

impl Piece {
    pub fn new(relation: usize, plan: Plan, columns: Vec<ColumnId>) -> Self {
        let (label, estimate) = (label(&plan), estimate(&plan));
        let mut piece = Self::decided(
            RelationSet::of(relation),
            label,
            columns,
            Input::planned(plan, estimate),
        );
        piece.progress.is_resolved = false;
        piece
    }

    /// A piece whose joins need no deciding.
    pub fn decided(set: RelationSet, label: String, columns: Vec<ColumnId>, input: Input) -> Self {
        let progress = Progress { is_resolved: true, ..Progress::default() };
        Self { set, label, columns, input, key_sets: HashMap::new(), tried: Vec::new(), progress }
    }

    pub fn finished_copy(&self) -> Self {
        let copy =
            Self::decided(self.set, self.label.clone(), self.columns.clone(), self.input.clone());
        Self { key_sets: self.key_sets.clone(), tried: self.tried.clone(), ..copy }
    }

    pub fn is_finished(&self) -> bool {
        self.input.stage().is_some()
    }

    pub fn position(&self, column: ColumnId) -> Option<usize> {
        self.columns.iter().position(|own| *own == column)
    }

    /// Whether it is worth starting, given its `estimate` with the filters that it would get.
    pub fn can_run(&self, query: &Query, estimate: &Estimate) -> bool {
        let is_known_large = estimate.certainty >= Certainty::Informed
            && estimate.bytes() > query.lookahead_budget as f64;
        let is_still_large =
            self.progress.is_large && estimate.rows > self.input.estimate.rows / 2.0;
        query.options.is_staged() || !is_still_large && !is_known_large
    }

    /// What it did without its newest filters says little of what it will do with them.
    pub fn give_another_chance(&mut self) {
        (self.progress.is_large, self.progress.seen_bytes) = (false, 0);
    }

    pub fn can_sample(&self) -> bool {
        let (Rows::Planned(plan), estimate) = (&self.input.rows, &self.input.estimate) else {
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

    pub async fn sample(&mut self, query: &Query) {
        self.progress.is_sampled = true;
        let Rows::Planned(plan) = &self.input.rows else { return };
        let Some(sample) = sample(query, plan).await else { return };
        let batches = || sample.outputs.iter().flatten();
        let rows: usize = batches().map(RecordBatch::num_rows).sum();
        let estimate = &mut self.input.estimate;
        estimate.calibrate_width(rows, batches().map(data_size).sum());
        let scaled = (rows as f64).max(0.5) * sample.scale;
        // Groups recur, so for an aggregate that is only an upper bound.
        let aggregates = nodes(plan).any(|node| as_final_aggregate(node).is_some());
        estimate.rows =
            scaled.min(if aggregates { estimate.rows } else { estimate.unfiltered_rows });
    }

    /// Decides the joins inside it.
    pub async fn resolve(mut self, query: &Arc<Query>, demand: Demand) -> Result<Self> {
        if let (Rows::Planned(plan), false) = (&mut self.input.rows, self.progress.is_resolved) {
            let is_simple = can_sample(plan);
            let raw = std::mem::replace(plan, empty::nothing(plan.schema()));
            *plan = resolve(query, raw, demand).await?;
            if !is_simple {
                self.input.estimate = Estimate {
                    unfiltered_rows: self.input.estimate.unfiltered_rows,
                    ..estimate(plan)
                };
            }
        }
        self.progress.is_resolved = true;
        Ok(self)
    }

    /// Runs it until it ends or proves larger than was thought, within `share` of the budget.
    pub async fn run(self, query: Arc<Query>, share: usize) -> Result<Self> {
        let mut piece = self.resolve(&query, Demand::AllRows).await?;
        if piece.input.is_empty() || query.options.is_staged() {
            piece.input = piece.input.finish(&query).await?;
            return Ok(piece);
        }
        // A paused request would time out.
        let restart = match &piece.input.rows {
            Rows::Planned(plan) if nodes(plan).any(is_remote_scan) && is_repeatable(plan) => {
                Some(Arc::clone(plan))
            }
            _ => None,
        };
        let least = if restart.is_some() { REMOTE_BYTE_LIMIT } else { 0 };
        let wanted = lookahead::byte_limit(&piece.input.estimate, query.options.scale).max(least);
        piece.progress.claim = None;
        let claim = query.claim(wanted.min(share));
        let look = piece.input.look_ahead(&query, claim.bytes).await?;
        piece.input = look.input;
        if !piece.is_finished() {
            let progress = &mut piece.progress;
            progress.is_large =
                2 * look.seen.bytes > query.lookahead_budget || claim.bytes <= progress.seen_bytes;
            (progress.is_sampled, progress.seen_bytes) = (true, look.seen.bytes);
            match restart {
                Some(plan) => piece.input.rows = Rows::Planned(plan),
                None => progress.claim = Some(claim),
            }
        }
        Ok(piece)
    }
}
