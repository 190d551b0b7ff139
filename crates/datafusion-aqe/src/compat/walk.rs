//! What the mends share: following a column's name up a plan, and rebuilding the nodes at risk.

use datafusion::config::OptimizerOptions;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::filter::FilterExecBuilder;

use crate::operators::FenceExec;
use crate::plan::prelude::*;

pub(super) type Names = HashSet<String>;

/// Rebuilds `plan` from its leaves. `step` gets each node, and what it returned for the node's inputs.
pub(super) fn fold_up<S>(
    plan: Plan,
    mut step: impl FnMut(&Plan, Vec<S>) -> Result<(Option<Plan>, S)>,
) -> Result<Plan> {
    let mut states = Vec::new();
    let folded = plan.transform_up(|node| {
        let inputs = states.split_off(states.len().saturating_sub(node.children().len()));
        let (replacement, state) = step(&node, inputs)?;
        states.push(state);
        Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
    })?;
    Ok(folded.data)
}

pub(super) fn reads_any(expr: &Expr, names: &Names) -> bool {
    !names.is_empty() && collect_columns(expr).iter().any(|column| names.contains(column.name()))
}

/// The names of the columns that `node` computes from an expression that passes `test`. A filter on
/// its way down replaces such a column with its expression.
pub(super) fn computed(node: &Plan, test: impl Fn(&Expr) -> bool) -> Names {
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        projection.expr().iter().filter(|it| test(&it.expr)).map(|it| it.alias.clone()).collect()
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let keys = aggregate.group_expr().expr().iter();
        keys.filter(|(key, _)| test(key)).map(|(_, name)| name.clone()).collect()
    } else {
        Names::new()
    }
}

/// `node` with a fence over each input that has none.
pub(super) fn over_fences(node: &Plan) -> Result<Plan> {
    map_children(node, |input| {
        let input = Arc::clone(input);
        Ok(if input.is::<FenceExec>() { input } else { FenceExec::over(input) })
    })
}

/// `None` unless `node` is a filter or a projection, and `change` changes one of its expressions.
pub(super) fn with_row_expressions(
    node: &Plan,
    change: impl Fn(&Expr, &Schema) -> Result<Transformed<Expr>>,
) -> Result<Option<Plan>> {
    if let Some(own) = bare::<FilterExec>(node) {
        let predicate = change(own.predicate(), &own.input().schema())?;
        if predicate.transformed {
            let rebuilt = FilterExecBuilder::from(own).with_predicate(predicate.data).build()?;
            return Ok(Some(Arc::new(rebuilt)));
        }
    } else if let Some(own) = bare::<ProjectionExec>(node) {
        let schema = own.input().schema();
        let of_column = |expr: &Expr| {
            let changed = change(expr, &schema)?;
            let stays = changed.transformed && is_hashed_by(own.input(), expr);
            Ok(if stays { Transformed::no(Arc::clone(expr)) } else { changed })
        };
        let columns: Vec<_> =
            own.expr().iter().map(|it| of_column(&it.expr)).collect::<Result<_>>()?;
        if columns.iter().any(|it| it.transformed) {
            let columns = columns.into_iter().map(|it| it.data).collect();
            return project_as(Arc::clone(own.input()), columns, &node.schema()).map(Some);
        }
    }
    Ok(None)
}

/// The inputs that a filter of `node` may go down. A join's goes down the side that ends up probing.
pub(super) fn filtered_inputs(node: &Plan, options: &OptimizerOptions) -> Range<usize> {
    let count = node.children().len();
    let may_swap = options.join_reordering && node.is::<HashJoinExec>();
    if may_swap { 0..count } else { count.saturating_sub(1)..count }
}

/// A join above may rely on that partitioning, which is known only by the expression as it is written.
fn is_hashed_by(input: &Plan, expr: &Expr) -> bool {
    let Partitioning::Hash(keys, _) = input.output_partitioning() else { return false };
    let equals = input.equivalence_properties().eq_group();
    keys.iter().any(|key| key.exists(|part| Ok(equals.exprs_equal(part, expr))).unwrap_or(true))
}
