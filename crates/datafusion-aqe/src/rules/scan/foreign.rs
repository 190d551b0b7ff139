//! Offers runtime filters to scans that are not ours to rebuild, as plain ranges and IN lists.
//!
//! The filter above the scan stays, so the scan may use the offer in whole, in part or not at all.
//!
//! ```text
//! Filter: k in keys         Filter: k in keys
//!   TheirScan         =>      TheirScan: k IN (3, 8)
//! ```
//!
//! Any scan gets them through DataFusion's physical pushdown. A table that allows it is also scanned
//! anew with them, since most providers choose their files or write their query only then.

use datafusion::common::DFSchema;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr as LogicalExpr, TableProviderFilterPushDown};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;

#[cfg(feature = "parquet")]
use super::forced_row_filter;
use super::key_filters;
use crate::compat::filter_by_name::repeated_names;
use crate::operators::RuntimeFilter;
use crate::plan::source::files;
use crate::plan::table_scan::TableRead;
use crate::report::Quoting;
use crate::rules::prelude::*;
use crate::rules::runtime_filter::{KeyBounds, is_narrower};
use crate::safety::{is_foreign, operator_can_fail};
use crate::stats::keys::{MOST_LISTED, MOST_PRUNED_BY};

/// A smaller table is read in the time that listing it again takes.
const LEAST_ROWS_TO_RESCAN: usize = 100_000;
/// The provider's own words are left out, since they may quote the keys.
const REFUSED: Objection = Objection::new("the table refused a scan with the keys");

/// Whether the operators from a fragment's root down to `filter` count on the row filter that a provider
/// turned on. A top-k tightens it as it runs, and a filter may fail on the rows that it removes.
fn needs_row_filter(above: &[&Plan], filter: &Plan) -> bool {
    let readers = above.iter().copied().chain([filter]).rev();
    let mut readers = readers.take_while(|node| !node.is::<AggregateExec>());
    readers.any(|node| node.fetch().is_some() || node.is::<FilterExec>() && operator_can_fail(node))
}

/// Shows a provider's operators, which were one leaf so far.
pub(in crate::rules) struct OpenScan;

#[async_trait]
impl Rule for OpenScan {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        site.context.and(node.is::<TableScanExec>().then_some(Self))
    }

    async fn apply(self: Box<Self>, scan: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        TableScanExec::open_all(scan).map(Outcome::unreported)
    }
}

/// Whether it is someone else's scan, or the top of one.
pub(crate) fn is_foreign_scan(node: &Plan) -> bool {
    let is_part =
        |it: &Plan| is_foreign(it) || as_file_scan(it).is_some() || as_memory_scan(it).is_some();
    node.is::<TableScanExec>() || is_foreign(node) && nodes(node).all(is_part)
}

pub(in crate::rules) struct Offer {
    scan: Plan,
    keys: Vec<RuntimeFilter>,
    /// What the scan's own row filter tests, if it is to be judged.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    judged_by: Option<Expr>,
}

#[async_trait]
impl Rule for Offer {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        site.context?;
        let own = as_plain_filter(node).filter(|own| is_foreign_scan(own.input()))?;
        let keys = key_filters(own.predicate()).cloned().collect_vec();
        let scan = Arc::clone(own.input());
        // Predicates find their columns by name.
        let is_plain = nodes(&scan).all(|it| it.fetch().is_none() && repeated_names(it).is_empty());
        #[cfg(feature = "parquet")]
        let judged_by =
            forced_row_filter::condition_to_judge(site.context?, &scan, own.predicate());
        #[cfg(not(feature = "parquet"))]
        let judged_by = None;
        let judged_by = judged_by.filter(|_| !needs_row_filter(site.above, node));
        ((!keys.is_empty() || judged_by.is_some()) && is_plain).then_some(Self {
            scan,
            keys,
            judged_by,
        })
    }

    async fn apply(
        self: Box<Self>,
        filter: Plan,
        context: &Arc<PlanningContext>,
    ) -> Result<Outcome> {
        let mut scan = TableScanExec::open_all(Arc::clone(&self.scan))?;
        if !self.keys.is_empty() && context.permits(&self.pruning(context)) {
            if let Some(read) = self.read_with_keys(context, &scan) {
                match read.scan().await {
                    Ok(anew) => scan = self.better_of(context, scan, anew),
                    Err(_) => context.decline(self.pruning(context), REFUSED),
                }
            }
            scan = self.push_into(context, scan);
        }
        #[cfg(feature = "parquet")]
        if let Some((predicate, closed)) =
            self.judged_by.zip(self.scan.downcast_ref::<TableScanExec>())
        {
            let judged =
                forced_row_filter::judge(context, closed.with_plan(scan), &predicate).await?;
            scan = TableScanExec::open_all(judged)?;
        }
        with_child(&filter, scan).map(Outcome::unreported)
    }
}

impl Offer {
    fn pruning(&self, context: &PlanningContext) -> Decision {
        let schema = self.scan.schema();
        let bounds = self.keys.iter().filter_map(|it| KeyBounds::of(it, &schema, MOST_LISTED));
        let columns = bounds.map(|it| schema.field(it.column).name()).unique().join(", ");
        let table = context.optimizer.tables.label(&self.scan);
        Decision::new(
            DecisionKind::KeyPruning,
            Subject::new(Role::Scan, format!("{table} by {columns}")).tables([table]),
        )
    }

    fn read_with_keys(&self, context: &PlanningContext, written: &Plan) -> Option<TableRead> {
        let scan = self.scan.downcast_ref::<TableScanExec>();
        let read = scan.map(|it| &it.read).filter(|it| it.session.is_some())?;
        let size = estimate(&self.scan);
        let is_small = size.certainty > Certainty::Unknown
            && size.rows < context.options.scale.of(LEAST_ROWS_TO_RESCAN) as f64;
        if files_of(written).map_or(is_small, |files| files < 2) {
            return None;
        }
        let (schema, table) = (self.scan.schema(), read.table.schema());
        let predicate = |filter| {
            let bounds = KeyBounds::of(filter, &schema, MOST_LISTED)?;
            let name = table.fields().get(*read.columns.get(bounds.column)?)?.name();
            read.allows.key_columns.contains(name).then(|| bounds.on(name))
        };
        let offered = self.keys.iter().filter_map(predicate).flat_map(split_conjunction_owned);
        let offered = offered.collect_vec();
        let Ok(answers) = read.table.supports_filters_pushdown(&offered.iter().collect_vec())
        else {
            context.decline(self.pruning(context), REFUSED);
            return None;
        };
        let taken = offered.into_iter().zip(answers);
        let taken = taken.filter(|(_, it)| *it != TableProviderFilterPushDown::Unsupported);
        let mut anew = TableRead::clone(read);
        anew.filters.extend(taken.map(|(filter, _)| filter));
        (anew.filters.len() > read.filters.len()).then_some(anew)
    }

    /// A scan of the same files would only test each row twice.
    fn better_of(&self, context: &PlanningContext, written: Plan, anew: Plan) -> Plan {
        let files = files_of(&written).map(|before| [before, files_of(&anew).unwrap_or(0)]);
        if anew.schema() != written.schema() || files.is_some_and(|[before, after]| after >= before)
        {
            return written;
        }
        let pruning = self.pruning(context);
        context.decide(match files {
            Some([before, after]) => {
                pruning.count("files_before", before).count("files_after", after)
            }
            None => {
                pruning.count("keys", self.keys.iter().map(|it| it.set.distinct).min().unwrap_or(0))
            }
        });
        note_quoting(context, &anew);
        anew
    }

    fn push_into(&self, context: &PlanningContext, scan: Plan) -> Plan {
        let (schema, known) = (scan.schema(), estimate(&self.scan));
        // Only a provider of its own kind can do more with a long list than test each row by it.
        let most_listed = if files_of(&scan).is_some() { MOST_PRUNED_BY } else { MOST_LISTED };
        let bounds = self.keys.iter().filter(|it| is_narrower(it, &known));
        let bounds = bounds.filter_map(|it| KeyBounds::of(it, &schema, most_listed));
        let predicate = conjunction(bounds.map(|it| it.on(schema.field(it.column).name())));
        // DataFusion's rule would push such a filter's own predicate a second time.
        let has_filter = nodes(&scan).any(|node| node.is::<FilterExec>());
        match predicate.filter(|_| !has_filter) {
            // The filter above decides every row, so a scan that refuses is read as it is.
            Some(predicate) => pushed(context, Arc::clone(&scan), &predicate).unwrap_or(scan),
            None => scan,
        }
    }
}

fn pushed(context: &PlanningContext, scan: Plan, predicate: &LogicalExpr) -> Result<Plan> {
    let columns = DFSchema::try_from(scan.schema())?;
    let predicate =
        create_physical_expr(predicate, &columns, &ExecutionProps::new(), &Default::default())?;
    let offered = filter(Arc::clone(&scan), predicate)?;
    let pushed = FilterPushdown::new().optimize(offered, context.config())?;
    let pushed = as_plain_filter(&pushed).map_or(&pushed, FilterExec::input);
    if !Arc::ptr_eq(pushed, &scan) {
        note_quoting(context, pushed);
    }
    Ok(Arc::clone(pushed))
}

fn note_quoting(context: &PlanningContext, scan: &Plan) {
    let has_filter = nodes(scan).any(|node| node.is::<FilterExec>());
    context.log.note_quoting(if has_filter { Quoting::ScansAndFilters } else { Quoting::Scans });
}

/// `None` if it reads no files that we can see.
fn files_of(scan: &Plan) -> Option<usize> {
    nodes(scan).filter_map(as_file_scan).map(|it| files(it).count()).sum1()
}
