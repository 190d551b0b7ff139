//! Tries a plan on the first rows of its one scan, to learn what its filters and groups do.
//!
//! The scan is dropped afterwards and started again when its turn comes, so it misses no runtime
//! filter, and no request to a remote store is left open meanwhile.

use datafusion::arrow::array::{RecordBatchOptions, new_null_array};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_plan::collect;

use super::Backend;
use crate::compat::stale_state::fresh;
use crate::plan::prelude::*;
use crate::plan::source::{reading, reading_only_its_fields};
use crate::plan::table_scan::TableRead;
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::stage::tasks::spawn_all;
use crate::stats::Sample;

/// Data is often sorted, so one place in it says little.
const PLACES: usize = 2;
const USUAL_BATCH_ROWS: usize = 8192;

/// Columns that neither `columns` nor a filter depends on are not read, and come out as NULL.
pub(crate) async fn sample(
    plan: &Plan,
    columns: Vec<usize>,
    rows: usize,
    context: &PlanningContext,
    backend: &dyn Backend,
    ctx: &Arc<TaskContext>,
) -> Result<Option<Sample>> {
    let (plan, config) = (&with_fields_in_scan(plan)?, context.config());
    let Some(whole) = nodes(plan).last() else { return Ok(None) };
    let (total_rows, schema) = (estimate(whole).rows, whole.schema());
    let narrowed = match needed_of_scan(plan, columns) {
        Some(read) => narrowed(whole, &read).await?.map(|scan| (scan, read)),
        None => None,
    };
    let (scan, read) =
        narrowed.unwrap_or_else(|| (Arc::clone(whole), (0..schema.fields().len()).collect()));
    // It would read a whole row group to fill one batch, and hide how many rows the filter drops.
    let scan = TableScanExec::without_needless_row_filter(&scan)?;
    let divided = match config.optimizer.repartition_file_scans {
        true => scan.repartitioned(PLACES, config)?,
        false => None,
    };
    let scan = fresh(divided.unwrap_or(scan))?;
    let tasks = scan.output_partitioning().partition_count().min(PLACES);
    let first = backend.first_rows(context, scan, tasks, rows / PLACES, ctx).await?;
    let places = first.into_iter().filter(|batches| !batches.is_empty()).map(|batches| {
        let (plan, ctx) = (Arc::clone(plan), Arc::clone(ctx));
        let (schema, read) = (Arc::clone(&schema), read.clone());
        async move {
            let batches: Vec<_> =
                batches.iter().map(|it| padded(it, &read, &schema)).try_collect()?;
            let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
            let schema = batches.first().map_or(schema, RecordBatch::schema);
            let source = MemorySourceConfig::try_new_exec(&[batches], schema, None)?;
            Ok((rows, collect(fresh(over(&plan, source)?)?, ctx).await?))
        }
    });
    let (rows, places): (Vec<usize>, Vec<_>) =
        spawn_all(places.collect()).await?.into_iter().unzip();
    let rows: usize = rows.into_iter().sum();
    Ok((rows > 0).then(|| Sample { places, scale: (total_rows / rows as f64).max(1.0) }))
}

/// For each of the first `tasks` partitions of `scan`, the batches that hold about its first `rows`.
#[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
pub(super) async fn first_rows_here(
    context: &PlanningContext,
    scan: Plan,
    tasks: usize,
    rows: usize,
    ctx: &Arc<TaskContext>,
) -> Result<Vec<Vec<RecordBatch>>> {
    #[cfg(feature = "parquet")]
    let scan = crate::rules::scan::read_ahead::for_sample(scan, context)?;
    let each = (0..tasks).map(|task| {
        let (scan, ctx) = (Arc::clone(&scan), Arc::clone(ctx));
        async move {
            let (mut stream, mut batches) = (scan.execute(task, ctx)?, Vec::new());
            let Some(first) = stream.try_next().await? else { return Ok(batches) };
            // By count, so that a scan that drops most rows does not read on for long.
            let more = (rows / first.num_rows().max(USUAL_BATCH_ROWS)).saturating_sub(1);
            batches.push(first);
            batches.extend(stream.take(more).try_collect::<Vec<_>>().await?);
            Ok(batches)
        }
    });
    spawn_all(each.collect()).await
}

/// A scan of only these columns of `scan`, if one is cheap to make.
async fn narrowed(scan: &Plan, columns: &[usize]) -> Result<Option<Plan>> {
    let Some(table) = scan.downcast_ref::<TableScanExec>() else {
        return Ok(reading(scan, columns));
    };
    // A reader fetches a whole row group for its first batch, which costs more than listing again.
    let is_wide = (1..=table.read.columns.len() / 3).contains(&columns.len());
    if !(is_wide && table.read.allows.has_inexact_filters && table.read.session.is_some()) {
        return Ok(None);
    }
    let columns = columns.iter().filter_map(|&at| table.read.columns.get(at).copied()).collect();
    let read = TableRead { columns, ..TableRead::clone(&table.read) };
    // If the provider refuses, the first scan is sampled.
    Ok(read.scan().await.ok().map(|scan| TableScanExec::over(scan, Arc::new(read))))
}

/// The scan's columns behind `plan`'s filters and its `columns`. `None` if it aggregates them.
fn needed_of_scan(plan: &Plan, mut columns: Vec<usize>) -> Option<Vec<usize>> {
    for node in nodes(plan) {
        if let Some(filter) = as_plain_filter(node) {
            columns.extend(columns_of(filter.predicate()));
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let computed = columns.iter().filter_map(|&at| projection.expr().get(at));
            columns = computed.flat_map(|column| columns_of(&column.expr)).collect();
        } else if node.is::<AggregateExec>() {
            return None;
        }
    }
    Some(columns.into_iter().sorted().dedup().collect())
}

/// `batch`, which holds the columns `read` of `schema`, with NULLs for the rest.
fn padded(batch: &RecordBatch, read: &[usize], schema: &Schema) -> Result<RecordBatch> {
    let (fields, columns): (Vec<_>, _) = (schema.fields().iter().enumerate())
        .map(|(at, field)| match read.binary_search(&at) {
            Ok(position) => (Arc::clone(field), Arc::clone(batch.column(position))),
            Err(_) => (
                Arc::new(field.as_ref().clone().with_nullable(true)),
                new_null_array(field.data_type(), batch.num_rows()),
            ),
        })
        .unzip();
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &rows)?)
}

fn with_fields_in_scan(plan: &Plan) -> Result<Plan> {
    reading_only_its_fields(plan).map_or_else(|| map_children(plan, with_fields_in_scan), Ok)
}

fn over(plan: &Plan, source: Plan) -> Result<Plan> {
    let Some(child) = only_child(plan) else { return Ok(source) };
    let input = over(child, source)?;
    match plan.downcast_ref::<ProjectionExec>() {
        // It would keep its schema, in which a padded column may not be nullable.
        Some(own) => Ok(Arc::new(ProjectionExec::try_new(own.expr().to_vec(), input)?)),
        None => with_child(plan, input),
    }
}
