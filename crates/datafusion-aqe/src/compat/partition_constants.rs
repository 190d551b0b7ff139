//! DataFusion drops a sort key that is constant only within each partition, such as the label of a
//! union's branch. A top-k then shares its bound on the other keys across partitions, and one branch's
//! rows drop another's winners. The sort is not told of such constants.

use datafusion::physical_expr::AcrossPartitions;

use crate::operators::FenceExec;
use crate::plan::prelude::*;

pub(super) fn hidden_from_sort(node: &Plan) -> Result<Option<Plan>> {
    let of_sort = node.downcast_ref::<SortExec>().map(|sort| &sort.expr()[..]);
    let keys = of_sort.or_else(|| Some(window_exprs(node)?.first()?.order_by()));
    let Some((keys, input)) = keys.zip(only_child(node)) else { return Ok(None) };
    let known = input.equivalence_properties();
    let is_label = |key| known.is_expr_constant(key) == Some(AcrossPartitions::Heterogeneous);
    if !keys.iter().any(|key| is_label(&key.expr)) || known.ordering_satisfy(keys.to_vec())? {
        return Ok(None);
    }
    with_child(node, FenceExec::hiding_order(Arc::clone(input))).map(Some)
}
