//! `=` takes -0.0 for 0.0, but `nullif`, `CASE x WHEN`, a long `IN` list and `count(DISTINCT x)` compare
//! bits. They are given one zero, or both.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{Case, Expr, lit};

use super::logical::Scope;
use super::signed_zeros::add_zero;

/// The zero of the other sign, if it is a float's zero.
fn other_zero(value: &Expr) -> Option<Expr> {
    let float = value.as_literal().filter(|it| it.data_type().is_floating())?;
    let is_zero = f64::try_from(float.cast_to(&DataType::Float64).ok()?).ok()? == 0.0;
    float.arithmetic_negate().ok().filter(|_| is_zero).map(lit)
}

pub(super) fn with_zeros_alike(expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
    let mend = |value: &Expr| {
        let mut mended = value.clone();
        add_zero(&mut mended, scope.type_of(value)).then_some(mended)
    };
    Ok(match expr {
        Expr::InList(test) => {
            let missing =
                test.list.iter().find_map(other_zero).filter(|it| !test.list.contains(it));
            missing.map(|zero| {
                test.expr.clone().in_list([&test.list[..], &[zero]].concat(), test.negated)
            })
        }
        Expr::Case(case) if case.when_then_expr.iter().any(|(it, _)| other_zero(it).is_some()) => {
            let value = case.expr.as_deref().and_then(mend);
            value.map(|it| Expr::Case(Case { expr: Some(it.into()), ..case.clone() }))
        }
        Expr::ScalarFunction(call) if call.name() == "nullif" => match &call.args[..] {
            [value, zero] if other_zero(zero).is_some() => {
                mend(value).map(|it| call.func.call(vec![it, zero.clone()]))
            }
            _ => None,
        },
        Expr::AggregateFunction(call) if call.params.distinct && call.func.name() == "count" => {
            let value =
                call.params.args.first().filter(|_| call.params.args.len() == 1).and_then(mend);
            value.map(|value| {
                let mut call = call.clone();
                call.params.args = vec![value];
                Expr::AggregateFunction(call)
            })
        }
        _ => None,
    })
}
