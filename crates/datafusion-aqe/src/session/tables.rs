//! Watches DataFusion plan each table's scan, to learn its name, its time and what it allows.

use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};

use crate::common::*;
use crate::compat::debug_text::type_name;
use crate::plan::names::TableNames;
use crate::plan::source::{as_file_scan, as_memory_scan};
use crate::plan::table_scan::{TableRead, TableScanExec};
use crate::plan::{Plan, nodes};
use crate::safety::is_repeatable;
use crate::table::{Allows, DescribedTable};

/// The scans of one statement.
#[derive(Default)]
pub(super) struct Scans(Mutex<Noted>);

#[derive(Default)]
struct Noted {
    scans: Vec<NotedScan>,
    session: Option<Arc<SessionState>>,
    being_planned: usize,
    since: Option<Instant>,
    listing: Duration,
}

struct NotedScan {
    name: String,
    plan: Plan,
    is_listed: bool,
    /// If the scan is to be one leaf.
    read: Option<Arc<TableRead>>,
}

impl Scans {
    /// `plan` with its tables watched. Someone else's planner may look for a table's own type, so it
    /// is shown all but the described ones as they are.
    pub fn watch(self: &Arc<Self>, plan: &LogicalPlan, watches_all: bool) -> Result<LogicalPlan> {
        let watched = plan.clone().transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
            let table = source_as_provider(&scan.source).ok();
            let Some(table) = table.filter(|it| watches_all || it.is::<DescribedTable>()) else {
                return Ok(Transformed::no(LogicalPlan::TableScan(scan)));
            };
            let name = scan.table_name.table().to_owned();
            scan.source =
                provider_as_source(Arc::new(Watched { name, table, scans: Arc::clone(self) }));
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        })?;
        Ok(watched.data)
    }

    /// Ends their planning. A noted session may hold the rule that holds these.
    pub fn clear(&self) {
        *self.0.lock() = Noted::default();
    }

    /// The time during which any table was listing its files, or planning its scan in another way.
    pub fn listing(&self) -> Duration {
        self.0.lock().listing
    }

    pub fn names(&self) -> TableNames {
        let mut names = TableNames::default();
        for scan in &self.0.lock().scans {
            names.add(&scan.name, &scan.plan, scan.is_listed);
        }
        names
    }

    pub fn is_part_of_one(&self, node: &Plan) -> bool {
        self.0.lock().scans.iter().any(|scan| nodes(&scan.plan).any(|it| Arc::ptr_eq(it, node)))
    }

    /// `raw` with a [`TableScanExec`] for each scan that allows anything.
    pub fn close(&self, raw: Plan) -> Result<Plan> {
        let noted = self.0.lock();
        if noted.scans.iter().all(|scan| scan.read.is_none()) {
            return Ok(raw);
        }
        let closed = raw.transform_down(|node| {
            let scan = noted.scans.iter().find(|scan| Arc::ptr_eq(&scan.plan, &node));
            Ok(match scan.and_then(|scan| scan.read.clone()) {
                Some(read) => {
                    Transformed::new(TableScanExec::over(node, read), true, TreeNodeRecursion::Jump)
                }
                None => Transformed::no(node),
            })
        })?;
        Ok(closed.data)
    }
}

impl fmt::Debug for Scans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scans")
    }
}

/// Stands for a table during physical planning, which only scans it.
#[derive(Debug)]
struct Watched {
    name: String,
    table: Arc<dyn TableProvider>,
    scans: Arc<Scans>,
}

impl Watched {
    /// Whether it is DataFusion's own table of Parquet files.
    fn is_listed(&self) -> bool {
        #[cfg(feature = "parquet")]
        if let Some(table) =
            self.table.downcast_ref::<datafusion::datasource::listing::ListingTable>()
        {
            return table
                .options()
                .format
                .is::<datafusion::datasource::file_format::parquet::ParquetFormat>();
        }
        false
    }

    fn allows(&self, plan: &Plan) -> Option<Allows> {
        if as_file_scan(plan).is_some() || as_memory_scan(plan).is_some() {
            return None;
        }
        let mut allows = of_delta_lake(&*self.table, plan).unwrap_or_default();
        if let Some(described) = self.table.downcast_ref::<DescribedTable>() {
            allows = Allows {
                is_repeatable: allows.is_repeatable || described.allows.is_repeatable,
                ..described.allows.clone()
            };
        }
        // Our rules do more with operators that they know than with one leaf.
        let is_known = is_repeatable(plan);
        let is_worth_closing = !allows.key_columns.is_empty() || allows.is_repeatable && !is_known;
        is_worth_closing
            .then_some(Allows { is_repeatable: allows.is_repeatable || is_known, ..allows })
    }
}

/// Delta Lake's scan holds its files. Its provider holds one version of the table, but another that
/// hands on Delta's plans may load the latest for each scan.
fn of_delta_lake(table: &dyn TableProvider, plan: &Plan) -> Option<Allows> {
    matches!(plan.name(), "DeltaScanExec" | "DeltaScanMetaExec").then(|| {
        let (holds_version, schema) = (type_name(table) == "DeltaScan", table.schema());
        let columns = schema.fields().iter().filter(|_| holds_version);
        let key_columns = columns.map(|field| field.name().clone()).collect();
        Allows {
            is_repeatable: true,
            identity: None,
            key_columns,
            has_inexact_filters: holds_version,
        }
    })
}

#[async_trait]
impl TableProvider for Watched {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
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
        {
            let mut noted = self.scans.0.lock();
            noted.being_planned += 1;
            noted.since.get_or_insert_with(Instant::now);
        }
        let (projection, filters, limit) = (args.projection(), args.filters(), args.limit());
        let result = self.table.scan_with_args(state, args).await?;
        let plan = Arc::clone(result.plan());

        let mut noted = self.scans.0.lock();
        noted.being_planned -= 1;
        if noted.being_planned == 0 {
            let since = noted.since.take();
            noted.listing += since.map(|start| start.elapsed()).unwrap_or_default();
        }
        let read = self.allows(&plan).filter(|_| limit.is_none()).map(|allows| {
            if noted.session.is_none() && !allows.key_columns.is_empty() {
                noted.session =
                    state.as_any().downcast_ref::<SessionState>().cloned().map(Arc::new);
            }
            let all = || (0..self.schema().fields().len()).collect();
            Arc::new(TableRead {
                name: self.name.clone(),
                table: Arc::clone(&self.table),
                allows,
                session: noted.session.clone(),
                columns: projection.map_or_else(all, <[_]>::to_vec),
                filters: filters.unwrap_or_default().to_vec(),
            })
        });
        noted.scans.push(NotedScan {
            name: self.name.clone(),
            plan,
            is_listed: self.is_listed(),
            read,
        });
        Ok(result)
    }
}
