//! Gives an optimized fragment's filters and projections cheaper forms of their expressions.
//!
//! Each form has the value of the expression that it replaces. DataFusion's rules could not read them,
//! so they come after those.
//!
//! ```text
//! lower(city) LIKE '%ham%'   =>   tested once for each city      price * (1 - discount)   =>   in 64 bits
//! ```

use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, InListExpr, LikeExpr};
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::projection::ProjectionExpr;

use super::costs::ROWS_WORTH_TUNING;
use super::scan::skipping::rows_skipped;
use crate::operators::{AllOfExpr, NarrowDecimalExpr, PerValueExpr, ShortTextExpr};
use crate::plan::leaves;
use crate::rules::prelude::*;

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
    (is_text && part.exists(is_costly).ok()?).then_some(at)
}

/// The rows of the largest source beneath `node`, if they are many.
fn many_rows_under(node: &Plan, options: &AdaptiveOptions) -> Option<usize> {
    leaves(node)
        .map(|source| estimate(source).rows as usize)
        .max()
        .filter(|rows| *rows >= options.scale.of(ROWS_WORTH_TUNING))
}

/// Whether an order or a partitioning may be known only through its expressions as they are written.
fn relies_on_expressions(node: &Plan, input: &Plan) -> bool {
    let fixes_value = |part: &Expr| {
        part.downcast_ref::<InListExpr>().is_some_and(|it| it.len() == 1)
            || part.downcast_ref::<BinaryExpr>().is_some_and(|it| *it.op() == Operator::Eq)
    };
    let is_computed = |keys: &[Expr]| keys.iter().any(|key| !key.is::<Column>());
    let may_show_order = bare::<FilterExec>(node)
        .is_none_or(|own| split_conjunction(own.predicate()).into_iter().any(fixes_value));
    input.output_ordering().is_some() && may_show_order
        || matches!(input.output_partitioning(), Partitioning::Hash(keys, _) if is_computed(keys))
}

pub(super) struct CheaperExpressions {
    decision: Decision,
    changed: Plan,
}

#[async_trait]
impl Rule for CheaperExpressions {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let (what, role, changed) = match (bare::<FilterExec>(node), bare::<ProjectionExec>(node)) {
            (Some(filter), _) => ("filter", Role::Filter, cheaper_filter(filter)),
            (_, Some(projection)) => {
                ("decimals", Role::Expressions, narrow_projection(projection, node))
            }
            _ => return None,
        };
        let (changed, input) = changed.ok()?.zip(only_child(node))?;
        let rows =
            many_rows_under(input, site.options).filter(|_| !relies_on_expressions(node, input))?;
        let table = site.context?.optimizer.tables.label(node);
        let subject = Subject::new(role, format!("{what} over {table}")).tables([table]);
        let decision =
            Decision::new(DecisionKind::NarrowData, subject).count("est_source_rows", rows);
        Some(Self { decision, changed })
    }

    fn may_gain(node: &Plan, site: &Site) -> bool {
        as_plain_filter(node).filter(|own| as_file_scan(own.input()).is_some()).is_some_and(|own| {
            let least = site.options.scale.of(ROWS_WORTH_TUNING) as f64;
            many_rows_under(node, site.options).is_some_and(|rows| {
                matches!(cheaper_predicate(own.predicate(), &own.input().schema()), Ok(Some(_)))
                    && rows as f64 - rows_skipped(node, site) >= least
            })
        })
    }

    fn decision(&self) -> Option<Decision> {
        Some(self.decision.clone())
    }

    async fn apply(self: Box<Self>, _: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        Ok(Outcome::rewritten(self.changed))
    }
}

fn cheaper_filter(filter: &FilterExec) -> Result<Option<Plan>> {
    let rebuilt = |predicate| FilterExecBuilder::from(filter).with_predicate(predicate).build();
    let changed = cheaper_predicate(filter.predicate(), &filter.input().schema())?;
    changed.map(|predicate| Ok(Arc::new(rebuilt(predicate)?) as Plan)).transpose()
}

fn cheaper_predicate(predicate: &Expr, schema: &Schema) -> Result<Option<Expr>> {
    if !is_movable(predicate) {
        return Ok(None);
    }
    let (mut parts, mut is_changed) = (Vec::new(), false);
    for part in split_conjunction(predicate) {
        let cheaper = match costly_text_of(part, schema) {
            Some(at) => {
                Transformed::yes(PerValueExpr::of(part, &Column::new(schema.field(at).name(), at))?)
            }
            None => ShortTextExpr::put_into(part, schema)?,
        };
        is_changed |= cheaper.transformed;
        parts.push((cheaper.data, can_fail(part, schema)));
    }
    match parts.len() {
        1 => Ok(parts.pop().map(|(only, _)| only).filter(|_| is_changed)),
        _ => AllOfExpr::try_new(parts).map(Some),
    }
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

before_and_after!(NarrowData, "SELECT count(*) FROM facts WHERE upper(name) LIKE '%E 3%'");
