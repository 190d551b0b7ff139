//! A field of a NULL struct is whatever value lies beneath it, as after `nullif` or past the end of a
//! list. Here it is NULL.

use datafusion::arrow::array::StructArray;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::{
    Expr as LogicalExpr, ScalarFunctionImplementation, Volatility, create_udf, when,
};
use datafusion::physical_expr::ScalarFunctionExpr;

use super::logical::Scope;
use super::walk::with_row_expressions;
use crate::plan::prelude::*;

const MASKED: &str = "with_null_fields";
/// Functions are compared by address, and a join may rely on two reads of a field being equal.
static MASK: LazyLock<ScalarFunctionImplementation> = LazyLock::new(|| {
    Arc::new(|values| Ok(with_null_fields(&ColumnarValue::values_to_arrays(values)?[0])?.into()))
});

/// For a projection or a filter, where DataFusion reads the fields of columns.
pub(super) fn in_rows(node: &Plan) -> Result<Option<Plan>> {
    with_row_expressions(node, |expr, schema| {
        Arc::clone(expr).transform_up(|it| masked(it, schema))
    })
}

/// Other operators read only the fields of what they compute themselves.
pub(super) fn elsewhere(expr: &LogicalExpr, scope: &Scope) -> Result<Option<LogicalExpr>> {
    use LogicalPlan::{Aggregate, Join, Sort, Window};
    let (Aggregate(_) | Join(_) | Sort(_) | Window(_), LogicalExpr::ScalarFunction(call)) =
        (scope.node, expr)
    else {
        return Ok(None);
    };
    let Some((value, path)) =
        call.args.split_first().filter(|_| call.func.inner().is::<GetFieldFunc>())
    else {
        return Ok(None);
    };
    let is_computed = matches!(value, LogicalExpr::ScalarFunction(it) if it.func != call.func);
    if !is_computed
        || value.is_volatile()
        || !matches!(scope.type_of(value), Some(DataType::Struct(_)))
    {
        return Ok(None);
    }
    // A CASE builds its NULLs anew.
    let value = when(value.clone().is_not_null(), value.clone()).end()?;
    Ok(Some(call.func.call([&[value], path].concat())))
}

fn as_field_read(expr: &Expr) -> Option<&ScalarFunctionExpr> {
    let read = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?;
    let value = read.args().first()?.downcast_ref::<ScalarFunctionExpr>();
    value.is_none_or(|it| it.name() != MASKED).then_some(read)
}

fn masked(expr: Expr, schema: &Schema) -> Result<Transformed<Expr>> {
    let Some(read) = as_field_read(&expr) else { return Ok(Transformed::no(expr)) };
    let mut arguments = read.args().to_vec();
    let field = arguments[0].return_field(schema)?;
    let own = field.data_type().clone();
    let mask =
        Arc::new(create_udf(MASKED, vec![own.clone()], own, Volatility::Immutable, MASK.clone()));
    let config = Arc::new(read.config_options().clone());
    arguments[0] = Arc::new(ScalarFunctionExpr::new(
        MASKED,
        mask,
        vec![Arc::clone(&arguments[0])],
        field,
        config,
    ));
    expr.with_new_children(arguments).map(Transformed::yes)
}

fn with_null_fields(values: &ArrayRef) -> Result<ArrayRef> {
    let Some(own) = values.as_struct_opt().filter(|it| it.num_columns() > 0) else {
        return Ok(Arc::clone(values));
    };
    let masked = own.columns().iter().map(|field| match field.data_type() {
        // These have no NULLs of their own.
        DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..) => Ok(Arc::clone(field)),
        _ if own.null_count() == 0 => with_null_fields(field),
        _ => with_null_fields(&nullif(field, &is_null(own)?)?),
    });
    Ok(Arc::new(StructArray::try_new(
        own.fields().clone(),
        masked.collect::<Result<_>>()?,
        own.nulls().cloned(),
    )?))
}
