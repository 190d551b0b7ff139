//! `FastSortExec` and `FastMergeExec`: a sort that finishes in any pool.
//!
//! DataFusion sorts each batch and then merges hundreds of them, which takes twice as long as sorting
//! all keys at once. It counts a shared buffer once for each batch, merges in batches of 8,192 rows
//! however wide those are, and fails if another operator takes its memory just before a merge
//! (apache/datafusion#24739).

mod merge;
mod runs;
mod sorter;

use datafusion::common::tree_node::TreeNodeIterator;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, MetricBuilder, RecordOutput};

use super::sort_key::KeyEncoder;
use crate::plan::prelude::*;

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone)]
pub(crate) struct FastSortExec {
    input: Plan,
    pub order: LexOrdering,
    fetch: Option<usize>,
    /// What one partition may hold, if the pool is bounded.
    pub budget: Option<usize>,
    /// Whether it only merges partitions that another has sorted.
    pub merges: bool,
    rows_read: RowsRead,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// Of each partition of a sort. They are all known once its first row has come out of a merge.
#[derive(Debug, Clone)]
pub(crate) struct RowsRead(Arc<[AtomicUsize]>);

impl RowsRead {
    pub fn total(&self) -> usize {
        self.0.iter().map(|rows| rows.load(Relaxed)).sum()
    }
}

/// What sorting and merging share.
#[derive(Clone)]
struct Job {
    encoder: Arc<KeyEncoder>,
    fetch: usize,
    batch_size: usize,
    budget: Option<usize>,
    metrics: BaselineMetrics,
}

impl FastSortExec {
    /// In place of `sort`, of an optimized plan.
    pub fn sorting(sort: &Plan, input: Plan, order: LexOrdering, budget: Option<usize>) -> Plan {
        let partitions = 0..input.output_partitioning().partition_count();
        Arc::new(Self {
            rows_read: RowsRead(partitions.map(|_| 0.into()).collect()),
            fetch: sort.fetch(),
            merges: false,
            properties: Arc::clone(sort.properties()),
            metrics: ExecutionPlanMetricsSet::new(),
            input,
            order,
            budget,
        })
    }

    /// In place of `merge`, if its `input` is one of these in the same order.
    pub fn merging(merge: &Plan, input: &Plan, order: &LexOrdering) -> Option<Plan> {
        let sort = bare::<Self>(input).filter(|sort| sort.order == *order)?;
        Some(Arc::new(Self {
            input: Arc::clone(input),
            fetch: merge.fetch(),
            merges: true,
            properties: Arc::clone(merge.properties()),
            metrics: ExecutionPlanMetricsSet::new(),
            ..sort.clone()
        }))
    }

    /// If it gives all that it reads, in one partition.
    pub fn rows_given(&self) -> Option<RowsRead> {
        let is_cut = self.fetch.is_some() || self.merges && self.input.fetch().is_some();
        let is_whole = self.properties.partitioning.partition_count() == 1 && !is_cut;
        is_whole.then(|| self.rows_read.clone())
    }
}

impl ExecutionPlan for FastSortExec {
    fn name(&self) -> &str {
        if self.merges { "FastMergeExec" } else { "FastSortExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn fetch(&self) -> Option<usize> {
        self.fetch
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let input = the_child(children)?;
        Ok(Arc::new(Self { input, metrics: ExecutionPlanMetricsSet::new(), ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.order.iter().apply_until_stop(|key| f(&key.expr))
    }

    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, own);
        let job = Job {
            encoder: Arc::new(KeyEncoder::try_new(&self.order, &self.input.schema())?),
            fetch: self.fetch.unwrap_or(usize::MAX),
            batch_size: ctx.session_config().batch_size(),
            budget: self.budget,
            metrics: metrics.clone(),
        };
        let batches = if self.merges {
            let start = |partition| -> Result<_> {
                Ok(spawn_buffered(self.input.execute(partition, Arc::clone(&ctx))?, 2).boxed())
            };
            merge::merged((0..self.rows_read.0.len()).map(start).try_collect()?, job)
        } else {
            let spilled = MetricBuilder::new(&self.metrics).spilled_bytes(own);
            let mut runs = runs::Runs::try_new(job, &ctx, own, spilled)?;
            let (input, counts) = (self.input.execute(own, ctx)?, self.rows_read.clone());
            let sorted = async move {
                let rows = runs.read(input).await?;
                counts.0.get(own).inspect(|count| count.store(rows, Relaxed));
                runs.into_sorted().await
            };
            stream::once(sorted).try_flatten().boxed()
        };
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.fuse()))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for FastSortExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: expr=[{}]", self.name(), self.order)?;
        self.fetch.iter().try_for_each(|rows| write!(f, ", fetch={rows}"))
    }
}
