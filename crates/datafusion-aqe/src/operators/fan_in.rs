//! A node whose partitions each read several of their input's at once.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, stream};

use crate::plan::{Plan, no_expressions};

#[derive(Debug)]
pub(crate) struct FanInExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl FanInExec {
    pub fn over(input: Plan, partitions: usize) -> Plan {
        let mut equivalences = input.equivalence_properties().clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        let properties = PlanProperties::clone(input.properties())
            .with_eq_properties(equivalences)
            .with_partitioning(Partitioning::UnknownPartitioning(partitions.max(1)));
        Arc::new(Self { input, properties: Arc::new(properties) })
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

/// Each is a task, so that a reader that pauses leaves no request half answered.
fn read_at_once(
    input: &Plan,
    partitions: impl Iterator<Item = usize>,
    ctx: &Arc<TaskContext>,
) -> SendableRecordBatchStream {
    let mut merged = RecordBatchReceiverStream::builder(input.schema(), 1);
    for partition in partitions {
        let (input, ctx, sender) = (Arc::clone(input), Arc::clone(ctx), merged.tx());
        merged.spawn(async move {
            let mut batches = input.execute(partition, ctx)?;
            while let Some(batch) = batches.next().await {
                if sender.send(Ok(batch?)).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
    }
    merged.build()
}

impl ExecutionPlan for FanInExec {
    fn name(&self) -> &str {
        "FanInExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        children.pop().map_or_else(
            || internal_err!("FanInExec needs an input"),
            |input| Ok(Self::over(input, self.partitions())),
        )
    }

    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = Arc::clone(&self.input);
        let share = (own..input.output_partitioning().partition_count()).step_by(self.partitions());
        // Not before the first poll: a join above may yet filter the input, or not need it.
        let batches = stream::once(async move { read_at_once(&input, share, &ctx) }).flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    no_expressions!();
}

impl DisplayAs for FanInExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let before = self.input.output_partitioning().partition_count();
        write!(f, "{}: partitions={before}->{}", self.name(), self.partitions())
    }
}
