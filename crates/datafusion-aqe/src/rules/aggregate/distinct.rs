//! Turns the sets of `count(DISTINCT)` and `sum(DISTINCT)` into groups, which can spill.
//!
//! The first aggregate has a grouping set for each distinct argument. A set's rows hold each of its
//! values once for each key, and NULL in the other sets' columns, which `count` and `sum` pass over.
//! Other functions are taken from one set only.
//!
//! ```text
//! by k: count(DISTINCT a),        by k: count(a), count(b), sum(n) of the last set
//!       count(DISTINCT b),   =>     by sets (k, a), (k, b): count(*) AS n
//!       count(*)
//! ```

use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::physical_expr::expressions::case;

use super::finest_first::expanded_states;
use super::{is_candidate, twice, unchanged};
use crate::operators::TableKind;
use crate::rules::exchange;
use crate::rules::peek::{LARGE_SAMPLE, SMALL_INPUT, peek};
use crate::rules::prelude::*;
use crate::rules::subplan::Peeked;
use crate::safety::can_regroup;

/// DataFusion numbers grouping sets with one bit for each key.
const MOST_KEYS: usize = 63;
/// Each set's rows carry the columns of all. With more sets, only want of memory makes that pay.
const MOST_SETS_FOR_SPEED: usize = 4;
/// From here on, a set for each group costs more than the values in it. Splitting costs more with the
/// square of the number of sets.
const MANY_GROUPS: usize = 1000;
/// From here on, merging the sets on one thread costs more than partitioning their values.
const MANY_VALUES: usize = 1_000_000;
/// Each further set makes the split slower than that merge, unless so many more cores share it.
const CORES_FOR_FURTHER_SET: usize = 4;
/// Rows for each value, below which grouping them before the shuffle saves nothing.
const LEAST_SHRINKAGE: f64 = 4.0;
/// States of the other functions, for each input row. A set for each of many groups is slower to beat.
const MOST_STATES_FOR_A_ROW: f64 = 2.0;
const MOST_STATES_IN_GROUPS: f64 = 8.0;
/// In the partial and the final set, with a margin for a sample that counts too few.
const BYTES_PER_NUMBER: f64 = 48.0;
pub(super) const BYTES_PER_TEXT: f64 = 160.0;

/// A set cannot spill, any more than a join's table.
pub(super) fn may_outgrow(bytes: f64, pool_size: usize) -> bool {
    bytes > shares::HASH_TABLES.of(pool_size) as f64
}

/// What `call` takes the distinct values of, if it is one that is split off.
fn distinct_value(call: &Call, schema: &Schema) -> Option<Expr> {
    let function = &call.function;
    let mut value = function.expressions().into_iter().exactly_one().ok()?;
    if !twice::adds(function) || !function.is_distinct() || !is_plain_key(&value, schema) {
        return None;
    }
    if let DataType::Dictionary(_, values) = value.data_type(schema).ok()? {
        value = Arc::new(CastExpr::new(value, *values, None));
    }
    match call.filter.clone() {
        Some(filter) => case(None, vec![(filter, value)], None).ok(),
        None => Some(value),
    }
}

struct Split {
    /// The distinct arguments, each once.
    values: Vec<Expr>,
    /// For each call, its argument's place in `values`.
    value_of_call: Vec<Option<usize>>,
    others: Vec<Call>,
    /// Whether some of `others` need a set with whole groups.
    has_whole_groups: bool,
}

impl Split {
    fn of(aggregate: &Aggregate) -> Option<Self> {
        let (calls, keys, schema) =
            (aggregate.calls(), aggregate.keys(), aggregate.input().schema());
        let of_calls = calls.iter().map(|call| distinct_value(call, &schema)).collect_vec();
        let values = of_calls.iter().flatten().unique().cloned().collect_vec();
        let value_of_call = of_calls
            .iter()
            .map(|own| values.iter().position(|value| Some(value) == own.as_ref()))
            .collect_vec();
        let others = calls.into_iter().zip(&of_calls).filter(|(_, value)| value.is_none());
        let others = others.map(|(call, _)| call).collect_vec();
        let is_sound = !values.is_empty()
            && keys.len() + values.len() <= MOST_KEYS
            && keys.iter().all(|key| is_plain_key(key, &schema))
            && others.iter().all(can_ride_along)
            && (!keys.is_empty() || others.iter().all(|call| is_same_with_groups(call, &schema)));
        let has_whole_groups = !others.iter().all(|call| twice::can_run_twice(&call.function));
        is_sound.then_some(Self { values, value_of_call, others, has_whole_groups })
    }

    fn set_count(&self) -> usize {
        self.values.len() + usize::from(self.has_whole_groups)
    }

    /// For each key and value, whether a set leaves it out. The last set may have no value.
    fn nulls_of_set(&self, keys: usize, set: usize) -> Vec<bool> {
        (0..keys + self.values.len()).map(|at| at >= keys && at - keys != set).collect()
    }

    fn first(&self, written: &Aggregate, input: Plan) -> Result<Aggregate> {
        let (mut keys, schema) = (written.groups().expr().to_vec(), input.schema());
        let key_count = keys.len();
        keys.extend(self.values.iter().cloned().zip((1..).map(|n| format!("distinct#{n}"))));
        if self.set_count() == 1 {
            return Aggregate::try_new(PhysicalGroupBy::new_single(keys), &self.others, input);
        }
        let null = |(key, name): &(Expr, String)| {
            Ok((lit(ScalarValue::try_from(key.data_type(&schema)?)?), name.clone()))
        };
        let nulls = keys.iter().map(null).collect::<Result<_>>()?;
        let sets = (0..self.set_count()).map(|set| self.nulls_of_set(key_count, set)).collect();
        Aggregate::try_new(PhysicalGroupBy::new(keys, nulls, sets, true), &self.others, input)
    }

    /// DataFusion gives up on partial groups that do not shrink, but not with grouping sets.
    fn first_stage(
        &self,
        context: &PlanningContext,
        written: &Aggregate,
        input: Plan,
        shrinks: bool,
    ) -> Result<Plan> {
        let first = self.first(written, Arc::clone(&input))?;
        match shrinks || self.has_whole_groups || self.set_count() == 1 {
            true => Ok(first.plan),
            false => first.merging(expanded_states(context, &first, input, TableKind::Rows)?),
        }
    }

    /// The written aggregate's calls, over the rows of [`Self::first`].
    fn second(&self, written: &Aggregate, first: Plan) -> Result<Aggregate> {
        let (schema, key_count) = (first.schema(), written.keys().len());
        let set_column = (self.set_count() > 1).then_some(key_count + self.values.len());
        let is_last_set = |at: usize| -> Result<Expr> {
            let nulls = self.nulls_of_set(key_count, self.set_count() - 1);
            let id = nulls.iter().fold(0u64, |id, &is_null| id << 1 | u64::from(is_null));
            let id = ScalarValue::from(id).cast_to(schema.field(at).data_type())?;
            Ok(binary(column(&schema, at), Operator::Eq, lit(id)))
        };
        let filter = set_column.map(is_last_set).transpose()?;
        let mut results = schema.fields().len() - self.others.len()..;
        let mut calls = Vec::new();
        for (Call { function, .. }, value) in written.calls().iter().zip(&self.value_of_call) {
            let source = value.map(|value| key_count + value).or_else(|| results.next());
            let source =
                column(&schema, source.ok_or_else(|| internal_datafusion_err!("no column"))?);
            let builder = |udf| Call::builder(udf, Arc::clone(&source), function.name(), &first);
            calls.push(match (value, set_column) {
                (Some(_), _) => {
                    Call::unfiltered(builder(Arc::new(function.fun().clone())).build()?)
                }
                (None, Some(set)) if !twice::can_run_twice(function) => {
                    // Only with an order does it take all groups at once.
                    let order = vec![PhysicalSortExpr::new_default(column(&schema, set))];
                    let only_value = builder(first_value_udaf()).order_by(order).build()?;
                    Call { filter: filter.clone(), ..Call::unfiltered(only_value) }
                }
                (None, _) => {
                    Call { filter: filter.clone(), ..twice::over_parts(function, source, &first)? }
                }
            });
        }
        let keys = (0..key_count).map(|at| (column(&schema, at), schema.field(at).name().clone()));
        Aggregate::try_new(PhysicalGroupBy::new_single(keys.collect()), &calls, first)
    }
}

/// Each other function gets a state for every value in every set, and its result may become nullable.
fn can_ride_along(Call { function, .. }: &Call) -> bool {
    twice::can_run_twice(function)
        || twice::has_small_state(function) && function.field().is_nullable()
}

/// Without groups, DataFusion applies a FILTER before it computes the arguments.
fn is_same_with_groups(call: &Call, schema: &Schema) -> bool {
    let arguments = call.function.expressions();
    can_regroup(&call.function)
        && (call.filter.is_none() || !arguments.iter().any(|value| can_fail(value, schema)))
}

pub(in crate::rules) struct DistinctSplit {
    aggregate: Aggregate,
    split: Split,
}

#[async_trait]
impl Rule for DistinctSplit {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let aggregate = Aggregate::of(node).filter(|it| !it.groups().has_grouping_set())?;
        let split = Split::of(&aggregate)?;
        is_candidate(&aggregate, site).then_some(Self { aggregate, split })
    }

    fn decision(&self) -> Option<Decision> {
        Some(Decision::new(DecisionKind::DistinctSplit, self.aggregate.describe()))
    }

    async fn apply(self: Box<Self>, _: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Self { aggregate, split } = *self;
        let (keys, schema) = (aggregate.keys(), aggregate.input().schema());
        let read = [&keys[..], &split.values].concat();
        let peeked = peek(context, Arc::clone(aggregate.input()), &read, LARGE_SAMPLE).await?;
        let spread = peeked.spread(&keys)?;
        let (mut values, mut bytes) = (Vec::new(), 0.0);
        for value in &split.values {
            let count = peeked.spread(&[&keys[..], std::slice::from_ref(value)].concat())?.groups;
            let is_number = value.data_type(&schema)?.is_primitive();
            bytes += count * if is_number { BYTES_PER_NUMBER } else { BYTES_PER_TEXT };
            values.push(count);
        }
        let all_values = values.iter().sum();
        let verdict = match context.machine.pool_size.is_some_and(|size| may_outgrow(bytes, size)) {
            true => Ok(()),
            false => check_speed(context, &aggregate, &split, &peeked, spread.groups, all_values),
        };
        let input = peeked.into_plan();
        let outcome = match verdict {
            Err(objection) => unchanged(&aggregate, input, objection)?,
            Ok(()) => {
                let shrinks = values.iter().any(|values| values * LEAST_SHRINKAGE < spread.rows);
                let first = split.first_stage(context, &aggregate, input, shrinks)?;
                let first = exchange::resolve(context, first).await?;
                let second = split.second(&aggregate, first)?.plan;
                let second = exchange::resolve(context, second).await?;
                Outcome::rewritten(twice::as_written(&aggregate, second)?).settled()
            }
        };
        Ok(outcome
            .with_spread(&spread)
            .count("sets", values.len() as f64)
            .count("est_values", all_values))
    }
}

fn check_speed(
    context: &PlanningContext,
    aggregate: &Aggregate,
    split: &Split,
    peeked: &Peeked,
    groups: f64,
    values: f64,
) -> Result<(), Objection> {
    let (scale, rows) = (context.options.scale, peeked.input.estimate.rows);
    let (sets, cores) = (split.set_count(), context.machine.cores);
    let has_fast_form = |call: &Call| call.function.groups_accumulator_supported();
    let is_grouped = !aggregate.keys().is_empty();
    let is_fast = is_grouped && aggregate.calls().iter().all(has_fast_form);
    let has_many_sets = is_grouped && groups >= scale.of(MANY_GROUPS * sets * sets) as f64;
    let has_large_sets = values >= scale.of(MANY_VALUES) as f64
        && values * LEAST_SHRINKAGE >= rows
        && (sets == 1 || groups < cores as f64 && cores >= CORES_FOR_FURTHER_SET * (sets - 1));
    let states_of = |call: &Call| call.function.state_fields().map_or(1, |states| states.len());
    let states: usize = split.others.iter().map(states_of).sum();
    let most_states = if has_many_sets { MOST_STATES_IN_GROUPS } else { MOST_STATES_FOR_A_ROW };
    if !peeked.is_large(context) {
        Err(SMALL_INPUT)
    } else if is_fast {
        Err(Objection::new("DataFusion keeps all its sets in one table"))
    } else if !has_many_sets && !has_large_sets {
        Err(Objection::new("it has too few groups and values for that to pay"))
    } else if states as f64 * values > most_states * rows {
        Err(Objection::new("its other functions would each need a state for every distinct value"))
    } else if sets > MOST_SETS_FOR_SPEED {
        Err(Objection::new("it has too many distinct arguments to gain"))
    } else {
        Ok(())
    }
}

before_and_after!(
    DistinctSplit,
    "SELECT v, count(DISTINCT name), count(DISTINCT note) FROM facts GROUP BY v"
);
