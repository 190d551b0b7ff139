//! Spares a join from listing pairs that it does not need. Each rewrite has a file.
//!
//! A join without keys lists every pair. One with keys lists many if the side that it holds repeats
//! them.

mod bounds;
mod index;
mod partners;
mod tested_side;
mod unique_key;

use datafusion::arrow::compute::concat_batches;

use super::{Join, SIDES, Sides};
use crate::operators::{Forecast, IndexedExpr};
use crate::plan::lookup::Comparison;
use crate::rules::costs::PAIRS_WORTH_SPARING;
pub(in crate::rules) use index::Nearest;
use tested_side::Summary;

use crate::rules::prelude::*;

impl Sides {
    /// A join without keys comes back with its held side stored, since it may read that twice.
    pub async fn with_fewer_pairs(mut self) -> Result<Self> {
        let summary = Summary::of(&self);
        if self.join.spec.keys.is_empty() {
            if let Some(summary) = summary {
                self = summary.rewrite(self, None).await?;
            }
            self.store_held().await?;
            return index::rewrite(self, None).await;
        }
        let keys = self.join.spec.keys.len();
        self = self.by_unique_key().await?;
        if self.join.spec.keys.len() < keys {
            return Ok(self);
        }
        let is_worth_a_look = (summary.is_some() || index::may_help_keys(&self.join))
            && self.has_many_pairs(self.held.estimate.rows)
            && self.join.context.options.enable_key_statistics;
        let partners = if is_worth_a_look { self.partners().await? } else { None };
        match summary {
            _ if partners.is_none() => Ok(self),
            Some(summary) => summary.rewrite(self, partners).await,
            None => index::rewrite(self, partners).await,
        }
    }

    async fn store_held(&mut self) -> Result<()> {
        self.held = self.held.take().store(&self.join.context).await?;
        Ok(())
    }

    fn keys_on(&self, side: JoinSide) -> Vec<Expr> {
        let schema = self.input(side).schema();
        self.join.spec.key_columns(side).into_iter().map(|at| column(&schema, at)).collect()
    }

    /// If each streamed row met this many held rows.
    fn pairs(&self, partners: f64) -> f64 {
        partners * self.streamed.estimate.rows
    }

    fn has_many_pairs(&self, partners: f64) -> bool {
        self.pairs(partners) >= self.join.context.options.scale.of(PAIRS_WORTH_SPARING) as f64
    }

    /// How many held rows a streamed row meets. `partners` is `None` for a join without keys.
    fn met(&self, partners: Option<f64>) -> f64 {
        partners.unwrap_or(self.held.estimate.rows)
    }

    fn decision_on_pairs(&self, kind: DecisionKind, partners: Option<f64>) -> Decision {
        self.decision(kind).count("est_pairs", self.pairs(self.met(partners)) as usize)
    }

    fn declined(self, rewrite: Decision, objection: Objection) -> Self {
        self.join.context.decline(rewrite, objection);
        self
    }
}

impl Join {
    /// Whether its search stops at the nearest partner, which it can only if that side is held.
    pub(super) fn holds_nearest(&self) -> bool {
        let marker =
            self.spec.filter.as_ref().and_then(|f| f.expression().downcast_ref::<IndexedExpr>());
        marker.is_some_and(|marker| marker.plan.only.is_some())
    }

    /// Whether one partner settles a row, as in EXISTS.
    fn only_tests(&self) -> bool {
        matches!(self.spec.kind, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
    }
}

/// `None` unless both inputs give a sample. The first is the one that `filter` and `keys` have on their left.
pub(in crate::rules) async fn forecast(
    context: &Arc<PlanningContext>,
    filter: &JoinFilter,
    keys: &[Comparison],
    [left, right]: [&Subplan; 2],
) -> Result<Option<Forecast>> {
    let read = |side| {
        let tested = filter.column_indices().iter().filter(|from| from.side == side);
        let own = keys.iter().flat_map(|key| {
            columns_of(if side == JoinSide::Left { &key.left } else { &key.right })
        });
        tested.map(|from| from.index).chain(own).collect()
    };
    let [of_left, of_right] = SIDES.map(read);
    let samples = Subplan::sample_both(context, [(left, of_left), (right, of_right)]).await?;
    let batches: Vec<_> = samples.iter().flatten().map(in_one_batch).flatten_ok().try_collect()?;
    let [held, streamed] = &batches[..] else { return Ok(None) };
    Forecast::of(filter, keys, held, streamed).map(Some)
}

fn in_one_batch(sample: &Sample) -> Result<Option<RecordBatch>> {
    let first = sample.batches().find(|batch| batch.num_rows() > 0);
    Ok(first.map(|first| concat_batches(first.schema_ref(), sample.batches())).transpose()?)
}
