//! Finds how many held rows share the key of a typical one.
//!
//! A sample is a few runs of neighbouring rows. It shows that keys repeat, but never that they do not:
//! a table with one version of every key after another has no repeat within a run. So where it shows
//! few, the keys are counted.

use super::Sides;
use super::index::LEAST_PARTNERS;
use crate::rules::estimator::combinations;
use crate::rules::join::is_roomy_for;
use crate::rules::step::{Planned, Request, Then, ask, done};
use crate::stats::spread::Spread;

pub(super) struct Partnered {
    pub sides: Sides,
    pub partners: Option<f64>,
}

impl Sides {
    pub(super) fn with_partners(self) -> Planned<Partnered> {
        let can_look_ahead = self.join.context.capabilities.can_look_ahead;
        let sample = match self.held.stage() {
            // Its rows have left memory, so they give no sample.
            Some(stage) if stage.resident_bytes() == 0 => return self.counted(None),
            None if !can_look_ahead => done(None),
            _ => self.held.sample(self.held_key_columns()),
        };
        sample.then(move |sample| {
            let (sample, size) = (sample.unwrap_or_default(), &self.held.estimate);
            let keys = self.keys_on(self.join.hashed);
            let spread = Spread::of(&sample, &keys, size.rows, combinations(&keys, size))?;
            let sampled = spread.rows_sharing_a_key();
            let may_miss_repeats =
                sampled < LEAST_PARTNERS && size.rows >= 2.0 * sample.rows() as f64;
            if may_miss_repeats && can_look_ahead && self.is_cheap_to_count() {
                self.with_held_stored().then(move |sides| sides.counted(Some(sampled)))
            } else {
                done(Partnered { sides: self, partners: Some(sampled) })
            }
        })
    }

    /// Storing a side only to count it pays where each pair would be tested.
    fn is_cheap_to_count(&self) -> bool {
        self.held.stage().is_some()
            || self.join.spec.filter.is_some()
                && is_roomy_for(&self.join.context, &self.held.estimate)
    }

    /// A count gives the average, so it does not overrule a hot key that was `sampled`.
    fn counted(self, sampled: Option<f64>) -> Planned<Partnered> {
        let Some(stage) = self.held.stage().cloned() else {
            return done(Partnered { sides: self, partners: sampled });
        };
        let (rows, columns) = (self.held.estimate.rows, self.held_key_columns());
        ask(|reply| Request::GatherKeys { stage, columns, reply }).map_done(move |set| {
            let counted = set.map(|set| rows / set.distinct.max(1) as f64);
            Partnered { sides: self, partners: counted.into_iter().chain(sampled).reduce(f64::max) }
        })
    }

    fn held_key_columns(&self) -> Vec<usize> {
        self.join.spec.key_columns(self.join.hashed)
    }
}
