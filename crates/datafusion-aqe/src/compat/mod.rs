//! Mends for the faults of DataFusion 55 and its Arrow, one to a file.
//!
//! Each has a script in `tests/scripts` or a test in `tests/src/stock_faults.rs` that fails once
//! stock is right. The file can then be deleted.

mod cast_statistics;
mod chained_files;
mod correlation;
mod csv_files;
pub(crate) mod debug_text;
mod dropped_casts;
mod empty_scalars;
#[cfg(feature = "cluster")]
pub(crate) mod encodable;
mod extreme_bounds;
mod false_keys;
mod false_orders;
pub(crate) mod filter_by_name;
mod float_extremes;
pub(crate) mod fragile_types;
pub(crate) mod function_names;
mod grouping_set_order;
mod guards_in_calls;
pub(crate) mod interleave;
mod join_bounds;
mod join_order_suffix;
mod json_fractions;
mod lambda;
mod leaf_projections;
mod leaked_limit;
pub(crate) mod logical;
mod merge_join_filter;
pub(crate) mod merge_join_keys;
mod moved_expressions;
#[cfg(feature = "parquet")]
mod nan_statistics;
pub(crate) mod nested_loop_spill;
mod not_in;
pub(crate) mod null_folders;
mod null_safe_joins;
mod null_structs;
mod offset_sort;
mod one_row_subqueries;
mod outer_join_constants;
mod packed_files;
mod partition_constants;
pub(crate) mod partition_folders;
pub(crate) mod repartition_spill;
mod reversed_distinct;
mod set_operations;
pub(crate) mod short_circuit;
pub(crate) mod signed_zeros;
mod simplifier;
mod sliding_floats;
#[cfg(feature = "parquet")]
mod sorted_files;
#[cfg(feature = "parquet")]
mod sorting_columns;
pub(crate) mod stale_state;
mod time_of_day;
pub(crate) mod unfiltered_changes;
mod walk;
mod weakened_top_k;
pub(crate) mod widened_types;
mod window_order;
mod window_top_k;
mod zero_equality;

use crate::plan::prelude::*;
use crate::plan::replace_nodes;

/// Gives a replacement for a node, if it needs one.
type Mend = fn(&Plan) -> Result<Option<Plan>>;

fn apply(mends: &[Mend], plan: Plan) -> Result<Plan> {
    replace_nodes(plan, |node| {
        mends.iter().try_fold(None, |mended: Option<Plan>, mend| {
            Ok(mend(mended.as_ref().unwrap_or(node))?.or(mended))
        })
    })
}

/// For a whole raw statement, before any rule believes what it claims.
#[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
pub(crate) fn mend_statement(raw: Plan, footers: Option<&FileMetadataCache>) -> Result<Plan> {
    const MENDS: &[Mend] = &[
        #[cfg(feature = "parquet")]
        nan_statistics::with_honest_bounds,
        #[cfg(feature = "parquet")]
        sorting_columns::by_leaf,
        chained_files::in_order_of_nulls,
        offset_sort::next_to_its_sort,
        widened_types::in_place,
    ];
    #[cfg(feature = "parquet")]
    let raw = replace_nodes(raw, |node| sorted_files::with_proven_order(node, footers))?;
    apply(MENDS, raw)
}

/// For each raw plan that DataFusion's rules are about to get. Our rules may have led it into a fault
/// that the query as written escapes. What could go wrong in it is turned off in `config`.
pub(crate) fn before_rules(raw: Plan, config: &mut ConfigOptions) -> Result<Plan> {
    const MENDS: &[Mend] = &[
        lambda::with_portable_lambdas,
        cast_statistics::hidden_from_aggregate,
        partition_constants::hidden_from_sort,
        join_order_suffix::hidden,
        leaked_limit::stopped,
        signed_zeros::in_sort_keys,
    ];
    const FENCED: &[Mend] = &[grouping_set_order::hidden, merge_join_filter::fenced];
    let raw = apply(&[merge_join_keys::hashed], raw)?;
    let optimizer = &mut config.optimizer;
    optimizer.enable_aggregate_dynamic_filter_pushdown &= extreme_bounds::are_sure(&raw);
    optimizer.enable_join_dynamic_filter_pushdown &= join_bounds::are_sure(&raw);
    optimizer.enable_topk_aggregation &= !window_top_k::is_at_risk(&raw);
    let plan = filter_by_name::guarded(raw, optimizer)?;
    let plan = moved_expressions::guarded(plan, optimizer)?;
    let plan = false_orders::guarded(plan)?;
    let plan = short_circuit::in_row_filters(plan, config)?;
    csv_files::keep_whole_under_limit(&plan, config);
    apply(FENCED, apply(MENDS, plan)?)
}

/// For a plan that is about to run in this process. No rule could read or encode what these put in.
pub(crate) fn after_rules(plan: Plan) -> Result<Plan> {
    const MENDS: &[Mend] = &[
        short_circuit::sparing,
        null_structs::in_rows,
        float_extremes::in_total_order,
        reversed_distinct::as_written,
        sliding_floats::recovering,
        #[cfg(feature = "parquet")]
        nan_statistics::checked,
        csv_files::checked,
        json_fractions::checked,
    ];
    apply(MENDS, plan)
}
