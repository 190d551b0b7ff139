//! A provider's scan as one leaf. Our rules do not look inside it, since its operators may depend on
//! each other in ways that only the provider knows. It is opened just before DataFusion's rules run.

use datafusion::catalog::{ScanArgs, TableProvider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr as LogicalExpr;
use datafusion::physical_plan::StatisticsContext;
use datafusion::physical_plan::execution_plan::reset_plan_states;

use super::{leaf_methods, replace_nodes};
use crate::plan::prelude::*;
use crate::table::Allows;

/// The call to `TableProvider::scan` that gave a plan. It had no limit.
#[derive(Clone)]
pub(crate) struct TableRead {
    pub name: String,
    pub table: Arc<dyn TableProvider>,
    pub allows: Allows,
    /// In which the table can be scanned anew.
    pub session: Option<Arc<SessionState>>,
    pub columns: Vec<usize>,
    pub filters: Vec<LogicalExpr>,
}

impl TableRead {
    pub async fn scan(&self) -> Result<Plan> {
        let session = self.session.as_deref();
        let session = session.ok_or_else(|| internal_datafusion_err!("no session to scan in"))?;
        let args = ScanArgs::default()
            .with_projection(Some(&self.columns))
            .with_filters(Some(&self.filters));
        Ok(self.table.scan_with_args(session, args).await?.into_inner())
    }

    pub fn gives_same_rows_as(&self, other: &Self) -> bool {
        let identities = self.allows.identity.as_ref().zip(other.allows.identity.as_ref());
        let is_same_table = Arc::ptr_eq(&self.table, &other.table)
            || identities.is_some_and(|(a, b)| a == b)
                && self.table.schema() == other.table.schema();
        let has_filters_of = |a: &Self, b: &Self| b.filters.iter().all(|it| a.filters.contains(it));
        is_same_table
            && has_filters_of(self, other)
            && has_filters_of(other, self)
            && !self.filters.iter().any(LogicalExpr::is_volatile)
    }
}

pub(crate) struct TableScanExec {
    pub plan: Plan,
    pub read: Arc<TableRead>,
    properties: Arc<PlanProperties>,
}

impl TableScanExec {
    pub fn over(plan: Plan, read: Arc<TableRead>) -> Plan {
        Arc::new(Self { properties: Arc::clone(plan.properties()), plan, read })
    }

    pub fn with_plan(&self, plan: Plan) -> Plan {
        Self::over(plan, Arc::clone(&self.read))
    }

    /// Whether it filters rows as it decodes them, and would be as right without.
    pub fn has_needless_row_filter(&self) -> bool {
        self.read.allows.has_inexact_filters
            && nodes(&self.plan).any(|node| without_row_filter(node).is_some())
    }

    /// Any other plan than one of these stays as it is.
    pub fn without_needless_row_filter(plan: &Plan) -> Result<Plan> {
        let Some(scan) = plan.downcast_ref::<Self>().filter(|it| it.has_needless_row_filter())
        else {
            return Ok(Arc::clone(plan));
        };
        let changed = replace_nodes(Arc::clone(&scan.plan), |node| Ok(without_row_filter(node)))?;
        Ok(scan.with_plan(changed))
    }

    /// `plan` with the providers' own operators in place of each of these.
    pub fn open_all(plan: Plan) -> Result<Plan> {
        if !nodes(&plan).any(|node| node.is::<Self>()) {
            return Ok(plan);
        }
        replace_nodes(plan, |node| Ok(node.downcast_ref::<Self>().map(|it| Arc::clone(&it.plan))))
    }
}

#[cfg(feature = "parquet")]
fn without_row_filter(leaf: &Plan) -> Option<Plan> {
    let scan = super::scan::Scan::of(leaf)?;
    let source = super::source::as_parquet(&scan.config);
    let source = source.filter(|it| it.table_parquet_options().global.pushdown_filters)?;
    let source = Arc::new(source.clone().with_pushdown_filters(false));
    Some(scan.with_source(source).into_plan())
}

#[cfg(not(feature = "parquet"))]
fn without_row_filter(_: &Plan) -> Option<Plan> {
    None
}

impl ExecutionPlan for TableScanExec {
    leaf_methods!("TableScanExec");

    /// No walk of the plan reaches the provider's operators.
    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.with_plan(reset_plan_states(Arc::clone(&self.plan))?))
    }

    fn repartitioned(&self, partitions: usize, config: &ConfigOptions) -> Result<Option<Plan>> {
        Ok(self.plan.repartitioned(partitions, config)?.map(|plan| self.with_plan(plan)))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        StatisticsContext::new().compute(self.plan.as_ref(), args)
    }

    /// For a sample.
    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.plan.execute(partition, ctx)
    }
}

impl DisplayAs for TableScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Debug for TableScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableScanExec: {}", self.read.name)
    }
}
