//! Makes a batch hold only its own rows, so that its size is true and it pins nothing else.

use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::arrow::array::{GenericByteViewArray, StructArray, make_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::ByteViewType;

use crate::plan::prelude::*;

/// Waste under this many bytes is cheaper to keep than to copy away.
const SLACK: usize = 256;

pub(crate) fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, columns, rows) = batch.into_parts();
    let columns = columns.iter().map(compact_array).collect::<Result<_>>()?;
    batch_of(&schema, columns, rows)
}

/// The bytes that the batch's own rows take, whatever larger buffers they lie in.
pub(crate) fn data_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| used_bytes(column)).sum()
}

/// Like [`data_size`] without the long strings of views, which take a pass over the rows to count.
pub(crate) fn fixed_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| slice_bytes(column)).sum()
}

fn slice_bytes(array: &dyn Array) -> usize {
    array.to_data().get_slice_memory_size().unwrap_or(0)
}

fn used_bytes(array: &dyn Array) -> usize {
    let fixed = slice_bytes(array);
    match array.data_type() {
        DataType::Utf8View => fixed + view_bytes(array.as_string_view()),
        DataType::BinaryView => fixed + view_bytes(array.as_binary_view()),
        _ => fixed,
    }
}

/// Many views may point at the same bytes.
fn view_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    match array.data_buffers().iter().map(|buffer| buffer.capacity()).sum() {
        0 => 0,
        held => array.total_buffer_bytes_used().min(held),
    }
}

fn compact_array(array: &ArrayRef) -> Result<ArrayRef> {
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        return compact_children(&copy(&garbage_collect_any_dictionary(dictionary)?)?);
    }
    // The slice size of a list counts all of its child, so waste there cannot be seen.
    if array.data_type().is_nested() {
        return compact_children(&copy(array)?);
    }
    let used = used_bytes(array);
    if array.get_buffer_memory_size() <= used + used / 4 + SLACK {
        return Ok(Arc::clone(array));
    }
    match array.data_type() {
        DataType::Utf8View => copy(&array.as_string_view().gc()),
        DataType::BinaryView => copy(&array.as_binary_view().gc()),
        _ => copy(array),
    }
}

fn copy(array: &dyn Array) -> Result<ArrayRef> {
    Ok(take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?)
}

/// A copy shares the string views' bytes and the dictionaries that lie inside it.
fn compact_children(array: &ArrayRef) -> Result<ArrayRef> {
    if let Some(parent) = array.as_struct_opt() {
        let (fields, children, nulls) = parent.clone().into_parts();
        let children = children.iter().map(compact_array).collect::<Result<_>>()?;
        return Ok(Arc::new(StructArray::try_new_with_length(
            fields,
            children,
            nulls,
            array.len(),
        )?));
    }
    let data = array.to_data();
    let children = data
        .child_data()
        .iter()
        .map(|child| Ok(compact_array(&make_array(child.clone()))?.to_data()))
        .collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{DictionaryArray, Int64Array, ListArray, StringViewArray};
    use datafusion::arrow::buffer::OffsetBuffer;
    use datafusion::arrow::datatypes::{Field, Int32Type, Schema};
    use datafusion::common::utils::memory::get_record_batch_memory_size;

    use super::*;

    #[test]
    fn a_list_may_name_its_items_otherwise_than_the_schema_does() {
        let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]);
        let declared = Field::new_list("a", Field::new("element", DataType::Int32, true), true);
        let batch =
            batch_of(&Arc::new(Schema::new(vec![declared])), vec![Arc::new(list)], 1).unwrap();
        assert_eq!(compact(batch.clone()).unwrap(), batch);
    }

    #[test]
    fn a_small_slice_of_a_large_array_is_counted_and_held_at_its_own_size() {
        let texts: Vec<_> = (0..50_000).map(|i| format!("a text too long to inline {i}")).collect();
        let views: ArrayRef = Arc::new(StringViewArray::from_iter_values(&texts));
        let item = Arc::new(Field::new_list_field(DataType::Utf8View, false));
        let offsets = OffsetBuffer::from_lengths(vec![1; texts.len()]);
        let arrays: [ArrayRef; 4] = [
            Arc::new(Int64Array::from_iter_values(0..50_000)),
            Arc::clone(&views),
            Arc::new(texts.iter().map(String::as_str).collect::<DictionaryArray<Int32Type>>()),
            Arc::new(ListArray::new(item, offsets, views, None)),
        ];
        for array in arrays {
            let slice = RecordBatch::try_from_iter([("a", array.slice(700, 100))]).unwrap();
            let compacted = compact(slice.clone()).unwrap();
            assert_eq!(compacted, slice);
            let held = get_record_batch_memory_size(&compacted);
            assert!((800..8000).contains(&held), "{}: {held}", array.data_type());
        }
    }
}
