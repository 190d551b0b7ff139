//! Gives a range join's streamed side a runtime filter.
//!
//! A row can pass `held.lo <= t` only if it is at least the least `lo`, and likewise for the other end.
//!
//! ```text
//! events JOIN periods ON lo <= t AND t < hi   =>   events, skipping what is outside min(lo)..=max(hi)
//! ```

use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use super::Sides;
use crate::operators::RuntimeFilter;
use crate::plan::lookup::{Comparison, Lookup};
use crate::rules::prelude::*;
use crate::rules::runtime_filter::{USEFUL_SHARE, push_down};
use crate::rules::subplan::Rows;
use crate::stats::keys::KeySet;

/// The held side is read once more, on one core.
const LEAST_SIZE_RATIO: f64 = 4.0;

/// `lookup` has the held side on its left. Streamed rows without a partner must be of no use.
pub(super) fn filter_streamed(mut sides: Sides, lookup: &Lookup) -> Result<Sides> {
    let Sides { join, held, streamed } = &sides;
    let is_worth_trying = join.context.allows(DecisionKind::RuntimeFilter)
        && held.estimate.rows * LEAST_SIZE_RATIO <= streamed.estimate.rows;
    let batches =
        held.stage().filter(|_| is_worth_trying).and_then(|stage| stage.resident_batches());
    let (Some(batches), Rows::Planned(plan)) = (batches, &streamed.rows) else { return Ok(sides) };
    let by_column =
        lookup.bounds.iter().filter_map(|bound| Some((as_column(&bound.right)?, bound)));
    let (schema, mut filters) = (plan.schema(), Vec::new());
    for (at, bounds) in by_column.into_group_map().into_iter().sorted_by_key(|(at, _)| *at) {
        let (Some(set), Some(target)) =
            (span(&bounds, &batches), streamed.estimate.columns.get(at))
        else {
            continue;
        };
        let share = target.share_within(set.range.as_ref());
        // Only a file's own statistics tell what a span of timestamps or decimals skips.
        let may_skip =
            target.range.is_none() && nodes(plan).any(|node| as_file_scan(node).is_some());
        if share < USEFUL_SHARE || may_skip {
            let name = schema.field(at).name();
            let text = format!("{name} by a span from the {}", join.subject);
            let subject = Subject::new(Role::RuntimeFilter, text).columns([name]);
            let mut rewrite = Decision::new(DecisionKind::RuntimeFilter, subject)
                .count("est_target_rows", streamed.estimate.rows as usize);
            if !may_skip {
                rewrite = rewrite.with("est_kept", Quantity::Share(share));
            }
            join.context.decide(rewrite);
            filters.push(RuntimeFilter {
                set: Arc::new(set),
                keys: vec![column(&schema, at)],
                null_passes: false,
                expected_share: share,
                may_rest: false,
                rows_to_judge: usize::MAX,
            });
        }
    }
    let mut estimate = streamed.estimate.clone();
    estimate.rows *= filters.iter().map(|filter| filter.expected_share).product::<f64>();
    sides.streamed = Subplan::planned(push_down(plan, filters)?, estimate);
    Ok(sides)
}

/// The values that one streamed column can have and pass `bounds`.
fn span(bounds: &[&Comparison], held: &[RecordBatch]) -> Option<KeySet> {
    // A join and a file's statistics disagree on NaN.
    let data_type = Some(&bounds.first()?.data_type).filter(|own| is_exact(own))?;
    let (mut min, mut max) = (ScalarValue::min(data_type), ScalarValue::max(data_type));
    for bound in bounds {
        let (end, mut extreme): (_, Box<dyn Accumulator>) = match bound.is_upper_bound() {
            true => (&mut min, Box::new(MinAccumulator::try_new(data_type).ok()?)),
            false => (&mut max, Box::new(MaxAccumulator::try_new(data_type).ok()?)),
        };
        // The bound may fail on rows that it does not meet as written, and then tells nothing.
        for batch in held {
            let values = bound.left.evaluate(batch).ok()?.into_array(batch.num_rows()).ok()?;
            extreme.update_batch(&[values]).ok()?;
        }
        *end = extreme.evaluate().ok().filter(|value| !value.is_null());
    }
    // A decimal can hold more than its precision says, so its type gives no safe open end.
    let has_both_ends = bounds.iter().map(|bound| bound.is_upper_bound()).unique().count() == 2;
    (has_both_ends || !data_type.is_decimal()).then_some(KeySet::span(min?, max?))
}
