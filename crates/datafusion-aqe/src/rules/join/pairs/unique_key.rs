//! Joins on one of several keys, if that alone tells the held rows apart, and tests the others on the pairs.
//!
//! A dense integer key indexes an array, so nothing is hashed. It is counted exactly, so no streamed
//! row meets more than one held row. Pairs that differ in another key are dropped by the filter.
//!
//! ```text
//! a JOIN b ON id, name   =>   a JOIN b ON id, with the filter a.name = b.name
//! ```

use datafusion::physical_expr::conjunction;
use datafusion::physical_plan::joins::utils::ColumnIndex;

use super::{SIDES, Sides};
use crate::plan::join::{JoinKey, JoinMethod};
use crate::rules::costs::ROWS_WORTH_SKIPPING;
use crate::rules::join::broadcast::is_dense;
use crate::rules::join::is_roomy_for;
use crate::rules::prelude::*;
use crate::stats::spread::Spread;

/// A sample of a unique key shows about one.
const MOST_SAMPLED_REPEATS: f64 = 1.1;

impl Sides {
    pub(super) async fn by_unique_key(mut self) -> Result<Self> {
        let Some(key) = self.likely_unique_key() else { return Ok(self) };
        let (context, held) = (Arc::clone(&self.join.context), key.on(self.join.hashed));
        if !context.permits(&self.decision(DecisionKind::UniqueKey)) {
            return Ok(self);
        }
        let is_unique = self.counts_as_unique(held).await?;
        let rewrite = self.decision(DecisionKind::UniqueKey);
        if !is_unique {
            let objection = Objection::new("its likeliest key is not unique by itself");
            return Ok(self.declined(rewrite, objection));
        }
        context.decide(rewrite);
        self.join.spec.filter = Some(self.filter_of_keys_but(key));
        self.join.spec.keys = vec![key];
        // The held side has no NULL in it.
        self.join.spec.null_equality = NullEquality::NullEqualsNothing;
        Ok(self)
    }

    /// One whose range has room for a value in each held row, and not for many more.
    fn likely_unique_key(&self) -> Option<JoinKey> {
        let (join, size) = (&self.join, &self.held.estimate);
        let (context, [left, right]) = (&join.context, SIDES.map(|side| self.input(side).schema()));
        // Of floats, `=` and a join take different values for equal.
        let compares = |key: &JoinKey| {
            let own = left.field(key.left).data_type();
            own == right.field(key.right).data_type() && is_exact(own)
        };
        // A filter would meet pairs that the other keys have spared it.
        let applies = join.spec.keys.len() > 1
            && join.spec.filter.is_none()
            && size.rows >= context.options.scale.of(ROWS_WORTH_SKIPPING) as f64
            && context.capabilities.streams
            && context.options.enable_key_statistics
            && join.partitioned_method() != JoinMethod::SortMerge
            && join.spec.keys.iter().all(compares)
            && (self.held.stage().is_some() || is_roomy_for(context, size));
        let room_in = |key: &JoinKey| {
            let range = size.columns.get(key.on(join.hashed))?.range.clone()?;
            let values = range.end().abs_diff(*range.start()).saturating_add(1);
            let fits = left.field(key.left).data_type().is_integer()
                && size.rows <= values as f64
                && is_dense(size.rows, &range, context.config());
            fits.then_some((values, *key))
        };
        let likely = applies.then(|| join.spec.keys.iter().filter_map(room_in))?;
        likely.max_by_key(|(values, _)| *values).map(|(_, key)| key)
    }

    async fn counts_as_unique(&mut self, at: usize) -> Result<bool> {
        let context = Arc::clone(&self.join.context);
        if self.held.stage().is_none() {
            let Some(sample) = self.held.sample(&context, vec![at]).await else { return Ok(false) };
            let (key, rows) = (column(&self.held.schema(), at), self.held.estimate.rows);
            if Spread::of(&sample, &[key], rows, rows)?.rows_sharing_a_key() > MOST_SAMPLED_REPEATS
            {
                return Ok(false);
            }
            self.store_held().await?;
        }
        let Some(stage) = self.held.stage() else { return Ok(false) };
        let keys = context.measure.keys(&context, stage, &[at]).await?;
        Ok(keys.is_some_and(|keys| keys.is_exact() && keys.distinct == stage.size().rows))
    }

    fn filter_of_keys_but(&self, kept: JoinKey) -> JoinFilter {
        let others = self.join.spec.keys.iter().filter(|key| **key != kept).collect_vec();
        let sides = SIDES.into_iter().map(|side| (side, self.input(side).schema()));
        let (fields, sources): (Vec<_>, _) = sides
            .cartesian_product(&others)
            .map(|((side, schema), key)| {
                let index = key.on(side);
                (schema.field(index).clone().with_nullable(true), ColumnIndex { side, index })
            })
            .unzip();
        let both = Schema::new(fields);
        let equals = match self.join.spec.null_equality {
            NullEquality::NullEqualsNothing => Operator::Eq,
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        };
        let test = |at| binary(column(&both, at), equals, column(&both, others.len() + at));
        JoinFilter::new(conjunction((0..others.len()).map(test)), sources, Arc::new(both))
    }
}

before_and_after!(
    UniqueKey,
    "SELECT a.k FROM facts a JOIN facts b ON a.id = b.id AND a.name = b.name"
);
