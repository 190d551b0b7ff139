//! What the rules for aggregates and windows share: whether they may apply, and a look at the first
//! rows of their input. Those rows are kept, so the input is read once.

use super::costs::ROWS_WORTH_A_LOOK;
use super::estimator::combinations;
use super::subplan::{Peeked, Rows, is_plain_scan};
use crate::rules::prelude::*;
use crate::stats::spread::Spread;

pub(super) const SMALL_SAMPLE: usize = 8192;
pub(super) const LARGE_SAMPLE: usize = 65_536;
const ROWS_FOR_EACH_SAMPLED: usize = 32;
pub(super) const SMALL_INPUT: Objection = Objection::new("its input is too small for that to pay");

pub(super) fn is_large(input: &Estimate, options: &AdaptiveOptions) -> bool {
    input.certainty == Certainty::Unknown
        || input.rows >= options.scale.of(ROWS_WORTH_A_LOOK) as f64
}

/// Whether values of this type are equal in a sort exactly when they are in a group or a join.
pub(super) fn is_plain_key(key: &Expr, schema: &Schema) -> bool {
    use DataType::*;
    key.data_type(schema).is_ok_and(|key| match key {
        // Those that Arrow can pack again after grouping.
        Dictionary(_, of) => {
            of.is_integer()
                || of.is_string()
                || matches!(*of, Decimal128(..) | Date32 | Time32(_) | Time64(_) | Timestamp(..))
                || matches!(*of, Binary | BinaryView | FixedSizeBinary(_))
        }
        other => is_exact(&other),
    })
}

/// Whether our operators can order rows by it.
pub(super) fn is_sortable(key: &Expr, schema: &Schema) -> bool {
    key.data_type(schema).is_ok_and(|key| is_flat(values_of(&key)))
}

impl Peeked {
    /// Frees the sample, which an `async fn` would otherwise keep to its end.
    pub fn into_input(self) -> Subplan {
        self.input
    }

    pub fn into_plan(self) -> Plan {
        self.input.into_plan()
    }

    pub fn spread(&self, keys: &[Expr]) -> Result<Spread> {
        let size = &self.input.estimate;
        Spread::of(&self.sample, keys, size.rows, combinations(keys, size))
    }

    pub fn is_large(&self, context: &PlanningContext) -> bool {
        !self.input.estimate.is_measured() || is_large(&self.input.estimate, &context.options)
    }
}

/// Samples up to `most_rows`, and fewer of a smaller input. Only `keys` are sure to have their values.
/// A backend that cannot pause reads a scan's first rows twice, and stores any other input whole.
pub(super) async fn peek(
    context: &Arc<PlanningContext>,
    input: Plan,
    keys: &[Expr],
    most_rows: usize,
) -> Result<Peeked> {
    let mut input = Subplan::estimated(input);
    let rows =
        (input.estimate.rows as usize / ROWS_FOR_EACH_SAMPLED).min(most_rows).max(SMALL_SAMPLE);
    if context.capabilities.streams {
        let bytes = context.options.scale.of((rows as f64 * input.estimate.row_width()) as usize);
        return input.sample_ahead(context, bytes.min(context.lookahead_budget), rows).await;
    }
    if let Rows::Planned(scan) = &input.rows
        && is_plain_scan(scan)
    {
        let columns = keys.iter().flat_map(columns_of).collect();
        let sample = context.measure.sample(context, scan, columns, rows).await;
        let sample = sample.unwrap_or(Sample { places: Vec::new(), scale: 1.0 });
        input.estimate.rows = input.estimate.rows.max(sample.rows_of_whole());
        return Ok(Peeked { input, sample });
    }
    let input = input.store(context).await?;
    let stage = input.stage().ok_or_else(|| internal_datafusion_err!("a stage did not finish"))?;
    Ok(Peeked { sample: stage.read_sample(rows).await?, input })
}
