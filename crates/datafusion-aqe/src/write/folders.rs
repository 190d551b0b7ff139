//! Finds the partition of each row of a partitioned write.

use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::HashMap;
use datafusion::datasource::physical_plan::{FileGroup, FileSinkConfig};
use object_store::path::Path;

use super::sink::folder_of;
use crate::common::*;
use crate::compat::null_folders;

pub(super) struct Folders {
    /// By a partition's number.
    pub paths: Vec<Path>,
    config: FileSinkConfig,
    keys: Vec<usize>,
    /// The columns that go into the files.
    pub written: Vec<usize>,
    by_key: HashMap<Box<[u8]>, usize>,
    by_path: HashMap<Path, usize>,
}

/// Those that choose a row's folder.
pub(super) fn key_columns(config: &FileSinkConfig, schema: &Schema) -> Result<Vec<usize>> {
    Ok(config.table_partition_cols.iter().map(|(name, _)| schema.index_of(name)).try_collect()?)
}

impl Folders {
    pub fn try_new(config: &FileSinkConfig, schema: &Schema) -> Result<Self> {
        let is_key = |at: &usize| {
            config.table_partition_cols.iter().any(|(name, _)| name == schema.field(*at).name())
        };
        let all = 0..schema.fields().len();
        Ok(Self {
            paths: Vec::new(),
            // It is copied for each partition, and may list all files of a table.
            config: FileSinkConfig { file_group: FileGroup::default(), ..config.clone() },
            written: all.filter(|at| config.keep_partition_by_columns || !is_key(at)).collect(),
            keys: key_columns(config, schema)?,
            by_key: HashMap::new(),
            by_path: HashMap::new(),
        })
    }

    /// The number of each row's partition.
    pub async fn of(&mut self, batch: &RecordBatch, ctx: &Arc<TaskContext>) -> Result<Vec<usize>> {
        let keys = self.keys.iter().map(|&at| Arc::clone(batch.column(at))).collect_vec();
        let fields = keys.iter().map(|key| SortField::new(key.data_type().clone()));
        let keys = RowConverter::new(fields.collect())?.convert_columns(&keys)?;
        let mut numbers = Vec::with_capacity(batch.num_rows());
        for (row, key) in keys.iter().enumerate() {
            let number = match self.by_key.get(key.data()) {
                Some(number) => *number,
                None => {
                    let names = self.config.table_partition_cols.iter().map(|(name, _)| name);
                    let row = null_folders::named(batch.slice(row, 1), names)?;
                    let folder = null_folders::true_path(&folder_of(&self.config, row, ctx).await?);
                    let number = *self.by_path.entry(folder).or_insert_with_key(|folder| {
                        self.paths.push(folder.clone());
                        self.paths.len() - 1
                    });
                    self.by_key.insert(key.data().into(), number);
                    number
                }
            };
            numbers.push(number);
        }
        Ok(numbers)
    }
}
