//! Finds each group's first row once, for `DISTINCT ON` and for several `first_value`s in one order.
//!
//! Each of those is a column of the row that sorts first, and of rows that tie any may be taken.
//!
//! ```text
//! by k: first_value(a ORDER BY t),   =>   k, a, b where row_number() OVER (PARTITION BY k ORDER BY t) = 1
//!       first_value(b ORDER BY t)
//! ```

use datafusion::functions_aggregate::first_last::{FirstValue, LastValue};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::WindowFrame;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, create_window_expr};

use super::is_movable;
use crate::plan::aggregate::is_sorted_by;
use crate::rules::peek::{is_large, is_sortable};
use crate::rules::prelude::*;

/// Its value, and the order in which that comes first.
fn as_first(Call { function, filter }: &Call) -> Option<(Expr, Vec<PhysicalSortExpr>)> {
    let (is_first, order) =
        (function.fun().inner().is::<FirstValue>(), function.order_bys().iter());
    let is_known = is_first || function.fun().inner().is::<LastValue>();
    let order = order.map(|key| if is_first { key.clone() } else { key.reverse() }).collect();
    let value = function.expressions().into_iter().exactly_one().ok()?;
    (is_known && filter.is_none() && !function.ignore_nulls()).then_some((value, order))
}

pub(in crate::rules) struct BestRow {
    aggregate: Aggregate,
    order: Vec<PhysicalSortExpr>,
    /// The keys, and then the values.
    columns: Vec<Expr>,
}

#[async_trait]
impl Rule for BestRow {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let aggregate =
            Aggregate::of(node).filter(|it| it.is_ordered() && it.groups().is_single())?;
        let (keys, input) = (aggregate.keys(), aggregate.input());
        let firsts: Vec<_> = aggregate.calls().iter().map(as_first).collect::<Option<_>>()?;
        let (values, orders): (Vec<_>, Vec<_>) = firsts.into_iter().unzip();
        let mut order = orders.into_iter().all_equal_value().ok()?;
        order.retain(|key| !keys.contains(&key.expr));
        let (schema, output) = (input.schema(), node.schema());
        let type_of = |expr: &Expr| expr.data_type(&schema).ok();
        let types = output.fields().iter().map(|field| Some(field.data_type().clone()));
        let applies = values.len() > 1
            && !keys.is_empty()
            && !order.is_empty()
            && keys.iter().all(|key| is_plain_key(key, &schema))
            && order.iter().all(|key| is_sortable(&key.expr, &schema))
            && keys.iter().chain(&values).map(type_of).eq(types)
            && is_movable(&aggregate)
            && !is_sorted_by(input, &keys)
            && is_large(&estimate(input), site.options);
        applies.then(|| Self { order, columns: [keys, values].concat(), aggregate })
    }

    fn decision(&self) -> Option<Decision> {
        let mut subject = self.aggregate.describe();
        subject.node.role = Some(Role::Window);
        let functions = self.aggregate.partial.aggr_expr().len();
        Some(Decision::new(DecisionKind::BestRow, subject).count("functions", functions))
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let (input, config) = (Arc::clone(self.aggregate.input()), context.config());
        let number = create_window_expr(
            &row_number_udwf().into(),
            "place#1".to_owned(),
            &[],
            &self.aggregate.keys(),
            &self.order,
            Arc::new(WindowFrame::new(Some(true))),
            input.schema(),
            false,
            false,
            None,
        )?;
        let place = input.schema().fields().len();
        let is_shuffled = config.execution.target_partitions > 1;
        let numbered = BoundedWindowAggExec::try_new(
            vec![number],
            input,
            InputOrderMode::Sorted,
            is_shuffled,
        )?;
        let is_first = binary(column(&numbered.schema(), place), Operator::Eq, lit(1u64));
        let firsts = filter(Arc::new(numbered), is_first)?;
        Ok(Outcome::rewritten(project_as(firsts, self.columns, &node.schema())?))
    }
}

before_and_after!(BestRow, "SELECT DISTINCT ON (k) k, name, v FROM facts ORDER BY k, id DESC");
