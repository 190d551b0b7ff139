//! The names that most code over physical plans uses.

pub(crate) use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
pub(crate) use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
pub(crate) use datafusion::physical_expr::{
    LexOrdering, Partitioning, PhysicalExpr, PhysicalSortExpr, split_conjunction,
};
pub(crate) use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy};
pub(crate) use datafusion::physical_plan::filter::FilterExec;
pub(crate) use datafusion::physical_plan::joins::HashJoinExec;
pub(crate) use datafusion::physical_plan::joins::utils::JoinFilter;
pub(crate) use datafusion::physical_plan::projection::ProjectionExec;
pub(crate) use datafusion::physical_plan::sorts::sort::SortExec;
pub(crate) use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
pub(crate) use datafusion::physical_plan::union::UnionExec;
pub(crate) use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};

pub(crate) use crate::common::*;
pub(crate) use crate::plan::expr::{as_column, binary, column, columns_of, substitute};
pub(crate) use crate::plan::source::{as_file_scan, as_memory_scan};
pub(crate) use crate::plan::{
    Expr, Plan, as_final_aggregate, as_plain_filter, bare, batch_of, is_exact, is_flat,
    map_children, nodes, only_child, project_as, window_exprs, with_child,
};
