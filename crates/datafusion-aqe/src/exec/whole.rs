//! The root of a statement that is not all inside an `AdaptiveExec`: a write, a static plan, or one
//! with someone else's operator on top. It reports the statement's real end and holds it to its memory
//! limit. In all else, downcasts too, it passes for the node that it wraps.

use datafusion::physical_expr::OrderingRequirements;
use datafusion::physical_plan::InputDistributionRequirements;
use datafusion::physical_plan::execution_plan::InvariantLevel;
use datafusion::physical_plan::statistics::ChildStats;

use super::AdaptiveExec;
use super::journal::{Ending, Journal};
use super::statement::Statement;
use crate::compat::repartition_spill::safe_to_spill_in;
use crate::failure::described;
use crate::memory::QueryMemory;
use crate::plan::prelude::*;
use crate::report::QueryReport;
use crate::write::{Care, Write, WriteWatch};

pub(crate) struct WholeExec {
    inner: Plan,
    /// Of the first run.
    journal: Arc<Journal>,
    write: WriteWatch,
    current: Mutex<Option<Arc<Run>>>,
}

impl WholeExec {
    pub fn over(inner: Plan, statement: &Arc<Statement>) -> Plan {
        let journal = adaptive_journal(&inner, statement);
        Self::with(inner, journal.unwrap_or_else(|| Journal::new(Arc::clone(statement))))
    }

    fn with(inner: Plan, journal: Arc<Journal>) -> Plan {
        Arc::new(Self { inner, journal, write: WriteWatch::default(), current: Mutex::default() })
    }

    /// It is the root, or lies beneath an `EXPLAIN ANALYZE` or a caller's own nodes.
    pub fn find(plan: &Plan) -> Option<&Self> {
        std::iter::successors(Some(plan), |node| crate::plan::only_child(node)).find_map(bare)
    }

    pub fn report(&self) -> QueryReport {
        self.journal.report()
    }

    /// The run that `partition` belongs to. A partition that comes again begins another.
    fn run_of(&self, partition: usize, ctx: &Arc<TaskContext>) -> Result<Arc<Run>> {
        let mut current = self.current.lock();
        if let Some(run) =
            current.as_ref().filter(|run| run.progress.lock().started.insert(partition))
        {
            return Ok(Arc::clone(run));
        }
        let statement = &self.journal.statement;
        let (mut journal, mut is_reported) = (Arc::clone(&self.journal), true);
        if !journal.start_outer_part() {
            // An adaptive part reports its own later runs.
            (journal, is_reported) =
                (Journal::new(Arc::clone(statement)), !statement.has_adaptive_part());
            journal.start_outer_part();
        }
        let mut memory = journal.memory(ctx);
        let is_guarded =
            statement.options.enabled || statement.options.query_memory_limit.bytes() > 0;
        if is_guarded && !statement.has_adaptive_part() {
            memory.ctx = safe_to_spill_in(&memory.ctx)?;
        }
        let shown = Self {
            write: self.write.clone(),
            inner: Arc::clone(&self.inner),
            journal: Arc::clone(&journal),
            current: Mutex::default(),
        };
        let progress = Progress {
            started: HashSet::from([partition]),
            unfinished: self.inner.output_partitioning().partition_count(),
        };
        let run = Run {
            journal,
            is_reported,
            memory,
            plan: Arc::new(shown),
            progress: Mutex::new(progress),
        };
        Ok(Arc::clone(current.insert(Arc::new(run))))
    }
}

fn adaptive_journal(plan: &Plan, statement: &Arc<Statement>) -> Option<Arc<Journal>> {
    let parts = nodes(plan).filter_map(|node| node.downcast_ref::<AdaptiveExec>());
    parts.map(|part| &part.journal).find(|it| Arc::ptr_eq(&it.statement, statement)).cloned()
}

struct Run {
    journal: Arc<Journal>,
    is_reported: bool,
    memory: QueryMemory,
    plan: Plan,
    progress: Mutex<Progress>,
}

struct Progress {
    started: HashSet<usize>,
    unfinished: usize,
}

impl Run {
    fn end(&self, ending: Ending) {
        if self.is_reported {
            self.journal.end(ending, Some(&self.plan));
        }
    }
}

/// Some of its partitions were never executed.
impl Drop for Run {
    fn drop(&mut self) {
        self.end(Ending::Cancelled);
    }
}

/// One partition of a run, until it has ended.
struct Unfinished(Option<Arc<Run>>);

impl Unfinished {
    fn finish(mut self) {
        let Some(run) = self.0.take() else { return };
        let mut progress = run.progress.lock();
        progress.unfinished = progress.unfinished.saturating_sub(1);
        if progress.unfinished == 0 {
            drop(progress);
            run.end(Ending::Finished);
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.iter().for_each(|run| run.end(Ending::Cancelled));
    }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $method(&self, $($argument: $type),*) -> $result {
            self.inner.$method($($argument),*)
        })*
    };
}

impl ExecutionPlan for WholeExec {
    forward! {
        name() -> &str;
        properties() -> &Arc<PlanProperties>;
        children() -> Vec<&Plan>;
        fetch() -> Option<usize>;
        check_invariants(level: InvariantLevel) -> Result<()>;
        dynamic_expressions_produced() -> Vec<Expr>;
        input_distribution_requirements() -> InputDistributionRequirements;
        required_input_ordering() -> Vec<Option<OrderingRequirements>>;
        maintains_input_order() -> Vec<bool>;
        benefits_from_input_partitioning() -> Vec<bool>;
        child_stats_requests(partition: Option<usize>) -> Vec<ChildStats>;
        statistics_from_inputs(inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>>;
        apply_expressions(f: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion>;
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.inner.as_ref())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.write.added_to(self.inner.metrics())
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let inner = replace_children_if_necessary(Arc::clone(&self.inner), children)?;
        let journal = adaptive_journal(&inner, &self.journal.statement);
        Ok(Self::with(inner, journal.unwrap_or_else(|| Arc::clone(&self.journal))))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Self::over(Arc::clone(&self.inner).reset_state()?, &self.journal.statement))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let run = self.run_of(partition, &ctx)?;
        let (watch, statement) = (self.write.clone(), &self.journal.statement);
        let rows = match bare::<DataSinkExec>(&self.inner).filter(|_| partition == 0) {
            Some(exec) => Write {
                exec: exec.clone(),
                care: match &statement.cause {
                    None => Care::Sized(Box::new(statement.options.clone())),
                    Some(cause) if cause.guards_writes() => Care::Whole,
                    Some(_) => Care::None,
                },
                query: exec
                    .input()
                    .downcast_ref::<AdaptiveExec>()
                    .map(|it| std::ptr::from_ref(it).addr()),
                partition_by: statement.partition_by.clone(),
                memory: run.memory.clone(),
                log: Arc::clone(&run.journal) as _,
                watch: watch.clone(),
            }
            .start(),
            None => self.inner.execute(partition, Arc::clone(&run.memory.ctx)),
        };
        let failing = Arc::clone(&run);
        let fail =
            move |error: &_| failing.end(Ending::Failed(described(error, watch.is_at_fault())));
        let (rows, unfinished) = (rows.inspect_err(&fail)?, Unfinished(Some(run)));
        let end = stream::once(async move { unfinished.finish() })
            .filter_map(|()| std::future::ready(None));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            rows.schema(),
            rows.inspect_err(fail).chain(end),
        )))
    }
}

impl DisplayAs for WholeExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl fmt::Debug for WholeExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
