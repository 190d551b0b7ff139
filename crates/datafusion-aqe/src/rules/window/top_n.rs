//! Under a filter that keeps only the first ranks, drops the other rows before they are sorted.
//!
//! A row's rank depends only on the rows that sort before it. All of the first `k` are kept, so they
//! get the same ranks, and any other row that is kept still ranks after them.
//!
//! ```text
//! Filter rank <= 3            Filter rank <= 3
//!   Window               =>     Window
//!     input                       BestRows: k=3
//!                                   input
//! ```

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Literal};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::windows::BoundedWindowAggExec;

use crate::operators::{BestRows, StreamExec};
use crate::plan::expr::as_column;
use crate::plan::window::{Ranking, Window, WindowCall};
use crate::plan::{Expr, Plan, only_child, with_child};
use crate::plan::{is_flat, values_of};
use crate::report::{Decision, DecisionKind, Objection};
use crate::rules::aggregate::task_memory;
use crate::rules::peek::{SMALL_INPUT, SMALL_SAMPLE, is_plain_key, peek, with_spread};
use crate::rules::step::{Planned, Then, done};
use crate::rules::{PlanningContext, exchange};

/// Each task keeps `k` rows of every group that it meets. That pays if it leaves this share or less.
const MOST_SHARE_BEFORE_SHUFFLE: f64 = 1.0 / 8.0;

/// A condition `column <= most`, on a column of the type that ranks have.
#[derive(Debug, Clone, Copy)]
pub(in crate::rules) struct UpperBound {
    pub column: usize,
    pub most: u64,
}

pub(in crate::rules) fn upper_bounds(predicate: &Expr) -> Vec<UpperBound> {
    let bound = |column: &Expr, op: Operator, value: &Expr| {
        let value = u64::try_from(value.downcast_ref::<Literal>()?.value().clone()).ok()?;
        let most = match op {
            Operator::Eq | Operator::LtEq => value,
            Operator::Lt => value.checked_sub(1)?,
            _ => return None,
        };
        Some(UpperBound { column: as_column(column)?, most })
    };
    let conjuncts = split_conjunction(predicate).into_iter();
    conjuncts
        .filter_map(|conjunct| conjunct.downcast_ref::<BinaryExpr>())
        .filter_map(|c| {
            bound(c.left(), *c.op(), c.right())
                .or_else(|| bound(c.right(), c.op().swap()?, c.left()))
        })
        .collect()
}

#[derive(Clone, Copy)]
pub(super) struct RankLimit {
    k: usize,
    ranking: Ranking,
}

pub(super) fn limit_on(window: &Window, input: &Plan, bounds: &[UpperBound]) -> Option<RankLimit> {
    let schema = input.schema();
    let is_comparable =
        |key: &Expr| key.data_type(&schema).is_ok_and(|key| is_flat(values_of(&key)));
    let is_sound = window.calls.iter().all(|call| matches!(call, WindowCall::Ranking(_)))
        && window.partition_by.iter().all(|key| is_plain_key(key, &schema))
        && window.order_keys().iter().any(|key| !window.partition_by.contains(key))
        && window.order_keys().iter().all(is_comparable);
    let limit = |bound: &UpperBound| {
        let call = window.calls.get(bound.column.checked_sub(schema.fields().len())?)?;
        let WindowCall::Ranking(ranking) = *call else { return None };
        Some(RankLimit { k: usize::try_from(bound.most).ok()?.max(1), ranking })
    };
    bounds.iter().filter_map(limit).min_by_key(|limit| limit.k).filter(|_| is_sound)
}

pub(super) fn resolve(
    context: Arc<PlanningContext>,
    plan: Plan,
    mut window: Window,
    RankLimit { k, ranking }: RankLimit,
) -> Planned<Plan> {
    let rewrite = Decision::new(DecisionKind::TopN, window.describe()).count("k", k);
    let Some(input) = only_child(&plan).cloned() else { return done(plan) };
    if !context.permits(&rewrite, context.options.enable_top_n, "aqe.enable_top_n") {
        return exchange::resolve(context, plan);
    }
    peek(&context, input, SMALL_SAMPLE).then(move |peeked| {
        let spread = peeked.spread(&window.partition_by)?;
        let (rewrite, wanted) = (with_spread(rewrite, &spread), spread.groups * k as f64);
        // A sample cannot tell a million groups from unique keys, and weeding for one row is cheap.
        let objection = match peeked.is_large(&context) {
            true => (k > 1 && spread.groups < spread.rows && wanted * 2.0 > spread.rows)
                .then_some(Objection::new("most rows are among the best of their groups")),
            false => Some(SMALL_INPUT),
        };
        let mut size = peeked.input.estimate.clone();
        let input = peeked.input.into_plan();
        if let Some(objection) = objection {
            context.decline(rewrite, objection);
            return exchange::resolve(context, with_child(&plan, input)?);
        }
        context.decide(rewrite);
        let is_shuffled = plan
            .downcast_ref::<BoundedWindowAggExec>()
            .is_some_and(|exec| !exec.partition_keys().is_empty());
        let kept_by_tasks = wanted * context.machine.cores as f64;
        window.order_by.retain(|key| !window.partition_by.contains(&key.expr));
        let best = BestRows {
            k,
            counts_ties_once: ranking == Ranking::DenseRank,
            is_after_shuffle: is_shuffled
                && kept_by_tasks > spread.rows * MOST_SHARE_BEFORE_SHUFFLE,
            memory_limit: task_memory(&context),
            schema: input.schema(),
            window,
        };
        size.rows = size.rows.min(wanted);
        let candidates = StreamExec::raw(Arc::new(best), input, size);
        exchange::resolve(context, with_child(&plan, candidates)?)
    })
}

#[cfg(test)]
before_and_after!(
    TopN,
    "SELECT * FROM (SELECT rank() OVER (PARTITION BY k ORDER BY v) AS n FROM facts) WHERE n <= 2"
);
