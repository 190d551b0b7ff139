//! Checks the orders that plans declare against the rows that they give.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::array::{DynComparator, RecordBatch, make_comparator};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, StandardWindowExpr, WindowAggExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use datafusion_aqe::AdaptiveExec;
use futures::StreamExt;
use itertools::Itertools;

type Plan = Arc<dyn ExecutionPlan>;

/// Follows one sequence of batches.
pub struct OrderCheck {
    ordering: LexOrdering,
    last_row: Option<RecordBatch>,
}

impl OrderCheck {
    pub fn new(ordering: LexOrdering) -> Self {
        Self { ordering, last_row: None }
    }

    /// Fails if `batch` is out of order, in itself or after the batches before it.
    pub fn accept(&mut self, batch: &RecordBatch, source: &str) -> Result<()> {
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(()) };
        let previous = self.last_row.replace(batch.slice(last, 1));
        let follows = previous.map_or(Ok(true), |row| self.precedes(&row, &batch.slice(0, 1)))?;
        if follows && self.precedes(&batch.slice(0, last), &batch.slice(1, last))? {
            return Ok(());
        }
        internal_err!("{source} declares the order [{}], and its rows break it", self.ordering)
    }

    /// Whether no row of `earlier` sorts after the row at the same place in `later`.
    fn precedes(&self, earlier: &RecordBatch, later: &RecordBatch) -> Result<bool> {
        // A join of floats takes -0.0 for 0.0, as SQL does, and a sort tells them apart.
        Ok(self.precedes_as(earlier, later, Arc::clone)?
            || self.precedes_as(earlier, later, normalize_float_zero)?)
    }

    fn precedes_as(
        &self,
        earlier: &RecordBatch,
        later: &RecordBatch,
        seen: fn(&ArrayRef) -> ArrayRef,
    ) -> Result<bool> {
        let comparator = |key: &PhysicalSortExpr| -> Result<_> {
            let [a, b] = [earlier, later].map(|rows| key.evaluate_to_sort_column(rows));
            Ok(make_comparator(&seen(&a?.values), &seen(&b?.values), key.options)?)
        };
        let keys: Vec<DynComparator> = self.ordering.iter().map(comparator).try_collect()?;
        let order = |row| keys.iter().map(|key| key(row, row)).find(|order| order.is_ne());
        Ok((0..earlier.num_rows()).all(|row| order(row) != Some(Ordering::Greater)))
    }
}

/// `plan` with a check on its `AdaptiveExec`, at the root or beneath a sink. A plan without one is
/// DataFusion's own, and not ours to answer for.
pub fn with_adaptive_order_checked(plan: Plan) -> Result<Plan> {
    if !plan.is::<AdaptiveExec>() && !plan.is::<DataSinkExec>() {
        return Ok(plan);
    }
    let checked = plan.transform_down(|node| {
        Ok(match node.is::<AdaptiveExec>() {
            true => Transformed::new(OrderCheckExec::over(node), true, TreeNodeRecursion::Jump),
            false => Transformed::no(node),
        })
    })?;
    Ok(checked.data)
}

/// As a session's last rule, it checks every operator of every fragment.
#[derive(Debug)]
pub struct CheckEveryOrder;

impl PhysicalOptimizerRule for CheckEveryOrder {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let checked = plan.transform_up(|node| {
            // DataFusion misstates the order of grouping sets, and we hide it from their readers.
            let is_misstated =
                has_grouping_sets(&node) || node.exists(|below| Ok(overstates_order(below)))?;
            Ok(match is_misstated || node.output_ordering().is_none() {
                true => Transformed::no(node),
                false => Transformed::yes(OrderCheckExec::over(node)),
            })
        })?;
        Ok(checked.data)
    }

    fn name(&self) -> &str {
        "check_every_order"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// On stock too, a merge claims keys that it does not merge by, and a sort-merge join claims the
/// order of the side that it pads or buffers. A running aggregate claims to be sorted even if it starts with
/// NULLs, and in a plan left to stock nothing hides the order of grouping sets.
fn overstates_order(node: &Plan) -> bool {
    let merge = node.downcast_ref::<SortPreservingMergeExec>();
    let join = node.downcast_ref::<SortMergeJoinExec>();
    let keys = |plan: &Plan| plan.output_ordering().map_or(0, |order| order.len());
    let claims_more_than = |streamed: &Plan| keys(node) > keys(streamed);
    merge.is_some_and(|merge| node.output_ordering() != Some(merge.expr()))
        || join.is_some_and(|join| join.join_type().is_outer() || claims_more_than(join.left()))
        || orders_by_running_aggregate(node)
        || node.name() != "FenceExec" && node.children().into_iter().any(has_grouping_sets)
}

fn has_grouping_sets(node: &Plan) -> bool {
    node.downcast_ref::<AggregateExec>().is_some_and(|a| a.group_expr().has_grouping_set())
}

fn orders_by_running_aggregate(node: &Plan) -> bool {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>().map(|it| it.window_expr());
    let whole = node.downcast_ref::<WindowAggExec>().map(|it| it.window_expr());
    let Some(calls) = bounded.or(whole) else { return false };
    let is_aggregate = |key: &PhysicalSortExpr| {
        let column = key.expr.downcast_ref::<Column>();
        let call = column.and_then(|c| calls.iter().find(|w| w.name() == c.name()));
        call.is_some_and(|call| !call.as_any().is::<StandardWindowExpr>())
    };
    node.equivalence_properties().oeq_class().iter().any(|order| order.iter().any(is_aggregate))
}

#[derive(Debug)]
struct OrderCheckExec {
    input: Plan,
}

impl OrderCheckExec {
    fn over(input: Plan) -> Plan {
        Arc::new(Self { input })
    }
}

impl DisplayAs for OrderCheckExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OrderCheckExec {
    fn name(&self) -> &str {
        "OrderCheckExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    /// A write looks for it right beneath its sink.
    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        self.input.is::<AdaptiveExec>().then_some(&*self.input)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.remove(0)))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let declared = self.input.equivalence_properties().oeq_class().iter();
        let repeatable = declared.filter(|keys| !keys.iter().any(|key| is_volatile(&key.expr)));
        let mut checks = repeatable.cloned().map(OrderCheck::new).collect_vec();
        let source = self.input.name().to_owned();
        let batches = self.input.execute(partition, ctx)?.map(move |batch| {
            let batch = batch?;
            checks.iter_mut().try_for_each(|check| check.accept(&batch, &source))?;
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array};
    use datafusion::physical_expr::expressions::Column;

    use super::*;

    fn accepts(batches: &[&[[i64; 2]]]) -> bool {
        let key = |name, at| PhysicalSortExpr::new_default(Arc::new(Column::new(name, at)));
        let mut check = OrderCheck::new([key("a", 0), key("b", 1).desc()].into());
        batches.iter().all(|rows| {
            let column = |at: usize| -> ArrayRef {
                Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[at])))
            };
            let batch = RecordBatch::try_from_iter([("a", column(0)), ("b", column(1))]).unwrap();
            check.accept(&batch, "the test").is_ok()
        })
    }

    #[test]
    fn a_row_out_of_order_is_found_in_a_later_key_and_between_batches() {
        assert!(accepts(&[&[[1, 5], [1, 2]], &[], &[[1, 2], [2, 9]]]));
        assert!(!accepts(&[&[[1, 2], [1, 5]]]));
        assert!(!accepts(&[&[[1, 5], [2, 2]], &[], &[[2, 3]]]));
    }
}
