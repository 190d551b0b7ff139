//! The names that most rules use.

pub(super) use datafusion::physical_expr::expressions::lit;

pub(super) use crate::config::AdaptiveOptions;
pub(super) use crate::memory::shares;
pub(super) use crate::operators::StageReadExec;
pub(super) use crate::plan::prelude::*;
pub(super) use crate::plan::scan::Scan;
pub(super) use crate::report::{Decision, DecisionKind, Objection, Quantity, Role, Subject};
pub(super) use crate::rules::estimator::estimate;
pub(super) use crate::rules::peek::is_plain_key;
pub(super) use crate::rules::rule::{Outcome, Rule, Site};
pub(super) use crate::rules::subplan::Subplan;
pub(super) use crate::rules::{Demand, PlanningContext};
pub(super) use crate::safety::{can_fail, is_movable};
pub(super) use crate::stage::Stage;
pub(super) use crate::stats::estimate::{Certainty, ColumnEstimate, Estimate};
pub(super) use crate::stats::{Sample, Size};
