//! Reading and building DataFusion's physical plans. Nothing here decides or runs anything.

pub(crate) mod aggregate;
pub(crate) mod expr;
pub(crate) mod join;
pub(crate) mod lambda;
pub(crate) mod lookup;
pub(crate) mod names;
pub(crate) mod order;
pub(crate) mod prelude;
pub(crate) mod scan;
pub(crate) mod source;
pub(crate) mod table_scan;
pub(crate) mod text_source;
pub(crate) mod window;

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, SchedulingType, replace_children_if_necessary,
};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties, WindowExpr};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Expr = Arc<dyn PhysicalExpr>;

/// The `ExecutionPlan` methods that are alike for each of our leaves.
macro_rules! leaf_methods {
    ($name:literal) => {
        fn name(&self) -> &str {
            $name
        }

        fn properties(&self) -> &std::sync::Arc<datafusion::physical_plan::PlanProperties> {
            &self.properties
        }

        fn children(&self) -> Vec<&$crate::plan::Plan> {
            Vec::new()
        }

        fn with_new_children(
            self: std::sync::Arc<Self>,
            _: Vec<$crate::plan::Plan>,
        ) -> datafusion::common::Result<$crate::plan::Plan> {
            Ok(self)
        }

        $crate::plan::no_expressions!();
    };
}

/// The same for a node whose one child is this field.
macro_rules! unary_methods {
    ($name:literal, $input:ident) => {
        fn name(&self) -> &str {
            $name
        }

        fn children(&self) -> Vec<&$crate::plan::Plan> {
            vec![&self.$input]
        }

        $crate::plan::no_expressions!();
    };
}

/// For a node that has nothing to show but its name.
macro_rules! display_name {
    ($node:ty) => {
        impl DisplayAs for $node {
            fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

macro_rules! no_expressions {
    () => {
        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &$crate::plan::Expr,
            ) -> datafusion::common::Result<
                datafusion::common::tree_node::TreeNodeRecursion,
            >,
        ) -> datafusion::common::Result<datafusion::common::tree_node::TreeNodeRecursion> {
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        }
    };
}

pub(crate) use {display_name, leaf_methods, no_expressions, unary_methods};

/// For the `with_new_children` of a node or an expression that has one child.
pub(crate) fn the_child<T>(mut children: Vec<T>) -> Result<T> {
    children.pop().ok_or_else(|| internal_datafusion_err!("a node has lost its child"))
}

/// `plan` as a `T` that may be taken apart and built again. A plain downcast also sees through a
/// wrapper, which would then be lost.
pub(crate) fn bare<T: ExecutionPlan>(plan: &Plan) -> Option<&T> {
    (&**plan as &dyn Any).downcast_ref()
}

/// Whether it is a wrapper that passes for the node inside it.
pub(crate) fn is_wrapper(plan: &Plan) -> bool {
    plan.downcast_delegate().is_some()
}

/// Whether a limit may end `plan` before it has read all of its sources.
pub(crate) fn may_stop_early(plan: &Plan) -> bool {
    let sorts = |node: &Plan| node.is::<SortExec>() || node.is::<SortPreservingMergeExec>();
    nodes(plan).any(|node| node.fetch().is_some() && !sorts(node))
}

/// Properties of a leaf that promises no order.
pub(crate) fn leaf_properties(
    schema: SchemaRef,
    partitioning: Partitioning,
) -> Arc<PlanProperties> {
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// Every node, parents first, without recursion.
pub(crate) fn nodes(plan: &Plan) -> impl Iterator<Item = &Plan> {
    let mut stack = vec![plan];
    std::iter::from_fn(move || {
        let node = stack.pop()?;
        stack.extend(node.children().into_iter().rev());
        Some(node)
    })
}

pub(crate) fn leaves(plan: &Plan) -> impl Iterator<Item = &Plan> {
    nodes(plan).filter(|node| node.children().is_empty())
}

pub(crate) fn only_child(plan: &Plan) -> Option<&Plan> {
    match plan.children()[..] {
        [child] => Some(child),
        _ => None,
    }
}

pub(crate) fn with_child(plan: &Plan, child: Plan) -> Result<Plan> {
    replace_children_if_necessary(Arc::clone(plan), vec![child])
}

pub(crate) fn map_children<'a>(
    plan: &'a Plan,
    f: impl FnMut(&'a Plan) -> Result<Plan>,
) -> Result<Plan> {
    let children = plan.children().into_iter().map(f).collect::<Result<Vec<_>>>()?;
    if children.is_empty() {
        return Ok(Arc::clone(plan));
    }
    replace_children_if_necessary(Arc::clone(plan), children)
}

/// Inputs first.
pub(crate) fn replace_nodes(
    plan: Plan,
    replace: impl Fn(&Plan) -> Result<Option<Plan>>,
) -> Result<Plan> {
    let changed = plan
        .transform_up(|node| Ok(replace(&node)?.map_or(Transformed::no(node), Transformed::yes)))?;
    Ok(changed.data)
}

pub(crate) fn filter(input: Plan, predicate: Expr) -> Result<Plan> {
    Ok(Arc::new(FilterExec::try_new(predicate, input)?))
}

/// A filter that does nothing else, as all do before DataFusion's rules have run.
pub(crate) fn as_plain_filter(plan: &Plan) -> Option<&FilterExec> {
    bare::<FilterExec>(plan)
        .filter(|filter| filter.projection().is_none() && filter.fetch().is_none())
}

/// The given columns of `input`, under their own names.
pub(crate) fn select(input: Plan, columns: &[usize]) -> Result<Plan> {
    let schema = input.schema();
    if columns.iter().copied().eq(0..schema.fields().len()) {
        return Ok(input);
    }
    let exprs = columns
        .iter()
        .map(|&i| ProjectionExpr::new(expr::column(&schema, i), schema.field(i).name()));
    Ok(Arc::new(ProjectionExec::try_new(exprs, input)?))
}

/// `exprs` over `input`, with the names and metadata of `schema`.
pub(crate) fn project_as(input: Plan, exprs: Vec<Expr>, schema: &Schema) -> Result<Plan> {
    let named: Vec<_> = exprs
        .into_iter()
        .zip(schema.fields())
        .map(|(expr, field)| ProjectionExpr::new(expr, field.name()))
        .collect();
    Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(named, input, schema)?))
}

/// All columns of `input`, with the names and metadata of `schema`.
pub(crate) fn renamed(input: Plan, schema: &Schema) -> Result<Plan> {
    let columns = expr::all_columns(&input.schema());
    project_as(input, columns, schema)
}

/// The same rows under `schema`, which may differ in names, nullability and metadata.
pub(crate) fn relabel(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch);
    }
    let (_, columns, rows) = batch.into_parts();
    batch_of(schema, columns, rows)
}

/// The names inside nested columns need not be those of `schema`.
pub(crate) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options =
        RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// Whether its values are equal, and ordered, alike in a sort, a group, a join and a `min`.
pub(crate) fn is_exact(of: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Boolean, FixedSizeBinary, LargeBinary};
    of.is_integer()
        || of.is_decimal()
        || of.is_temporal()
        || of.is_string()
        || matches!(of, Boolean | Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

/// Whether its values lie in the column itself, and not in children or a dictionary.
pub(crate) fn is_flat(column: &DataType) -> bool {
    is_exact(column) || column.is_floating() || column.is_null()
}

/// The type of a dictionary's values, or any other type as it is.
pub(crate) fn values_of(column: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = column { values } else { column }
}

pub(crate) fn window_exprs(plan: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(|w| w.window_expr());
    bounded.or_else(|| plan.downcast_ref::<WindowAggExec>().map(|w| w.window_expr()))
}

/// The second half of an aggregate, which merges the first half's states.
pub(crate) fn as_final_aggregate(plan: &Plan) -> Option<&AggregateExec> {
    plan.downcast_ref::<AggregateExec>()
        .filter(|a| matches!(a.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned))
}
