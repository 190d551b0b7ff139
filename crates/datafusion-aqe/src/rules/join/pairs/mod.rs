//! Spares a join from listing pairs that it does not need. Each rewrite has a file.
//!
//! A join without keys lists every pair. One with keys lists many if the side that it holds repeats
//! them.

mod bounds;
mod index;
mod partners;
mod tested_side;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_plan::joins::utils::JoinFilter;
use itertools::Itertools;

use super::Join;
use crate::operators::{Forecast, IndexedExpr};
use crate::plan::Expr;
use crate::plan::expr::{column, columns_of};
use crate::plan::lookup::Comparison;
use crate::report::{Decision, DecisionKind, Objection};
use crate::rules::step::{Planned, Then, done, side_by_side};
use crate::rules::subplan::Subplan;
use crate::stats::Sample;
pub(in crate::rules) use index::Nearest;
use partners::Partnered;
use tested_side::Summary;

/// Listing this many takes about a millisecond.
pub(in crate::rules) const LEAST_PAIRS: usize = 250_000;

/// A join with its inputs, which a rewrite may have replaced.
pub(super) struct Sides {
    pub join: Join,
    pub held: Subplan,
    pub streamed: Subplan,
}

impl Sides {
    /// A join without keys comes back with its held side stored, since it may read that twice.
    pub fn with_fewer_pairs(self) -> Planned<Self> {
        let summary = Summary::of(&self);
        if self.join.spec.keys.is_empty() {
            return match summary {
                Some(summary) => summary.rewrite(self, None),
                None => done(self),
            }
            .then(Self::with_held_stored)
            .then(|sides| index::rewrite(sides, None));
        }
        let is_worth_a_look = (summary.is_some() || index::may_help_keys(&self.join))
            && self.has_many_pairs(self.held.estimate.rows)
            && self.join.context.options.enable_key_statistics;
        if !is_worth_a_look {
            return done(self);
        }
        self.with_partners().then(|Partnered { sides, partners }| match (summary, partners) {
            (_, None) => done(sides),
            (Some(summary), _) => summary.rewrite(sides, partners),
            (None, _) => index::rewrite(sides, partners),
        })
    }

    fn with_held_stored(mut self) -> Planned<Self> {
        self.held.take().store().map_done(|held| Self { held, ..self })
    }

    /// Holds the side that streamed.
    fn turned(mut self) -> Self {
        self.join.hashed = self.join.hashed.negate();
        Self { join: self.join, held: self.streamed, streamed: self.held }
    }

    fn keys_on(&self, side: JoinSide) -> Vec<Expr> {
        let schema = if side == self.join.hashed { &self.held } else { &self.streamed }.schema();
        self.join.spec.key_columns(side).into_iter().map(|at| column(&schema, at)).collect()
    }

    /// If each streamed row met this many held rows.
    fn pairs(&self, partners: f64) -> f64 {
        partners * self.streamed.estimate.rows
    }

    fn has_many_pairs(&self, partners: f64) -> bool {
        self.pairs(partners) >= self.join.context.options.scale.of(LEAST_PAIRS) as f64
    }

    /// `partners` is `None` for a join without keys.
    fn decision(&self, kind: DecisionKind, partners: Option<f64>) -> Decision {
        let pairs = self.pairs(partners.unwrap_or(self.held.estimate.rows));
        self.join.decision(kind, &self.held, &self.streamed).count("est_pairs", pairs as usize)
    }

    fn declined(self, rewrite: Decision, objection: Objection) -> Planned<Self> {
        self.join.context.decline(rewrite, objection);
        done(self)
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
pub(in crate::rules) fn forecast(
    filter: &JoinFilter,
    keys: &[Comparison],
    inputs: [&Subplan; 2],
) -> Planned<Option<Forecast>> {
    let samples = [JoinSide::Left, JoinSide::Right].into_iter().zip(inputs).map(|(side, input)| {
        let tested = filter.column_indices().iter().filter(|from| from.side == side);
        let own = keys.iter().flat_map(|key| {
            columns_of(if side == JoinSide::Left { &key.left } else { &key.right })
        });
        let (input, read) = (input.clone(), tested.map(|from| from.index).chain(own).collect());
        move || input.sample(read)
    });
    let (samples, filter, keys) = (samples.collect_vec(), filter.clone(), keys.to_vec());
    side_by_side(samples).then(move |samples| {
        let batches: Vec<_> =
            samples.iter().flatten().map(in_one_batch).flatten_ok().try_collect()?;
        let [held, streamed] = &batches[..] else { return done(None) };
        done(Some(Forecast::of(&filter, &keys, held, streamed)?))
    })
}

fn in_one_batch(sample: &Sample) -> Result<Option<RecordBatch>> {
    let first = sample.batches().find(|batch| batch.num_rows() > 0);
    let schema = first.map(|batch| Arc::clone(batch.schema_ref()));
    Ok(schema.map(|schema| concat_batches(&schema, sample.batches())).transpose()?)
}
