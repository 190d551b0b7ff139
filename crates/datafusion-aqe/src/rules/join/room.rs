//! Whether a join's hash table fits in the pool, and setting its memory aside if so.

use super::Join;
use super::out_of_core::hash_table_need;
use crate::memory::{JoinMemory, MemoryGrant};
use crate::rules::prelude::*;
use crate::stage::data_size;

const MARGIN_FOR_A_GUESS: usize = 8;

/// Whether a hash table can be built in memory.
pub(super) enum Room {
    /// With a grant, if the pool is bounded.
    Enough(Option<MemoryGrant>),
    TooLittle,
}

/// Whether a side's table fits the share that is left, with a wide margin if its size is a guess.
pub(in crate::rules) fn is_roomy_for(context: &PlanningContext, side: &Estimate) -> bool {
    let Some(memory) = &context.join_memory else { return true };
    let (rows, margin) = match side.certainty {
        Certainty::Unknown => return false,
        Certainty::Guessed => (side.unfiltered_rows, MARGIN_FOR_A_GUESS),
        Certainty::Informed | Certainty::Measured => (side.rows, 1),
    };
    hash_table_need(Estimate { rows, ..side.clone() }.size()) <= memory.unpromised() / margin
}

impl Join {
    pub(super) async fn room_for(&self, held: &Subplan) -> Result<Room> {
        let Some(memory) = &self.context.join_memory else { return Ok(Room::Enough(None)) };
        let Some(stage) = held.stage() else { return Ok(self.room_to_stream(held, memory).await) };
        let need = self.table_need(stage.size());
        let lacking = need.saturating_sub(stage.resident_bytes() + memory.broker.free());
        let mut grant = memory.try_grant(need, stage.resident_bytes());
        if grant.is_none() && need <= memory.unpromised() {
            self.context.measure.evict(lacking, Some(stage)).await?;
            grant = memory.try_grant(need, stage.resident_bytes());
        }
        Ok(grant.map_or(Room::TooLittle, |grant| Room::Enough(Some(grant))))
    }

    /// For a table that would be built from rows as they come.
    async fn room_to_stream(&self, held: &Subplan, memory: &JoinMemory) -> Room {
        let (context, mut size, schema) = (&self.context, held.estimate.clone(), held.schema());
        if !context.capabilities.streams || !is_roomy_for(context, &size) {
            return Room::TooLittle;
        }
        // Without a shuffle to copy them, DataFusion counts a buffer once for each batch that shares it.
        // Nor does a shuffle copy the strings inside a nested column, or a dictionary's values.
        let mut is_foreseeable = !self.is_never_partitioned()
            && context.machine.cores > 1
            && schema.fields().iter().all(|field| is_flat(field.data_type()));
        // Statistics say little of how long texts and lists are in memory.
        if !schema.fields().iter().all(|field| field.data_type().is_primitive()) {
            let sample = held.sample(context, (0..schema.fields().len()).collect()).await;
            match sample.filter(|sample| sample.rows() > 0) {
                Some(sample) => {
                    size.calibrate_width(sample.rows(), sample.batches().map(data_size).sum())
                }
                None => is_foreseeable = false,
            }
        }
        let indexes = self.with_indexes(Size { rows: 1, bytes: 0 }).bytes as f64;
        size.columns.push(ColumnEstimate { width: indexes, ..ColumnEstimate::mark() });
        if !is_foreseeable {
            size.certainty = size.certainty.min(Certainty::Guessed);
        }
        let promise =
            is_roomy_for(context, &size).then(|| memory.try_promise(hash_table_need(size.size())));
        promise.flatten().map_or(Room::TooLittle, |promise| {
            context.promises.lock().push(promise);
            Room::Enough(None)
        })
    }
}
