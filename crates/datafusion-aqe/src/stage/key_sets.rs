//! Gathers the keys of a finished stage. Each task takes a share of the rows, and their sets are merged.

use std::pin::pin;

use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use super::tasks::side_by_side;
use super::{ReadSpec, Slice, Stage, StageStore, load};
use crate::plan::prelude::*;
use crate::stats::keys::{KeySet, KeyValues, MOST_LISTED, MOST_PRUNED_BY};

const MOST_ROWS_TO_LIST: usize = 4096;
const LEAST_TASK_ROWS: usize = 65_536;
/// Merging this many bytes of sets costs about as much as inserting one key.
const BYTES_MERGED_PER_KEY: usize = 16;

impl Stage {
    /// `None` if the pool has no room for it.
    pub async fn key_set(
        &self,
        columns: &[usize],
        store: &StageStore,
        cores: usize,
    ) -> Result<Option<KeySet>> {
        let rows = self.size().rows;
        let tasks = (rows / LEAST_TASK_ROWS).clamp(1, cores);
        let values = match columns {
            [column] => self.bounds(*column, tasks).await?,
            _ => KeyValues::Unordered,
        };
        let empty = || KeySet::empty(values.clone(), rows, |bytes| store.try_reserve(bytes));
        let Some(mut first) = empty() else { return Ok(None) };
        let tasks = tasks.min(1 + rows * BYTES_MERGED_PER_KEY / first.bytes().max(1));
        let sets = [first].into_iter().chain(std::iter::from_fn(empty)).take(tasks).collect_vec();

        let keys = columns.to_vec();
        let insert = move |set: &mut KeySet, batch: &RecordBatch| {
            set.insert(&keys.iter().map(|&at| Arc::clone(batch.column(at))).collect_vec())
        };
        let mut sets = self.fold(sets, insert).await?;
        let Some(mut set) = sets.pop() else { return Ok(None) };
        sets.into_iter().for_each(|other| set.merge(other));
        set.count(rows);
        if let (&[column], KeyValues::Between { .. }) = (columns, &values)
            && (2..=MOST_PRUNED_BY).contains(&set.distinct)
            && rows <= MOST_ROWS_TO_LIST
        {
            set.values = KeyValues::OneOf(self.list(column).await?);
        }
        Ok(Some(set))
    }

    /// Fills in [`KeySet::list`], if its keys are few and quick to list.
    pub async fn list_keys(&self, columns: &[usize], set: &mut KeySet) -> Result<()> {
        if let &[column] = columns
            && set.distinct <= MOST_LISTED
            && self.size().rows <= LEAST_TASK_ROWS
            && is_flat(values_of(self.schema.field(column).data_type()))
        {
            set.list = Some(self.list(column).await?);
        }
        Ok(())
    }

    /// Adds an equal share of the rows to each of `states`, side by side.
    async fn fold<S: Send + 'static>(
        &self,
        states: Vec<S>,
        add: impl Fn(&mut S, &RecordBatch) -> Result<()> + Clone + Send + 'static,
    ) -> Result<Vec<S>> {
        let shares = ReadSpec::cut(self.all_partitions(), states.len());
        let task = |(mut state, share): (S, ReadSpec)| {
            let (slices, add): (Vec<Slice>, _) = (self.slices(&share), add.clone());
            async move {
                let mut batches = pin!(load(slices, 0));
                while let Some(batch) = batches.try_next().await? {
                    add(&mut state, &batch)?;
                    tokio::task::consume_budget().await;
                }
                Ok(state)
            }
        };
        side_by_side(states.into_iter().zip(shares).map(task)).await
    }

    async fn bounds(&self, column: usize, tasks: usize) -> Result<KeyValues> {
        let data_type = self.schema.field(column).data_type();
        if !KeyValues::can_bound(data_type) {
            return Ok(KeyValues::Unordered);
        }
        let start = || -> Result<_> {
            Ok((MinAccumulator::try_new(data_type)?, MaxAccumulator::try_new(data_type)?))
        };
        let states = (0..tasks).map(|_| start()).try_collect()?;
        let states = self.fold(states, move |(min, max), batch| {
            min.update_batch(&batch.columns()[column..=column])?;
            max.update_batch(&batch.columns()[column..=column])
        });
        let (mut min, mut max) = start()?;
        for (mut least, mut greatest) in states.await? {
            min.update_batch(&[least.evaluate()?.to_array()?])?;
            max.update_batch(&[greatest.evaluate()?.to_array()?])?;
        }
        Ok(match (min.evaluate()?, max.evaluate()?) {
            (min, _) if min.is_null() => KeyValues::Unordered,
            (min, max) => KeyValues::Between { min, max },
        })
    }

    async fn list(&self, column: usize) -> Result<Vec<ScalarValue>> {
        let values = self.fold(vec![HashSet::new()], move |values, batch| {
            for row in 0..batch.num_rows() {
                values.insert(ScalarValue::try_from_array(batch.column(column), row)?);
            }
            Ok(())
        });
        Ok(values.await?.into_iter().flatten().filter(|value| !value.is_null()).collect())
    }
}
