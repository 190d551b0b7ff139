//! A runtime filter's keys as plain predicates, which any scan can understand.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr as LogicalExpr, lit};

use crate::operators::RuntimeFilter;
use crate::plan::prelude::*;
use crate::safety::can_fail;
use crate::stats::keys::KeyValues;

/// Holds for every row that the filter is meant to keep.
pub(crate) struct KeyBounds {
    pub column: usize,
    /// Of the column's own type.
    values: KeyValues,
    null_passes: bool,
}

impl KeyBounds {
    /// `None` unless its key is a column of `schema`, or one that is cast without loss.
    pub fn of(filter: &RuntimeFilter, schema: &Schema, most_listed: usize) -> Option<Self> {
        let [key] = &filter.keys[..] else { return None };
        let uncast = key.downcast_ref::<CastExpr>().filter(|_| !can_fail(key, schema));
        let column = as_column(uncast.map_or(key, CastExpr::expr))?;
        let own = schema.fields().get(column)?.data_type();
        if !is_exact(values_of(own)) || !is_exact(values_of(&key.data_type(schema).ok()?)) {
            return None;
        }
        let typed = |value: &ScalarValue| {
            let cast = value.cast_to(own).ok()?;
            (cast.cast_to(&value.data_type()).ok()? == *value).then_some(cast)
        };
        let list = filter.set.list.as_ref().filter(|all| (1..=most_listed).contains(&all.len()));
        let values = match (list, &filter.set.values) {
            (Some(all), _) | (_, KeyValues::OneOf(all)) => {
                KeyValues::OneOf(all.iter().map(typed).collect::<Option<_>>()?)
            }
            (_, KeyValues::Between { min, max }) => {
                KeyValues::Between { min: typed(min)?, max: typed(max)? }
            }
            (_, KeyValues::Unordered) => return None,
        };
        Some(Self { column, values, null_passes: filter.null_passes })
    }

    pub fn on(&self, name: &str) -> LogicalExpr {
        let key = || LogicalExpr::Column(Column::new_unqualified(name));
        let test = match self.values.clone() {
            KeyValues::Unordered => lit(true),
            KeyValues::Between { min, max } => key().gt_eq(lit(min)).and(key().lt_eq(lit(max))),
            KeyValues::OneOf(all) => key().in_list(all.into_iter().map(lit).collect(), false),
        };
        if self.null_passes { test.or(key().is_null()) } else { test }
    }
}
