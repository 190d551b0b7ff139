//! Reads a join's condition as lookups: what an index of one side can find for a row of the other.
//!
//! Every pair that passes the condition is found by at least one lookup. Others may be found too.

use datafusion::physical_expr::expressions::{CaseExpr, Column, case};

use crate::plan::prelude::*;

/// Each branch of an OR takes an index of its own.
const MOST_BRANCHES: usize = 8;

/// `left op right`, with each expression over its own input of the join.
#[derive(Debug, Clone)]
pub(crate) struct Comparison {
    pub left: Expr,
    pub op: Operator,
    pub right: Expr,
    pub data_type: DataType,
    /// The part of the condition that says this.
    pub written: Expr,
}

/// The pairs that pass all of its parts.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lookup {
    pub keys: Vec<Comparison>,
    /// At most two inequalities. The index is sorted by the first.
    pub bounds: Vec<Comparison>,
    pub left_tests: Vec<Expr>,
    pub right_tests: Vec<Expr>,
}

impl Comparison {
    pub fn of(part: &Expr, filter: &JoinFilter) -> Option<Self> {
        let own = part.downcast_ref::<BinaryExpr>()?;
        let (left, op, right) = match [own.left(), own.right()].map(|e| only_side(e, filter)) {
            [Some(JoinSide::Left), Some(JoinSide::Right)] => (own.left(), *own.op(), own.right()),
            [Some(JoinSide::Right), Some(JoinSide::Left)] => {
                (own.right(), own.op().swap()?, own.left())
            }
            _ => return None,
        };
        let data_type = left.data_type(filter.schema()).ok()?;
        (data_type == right.data_type(filter.schema()).ok()?).then_some(Self {
            left: over_input(left, filter)?,
            op,
            right: over_input(right, filter)?,
            data_type,
            written: Arc::clone(part),
        })
    }

    /// Whether it holds the left side's value down.
    pub fn is_upper_bound(&self) -> bool {
        matches!(self.op, Operator::Lt | Operator::LtEq)
    }

    pub fn is_strict(&self) -> bool {
        matches!(self.op, Operator::Lt | Operator::Gt)
    }

    pub fn is_inequality(&self) -> bool {
        matches!(self.op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
    }

    /// Whether an index can group rows by it.
    pub fn is_key(&self) -> bool {
        let is_plain = |t: &DataType| is_flat(t) && *t != DataType::Null;
        match (self.op, &self.data_type) {
            (Operator::Eq, DataType::Dictionary(_, values)) => is_exact(values),
            (Operator::Eq | Operator::IsNotDistinctFrom, other) => is_plain(other),
            _ => false,
        }
    }

    fn is_bound(&self) -> bool {
        let is_rounded =
            matches!(self.data_type, DataType::Decimal128(..) | DataType::Decimal256(..));
        self.is_inequality() && (has_exact_rank(&self.data_type) || is_rounded)
    }
}

/// Whether 64 bits tell all its values apart, in their order.
pub(crate) fn has_exact_rank(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_integer()
        || matches!(data_type, Float32 | Float64 | Decimal32(..) | Decimal64(..))
        || matches!(
            data_type,
            Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_)
        )
}

impl Lookup {
    /// One lookup, or one for each branch of an OR. Only equalities that pass `may_be_key` are used.
    pub fn all_of(filter: &JoinFilter, may_be_key: &dyn Fn(&Comparison) -> bool) -> Vec<Self> {
        let parts = implied_by(filter.expression());
        let whole = Self::of(&parts, filter, may_be_key);
        let branches_of = |part: &&Expr| {
            let branches = alternatives(part).into_iter().unique().collect_vec();
            let own = |branch: &&Expr| Self::of(&implied_by(branch), filter, may_be_key);
            let own = branches.iter().map(own).collect_vec();
            let is_useful = (2..=MOST_BRANCHES).contains(&branches.len())
                && own.iter().any(Self::is_narrow)
                && own.iter().all(|lookup| lookup.is_narrow() || lookup.has_tests());
            let with_the_rest = |branch: &&Expr| {
                Self::of(&[implied_by(branch), parts.clone()].concat(), filter, may_be_key)
            };
            is_useful.then(|| branches.iter().map(with_the_rest).collect())
        };
        // Keys narrow a search more than a range does.
        let has_keys = |branches: &Vec<Self>| branches.iter().any(|b| !b.keys.is_empty());
        let is_better = |branches: &Vec<Self>| {
            whole.keys.is_empty() && has_keys(branches) || !whole.is_narrow()
        };
        parts.iter().filter_map(branches_of).find(is_better).unwrap_or_else(|| vec![whole])
    }

    fn of(parts: &[&Expr], filter: &JoinFilter, may_be_key: &dyn Fn(&Comparison) -> bool) -> Self {
        let comparisons = || parts.iter().filter_map(|part| Comparison::of(part, filter));
        let tests = |side| {
            let own = parts.iter().filter(|part| only_side(part, filter) == Some(side));
            own.filter_map(|part| over_input(part, filter)).collect()
        };
        Self {
            keys: comparisons().filter(|it| it.is_key() && may_be_key(it)).collect(),
            bounds: best_two(comparisons().filter(Comparison::is_bound).collect()),
            left_tests: tests(JoinSide::Left),
            right_tests: tests(JoinSide::Right),
        }
    }

    /// Whether a row is likely to find few partners by it.
    pub fn is_narrow(&self) -> bool {
        !self.keys.is_empty() || self.bounds.len() == 2
    }

    pub fn compares_sides(&self) -> bool {
        !self.keys.is_empty() || !self.bounds.is_empty()
    }

    fn has_tests(&self) -> bool {
        !self.left_tests.is_empty() || !self.right_tests.is_empty()
    }
}

/// The two ends of one range, if there are such.
fn best_two(bounds: Vec<Comparison>) -> Vec<Comparison> {
    let merit = |[a, b]: &[&Comparison; 2]| {
        let is_opposite = a.is_upper_bound() != b.is_upper_bound();
        std::cmp::Reverse((is_opposite, a.left.eq(&b.left) || a.right.eq(&b.right)))
    };
    let best = bounds.iter().array_combinations().min_by_key(merit);
    best.map_or_else(|| bounds.clone(), |pair| pair.into_iter().cloned().collect())
}

/// The one input that `expr` reads.
pub(crate) fn only_side(expr: &Expr, filter: &JoinFilter) -> Option<JoinSide> {
    let sides = columns_of(expr).into_iter().map(|at| filter.column_indices().get(at));
    sides.map(|from| Some(from?.side)).all_equal_value().ok()?
}

pub(crate) fn over_input(expr: &Expr, filter: &JoinFilter) -> Option<Expr> {
    let source = |at: usize| -> Option<Expr> {
        let (field, from) = (filter.schema().fields().get(at)?, filter.column_indices().get(at)?);
        Some(Arc::new(Column::new(field.name(), from.index)))
    };
    substitute(expr, source).ok()
}

/// A CASE with one WHEN, as the rules write to keep an expression behind its guard.
struct Guarded<'a> {
    when: &'a Expr,
    then: &'a Expr,
    otherwise: Option<&'a Expr>,
}

fn as_guarded(expr: &Expr) -> Option<Guarded<'_>> {
    let own = expr.downcast_ref::<CaseExpr>().filter(|own| own.expr().is_none())?;
    let [(when, then)] = own.when_then_expr() else { return None };
    Some(Guarded { when, then, otherwise: own.else_expr() })
}

fn is_constant(expr: &Expr, value: bool) -> bool {
    expr.downcast_ref::<Literal>().map(Literal::value) == Some(&ScalarValue::Boolean(Some(value)))
}

fn operands(expr: &Expr, op: Operator) -> Option<[&Expr; 2]> {
    expr.downcast_ref::<BinaryExpr>().filter(|own| *own.op() == op).map(|e| [e.left(), e.right()])
}

/// Expressions that are all true wherever `condition` is.
fn implied_by(condition: &Expr) -> Vec<&Expr> {
    let parts = match as_guarded(condition) {
        Some(Guarded { when, then, otherwise: None }) => vec![when, then],
        Some(Guarded { then, otherwise: Some(rest), .. }) if is_constant(then, false) => vec![rest],
        _ => operands(condition, Operator::And).map_or_else(Vec::new, Vec::from),
    };
    if parts.is_empty() {
        vec![condition]
    } else {
        parts.into_iter().flat_map(implied_by).collect()
    }
}

/// Expressions of which one is true wherever `condition` is.
fn alternatives(condition: &Expr) -> Vec<&Expr> {
    let parts = match as_guarded(condition) {
        Some(Guarded { when, then, otherwise: Some(rest) }) if is_constant(then, true) => {
            Some([when, rest])
        }
        _ => operands(condition, Operator::Or),
    };
    parts.map_or_else(|| vec![condition], |two| two.into_iter().flat_map(alternatives).collect())
}

/// What is left to test of `condition`, on pairs for which each of `known` is true.
pub(crate) fn left_to_test(condition: &Expr, known: &[&Expr]) -> Result<Option<Expr>> {
    let (guarded, both) = (as_guarded(condition), operands(condition, Operator::And));
    let [first, second] = match (guarded, both) {
        _ if known.contains(&condition) => return Ok(None),
        (Some(Guarded { when, then, otherwise: None }), _) => [when, then],
        (_, Some(both)) => both,
        _ => return Ok(Some(Arc::clone(condition))),
    };
    Ok(match (left_to_test(first, known)?, left_to_test(second, known)?) {
        (Some(first), Some(second)) if both.is_some() => Some(binary(first, Operator::And, second)),
        (Some(first), Some(second)) => Some(case(None, vec![(first, second)], None)?),
        (first, second) => first.or(second),
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::{Field, Schema};
    use datafusion::common::DFSchema;
    use datafusion::physical_plan::joins::utils::ColumnIndex;
    use datafusion::prelude::SessionContext;

    use super::*;

    /// `a` and `b` are on the left, and `x` and `y` on the right.
    fn lookups(sql: &str) -> String {
        let fields = ["a", "b", "x", "y"].map(|name| Field::new(name, DataType::Int64, true));
        let schema = Schema::new(fields.to_vec());
        let (ctx, logical) = (SessionContext::new(), DFSchema::try_from(schema.clone()).unwrap());
        let condition = ctx.parse_sql_expr(sql, &logical).unwrap();
        let condition = ctx.create_physical_expr(condition, &logical).unwrap();
        let sides = [JoinSide::Left, JoinSide::Right].into_iter().cartesian_product(0..2);
        let sources = sides.map(|(side, index)| ColumnIndex { side, index }).collect();
        let describe = |lookup: &Lookup| {
            let parts = lookup.keys.iter().chain(&lookup.bounds);
            let parts = parts.map(|it| format!("{} {} {}", it.left, it.op, it.right));
            let tests = lookup.left_tests.iter().chain(&lookup.right_tests);
            parts.chain(tests.map(ToString::to_string)).join(", ")
        };
        let filter = JoinFilter::new(condition, sources, Arc::new(schema));
        Lookup::all_of(&filter, &|_| true).iter().map(describe).join(" | ")
    }

    #[test]
    fn the_two_ends_of_a_range_are_preferred_to_other_inequalities() {
        assert_eq!(lookups("a < y AND x BETWEEN a AND b"), "a@0 <= x@0, b@1 >= x@0");
        assert_eq!(lookups("CASE WHEN a > x THEN a < y + 1 END"), "a@0 > x@0, a@0 < y@1 + 1");
        assert_eq!(lookups("a + x < y"), "");
    }

    #[test]
    fn an_or_is_taken_apart_only_if_each_branch_narrows_the_search() {
        assert_eq!(lookups("a = x OR y = b"), "a@0 = x@0 | b@1 = y@1");
        assert_eq!(
            lookups("(a = x OR x IS NULL) AND b < y"),
            "a@0 = x@0, b@1 < y@1 | b@1 < y@1, x@0 IS NULL"
        );
        assert_eq!(lookups("a = x OR b <> y"), "");
    }
}
