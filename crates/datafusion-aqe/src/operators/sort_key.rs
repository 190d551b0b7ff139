//! Sort keys as bytes that compare as the rows do.

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::row::{Row, RowConverter, Rows, SortField};

use crate::plan::prelude::*;

/// Sixteen bytes of a key. Of two keys that are equal before them, the smaller sorts earlier.
pub(super) type Prefix = u128;

pub(super) fn prefix_of(key: Row) -> Prefix {
    prefix_after(key.data(), 0)
}

pub(super) fn prefix_after(key: &[u8], skipped: usize) -> Prefix {
    let bytes = key.get(skipped..).unwrap_or_default();
    let mut padded = [0; size_of::<Prefix>()];
    match bytes.first_chunk() {
        Some(whole) => padded = *whole,
        None => padded[..bytes.len()].copy_from_slice(bytes),
    }
    Prefix::from_be_bytes(padded)
}

pub(super) struct KeyEncoder {
    order: Vec<PhysicalSortExpr>,
    converter: RowConverter,
}

impl KeyEncoder {
    pub fn try_new(order: &[PhysicalSortExpr], schema: &Schema) -> Result<Self> {
        let field = |key: &PhysicalSortExpr| {
            Ok(SortField::new_with_options(key.expr.data_type(schema)?, key.options))
        };
        let converter = RowConverter::new(order.iter().map(field).collect::<Result<_>>()?)?;
        Ok(Self { order: order.to_vec(), converter })
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        let keys = evaluate_expressions_to_arrays(self.order.iter().map(|key| &key.expr), batch)?;
        Ok(self.converter.convert_columns(&keys)?)
    }
}

/// Set for the first of `rows`, and for each whose `keys` differ from those of the row before.
pub(super) fn changes(keys: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
    let pairs = rows - 1;
    let mut differ = BooleanBuffer::new_unset(pairs);
    for key in keys {
        differ = &differ | distinct(&key.slice(0, pairs), &key.slice(1, pairs))?.values();
    }
    let mut starts = BooleanBufferBuilder::new(rows);
    starts.append(true);
    starts.append_buffer(&differ);
    Ok(starts.finish())
}
