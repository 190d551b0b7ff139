//! `StageReadExec`: the leaf that stands for a stage in the rest of the plan.

use std::task::Poll;

use datafusion::common::stats::Precision;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use futures::Stream;

use crate::byte_size::ByteSize;
use crate::memory::MemoryGrant;
use crate::plan::prelude::*;
use crate::plan::{leaf_methods, leaf_properties};
use crate::stage::tasks::step_aside_if;
use crate::stage::{Holds, ReadSpec, Remainder, Slice, Stage, data_size, load, piece_of};
use crate::stats::Size;
use crate::stats::estimate::Estimate;

struct PartitionRead {
    slices: Vec<Slice>,
    /// The rest of a paused task.
    remainder: Option<Remainder>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Use {
    /// DataFusion may divide the rows among any number of partitions.
    Anywhere,
    /// The partitions are chosen.
    AsLaidOut,
    /// As a nested-loop join's left side, which it reads again if it spills.
    Repeatedly,
    /// The stage's tasks go on where they were paused.
    Resumed,
}

/// Reads a stage. Each partition is read once, and frees its batches as it goes.
pub(crate) struct StageReadExec {
    pub stage_id: usize,
    pub stage_partitions: Vec<Size>,
    pub sizes: Vec<Size>,
    reads: Vec<Mutex<Option<PartitionRead>>>,
    usage: Use,
    pub estimate: Estimate,
    /// Memory set aside for the hash table that these rows become.
    grant: Option<Arc<MemoryGrant>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StageReadExec {
    /// All rows, in as many partitions as their reader can use.
    pub fn all(stage: &Stage, estimate: Estimate) -> Self {
        Self::part(stage, stage.all_partitions(), estimate)
    }

    /// All rows in one partition, as the side that a join holds.
    pub fn held(stage: &Stage, estimate: Estimate) -> Self {
        Self { usage: Use::AsLaidOut, ..Self::all(stage, estimate) }
    }

    pub fn with_grant(self, grant: Option<MemoryGrant>) -> Self {
        Self { grant: grant.map(Arc::new), ..self }
    }

    pub fn repeatable(self) -> Self {
        Self { usage: Use::Repeatedly, ..self }
    }

    /// One partition for each of `specs`. It claims to be partitioned by `keys`, which holds only
    /// against a read of the same layout: the plan over it must be sealed.
    pub fn laid_out(
        stage: &Stage,
        specs: &[ReadSpec],
        keys: Vec<Expr>,
        estimate: Estimate,
    ) -> Self {
        let partitioning = Partitioning::Hash(keys, specs.len());
        let properties = leaf_properties(Arc::clone(&stage.schema), partitioning);
        Self { properties, ..Self::new(stage, specs, estimate, Use::AsLaidOut) }
    }

    /// Some partitions of a shuffle, in as many as their reader can use.
    pub fn part(stage: &Stage, partitions: Range<usize>, estimate: Estimate) -> Self {
        Self::new(stage, &[ReadSpec::whole(partitions)], estimate, Use::Anywhere)
    }

    /// One partition for each task of a stage that was not shuffled, in that task's order.
    pub fn by_task(stage: &Stage, estimate: Estimate) -> Self {
        let specs = stage.all_partitions().map(|task| ReadSpec::whole(task..task + 1));
        Self::in_parts(stage, &specs.collect_vec(), estimate)
    }

    pub fn in_parts(stage: &Stage, specs: &[ReadSpec], estimate: Estimate) -> Self {
        Self::new(stage, specs, estimate, Use::AsLaidOut)
    }

    /// What a task on another machine reads.
    pub fn of_task(schema: SchemaRef, slices: Vec<Vec<Slice>>, estimate: Estimate) -> Self {
        Self::of_slices(0, Vec::new(), schema, slices, estimate, Use::Repeatedly)
    }

    /// What a paused stage has stored, followed by what its tasks have yet to produce.
    pub fn resumed(stage: &Stage, remainders: Vec<Option<Remainder>>, estimate: Estimate) -> Self {
        let mut exec = Self { usage: Use::Resumed, ..Self::by_task(stage, estimate) };
        for (read, remainder) in exec.reads.iter_mut().zip(remainders) {
            if let Some(read) = read.get_mut() {
                read.remainder = remainder;
            }
        }
        exec
    }

    fn new(stage: &Stage, specs: &[ReadSpec], estimate: Estimate, usage: Use) -> Self {
        let slices = specs.iter().map(|spec| stage.slices(spec)).collect();
        let schema = Arc::clone(&stage.schema);
        Self::of_slices(stage.id, stage.partition_sizes(), schema, slices, estimate, usage)
    }

    fn of_slices(
        stage_id: usize,
        stage_partitions: Vec<Size>,
        schema: SchemaRef,
        slices: Vec<Vec<Slice>>,
        estimate: Estimate,
        usage: Use,
    ) -> Self {
        let read = |slices| Mutex::new(Some(PartitionRead { slices, remainder: None }));
        Self {
            stage_id,
            stage_partitions,
            sizes: slices.iter().map(|slices| slices.iter().map(Slice::size).sum()).collect(),
            properties: leaf_properties(schema, Partitioning::UnknownPartitioning(slices.len())),
            reads: slices.into_iter().map(read).collect(),
            usage,
            estimate,
            grant: None,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// Whether its partitions are the tasks of a stored shuffle.
    pub fn is_laid_out(&self) -> bool {
        matches!(self.properties.partitioning, Partitioning::Hash(..))
    }

    pub fn into_plan(self) -> Plan {
        Arc::new(self)
    }

    /// A join reserves for each batch as it comes, and for its table after the last. Each part of the
    /// grant is returned just before, so that no one else can take it.
    fn handing_over<S: Stream<Item = Result<RecordBatch>> + Send>(
        &self,
        grant: Arc<MemoryGrant>,
        partition: usize,
        batches: S,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + use<S> {
        let all: Size = self.sizes.iter().copied().sum();
        let table = grant.bytes().saturating_sub(all.bytes);
        let own_part = table.div_ceil(all.rows.max(1)) * self.sizes[partition].rows;
        let at_end = Arc::clone(&grant);
        batches.inspect_ok(move |batch| grant.hand_over(data_size(batch), table)).chain(
            stream::poll_fn(move |_| {
                at_end.hand_over(own_part, 0);
                Poll::Ready(None)
            }),
        )
    }

    /// What the tasks that it resumes may own.
    pub fn holds(&self) -> Holds {
        let of_read = |read: &PartitionRead| read.remainder.as_ref().map(|rest| rest.holds);
        let held = self.reads.iter().filter_map(|read| read.lock().as_ref().and_then(of_read));
        held.max().unwrap_or(Holds::Nothing)
    }

    pub fn unread_slices(&self, partition: usize) -> Option<Vec<Slice>> {
        self.reads.get(partition)?.lock().as_ref().map(|read| read.slices.clone())
    }
}

impl ExecutionPlan for StageReadExec {
    leaf_methods!("StageReadExec");

    fn repartitioned(&self, target: usize, _: &ConfigOptions) -> Result<Option<Plan>> {
        let divisible = self.usage == Use::Anywhere && self.reads.len() == 1 && target > 1;
        let Some(all) = self.unread_slices(0).filter(|_| divisible) else { return Ok(None) };
        let slices = (0..target).map(|piece| piece_of(all.clone(), piece, target)).collect();
        let (before, estimate) = (self.stage_partitions.clone(), self.estimate.clone());
        let read =
            Self::of_slices(self.stage_id, before, self.schema(), slices, estimate, self.usage);
        Ok(Some(Self { grant: self.grant.clone(), ..read }.into_plan()))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let read = if self.usage == Use::Repeatedly {
            self.unread_slices(partition).map(|slices| PartitionRead { slices, remainder: None })
        } else {
            self.reads.get(partition).and_then(|read| read.lock().take())
        };
        let Some(PartitionRead { slices, remainder }) = read else {
            return internal_err!("partition {partition} of stage {} is gone", self.stage_id);
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = load(slices, ctx.session_config().batch_size())
            .chain(stream::iter(remainder.map(|rest| rest.batches)).flatten())
            .map_ok(move |batch| batch.record_output(&metrics));
        let batches = match self.grant.clone() {
            Some(grant) => self.handing_over(grant, partition, batches).left_stream(),
            None => batches.right_stream(),
        };
        // A join's partition that has built their one table wakes the others, and then comes here.
        let batches = step_aside_if(self.reads.len() > 1).map(|()| batches).flatten_stream();
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        let size = match args.partition() {
            Some(partition) => self.sizes.get(partition).copied(),
            None => Some(self.sizes.iter().copied().sum()),
        };
        if let Some(size) = size.filter(|_| self.usage != Use::Resumed) {
            statistics.num_rows = Precision::Exact(size.rows);
            statistics.total_byte_size = Precision::Inexact(size.bytes);
        }
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for StageReadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (before, after) = (&self.stage_partitions, &self.sizes);
        write!(f, "StageReadExec: stage={}, ", self.stage_id)?;
        write!(f, "partitions={}->{}, ", before.len(), after.len())?;
        write!(f, "sizes={}->{}", list_sizes(before), list_sizes(after))?;
        if self.usage == Use::Resumed {
            write!(f, ", then the rest of its input")?;
        }
        Ok(())
    }
}

fn list_sizes(sizes: &[Size]) -> String {
    let show = |bytes| ByteSize::new(bytes).rounded();
    let bytes = sizes.iter().map(|size| size.bytes);
    if sizes.len() <= 4 {
        return format!("[{}]", bytes.map(show).join(", "));
    }
    let sorted = bytes.sorted().collect_vec();
    let [min, median, max] = [0, sorted.len() / 2, sorted.len() - 1].map(|at| show(sorted[at]));
    format!("[min {min}, median {median}, max {max}]")
}

impl fmt::Debug for StageReadExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
