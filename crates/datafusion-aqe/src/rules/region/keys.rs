//! The key sets of a region's finished inputs. Each is gathered once, when a rule first misses it.

use std::sync::Arc;

use datafusion::common::Result;

use super::Region;
use crate::rules::reorder::ColumnId;
use crate::stage::Stage;
use crate::stage::tasks::side_by_side;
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

    pub(super) async fn gather_missing_keys(&mut self) -> Result<()> {
        let gathered = side_by_side(self.missing_keys.drain(..).map(|keys| {
            let context = Arc::clone(&self.context);
            async move {
                Ok((context.measure.keys(&context, &keys.stage, &keys.positions).await?, keys))
            }
        }));
        for (set, keys) in gathered.await? {
            self.inputs[keys.input].key_sets.insert(keys.columns, set.map(Arc::new));
        }
        Ok(())
    }
}
