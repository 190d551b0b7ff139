//! The marker on a copy of a shared subplan. It is replaced before the plan runs.

use tokio::sync::OnceCell;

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

display_name!(ReuseExec);

impl ExecutionPlan for ReuseExec {
    unary_methods!("ReuseExec", own);

    fn properties(&self) -> &Arc<PlanProperties> {
        self.own.properties()
    }

    /// A changed copy is no longer what the shared plan computes.
    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        the_child(children)
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.own.execute(partition, ctx)
    }
}
