//! Foresees skew before anything is shuffled.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinSide, Result};
use itertools::Itertools;

use super::Join;
use super::skew_split::{self, Shuffled};
use crate::report::{Decision, DecisionKind, Objection};
use crate::rules::Demand;
use crate::rules::layout::{Load, skew};
use crate::rules::subplan::Subplan;
use crate::stats::estimate::Estimate;
use crate::stats::keys::{KeyProfile, hash_keys, partition_of, spread_nulls};
use crate::stats::{Sample, Size};

/// How many times its estimate a hot key is feared to make a join.
const MOST_GROWTH: f64 = 16.0;

impl Join {
    /// Whether the first rows show a key that would overload one partition of a streaming join.
    pub(super) async fn looks_skewed(&self, held: &Subplan, streamed: &Subplan) -> Result<bool> {
        let (options, cores) = (&self.context.options, self.context.machine.cores);
        let could_matter = held.estimate.bytes() + streamed.estimate.bytes() + self.output.bytes()
            > options.skew_threshold.bytes() as f64 / MOST_GROWTH;
        if !could_matter || cores == 1 || self.demand == Demand::FirstRows {
            return Ok(false);
        }
        let rewrite = Decision::new(DecisionKind::SkewSplit, &self.subject);
        if !options.enable_key_statistics {
            self.context.decline(rewrite, Objection::turned_off("aqe.enable_key_statistics"));
            return Ok(false);
        }
        let [left, right] = self.by_role([held, streamed]);
        let [of_left, of_right] =
            [JoinSide::Left, JoinSide::Right].map(|side| self.spec.key_columns(side));
        let samples =
            Subplan::sample_both(&self.context, [(left, of_left), (right, of_right)]).await?;
        let sides = samples.into_iter().zip([(JoinSide::Left, left), (JoinSide::Right, right)]);
        let sides: Vec<_> = sides
            .map(|(sample, (side, input))| {
                ShuffleForecast::of(self, side, &input.estimate, &sample.unwrap_or_default())
            })
            .try_collect()?;
        let loads = skew_split::loads(sides[0].shuffled(), sides[1].shuffled());
        let target = options.advisory_partition_size.bytes().max(1);
        let can_split = |load: &Load| skew_split::cut(&self.spec, load, target).is_some();
        let verdict = skew::check(&loads, can_split, options);
        if let Err(objection) = verdict {
            let largest = loads.iter().map(Load::bytes).max().unwrap_or(0);
            self.context.decline(rewrite.bytes("est_largest_load", largest), objection);
        }
        Ok(verdict.is_ok())
    }
}

/// What an input's shuffle would look like, judged by a few of its rows.
struct ShuffleForecast {
    sizes: Vec<Size>,
    profile: KeyProfile,
}

impl ShuffleForecast {
    fn of(join: &Join, side: JoinSide, estimate: &Estimate, sample: &Sample) -> Result<Self> {
        let (spec, keys) = (&join.spec, join.spec.key_columns(side));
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

        let partitions = join.context.machine.cores;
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
        Ok(Self { sizes: rows.into_iter().map(size).collect(), profile })
    }

    fn shuffled(&self) -> Shuffled<'_> {
        Shuffled { sizes: &self.sizes, profile: Some(&self.profile) }
    }
}
