//! The names that most code over physical plans uses.

pub(crate) use datafusion::common::Statistics;
pub(crate) use datafusion::datasource::sink::DataSinkExec;
pub(crate) use datafusion::datasource::source::DataSourceExec;
pub(crate) use datafusion::logical_expr::ColumnarValue;
pub(crate) use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
pub(crate) use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
pub(crate) use datafusion::physical_expr::{
    LexOrdering, Partitioning, PhysicalExpr, PhysicalSortExpr, split_conjunction,
};
pub(crate) use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
pub(crate) use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy};
pub(crate) use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
pub(crate) use datafusion::physical_plan::filter::FilterExec;
pub(crate) use datafusion::physical_plan::joins::HashJoinExec;
pub(crate) use datafusion::physical_plan::joins::utils::JoinFilter;
pub(crate) use datafusion::physical_plan::limit::GlobalLimitExec;
pub(crate) use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
pub(crate) use datafusion::physical_plan::projection::ProjectionExec;
pub(crate) use datafusion::physical_plan::sorts::sort::SortExec;
pub(crate) use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
pub(crate) use datafusion::physical_plan::union::UnionExec;
pub(crate) use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    StatisticsArgs,
};

pub(crate) use crate::common::*;
pub(crate) use crate::plan::aggregate::{Aggregate, Call};
pub(crate) use crate::plan::expr::{
    all_columns, as_column, binary, column, columns_of, named_columns, substitute,
};
pub(crate) use crate::plan::join::{JoinNode, JoinSpec};
pub(crate) use crate::plan::source::{as_file_scan, as_memory_scan};
pub(crate) use crate::plan::table_scan::TableScanExec;
pub(crate) use crate::plan::{
    Expr, Plan, as_final_aggregate, as_plain_filter, bare, batch_of, display_name, filter,
    is_exact, is_flat, map_children, no_expressions, nodes, only_child, project_as, relabel,
    renamed, the_child, unary_methods, values_of, window_exprs, with_child,
};
