//! The one node of the plans that Ballista is given.
//!
//! Ballista's planner would rewrite a stage's joins and cut it again, so it never sees the stage.
//! It sees this node over a memory scan with one ticket in each partition, which it gives to as
//! many tasks.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_aqe::cluster::run_task;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use futures::TryStreamExt;

pub(crate) type Codec = Arc<dyn PhysicalExtensionCodec>;
pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Runs each ticket of its input. It emits no rows: results go through the stage store, where they
/// outlive their executor.
#[derive(Debug)]
pub(crate) struct AdaptiveTaskExec {
    tickets: Plan,
    /// The user's own.
    codec: Codec,
}

impl AdaptiveTaskExec {
    pub fn over(inputs: &[Plan], codec: &Codec) -> Result<Plan> {
        match inputs {
            [input] => Ok(Arc::new(Self { tickets: Arc::clone(input), codec: Arc::clone(codec) })),
            _ => internal_err!("AdaptiveTaskExec needs one input"),
        }
    }

    pub fn of_tickets(tickets: &[Vec<u8>], codec: &Codec) -> Result<Plan> {
        let batch = |tickets: &[Vec<u8>]| {
            let column: ArrayRef = Arc::new(BinaryArray::from_iter_values(tickets));
            RecordBatch::try_from_iter([("ticket", column)])
        };
        let partitions = tickets.chunks(1).map(|ticket| Ok(vec![batch(ticket)?]));
        let partitions = partitions.collect::<Result<Vec<_>>>()?;
        let scan = MemorySourceConfig::try_new_exec(&partitions, batch(&[])?.schema(), None)?;
        Self::over(&[scan], codec)
    }
}

impl DisplayAs for AdaptiveTaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for AdaptiveTaskExec {
    fn name(&self) -> &str {
        "AdaptiveTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.tickets.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.tickets]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Self::over(&children, &self.codec)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let codec = Arc::clone(&self.codec);
        let run = self.tickets.execute(partition, Arc::clone(&ctx))?.try_filter_map(move |batch| {
            let (ctx, codec) = (Arc::clone(&ctx), Arc::clone(&codec));
            async move {
                let tickets = batch.columns().first().and_then(|c| c.as_binary_opt::<i32>());
                let tickets = tickets.ok_or_else(|| internal_datafusion_err!("no tickets"))?;
                for ticket in tickets.iter().flatten() {
                    run_task(ticket, &ctx, &*codec).await?;
                }
                Ok(None)
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), run)))
    }
}
