//! How a marked join runs, read from DataFusion's optimized node.

use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};
use datafusion::physical_plan::joins::{NestedLoopJoinExec, PartitionMode};

use super::marker::IndexedExpr;
use crate::plan::aggregate::Extreme;
use crate::plan::join::narrowed;
use crate::plan::lookup::{
    Comparison, Lookup, has_exact_rank, left_to_test, only_side, over_input,
};
use crate::plan::prelude::*;

/// Its left input is held, and its right streams.
#[derive(Debug)]
pub(super) struct Method {
    pub kind: JoinType,
    pub is_keyless: bool,
    pub is_partitioned: bool,
    pub lookups: Vec<Lookup>,
    pub condition: JoinFilter,
    /// What is left of the condition where the whole of the one lookup was used.
    pub residual: Option<JoinFilter>,
    /// Whether a streamed row needs only its partner with the greatest first rank.
    pub takes_nearest: bool,
    pub columns: Vec<ColumnIndex>,
    pub schema: SchemaRef,
}

/// The lookups of a join's filter. Beside keys of its own, it uses only equalities of columns: if
/// another failed, a row would have to be tried against the rows of every key.
pub(crate) fn lookups_of(filter: &JoinFilter, is_keyless: bool) -> Vec<Lookup> {
    let is_plain = |key: &Comparison| as_column(&key.left).and(as_column(&key.right)).is_some();
    Lookup::all_of(filter, &|key| is_keyless || is_plain(key))
}

/// Sorts the one lookup by `column`, so that its search meets that extreme first, if it can.
pub(crate) fn rank_by(lookups: &mut [Lookup], column: &Expr, extreme: Extreme) -> bool {
    let [Lookup { bounds, .. }] = lookups else { return false };
    let leads_there = |bound: &Comparison| {
        as_column(&bound.left) == as_column(column)
            && bound.is_upper_bound() == (extreme == Extreme::Max)
            && has_exact_rank(&bound.data_type)
            && is_exact(&bound.data_type)
    };
    bounds.iter().position(leads_there).map(|at| bounds.swap(0, at)).is_some()
}

impl Method {
    /// `None` if `node` is not a marked join.
    pub fn of(node: &Plan) -> Result<Option<Self>> {
        let hash = node.downcast_ref::<HashJoinExec>();
        let (kind, filter, projection) = match (hash, node.downcast_ref::<NestedLoopJoinExec>()) {
            (Some(join), _) => (*join.join_type(), join.filter(), &join.projection),
            (_, Some(join)) => (*join.join_type(), join.filter(), join.projection()),
            _ => return Ok(None),
        };
        let marker = filter.and_then(|filter| filter.expression().downcast_ref::<IndexedExpr>());
        let (Some(filter), Some(marker), [left, right]) = (filter, marker, &node.children()[..])
        else {
            return Ok(None);
        };
        let is_keyless = marker.plan.is_keyless;
        let condition = narrowed(marker.condition(), filter)?;
        let mut lookups = lookups_of(&condition, is_keyless);
        let ranked =
            marker.ranked_column().filter(|c| only_side(c, filter) == Some(JoinSide::Left));
        let ranked = ranked.and_then(|column| over_input(column, filter)).zip(marker.plan.only);
        let takes_nearest = matches!(kind, JoinType::Inner | JoinType::Right)
            && ranked.is_some_and(|(column, extreme)| rank_by(&mut lookups, &column, extreme));

        let residual = match &lookups[..] {
            [only] => {
                let exact = only.bounds.iter().filter(|bound| has_exact_rank(&bound.data_type));
                let known = only.keys.iter().chain(exact).map(|part| &part.written).collect_vec();
                left_to_test(condition.expression(), &known)?
            }
            _ => Some(Arc::clone(condition.expression())),
        };
        if let Some(join) = hash.filter(|_| !is_keyless) {
            let keys = keys_of(join)?;
            lookups.iter_mut().for_each(|lookup| lookup.keys.extend(keys.iter().cloned()));
        }
        let all = build_join_schema(&left.schema(), &right.schema(), &kind).1;
        Ok(Some(Self {
            kind,
            is_keyless,
            is_partitioned: hash.is_some_and(|j| *j.partition_mode() == PartitionMode::Partitioned),
            lookups,
            residual: residual.map(|rest| narrowed(&rest, &condition)).transpose()?,
            condition,
            takes_nearest,
            columns: match projection {
                Some(kept) => kept.iter().filter_map(|&at| all.get(at).cloned()).collect(),
                None => all,
            },
            schema: node.schema(),
        }))
    }

    pub fn gives_held_rows_last(&self) -> bool {
        use JoinType::*;
        matches!(self.kind, Left | Full | LeftSemi | LeftAnti | LeftMark)
    }
}

fn keys_of(join: &HashJoinExec) -> Result<Vec<Comparison>> {
    let op = match join.null_equality() {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let key = |(left, right): &(Expr, Expr)| {
        // The index would leave out a key that fails, and nothing else tests it.
        if as_column(left).and(as_column(right)).is_none() {
            return internal_err!("an indexed join's keys must be columns");
        }
        let (left, right) = (Arc::clone(left), Arc::clone(right));
        let data_type = left.data_type(&join.left().schema())?;
        Ok(Comparison { left, op, right, data_type, written: lit(true) })
    };
    join.on().iter().map(key).collect()
}
