//! The marker on a copy of a shared subplan. It is replaced before the plan runs.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::cost::SharingCost;
use super::view::View;
use crate::plan::estimate::Estimate;
use crate::plan::expr::column;
use crate::plan::fence::FenceExec;
use crate::plan::{Plan, filter, no_expressions, project_as};
use crate::stage::{Stage, StageReadExec};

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
    pub(super) fn new(plan: Plan, cost: SharingCost) -> Self {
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

#[derive(Debug)]
pub(crate) struct ReuseExec {
    pub own: Plan,
    pub shared: Arc<SharedPlan>,
    view: View,
}

impl ReuseExec {
    pub(super) fn new_plan(own: Plan, shared: Arc<SharedPlan>, view: View) -> Plan {
        Arc::new(Self { own, shared, view })
    }

    /// This copy's rows and columns, out of the shared result.
    pub fn read(&self, result: &Stage, estimate: Estimate) -> Result<Plan> {
        let mut plan = StageReadExec::all(result, estimate).into_plan();
        if let Some(rows) = &self.view.rows {
            plan = filter(plan, Arc::clone(rows))?;
        }
        let columns = self.view.columns.iter().map(|&index| column(&result.schema, index));
        let own = project_as(plan, columns.collect(), &self.own.schema())?;
        // Or what lies above could be merged with the condition, and meet the other copies' rows.
        Ok(if self.view.rows.is_some() { FenceExec::over(own) } else { own })
    }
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
