//! Whether a join's hash table fits in the pool, and setting its memory aside if so.

use std::sync::Arc;

use super::Join;
use super::out_of_core::hash_table_need;
use crate::memory::{JoinMemory, MemoryGrant};
use crate::plan::is_flat;
use crate::rules::PlanningContext;
use crate::rules::step::{Planned, Request, Then, ask, done};
use crate::rules::subplan::Subplan;
use crate::stage::data_size;
use crate::stats::Size;
use crate::stats::estimate::{Certainty, ColumnEstimate, Estimate};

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
        Certainty::Guessed => (side.unfiltered_rows, 8),
        Certainty::Informed | Certainty::Measured => (side.rows, 1),
    };
    hash_table_need(Estimate { rows, ..side.clone() }.size()) <= memory.unpromised() / margin
}

impl Join {
    pub(super) fn room_for(&self, held: &Subplan) -> Planned<Room> {
        let Some(memory) = self.context.join_memory.clone() else {
            return done(Room::Enough(None));
        };
        let Some(stage) = held.stage().cloned() else { return self.room_to_stream(held, memory) };
        let (need, kept) = (self.table_need(stage.size()), Some(Arc::clone(&stage)));
        let bytes = need.saturating_sub(stage.resident_bytes() + memory.broker.free());
        let fits_share = need <= memory.unpromised();
        let try_grant = move || {
            let grant = memory.try_grant(need, stage.resident_bytes());
            grant.map_or(Room::TooLittle, |grant| Room::Enough(Some(grant)))
        };
        match try_grant() {
            Room::TooLittle if fits_share => {
                ask(|reply| Request::Evict { bytes, kept, reply }).map_done(move |()| try_grant())
            }
            room => done(room),
        }
    }

    /// For a table that would be built from rows as they come.
    fn room_to_stream(&self, held: &Subplan, memory: JoinMemory) -> Planned<Room> {
        let (context, mut size) = (Arc::clone(&self.context), held.estimate.clone());
        if !context.capabilities.can_look_ahead || !is_roomy_for(&context, &size) {
            return done(Room::TooLittle);
        }
        // Statistics say little of how long texts and lists are in memory.
        let schema = held.schema();
        let has_fixed_width = schema.fields().iter().all(|field| field.data_type().is_primitive());
        let sample = if has_fixed_width {
            done(None)
        } else {
            held.sample((0..schema.fields().len()).collect())
        };
        // Without a shuffle to copy them, DataFusion counts a buffer once for each batch that shares it.
        let is_copied = !self.is_never_partitioned() && context.machine.cores > 1;
        // Nor does a shuffle copy the strings inside a nested column, or a dictionary's values.
        let is_copied = is_copied && schema.fields().iter().all(|field| is_flat(field.data_type()));
        let indexes = self.with_indexes(Size { rows: 1, bytes: 0 }).bytes as f64;
        sample.map_done(move |sample| {
            match sample.filter(|sample| sample.rows() > 0) {
                Some(sample) => {
                    size.calibrate_width(sample.rows(), sample.batches().map(data_size).sum())
                }
                None if has_fixed_width => {}
                None => size.certainty = size.certainty.min(Certainty::Guessed),
            }
            size.columns.push(ColumnEstimate { width: indexes, ..ColumnEstimate::mark() });
            if !is_copied {
                size.certainty = size.certainty.min(Certainty::Guessed);
            }
            let promise = is_roomy_for(&context, &size)
                .then(|| memory.try_promise(hash_table_need(size.size())));
            promise.flatten().map_or(Room::TooLittle, |promise| {
                context.promises.lock().push(promise);
                Room::Enough(None)
            })
        })
    }
}
