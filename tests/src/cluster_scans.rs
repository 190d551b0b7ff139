//! A scan goes to the cluster only if it arrives whole. Any other runs in the client.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::config::EncryptionFactoryOptions;
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, ParquetAccessPlan,
};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::parquet_encryption::EncryptionFactory;
use datafusion::logical_expr::Expr;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::encryption::decrypt::FileDecryptionProperties;
use datafusion::parquet::encryption::encrypt::FileEncryptionProperties;
use datafusion::physical_expr_adapter::DefaultPhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::Distribute;
use datafusion_aqe::cluster::{JobScheduler, connect, run_task};
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::{STAGE_STORE, on_mock_cluster};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::source::Source;

type Plan = Arc<dyn ExecutionPlan>;

const FILES: &str = "memory://files";
const ROWS: &str = "(SELECT value % 50 AS k, value AS v FROM range(1000))";
const KEY: &str = "30313233343536373839303132333435";
const JOIN: &str = "SELECT count(*), sum(t.v) FROM t JOIN r USING (k)";

struct Tables {
    ctx: SessionContext,
    files: Arc<InMemory>,
}

impl Tables {
    async fn new() -> Self {
        let ctx = session("aqe.client_stage_rows=0 optimizer.repartition_file_min_size=100");
        let files = Arc::new(InMemory::new());
        ctx.register_object_store(&FILES.parse().unwrap(), Arc::clone(&files) as _);
        execute(&ctx, &format!("CREATE TABLE r AS {ROWS}")).await;
        Self { ctx: on_mock_cluster(ctx, None).await.unwrap(), files }
    }

    async fn put(&self, name: &str, content: impl Into<Vec<u8>>) {
        self.files.put(&name.into(), content.into().into()).await.unwrap();
    }

    async fn write(&self, name: &str, options: &str) {
        execute(&stock(&self.ctx), &format!("COPY {ROWS} TO '{FILES}/{name}' {options}")).await;
    }

    /// Makes the file table `t`.
    async fn declare(&self, format: &str, name: &str, options: &str) {
        let table = format!("t (k BIGINT, v BIGINT) STORED AS {format} LOCATION '{FILES}/{name}'");
        let create = format!("DROP TABLE IF EXISTS t; CREATE EXTERNAL TABLE {table} {options}");
        execute(&self.ctx, &create).await;
    }

    async fn file(&self, name: &str) -> PartitionedFile {
        PartitionedFile::new_from_meta(self.files.head(&name.into()).await.unwrap())
    }

    /// Makes the scan table `t`.
    fn provide(&self, scan: FileScanConfigBuilder) {
        self.ctx.deregister_table("t").unwrap();
        self.ctx.register_table("t", Arc::new(Provider(scan.build()))).unwrap();
    }

    async fn assert_kept(&self, reason: &str) {
        let union =
            "SELECT k, sum(v) FROM (SELECT k, v FROM t UNION ALL SELECT * FROM r) GROUP BY k";
        let sorted = "SELECT v FROM t WHERE v % 2 = 0 ORDER BY v DESC LIMIT 7";
        for sql in [JOIN, union, sorted] {
            let ran = checked(&self.ctx, sql).await;
            assert!(reasons(&ran).iter().any(|why| why.contains(reason)), "{}", ran.report);
        }
    }

    async fn assert_sent(&self) {
        let ran = checked(&self.ctx, JOIN).await;
        assert_eq!(reasons(&ran), [""; 0]);
        assert_all_stages_were_jobs(&ran);
    }
}

fn reasons(ran: &Ran) -> Vec<&str> {
    let kept = ran.report.declined.iter().filter(|declined| declined.rewrite.kind == Distribute);
    kept.map(|declined| declined.reason.as_str()).collect()
}

fn assert_all_stages_were_jobs(ran: &Ran) {
    let stages = &ran.report.stages;
    assert!(!stages.is_empty() && stages.iter().all(|stage| stage.spilled_bytes == stage.bytes));
}

#[tokio::test]
async fn plain_files_are_sent() {
    let tables = Tables::new().await;
    for format in ["csv", "json", "arrow", "parquet"] {
        let name = format!("t.{format}");
        tables.write(&name, "").await;
        tables.declare(format, &name, "").await;
        tables.assert_sent().await;
    }
    tables.put("own.csv", "# a comment\n'1'|2\n3\n").await;
    let dialect = "OPTIONS (has_header false, delimiter '|', quote '''', comment '#', \
        truncated_rows true, newlines_in_values true)";
    tables.declare("csv", "own.csv", dialect).await;
    tables.assert_sent().await;
}

#[tokio::test]
async fn a_format_whose_options_would_be_lost_is_read_in_the_client() {
    let tables = Tables::new().await;
    for (format, compression, suffix) in [("csv", "gzip", "gz"), ("json", "zstd", "zst")] {
        let (name, options) =
            (format!("t.{format}.{suffix}"), format!("OPTIONS (compression {compression})"));
        tables.write(&name, &format!("STORED AS {format} {options}")).await;
        tables.declare(format, &name, &options).await;
        tables.assert_kept("compression").await;
    }

    tables.put("t.csv", "k,v|1,2|3,4|").await;
    tables.declare("csv", "t.csv", "OPTIONS (terminator '|')").await;
    tables.assert_kept("terminator").await;

    tables.put("t.json", r#"[{"k": 1, "v": 2}, {"k": 3, "v": 4}]"#).await;
    tables.declare("json", "t.json", "OPTIONS (newline_delimited false)").await;
    tables.assert_kept("JSON arrays").await;

    let batches = stock(&tables.ctx).table("r").await.unwrap().collect().await.unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| stream.write(batch).unwrap());
    tables.put("t.arrow", stream.into_inner().unwrap()).await;
    tables.declare("arrow", "t.arrow", "").await;
    tables.assert_kept("Arrow streams").await;
}

#[tokio::test]
async fn an_encrypted_file_is_read_in_the_client() {
    let tables = Tables::new().await;
    let key = |step| format!("OPTIONS ('format.crypto.file_{step}.footer_key_as_hex' '{KEY}')");
    tables.write("t.parquet", &key("encryption")).await;
    tables.declare("parquet", "t.parquet", &key("decryption")).await;
    tables.assert_kept("encryption").await;

    let source = ParquetSource::new(schema()).with_encryption_factory(Arc::new(Keys));
    tables.provide(scan_of(source).with_file(tables.file("t.parquet").await));
    tables.assert_kept("encryption").await;
}

#[tokio::test]
async fn what_a_provider_adds_to_a_scan_keeps_it_in_the_client() {
    let tables = Tables::new().await;
    tables.write("t.parquet", "OPTIONS (max_row_group_size 500)").await;
    let (file, source) = (tables.file("t.parquet").await, || ParquetSource::new(schema()));
    let reading_with = |factory| scan_of(source().with_parquet_file_reader_factory(factory));
    let stock_reader = |store| Arc::new(DefaultParquetFileReaderFactory::new(store));
    let files: Arc<dyn ObjectStore> = Arc::clone(&tables.files) as _;

    tables.provide(reading_with(stock_reader(Arc::clone(&files))).with_file(file.clone()));
    tables.assert_sent().await;

    let mut half_deleted = ParquetAccessPlan::new_all(2);
    half_deleted.skip(1);
    tables.provide(scan_of(source()).with_file(file.clone().with_extension(half_deleted)));
    tables.assert_kept("extensions").await;

    let adapter = Arc::new(DefaultPhysicalExprAdapterFactory);
    tables.provide(scan_of(source()).with_file(file.clone()).with_expr_adapter(Some(adapter)));
    tables.assert_kept("expression adapter").await;

    let own_reader = Arc::new(OwnReader(stock_reader(Arc::clone(&files))));
    tables.provide(reading_with(own_reader).with_file(file.clone()));
    tables.assert_kept("reader factory").await;

    files.rename(&"t.parquet".into(), &"elsewhere/t.parquet".into()).await.unwrap();
    let elsewhere = stock_reader(Arc::new(PrefixStore::new(files, "elsewhere")));
    tables.provide(reading_with(elsewhere).with_file(file));
    tables.assert_kept("reader factory").await;
}

#[tokio::test]
async fn row_numbers_and_huge_limits_are_computed_in_the_client() {
    let tables = Tables::new().await;
    tables.write("t.parquet", "").await;
    tables.declare("parquet", "t.parquet", "").await;
    for (sql, reason) in [
        ("SELECT file_row_index(), v FROM t", "virtual columns"),
        ("SELECT sum(v) FROM (SELECT v FROM t LIMIT 4294967297)", "32 bits"),
    ] {
        let ran = checked(&tables.ctx, sql).await;
        assert!(reasons(&ran).iter().any(|why| why.contains(reason)), "{}", ran.report);
    }
}

#[tokio::test]
async fn a_source_runs_in_the_client_unless_the_users_codec_encodes_it() {
    let tables = Tables::new().await;
    Source::new(1000, 50).register(&tables.ctx, "t");
    let ran = checked(&tables.ctx, JOIN).await;
    assert_eq!(reasons(&ran), ["no codec encodes it"]);

    let union = "SELECT k, sum(v) FROM (SELECT k, v FROM t UNION ALL SELECT * FROM r) GROUP BY k";
    let ran = checked(&tables.ctx, union).await;
    let in_client = ran.report.stages.iter().filter(|stage| stage.spilled_bytes < stage.bytes);
    assert_eq!(in_client.map(|stage| stage.rows).collect::<Vec<_>>(), [1000], "{}", ran.report);

    let own = Arc::new(OwnCluster { ctx: tables.ctx.task_ctx(), nodes: Default::default() });
    let ctx = connect(tables.ctx, Arc::clone(&own) as _, own, STAGE_STORE).await.unwrap();
    Tables { ctx, ..tables }.assert_sent().await;
}

fn schema() -> SchemaRef {
    Arc::new(Schema::new(["k", "v"].map(|name| Field::new(name, DataType::Int64, true)).to_vec()))
}

fn scan_of(source: ParquetSource) -> FileScanConfigBuilder {
    FileScanConfigBuilder::new(ObjectStoreUrl::parse(FILES).unwrap(), Arc::new(source))
}

#[derive(Debug)]
struct Provider(FileScanConfig);

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let scan = FileScanConfigBuilder::from(self.0.clone());
        Ok(DataSourceExec::from_data_source(
            scan.with_projection_indices(columns.cloned())?.build(),
        ))
    }
}

#[derive(Debug)]
struct OwnReader(Arc<DefaultParquetFileReaderFactory>);

impl ParquetFileReaderFactory for OwnReader {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        self.0.create_reader(partition, file, hint, metrics)
    }
}

#[derive(Debug)]
struct Keys;

#[async_trait]
impl EncryptionFactory for Keys {
    async fn get_file_encryption_properties(
        &self,
        _: &EncryptionFactoryOptions,
        _: &SchemaRef,
        _: &Path,
    ) -> Result<Option<Arc<FileEncryptionProperties>>> {
        Ok(None)
    }

    async fn get_file_decryption_properties(
        &self,
        _: &EncryptionFactoryOptions,
        _: &Path,
    ) -> Result<Option<Arc<FileDecryptionProperties>>> {
        Ok(Some(FileDecryptionProperties::builder(b"0123456789012345".to_vec()).build()?))
    }
}

/// A cluster whose codec encodes any node, as its place in a list.
#[derive(Debug)]
struct OwnCluster {
    ctx: Arc<TaskContext>,
    nodes: std::sync::Mutex<Vec<Plan>>,
}

#[async_trait]
impl JobScheduler for OwnCluster {
    async fn run_job(&self, tickets: Vec<Vec<u8>>) -> Result<()> {
        for ticket in &tickets {
            run_task(ticket, &self.ctx, self).await?;
        }
        Ok(())
    }
}

impl PhysicalExtensionCodec for OwnCluster {
    fn try_decode(
        &self,
        place: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        Ok(Arc::clone(&self.nodes.lock().unwrap()[usize::from(place[0])]))
    }

    fn try_encode(
        &self,
        node: Plan,
        place: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let mut nodes = self.nodes.lock().unwrap();
        place.push(nodes.len().try_into().unwrap());
        nodes.push(node);
        Ok(())
    }
}
