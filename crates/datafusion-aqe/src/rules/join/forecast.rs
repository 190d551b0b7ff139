//! Foresees skew before anything is shuffled.

use super::skew_split::{self, Shuffled};
use super::{Join, SIDES, Sides};
use crate::rules::layout::{Load, skew};
use crate::rules::prelude::*;
use crate::stats::keys::{KeyProfile, hash_keys, partition_of, spread_nulls};

/// How many times its estimate a hot key is feared to make a join.
const MOST_GROWTH: f64 = 16.0;

impl Sides {
    /// Whether the first rows show a key that would overload one partition of a streaming join.
    pub(super) async fn looks_skewed(&self) -> Result<bool> {
        let Join { context, spec, subject, output, demand, .. } = &self.join;
        let options = &context.options;
        let bytes = self.held.estimate.bytes() + self.streamed.estimate.bytes() + output.bytes();
        let could_matter = bytes > options.skew_threshold.bytes() as f64 / MOST_GROWTH;
        if !could_matter || context.machine.cores == 1 || *demand == Demand::FirstRows {
            return Ok(false);
        }
        if !options.enable_key_statistics {
            let rewrite = Decision::new(DecisionKind::SkewSplit, subject);
            context.decline(rewrite, Objection::turned_off("aqe.enable_key_statistics"));
            return Ok(false);
        }
        let keyed = SIDES.map(|side| (self.input(side), spec.key_columns(side)));
        let samples = Subplan::sample_both(context, keyed).await?.into_iter().zip(SIDES);
        let sides: Vec<_> = samples
            .map(|(sample, side)| self.forecast_shuffle(side, &sample.unwrap_or_default()))
            .try_collect()?;
        let loads = skew_split::loads(&sides[0], &sides[1]);
        let target = options.advisory_partition_size.bytes().max(1);
        let can_split = |load: &Load| skew_split::cut(spec, load, target).is_some();
        Ok(skew::splits_any(context, subject, &loads, can_split))
    }

    /// What an input's shuffle would look like, judged by a few of its rows.
    fn forecast_shuffle(&self, side: JoinSide, sample: &Sample) -> Result<Shuffled> {
        let Join { context, spec, .. } = &self.join;
        let (keys, estimate) = (spec.key_columns(side), &self.input(side).estimate);
        let hashes_of = |batch: &RecordBatch| -> Result<_> {
            let keys = keys.iter().map(|&key| Arc::clone(batch.column(key))).collect_vec();
            let mut hashes = hash_keys(&keys, 0)?;
            if spec.ignores_nulls() {
                spread_nulls(&keys, &mut hashes, 0);
            }
            Ok(hashes)
        };
        let places: Vec<Vec<u64>> = sample
            .places
            .iter()
            .map(|batches| batches.iter().map(hashes_of).flatten_ok().try_collect())
            .try_collect()?;
        let Estimate { rows, columns, .. } = estimate;
        let distinct = keys
            .iter()
            .filter_map(|&key| columns.get(key))
            .map(|c| c.distinct)
            .product::<f64>()
            .min(*rows);
        let profile = KeyProfile::of_samples(&places, *rows, distinct);

        let partitions = context.machine.cores;
        let light = (rows - profile.heavy.iter().map(|key| key.rows).sum::<f64>()).max(0.0);
        let mut rows = vec![light / partitions as f64; partitions];
        profile.heavy.iter().for_each(|key| rows[partition_of(key.hash, partitions)] += key.rows);
        let size = |rows: f64| {
            let most = (usize::MAX / 8 / partitions) as f64;
            Size {
                rows: rows.min(most) as usize,
                bytes: (rows * estimate.row_width()).min(most) as usize,
            }
        };
        Ok(Shuffled { sizes: rows.into_iter().map(size).collect(), profile: Some(profile) })
    }
}
