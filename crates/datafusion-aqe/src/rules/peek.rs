//! What the rules for aggregates and windows share: whether they may apply, and a look at the first
//! rows of their input. Those rows are kept, so the input is read once.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;

use super::PlanningContext;
use super::costs::ROWS_WORTH_A_LOOK;
use super::estimator::combinations;
use super::subplan::{Peeked, Subplan};
use crate::config::AdaptiveOptions;
use crate::plan::{Expr, Plan, is_exact};
use crate::report::Objection;
use crate::stats::estimate::{Certainty, Estimate};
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

/// Samples up to `most_rows`, and fewer of a smaller input. A backend that cannot pause stores it all.
pub(super) async fn peek(
    context: &Arc<PlanningContext>,
    input: Plan,
    most_rows: usize,
) -> Result<Peeked> {
    let input = Subplan::estimated(input);
    let rows =
        (input.estimate.rows as usize / ROWS_FOR_EACH_SAMPLED).min(most_rows).max(SMALL_SAMPLE);
    let bytes = (rows as f64 * input.estimate.row_width()) as usize;
    let byte_limit = match context.capabilities.streams {
        true => context.options.scale.of(bytes).min(context.lookahead_budget),
        false => usize::MAX,
    };
    input.sample_ahead(context, byte_limit, rows).await
}
