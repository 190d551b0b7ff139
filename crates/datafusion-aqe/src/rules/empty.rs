//! Removes work that an empty input makes pointless.
//!
//! Most operators give no rows from none. A join that preserves its other side gives those rows,
//! unmatched.
//!
//! ```text
//! a JOIN empty   =>   empty            a LEFT JOIN empty   =>   a, with NULLs
//! ```

use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::limit::LocalLimitExec;

use crate::operators::is_passthrough;
use crate::rules::prelude::*;

pub(super) struct EmptyInput {
    /// Of a union.
    branches: Option<usize>,
}

#[async_trait]
impl Rule for EmptyInput {
    fn find(node: &Plan, _: &Site) -> Option<Self> {
        let count = node.children().into_iter().filter(|input| is_nothing(input)).count();
        let branches = node.is::<UnionExec>().then_some(count);
        (count > 0 && (branches.is_some() || passes_on_nothing(node))).then_some(Self { branches })
    }

    fn may_gain(_: &Plan, _: &Site) -> bool {
        false
    }

    fn decision(&self) -> Option<Decision> {
        Some(decision("branches of a union").count("branches", self.branches?))
    }

    async fn apply(self: Box<Self>, node: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        let inputs = node.children().into_iter().cloned().collect();
        Ok(Outcome::rewritten(union_of_rest(node.schema(), inputs)?).settled())
    }
}

pub(crate) fn nothing(schema: SchemaRef) -> Plan {
    Arc::new(EmptyExec::new(schema))
}

pub(crate) fn is_nothing(plan: &Plan) -> bool {
    plan.is::<EmptyExec>()
}

pub(crate) fn decision(subject: impl ToString) -> Decision {
    Decision::new(DecisionKind::Empty, Subject::new(Role::Empty, subject.to_string()))
        .count("input_rows", 0)
}

/// Whether the operator gives no rows when it gets none. An ungrouped aggregate gives one, and so
/// does an empty grouping set.
fn passes_on_nothing(plan: &Plan) -> bool {
    let grouped =
        |a: &AggregateExec| !a.group_expr().is_empty() && !a.group_expr().has_grouping_set();
    plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<SortExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>()
        || is_passthrough(plan)
        || window_exprs(plan).is_some()
        || plan.downcast_ref::<AggregateExec>().is_some_and(grouped)
}

/// A union of those `branches` that may have rows.
fn union_of_rest(schema: SchemaRef, mut branches: Vec<Plan>) -> Result<Plan> {
    branches.retain(|branch| !is_nothing(branch));
    if branches.is_empty() {
        return Ok(nothing(schema));
    }
    // A union takes its names from its first branch, which may be gone.
    renamed(UnionExec::try_new(branches)?, &schema)
}

/// Whether a join in left form has no rows if `side` has none.
pub(crate) fn empties_join(kind: JoinType, side: JoinSide) -> bool {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi};
    match side {
        JoinSide::Left => matches!(kind, Inner | Left | LeftSemi | LeftAnti | LeftMark),
        _ => matches!(kind, Inner | LeftSemi),
    }
}

/// The output of a join in left form for `rows` of `side`, none of which has a match.
pub(crate) fn unmatched(
    kind: JoinType,
    side: JoinSide,
    rows: Plan,
    other: &Schema,
) -> Result<Plan> {
    let own = rows.schema();
    let (left, right) = if side == JoinSide::Left { (&*own, other) } else { (other, &*own) };
    let (schema, sources) = build_join_schema(left, right, &kind);
    let exprs = sources.iter().zip(schema.fields()).map(|(source, field)| match source.side {
        JoinSide::None => Ok(lit(false)),
        from if from == side => Ok(column(&own, source.index)),
        _ => Ok(lit(ScalarValue::try_from(field.data_type())?)),
    });
    project_as(rows, exprs.collect::<Result<_>>()?, &schema)
}

before_and_after!(Empty, "SELECT v FROM facts JOIN dims USING (k) WHERE lo % 2 = 1");
