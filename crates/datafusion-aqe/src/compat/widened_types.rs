//! Carries small-keyed dictionaries and run-end columns as their plain values, which spares them the
//! faults in [`fragile_types`](super::fragile_types). An expression, an operator that we do not know
//! and the caller all get them back in their own type.
//!
//! ```text
//! GROUP BY c over (a JOIN b)   =>   CAST(c AS its own type) over GROUP BY c over (a JOIN CAST(c AS text) of b)
//! ```

use datafusion::arrow::compute::can_cast_types;
use datafusion::common::Column;
use datafusion::common::metadata::FieldMetadata;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, Projection, WriteOp, cast};
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::fragile_types::{is_fragile, is_fragile_type};
use super::logical::map_keeping_names;
use crate::common::*;
use crate::operators::{StreamExec, StreamOperator, Transform};
use crate::plan::expr::as_column;
use crate::plan::source::as_file_scan;
use crate::plan::{Plan, bare, batch_of, is_flat};
use crate::stats::estimate::Estimate;

fn values_of(packed: &DataType) -> Option<&DataType> {
    match packed {
        DataType::Dictionary(_, values) => Some(values),
        DataType::RunEndEncoded(_, values) => Some(values.data_type()),
        _ => None,
    }
}

/// `None` if it needs no other type, or could not be given back.
fn wide_type(own: &DataType) -> Option<DataType> {
    use DataType::{Binary, BinaryView, Boolean, Utf8, Utf8View};
    let values = values_of(own).filter(|it| is_fragile_type(own) && is_flat(it))?;
    let can_pack = match own {
        DataType::Dictionary(..) => {
            !matches!(values, Boolean | DataType::Duration(_) | DataType::Interval(_))
        }
        _ => true,
    };
    (can_pack && !values.is_null() && can_cast_types(values, own)).then(|| match values {
        Utf8 => Utf8View,
        Binary => BinaryView,
        other => other.clone(),
    })
}

fn retyped(value: Expr, from: &DataType, to: &DataType) -> Expr {
    match values_of(from).or(values_of(to)) {
        Some(values) if values != from && values != to => {
            cast(cast(value, values.clone()), to.clone())
        }
        _ => cast(value, to.clone()),
    }
}

/// `plan`, with each column in the type that `wanted` gives for its place.
fn with_types(plan: LogicalPlan, wanted: impl Fn(usize) -> DataType) -> Result<LogicalPlan> {
    let schema = Arc::clone(plan.schema());
    if schema.fields().iter().enumerate().all(|(at, field)| *field.data_type() == wanted(at)) {
        return Ok(plan);
    }
    let columns = schema.iter().enumerate().map(|(at, (table, field))| {
        let (column, own) = (Expr::Column(Column::from((table, field))), field.data_type());
        let metadata = Some(FieldMetadata::from(field.as_ref()));
        match wanted(at) {
            same if same == *own => column,
            other => retyped(column, own, &other).alias_qualified_with_metadata(
                table.cloned(),
                field.name(),
                metadata,
            ),
        }
    });
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn as_written(plan: LogicalPlan, written: &LogicalPlan) -> Result<LogicalPlan> {
    with_types(plan, |at| written.schema().field(at).data_type().clone())
}

fn mixes_batches(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Aggregate, Join, Sort, Window};
    matches!(node, Join(_) | Aggregate(_) | Window(_) | Sort(_))
}

fn is_needed(plan: &LogicalPlan) -> bool {
    let has_one = |input: &LogicalPlan| {
        input.schema().fields().iter().any(|it| wide_type(it.data_type()).is_some())
    };
    plan.exists(|node| Ok(mixes_batches(node) && node.inputs().into_iter().any(has_one)))
        .unwrap_or(false)
}

/// For an optimized plan.
pub(crate) fn mended(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    // DataFusion reads the conditions of a DELETE or an UPDATE out of its plan.
    let changes_rows =
        matches!(plan, LogicalPlan::Dml(it) if matches!(it.op, WriteOp::Delete | WriteOp::Update));
    if changes_rows || !is_needed(plan) {
        return Ok(None);
    }
    let mut done: Vec<LogicalPlan> = Vec::new();
    plan.clone().transform_up(|written| {
        let inputs = done.split_off(done.len().saturating_sub(written.inputs().len()));
        done.push(widened(&written, inputs)?);
        Ok(Transformed::no(written))
    })?;
    done.pop().map(|wide| as_written(wide, plan)).transpose()
}

/// `written` over `inputs`, in which some columns may be wide.
fn widened(written: &LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    use LogicalPlan::{Filter, Limit, SubqueryAlias};
    let prepare = |(input, own): (LogicalPlan, &LogicalPlan)| match written {
        _ if mixes_batches(written) => with_types(input, |at| {
            let own = own.schema().field(at).data_type();
            wide_type(own).unwrap_or_else(|| own.clone())
        }),
        LogicalPlan::Projection(_) | Filter(_) | Limit(_) | SubqueryAlias(_) => Ok(input),
        _ => as_written(input, own),
    };
    let inputs: Vec<_> = inputs.into_iter().zip(written.inputs()).map(prepare).try_collect()?;
    let (before, after) =
        (merge_schema(&written.inputs()), merge_schema(&inputs.iter().collect_vec()));
    let mut inputs = inputs.into_iter();
    let node = written
        .clone()
        .map_children(|own| Ok(Transformed::yes(inputs.next().unwrap_or(own))))?
        .data;
    if before.as_arrow() == after.as_arrow() {
        return Ok(node);
    }
    let narrowed = |expr: Expr| {
        let Expr::Column(_) = expr else { return Ok(Transformed::no(expr)) };
        Ok(match (expr.get_type(&after)?, expr.get_type(&before)?) {
            (wide, own) if wide != own => Transformed::yes(retyped(expr, &wide, &own)),
            _ => Transformed::no(expr),
        })
    };
    let mend = |expr: Expr| match expr.clone().unalias() {
        Expr::Column(_) => Ok(Transformed::no(expr)),
        _ => expr.transform_up(narrowed),
    };
    let mut node = map_keeping_names(node, mend)?.data;
    if let LogicalPlan::Join(join) = &mut node {
        for key in join.on.iter_mut().flat_map(|(left, right)| [left, right]) {
            let own = key.get_type(&after)?;
            if let Some(wide) = wide_type(&own) {
                *key = retyped(std::mem::take(key), &own, &wide);
            }
        }
    }
    node.recompute_schema()
}

/// For a raw plan's projection that only changes such types. Left as it is, a filter could get beneath
/// it, and DataFusion would deal an ordered result among partitions to compute it.
pub(super) fn in_place(node: &Plan) -> Result<Option<Plan>> {
    let Some(own) = bare::<ProjectionExec>(node) else { return Ok(None) };
    let (input, schema) = (Arc::clone(own.input()), node.schema());
    let (before, after) = (input.schema().fields().clone(), schema.fields());
    let is_own_column = |(at, it): (usize, &ProjectionExpr)| {
        let casts =
            std::iter::successors(Some(&it.expr), |it| Some(it.downcast_ref::<CastExpr>()?.expr()));
        casts.last().and_then(as_column) == Some(at)
    };
    let applies = before.len() == after.len()
        && before.iter().zip(after).any(|(old, new)| is_fragile(old) != is_fragile(new))
        && own.expr().iter().enumerate().all(is_own_column);
    if !applies {
        return Ok(None);
    }
    if as_file_scan(&input).is_some()
        && !after.iter().any(is_fragile)
        && let Some(scan) =
            input.try_swapping_with_projection(own)?.filter(|it| it.schema() == schema)
    {
        return Ok(Some(scan));
    }
    let columns = own.expr().iter().map(|it| Arc::clone(&it.expr)).collect();
    let size = Estimate::unknown(&schema);
    Ok(Some(StreamExec::raw(Arc::new(Retype { columns, schema }), input, size)))
}

#[derive(Debug, Clone)]
struct Retype {
    columns: Vec<crate::plan::Expr>,
    schema: SchemaRef,
}

impl StreamOperator for Retype {
    fn name(&self) -> &'static str {
        "RetypeExec"
    }

    fn only_retypes(&self) -> bool {
        true
    }

    /// No sort may move to where a column is still fragile.
    fn keeps_order(&self) -> bool {
        self.schema.fields().iter().any(is_fragile)
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(&self, _: usize, _: MemoryReservation) -> Result<Box<dyn Transform>> {
        Ok(Box::new(self.clone()))
    }
}

impl Transform for Retype {
    /// A batch may have more distinct values than its dictionary has keys, though no batch of its files had.
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let (rows, half) = (batch.num_rows(), batch.num_rows() / 2);
        match evaluate_expressions_to_arrays(&self.columns, &batch) {
            Err(_) if rows > i8::MAX as usize => {
                Ok([self.push(batch.slice(0, half))?, self.push(batch.slice(half, rows - half))?]
                    .concat())
            }
            columns => Ok(vec![batch_of(&self.schema, columns?, rows)?]),
        }
    }
}

impl fmt::Display for Retype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "expr=[{}]", self.columns.iter().format(", "))
    }
}
