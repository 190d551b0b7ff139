//! A table provider that is no more helpful than it has to be, and can be made to misbehave.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, exec_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion::prelude::SessionContext;
use futures::StreamExt;

pub const PARTITIONS: usize = 2;
const BATCH_ROWS: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Error,
    Panic,
    Hang,
}

#[derive(Debug, Default)]
pub struct Counters {
    /// Partitions that were started.
    pub started: AtomicUsize,
    pub open_streams: AtomicUsize,
    pub batches: AtomicUsize,
    pub refusals: AtomicUsize,
}

/// Columns `k`, which is the row's number modulo `keys`, and `v`, which is the row's number.
#[derive(Debug, Clone, Default)]
pub struct Source {
    pub rows: usize,
    pub keys: usize,
    pub claimed_rows: Option<usize>,
    pub is_unbounded: bool,
    /// A scan has no rows a second time, until `reset_state`.
    pub is_cursor: bool,
    /// It takes filters, and then fails to plan a scan that has one.
    pub refuses_filters: bool,
    /// What happens in place of the batch of this number.
    pub fault: Option<(usize, Fault)>,
    pub counters: Arc<Counters>,
}

impl Source {
    pub fn new(rows: usize, keys: usize) -> Self {
        Self { rows, keys, ..Self::default() }
    }

    pub fn register(self, ctx: &SessionContext, name: &str) -> Arc<Counters> {
        let counters = Arc::clone(&self.counters);
        ctx.deregister_table(name).unwrap();
        ctx.register_table(name, Arc::new(self)).unwrap();
        counters
    }

    async fn batch(self, number: usize) -> Result<RecordBatch> {
        tokio::task::yield_now().await;
        match self.fault {
            Some((at, Fault::Error)) if at == number => return exec_err!("the source broke"),
            Some((at, Fault::Panic)) if at == number => panic!("the source broke"),
            Some((at, Fault::Hang)) if at == number => std::future::pending().await,
            _ => self.counters.batches.fetch_add(1, SeqCst),
        };
        let rows =
            (number * BATCH_ROWS..self.rows.min((number + 1) * BATCH_ROWS)).map(|row| row as i64);
        let k = Int64Array::from_iter_values(rows.clone().map(|row| row % self.keys as i64));
        Ok(RecordBatch::try_new(
            self.schema(),
            vec![Arc::new(k), Arc::new(Int64Array::from_iter_values(rows))],
        )?)
    }
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(
            ["k", "v"].map(|name| Field::new(name, DataType::Int64, false)).to_vec(),
        ))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(vec![if self.refuses_filters { Inexact } else { Unsupported }; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        columns: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        assert!(state.as_any().is::<SessionState>(), "providers downcast the session");
        if !filters.is_empty() {
            self.counters.refusals.fetch_add(1, SeqCst);
            return exec_err!("the source refuses this query");
        }
        let columns = columns.cloned().unwrap_or(vec![0, 1]);
        let boundedness = match self.is_unbounded {
            true => Boundedness::Unbounded { requires_infinite_memory: false },
            false => Boundedness::Bounded,
        };
        let equivalences = EquivalenceProperties::new(Arc::new(self.schema().project(&columns)?));
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(PARTITIONS),
            EmissionType::Incremental,
            boundedness,
        );
        let (properties, runs) = (Arc::new(properties), Arc::default());
        Ok(Arc::new(SourceExec { source: self.clone(), columns, properties, runs }))
    }
}

#[derive(Debug, Clone)]
struct SourceExec {
    source: Source,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
    /// Of its partitions.
    runs: Arc<AtomicUsize>,
}

struct OpenStream(Source);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.counters.open_streams.fetch_sub(1, SeqCst);
    }
}

impl DisplayAs for SourceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SourceExec {
    fn name(&self) -> &str {
        "SourceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { runs: Arc::default(), ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = self.source.claimed_rows.map_or(Precision::Absent, Precision::Inexact);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.source.counters.started.fetch_add(1, SeqCst);
        self.source.counters.open_streams.fetch_add(1, SeqCst);
        let (open, columns) = (OpenStream(self.source.clone()), self.columns.clone());
        let is_used_up = self.source.is_cursor && self.runs.fetch_add(1, SeqCst) >= PARTITIONS;
        let rows = if is_used_up { 0 } else { self.source.rows };
        let numbers = (partition..rows.div_ceil(BATCH_ROWS)).step_by(PARTITIONS);
        let batches = futures::stream::iter(numbers).then(move |number| {
            let open = &open;
            open.0.clone().batch(number)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map(move |batch| Ok(batch?.project(&columns)?)),
        )))
    }
}
