//! What a provider's scans allow, as its author or its user states it.

use std::borrow::Cow;

use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::{Constraints, DFSchemaRef, Statistics};
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::common::*;

type Plan = Arc<dyn ExecutionPlan>;

/// A table, with a statement of what its scans allow. In all else it is the table that it wraps.
///
/// A scan that the extension does not know is read once, as written. Files, memory tables and Delta
/// Lake are known, and need no description.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::{catalog::TableProvider, prelude::SessionContext};
/// # use datafusion_aqe::DescribedTable;
/// # fn register(ctx: &SessionContext, orders: Arc<dyn TableProvider>) -> datafusion::error::Result<()> {
/// let orders = DescribedTable::new(orders).repeatable().with_key_filters(["customer_id"])?;
/// ctx.register_table("orders", Arc::new(orders))?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct DescribedTable {
    table: Arc<dyn TableProvider>,
    pub(crate) allows: Allows,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Allows {
    pub is_repeatable: bool,
    pub identity: Option<String>,
    /// By which the table may be scanned anew.
    pub key_columns: Vec<String>,
    /// No result depends on the rows that its Parquet readers filter out.
    pub has_inexact_filters: bool,
}

impl DescribedTable {
    /// Allows nothing yet.
    pub fn new(table: Arc<dyn TableProvider>) -> Self {
        Self { table, allows: Allows::default() }
    }

    /// States that a scan's plan can be executed again, in whole or in part, with the same rows and no
    /// other effect, and that two scans with the same filters in one query give the same rows.
    ///
    /// The table is then sampled, equal subplans over it run once, and its queries can fall back.
    #[must_use]
    pub fn repeatable(mut self) -> Self {
        self.allows.is_repeatable = true;
        self
    }

    /// States that repeatable tables with this identity and schema hold the same rows, such as a URL
    /// and a version. Without one, a table is equal only to itself.
    #[must_use]
    pub fn with_identity(mut self, identity: impl Into<String>) -> Self {
        self.allows.identity = Some(identity.into());
        self
    }

    /// States that `scan` may be called again while a query runs, with the keys that a join needs of
    /// these columns as further filters: `BETWEEN`-like ranges, `IN` lists and `IS NULL`. The new plan
    /// must see the same version of the table. It may ignore the filters, in whole or in part.
    ///
    /// Only filters that `supports_filters_pushdown` accepts are passed. Fails if there is no such column.
    pub fn with_key_filters(
        mut self,
        columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self> {
        for column in columns.into_iter().map(Into::into) {
            self.table.schema().index_of(&column)?;
            self.allows.key_columns.push(column);
        }
        Ok(self)
    }

    /// The table that it describes.
    pub fn inner(&self) -> &Arc<dyn TableProvider> {
        &self.table
    }
}

#[async_trait]
impl TableProvider for DescribedTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.table.constraints()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.table.get_table_definition()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.table.get_logical_plan()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.table.get_column_default(column)
    }

    fn statistics(&self) -> Option<Statistics> {
        self.table.statistics()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        self.table.scan(state, projection, filters, limit).await
    }

    async fn scan_with_args<'a>(
        &self,
        state: &dyn Session,
        args: ScanArgs<'a>,
    ) -> Result<ScanResult> {
        self.table.scan_with_args(state, args).await
    }

    async fn insert_into(&self, state: &dyn Session, input: Plan, op: InsertOp) -> Result<Plan> {
        self.table.insert_into(state, input, op).await
    }

    async fn delete_from(&self, state: &dyn Session, filters: Vec<Expr>) -> Result<Plan> {
        self.table.delete_from(state, filters).await
    }

    async fn update(
        &self,
        state: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Plan> {
        self.table.update(state, assignments, filters).await
    }

    async fn truncate(&self, state: &dyn Session) -> Result<Plan> {
        self.table.truncate(state).await
    }

    async fn merge_into(
        &self,
        state: &dyn Session,
        source: Plan,
        schema: DFSchemaRef,
        on: Expr,
        clauses: Vec<MergeIntoClause>,
    ) -> Result<Plan> {
        self.table.merge_into(state, source, schema, on, clauses).await
    }
}
