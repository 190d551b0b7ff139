//! Foresees skew before anything is shuffled.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinSide, Result};
use itertools::Itertools;

use super::input::{Input, Rows};
use super::query::Query;
use super::sample::{can_sample, sample};
use crate::plan::estimate::Estimate;
use crate::plan::join::JoinSpec;
use crate::rules::skew_split::Shuffled;
use crate::stage::Size;
use crate::stage::keys::{KeyProfile, hash_keys, partition_of, spread_nulls};

/// What an input's shuffle would look like, judged by a few of its rows.
pub(super) struct Glimpse {
    sizes: Vec<Size>,
    profile: KeyProfile,
}

impl Glimpse {
    pub async fn of(query: &Query, input: &Input, spec: &JoinSpec, side: JoinSide) -> Result<Self> {
        let keys = spec.key_columns(side);
        let places = match &input.rows {
            Rows::Stored(stage) => vec![stage.sample()],
            Rows::Planned(plan) if can_sample(plan) => {
                sample(query, plan).await.map(|s| s.outputs).unwrap_or_default()
            }
            Rows::Planned(_) => Vec::new(),
        };
        let hashes_of = |batch: &RecordBatch| -> Result<_> {
            let keys = keys.iter().map(|&key| Arc::clone(batch.column(key))).collect_vec();
            let mut hashes = hash_keys(&keys, 0)?;
            if spec.ignores_nulls() {
                spread_nulls(&keys, &mut hashes, 0);
            }
            Ok(hashes)
        };
        let places: Vec<Vec<u64>> = places
            .iter()
            .map(|batches| batches.iter().map(hashes_of).flatten_ok().try_collect())
            .try_collect()?;
        let Estimate { rows, columns, .. } = &input.estimate;
        let distinct = keys
            .iter()
            .filter_map(|&key| columns.get(key))
            .map(|c| c.distinct)
            .product::<f64>()
            .min(*rows);
        let profile = KeyProfile::of_samples(&places, *rows, distinct);

        let partitions = query.machine.cores;
        let light = (rows - profile.heavy.iter().map(|key| key.rows).sum::<f64>()).max(0.0);
        let mut rows = vec![light / partitions as f64; partitions];
        profile.heavy.iter().for_each(|key| rows[partition_of(key.hash, partitions)] += key.rows);
        let size = |rows: f64| {
            let most = (usize::MAX / 8 / partitions) as f64;
            Size {
                rows: rows.min(most) as usize,
                bytes: (rows * input.estimate.row_width()).min(most) as usize,
            }
        };
        Ok(Self { sizes: rows.into_iter().map(size).collect(), profile })
    }

    pub fn shuffled(&self) -> Shuffled<'_> {
        Shuffled { sizes: &self.sizes, profile: Some(&self.profile) }
    }
}
