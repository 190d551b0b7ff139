//! One description of a file scan, which each rule that changes a scan fills in.

use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSource;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};

use super::expr::constant_value;
use super::source::{as_bare_file_scan, files, table_columns};
use crate::plan::prelude::*;

#[derive(Clone)]
pub(crate) struct Scan {
    pub config: FileScanConfig,
    /// Expressions that are given to it are over this node's output.
    written: Plan,
}

impl Scan {
    /// `None` unless it is a file scan that may be built again, and whose limit would not change.
    pub fn of(leaf: &Plan) -> Option<Self> {
        let config = as_bare_file_scan(leaf).filter(|scan| scan.limit.is_none())?.clone();
        Some(Self { config, written: Arc::clone(leaf) })
    }

    pub fn files(&self) -> impl Iterator<Item = &PartitionedFile> + Clone {
        files(&self.config)
    }

    /// The same rows, dealt to partitions in another way.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub fn with_groups(self, groups: Vec<FileGroup>) -> Self {
        Self {
            config: FileScanConfigBuilder::from(self.config).with_file_groups(groups).build(),
            ..self
        }
    }

    /// Fewer rows, each in the partition that had it.
    pub fn with_files(
        self,
        mut change: impl FnMut(&PartitionedFile) -> Option<PartitionedFile>,
    ) -> Self {
        let groups = self.config.file_groups.iter();
        let groups = groups.map(|group| group.iter().filter_map(&mut change).collect()).collect();
        let statistics = self.config.statistics().to_inexact();
        let config = FileScanConfigBuilder::from(self.config).with_file_groups(groups);
        Self { config: config.with_statistics(statistics).build(), ..self }
    }

    /// `kept` says of each file in turn whether it stays.
    pub fn keeping(self, kept: impl IntoIterator<Item = bool>) -> Self {
        let mut kept = kept.into_iter();
        self.with_files(|file| (kept.next() != Some(false)).then(|| file.clone()))
    }

    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub fn with_source(self, source: Arc<dyn FileSource>) -> Self {
        Self {
            config: FileScanConfigBuilder::from(self.config).with_source(source).build(),
            ..self
        }
    }

    /// The same files as columns of `table`. A file source can only be narrowed, so it is built anew,
    /// and only Parquet's shows all its settings.
    #[cfg(feature = "parquet")]
    pub fn of_parquet_table(self, table: TableSchema, columns: Vec<usize>) -> Option<Self> {
        use datafusion::datasource::physical_plan::ParquetSource;
        let old = super::source::as_parquet(&self.config)?;
        let options =
            Some(old.table_parquet_options()).filter(|it| it.crypto.factory_id.is_none())?;
        let mut source = ParquetSource::new(table)
            .with_table_parquet_options(options.clone())
            .with_parquet_file_reader_factory(Arc::clone(old.parquet_file_reader_factory()?));
        if let Some(hint) = options.global.metadata_size_hint {
            source = source.with_metadata_size_hint(hint);
        }
        if let Some(predicate) = old.filter() {
            source = source.with_predicate(predicate);
        }
        let builder = FileScanConfigBuilder::from(self.config).with_source(Arc::new(source));
        let config = builder.with_projection_indices(Some(columns)).ok()?.build();
        Self::of(&(DataSourceExec::from_data_source(config) as Plan))
    }

    #[cfg(not(feature = "parquet"))]
    pub fn of_parquet_table(self, _: TableSchema, _: Vec<usize>) -> Option<Self> {
        None
    }

    /// Without the Hive partitions whose values fail `condition`, if it reads nothing else.
    pub fn without_folders_failing(self, condition: &Expr) -> Self {
        let (read, config) = (table_columns(&self.written), self.config.clone());
        let partition_column = |index: usize| {
            let position = (*read.get(index)?)?.checked_sub(config.file_schema().fields().len())?;
            Some((position, config.table_partition_cols().get(position)?.data_type()))
        };
        let columns = columns_of(condition);
        if columns.is_empty() || !columns.iter().all(|&at| partition_column(at).is_some()) {
            return self;
        }
        let passes = |file: &PartitionedFile| {
            let value = |index| {
                let (position, data_type) = partition_column(index)?;
                Some(lit(file.partition_values.get(position)?.cast_to(data_type).ok()?))
            };
            Some(constant_value(&substitute(condition, value).ok()?).ok()? == true.into())
        };
        self.keeping(files(&config).map(|file| passes(file) != Some(false)))
    }

    /// Lets it skip the files, row groups and pages whose statistics show that they fail `condition`.
    /// Rows that fail it may still be read. Its constants are left out of reports.
    pub fn skipping_by(self, condition: Expr) -> Result<Self> {
        let hidden = hiding_values(condition, &self.written.schema());
        self.with_predicate(hidden)
    }

    /// Adds `predicate` to those that its source knows of.
    pub fn with_predicate(self, predicate: Expr) -> Result<Self> {
        let pushed =
            self.config.try_pushdown_filters(vec![predicate], &ConfigOptions::default())?;
        let changed =
            pushed.updated_node.as_ref().and_then(|node| node.downcast_ref::<FileScanConfig>());
        Ok(Self { config: changed.cloned().unwrap_or(self.config), ..self })
    }

    pub fn into_plan(self) -> Plan {
        DataSourceExec::from_data_source(self.config)
    }
}

/// `condition` as a finished dynamic filter, which reports cut off, and by which a scan also skips
/// whole files.
pub(crate) fn hiding_values(condition: Expr, schema: &Schema) -> Expr {
    let read = columns_of(&condition).into_iter().map(|at| column(schema, at));
    let dynamic = DynamicFilterPhysicalExpr::new(read.collect(), condition);
    dynamic.mark_complete();
    Arc::new(dynamic)
}
