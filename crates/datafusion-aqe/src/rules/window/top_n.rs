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

use datafusion::physical_expr::OrderingRequirements;
use datafusion::physical_plan::windows::BoundedWindowAggExec;

use super::Candidate;
use crate::operators::{BestRows, StreamExec};
use crate::plan::window::{Ranking, Window, WindowCall};
use crate::rules::aggregate::task_memory;
use crate::rules::peek::{SMALL_INPUT, SMALL_SAMPLE, is_sortable, peek};
use crate::rules::prelude::*;

const MOST_SHARE_KEPT: f64 = 0.5;
/// Each task keeps `k` rows of every group that it meets. That pays if it leaves this share or less.
const MOST_SHARE_BEFORE_SHUFFLE: f64 = 1.0 / 8.0;
const KEEPS_MOST: Objection =
    Objection::new("the limit on the rank keeps most rows, so they are all sorted");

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
struct RankLimit {
    k: usize,
    ranking: Ranking,
}

fn limit_on(window: &Window, input: &Plan, bounds: &[UpperBound]) -> Option<RankLimit> {
    let schema = input.schema();
    let is_sound = window.calls.iter().all(|call| matches!(call, WindowCall::Ranking(_)))
        && window.partition_by.iter().all(|key| is_plain_key(key, &schema))
        && window.order_keys().iter().any(|key| !window.partition_by.contains(key))
        && window.order_keys().iter().all(|key| is_sortable(key, &schema));
    let limit = |bound: &UpperBound| {
        let call = window.calls.get(bound.column.checked_sub(schema.fields().len())?)?;
        let WindowCall::Ranking(ranking) = *call else { return None };
        Some(RankLimit { k: usize::try_from(bound.most).ok()?.max(1), ranking })
    };
    bounds.iter().filter_map(limit).min_by_key(|limit| limit.k).filter(|_| is_sound)
}

pub(in crate::rules) struct TopN {
    window: Window,
    input: Plan,
    limit: RankLimit,
    /// Whether DataFusion gives its first rows without holding the rest.
    streams: bool,
}

#[async_trait]
impl Rule for TopN {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let Candidate { window, input, needs_sort, .. } = Candidate::of(node, site)?;
        let is_met = |order: OrderingRequirements| {
            input.equivalence_properties().ordering_satisfy_requirement(order.into_single())
        };
        let is_sorted = node
            .required_input_ordering()
            .into_iter()
            .flatten()
            .all(|it| is_met(it).unwrap_or(false));
        Some(Self {
            streams: is_sorted || !needs_sort && site.reader.demand == Demand::FirstRows,
            limit: limit_on(&window, input, &site.reader.bounds)?,
            window,
            input: Arc::clone(input),
        })
    }

    fn decision(&self) -> Option<Decision> {
        Some(Decision::new(DecisionKind::TopN, self.window.describe()).count("k", self.limit.k))
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Self { window, input, limit: RankLimit { k, ranking }, streams } = *self;
        if streams {
            return Ok(Outcome::declined(node, Objection::new("its rows come sorted already")));
        }
        let peeked = peek(context, input, &window.partition_by, SMALL_SAMPLE).await?;
        let spread = peeked.spread(&window.partition_by)?;
        let wanted = spread.groups * k as f64;
        // A sample cannot tell a million groups from unique keys, and weeding for one row is cheap.
        let keeps_most =
            k > 1 && spread.groups < spread.rows && wanted > spread.rows * MOST_SHARE_KEPT;
        let objection = match peeked.is_large(context) {
            true => keeps_most.then_some(KEEPS_MOST),
            false => Some(SMALL_INPUT),
        };
        let (mut size, input) = (peeked.input.estimate.clone(), peeked.into_plan());
        if let Some(objection) = objection {
            return Ok(Outcome::declined(with_child(&node, input)?, objection).with_spread(&spread));
        }
        let is_shuffled = node
            .downcast_ref::<BoundedWindowAggExec>()
            .is_some_and(|exec| !exec.partition_keys().is_empty());
        let kept_by_tasks = wanted * context.machine.cores as f64;
        let best = BestRows {
            k,
            counts_ties_once: ranking == Ranking::DenseRank,
            is_after_shuffle: is_shuffled
                && kept_by_tasks > spread.rows * MOST_SHARE_BEFORE_SHUFFLE,
            memory_limit: task_memory(context),
            schema: input.schema(),
            window: window.without_constant_order(),
        };
        size.rows = size.rows.min(wanted);
        let candidates = StreamExec::raw(Arc::new(best), input, size);
        Ok(Outcome::rewritten(with_child(&node, candidates)?).with_spread(&spread))
    }
}

before_and_after!(
    TopN,
    "SELECT * FROM (SELECT rank() OVER (PARTITION BY k ORDER BY v) AS n FROM facts) WHERE n <= 2"
);
