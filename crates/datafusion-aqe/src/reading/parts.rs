//! Divides a file into the parts that are opened apart: one for each row group that may be read.

use datafusion::datasource::physical_plan::parquet::{
    PagePruningAccessPlanFilter, ParquetAccessPlan, ParquetFileMetrics, ParquetRowSelection,
    RowGroupAccess, RowGroupAccessPlanFilter, apply_file_schema_type_coercions,
};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::physical_expr::utils::{conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_optimizer::pruning::{FilePruner, PruningPredicateBuilder};

use super::cache::Version;
use super::source::{Footer, Source};
use crate::failure::StoreFailure;
use crate::plan::prelude::*;
use crate::plan::source::as_parquet;

/// On a file whose footer was not at hand when its scan was planned: the rows to read of it, or `None`.
#[derive(Clone)]
pub(crate) struct OnOpen(pub Arc<Selector>);
type Selector =
    dyn Fn(&PartitionedFile, Arc<ParquetMetaData>) -> Result<Option<PartitionedFile>> + Send + Sync;

/// A file with more row groups has too few rows in each.
const MOST_CACHED_GROUPS: usize = 1000;

/// A scan without its files.
pub(super) struct Scan {
    pub config: FileScanConfig,
    pub source: Arc<Source>,
    /// The columns of its table that it reads.
    pub columns: Vec<usize>,
}

pub(super) struct Part {
    pub file: PartitionedFile,
    /// What it takes to hold while it is decoded.
    pub bytes: usize,
    /// `None` if it is a whole file.
    pub group: Option<Group>,
}

pub(super) struct Group {
    pub footer: Arc<ParquetMetaData>,
    pub number: usize,
    pub access: RowGroupAccess,
    pub skipping: Arc<Skipping>,
    /// If the store has just shown that the file is as it was listed.
    pub version: Option<Version>,
}

/// The columns of a file whose statistics are sure to mean what they do for its table.
pub(super) struct Skipping {
    sure: Vec<usize>,
}

impl Skipping {
    fn of(scan: &FileScanConfig, stored: Option<&Schema>) -> Self {
        let schema = scan.file_schema();
        let tested = scan.file_source.filter().map(|it| columns_of(&it)).unwrap_or_default();
        let is_sure = |at: &usize| {
            // Bounds are found by a column's place.
            let (field, own) = (schema.fields().get(*at)?, stored?.fields().get(*at)?);
            let is_same = own.name() == field.name() && own.data_type() == field.data_type();
            // An adapter may find a column by its id, and a float's bounds leave NaN out.
            let is_by_name = scan.expr_adapter_factory.is_none() || field.metadata().is_empty();
            (is_same && is_by_name && is_exact(values_of(own.data_type()))).then_some(())
        };
        Self { sure: tested.into_iter().filter(|at| is_sure(at).is_some()).collect() }
    }

    /// The parts of the scan's filter, as they now stand, that read only those.
    fn predicate(&self, scan: &FileScanConfig) -> Option<Expr> {
        let now = snapshot_physical_expr(scan.file_source.filter()?).ok()?;
        let is_sure = |part: &&Expr| {
            let read = columns_of(part);
            !read.is_empty() && read.iter().all(|at| self.sure.contains(at))
        };
        conjunction_opt(split_conjunction(&now).into_iter().filter(is_sure).cloned())
    }

    /// What is left of `plan` by the bounds of row groups, and if asked, of pages.
    pub fn narrowed(
        &self,
        scan: &FileScanConfig,
        footer: &ParquetMetaData,
        plan: ParquetAccessPlan,
        by_pages: bool,
    ) -> ParquetAccessPlan {
        let options = as_parquet(scan).map(|it| &it.table_parquet_options().global);
        let Some(options) = options.filter(|it| it.pruning) else { return plan };
        let Some(predicate) = self.predicate(scan) else { return plan };
        let (schema, columns) = (scan.file_schema(), footer.file_metadata().schema_descr());
        let metrics = ParquetFileMetrics::new(0, "", &Default::default());
        let mut left = RowGroupAccessPlanFilter::new(plan);
        let pruning = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema));
        if let Some(pruning) = pruning.build(Arc::clone(&predicate)) {
            left.prune_by_statistics(schema, columns, footer.row_groups(), &pruning, &metrics);
        }
        if !by_pages || left.is_empty() || !options.enable_page_index {
            return left.build();
        }
        let pages = PagePruningAccessPlanFilter::new(&predicate, Arc::clone(schema));
        pages.prune_plan_with_page_index(left.build(), schema, columns, footer, &metrics)
    }
}

impl Scan {
    pub fn new(scan: &FileScanConfig, source: Arc<Source>) -> Self {
        let mut config = scan.clone();
        config.file_groups = Vec::new();
        let (projection, filter) = (scan.file_source.projection(), scan.file_source.filter());
        let given = projection.map(|it| it.column_indices()).unwrap_or_default();
        let columns =
            given.into_iter().chain(filter.iter().flat_map(columns_of)).sorted().dedup().collect();
        Self { config, source, columns }
    }

    /// Those of a row group that belong to these columns of the table.
    pub fn chunks<'a>(
        &'a self,
        footer: &'a ParquetMetaData,
        group: usize,
        columns: &'a [usize],
    ) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
        let fields = self.config.file_schema().fields();
        footer.row_group(group).columns().iter().filter(move |chunk| {
            let name = chunk.column_path().parts().first();
            columns.iter().filter_map(|at| fields.get(*at)).any(|it| Some(it.name()) == name)
        })
    }

    fn is_skipped_whole(&self, file: &PartitionedFile) -> bool {
        let (filter, schema) = (self.config.file_source.filter(), self.config.file_schema());
        let is_stored =
            |part: &&Expr| columns_of(part).iter().all(|at| *at < schema.fields().len());
        let stored =
            conjunction_opt(filter.iter().flat_map(split_conjunction).filter(is_stored).cloned());
        let pruner =
            stored.and_then(|it| FilePruner::try_new(it, schema, file, Default::default()));
        pruner.is_some_and(|mut it| it.should_prune().unwrap_or(false))
    }

    /// Together they have all rows of `file` that its scan would read, in order.
    pub async fn parts(
        self: Arc<Self>,
        file: PartitionedFile,
        is_whole: bool,
    ) -> Result<Vec<Part>> {
        if self.is_skipped_whole(&file) {
            return Ok(Vec::new());
        }
        let whole = |file, bytes| Ok(vec![Part { file, bytes, group: None }]);
        let footer = match self.source.footer(&file).await {
            Ok(footer) => footer,
            Err(error) if StoreFailure::of(&error).is_some() => return Err(error),
            // DataFusion will say what is wrong with it, or has a key for it.
            Err(_) => return whole(file, 0),
        };
        let file = match file.extensions.get() {
            Some(OnOpen(select)) => select(&file, Arc::clone(&footer))?,
            None => Some(file),
        };
        let Some(file) = file.map(|it| it.with_extension(Footer(Arc::clone(&footer)))) else {
            return Ok(Vec::new());
        };
        let bytes_of = |group| {
            self.chunks(&footer, group, &self.columns)
                .map(|it| it.compressed_size().max(0) as usize)
                .sum()
        };
        let count = footer.num_row_groups();
        let given =
            file.extensions.get().cloned().unwrap_or_else(|| ParquetAccessPlan::new_all(count));
        if is_whole || given.len() != count || file.extensions.contains::<ParquetRowSelection>() {
            return whole(file, (0..count).map(bytes_of).max().unwrap_or(0));
        }
        let mut in_range = RowGroupAccessPlanFilter::new(given);
        file.range.iter().for_each(|range| in_range.prune_by_range(footer.row_groups(), range));
        let stored = self.stored_schema(&file, &footer);
        let skipping = Arc::new(Skipping::of(&self.config, stored.as_ref()));
        let left = skipping.narrowed(&self.config, &footer, in_range.build(), false);
        let may_cache = left.row_group_index_iter().next().is_some()
            && count <= MOST_CACHED_GROUPS
            && stored.is_some_and(|it| self.needs_no_cast(&it));
        let version = if may_cache { self.version_of(&file).await? } else { None };
        // DataFusion goes through a whole footer for each part.
        if version.is_none() && self.source.fetcher.is_none() {
            return whole(file, 0);
        }
        let groups =
            left.into_inner().into_iter().enumerate().filter(|(_, access)| access.should_scan());
        let part = |(number, access): (usize, RowGroupAccess)| {
            let group = Group {
                footer: Arc::clone(&footer),
                number,
                access,
                skipping: Arc::clone(&skipping),
                version: version.clone(),
            };
            Part { file: file.clone(), bytes: bytes_of(number), group: Some(group) }
        };
        Ok(groups.map(part).collect())
    }

    /// With the types that DataFusion's reader gives. `None` if nothing here needs it.
    fn stored_schema(&self, listed: &PartitionedFile, footer: &ParquetMetaData) -> Option<Schema> {
        let (file, table) = (footer.file_metadata(), self.config.file_schema());
        (self.source.cache.is_some() || self.config.file_source.filter().is_some()).then_some(())?;
        let own = match &listed.arrow_schema {
            Some(given) => Schema::clone(given),
            None => parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()).ok()?,
        };
        Some(apply_file_schema_type_coercions(table, &own).unwrap_or(own))
    }

    /// A cast of a whole column could fail on a row that the scan skips.
    fn needs_no_cast(&self, stored: &Schema) -> bool {
        let fields = self.config.file_schema().fields();
        self.columns.iter().filter_map(|at| fields.get(*at)).all(|field| {
            stored
                .column_with_name(field.name())
                .is_none_or(|(_, own)| own.data_type() == field.data_type())
        })
    }

    /// A listing may be old, or someone else's. So the store is asked, with this session's rights.
    async fn version_of(&self, file: &PartitionedFile) -> Result<Option<Version>> {
        let Some(store) = self.source.cache.as_ref().and(self.source.store.as_ref()) else {
            return Ok(None);
        };
        let (listed, now) = (&file.object_meta, store.head(&file.object_meta.location).await?);
        Ok(Version::of(store, listed, now, self.source.is_of_delta))
    }
}

impl Part {
    /// What DataFusion is to read.
    pub fn into_file(self) -> PartitionedFile {
        let plan = self.group.map(|group| group.plan(group.access.clone()));
        plan.into_iter().fold(self.file, PartitionedFile::with_extension)
    }
}

impl Group {
    /// For its file, with nothing of the other row groups.
    pub fn plan(&self, access: RowGroupAccess) -> ParquetAccessPlan {
        let mut plan = ParquetAccessPlan::new_none(self.footer.num_row_groups());
        plan.set(self.number, access);
        plan
    }
}
