//! `is_sold AND revenue / units > 10` skips the division only if few rows of a batch need it
//! (apache/datafusion#8927). So whether a query fails depends on its batches.
//!
//! A condition is evaluated as DataFusion does it, which is fastest. If that fails, each part is
//! evaluated on only the rows that the parts before it leave open.

use datafusion::arrow::compute::{and_kleene, filter_record_batch, or_kleene};
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::expressions::{CaseExpr, case, lit, not};
use datafusion::physical_expr_common::utils::scatter;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, NestedLoopJoinExecBuilder};

use super::walk::with_row_expressions;
use crate::plan::prelude::*;
use crate::plan::replace_nodes;
use crate::safety::can_fail;

/// Past this, all parts that can fail go behind one copy of all guards, which keeps planning linear.
const MOST_COPIED_GUARDS: usize = 64;

/// For a node of an optimized plan.
pub(super) fn sparing(node: &Plan) -> Result<Option<Plan>> {
    let in_join =
        |own: Option<&JoinFilter>| with_condition(own, |it, schema| spared(it, schema, true));
    if let Some(join) = bare::<HashJoinExec>(node) {
        let rebuilt = |own| join.builder().with_filter(Some(own)).build_exec();
        return in_join(join.filter())?.map(rebuilt).transpose();
    }
    if let Some(join) = bare::<NestedLoopJoinExec>(node) {
        return loop_with(join, in_join(join.filter())?);
    }
    with_row_expressions(node, |it, schema| spared(it, schema, node.is::<FilterExec>()))
}

fn with_condition(
    own: Option<&JoinFilter>,
    change: impl Fn(&Expr, &Schema) -> Result<Transformed<Expr>>,
) -> Result<Option<JoinFilter>> {
    let Some(own) = own else { return Ok(None) };
    let Transformed { data, transformed, .. } = change(own.expression(), own.schema())?;
    Ok(transformed
        .then(|| JoinFilter::new(data, own.column_indices().to_vec(), own.schema().clone())))
}

fn loop_with(join: &NestedLoopJoinExec, condition: Option<JoinFilter>) -> Result<Option<Plan>> {
    let rebuilt = |own| NestedLoopJoinExecBuilder::from(join).with_filter(Some(own)).build();
    condition.map(|own| Ok(Arc::new(rebuilt(own)?) as Plan)).transpose()
}

fn as_chain(expr: &Expr) -> Option<(Operator, Vec<&Expr>)> {
    let op = *expr.downcast_ref::<BinaryExpr>().filter(|it| it.op().is_logic_operator())?.op();
    let (mut operands, mut rest) = (Vec::new(), vec![expr]);
    while let Some(next) = rest.pop() {
        match next.downcast_ref::<BinaryExpr>().filter(|it| *it.op() == op) {
            Some(both) => rest.extend([both.right(), both.left()]),
            None => operands.push(next),
        }
    }
    Some((op, operands))
}

fn spared(expr: &Expr, schema: &Schema, is_filter: bool) -> Result<Transformed<Expr>> {
    if expr.is::<SparingExpr>() {
        return Ok(Transformed::no(Arc::clone(expr)));
    }
    let Some((op, operands)) = as_chain(expr) else {
        return Arc::clone(expr).map_children(|child| spared(&child, schema, false));
    };
    let is_at_risk = operands.iter().skip(1).any(|it| can_fail(it, schema));
    let parts: Vec<_> =
        operands.into_iter().map(|it| spared(it, schema, is_filter)).try_collect()?;
    let written = match parts.iter().any(|part| part.transformed) {
        true => chain(op, parts.into_iter().map(|part| part.data)).map(Transformed::yes),
        false => None,
    };
    let written = written.unwrap_or(Transformed::no(Arc::clone(expr)));
    Ok(match is_at_risk {
        true => Transformed::yes(Arc::new(SparingExpr { written: written.data, is_filter })),
        false => written,
    })
}

fn chain(op: Operator, operands: impl Iterator<Item = Expr>) -> Option<Expr> {
    operands.reduce(|left, right| binary(left, op, right))
}

#[derive(Debug, Eq)]
struct SparingExpr {
    /// A chain of ANDs, or of ORs.
    written: Expr,
    /// Whether NULL means the same as false.
    is_filter: bool,
}

impl SparingExpr {
    fn part_by_part(
        &self,
        op: Operator,
        parts: &[&Expr],
        batch: &RecordBatch,
    ) -> Result<BooleanArray> {
        let is_and = op == Operator::And;
        let mut verdicts = BooleanArray::from(vec![is_and; batch.num_rows()]);
        for part in parts {
            let is_open = |verdict: Option<bool>| {
                Some(verdict.map_or(!(is_and && self.is_filter), |verdict| verdict == is_and))
            };
            let open: BooleanArray = verdicts.iter().map(is_open).collect();
            if !open.has_true() {
                break;
            }
            let rows = filter_record_batch(batch, &open)?;
            let own = scatter(&open, &part.evaluate(&rows)?.into_array(rows.num_rows())?)?;
            let combine = if is_and { and_kleene } else { or_kleene };
            verdicts = combine(&verdicts, as_boolean_array(&own)?)?;
        }
        Ok(verdicts)
    }
}

impl PhysicalExpr for SparingExpr {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.written.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.written.evaluate(batch).or_else(|error| {
            let (op, parts) = as_chain(&self.written).ok_or(error)?;
            Ok(ColumnarValue::Array(Arc::new(self.part_by_part(op, &parts, batch)?)))
        })
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.written]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        let written = the_child(children)?;
        Ok(Arc::new(Self { written, is_filter: self.is_filter }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.written.fmt_sql(f)
    }
}

impl fmt::Display for SparingExpr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl PartialEq for SparingExpr {
    fn eq(&self, other: &Self) -> bool {
        *self.written == *other.written && self.is_filter == other.is_filter
    }
}

impl std::hash::Hash for SparingExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.written.hash(state);
    }
}

/// DataFusion's rules take some conditions apart: a row filter's, and a nested-loop join's, whose
/// one-sided parts they compute on every row.
pub(super) fn in_row_filters(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    replace_nodes(plan, |node| {
        if let Some(join) = bare::<NestedLoopJoinExec>(node) {
            return loop_with(join, with_condition(join.filter(), with_sure_short_circuits)?);
        }
        let own = as_plain_filter(node).filter(|_| config.execution.parquet.pushdown_filters);
        let Some(own) = own else { return Ok(None) };
        let sure = with_sure_short_circuits(own.predicate(), &own.input().schema())?;
        sure.transformed.then(|| filter(Arc::clone(own.input()), sure.data)).transpose()
    })
}

/// Binds each part that can fail to its guards, so that no rule can part them. A CASE hides the part
/// from an index, so it takes guards on other columns only if it divides or parses text.
///
/// ```text
/// a AND b   =>   a AND CASE WHEN NOT a THEN false ELSE b END
/// a OR b    =>   a OR  CASE WHEN a     THEN true  ELSE b END
/// ```
pub(crate) fn with_sure_short_circuits(
    predicate: &Expr,
    schema: &Schema,
) -> Result<Transformed<Expr>> {
    let written = Arc::clone(predicate);
    let Some((op, operands)) = as_chain(predicate) else {
        // It is bound already.
        if predicate.is::<CaseExpr>() {
            return Ok(Transformed::no(written));
        }
        return written.map_children(|child| with_sure_short_circuits(&child, schema));
    };
    let (risky, guards): (Vec<_>, Vec<_>) =
        operands.iter().copied().cloned().partition(|it| can_fail(it, schema));
    let is_bound = || risky.iter().all(|it| it.is::<CaseExpr>());
    if risky.len() * guards.len() > MOST_COPIED_GUARDS && !is_bound() {
        let all = chain(op, guards.into_iter()).zip(chain(op, risky.into_iter()));
        let Some((guard, rest)) = all else { return Ok(Transformed::no(written)) };
        return Ok(Transformed::yes(binary(Arc::clone(&guard), op, behind(guard, op, rest)?)));
    }
    let (mut safe, mut parts, mut is_changed) = (Vec::new(), Vec::new(), false);
    for operand in operands {
        let read = columns_of(operand);
        if !can_fail(operand, schema) {
            safe.push((Arc::clone(operand), read));
            parts.push(Arc::clone(operand));
            continue;
        }
        let (part, takes_any) =
            (with_sure_short_circuits(operand, schema)?, divides_or_parses(operand, schema));
        let guards =
            safe.iter().filter(|(_, own)| takes_any || own.iter().any(|at| read.contains(at)));
        let guard = chain(op, guards.map(|(test, _)| Arc::clone(test)));
        let guard = guard.filter(|_| !operand.is::<CaseExpr>());
        is_changed |= part.transformed || guard.is_some();
        parts.push(match guard {
            Some(guard) => behind(guard, op, part.data)?,
            None => part.data,
        });
    }
    let sure = chain(op, parts.into_iter()).filter(|_| is_changed);
    Ok(sure.map_or(Transformed::no(written), Transformed::yes))
}

fn behind(guard: Expr, op: Operator, part: Expr) -> Result<Expr> {
    let is_decided = if op == Operator::Or { guard } else { not(guard)? };
    case(None, vec![(is_decided, lit(op == Operator::Or))], Some(part))
}

fn divides_or_parses(expr: &Expr, schema: &Schema) -> bool {
    let is_text = |data_type: &DataType| values_of(data_type).is_string();
    let parses = expr.downcast_ref::<CastExpr>().is_some_and(|cast| {
        !is_text(cast.cast_type()) && cast.expr().data_type(schema).is_ok_and(|it| is_text(&it))
    });
    let divides = expr.downcast_ref::<BinaryExpr>().is_some_and(|it| {
        matches!(it.op(), Operator::Divide | Operator::Modulo) && !columns_of(it.right()).is_empty()
    });
    parses || divides || expr.children().into_iter().any(|child| divides_or_parses(child, schema))
}
