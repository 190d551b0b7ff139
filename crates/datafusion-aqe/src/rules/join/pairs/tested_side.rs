//! Shrinks the side that EXISTS, IN or their negations test to one row for each key.
//!
//! One partner settles a row, so repeated keys add nothing. With one inequality beside the keys, some
//! row of a key passes it exactly if that key's least or greatest value does. Both ignore NULLs, which
//! pass no inequality.
//!
//! ```text
//! a SEMI JOIN b ON k AND a.v <> b.v   =>   a SEMI JOIN (b by k: min(v), max(v))
//!                                            ON k AND (a.v <> min OR a.v <> max)
//! ```

use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::physical_expr::conjunction;
use datafusion::physical_plan::joins::utils::ColumnIndex;

use super::Sides;
use crate::plan::join::narrowed;
use crate::plan::lookup::{Comparison, has_exact_rank};
use crate::rules::aggregate::grouped_by;
use crate::rules::exchange;
use crate::rules::peek::{SMALL_SAMPLE, peek};
use crate::rules::prelude::*;

/// Grouping a row costs about as much as listing this many pairs.
const LEAST_PARTNERS: f64 = 4.0;
const LEAST_REPEATS: f64 = 2.0;
const FEW_REPEATS: Objection = Objection::new("its keys repeat too little for that to pay");

/// What has to be kept of each key's rows.
pub(super) struct Summary {
    inequality: Option<Comparison>,
    /// The parts of the filter that read only the left side.
    others: Vec<Expr>,
}

impl Summary {
    pub fn of(sides: &Sides) -> Option<Self> {
        let (join, tested) = (&sides.join, sides.input(JoinSide::Right));
        let (keys, schema) = (sides.keys_on(JoinSide::Right), tested.schema());
        if !join.only_tests() || !keys.iter().all(|key| is_plain_key(key, &schema)) {
            return None;
        }
        let Some(filter) = &join.spec.filter else {
            return (!keys.is_empty()).then_some(Self { inequality: None, others: Vec::new() });
        };
        let reads_right = |part: &Expr| {
            let mut sources = columns_of(part).into_iter().map(|at| &filter.column_indices()[at]);
            sources.any(|from| from.side == JoinSide::Right)
        };
        let parts = split_conjunction(filter.expression()).into_iter().cloned();
        let (of_right, others): (Vec<_>, _) = parts.partition(reads_right);
        let inequality = Comparison::of(&of_right.into_iter().exactly_one().ok()?, filter)?;
        let is_sound = (inequality.is_inequality() || inequality.op == Operator::NotEq)
            && has_sure_extremes(&inequality.data_type)
            && !join.spec.null_aware
            && is_movable(filter.expression())
            && !can_fail(filter.expression(), filter.schema());
        is_sound.then_some(Self { inequality: Some(inequality), others })
    }

    /// `partners` is `None` for a join without keys.
    pub async fn rewrite(self, mut sides: Sides, partners: Option<f64>) -> Result<Sides> {
        let rewrite = sides.decision_on_pairs(DecisionKind::DistinctKeys, partners);
        let (context, met) = (Arc::clone(&sides.join.context), sides.met(partners));
        if met < LEAST_PARTNERS && partners.is_some() {
            return Ok(sides.declined(rewrite, FEW_REPEATS));
        }
        if met < LEAST_PARTNERS || !sides.has_many_pairs(met) || !context.permits(&rewrite) {
            return Ok(sides);
        }
        // The held side repeats its keys, but that is no reason to group a side that does not.
        if sides.join.hashed == JoinSide::Left && partners.is_some() {
            let keys = sides.keys_on(JoinSide::Right);
            let peeked =
                peek(&context, sides.streamed.take().into_plan(), &keys, SMALL_SAMPLE).await?;
            let repeats = peeked.spread(&keys)?.rows_sharing_a_key();
            sides.streamed = peeked.input;
            if repeats < LEAST_REPEATS {
                return Ok(sides.declined(rewrite, FEW_REPEATS));
            }
        }
        context.decide(rewrite);
        self.apply(sides, &context).await
    }

    async fn apply(self, mut sides: Sides, context: &Arc<PlanningContext>) -> Result<Sides> {
        let keys = sides.keys_on(JoinSide::Right);
        if keys.is_empty() && sides.join.hashed == JoinSide::Left {
            sides.turn();
        }
        let is_held = sides.join.hashed == JoinSide::Right;
        let [left, tested] = sides.join.by_role([&mut sides.held, &mut sides.streamed]);
        let (left, summary) = (left.schema(), self.of_rows(keys, tested.take().into_plan())?);
        let spec = &mut sides.join.spec;
        spec.filter =
            self.filter(spec.filter.as_ref(), &left, &summary.schema(), spec.keys.len())?;
        spec.keys.iter_mut().enumerate().for_each(|(at, key)| key.right = at);
        let summary = Subplan::estimated(exchange::resolve(context, summary).await?);
        *tested = if is_held { summary.store(context).await? } else { summary };
        Ok(sides)
    }

    /// The keys, and then the least and the greatest value.
    fn of_rows(&self, keys: Vec<Expr>, tested: Plan) -> Result<Plan> {
        let extremes = self.inequality.iter().cartesian_product([min_udaf(), max_udaf()]);
        let calls = extremes.map(|(inequality, function)| {
            let name = format!("{}#tested", function.name());
            let call = Call::builder(function, Arc::clone(&inequality.right), &name, &tested);
            call.build().map(Call::unfiltered)
        });
        let calls: Vec<_> = calls.try_collect()?;
        grouped_by(keys, &calls, tested)
    }

    fn filter(
        &self,
        written: Option<&JoinFilter>,
        left: &Schema,
        summary: &Schema,
        keys: usize,
    ) -> Result<Option<JoinFilter>> {
        let Some((written, inequality)) = written.zip(self.inequality.as_ref()) else {
            return Ok(None);
        };
        let sources = [(JoinSide::Left, left), (JoinSide::Right, summary)].into_iter().flat_map(
            |(side, of)| {
                let nullable =
                    of.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
                nullable.zip((0..).map(move |index| ColumnIndex { side, index }))
            },
        );
        let (fields, sources): (Vec<Field>, _) = sources.unzip();
        let both = Arc::new(Schema::new(fields));
        let [of_least, of_greatest] = [0, 1].map(|extreme| {
            let extreme = column(&both, left.fields().len() + keys + extreme);
            binary(Arc::clone(&inequality.left), inequality.op, extreme)
        });
        let test = match inequality.op {
            Operator::NotEq => binary(of_least, Operator::Or, of_greatest),
            _ if inequality.is_upper_bound() => of_greatest,
            _ => of_least,
        };
        let over_both = |part| {
            substitute(part, |at| Some(column(&both, written.column_indices().get(at)?.index)))
        };
        let parts: Vec<_> = self.others.iter().map(over_both).chain([Ok(test)]).try_collect()?;
        let condition = conjunction(parts);
        narrowed(&condition, &JoinFilter::new(Arc::clone(&condition), sources, both)).map(Some)
    }
}

/// DataFusion's `min` and `max` of floats can depend on the order of the rows.
fn has_sure_extremes(data_type: &DataType) -> bool {
    (has_exact_rank(data_type) || data_type.is_decimal() || data_type.is_string())
        && is_exact(data_type)
}

before_and_after!(
    DistinctKeys,
    "SELECT id FROM facts a WHERE EXISTS (SELECT 1 FROM facts b WHERE a.k = b.k AND a.v <> b.v)"
);
