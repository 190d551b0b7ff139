//! The rules for scans, and which scans' rows may be dealt to other partitions, in another order.

#[cfg(feature = "parquet")]
mod footers;
#[cfg(feature = "parquet")]
mod forced_row_filter;
pub(crate) mod foreign;
#[cfg(feature = "parquet")]
pub(super) mod key_pruning;
#[cfg(feature = "parquet")]
pub(super) mod late_fetch;
#[cfg(feature = "parquet")]
pub(super) mod late_widening;
#[cfg(feature = "parquet")]
pub(crate) mod read_ahead;
#[cfg(feature = "parquet")]
pub(super) mod row_filter;
#[cfg(feature = "parquet")]
mod selection;
pub(super) mod skipping;
#[cfg(feature = "parquet")]
pub(super) mod split;
pub(super) mod subquery;

use datafusion::physical_expr::Distribution;

use crate::operators::{KeyFilterExpr, RuntimeFilter};
use crate::plan::source::label;
use crate::plan::window::takes_rows_as_they_come;
use crate::rules::prelude::*;
use crate::safety::is_known;

/// A file scan, and the filter directly above it.
struct FilteredScan {
    scan: Scan,
    leaf: Plan,
    predicate: Expr,
}

impl FilteredScan {
    fn of(node: &Plan) -> Option<Self> {
        let own = as_plain_filter(node)?;
        let (leaf, predicate) = (Arc::clone(own.input()), Arc::clone(own.predicate()));
        Some(Self { scan: Scan::of(&leaf)?, leaf, predicate })
    }

    /// The same filter, over `scan`.
    fn over(&self, scan: Scan) -> Result<Plan> {
        filter(scan.into_plan(), Arc::clone(&self.predicate))
    }

    /// `words` puts its table's name into the subject.
    fn decision(&self, kind: DecisionKind, words: impl FnOnce(&str) -> String) -> Decision {
        let table = label(&self.leaf);
        Decision::new(kind, Subject::new(Role::Scan, words(&table)).tables([table]))
    }
}

fn key_filters(predicate: &Expr) -> impl Iterator<Item = &RuntimeFilter> {
    let parts = split_conjunction(predicate).into_iter();
    parts.filter_map(|it| it.downcast_ref::<KeyFilterExpr>()).flat_map(KeyFilterExpr::filters)
}

/// Gives a replacement for a source, if any. The second argument is what lies above it, root first.
type Replace<'a> = dyn Fn(&Plan, &[&Plan]) -> Result<Option<Plan>> + 'a;

/// Offers each leaf that no operator above it needs as it is.
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) fn replace_free_leaves(plan: &Plan, replace: &Replace) -> Result<Plan> {
    descend(plan, &mut Vec::new(), replace)
}

fn descend<'a>(node: &'a Plan, above: &mut Vec<&'a Plan>, replace: &Replace) -> Result<Plan> {
    if node.children().is_empty() {
        return Ok(replace(node, above)?.unwrap_or_else(|| Arc::clone(node)));
    }
    above.push(node);
    let inputs = node.children().into_iter().enumerate().map(|(index, input)| {
        if takes_any_layout(node, index) {
            descend(input, above, replace)
        } else {
            Ok(Arc::clone(input))
        }
    });
    let inputs = inputs.collect::<Result<_>>()?;
    above.pop();
    replace_children_if_necessary(Arc::clone(node), inputs)
}

/// Someone else's operator may count on each file coming whole, unless it says otherwise.
fn takes_any_layout(node: &Plan, input: usize) -> bool {
    let required = || node.input_distribution_requirements().into_per_child();
    is_known(node) && !takes_rows_as_they_come(node)
        || node.benefits_from_input_partitioning().get(input) == Some(&true)
            && !matches!(required().get(input), Some(Distribution::SinglePartition))
}

#[cfg(feature = "parquet")]
/// Whether nothing depends on which partition reads which of its files, or in what order.
fn has_free_layout(scan: &FileScanConfig) -> bool {
    scan.output_ordering.is_empty() && scan.output_partitioning.is_none() && !scan.preserve_order
}

/// By the first footer of `leaf`, if that is at hand.
#[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
pub(super) fn rows_of_largest_group(leaf: &Plan, site: &Site) -> Option<f64> {
    #[cfg(feature = "parquet")]
    if let Some((footers, scan)) =
        footers::Footers::at(site).zip(crate::plan::source::as_file_scan(leaf))
    {
        let footer = footers.of_whole(scan.file_groups.first()?.iter().next()?)?;
        let rows = footer.row_groups().iter().map(|group| group.num_rows());
        return Some(rows.max()? as f64);
    }
    None
}

/// Whether the row groups of the first file of `leaf` follow its column `at`.
#[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
fn is_stored_in_order(leaf: &Plan, at: usize, site: &Site) -> bool {
    #[cfg(feature = "parquet")]
    if let Some(scan) = Scan::of(leaf)
        && let Some(&Some(at)) = crate::plan::source::table_columns(leaf).get(at)
        && let Some(stored) = scan.config.file_schema().fields().get(at)
        && let Some((footers, file)) = footers::Footers::at(site).zip(scan.files().next())
    {
        return footers.of_whole(file).is_some_and(|it| split::is_ordered_by(&it, stored.name()));
    }
    false
}

/// The values that could be decoded while `scan` waits for so many requests in turn.
#[cfg(feature = "parquet")]
fn cost_of_waiting(scan: &Scan, requests: usize) -> usize {
    const VALUES_A_SECOND: f64 = 100e6;
    (crate::reading::round_trip(&scan.config).as_secs_f64() * VALUES_A_SECOND) as usize * requests
}

/// The condition that `scan` was given with this hint.
#[cfg(feature = "parquet")]
fn hinted(scan: &FileScanConfig, hint: crate::operators::Hint) -> Option<Expr> {
    let mut rest = Vec::from_iter(scan.file_source.filter());
    while let Some(part) = rest.pop() {
        let own = part.downcast_ref::<crate::operators::ScanHintExpr>();
        if own.is_some_and(|own| own.hint == hint) {
            return part.children().pop().cloned();
        }
        rest.extend(part.children().into_iter().cloned());
    }
    None
}
