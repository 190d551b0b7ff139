//! Finds the file scans whose rows may be dealt to other partitions, in another order.

pub(crate) mod overlap;
#[cfg(feature = "parquet")]
pub(crate) mod split;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use crate::plan::Plan;
use crate::plan::source::as_bare_file_scan;
use crate::safety::is_known;

/// Gives a replacement for a source, if any. The second argument is what lies above it, root first.
type Replace<'a, Source> = dyn Fn(&Source, &[&Plan]) -> Result<Option<Plan>> + 'a;

pub(super) fn rearrange_scans(plan: &Plan, rearrange: &Replace<FileScanConfig>) -> Result<Plan> {
    replace_free_leaves(plan, &|leaf, above| {
        let scan = as_bare_file_scan(leaf).filter(|scan| has_free_layout(scan));
        scan.map_or(Ok(None), |scan| rearrange(scan, above))
    })
}

/// Offers each leaf that no operator above it needs as it is.
pub(crate) fn replace_free_leaves(plan: &Plan, replace: &Replace<Plan>) -> Result<Plan> {
    descend(plan, &mut Vec::new(), replace)
}

fn descend<'a>(node: &'a Plan, above: &mut Vec<&'a Plan>, replace: &Replace<Plan>) -> Result<Plan> {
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
    is_known(node)
        || node.benefits_from_input_partitioning().get(input) == Some(&true)
            && !matches!(required().get(input), Some(Distribution::SinglePartition))
}

/// Whether nothing depends on which partition reads which of its files, or in what order.
fn has_free_layout(scan: &FileScanConfig) -> bool {
    scan.output_ordering.is_empty() && scan.output_partitioning.is_none() && !scan.preserve_order
}
