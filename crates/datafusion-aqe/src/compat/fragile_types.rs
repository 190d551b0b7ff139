//! Columns that Arrow's kernels get wrong in some plans and not in others.
//!
//! - Joining batches end to end overflows a small dictionary key or run end, with an error or a
//!   panic, even if the distinct values would fit (apache/arrow-rs#10925). Each hash table, shuffle
//!   and filter does that.
//! - Padding a run-end or union column for an outer join gives another row's value, not NULL (#10908).
//!
//! Whether a query meets these depends on each batch that its plan makes, so only DataFusion's own
//! plan is sure to succeed where stock does. Most such columns are [widened](super::widened_types) first.

use crate::operators::only_retypes;
use crate::plan::expr::any_expression;
use crate::plan::prelude::*;

/// Whether such a column goes further than a filter directly above its source.
pub(crate) fn are_carried_by(plan: &Plan) -> bool {
    let is_source = |node: &Plan| node.children().is_empty();
    nodes(plan).any(|node| {
        node.children().into_iter().any(|input| {
            let schema = input.schema();
            let is_fragile_at = |at| schema.fields().get(at).is_some_and(|f: &_| is_fragile(f));
            if node.is::<ProjectionExec>() {
                any_expression(node, |expr| columns_of(expr).into_iter().any(is_fragile_at))
            } else {
                !(as_plain_filter(node).is_some() && is_source(input) || only_retypes(node))
                    && (0..schema.fields().len()).any(is_fragile_at)
            }
        })
    }) || !only_retypes(plan) && plan.schema().fields().iter().any(is_fragile)
}

pub(crate) fn is_fragile(field: &datafusion::arrow::datatypes::FieldRef) -> bool {
    is_fragile_type(field.data_type())
}

pub(super) fn is_fragile_type(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        RunEndEncoded(..) | Union(..) => true,
        Dictionary(key, values) => {
            // Dictionaries of any other values are appended to each other, repeats and all.
            let is_merged = values.is_primitive()
                || matches!(**values, Utf8 | LargeUtf8 | Binary | LargeBinary);
            match key.primitive_width() {
                Some(1) => true,
                Some(2) => !is_merged,
                _ => is_fragile_type(values),
            }
        }
        Struct(fields) => fields.iter().any(is_fragile),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => is_fragile(item),
        FixedSizeList(item, _) | Map(item, _) => is_fragile(item),
        other => !is_flat(other),
    }
}
