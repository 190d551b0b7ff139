//! `IndexJoinExec`: a join that finds each streamed row's partners in an index of the held side.
//!
//! It takes the place of a marked hash or nested-loop join once DataFusion's rules have run, and has
//! that join's inputs, columns and properties.

mod entries;
mod forecast;
mod groups;
mod index;
mod marker;
mod method;
mod pairs;
mod probe;
mod ranks;
mod stream;
mod table;

use datafusion::execution::async_try_stream;
use datafusion::physical_plan::InputDistributionRequirements;
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, MetricBuilder};
use futures::future::Shared;

pub(crate) use forecast::Forecast;
pub(crate) use index::INDEX_BYTES_PER_ROW;
pub(crate) use marker::{IndexPlan, IndexedExpr};
pub(crate) use method::{lookups_of, rank_by};

use crate::plan::replace_nodes;
use method::Method;
use probe::Joining;
use table::Table;

use crate::plan::prelude::*;

type PendingTable = Shared<BoxFuture<'static, Result<Arc<Table>, Arc<DataFusionError>>>>;

pub(crate) struct IndexJoinExec {
    /// DataFusion's operator, which gives the same rows.
    pub written: Plan,
    method: Arc<Method>,
    shared: Mutex<SharedTable>,
    metrics: ExecutionPlanMetricsSet,
}

/// The table of all partitions. It is let go once each has it, so it is freed when they end.
#[derive(Default)]
struct SharedTable {
    table: Option<PendingTable>,
    taken: usize,
}

impl IndexJoinExec {
    /// An optimized `plan` with this operator in place of each marked join.
    pub fn put_into(plan: Plan) -> Result<Plan> {
        replace_nodes(plan, |node| {
            Ok(Method::of(node)?.map(|method| Self::over(Arc::clone(node), Arc::new(method))))
        })
    }

    fn over(written: Plan, method: Arc<Method>) -> Plan {
        Arc::new(Self { written, method, shared: Mutex::default(), metrics: Default::default() })
    }

    fn table(&self, held: &Plan, partition: usize, ctx: &Arc<TaskContext>) -> Result<PendingTable> {
        let build = |partition: usize, readers| -> Result<PendingTable> {
            let memory = MemoryConsumer::new(format!("IndexJoinExec[{partition}]"));
            let (memory, method) = (memory.register(ctx.memory_pool()), Arc::clone(&self.method));
            let rows = held.execute(partition, Arc::clone(ctx))?;
            let built = async move { Table::build(&method, rows, readers, memory).await };
            Ok(built.map_ok(Arc::new).map_err(Arc::new).boxed().shared())
        };
        if self.method.is_partitioned {
            return build(partition, 1);
        }
        if held.output_partitioning().partition_count() != 1 {
            return internal_err!("a shared index needs its rows in one partition");
        }
        let readers = self.written.output_partitioning().partition_count();
        let mut shared = self.shared.lock();
        let table = shared.table.take().map_or_else(|| build(0, readers), Ok)?;
        shared.taken += 1;
        shared.table = (shared.taken < readers).then(|| table.clone());
        Ok(table)
    }
}

impl ExecutionPlan for IndexJoinExec {
    fn name(&self) -> &str {
        "IndexJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.written.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.written.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.written.input_distribution_requirements()
    }

    fn fetch(&self) -> Option<usize> {
        self.written.fetch()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let written = replace_children_if_necessary(Arc::clone(&self.written), children)?;
        Ok(Self::over(written, Arc::clone(&self.method)))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let [held, streamed] = self.children()[..] else {
            return internal_err!("a join has two inputs");
        };
        let table = self.table(held, partition, &ctx)?;
        let (method, batch_size) =
            (Arc::clone(&self.method), ctx.session_config().batch_size().max(1));
        let streamed = streamed.execute(partition, ctx)?;
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let listed_pairs = MetricBuilder::new(&self.metrics).counter("listed_pairs", partition);
        let batches = async_try_stream(move |output| async move {
            let table = table.await.map_err(DataFusionError::Shared)?;
            Joining { method, table, batch_size, metrics, listed_pairs }.run(streamed, output).await
        });
        let all = Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches));
        let uncounted = BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), partition);
        Ok(Box::pin(LimitStream::new(all, 0, self.fetch(), uncounted)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    no_expressions!();
}

impl DisplayAs for IndexJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: indexes={}, in place of ", self.name(), self.method.lookups.len())?;
        self.written.fmt_as(format, f)
    }
}

impl fmt::Debug for IndexJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
