//! The key sets of a region's finished inputs. Each is gathered once, when a rule first misses it.

use std::sync::Arc;

use itertools::Itertools;

use super::Region;
use crate::rules::reorder::ColumnId;
use crate::rules::step::{Planned, Request, Then, ask, side_by_side};
use crate::stage::Stage;
use crate::stats::keys::KeySet;

pub(super) struct MissingKeys {
    input: usize,
    columns: Vec<ColumnId>,
    stage: Arc<Stage>,
    positions: Vec<usize>,
}

impl Region {
    /// The set of a finished input's values in `columns`. If it has yet to be gathered, it is noted
    /// as missing, and the caller's choice must be made again.
    pub(super) fn key_set(&mut self, input: usize, columns: Vec<ColumnId>) -> Option<Arc<KeySet>> {
        let own = &self.inputs[input];
        let stage = own.subplan.stage().filter(|_| self.context.options.enable_key_statistics)?;
        if let Some(known) = own.key_sets.get(&columns) {
            return known.clone();
        }
        let positions =
            columns.iter().map(|&column| own.position(column)).collect::<Option<_>>()?;
        if !self.missing_keys.iter().any(|other| other.input == input && other.columns == columns) {
            self.missing_keys.push(MissingKeys {
                input,
                columns,
                stage: Arc::clone(stage),
                positions,
            });
        }
        None
    }

    pub(super) fn gather_missing_keys(mut self) -> Planned<Self> {
        let missing = std::mem::take(&mut self.missing_keys);
        let requests = missing.iter().map(|keys| {
            let (stage, columns) = (Arc::clone(&keys.stage), keys.positions.clone());
            || ask(|reply| Request::GatherKeys { stage, columns, reply })
        });
        side_by_side(requests.collect_vec()).map_done(|sets| {
            for (keys, set) in missing.into_iter().zip(sets) {
                self.inputs[keys.input].key_sets.insert(keys.columns, set.map(Arc::new));
            }
            self
        })
    }
}
