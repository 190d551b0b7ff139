//! The marker on a copy of a shared subplan. It is replaced before the plan runs.

use tokio::sync::OnceCell;

use crate::plan::no_expressions;
use crate::plan::prelude::*;
use crate::stage::Stage;
use crate::stats::sharing_cost::SharingCost;

#[derive(Debug)]
pub(crate) struct SharedPlan {
    pub plan: Plan,
    pub cost: SharingCost,
    /// `None` inside if the copies run apart after all.
    pub result: OnceCell<Option<Arc<Stage>>>,
    readers: Mutex<Readers>,
}

#[derive(Debug)]
struct Readers {
    count: usize,
    has_started: bool,
}

impl SharedPlan {
    pub fn new(plan: Plan, cost: SharingCost) -> Self {
        Self {
            plan,
            cost,
            result: OnceCell::new(),
            readers: Mutex::new(Readers { count: cost.copies, has_started: false }),
        }
    }

    pub fn has_started(&self) -> bool {
        self.readers.lock().has_started
    }

    /// How many copies will read it, unless too few are left for it to pay.
    pub fn try_start(&self) -> Option<usize> {
        let mut readers = self.readers.lock();
        readers.has_started = readers.count > 1;
        readers.has_started.then_some(readers.count)
    }

    /// Gives up one copy's claim, unless the result is being computed anyway.
    pub fn try_withdraw(&self) -> bool {
        let mut readers = self.readers.lock();
        readers.count = readers.count.saturating_sub(usize::from(!readers.has_started));
        !readers.has_started
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ReuseExec {
    pub own: Plan,
    pub shared: Arc<SharedPlan>,
    /// Picks this copy's rows out of the shared result, unless it takes them all.
    pub rows: Option<Expr>,
    pub columns: Vec<usize>,
}

impl DisplayAs for ReuseExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ReuseExec {
    fn name(&self) -> &str {
        "ReuseExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.own.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.own]
    }

    /// A changed copy is no longer what the shared plan computes.
    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        children.pop().map_or_else(|| internal_err!("ReuseExec needs an input"), Ok)
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.own.execute(partition, ctx)
    }

    no_expressions!();
}
