//! A scan of CSV or JSON that opens its files in another way.

use datafusion::datasource::physical_plan::{FileOpener, FileSource};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion_datasource::file_compression_type::FileCompressionType;

use crate::plan::prelude::*;

/// How one partition of a scan reads.
#[derive(Clone)]
pub(crate) struct Reading {
    pub store: Arc<dyn ObjectStore>,
    pub compression: FileCompressionType,
    pub batch_size: usize,
    /// All the columns of a file.
    pub schema: SchemaRef,
    /// Those that the opener is to give.
    pub columns: Vec<usize>,
}

type Open = dyn Fn(Reading) -> Result<Arc<dyn FileOpener>> + Send + Sync;

pub(crate) fn opened_by(scan: &FileScanConfig, open: Arc<Open>) -> Plan {
    let mut changed = scan.clone();
    changed.file_source =
        Arc::new(TextSource { inner: Arc::clone(&scan.file_source), batch_size: 1, open });
    DataSourceExec::from_data_source(changed)
}

#[derive(Clone)]
pub(crate) struct TextSource {
    inner: Arc<dyn FileSource>,
    batch_size: usize,
    open: Arc<Open>,
}

impl FileSource for TextSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let schema = self.table_schema().file_schema();
        let projection = match self.projection() {
            Some(projection) => SplitProjection::new(schema, projection),
            None => SplitProjection::unprojected(self.table_schema()),
        };
        let opener = (self.open)(Reading {
            store,
            compression: scan.file_compression_type,
            batch_size: self.batch_size,
            schema: Arc::clone(schema),
            columns: projection.file_indices.clone(),
        })?;
        ProjectionOpener::try_new(projection, opener, schema)
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn supports_repartitioning(&self) -> bool {
        self.inner.supports_repartitioning()
    }

    fn table_schema(&self) -> &TableSchema {
        self.inner.table_schema()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.inner.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.inner.metrics()
    }

    fn file_type(&self) -> &str {
        self.inner.file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt_extra(format, f)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(f)
    }
}
