//! A sorted Parquet file names its sort keys by their places among the leaf columns. DataFusion gives
//! their places among the top-level ones, so after a struct the file names another column as sorted.

use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::file_format::write::get_writer_schema;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::file::metadata::SortingColumn;

use crate::plan::prelude::*;

pub(super) fn by_leaf(node: &Plan) -> Result<Option<Plan>> {
    let has_nested = |exec: &&DataSinkExec| {
        exec.sink().schema().fields().iter().any(|it| it.data_type().is_nested())
    };
    bare(node).filter(has_nested).map_or(Ok(None), naming_its_order)
}

/// `None` unless it writes sorted Parquet.
pub(super) fn naming_its_order(exec: &DataSinkExec) -> Result<Option<Plan>> {
    let sink = exec.sink().downcast_ref::<ParquetSink>();
    let Some((sink, order)) = sink.zip(exec.sort_order().clone()) else { return Ok(None) };
    let (given, written) = (sink.config().output_schema(), get_writer_schema(sink.config()));
    let leaves = ArrowSchemaConverter::new().convert(&written)?;
    let name_of = |key: &PhysicalSortExpr| Some(given.fields().get(as_column(&key.expr)?)?.name());
    let keys = LexOrdering::from(order.clone());
    // A partition's column is not in its files, and is the same for all their rows.
    let keys =
        keys.iter().filter(|key| name_of(key).is_none_or(|name| written.index_of(name).is_ok()));
    let columns: Vec<_> = keys
        .map_while(|key| {
            let name = name_of(key)?.as_str();
            let leaf = leaves.columns().iter().position(|it| it.path().parts() == [name])?;
            let (descending, nulls_first) = (key.options.descending, key.options.nulls_first);
            Some(SortingColumn { column_idx: leaf.try_into().ok()?, descending, nulls_first })
        })
        .collect();
    let mended = ParquetSink::new(sink.config().clone(), sink.parquet_options().clone())
        .with_sorting_columns(Some(columns).filter(|it| !it.is_empty()));
    Ok(Some(Arc::new(DataSinkExec::new(Arc::clone(exec.input()), Arc::new(mended), Some(order)))))
}
