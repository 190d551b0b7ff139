//! Finds how many held rows share the key of a typical one.
//!
//! A sample is a few runs of neighbouring rows. It shows that keys repeat, but never that they do not:
//! a table with one version of every key after another has no repeat within a run. So where it shows
//! few, the keys are counted.

use std::sync::Arc;

use datafusion::common::Result;

use super::Sides;
use super::index::LEAST_PARTNERS;
use crate::rules::estimator::combinations;
use crate::rules::join::is_roomy_for;
use crate::stats::spread::Spread;

impl Sides {
    pub(super) async fn partners(&mut self) -> Result<Option<f64>> {
        let context = Arc::clone(&self.join.context);
        let sample = match self.held.stage() {
            // Its rows have left memory, so they give no sample.
            Some(stage) if stage.resident_bytes() == 0 => return self.counted().await,
            None if !context.capabilities.streams => None,
            _ => self.held.sample(&context, self.held_key_columns()).await,
        };
        let (sample, size) = (sample.unwrap_or_default(), &self.held.estimate);
        let keys = self.keys_on(self.join.hashed);
        let sampled =
            Spread::of(&sample, &keys, size.rows, combinations(&keys, size))?.rows_sharing_a_key();
        let may_miss_repeats = sampled < LEAST_PARTNERS && size.rows >= 2.0 * sample.rows() as f64;
        if !may_miss_repeats || !context.capabilities.streams || !self.is_cheap_to_count() {
            return Ok(Some(sampled));
        }
        self.store_held().await?;
        // A count gives the average, so it does not overrule a hot key that was sampled.
        Ok(Some(self.counted().await?.map_or(sampled, |counted| counted.max(sampled))))
    }

    /// Storing a side only to count it pays where each pair would be tested.
    fn is_cheap_to_count(&self) -> bool {
        self.held.stage().is_some()
            || self.join.spec.filter.is_some()
                && is_roomy_for(&self.join.context, &self.held.estimate)
    }

    async fn counted(&self) -> Result<Option<f64>> {
        let (Some(stage), context) = (self.held.stage(), &self.join.context) else {
            return Ok(None);
        };
        let set = context.measure.keys(context, stage, &self.held_key_columns()).await?;
        Ok(set.map(|set| self.held.estimate.rows / set.distinct.max(1) as f64))
    }

    fn held_key_columns(&self) -> Vec<usize> {
        self.join.spec.key_columns(self.join.hashed)
    }
}
