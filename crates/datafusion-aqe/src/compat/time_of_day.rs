//! DataFusion takes every cast between temporal types to keep the order, even that of a timestamp to
//! its time of day.

use datafusion::arrow::datatypes::DataType::{Time32, Time64};

use crate::plan::prelude::*;

pub(super) fn is_read_by(expr: &Expr) -> bool {
    let is_cast = |part: &Expr| {
        part.downcast_ref::<CastExpr>()
            .is_some_and(|it| matches!(it.cast_type(), Time32(_) | Time64(_)))
    };
    expr.exists(|part| Ok(is_cast(part))).unwrap_or(true)
}
