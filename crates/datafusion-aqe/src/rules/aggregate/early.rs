//! Aggregates one side of a join by its keys first, if the query groups by those keys anyway.
//!
//! All rows with one key meet the same partners, so their total can meet those partners in their
//! place. The aggregate above then adds up totals. A row without a partner has none, and counts as
//! one row of NULLs.
//!
//! ```text
//! by a.k: count(b.v)            by a.k: sum(n), or 0
//!   a LEFT JOIN b ON k     =>     a LEFT JOIN (by k: count(v) AS n) ON k
//! ```

use super::{counts_rows, grouped_by, twice};
use crate::plan::join::{JoinKey, JoinMethod};
use crate::rules::peek::{LARGE_SAMPLE, SMALL_SAMPLE};
use crate::rules::prelude::*;
use crate::rules::subplan::is_plain_scan;

/// Below this, the sample costs more than a smaller join saves.
const ROWS_WORTH_A_SAMPLE: usize = 1_000_000;
const LEAST_SHRINKAGE: f64 = 3.0;
/// A row without a partner is dropped by the join for less than it costs to add up.
const MOST_GROUPS_FOR_A_PARTNER: f64 = 3.0;

/// An aggregate over a join, all of whose arguments come from one side.
pub(in crate::rules) struct GroupJoin {
    written: Aggregate,
    /// With `summed` on its right.
    spec: JoinSpec,
    kept: Plan,
    summed: Plan,
    /// Columns of `kept`, or of the join's keys after them.
    groups: Vec<usize>,
    /// Over `summed`.
    calls: Vec<Call>,
}

#[async_trait]
impl Rule for GroupJoin {
    fn find(plan: &Plan, site: &Site) -> Option<Self> {
        let written = Aggregate::of(plan).filter(|a| a.groups().is_single() && !a.is_ordered())?;
        let (mut input, mut projections) = (written.input(), Vec::new());
        while let Some(projection) = bare::<ProjectionExec>(input) {
            projections.push(projection);
            input = projection.input();
        }
        let over_join = |expr: &Expr| {
            projections.iter().try_fold(Arc::clone(expr), |expr, projection| {
                substitute(&expr, |at| Some(Arc::clone(&projection.expr().get(at)?.expr))).ok()
            })
        };
        let join = JoinNode::of(input).filter(|join| join.spec.filter.is_none())?;
        if !is_plain_scan(join.left) || !is_plain_scan(join.right) {
            return None;
        }
        let least_rows = site.options.scale.of(ROWS_WORTH_A_SAMPLE) as f64;
        let sides = [JoinSide::Right, JoinSide::Left].into_iter();
        sides.filter_map(|side| Self::summing(side, &written, &join, &over_join)).find(|it| {
            estimate(&it.summed).rows >= least_rows.max(estimate(&it.kept).unfiltered_rows)
        })
    }

    fn decision(&self) -> Option<Decision> {
        let join = self.spec.describe(&self.kept.schema(), &self.summed.schema());
        Some(Decision::new(DecisionKind::EarlyAggregate, join))
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        // A sample is dropped, which leaves the scan free to take the other side's filter.
        let side = Subplan::estimated(Arc::clone(&self.summed));
        let (keys, partners) = (self.keys(), estimate(&self.kept).unfiltered_rows);
        let most_groups = MOST_GROUPS_FOR_A_PARTNER * partners;
        let Some(mut spread) = side.spread(context, &keys, SMALL_SAMPLE).await? else {
            return Ok(Outcome::unreported(node));
        };
        // Keys that come round in turn hardly repeat within a small sample.
        if spread.groups > most_groups && partners <= LARGE_SAMPLE as f64 {
            spread = side.spread(context, &keys, LARGE_SAMPLE).await?.unwrap_or(spread);
        }
        let declined = |reason| Outcome::declined(Arc::clone(&node), Objection::new(reason));
        let outcome = if spread.groups * LEAST_SHRINKAGE > spread.rows {
            declined("its keys repeat too little for that to pay")
        } else if spread.groups > most_groups {
            declined("the join drops most of its rows")
        } else {
            Outcome::rewritten(self.build()?)
        };
        Ok(outcome.with_spread(&spread))
    }
}

impl GroupJoin {
    fn summing(
        side: JoinSide,
        written: &Aggregate,
        join: &JoinNode,
        over_join: &dyn Fn(&Expr) -> Option<Expr>,
    ) -> Option<Self> {
        let (spec, kept, summed) = match side {
            JoinSide::Left => (join.spec.swapped(), join.right, join.left),
            _ => (join.spec.clone(), join.left, join.right),
        };
        let (sources, schema) = (join.output(), summed.schema());
        let group = |key: &Expr| {
            let source = sources.get(as_column(&over_join(key)?)?)?;
            let among_keys = spec.keys.iter().position(|key| key.right == source.index);
            match source.side == side {
                true => Some(kept.schema().fields().len() + among_keys?),
                false => Some(source.index),
            }
        };
        let groups = written.keys().iter().map(group).collect::<Option<Vec<_>>>()?;
        let is_grouped = |(at, key): (usize, &JoinKey)| {
            (groups.contains(&key.left) || groups.contains(&(kept.schema().fields().len() + at)))
                && is_plain_key(&column(&schema, key.right), &schema)
        };
        let is_sound = matches!(spec.kind, JoinType::Inner | JoinType::Left)
            && !spec.keys.is_empty()
            && spec.keys.iter().enumerate().all(is_grouped);

        let moved = |call: Call| {
            let argument = over_join(&call.function.expressions().into_iter().exactly_one().ok()?)?;
            let argument = substitute(&argument, |at| {
                sources.get(at).filter(|s| s.side == side).map(|s| column(&schema, s.index))
            });
            let argument = argument.ok().filter(|a| is_movable(a) && !can_fail(a, &schema))?;
            let is_known_if_unmatched =
                is_null_if_unmatched(&argument) || counts_rows(&call.function, &argument);
            let can_move = call.filter.is_none()
                && twice::can_run_twice(&call.function)
                && (spec.kind == JoinType::Inner || is_known_if_unmatched);
            let function = call.function.with_new_expressions(vec![argument], Vec::new())?;
            can_move.then(|| Call::unfiltered(function))
        };
        let calls = written.calls().into_iter().map(moved).collect::<Option<_>>()?;
        let (written, kept, summed) = (written.clone(), Arc::clone(kept), Arc::clone(summed));
        is_sound.then_some(Self { written, spec, kept, summed, groups, calls })
    }

    fn keys(&self) -> Vec<Expr> {
        self.spec.keys.iter().map(|key| column(&self.summed.schema(), key.right)).collect()
    }

    fn build(&self) -> Result<Plan> {
        let totals = grouped_by(self.keys(), &self.calls, Arc::clone(&self.summed))?;
        let mut spec = self.spec.clone();
        spec.keys.iter_mut().enumerate().for_each(|(at, key)| key.right = at);
        let join = spec.build(JoinMethod::PartitionedHash, Arc::clone(&self.kept), totals)?;

        let schema = join.schema();
        let first_total = schema.fields().len() - self.calls.len();
        let again = |(at, call): (usize, &Call)| {
            let mut total = column(&schema, first_total + at);
            let argument = call.function.expressions().pop();
            let argument = argument.ok_or_else(|| internal_datafusion_err!("no argument"))?;
            if counts_rows(&call.function, &argument) {
                total = twice::or_else(total, lit(1i64))?;
            }
            twice::over_parts(&call.function, total, &join)
        };
        let calls = self.calls.iter().enumerate().map(again).collect::<Result<Vec<_>>>()?;
        let groups = self.groups.iter().zip(self.written.groups().expr());
        let groups = groups.map(|(&at, (_, name))| (column(&schema, at), name.clone())).collect();
        let top = Aggregate::try_new(PhysicalGroupBy::new_single(groups), &calls, join)?.plan;
        twice::as_written(&self.written, top)
    }
}

fn is_null_if_unmatched(argument: &Expr) -> bool {
    as_column(argument.downcast_ref::<CastExpr>().map_or(argument, CastExpr::expr)).is_some()
}

before_and_after!(
    EarlyAggregate,
    "SELECT d.k, count(v) FROM dims d LEFT JOIN facts f ON d.k = f.k GROUP BY d.k"
);
