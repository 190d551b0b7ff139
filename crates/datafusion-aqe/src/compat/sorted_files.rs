//! DataFusion takes a Parquet file to be sorted if its first row group says so, though that holds for
//! the row group alone. It also skips each key that the table lacks, and keeps those after it. A scan
//! keeps only the order that its footers prove.

use std::cmp::Ordering;

use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_expr::expressions::Column;

use crate::plan::prelude::*;
use crate::plan::source::{as_bare_file_scan, as_parquet, cached_footer, files};

pub(super) fn with_proven_order(
    node: &Plan,
    footers: Option<&FileMetadataCache>,
) -> Result<Option<Plan>> {
    let Some(scan) = as_bare_file_scan(node) else { return Ok(None) };
    let [claimed] = &scan.output_ordering[..] else { return Ok(None) };
    let files = files(scan);
    // Otherwise the user has declared it.
    if !files.clone().all(|file| file.ordering.as_ref().is_some_and(|it| it.starts_with(claimed))) {
        return Ok(None);
    }
    let mut keys = &claimed[..];
    for file in files {
        if keys.is_empty() {
            break;
        }
        let footer =
            footers.and_then(|it| cached_footer(it, file)).or_else(|| footer_at_hand(scan, file));
        keys = &keys[..footer.map_or(0, |footer| proven_keys(keys, &footer, scan))];
    }
    if keys.len() == claimed.len() {
        return Ok(None);
    }
    let mut proven = scan.clone();
    proven.output_ordering = Vec::from_iter(LexOrdering::new(keys.to_vec()));
    proven.preserve_order = !keys.is_empty();
    Ok(Some(DataSourceExec::from_data_source(proven)))
}

/// Planning has just read it into DataFusion's cache. A rule cannot wait for one that has left.
fn footer_at_hand(scan: &FileScanConfig, file: &PartitionedFile) -> Option<Arc<ParquetMetaData>> {
    let _runtime = tokio::runtime::Handle::try_current().ok()?;
    let factory = as_parquet(scan)?.parquet_file_reader_factory()?;
    let mut reader =
        factory.create_reader(0, file.clone(), None, &ExecutionPlanMetricsSet::new()).ok()?;
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
    reader.get_metadata(Some(&options)).now_or_never()?.ok()
}

fn proven_keys(
    keys: &[PhysicalSortExpr],
    footer: &ParquetMetaData,
    scan: &FileScanConfig,
) -> usize {
    let (columns, groups) = (footer.file_metadata().schema_descr(), footer.row_groups());
    // It sorts whole files, but numbers their columns as if none were nested.
    let is_by_datafusion =
        footer.file_metadata().created_by().is_some_and(|it| it.starts_with("datafusion"));
    // For each two neighbouring row groups, whether the keys so far may tie across them.
    let mut ties = vec![!is_by_datafusion; groups.len().saturating_sub(1)];
    let mut is_proven = |(place, key): (usize, &PhysicalSortExpr)| {
        let name = key.expr.downcast_ref::<Column>()?.name();
        let stated = groups.first()?.sorting_columns()?.get(place)?;
        let leaf = usize::try_from(stated.column_idx).ok()?;
        let is_stated = columns.columns().get(leaf)?.path().parts() == [name]
            && (!is_by_datafusion || columns.get_column_root_idx(leaf) == leaf)
            && groups
                .iter()
                .all(|it| it.sorting_columns().and_then(|it| it.get(place)) == Some(stated));
        // A float's bounds leave NaN out, and writers differ on where it belongs.
        let is_exact = is_exact(values_of(&key.expr.data_type(scan.file_schema()).ok()?));
        (is_stated && is_exact).then_some(())?;
        if !ties.contains(&true) {
            return Some(());
        }
        // A column is found by its place, which may be another in the table.
        let stored = parquet_to_arrow_schema(columns, footer.file_metadata().key_value_metadata());
        let stored = stored.ok()?;
        in_order(
            key,
            &StatisticsConverter::try_new(name, &stored, columns).ok()?,
            footer,
            &mut ties,
        )
    };
    keys.iter().enumerate().take_while(|key| is_proven(*key).is_some()).count()
}

/// `None` unless, wherever there are `ties`, a row group ends no later than the next one starts.
fn in_order(
    key: &PhysicalSortExpr,
    bounds: &StatisticsConverter,
    footer: &ParquetMetaData,
    ties: &mut [bool],
) -> Option<()> {
    let groups = footer.row_groups();
    let (least, most) = (bounds.row_group_mins(groups).ok()?, bounds.row_group_maxes(groups).ok()?);
    let nulls = bounds.row_group_null_counts(groups).ok()?;
    let at = |values: &dyn Array, group| {
        ScalarValue::try_from_array(values, group).ok().filter(|it| !it.is_null())
    };
    for (earlier, is_tied) in ties.iter_mut().enumerate().filter(|(_, is_tied)| **is_tied) {
        let later = earlier + 1;
        let without_nulls = if key.options.nulls_first { later } else { earlier };
        (at(&nulls, without_nulls)? == ScalarValue::from(0u64)).then_some(())?;
        let (low, high) = if key.options.descending { (later, earlier) } else { (earlier, later) };
        let order = at(&most, low)?.partial_cmp(&at(&least, high)?).filter(|it| it.is_le())?;
        *is_tied = order == Ordering::Equal;
    }
    Some(())
}
