//! Lets a file scan skip what cannot hold a runtime filter's keys.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::logical_expr::Operator;

use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, in_list, is_null, lit};
use itertools::Itertools;

use crate::operators::RuntimeFilter;
use crate::plan::expr::{as_column, binary, columns_of};
use crate::plan::source::{as_bare_file_scan, table_columns};
use crate::plan::{Expr, Plan};
use crate::rules::estimator::estimate;
use crate::stats::estimate::Estimate;
use crate::stats::keys::KeyValues;

/// `leaf` without the Hive partitions that hold no key, and with a predicate by which it can skip
/// row groups and pages. The filters must still be applied to what it reads.
pub(super) fn skip_by_keys(leaf: &Plan, filters: &[RuntimeFilter]) -> Result<Plan> {
    let Some(scan) = as_bare_file_scan(leaf).filter(|scan| scan.limit.is_none()) else {
        return Ok(Arc::clone(leaf));
    };
    let mut source: Arc<dyn DataSource> = Arc::new(keep_partitions(leaf, scan, filters)?);
    let (schema, known) = (leaf.schema(), estimate(leaf));
    // One at a time: pages are skipped only by a predicate on a single column.
    for filter in filters.iter().filter(|filter| is_narrower(filter, &known)) {
        let Some(bounds) = bounds(filter, &schema)? else { continue };
        // As a dynamic filter it also skips whole files, and its values are left out of reports.
        let dynamic = DynamicFilterPhysicalExpr::new(filter.keys.clone(), bounds);
        dynamic.mark_complete();
        let pushed =
            source.try_pushdown_filters(vec![Arc::new(dynamic)], &ConfigOptions::default())?;
        source = pushed.updated_node.unwrap_or(source);
    }
    Ok(Arc::new(DataSourceExec::new(source)))
}

/// A predicate makes a Parquet scan fetch its page index, which is wasted if nothing is skipped.
fn is_narrower(filter: &RuntimeFilter, scan: &Estimate) -> bool {
    let [key] = &filter.keys[..] else { return false };
    let Some(column) = as_column(key).and_then(|index| scan.columns.get(index)) else {
        return false;
    };
    match (&filter.set.range, &column.range, &filter.set.values) {
        (Some(keys), Some(all), KeyValues::Between { .. }) => {
            let span = |from: i64, to: i64| (to as f64 - from as f64).max(0.0);
            span(*keys.start().max(all.start()), *keys.end().min(all.end()))
                <= 0.9 * span(*all.start(), *all.end())
        }
        _ => true,
    }
}

fn bounds(filter: &RuntimeFilter, schema: &Schema) -> Result<Option<Expr>> {
    let Some(key) = filter.keys.first() else { return Ok(None) };
    let compare = |op, value: &ScalarValue| binary(Arc::clone(key), op, lit(value.clone()));
    let values = match &filter.set.values {
        KeyValues::Unordered => return Ok(None),
        KeyValues::Between { min, max } => {
            binary(compare(Operator::GtEq, min), Operator::And, compare(Operator::LtEq, max))
        }
        KeyValues::OneOf(values) => {
            in_list(Arc::clone(key), values.iter().cloned().map(lit).collect(), &false, schema)?
        }
    };
    Ok(Some(if filter.null_passes {
        binary(values, Operator::Or, is_null(Arc::clone(key))?)
    } else {
        values
    }))
}

fn keep_partitions(
    leaf: &Plan,
    scan: &FileScanConfig,
    filters: &[RuntimeFilter],
) -> Result<FileScanConfig> {
    let read = table_columns(leaf);
    let partition_column = |index: usize| {
        let position = (*read.get(index)?)?.checked_sub(scan.file_schema().fields().len())?;
        Some((position, scan.table_partition_cols().get(position)?.data_type()))
    };
    let is_on_partitions = |filter: &&RuntimeFilter| {
        filter.keys.iter().flat_map(columns_of).all(|i| partition_column(i).is_some())
    };
    let on_partitions = filters.iter().filter(is_on_partitions).collect_vec();
    if on_partitions.is_empty() {
        return Ok(scan.clone());
    }
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let one_row =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    let may_match = |file: &&PartitionedFile| {
        let value = |index| {
            let (position, data_type) = partition_column(index)?;
            Some(lit(file.partition_values.get(position)?.cast_to(data_type).ok()?))
        };
        let passes =
            |filter: &RuntimeFilter| Some(filter.moved(value)?.test(&one_row).ok()?.value(0));
        on_partitions.iter().all(|filter| passes(filter) != Some(false))
    };
    let groups = scan
        .file_groups
        .iter()
        .map(|group| group.iter().filter(may_match).cloned().collect::<FileGroup>());
    Ok(FileScanConfigBuilder::from(scan.clone())
        .with_file_groups(groups.collect())
        .with_statistics(scan.statistics().to_inexact())
        .build())
}
