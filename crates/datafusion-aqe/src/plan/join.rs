//! One description for DataFusion's four join operators.

use datafusion::arrow::compute::SortOptions;
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};

use super::expr::over_kept;
use super::{is_wrapper, select};
use crate::plan::prelude::*;
use crate::report::{Role, Subject};

/// A pair of columns that a join compares, by position in each input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct JoinKey {
    pub left: usize,
    pub right: usize,
}

impl JoinKey {
    pub fn on(self, side: JoinSide) -> usize {
        if side == JoinSide::Left { self.left } else { self.right }
    }
}

/// The operator that runs a join with keys. One without keys is a cross or nested-loop join.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinMethod {
    Broadcast,
    PartitionedHash,
    SortMerge,
}

/// What a join computes, apart from its inputs.
#[derive(Debug, Clone)]
pub(crate) struct JoinSpec {
    pub kind: JoinType,
    pub keys: Vec<JoinKey>,
    pub filter: Option<JoinFilter>,
    pub null_equality: NullEquality,
    /// `NOT IN`: a NULL on the right removes every row.
    pub null_aware: bool,
}

/// A join found in a plan.
pub(crate) struct JoinNode<'a> {
    pub spec: JoinSpec,
    pub left: &'a Plan,
    pub right: &'a Plan,
}

impl<'a> JoinNode<'a> {
    /// `plan` as a join, if it is one that we can take apart and build again.
    pub fn of(plan: &'a Plan) -> Option<Self> {
        let [left, right] = plan.children()[..] else { return None };
        if is_wrapper(plan) {
            return None;
        }
        let mut spec = JoinSpec::new(JoinType::Inner, Vec::new());
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            // The rules know what a NULL means only for NOT IN.
            let is_not_in = *join.join_type() == JoinType::LeftAnti && join.on().len() == 1;
            if join.contains_projection() || join.fetch().is_some() || join.null_aware && !is_not_in
            {
                return None;
            }
            spec = JoinSpec::new(*join.join_type(), column_keys(join.on())?);
            spec.filter = join.filter().cloned();
            spec.null_equality = join.null_equality();
            spec.null_aware = join.null_aware;
        } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
            if inputs_are_sorted_for(plan) {
                return None;
            }
            spec = JoinSpec::new(join.join_type(), column_keys(join.on())?);
            spec.filter = join.filter().clone();
            spec.null_equality = join.null_equality();
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            if join.contains_projection() {
                return None;
            }
            spec.kind = *join.join_type();
            spec.filter = join.filter().cloned();
        } else if !plan.is::<CrossJoinExec>() {
            return None;
        }
        Some(Self { spec, left, right })
    }

    /// Where each output column comes from. A mark has side `None`.
    pub fn output(&self) -> Vec<ColumnIndex> {
        build_join_schema(&self.left.schema(), &self.right.schema(), &self.spec.kind).1
    }
}

/// A filter for `condition`, which is over the columns of `filter`, with only those that it reads.
pub(crate) fn narrowed(condition: &Expr, filter: &JoinFilter) -> Result<JoinFilter> {
    let read = columns_of(condition);
    let schema = filter.schema().project(&read)?;
    let moved = over_kept(condition, &read, &schema)?;
    let sources = read.iter().filter_map(|&at| filter.column_indices().get(at).cloned());
    Ok(JoinFilter::new(moved, sources.collect(), Arc::new(schema)))
}

/// Whether it is any join, raw or finished.
pub(crate) fn is_join(plan: &Plan) -> bool {
    plan.name().ends_with("JoinExec")
}

/// A merge of sorted inputs holds nothing, so no other method can beat it.
fn inputs_are_sorted_for(join: &Plan) -> bool {
    join.children().into_iter().zip(join.required_input_ordering()).all(|(input, required)| {
        required.is_some_and(|required| {
            let sorted =
                input.equivalence_properties().ordering_satisfy_requirement(required.into_single());
            input.output_ordering().is_some() && sorted.unwrap_or(false)
        })
    })
}

fn column_keys(on: &[(Expr, Expr)]) -> Option<Vec<JoinKey>> {
    on.iter().map(|(l, r)| Some(JoinKey { left: as_column(l)?, right: as_column(r)? })).collect()
}

impl JoinSpec {
    pub fn new(kind: JoinType, keys: Vec<JoinKey>) -> Self {
        Self {
            kind,
            keys,
            filter: None,
            null_equality: NullEquality::NullEqualsNothing,
            null_aware: false,
        }
    }

    /// The same join for exchanged inputs. If it emits both sides, they are exchanged too.
    pub fn swapped(&self) -> Self {
        Self {
            kind: self.kind.swap(),
            keys: self.keys.iter().map(|k| JoinKey { left: k.right, right: k.left }).collect(),
            filter: self.filter.as_ref().map(JoinFilter::swap),
            ..*self
        }
    }

    pub fn key_columns(&self, side: JoinSide) -> Vec<usize> {
        self.keys.iter().map(|key| key.on(side)).collect()
    }

    /// Whether a row with a NULL key has no bearing on any other row.
    pub fn ignores_nulls(&self) -> bool {
        self.null_equality == NullEquality::NullEqualsNothing && !self.null_aware
    }

    pub fn emits_both_sides(&self) -> bool {
        matches!(self.kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
    }

    /// Whether joining pieces of `side`, each with all of the other side, gives the same rows.
    pub fn can_cut(&self, side: JoinSide) -> bool {
        use JoinType::*;
        match self.kind {
            Inner => true,
            Full => false,
            Left | LeftSemi | LeftAnti | LeftMark => side == JoinSide::Left,
            Right | RightSemi | RightAnti | RightMark => side == JoinSide::Right,
        }
    }

    /// Such as `Inner join on a = b`.
    pub fn describe(&self, left: &Schema, right: &Schema) -> Subject {
        let keys =
            self.keys.iter().map(|k| [left.field(k.left).name(), right.field(k.right).name()]);
        let text = match keys.clone().map(|[left, right]| format!("{left} = {right}")).join(" and ")
        {
            keys if keys.is_empty() => format!("{} join without keys", self.kind),
            keys => format!("{} join on {keys}", self.kind),
        };
        let tested = self.filter.iter().flat_map(|it| it.schema().fields()).map(|it| it.name());
        Subject::new(Role::Join, text).columns(keys.flatten().chain(tested))
    }

    /// The operator. `left` is the side that is hashed or held.
    pub fn build(&self, method: JoinMethod, left: Plan, right: Plan) -> Result<Plan> {
        let filter = self.filter.clone();
        if self.keys.is_empty() {
            return Ok(if self.kind == JoinType::Inner && filter.is_none() {
                Arc::new(CrossJoinExec::new(left, right))
            } else {
                Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &self.kind, None)?)
            });
        }
        let column = |input: &Plan, index| column(&input.schema(), index);
        let on =
            self.keys.iter().map(|k| (column(&left, k.left), column(&right, k.right))).collect();
        let mode = match method {
            JoinMethod::Broadcast => PartitionMode::CollectLeft,
            JoinMethod::PartitionedHash => PartitionMode::Partitioned,
            JoinMethod::SortMerge => {
                let order = vec![SortOptions::default(); self.keys.len()];
                let (kind, nulls) = (self.kind, self.null_equality);
                let join = SortMergeJoinExec::try_new(left, right, on, filter, kind, order, nulls)?;
                return Ok(Arc::new(join));
            }
        };
        HashJoinExecBuilder::new(left, right, on, self.kind)
            .with_filter(filter)
            .with_partition_mode(mode)
            .with_null_equality(self.null_equality)
            .with_null_aware(self.null_aware)
            .build_exec()
    }

    /// Like [`Self::build`], with the same columns, but hashing `hashed`.
    pub fn build_hashing(
        &self,
        hashed: JoinSide,
        method: JoinMethod,
        left: Plan,
        right: Plan,
    ) -> Result<Plan> {
        if hashed == JoinSide::Left {
            return self.build(method, left, right);
        }
        let right_width = right.schema().fields().len();
        let join = self.swapped().build(method, right, left)?;
        if !self.emits_both_sides() {
            return Ok(join);
        }
        let order = (right_width..join.schema().fields().len()).chain(0..right_width).collect_vec();
        select(join, &order)
    }
}
