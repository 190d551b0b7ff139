//! Puts the mends that need SQL's meaning among a session's logical rules.

use std::cell::OnceCell;

use datafusion::common::DFSchema;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::{
    correlation, dropped_casts, empty_scalars, false_keys, guards_in_calls, leaf_projections,
    not_in, null_safe_joins, null_structs, one_row_subqueries, set_operations, signed_zeros,
    simplifier, sliding_floats, zero_equality,
};
use crate::common::*;
use crate::config::AdaptiveOptions;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;
pub(super) type Rewritten = Result<Transformed<LogicalPlan>>;
/// One of DataFusion's rules.
pub(super) type Stock<'a> = &'a dyn Fn(LogicalPlan) -> Rewritten;
type Wrapping = fn(LogicalPlan, Stock) -> Rewritten;
/// Gives a replacement for an expression, if it needs one.
type ExprMend = fn(&Expr, &Scope) -> Result<Option<Expr>>;

/// For each node, before DataFusion's rules in each pass.
const FIRST: &[fn(LogicalPlan) -> Rewritten] = &[
    set_operations::counting_copies,
    null_safe_joins::as_filter,
    correlation::kept_in_place,
    one_row_subqueries::as_scalar_subqueries,
    not_in::with_nulls,
    correlation::with_one_mark,
];

/// For each expression, after those.
const OF_EXPRESSIONS: &[ExprMend] = &[
    simplifier::with_constant_last,
    simplifier::with_lists_apart,
    simplifier::with_plain_minus,
    simplifier::count_without_order,
    dropped_casts::kept,
    empty_scalars::nullable,
    guards_in_calls::bound,
    null_structs::elsewhere,
    signed_zeros::in_call_order,
    sliding_floats::filter_in_argument,
    zero_equality::with_zeros_alike,
];

/// For each node, after DataFusion's rules in each pass.
const LAST: &[fn(LogicalPlan) -> Rewritten] = &[
    null_safe_joins::as_keys,
    set_operations::note_others,
    signed_zeros::in_window_keys,
    window_keys_alike,
];

/// By the name of the rule that each runs in place of.
const AROUND: &[(&str, Wrapping)] = &[
    ("push_down_leaf_projections", leaf_projections::keeping_computed_columns),
    ("extract_equijoin_predicate", null_safe_joins::not_yet),
    ("eliminate_cross_join", null_safe_joins::ordered),
    ("rewrite_set_comparison", one_row_subqueries::in_comparisons),
    ("eliminate_duplicated_expr", false_keys::keeping_sort_keys),
    ("replace_distinct_aggregate", false_keys::keeping_distinct),
    ("eliminate_join", false_keys::keeping_joins),
];

pub(crate) fn is_installed(rules: &[Rule]) -> bool {
    rules.iter().any(|rule| rule.name() == Mends::First.name())
}

/// They are optimizer rules, since `PREPARE` runs those and not the analyzer's.
pub(crate) fn install(rules: &mut Vec<Rule>) {
    if is_installed(rules) {
        return;
    }
    for rule in rules.iter_mut() {
        if let Some(&(_, mend)) = AROUND.iter().find(|(name, _)| *name == rule.name()) {
            *rule = Arc::new(Around { stock: Arc::clone(rule), mend });
        }
    }
    rules.insert(0, Arc::new(Mends::First));
    rules.push(Arc::new(Mends::Last));
}

fn is_enabled(config: &dyn OptimizerConfig) -> bool {
    config.options().extensions.get::<AdaptiveOptions>().is_none_or(|it| it.enabled)
}

#[derive(Debug)]
enum Mends {
    First,
    Last,
}

impl OptimizerRule for Mends {
    fn name(&self) -> &str {
        match self {
            Self::First => "aqe_first_mends",
            Self::Last => "aqe_last_mends",
        }
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        if !is_enabled(config) {
            return Ok(Transformed::no(plan));
        }
        let apply = |mends: &[fn(LogicalPlan) -> Rewritten], node| {
            mends.iter().try_fold(Transformed::no(node), |node, mend| node.transform_data(mend))
        };
        // A column may have become nullable.
        let mut is_stale = false;
        plan.transform_up_with_subqueries(|node| {
            let mended = match self {
                Self::Last => return apply(LAST, node),
                Self::First if is_stale => apply(FIRST, node.recompute_schema()?)?,
                Self::First => apply(FIRST, node)?,
            };
            let expressions = mend_expressions(mended.data, config)?;
            is_stale |= expressions.transformed;
            Ok(Transformed::new_transformed(expressions.data, is_stale || mended.transformed))
        })
    }
}

/// Where an expression stands.
pub(super) struct Scope<'a> {
    pub node: &'a LogicalPlan,
    schema: OnceCell<DFSchema>,
    pub config: &'a dyn OptimizerConfig,
}

impl Scope<'_> {
    /// `None` if its types have yet to be coerced.
    pub fn type_of(&self, expr: &Expr) -> Option<DataType> {
        let schema = self.schema.get_or_init(|| match self.node {
            LogicalPlan::TableScan(scan) => DFSchema::clone(&scan.projected_schema),
            other => merge_schema(&other.inputs()),
        });
        expr.get_type(schema).ok()
    }

    /// The same value, in a form that no rule sees through.
    pub fn opaque(&self, expr: &Expr) -> Option<Expr> {
        let null = ScalarValue::try_new_null(&self.type_of(expr).filter(|it| !it.is_nested())?);
        Some(nullif(expr.clone(), lit(null.ok()?)))
    }
}

fn mend_expressions(node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let scope = Scope { node: &node, schema: OnceCell::new(), config };
    let mended = |expr: &Expr| {
        OF_EXPRESSIONS.iter().try_fold(None, |mended: Option<Expr>, mend| -> Result<_> {
            Ok(mend(mended.as_ref().unwrap_or(expr), &scope)?.or(mended))
        })
    };
    let search = node.apply_expressions(|expr| {
        let is_found = expr.exists(|part| Ok(mended(part)?.is_some()))?;
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if search == TreeNodeRecursion::Continue {
        return Ok(Transformed::no(node));
    }
    let changed = map_keeping_names(node.clone(), |expr| {
        expr.transform_down(|it| Ok(mended(&it)?.map_or(Transformed::no(it), Transformed::yes)))
    })?;
    changed.map_data(LogicalPlan::recompute_schema)
}

/// Changes each expression of `node`, or each key of its grouping sets, but not its name.
pub(super) fn map_keeping_names(
    node: LogicalPlan,
    change: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Rewritten {
    let names = NamePreserver::new(&node);
    let keeping_name = |expr: Expr| {
        let name = names.save(&expr);
        Ok(change(expr)?.update_data(|it| name.restore(it)))
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(keeping_name),
        _ => keeping_name(expr),
    })
}

/// A mended call keeps its name by an alias. DataFusion then names common parts of its keys otherwise
/// than those of the calls beside it, and its planner asserts that they are the same.
fn window_keys_alike(node: LogicalPlan) -> Rewritten {
    let is_named = |call: &Expr| matches!(call, Expr::Alias(_));
    let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
    if window.window_expr.iter().map(is_named).all_equal() {
        return Ok(Transformed::no(node));
    }
    map_keeping_names(node, |call| Ok(call.unalias_nested()))
}

#[derive(Debug)]
struct Around {
    stock: Rule,
    mend: Wrapping,
}

impl OptimizerRule for Around {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.stock.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        let stock = |plan| self.stock.rewrite(plan, config);
        if is_enabled(config) { (self.mend)(plan, &stock) } else { stock(plan) }
    }
}
