//! Gives an optimized fragment's filters and projections cheaper forms of their expressions.
//!
//! Each form has the value of the expression that it replaces. DataFusion's rules could not read them,
//! so they come after those.
//!
//! ```text
//! lower(city) LIKE '%ham%'   =>   tested once for each city      price * (1 - discount)   =>   in 64 bits
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, LikeExpr, Literal};
use datafusion::physical_expr::{Partitioning, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use itertools::Itertools;

use super::PlanningContext;
use super::estimator::estimate;
use crate::config::AdaptiveOptions;
use crate::operators::{NarrowDecimalExpr, PerValueExpr};
use crate::plan::expr::{binary, column, columns_of, substitute};
use crate::plan::source::{as_file_scan, label};
use crate::plan::{Expr, Plan, as_plain_filter, bare, nodes, only_child};
use crate::report::{Decision, DecisionKind, Objection};
use crate::safety::is_movable;

/// Either saves some nanoseconds a row.
const LEAST_ROWS: usize = 1_000_000;

/// The one text column that `part` reads, if testing it takes longer than looking its view up.
fn costly_text_of(part: &Expr, schema: &Schema) -> Option<usize> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let searches = |like: &LikeExpr| {
        let pattern =
            like.pattern().downcast_ref::<Literal>().and_then(|it| it.value().try_as_str()?);
        like.case_insensitive() || pattern.is_some_and(|text| text.matches('%').count() > 1)
    };
    let is_regex = |it: &BinaryExpr| {
        matches!(it.op(), RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
    };
    let is_costly = |node: &Expr| {
        Ok(node.is::<ScalarFunctionExpr>()
            || node.downcast_ref().is_some_and(searches)
            || node.downcast_ref().is_some_and(is_regex))
    };
    let at = columns_of(part).into_iter().exactly_one().ok()?;
    let is_text = *schema.fields().get(at)?.data_type() == DataType::Utf8View;
    (is_text && is_movable(part) && part.exists(is_costly).ok()?).then_some(at)
}

/// The rows of the largest source beneath `node`, if they are many.
fn many_rows_under(node: &Plan, options: &AdaptiveOptions) -> Option<usize> {
    let scans = nodes(node).filter(|it| it.children().is_empty());
    scans
        .map(|scan| estimate(scan).rows as usize)
        .max()
        .filter(|rows| *rows >= options.scale.of(LEAST_ROWS))
}

pub(super) fn may_gain(node: &Plan, options: &AdaptiveOptions) -> bool {
    as_plain_filter(node).filter(|own| as_file_scan(own.input()).is_some()).is_some_and(|own| {
        let mut parts = split_conjunction(own.predicate()).into_iter();
        parts.any(|part| costly_text_of(part, &own.input().schema()).is_some())
            && many_rows_under(node, options).is_some()
    })
}

/// Whether an order or a partitioning may be known only through its expressions as they are written.
fn relies_on_expressions(node: &Plan, input: &Plan) -> bool {
    let fixes_value = |part: &Expr| {
        part.is::<InListExpr>() || part.downcast_ref::<BinaryExpr>().is_some_and(|it| *it.op() == Operator::Eq)
    };
    let is_computed = |keys: &[Expr]| keys.iter().any(|key| !key.is::<Column>());
    let may_show_order = bare::<FilterExec>(node).is_none_or(|own| split_conjunction(own.predicate()).into_iter().any(fixes_value));
    input.output_ordering().is_some() && may_show_order
        || matches!(input.output_partitioning(), Partitioning::Hash(keys, _) if is_computed(keys))
}

pub(super) fn cheaper(context: &PlanningContext, node: &Plan) -> Result<Option<Plan>> {
    let input = only_child(node).filter(|_| context.capabilities.tasks_share_memory);
    let Some(input) = input.filter(|input| !relies_on_expressions(node, input)) else { return Ok(None) };
    let (what, changed) = match (bare::<FilterExec>(node), bare::<ProjectionExec>(node)) {
        (Some(filter), _) => ("text tests", per_value_filter(filter)?),
        (_, Some(projection)) => ("decimals", narrow_projection(projection, node)?),
        _ => return Ok(None),
    };
    let Some(rows) = changed.as_ref().and_then(|_| many_rows_under(input, &context.options)) else {
        return Ok(None);
    };
    let rewrite = Decision::new(DecisionKind::NarrowData, format!("{what} over {}", label(node)));
    let rewrite = rewrite.count("est_source_rows", rows);
    if !context.options.enable_narrow_data {
        context.decline(rewrite, Objection::turned_off("aqe.enable_narrow_data"));
        return Ok(None);
    }
    context.decide(rewrite);
    Ok(changed)
}

fn per_value_filter(filter: &FilterExec) -> Result<Option<Plan>> {
    let changed = per_value(filter.predicate(), &filter.input().schema())?;
    let rebuilt = |predicate| FilterExecBuilder::from(filter).with_predicate(predicate).build();
    changed.transformed.then(|| Ok(Arc::new(rebuilt(changed.data)?) as Plan)).transpose()
}

/// DataFusion skips the right side of an AND only after a left side without NULLs, so a part that is
/// now false where it was NULL lets no more rows through to the next.
fn per_value(predicate: &Expr, schema: &Schema) -> Result<Transformed<Expr>> {
    if let Some(both) =
        predicate.downcast_ref::<BinaryExpr>().filter(|it| *it.op() == Operator::And)
    {
        let (left, right) = (per_value(both.left(), schema)?, per_value(both.right(), schema)?);
        let is_changed = left.transformed || right.transformed;
        return Ok(Transformed::new_transformed(
            binary(left.data, Operator::And, right.data),
            is_changed,
        ));
    }
    let Some(at) = costly_text_of(predicate, schema) else {
        return Ok(Transformed::no(Arc::clone(predicate)));
    };
    let alone = substitute(predicate, |_| Some(Arc::new(Column::new(schema.field(at).name(), 0))))?;
    Ok(Transformed::yes(Arc::new(PerValueExpr::new(column(schema, at), alone))))
}

fn narrow_projection(projection: &ProjectionExec, node: &Plan) -> Result<Option<Plan>> {
    let (input, mut is_changed) = (projection.input(), false);
    let narrow = |own: &ProjectionExpr| {
        let expr = NarrowDecimalExpr::put_into(&own.expr, &input.schema())?;
        is_changed |= expr.transformed;
        Ok(ProjectionExpr::new(expr.data, &own.alias))
    };
    let columns: Vec<_> = projection.expr().iter().map(narrow).collect::<Result<_>>()?;
    let rebuilt =
        || ProjectionExec::try_new_with_schema_metadata(columns, Arc::clone(input), &node.schema());
    is_changed.then(|| Ok(Arc::new(rebuilt()?) as Plan)).transpose()
}
