//! A sort-merge join fails on keys that it cannot compare, and only once it meets a row. It also takes
//! -0.0 for 0.0 but sorts them apart, which puts any later key out of order. Such a join is hashed.

use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode, SortMergeJoinExec};

use crate::plan::prelude::*;

pub(crate) fn can_merge(keys: &[DataType]) -> bool {
    use DataType::*;
    let is_compared = |key: &DataType| {
        key.is_integer()
            || key.is_string()
            || matches!(key, Boolean | Float32 | Float64 | Decimal128(..))
            || matches!(key, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
            || matches!(key, Date32 | Date64 | Timestamp(_, None))
    };
    keys.iter().all(is_compared) && keys.iter().rev().skip(1).all(is_exact)
}

pub(super) fn hashed(node: &Plan) -> Result<Option<Plan>> {
    let Some(join) = bare::<SortMergeJoinExec>(node) else { return Ok(None) };
    let (left, right) = (Arc::clone(join.left()), Arc::clone(join.right()));
    let keys: Vec<_> =
        join.on().iter().map(|(key, _)| key.data_type(&left.schema())).try_collect()?;
    if can_merge(&keys) {
        return Ok(None);
    }
    let hashed = HashJoinExecBuilder::new(left, right, join.on().to_vec(), join.join_type())
        .with_filter(join.filter().clone())
        .with_null_equality(join.null_equality())
        .with_partition_mode(PartitionMode::Partitioned);
    hashed.build_exec().map(Some)
}
