//! Reads a row group from the column cache, and has DataFusion decode what is not there.

use std::collections::VecDeque;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::compute::{filter, filter_record_batch};
use datafusion::datasource::physical_plan::parquet::RowGroupAccess;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::utils::{conjunction_opt, split_conjunction};
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use futures::future::try_join_all;

use super::cache::{Column, Key};
use super::exec::{self, Batches};
use super::parts::{Group, Part, Scan};
use crate::operators::ScanHintExpr;
use crate::plan::expr::{over_kept, passing_rows};
use crate::plan::prelude::*;
use crate::plan::source::as_parquet;

/// A scan that wants less of a row group than one row in this many is a lookup.
const ROWS_FOR_EACH_LOOKED_UP: usize = 4;

/// What a scan computes from the columns of its table.
struct Output {
    /// Ascending.
    read: Vec<usize>,
    schema: SchemaRef,
    /// These are over `schema`.
    columns: Vec<Expr>,
    filter: Option<Expr>,
}

impl Output {
    /// `None` if only DataFusion's reader could give that, or it would decode less.
    fn of(scan: &FileScanConfig) -> Option<Self> {
        let options = &as_parquet(scan)?.table_parquet_options().global;
        let table = scan.file_source.table_schema();
        let columns = scan.file_source.projection()?.iter().map(|it| it.expr.clone()).collect_vec();
        // Any other filter only spares decoding, and is applied again above the scan.
        let filter = scan.file_source.filter().filter(|_| options.pushdown_filters);
        let parts = filter.iter().flat_map(split_conjunction).filter(|it| !it.is::<ScanHintExpr>());
        let filter = conjunction_opt(parts.cloned());
        let all = || columns.iter().chain(&filter);
        let read = all().flat_map(columns_of).sorted().dedup().collect_vec();
        let schema = Arc::new(table.table_schema().project(&read).ok()?);
        let needs_reader = |part: &Expr| {
            let call = part.downcast_ref::<ScalarFunctionExpr>();
            Ok(call.is_some_and(|it| columns_of(part).is_empty() || it.name() == "get_field"))
        };
        if !table.virtual_columns().is_empty()
            || all().any(|it| it.exists(needs_reader).unwrap_or(true))
        {
            return None;
        }
        let moved = |expr: &Expr| over_kept(expr, &read, &schema).ok();
        let filter = filter.as_ref().map_or(Some(None), |it| moved(it).map(Some))?;
        Some(Self {
            columns: columns.iter().map(moved).collect::<Option<_>>()?,
            filter,
            read,
            schema,
        })
    }
}

/// DataFusion's stream of these `columns` of the table, for every row that `access` selects.
fn decode(
    scan: &Scan,
    (file, group): (&PartitionedFile, &Group),
    access: RowGroupAccess,
    columns: Vec<usize>,
    ctx: &Arc<TaskContext>,
) -> Result<Batches> {
    let options = as_parquet(&scan.config).map(|it| it.table_parquet_options().clone());
    let source = ParquetSource::new(scan.config.file_source.table_schema().clone())
        .with_table_parquet_options(options.unwrap_or_default())
        .with_parquet_file_reader_factory(scan.source.clone());
    let config = FileScanConfigBuilder::new(scan.config.object_store_url.clone(), Arc::new(source))
        .with_expr_adapter(scan.config.expr_adapter_factory.clone())
        .with_projection_indices(Some(columns))?;
    // Statistics would make a column with a NaN a constant.
    let file =
        PartitionedFile { statistics: None, ..file.clone() }.with_extension(group.plan(access));
    exec::open(&config.build(), file, Arc::clone(ctx))
}

/// The arrays of `column`, with only the rows that are `selected`.
fn select(column: &Column, selected: &Option<BooleanArray>) -> Result<VecDeque<ArrayRef>> {
    let Some(selected) = selected else { return Ok(column.arrays.iter().cloned().collect()) };
    let (mut arrays, mut start) = (VecDeque::new(), 0);
    for array in column.arrays.iter().filter(|it| !it.is_empty()) {
        let own = selected.slice(start, array.len());
        arrays.extend(own.has_true().then(|| filter(array, &own)).transpose()?);
        start += array.len();
    }
    Ok(arrays)
}

/// `None` if the cache has nothing to give or to gain.
pub(super) async fn open(
    scan: &Scan,
    part: &Part,
    ctx: &Arc<TaskContext>,
) -> Result<Option<Batches>> {
    let Some((cache, group)) = scan.source.cache.as_ref().zip(part.group.as_ref()) else {
        return Ok(None);
    };
    let Some((version, output)) = group.version.as_ref().zip(Output::of(&scan.config)) else {
        return Ok(None);
    };
    let given = group.plan(group.access.clone());
    let left = group.skipping.narrowed(&scan.config, &group.footer, given, true);
    let access = left.inner()[group.number].clone();
    let all = group.footer.row_group(group.number).num_rows() as usize;
    let selected = match &access {
        RowGroupAccess::Skip => return Ok(Some(stream::empty().boxed())),
        RowGroupAccess::Scan => None,
        RowGroupAccess::Selection(rows) => {
            let mut bits = BooleanBufferBuilder::new(all);
            rows.iter().for_each(|run| bits.append_n(run.row_count, !run.skip));
            bits.resize(all);
            Some(BooleanArray::new(bits.finish(), None))
        }
    };
    let rows = selected.as_ref().map_or(all, BooleanArray::true_count);

    let stored = scan.config.file_schema().fields();
    let (mut inputs, mut decoding) = (Vec::new(), Vec::new());
    for &at in &output.read {
        let Some(field) = stored.get(at) else {
            let value = part.file.partition_values.get(at - stored.len()).cloned();
            inputs.push(value.map_or(Input::Streamed, Input::Constant));
            continue;
        };
        let key = Key { version: version.clone(), group: group.number, field: Arc::clone(field) };
        let found = cache.get(&key);
        scan.source.traffic.add(|totals| {
            *(if found.is_some() { &mut totals.cache_hits } else { &mut totals.cache_misses }) += 1;
            totals.cached_bytes += found.as_ref().map_or(0, |it| it.bytes as u64);
        });
        let bytes = all.saturating_mul(field.data_type().primitive_width().unwrap_or(32));
        inputs.push(match found {
            Some(column) => Input::Cached(select(&column, &selected)?),
            None if cache.wants(&key, bytes, rows * ROWS_FOR_EACH_LOOKED_UP < all) => {
                let whole = decode(scan, (&part.file, group), RowGroupAccess::Scan, vec![at], ctx)?;
                let (place, decoded) = (inputs.len(), cache.decode(key, whole_column(whole, all)));
                decoding.push(decoded.map_ok(move |column| (place, column)));
                Input::Cached(VecDeque::new())
            }
            None => Input::Streamed,
        });
    }
    if !inputs.iter().any(|it| matches!(it, Input::Cached(_))) {
        return Ok(None);
    }
    for (place, column) in try_join_all(decoding).await.map_err(DataFusionError::Shared)? {
        inputs[place] = Input::Cached(select(&column, &selected)?);
    }
    let streamed = output.read.iter().zip(&inputs).filter(|(_, it)| matches!(it, Input::Streamed));
    let rest = match streamed.map(|(at, _)| *at).collect_vec() {
        columns if columns.is_empty() => None,
        columns => {
            // By its first batch, all bytes of a row group have come.
            let mut batches = decode(scan, (&part.file, group), access, columns, ctx)?;
            let first = batches.try_next().await?;
            version.confirm().await?;
            Some(stream::iter(first.map(Ok)).chain(batches).boxed())
        }
    };
    let metrics = BaselineMetrics::new(scan.config.file_source.metrics(), 0);
    let schema = scan.config.projected_schema()?;
    let rows = Rows {
        inputs,
        rest,
        decoded: None,
        output,
        schema,
        metrics,
        most: ctx.session_config().batch_size(),
    };
    Ok(Some(stream::try_unfold(rows, Rows::next).boxed()))
}

async fn whole_column(batches: Batches, rows: usize) -> Result<Column> {
    let arrays: Vec<_> = batches.map_ok(|batch| Arc::clone(batch.column(0))).try_collect().await?;
    match arrays.iter().map(|it| it.len()).sum::<usize>() {
        found if found == rows => Ok(Column::new(arrays)),
        found => exec_err!("a row group of {rows} rows gave {found}"),
    }
}

enum Input {
    Cached(VecDeque<ArrayRef>),
    /// A folder's value.
    Constant(ScalarValue),
    /// The next column of those that DataFusion decodes meanwhile.
    Streamed,
}

struct Rows {
    inputs: Vec<Input>,
    rest: Option<Batches>,
    /// What is left of its last batch.
    decoded: Option<RecordBatch>,
    output: Output,
    schema: SchemaRef,
    most: usize,
    metrics: BaselineMetrics,
}

impl Rows {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        if let Some(rest) =
            self.rest.as_mut().filter(|_| self.decoded.as_ref().is_none_or(|it| it.num_rows() == 0))
        {
            let Some(batch) = rest.try_next().await? else { return Ok(None) };
            self.decoded = Some(batch);
        }
        let ready = self.inputs.iter().filter_map(|input| match input {
            Input::Cached(arrays) => Some(arrays.front().map(|it| it.len())),
            _ => None,
        });
        let Some(rows) = ready.min().flatten() else { return Ok(None) };
        let rows =
            rows.min(self.most).min(self.decoded.as_ref().map_or(rows, RecordBatch::num_rows));
        Ok(Some((self.take(rows)?.record_output(&self.metrics), self)))
    }

    fn take(&mut self, rows: usize) -> Result<RecordBatch> {
        let _timer = self.metrics.elapsed_compute().timer();
        let mut streamed =
            self.decoded.iter().flat_map(RecordBatch::columns).map(|it| it.slice(0, rows));
        let take = |input: &mut Input| match input {
            Input::Constant(value) => Some(value.to_array_of_size(rows)),
            Input::Streamed => streamed.next().map(Ok),
            Input::Cached(arrays) => arrays.pop_front().map(|array| {
                if array.len() == rows {
                    return Ok(array);
                }
                arrays.push_front(array.slice(rows, array.len() - rows));
                Ok(array.slice(0, rows))
            }),
        };
        let mut batch = batch_of(
            &self.output.schema,
            self.inputs.iter_mut().filter_map(take).try_collect()?,
            rows,
        )?;
        self.decoded = self.decoded.take().map(|it| it.slice(rows, it.num_rows() - rows));
        if let Some(filter) = &self.output.filter {
            let passing = BooleanArray::new(passing_rows(filter, &batch)?, None);
            batch = filter_record_batch(&batch, &passing)?;
        }
        let columns = evaluate_expressions_to_arrays(&self.output.columns, &batch)?;
        batch_of(&self.schema, columns, batch.num_rows())
    }
}
