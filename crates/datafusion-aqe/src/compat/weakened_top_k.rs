//! An operator asks for an order that a top-k beneath it gives anyway, but in other words: by the day
//! of its time, or with the NULLs of a column that has none at the other end. DataFusion then gives the
//! top-k those weaker keys, and it keeps other rows.

use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::plan::Plan;

pub(super) fn keys(node: &Plan) -> Vec<String> {
    let top_k = node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_some());
    let keys = top_k.into_iter().flat_map(|sort| sort.expr().iter());
    keys.flat_map(|key| collect_columns(&key.expr)).map(|it| it.name().to_owned()).collect()
}
