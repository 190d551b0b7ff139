//! Every operator and expression of ours, but for `AdaptiveExec`, which starts the loop.

mod all_of;
mod backoff;
mod balance;
mod batch_window;
mod best_rows;
mod expand;
mod fast_sort;
mod fence;
mod group_table;
mod index_join;
mod key_filter;
mod narrow_decimal;
mod overdraft;
mod per_value;
mod reuse;
#[cfg(feature = "parquet")]
mod scan_hint;
mod sealed;
mod shared_stream;
mod short_text;
mod sort_key;
mod sorted_groups;
mod stage_read;
mod stream;

pub(crate) use all_of::AllOfExpr;
pub(crate) use balance::BalanceExec;
pub(crate) use batch_window::BatchWindow;
pub(crate) use best_rows::BestRows;
pub(crate) use expand::Expand;
pub(crate) use fast_sort::{FastSortExec, RowsRead};
pub(crate) use fence::FenceExec;
pub(crate) use group_table::{GroupTable, TableKind, can_index_array, has_cheap_codes};
pub(crate) use index_join::{
    Forecast, INDEX_BYTES_PER_ROW, IndexJoinExec, IndexPlan, IndexedExpr, lookups_of, rank_by,
};
pub(crate) use key_filter::{KeyFilterExpr, RuntimeFilter, keys_in_reach};
pub(crate) use narrow_decimal::NarrowDecimalExpr;
pub(crate) use overdraft::OverdraftExec;
pub(crate) use per_value::PerValueExpr;
pub(crate) use reuse::{ReuseExec, SharedPlan};
#[cfg(feature = "parquet")]
pub(crate) use scan_hint::{Hint, ScanHintExpr, share_of_decoding};
pub(crate) use sealed::SealedExec;
pub(crate) use shared_stream::SharedStream;
pub(crate) use short_text::ShortTextExpr;
pub(crate) use sorted_groups::SortedGroups;
pub(crate) use stage_read::StageReadExec;
pub(crate) use stream::{StreamExec, StreamOperator, Transform};

use crate::plan::Plan;

/// The `PhysicalExpr` methods that are alike for each of our predicates that is never NULL.
macro_rules! predicate_methods {
    () => {
        fn data_type(
            &self,
            _: &datafusion::arrow::datatypes::Schema,
        ) -> datafusion::common::Result<datafusion::arrow::datatypes::DataType> {
            Ok(datafusion::arrow::datatypes::DataType::Boolean)
        }

        fn nullable(
            &self,
            _: &datafusion::arrow::datatypes::Schema,
        ) -> datafusion::common::Result<bool> {
            Ok(false)
        }

        fn fmt_sql(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            std::fmt::Display::fmt(self, f)
        }
    };
}

use predicate_methods;

/// Whether it is one of our own nodes that emits exactly its input's rows.
pub(crate) fn is_passthrough(plan: &Plan) -> bool {
    plan.is::<FenceExec>() || plan.is::<BalanceExec>()
}

/// Whether it is our operator for a sort or a window.
pub(crate) fn sorts_or_windows(plan: &Plan) -> bool {
    plan.is::<FastSortExec>() || StreamExec::operator_of::<BatchWindow>(plan).is_some()
}

pub(crate) fn only_retypes(plan: &Plan) -> bool {
    plan.downcast_ref::<StreamExec>().is_some_and(|own| own.operator.only_retypes())
}
