//! What the rules for aggregates and windows share: whether they may apply, and a look at the first
//! rows of their input. Those rows are kept, so the input is read once.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;

use super::PlanningContext;
use super::estimator::combinations;
use super::step::Planned;
use super::subplan::{Peeked, Subplan};
use crate::config::AdaptiveOptions;
use crate::plan::is_exact;
use crate::plan::{Expr, Plan};
use crate::report::{Decision, Objection};
use crate::stats::estimate::{Certainty, Estimate};
use crate::stats::spread::Spread;

/// With fewer input rows, a look would cost about as much as a rewrite could save.
const LEAST_ROWS: usize = 65_536;
pub(super) const SMALL_SAMPLE: usize = 8192;
pub(super) const LARGE_SAMPLE: usize = 65_536;
pub(super) const SMALL_INPUT: Objection = Objection::new("its input is small");

pub(super) fn is_large(input: &Estimate, options: &AdaptiveOptions) -> bool {
    input.certainty == Certainty::Unknown || input.rows >= options.scale.of(LEAST_ROWS) as f64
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

impl PlanningContext {
    /// Whether `rewrite`, which works only within one process, may be tried. If not, it says why.
    pub(super) fn permits(&self, rewrite: &Decision, is_on: bool, option: &'static str) -> bool {
        let objection = if !is_on {
            Objection::turned_off(option)
        } else if !self.capabilities.tasks_share_memory {
            Objection::new("it does not run on a cluster")
        } else {
            return true;
        };
        self.decline(rewrite.clone(), objection);
        false
    }
}

impl Peeked {
    pub fn spread(&self, keys: &[Expr]) -> Result<Spread> {
        let size = &self.input.estimate;
        Spread::of(&self.sample, keys, size.rows, combinations(keys, size))
    }

    pub fn is_large(&self, context: &PlanningContext) -> bool {
        !self.input.estimate.is_measured() || is_large(&self.input.estimate, &context.options)
    }
}

/// Samples up to `most_rows`, and fewer of a smaller input. A backend that cannot pause stores it all.
pub(super) fn peek(context: &PlanningContext, input: Plan, most_rows: usize) -> Planned<Peeked> {
    let input = Subplan::estimated(input);
    let rows = (input.estimate.rows as usize / 32).min(most_rows).max(SMALL_SAMPLE);
    let bytes = (rows as f64 * input.estimate.row_width()) as usize;
    let byte_limit = match context.capabilities.can_look_ahead {
        true => context.options.scale.of(bytes).min(context.lookahead_budget),
        false => usize::MAX,
    };
    input.sample_ahead(byte_limit, rows)
}

pub(super) fn with_spread(rewrite: Decision, spread: &Spread) -> Decision {
    rewrite.count("est_rows", spread.rows as usize).count("est_groups", spread.groups as usize)
}
