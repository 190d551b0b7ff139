//! A node whose partitions help each other when their own input ends.
//!
//! A scan's partitions are often uneven: a file has few row groups, or pruning leaves only one. A
//! shuffle evens that out as a side effect. A broadcast join has none, so without this node all the
//! work above the scan would stay on the one core that has the rows.

use std::task::Poll;

use datafusion::physical_plan::ChildStats;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};

use super::SharedStream;
use crate::plan::prelude::*;
use crate::stage::tasks::step_aside_if;

pub(crate) struct BalanceExec {
    input: Plan,
    partitions: Arc<[SharedStream]>,
    /// Set once a partition has turned to another's input.
    is_shared: Arc<AtomicBool>,
    properties: Arc<PlanProperties>,
}

/// Ends a partition with its own reader. The plan outlives its readers, and would keep whatever the
/// stream owns. As in stock, the rows that a dropped reader has left are read by no one.
struct Owner {
    partitions: Arc<[SharedStream]>,
    own: usize,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.partitions.get(self.own).into_iter().for_each(SharedStream::end);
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
        let partitions = (0..count).map(|_| SharedStream::default()).collect();
        Arc::new(Self {
            input,
            partitions,
            is_shared: Arc::default(),
            properties: Arc::new(properties),
        })
    }
}

impl ExecutionPlan for BalanceExec {
    unary_methods!("BalanceExec", input);

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        the_child(children).map(Self::over)
    }

    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, partitions) = (Arc::clone(&self.input), Arc::clone(&self.partitions));
        let mut order = (own..partitions.len()).chain(0..own).peekable();
        let owner = Owner { partitions, own };
        // A helper that has left a request unanswered stays, or there might be no one to answer it.
        let mut has_asked = false;
        let [helps, is_shared] = [(); 2].map(|()| Arc::clone(&self.is_shared));
        let batches = stream::poll_fn(move |cx| {
            let partitions = &owner.partitions;
            while let Some(&next) = order.peek() {
                if next != own && !has_asked && partitions[next].is_crowded(cx.waker()) {
                    order.next();
                    continue;
                }
                helps.fetch_or(next != own, Relaxed);
                let poll = partitions[next].poll(cx, || {
                    Some(input.execute(next, Arc::clone(&ctx)).unwrap_or_else(failing))
                });
                has_asked = matches!(poll, Some(Poll::Pending));
                match poll.unwrap_or(Poll::Pending) {
                    Poll::Ready(None) => order.next(),
                    poll => return poll,
                };
            }
            Poll::Ready(None)
        });
        // The partition that has built the join's table has woken the others, and so does each batch
        // that is taken from a shared input.
        let batches =
            batches.then(move |batch| step_aside_if(is_shared.load(Relaxed)).map(|()| batch));
        let batches = step_aside_if(self.partitions.len() > 1).map(|()| batches).flatten_stream();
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
}

display_name!(BalanceExec);

impl fmt::Debug for BalanceExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.input).finish()
    }
}
