//! DataFusion's rules may interleave a union, then repartition a branch, and fail on their own work
//! with `can_interleave` (apache/datafusion#21826). The plan is then made again without interleaving.

use crate::plan::prelude::*;

pub(crate) fn optimized(
    raw: Plan,
    config: &mut ConfigOptions,
    optimize: impl Fn(Plan, &ConfigOptions) -> Result<Plan>,
) -> Result<Plan> {
    optimize(Arc::clone(&raw), config).or_else(|error| {
        if !nodes(&raw).any(|it| it.is::<UnionExec>()) {
            return Err(error);
        }
        config.optimizer.prefer_existing_union = true;
        optimize(raw, config)
    })
}
