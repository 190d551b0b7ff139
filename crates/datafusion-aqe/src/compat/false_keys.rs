//! DataFusion takes some columns for keys that are none: a joined table's key after a GROUP BY with
//! further columns, a key after `unnest` (apache/datafusion#24787), and a UNIQUE column that holds NULLs
//! (#21507). It then drops sort keys, a DISTINCT or a join. Those rules are kept from such plans.

use datafusion::common::{Dependency, get_target_functional_dependencies};
use datafusion::logical_expr::{Aggregate, Distinct, Expr};

use super::logical::{Rewritten, Stock};
use crate::common::*;

fn makes_false_key(node: &LogicalPlan) -> bool {
    let keys = node.schema().functional_dependencies();
    match node {
        LogicalPlan::Unnest(_) => !keys.is_empty(),
        LogicalPlan::TableScan(_) => keys.iter().any(|key| {
            key.nullable
                && key.source_indices.iter().any(|&at| node.schema().field(at).is_nullable())
        }),
        LogicalPlan::Aggregate(Aggregate { input, group_expr, .. }) => {
            let names = || group_expr.iter().map(|key| key.schema_name().to_string()).collect_vec();
            keys.iter().filter(|key| key.source_indices.len() < group_expr.len()).any(|key| {
                let (names, of_input) = (names(), input.schema().field_names());
                let own = key.source_indices.iter().filter_map(|&at| names.get(at).cloned());
                let decided =
                    get_target_functional_dependencies(input.schema(), &own.collect_vec());
                let decided = decided.unwrap_or_default();
                !names.iter().all(|name| decided.iter().any(|&at| of_input.get(at) == Some(name)))
            })
        }
        _ => false,
    }
}

fn has_false_key(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        Ok(if makes_false_key(node) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

pub(super) fn keeping_sort_keys(plan: LogicalPlan, stock: Stock) -> Rewritten {
    let has_keys = !plan.schema().functional_dependencies().is_empty();
    match matches!(plan, LogicalPlan::Sort(_)) && has_keys && has_false_key(&plan)? {
        true => Ok(Transformed::no(plan)),
        false => stock(plan),
    }
}

pub(super) fn keeping_distinct(plan: LogicalPlan, stock: Stock) -> Rewritten {
    if let LogicalPlan::Distinct(Distinct::All(input)) = &plan
        && input
            .schema()
            .functional_dependencies()
            .iter()
            .any(|it| matches!(it.mode, Dependency::Single))
        && has_false_key(input)?
    {
        let keys = input.schema().columns().into_iter().map(Expr::Column).collect();
        let grouped = Aggregate::try_new(Arc::clone(input), keys, Vec::new())?;
        return Ok(Transformed::yes(LogicalPlan::Aggregate(grouped)));
    }
    stock(plan)
}

pub(super) fn keeping_joins(plan: LogicalPlan, stock: Stock) -> Rewritten {
    if has_false_key(&plan)? { Ok(Transformed::no(plan)) } else { stock(plan) }
}
