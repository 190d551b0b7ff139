//! Finds the file scans whose rows may be dealt to other partitions, in another order.

use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use super::safety::is_known;
use crate::plan::Plan;
use crate::plan::source::as_bare_file_scan;

/// Gives a scan's replacement, if any. The second argument is what lies above it, root first.
type Rearrange<'a> = dyn Fn(&FileScanConfig, &[&Plan]) -> Option<Plan> + 'a;

pub(super) fn rearrange_scans(plan: &Plan, rearrange: &Rearrange) -> Result<Plan> {
    descend(plan, &mut Vec::new(), rearrange)
}

fn descend<'a>(node: &'a Plan, above: &mut Vec<&'a Plan>, rearrange: &Rearrange) -> Result<Plan> {
    if node.children().is_empty() {
        let scan = as_bare_file_scan(node).filter(|scan| has_free_layout(scan));
        return Ok(scan.and_then(|scan| rearrange(scan, above)).unwrap_or_else(|| node.clone()));
    }
    above.push(node);
    let inputs = node.children().into_iter().enumerate().map(|(index, input)| {
        if takes_any_layout(node, index) {
            descend(input, above, rearrange)
        } else {
            Ok(input.clone())
        }
    });
    let inputs = inputs.collect::<Result<_>>()?;
    above.pop();
    replace_children_if_necessary(node.clone(), inputs)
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
