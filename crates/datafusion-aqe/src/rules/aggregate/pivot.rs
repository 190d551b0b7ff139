//! Aggregates by the columns that many conditional functions test, before it tests them.
//!
//! All rows of such a group take the same branch of each condition, so the group's total can take it
//! in their place. Each branch's value is then computed for all rows, so it must be unable to fail.
//!
//! ```text
//! by k: sum(CASE WHEN c = 1 THEN v END),        by k: sum(CASE WHEN c = 1 THEN s END), ...
//!       sum(CASE WHEN c = 2 THEN v END)    =>     by k, c: sum(v) AS s
//! ```

use datafusion::physical_expr::expressions::{CaseExpr, case};

use super::{grouped_by, is_candidate, twice};
use crate::rules::exchange;
use crate::rules::peek::{LARGE_SAMPLE, peek};
use crate::rules::prelude::*;
use crate::safety::{has_movable_expressions, operator_can_fail};

/// A further key costs about as much as this many conditions.
const LEAST_CONDITIONS: usize = 6;
const MOST_TESTED_COLUMNS: usize = 2;
/// Rows for each group. With fewer, the larger table costs more than the conditions did.
const LEAST_SHRINKAGE: f64 = 8.0;

/// A call, as tests that choose among values.
struct Branches {
    filter: Option<Expr>,
    /// What `CASE x WHEN ...` compares.
    compared: Option<Expr>,
    tests: Vec<Expr>,
    /// One for each test, and perhaps one more for the other rows.
    values: Vec<Expr>,
}

impl Branches {
    fn of(filter: Option<Expr>, argument: &Expr) -> Self {
        let cast = argument.downcast_ref::<CastExpr>();
        let Some(own) = cast.map_or(argument, CastExpr::expr).downcast_ref::<CaseExpr>() else {
            let values = vec![Arc::clone(argument)];
            return Self { filter, compared: None, tests: Vec::new(), values };
        };
        let (tests, values): (_, Vec<_>) = own.when_then_expr().iter().cloned().unzip();
        let is_null =
            |it: &&Expr| it.downcast_ref::<Literal>().is_some_and(|it| it.value().is_null());
        let values = values.into_iter().chain(own.else_expr().filter(|it| !is_null(it)).cloned());
        let as_argument = |value| match cast {
            Some(cast) => Arc::new(CastExpr::new(value, cast.cast_type().clone(), None)),
            None => value,
        };
        Self {
            filter,
            compared: own.expr().cloned(),
            tests,
            values: values.map(as_argument).collect(),
        }
    }

    fn conditions(&self) -> impl Iterator<Item = &Expr> {
        self.filter.iter().chain(&self.compared).chain(&self.tests)
    }
}

pub(in crate::rules) struct Pivot {
    written: Aggregate,
    /// Beneath any projection, in which DataFusion computes the conditions that repeat.
    input: Plan,
    keys: Vec<Expr>,
    branches: Vec<Branches>,
    tested: Vec<usize>,
}

impl Pivot {
    fn of(written: Aggregate) -> Option<Self> {
        let (calls, below) = (written.calls(), written.input());
        if calls.len() < LEAST_CONDITIONS || written.groups().has_grouping_set() {
            return None;
        }
        let projection = bare::<ProjectionExec>(below)
            .filter(|_| has_movable_expressions(below) && !operator_can_fail(below));
        let input = Arc::clone(projection.map_or(below, ProjectionExec::input));
        let lowered = |expr: &Expr| match projection {
            Some(own) => substitute(expr, |at| Some(Arc::clone(&own.expr().get(at)?.expr))).ok(),
            None => Some(Arc::clone(expr)),
        };
        let (keys, schema) =
            (written.keys().iter().map(lowered).collect::<Option<Vec<_>>>()?, input.schema());
        let of_call = |Call { function, filter }: &Call| {
            let argument = lowered(&function.expressions().into_iter().exactly_one().ok()?)?;
            let filter = filter.as_ref().map_or(Some(None), |it| lowered(it).map(Some))?;
            let (own, of_all) =
                (Branches::of(filter, &argument), argument.data_type(&schema).ok()?);
            let is_safe = |it: &Expr| {
                !can_fail(it, &schema) && it.data_type(&schema).is_ok_and(|it| it == of_all)
            };
            (twice::can_run_twice(function) && own.values.iter().all(is_safe)).then_some(own)
        };
        let branches: Vec<_> = calls.iter().map(of_call).collect::<Option<_>>()?;
        let conditions = branches.iter().flat_map(Branches::conditions);
        let tested = conditions.flat_map(columns_of).sorted().dedup().collect();
        let pivot = Self { written, input, keys, branches, tested };
        let applies = pivot.condition_count() >= LEAST_CONDITIONS
            && (1..=MOST_TESTED_COLUMNS).contains(&pivot.tested.len())
            && pivot.all_keys().iter().all(|key| is_plain_key(key, &schema));
        applies.then_some(pivot)
    }

    fn condition_count(&self) -> usize {
        self.branches.iter().flat_map(Branches::conditions).count()
    }

    fn all_keys(&self) -> Vec<Expr> {
        let tested = self.tested.iter().map(|&at| column(&self.input.schema(), at));
        self.keys.iter().cloned().chain(tested).unique().collect()
    }

    /// Each function of each value, once.
    fn parts(&self) -> Vec<(Call, Expr)> {
        let each = self.written.calls().into_iter().zip(&self.branches);
        let all = each
            .flat_map(|(call, own)| own.values.iter().map(move |it| (call.clone(), it.clone())));
        all.unique_by(|(call, value)| (call.function.fun().clone(), Arc::clone(value))).collect()
    }

    fn first(&self, input: Plan) -> Result<Plan> {
        let part = |(at, (call, value)): (usize, (Call, Expr))| {
            let function = Arc::new(call.function.fun().clone());
            Call::builder(function, value, &format!("part#{at}"), &input)
                .build()
                .map(Call::unfiltered)
        };
        let calls: Vec<_> = self.parts().into_iter().enumerate().map(part).try_collect()?;
        grouped_by(self.all_keys(), &calls, input)
    }

    fn second(&self, first: Plan) -> Result<Plan> {
        let (keys, parts, schema) = (self.all_keys(), self.parts(), first.schema());
        let key = |key: &Expr| keys.iter().position(|it| it == key).map(|at| column(&schema, at));
        let moved = |test: &Expr| substitute(test, |at| key(&column(&self.input.schema(), at)));
        let lost = || internal_datafusion_err!("a pivot lost a column");
        let again = |(Call { function, .. }, own): (Call, &Branches)| -> Result<Call> {
            let total = |value: &Expr| {
                let at = parts
                    .iter()
                    .position(|it| it.0.function.fun() == function.fun() && it.1.eq(value));
                at.map(|at| column(&schema, keys.len() + at)).ok_or_else(lost)
            };
            let totals: Vec<_> = own.values.iter().map(total).try_collect()?;
            let otherwise = totals.get(own.tests.len()).cloned();
            let tests: Vec<_> = own.tests.iter().map(moved).try_collect()?;
            let compared = own.compared.as_ref().map(moved).transpose()?;
            let argument = match tests.is_empty() {
                true => otherwise.ok_or_else(lost)?,
                false => case(compared, tests.into_iter().zip(totals).collect(), otherwise)?,
            };
            let filter = own.filter.as_ref().map(moved).transpose()?;
            Ok(Call { filter, ..twice::over_parts(&function, argument, &first)? })
        };
        let calls: Vec<_> =
            self.written.calls().into_iter().zip(&self.branches).map(again).try_collect()?;
        let named = self.keys.iter().zip(self.written.groups().expr());
        let named = named.map(|(own, (_, name))| Some((key(own)?, name.clone())));
        let groups = PhysicalGroupBy::new_single(named.collect::<Option<_>>().ok_or_else(lost)?);
        Ok(Aggregate::try_new(groups, &calls, first)?.plan)
    }
}

#[async_trait]
impl Rule for Pivot {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        Self::of(Aggregate::of(node)?).filter(|it| is_candidate(&it.written, site))
    }

    fn decision(&self) -> Option<Decision> {
        let decision = Decision::new(DecisionKind::Pivot, self.written.describe());
        Some(decision.count("conditions", self.condition_count()))
    }

    async fn apply(self: Box<Self>, _: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let peeked = peek(context, Arc::clone(&self.input), &self.all_keys(), LARGE_SAMPLE).await?;
        let (spread, below) = (peeked.spread(&self.all_keys())?, self.written.input());
        let mut input = peeked.into_plan();
        if spread.groups * LEAST_SHRINKAGE > spread.rows {
            if !Arc::ptr_eq(below, &self.input) {
                input = with_child(below, input)?;
            }
            let objection =
                Objection::new("few rows share both their keys and their tested values");
            return Ok(super::unchanged(&self.written, input, objection)?.with_spread(&spread));
        }
        let first = exchange::resolve(context, self.first(input)?).await?;
        let second = exchange::resolve(context, self.second(first)?).await?;
        Ok(Outcome::rewritten(twice::as_written(&self.written, second)?)
            .with_spread(&spread)
            .settled())
    }
}

before_and_after!(
    Pivot,
    "SELECT day, sum(v) FILTER (WHERE k = 1), sum(v) FILTER (WHERE k = 2), sum(v) FILTER (WHERE k = 3), count(v) FILTER (WHERE k = 4), \
     max(CASE WHEN k = 5 THEN v END), sum(CASE WHEN k > 5 THEN v ELSE 1 END) FROM facts GROUP BY day"
);
