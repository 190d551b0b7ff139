//! Moves runtime filters down a raw plan, by column position, as near to the sources as is right.

use itertools::Either;

use super::scan::skip_by_keys;
use crate::compat::filter_by_name::{filter_by_position, filter_in_place};
use crate::operators::{KeyFilterExpr, ReuseExec, RuntimeFilter, is_passthrough};
use crate::plan::leaves;
use crate::plan::source::reading_only_its_fields;
use crate::rules::prelude::*;
use crate::safety::{has_movable_expressions, operator_can_fail, tells_zeros_apart};

/// DataFusion tests the rest of a conjunction only on the survivors, if these are fewer than this.
const SHORT_CIRCUIT_SHARE: f64 = 0.2;
/// A copy that is filtered down to this may be cheaper than its part in a shared result.
const OWN_COPY_SHARE: f64 = 0.2;
/// A filter that keeps less than this mostly saves decoding too.
const SHARE_THAT_SKIPS: f64 = 0.001;

pub(crate) fn push_down(plan: &Plan, mut filters: Vec<RuntimeFilter>) -> Result<Plan> {
    if filters.is_empty() {
        return Ok(Arc::clone(plan));
    }
    if plan.children().is_empty() {
        return filter_by_position(skip_by_keys(plan, &filters)?, expression(filters));
    }
    if plan.fetch().is_some() || !has_movable_expressions(plan) {
        return filter_in_place(Arc::clone(plan), expression(filters));
    }
    if let Some(scan) = reading_only_its_fields(plan) {
        return push_down(&scan, filters);
    }
    // A filter that rests lets through a part of a key's rows, and so makes groups and unmatched
    // rows that the query as written never has. The join drops them, but they could fail here.
    if window_exprs(plan).is_some() || operator_can_fail(plan) {
        filters.iter_mut().for_each(|filter| filter.may_rest = false);
    }
    if let Some(reuse) = plan.downcast_ref::<ReuseExec>() {
        return if is_cheaper_apart(reuse, &filters) && reuse.shared.try_withdraw() {
            push_down(&reuse.own, filters)
        } else {
            filter_in_place(Arc::clone(plan), expression(filters))
        };
    }
    if let Some(own) = as_plain_filter(plan).filter(|f| f.input().children().is_empty()) {
        // One filter copies the surviving rows once.
        let scan = skip_by_keys(own.input(), &filters)?;
        // Other keys are hashed, which costs more than most predicates.
        let are_integers = filters.iter().all(|filter| filter.set.range.is_some());
        let keys = KeyFilterExpr::new(filters);
        let goes_first = are_integers && keys.expected_share() < SHORT_CIRCUIT_SHARE;
        let (keys, own): (Expr, _) = (Arc::new(keys), Arc::clone(own.predicate()));
        let (first, second) = if goes_first { (keys, own) } else { (own, keys) };
        return filter(scan, binary(first, Operator::And, second));
    }
    if let Some(join) = JoinNode::of(plan) {
        return through_join(plan, &join, filters);
    }
    if plan.is::<UnionExec>() {
        return map_children(plan, |branch| {
            let schema = branch.schema();
            push_down(
                branch,
                filters.iter().filter_map(|f| f.moved(|i| Some(column(&schema, i)))).collect(),
            )
        });
    }
    let Some(child) = only_child(plan) else { return stop_at(Arc::clone(plan), filters) };
    let (passing, stuck) = filters.into_iter().partition_map(|filter| {
        filter
            .moved(|index| source_of(plan, child, index))
            .map_or(Either::Right(filter), Either::Left)
    });
    stop_at(with_child(plan, push_down(child, passing)?)?, stuck)
}

/// Lets the scan beneath `plan` skip by the keys' bounds, and tests no row.
pub(crate) fn skip_only(plan: &Plan, filters: Vec<RuntimeFilter>) -> Result<Plan> {
    let is_by_row = bare::<ProjectionExec>(plan).is_some() || as_plain_filter(plan).is_some();
    match only_child(plan).filter(|_| is_by_row && has_movable_expressions(plan)) {
        _ if filters.is_empty() => Ok(Arc::clone(plan)),
        None => skip_by_keys(plan, &filters),
        Some(child) => {
            let moved = filters.iter().filter_map(|it| it.moved(|at| source_of(plan, child, at)));
            with_child(plan, skip_only(child, moved.collect())?)
        }
    }
}

/// A filtered copy still has to read its sources, unless the filters let it skip them.
fn is_cheaper_apart(copy: &ReuseExec, filters: &[RuntimeFilter]) -> bool {
    let (share, own) =
        (filters.iter().map(|it| it.expected_share).product::<f64>(), estimate(&copy.own));
    let spans_little = |filter: &RuntimeFilter| {
        let column = filter.keys.first().and_then(as_column).and_then(|at| own.columns.get(at));
        column.is_some_and(|column| column.share_within(filter.set.range.as_ref()) < OWN_COPY_SHARE)
    };
    let sources = leaves(&copy.own);
    let reading: f64 = sources.map(|source| estimate(source).rows).sum();
    let filtered = reading + share * (own.work - reading).max(0.0);
    // Two copies save at most one read, which is within the error of these estimates.
    let saves_little = copy.shared.cost.copies <= 2 || filtered < copy.shared.cost.part_of_each();
    share < SHARE_THAT_SKIPS
        || share < OWN_COPY_SHARE && (saves_little || filters.iter().any(spans_little))
}

fn expression(filters: Vec<RuntimeFilter>) -> Expr {
    Arc::new(KeyFilterExpr::new(filters))
}

/// DataFusion would take the filters further. The guard keeps it from computing their keys there.
fn stop_at(plan: Plan, filters: Vec<RuntimeFilter>) -> Result<Plan> {
    if filters.is_empty() { Ok(plan) } else { filter_by_position(plan, expression(filters)) }
}

/// What output column `index` of a node is in its input, if input rows may be dropped by it.
fn source_of(plan: &Plan, child: &Plan, index: usize) -> Option<Expr> {
    let input = child.schema();
    let same = || (index < input.fields().len()).then(|| column(&input, index));
    let source = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        Arc::clone(&projection.expr().get(index)?.expr)
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let is_plain = !groups.has_grouping_set() && aggregate.limit_options().is_none();
        Arc::clone(&groups.expr().get(index).filter(|_| is_plain)?.0)
    } else if let Some(windows) = window_exprs(plan) {
        let partitions_by = |keys: &[Expr]| keys.iter().any(|key| as_column(key) == Some(index));
        same().filter(|_| windows.iter().all(|window| partitions_by(window.partition_by())))?
    } else {
        same().filter(|_| {
            as_plain_filter(plan).is_some() || plan.is::<SortExec>() || is_passthrough(plan)
        })?
    };
    let same_type = source.data_type(&input).ok()? == *plan.schema().field(index).data_type();
    let is_safe = !can_fail(&source, &input) && !tells_zeros_apart(&source, &input);
    (same_type && is_safe).then_some(source)
}

fn through_join(plan: &Plan, join: &JoinNode, filters: Vec<RuntimeFilter>) -> Result<Plan> {
    let (spec, output) = (&join.spec, join.output());
    let schema_of = |side| if side == JoinSide::Left { join.left } else { join.right }.schema();
    // A column that the join never pads is filtered on its own side, and through a key on the other.
    let source_on = |side: JoinSide, index: usize| {
        let from = output
            .get(index)
            .filter(|from| from.side != JoinSide::None && spec.can_cut(from.side))?;
        if from.side == side {
            return Some(column(&schema_of(side), from.index));
        }
        let key =
            spec.keys.iter().find(|key| key.on(from.side) == from.index && !spec.null_aware)?;
        Some(column(&schema_of(side), key.on(side)))
    };
    let (mut left, mut right, mut stuck) = (Vec::new(), Vec::new(), Vec::new());
    for filter in filters {
        let [mut to_left, mut to_right] =
            [JoinSide::Left, JoinSide::Right].map(|side| filter.moved(|i| source_on(side, i)));
        if let (Some(to_left), Some(to_right)) = (&mut to_left, &mut to_right) {
            // Equal keys must meet the same fate on both sides, or a row would lose its match.
            let same_fate =
                spec.kind != JoinType::Inner || spec.null_equality == NullEquality::NullEqualsNull;
            to_left.may_rest &= !same_fate;
            to_right.may_rest &= !same_fate;
        }
        if to_left.is_none() && to_right.is_none() {
            stuck.push(filter);
        }
        left.extend(to_left);
        right.extend(to_right);
    }
    let mut sides = [left, right].into_iter();
    stop_at(map_children(plan, |side| push_down(side, sides.next().unwrap_or_default()))?, stuck)
}

impl RuntimeFilter {
    /// The same filter over another plan, if each column that it reads has a source there.
    pub(super) fn moved(&self, source_of: impl Fn(usize) -> Option<Expr>) -> Option<Self> {
        if self.keys.iter().any(|key| columns_of(key).is_empty()) {
            return None;
        }
        let keys =
            self.keys.iter().map(|key| substitute(key, &source_of).ok()).collect::<Option<_>>()?;
        Some(Self { keys, ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::{MemoryConsumer, UnboundedMemoryPool};

    use super::*;
    use crate::plan::nodes;
    use crate::rules::made_up::plan_over;
    use crate::stats::keys::{KeySet, KeyValues};

    /// The columns that a filter on the query's first column is tested on, directly over a source.
    fn filtered_at_sources(sql: &str) -> Vec<String> {
        let plan = plan_over([1000; 3], sql);
        let pool = Arc::new(UnboundedMemoryPool::default()) as _;
        let set = KeySet::empty(KeyValues::Unordered, 1, |_| {
            Some(MemoryConsumer::new("").register(&pool))
        });
        let filter = RuntimeFilter {
            set: Arc::new(set.unwrap()),
            keys: vec![column(&plan.schema(), 0)],
            null_passes: false,
            expected_share: 0.1,
            may_rest: true,
            rows_to_judge: 1,
        };
        let pushed = push_down(&plan, vec![filter]).unwrap();
        let at_sources =
            nodes(&pushed).filter_map(as_plain_filter).filter(|f| f.input().children().is_empty());
        let keys = at_sources.filter(|f| f.predicate().is::<KeyFilterExpr>());
        keys.map(|f| f.predicate().children()[0].to_string()).collect()
    }

    #[test]
    fn a_filter_passes_a_group_key_and_reaches_both_sides_of_a_join_key() {
        assert_eq!(filtered_at_sources("SELECT ak, sum(av) FROM a GROUP BY ak"), ["ak@0"]);
        assert_eq!(filtered_at_sources("SELECT ak FROM a JOIN b ON ak = bk"), ["ak@0", "bk@0"]);
    }

    #[test]
    fn a_filter_stops_at_a_sum_a_limit_a_padded_column_and_a_division() {
        for sql in [
            "SELECT sum(av), ak FROM a GROUP BY ak",
            "SELECT ak FROM a ORDER BY av LIMIT 5",
            "SELECT bv FROM a LEFT JOIN b ON ak = bk",
            "SELECT 10 / ak FROM a JOIN b ON av = bk",
        ] {
            assert_eq!(filtered_at_sources(sql), [""; 0], "{sql}");
        }
    }
}
