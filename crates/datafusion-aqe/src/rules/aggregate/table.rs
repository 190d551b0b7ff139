//! Chooses the table in which an aggregate over a large scan finds its groups.
//!
//! Any table gives equal keys the same group, or gives a group's states in several rows, which the
//! second half merges. The sample only decides the speed.
//!
//! ```text
//! Final by k             GroupTable: Final, in an array
//!   Partial by k    =>     GroupTable: Partial, by runs
//! ```

use super::{is_candidate, task_memory, twice};
use crate::operators::{GroupTable, StreamExec, TableKind, can_index_array, has_cheap_codes};
use crate::rules::exchange;
use crate::rules::peek::{SMALL_SAMPLE, peek};
use crate::rules::prelude::*;
use crate::rules::subplan::is_plain_scan;
use crate::safety::can_regroup;
use crate::stats::spread::Spread;

/// A table saves a few nanoseconds a row, and the look takes about a millisecond.
const ROWS_WORTH_ANOTHER_TABLE: usize = 2_000_000;
/// A hash table with fewer groups stays in cache.
const MANY_GROUPS: usize = 65_536;
const MOST_GROUPS_OF_DICTIONARY: f64 = 128.0;
/// Up to this, an array of 4-byte slots is no larger than a hash table.
const MOST_SLOTS_PER_GROUP: f64 = 8.0;
const MOST_SLOTS: f64 = 4e9;

fn applies_to(aggregate: &Aggregate, options: &AdaptiveOptions) -> bool {
    let (keys, input) = (aggregate.keys(), aggregate.input());
    !keys.is_empty()
        && !aggregate.groups().has_grouping_set()
        && is_plain_scan(input)
        && keys.iter().all(|key| is_plain_key(key, &input.schema()))
        && aggregate.partial.aggr_expr().iter().all(|call| !call.is_distinct() && can_regroup(call))
        && estimate(input).rows >= options.scale.of(ROWS_WORTH_ANOTHER_TABLE) as f64
}

/// `None` stands for DataFusion's own operator.
#[derive(Debug, PartialEq)]
struct Tables {
    partial: Option<TableKind>,
    merge: Option<TableKind>,
}

struct Keys {
    types: Vec<DataType>,
    /// Of a single key, by its source's statistics.
    range: Option<RangeInclusive<i64>>,
    spread: Spread,
}

impl Keys {
    fn choose(&self, cores: usize, many_groups: f64) -> Tables {
        let Spread { rows, groups, run_length, .. } = self.spread;
        let is_dense = |range: &RangeInclusive<i64>| {
            let slots = range.end().abs_diff(*range.start()) as f64;
            slots <= (MOST_SLOTS_PER_GROUP * groups).clamp(many_groups, MOST_SLOTS)
        };
        let is_integer = matches!(&self.types[..], [only] if can_index_array(only));
        let array = self.range.clone().filter(|r| is_integer && is_dense(r)).map(TableKind::Array);
        let is_one_number = matches!(&self.types[..], [only] if only.is_primitive());
        let partial = if run_length >= 2.0 && groups >= many_groups {
            Some(TableKind::Runs)
        } else if array.is_some() {
            // If the groups hardly shrink the rows, DataFusion's operator passes them on.
            array.clone().filter(|_| groups * cores as f64 * 1.5 <= rows)
        } else if groups <= MOST_GROUPS_OF_DICTIONARY && !is_one_number {
            self.types.iter().all(has_cheap_codes).then_some(TableKind::Dictionary)
        } else {
            None
        };
        Tables { partial, merge: array.filter(|_| groups >= many_groups) }
    }
}

fn keys_of(aggregate: &Aggregate, input: &Estimate, spread: Spread) -> Result<Keys> {
    let (keys, schema) = (aggregate.keys(), aggregate.input().schema());
    let range = || input.columns.get(as_column(keys.first()?)?)?.range.clone();
    let types = keys.iter().map(|key| key.data_type(&schema)).collect::<Result<_>>()?;
    Ok(Keys { types, range: range(), spread })
}

pub(in crate::rules) struct ChooseTable(Aggregate);

#[async_trait]
impl Rule for ChooseTable {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let aggregate = Aggregate::of(node).filter(|it| applies_to(it, site.options))?;
        is_candidate(&aggregate, site).then_some(Self(aggregate))
    }

    fn decision(&self) -> Option<Decision> {
        Some(Decision::new(DecisionKind::GroupTable, self.0.describe().operator("GroupTableExec")))
    }

    async fn apply(self: Box<Self>, _: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let (keys, aggregate) = (self.0.keys(), self.0);
        let peeked = peek(context, Arc::clone(aggregate.input()), &keys, SMALL_SAMPLE).await?;
        let spread = peeked.spread(&keys)?;
        let many_groups = context.options.scale.of(MANY_GROUPS) as f64;
        let tables = keys_of(&aggregate, &peeked.input.estimate, spread)?
            .choose(context.machine.cores, many_groups);
        let outcome = with_tables(context, &aggregate, peeked.into_plan(), tables, spread.groups)?;
        Ok(outcome.with_spread(&spread).count("run_length", spread.run_length))
    }
}

fn with_tables(
    context: &PlanningContext,
    aggregate: &Aggregate,
    input: Plan,
    mut tables: Tables,
    groups: f64,
) -> Result<Outcome> {
    let mut states = aggregate.states_of(Arc::clone(&input))?;
    let whole = aggregate.merging(Arc::clone(&states))?;
    // The second half cannot spill from an array.
    let pool_size = context.machine.pool_size;
    let is_foreseeable =
        aggregate.partial.aggr_expr().iter().all(|call| twice::has_small_state(call));
    tables.merge.take_if(|_| {
        pool_size.is_some() && (!is_foreseeable || exchange::may_outgrow(&whole, pool_size))
    });
    if tables == (Tables { partial: None, merge: None }) {
        return Ok(Outcome::declined(whole, Objection::new("a hash table suits its keys best")));
    }
    let [first, second] =
        [&tables.partial, &tables.merge].map(|kind| kind.clone().unwrap_or(TableKind::Hash));
    let size = Estimate { rows: groups, ..estimate(&whole) };
    if let Some(kind) = tables.partial {
        let mut table = GroupTable::try_new(&aggregate.partial, kind, task_memory(context))?;
        if context.allows(DecisionKind::NarrowData) {
            table = table.with_narrow_decimals(&input.schema())?;
        }
        states = StreamExec::raw(Arc::new(table), input, size.clone());
    }
    let mut merged = aggregate.merging(Arc::clone(&states))?;
    if let Some((kind, half)) = tables.merge.zip(as_final_aggregate(&merged)) {
        merged =
            StreamExec::raw(Arc::new(GroupTable::try_new(half, kind, usize::MAX)?), states, size);
    }
    Ok(Outcome { detail: format!(" ({first}, then {second})"), ..Outcome::rewritten(merged) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(types: &[DataType], slots: i64, groups: f64, run_length: f64) -> String {
        let spread = Spread { rows: 1e8, groups, run_length, hottest_share: 0.0 };
        let keys = Keys { types: types.to_vec(), range: Some(0..=slots), spread };
        let Tables { partial, merge } = keys.choose(4, MANY_GROUPS as f64);
        format!("{:?} {:?}", partial.unwrap_or(TableKind::Hash), merge.unwrap_or(TableKind::Hash))
    }

    #[test]
    fn the_table_follows_from_the_keys() {
        use DataType::{Int64, Utf8View};
        assert_eq!(chosen(&[Int64], 1_000_000, 1e6, 1.0), "array array");
        assert_eq!(chosen(&[Int64], 100_000_000, 25e6, 4.0), "runs array");
        assert_eq!(chosen(&[Int64], 100_000_000, 1e8, 1.0), "hash array");
        assert_eq!(chosen(&[Int64], 1_000_000_000, 1e6, 1.0), "hash hash");
        assert_eq!(chosen(&[Utf8View, Int64], 5, 6.0, 3.0), "dictionary hash");
        assert_eq!(chosen(&[Utf8View, Int64], 5, 1e4, 1.0), "hash hash");
    }
}

before_and_after!(GroupTable, "SELECT k, sum(v) FROM facts GROUP BY k");
