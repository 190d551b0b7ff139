//! The plan node for each of our operators that turns one stream of batches into another.

use std::collections::VecDeque;

use datafusion::physical_expr::OrderingRequirements;
use datafusion::physical_expr::projection::ProjectionMapping;
use datafusion::physical_expr::{Distribution, EquivalenceProperties};
use datafusion::physical_plan::InputDistributionRequirements;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};

use crate::plan::prelude::*;
use crate::stats::estimate::Estimate;

/// It displays what follows its name in a plan.
pub(crate) trait StreamOperator:
    std::any::Any + fmt::Debug + fmt::Display + Send + Sync
{
    fn name(&self) -> &'static str;

    fn schema(&self) -> SchemaRef;

    /// What its input must be partitioned by.
    fn keys(&self) -> Option<Vec<Expr>> {
        None
    }

    /// What each partition of its input must be sorted by.
    fn order(&self) -> Option<LexOrdering> {
        None
    }

    /// Whether it only leaves out rows.
    fn is_filter(&self) -> bool {
        false
    }

    /// Whether it gives its input's rows and columns, in their order, and only changes their types.
    fn only_retypes(&self) -> bool {
        false
    }

    /// Whether, besides, a sort above it may as well run beneath it.
    fn keeps_order(&self) -> bool {
        false
    }

    fn start(&self, batch_size: usize, memory: MemoryReservation) -> Result<Box<dyn Transform>>;
}

/// An operator at work on one partition. The batches that it gives may be of any size.
pub(crate) trait Transform: Send {
    /// `batch` has rows.
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>>;

    /// Called until it gives nothing.
    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        Ok(Vec::new())
    }
}

#[derive(Debug)]
pub(crate) struct StreamExec {
    pub operator: Arc<dyn StreamOperator>,
    /// `None` once the plan is optimized. Its properties are then those of the node that it replaced.
    pub estimate: Option<Estimate>,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StreamExec {
    pub fn operator_of<T: StreamOperator>(plan: &Plan) -> Option<&T> {
        (&*plan.downcast_ref::<Self>()?.operator as &dyn std::any::Any).downcast_ref()
    }

    /// For a raw plan. It promises no order but one that it keeps.
    pub fn raw(operator: Arc<dyn StreamOperator>, input: Plan, estimate: Estimate) -> Plan {
        let partitioning = match input.output_partitioning() {
            kept if operator.is_filter() => kept.clone(),
            lost => Partitioning::UnknownPartitioning(lost.partition_count()),
        };
        let (schema, all) = (operator.schema(), Vec::from_iter(0..input.schema().fields().len()));
        let same =
            operator.keeps_order().then(|| ProjectionMapping::from_indices(&all, &input.schema()));
        let columns = match same {
            Some(Ok(same)) => input.equivalence_properties().project(&same, schema),
            _ => EquivalenceProperties::new(schema),
        };
        let properties =
            PlanProperties::new(columns, partitioning, EmissionType::Both, input.boundedness());
        let (properties, metrics) = (Arc::new(properties), ExecutionPlanMetricsSet::new());
        Arc::new(Self { operator, estimate: Some(estimate), input, properties, metrics })
    }

    /// For an optimized plan. It must give the rows of `replaced`, in the same order.
    pub fn in_place_of(replaced: &Plan, operator: Arc<dyn StreamOperator>, input: Plan) -> Plan {
        let (properties, metrics) = (Arc::clone(replaced.properties()), Default::default());
        Arc::new(Self { operator, estimate: None, input, properties, metrics })
    }
}

impl DisplayAs for StreamExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.operator)
    }
}

impl ExecutionPlan for StreamExec {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let required = match self.operator.keys() {
            Some(keys) if keys.is_empty() => Distribution::SinglePartition,
            Some(keys) => Distribution::KeyPartitioned(keys),
            None => Distribution::UnspecifiedDistribution,
        };
        InputDistributionRequirements::new(vec![required])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.operator.keeps_order()]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        let takes_one = self.operator.keys().is_some_and(|keys| keys.is_empty());
        vec![!takes_one && !self.operator.only_retypes()]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.operator.order().map(Into::into)]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let input = the_child(children)?;
        let operator = Arc::clone(&self.operator);
        Ok(match self.estimate.clone() {
            Some(estimate) => Self::raw(operator, input, estimate),
            None => Self::in_place_of(&(self as Plan), operator, input),
        })
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batch_size = ctx.session_config().batch_size().max(1);
        let consumer = MemoryConsumer::new(format!("{}[{partition}]", self.name()));
        let running = Running {
            transform: self.operator.start(batch_size, consumer.register(ctx.memory_pool()))?,
            input: Some(self.input.execute(partition, ctx)?),
            output: VecDeque::new(),
            batch_size,
            metrics: BaselineMetrics::new(&self.metrics, partition),
        };
        let batches = stream::try_unfold(running, |mut running| async move {
            Ok(running.next_batch().await?.map(|batch| (batch, running)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.fuse())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    no_expressions!();
}

struct Running {
    transform: Box<dyn Transform>,
    /// Dropped at its end, which frees what lies beneath.
    input: Option<SendableRecordBatchStream>,
    output: VecDeque<RecordBatch>,
    batch_size: usize,
    metrics: BaselineMetrics,
}

impl Running {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.output.pop_front() {
                tokio::task::consume_budget().await;
                return Ok(Some(batch.record_output(&self.metrics)));
            }
            let next = match &mut self.input {
                Some(input) => input.try_next().await?,
                None => None,
            };
            let _timer = self.metrics.elapsed_compute().timer();
            let produced = match next {
                Some(batch) if batch.num_rows() == 0 => continue,
                Some(batch) => self.transform.push(batch)?,
                None => {
                    self.input = None;
                    self.transform.finish()?
                }
            };
            if produced.is_empty() && self.input.is_none() {
                return Ok(None);
            }
            for batch in produced {
                let (rows, most) = (batch.num_rows(), self.batch_size);
                // A batch that is only a little too long would leave a tiny one.
                let each = if rows < 2 * most { rows.max(1) } else { most };
                let starts = (0..rows).step_by(each);
                self.output.extend(starts.map(|start| batch.slice(start, each.min(rows - start))));
            }
        }
    }
}
