//! A partitioned write puts a NULL into the folder of whatever value lies beneath it, often `0` or the
//! empty string (apache/datafusion#24951). Here it gets the folder that every reader takes for NULL.

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{cast, is_null};
use object_store::path::Path;

use crate::plan::prelude::*;

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// DataFusion refuses that name as a value, so it is given this one, which no table holds.
static STAND_IN: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());

/// The path that is meant by one that DataFusion made from [`named`] rows.
pub(crate) fn true_path(path: &Path) -> Path {
    Path::parse(path.as_ref().replace(&*STAND_IN, NULL_FOLDER)).unwrap_or_else(|_| path.clone())
}

fn has_null(batch: &RecordBatch, key: &str) -> bool {
    batch.column_by_name(key).is_some_and(|column| column.logical_null_count() > 0)
}

/// `batch` with text in place of each key that has a NULL. DataFusion names folders batch by batch.
pub(crate) fn named<'a>(
    batch: RecordBatch,
    keys: impl Iterator<Item = &'a String>,
) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
    for key in keys.filter(|key| has_null(&batch, key)) {
        let at = batch.schema().index_of(key)?;
        let text = cast(&columns[at], &DataType::Utf8)?;
        columns[at] = zip(&is_null(&text)?, &StringArray::new_scalar(&*STAND_IN), &text)?;
        fields[at] = Arc::new(Field::new(key, DataType::Utf8, false));
    }
    let schema = Schema::new_with_metadata(fields, batch.schema().metadata().clone());
    Ok(RecordBatch::try_new(Arc::new(schema), columns)?)
}

/// For a sink that divides the rows itself. Text would spoil files that hold the keys too.
pub(crate) fn named_in(
    rows: SendableRecordBatchStream,
    keys: Vec<String>,
    may_be_text: bool,
) -> SendableRecordBatchStream {
    let schema = rows.schema();
    let renamed = rows.map(move |batch| {
        let batch = batch?;
        match keys.iter().find(|key| has_null(&batch, key)) {
            None => Ok(batch),
            Some(_) if may_be_text => named(batch, keys.iter()),
            Some(key) => exec_err!(
                "this write has no folder for a NULL in the partition column {key}. Give it a value \
                with coalesce, or write Parquet, CSV or JSON without keep_partition_by_columns"
            ),
        }
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, renamed))
}
