//! -0.0 equals 0.0, but a sort puts it first, so the next key does not decide between them. A top-k's
//! filter does take them as equal, and its answer depends on which rows it meets first. Such a key is
//! sorted with 0.0 for both.

use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::{ExprSchemable, WindowFrameUnits, WindowFunctionDefinition};
use datafusion::prelude::{Expr as LogicalExpr, lit};
use datafusion::scalar::ScalarValue;

use super::logical::{Rewritten, Scope, map_keeping_names};
use crate::plan::prelude::*;

pub(super) fn in_sort_keys(node: &Plan) -> Result<Option<Plan>> {
    let Some(sort) = bare::<SortExec>(node) else { return Ok(None) };
    let (mut keys, schema) = (sort.expr().to_vec(), node.schema());
    let Some((_, leading)) = keys.split_last_mut() else { return Ok(None) };
    for PhysicalSortExpr { expr, .. } in leading {
        let data_type = expr.data_type(&schema)?;
        if data_type.is_floating() {
            *expr = Arc::new(SameZerosExpr { value: Arc::clone(expr), data_type });
        }
    }
    let is_sorted = || sort.input().equivalence_properties().ordering_satisfy(sort.expr().clone());
    if keys == sort.expr()[..] || is_sorted()? {
        return Ok(None);
    }
    Ok(LexOrdering::new(keys).map(|keys| {
        let mended = SortExec::new(keys, Arc::clone(sort.input()))
            .with_preserve_partitioning(sort.preserve_partitioning());
        Arc::new(mended.with_fetch(ExecutionPlan::fetch(sort))) as Plan
    }))
}

/// A window's partitions and peers are those of its sort, so it too would tell the zeros apart.
pub(super) fn in_window_keys(plan: LogicalPlan) -> Rewritten {
    let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
    let schema = Arc::clone(window.input.schema());
    let untied = usize::from(window.window_expr.iter().all(ignores_peers));
    map_keeping_names(plan, |call| {
        let LogicalExpr::WindowFunction(mut function) = call.clone().unalias() else {
            return Ok(Transformed::no(call));
        };
        let keys = function.params.order_by.iter_mut().rev().skip(untied).map(|key| &mut key.expr);
        let keys = keys.chain(&mut function.params.partition_by);
        Ok(match keys.fold(false, |any, key| add_zero(key, key.get_type(&schema).ok()) | any) {
            true => Transformed::yes(LogicalExpr::WindowFunction(function)),
            false => Transformed::no(call),
        })
    })
}

/// So would the order of an aggregate function.
pub(super) fn in_call_order(expr: &LogicalExpr, scope: &Scope) -> Result<Option<LogicalExpr>> {
    let LogicalExpr::AggregateFunction(call) = expr else { return Ok(None) };
    if call.params.distinct || call.params.order_by.len() < 2 {
        return Ok(None);
    }
    let mut call = call.clone();
    let leading = call.params.order_by.iter_mut().rev().skip(1).map(|key| &mut key.expr);
    let is_changed = leading.fold(false, |any, key| add_zero(key, scope.type_of(key)) | any);
    Ok(is_changed.then_some(LogicalExpr::AggregateFunction(call)))
}

/// Whether ties on its last key may come in any order.
fn ignores_peers(call: &LogicalExpr) -> bool {
    let LogicalExpr::WindowFunction(function) = call.clone().unalias() else { return false };
    match &function.fun {
        WindowFunctionDefinition::AggregateUDF(_) => {
            function.params.window_frame.units == WindowFrameUnits::Rows
        }
        WindowFunctionDefinition::WindowUDF(own) => {
            matches!(own.name(), "row_number" | "lag" | "lead" | "ntile")
        }
    }
}

/// -0.0 + 0.0 is 0.0. It is written as `key - -0.0`, which no other key of the query will be.
pub(super) fn add_zero(key: &mut LogicalExpr, data_type: Option<DataType>) -> bool {
    let float = data_type.filter(DataType::is_floating);
    let Some(zero) = float.and_then(|it| ScalarValue::from(-0.0).cast_to(&it).ok()).map(lit) else {
        return false;
    };
    let has_it = matches!(key, LogicalExpr::BinaryExpr(sum) if sum.op == Operator::Minus && *sum.right == zero);
    if !has_it {
        *key = std::mem::take(key) - zero;
    }
    !has_it
}

/// Unlike a sum, it lets a top-k skip by the statistics of its value.
#[derive(Debug, Eq)]
pub(crate) struct SameZerosExpr {
    value: Expr,
    data_type: DataType,
}

impl SameZerosExpr {
    #[cfg(feature = "cluster")]
    pub fn as_sum(&self) -> Result<Expr> {
        let zero =
            datafusion::physical_expr::expressions::lit(ScalarValue::new_zero(&self.data_type)?);
        Ok(crate::plan::expr::binary(Arc::clone(&self.value), Operator::Plus, zero))
    }
}

impl PhysicalExpr for SameZerosExpr {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.value.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let values = self.value.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(normalize_float_zero(&values)))
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.value]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        let value = the_child(children)?;
        Ok(Arc::new(Self { value, data_type: self.data_type.clone() }))
    }

    fn snapshot(&self) -> Result<Option<Expr>> {
        Ok(Some(Arc::clone(&self.value)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.value.fmt_sql(f)
    }
}

impl fmt::Display for SameZerosExpr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "same_zeros({})", self.value)
    }
}

impl PartialEq for SameZerosExpr {
    fn eq(&self, other: &Self) -> bool {
        *self.value == *other.value
    }
}

impl std::hash::Hash for SameZerosExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}
