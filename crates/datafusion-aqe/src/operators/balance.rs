//! A node whose partitions help each other when their own input ends.
//!
//! A scan's partitions are often uneven: a file has few row groups, or pruning leaves only one. A
//! shuffle evens that out as a side effect. A broadcast join has none, so without this node all the
//! work above the scan would stay on the one core that has the rows.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::plan::{Expr, Plan, no_expressions};

pub(crate) struct BalanceExec {
    input: Plan,
    partitions: Arc<[Partition]>,
    properties: Arc<PlanProperties>,
}

#[derive(Default)]
struct Partition {
    /// Locked for one poll at a time, so that a reader that stops polling blocks no one.
    stream: Mutex<Progress>,
    waiting: Arc<Waiting>,
}

#[derive(Default)]
enum Progress {
    #[default]
    Unstarted,
    Running(SendableRecordBatchStream),
    Ended,
}

#[derive(Default)]
struct Waiting(Mutex<Vec<Waker>>);

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let waiting = std::mem::take(&mut *self.0.lock());
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl Waiting {
    /// Each batch wakes all who wait, since waking only one that has stopped polling would strand
    /// the rest. So only a few may wait, and other helpers move on.
    fn is_crowded(&self, waker: &Waker) -> bool {
        const MOST_WAITING: usize = 6;
        self.0.lock().iter().filter(|other| !other.will_wake(waker)).count() >= MOST_WAITING
    }

    fn add(&self, waker: &Waker) {
        let mut waiting = self.0.lock();
        if !waiting.iter().any(|other| other.will_wake(waker)) {
            waiting.push(waker.clone());
        }
    }
}

impl Partition {
    fn poll(
        &self,
        cx: &Context,
        start: impl FnOnce() -> Result<SendableRecordBatchStream>,
    ) -> Poll<Option<Result<RecordBatch>>> {
        // Before the lock is tried, or its holder could leave between the two and wake no one.
        self.waiting.add(cx.waker());
        let Some(mut progress) = self.stream.try_lock() else { return Poll::Pending };
        if matches!(*progress, Progress::Unstarted) {
            *progress = Progress::Running(start().unwrap_or_else(failing));
        }
        let waker = Waker::from(Arc::clone(&self.waiting));
        let poll = match &mut *progress {
            Progress::Running(stream) => stream.poll_next_unpin(&mut Context::from_waker(&waker)),
            _ => Poll::Ready(None),
        };
        if matches!(poll, Poll::Ready(None)) {
            *progress = Progress::Ended;
        }
        drop(progress);
        if poll.is_ready() {
            self.waiting.0.lock().retain(|other| !other.will_wake(cx.waker()));
            waker.wake();
        }
        poll
    }
}

fn failing(error: datafusion::common::DataFusionError) -> SendableRecordBatchStream {
    let schema = Arc::new(datafusion::arrow::datatypes::Schema::empty());
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter([Err(error)])))
}

impl BalanceExec {
    pub fn over(input: Plan) -> Plan {
        let count = input.output_partitioning().partition_count();
        let mut equivalences = input.equivalence_properties().clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        let properties = PlanProperties::clone(input.properties())
            .with_eq_properties(equivalences)
            .with_partitioning(Partitioning::UnknownPartitioning(count));
        let partitions = (0..count).map(|_| Partition::default()).collect();
        Arc::new(Self { input, partitions, properties: Arc::new(properties) })
    }
}

impl ExecutionPlan for BalanceExec {
    fn name(&self) -> &str {
        "BalanceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        children.pop().map_or_else(
            || internal_err!("BalanceExec needs an input"),
            |input| Ok(Self::over(input)),
        )
    }

    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, partitions) = (Arc::clone(&self.input), Arc::clone(&self.partitions));
        let mut order = (own..partitions.len()).chain(0..own).peekable();
        let batches = stream::poll_fn(move |cx| {
            while let Some(&next) = order.peek() {
                if next != own && partitions[next].waiting.is_crowded(cx.waker()) {
                    order.next();
                    continue;
                }
                match partitions[next].poll(cx, || input.execute(next, Arc::clone(&ctx))) {
                    Poll::Ready(None) => order.next(),
                    poll => return poll,
                };
            }
            Poll::Ready(None)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Expr>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let whole = inputs.first().filter(|_| args.partition().is_none()).cloned();
        Ok(whole.unwrap_or_else(|| Arc::new(Statistics::new_unknown(&self.schema()))))
    }

    no_expressions!();
}

impl DisplayAs for BalanceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for BalanceExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.input).finish()
    }
}
