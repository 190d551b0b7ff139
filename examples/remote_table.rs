//! A provider that stands for a remote database. Its rows come from another table, through an operator
//! that the extension does not know. It notes each query that it would have sent.

use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion::prelude::{DataFrame, ident};
use futures::TryStreamExt;

/// The filters of each query that was executed.
pub type Sent = Arc<Mutex<Vec<Vec<Expr>>>>;

#[derive(Debug)]
pub struct RemoteTable {
    /// All rows, in the database's own session.
    rows: DataFrame,
    pub sent: Sent,
}

impl RemoteTable {
    pub fn new(rows: DataFrame) -> Self {
        Self { rows, sent: Sent::default() }
    }
}

/// Comparisons of a column with constants are all that this database understands.
fn is_understood(filter: &Expr) -> bool {
    match filter {
        Expr::BinaryExpr(it) if it.op == Operator::Or => {
            is_understood(&it.left) && is_understood(&it.right)
        }
        Expr::BinaryExpr(it) => {
            let compares = matches!(it.op, Operator::Eq | Operator::GtEq | Operator::LtEq);
            compares && matches!((&*it.left, &*it.right), (Expr::Column(_), Expr::Literal(..)))
        }
        Expr::InList(it) => {
            it.expr.try_as_col().is_some() && it.list.iter().all(|it| it.as_literal().is_some())
        }
        Expr::IsNull(it) => it.try_as_col().is_some(),
        _ => false,
    }
}

#[async_trait]
impl TableProvider for RemoteTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.rows.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|it| if is_understood(it) { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = datafusion::common::project_schema(&self.schema(), projection)?;
        let filtered = filters.iter().cloned().try_fold(self.rows.clone(), DataFrame::filter)?;
        let query = filtered.select(schema.fields().iter().map(|field| ident(field.name())))?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(RemoteExec {
            query,
            filters: filters.to_vec(),
            sent: Arc::clone(&self.sent),
            table_rows: self.rows.clone().count().await?,
            properties: Arc::new(properties),
        }))
    }
}

#[derive(Debug)]
struct RemoteExec {
    query: DataFrame,
    filters: Vec<Expr>,
    sent: Sent,
    table_rows: usize,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for RemoteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RemoteExec: {:?}", self.filters.iter().map(Expr::to_string).collect::<Vec<_>>())
    }
}

impl ExecutionPlan for RemoteExec {
    fn name(&self) -> &str {
        "RemoteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = datafusion::common::stats::Precision::Inexact(self.table_rows);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.sent.lock().unwrap().push(self.filters.clone());
        let rows = futures::stream::once(self.query.clone().execute_stream()).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
