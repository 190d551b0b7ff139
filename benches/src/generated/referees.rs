//! Plain ways to run a query, which settle a difference between us and stock.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Join, LogicalPlan, Operator, binary_expr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;

use crate::harness::variant;
use crate::order_check::CheckEveryOrder;

pub struct Referee {
    pub name: &'static str,
    pub ctx: SessionContext,
}

/// Both keep the joins as written, and let no physical rule move a filter or a projection. They
/// share no join operator and no partitioning.
pub fn referees(stock: &SessionContext) -> [Referee; 2] {
    let options = "execution.batch_size=8192 optimizer.join_reordering=false \
        optimizer.prefer_hash_join=true optimizer.prefer_existing_union=true";
    let plain = without_rules(&variant(stock, options), &["FilterPushdown", "ProjectionPushdown"]);
    let looping =
        SessionStateBuilder::from(plain.state()).with_query_planner(Arc::new(NestedLoops));
    [
        Referee {
            name: "hash joins in one partition",
            ctx: variant(&plain, "execution.target_partitions=1"),
        },
        Referee {
            name: "nested loops in three partitions",
            ctx: variant(&looping.build().into(), "execution.target_partitions=3"),
        },
    ]
}

/// Stock's plans are judged by their answers alone.
pub fn without_order_checks(ctx: &SessionContext) -> SessionContext {
    without_rules(ctx, &[CheckEveryOrder.name()])
}

fn without_rules(ctx: &SessionContext, prefixes: &[&str]) -> SessionContext {
    let state = ctx.state();
    let mut rules = state.physical_optimizers().to_vec();
    rules.retain(|rule| !prefixes.iter().any(|prefix| rule.name().starts_with(prefix)));
    if rules.len() == state.physical_optimizers().len() {
        return ctx.clone();
    }
    SessionStateBuilder::from(state).with_physical_optimizer_rules(rules).build().into()
}

/// Turns each join's keys into a filter. `NOT IN` has no such form.
#[derive(Debug)]
struct NestedLoops;

#[async_trait]
impl QueryPlanner for NestedLoops {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let keyless = plan.clone().transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) if !join.null_aware => {
                let equals = match join.null_equality {
                    NullEquality::NullEqualsNothing => Operator::Eq,
                    NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
                };
                let keys =
                    join.on.into_iter().map(|(left, right)| binary_expr(left, equals, right));
                let filter = conjunction(keys.chain(join.filter));
                Ok(Transformed::yes(LogicalPlan::Join(Join { on: Vec::new(), filter, ..join })))
            }
            other => Ok(Transformed::no(other)),
        })?;
        DefaultPhysicalPlanner::default().create_physical_plan(&keyless.data, session).await
    }
}
