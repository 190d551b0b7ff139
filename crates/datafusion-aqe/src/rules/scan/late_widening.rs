//! Reads small decimals as the 64-bit integers that Parquet stores, and widens only the rows that pass
//! the filter. Comparisons with constants give the same result in either width.
//!
//! ```text
//! Filter on d < 24.00           Projection: d as Decimal128
//!   scan: d Decimal128    =>      Filter on d < 24.00
//!                                   scan: d Decimal64
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfigBuilder;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::Operator;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal, lit};
use datafusion::physical_expr::{conjunction, split_conjunction};
use itertools::Itertools;

use super::FilteredScan;
use super::footers::Footers;
use crate::plan::expr::{as_column, binary, column, columns_of};
use crate::plan::scan::Scan;
use crate::plan::source::{label, table_columns};
use crate::plan::{Expr, Plan, filter, is_flat, project_as};
use crate::report::{Decision, DecisionKind};
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::rules::selectivity::kept_share;

const LEAST_ROWS: usize = 1_000_000;
const MOST_GUESSED_SHARE: f64 = 0.3;
/// Each file's schema is converted to check its types.
const LEAST_ROWS_FOR_A_FILE: usize = 100_000;

fn narrow_type(wide: &DataType) -> Option<DataType> {
    match *wide {
        DataType::Decimal128(precision @ ..=18, scale) => {
            Some(DataType::Decimal64(precision, scale))
        }
        _ => None,
    }
}

/// `part` for a narrow column, if it compares that with a constant. Not an equality: DataFusion looks
/// only wide decimals up in a Bloom filter.
fn narrow_comparison(part: &Expr) -> Option<Expr> {
    use Operator::*;
    let own = part
        .downcast_ref::<BinaryExpr>()
        .filter(|it| matches!(it.op(), NotEq | Lt | LtEq | Gt | GtEq))?;
    let constant = as_column(own.left()).and(own.right().downcast_ref::<Literal>())?.value();
    let constant = constant.cast_to(&narrow_type(&constant.data_type())?).ok()?;
    Some(binary(Arc::clone(own.left()), *own.op(), lit(constant)))
}

/// Columns of the scan's files, by name.
struct Narrowed(Vec<String>);

impl Narrowed {
    fn schema(&self, wide: &Schema) -> SchemaRef {
        let fields = wide.fields().iter().map(|field| {
            let narrow = narrow_type(field.data_type()).filter(|_| self.0.contains(field.name()));
            field
                .as_ref()
                .clone()
                .with_data_type(narrow.unwrap_or_else(|| field.data_type().clone()))
        });
        Arc::new(Schema::new_with_metadata(fields.collect_vec(), wide.metadata().clone()))
    }

    fn statistics(&self, mut known: Statistics, table: &Schema) -> Statistics {
        let columns = known.column_statistics.iter_mut().zip(table.fields());
        for (column, field) in columns.filter(|(_, field)| self.0.contains(field.name())) {
            let cast = |value: ScalarValue| value.cast_to(&narrow_type(field.data_type())?).ok();
            for end in [&mut column.min_value, &mut column.max_value] {
                let narrow = end.get_value().cloned().and_then(cast);
                *end = narrow.map(|value| end.clone().map(|_| value.clone())).unwrap_or_default();
            }
        }
        known
    }

    /// `None` unless the file stores each of them as an integer, with the table's precision and scale.
    fn file(
        &self,
        file: &PartitionedFile,
        table: &Schema,
        footers: &Footers,
    ) -> Option<PartitionedFile> {
        let footer = footers.of_whole(file).filter(|_| file.arrow_schema.is_none())?;
        let (columns, notes) =
            (footer.file_metadata().schema_descr(), footer.file_metadata().key_value_metadata());
        let stored = parquet_to_arrow_schema(columns, notes).ok()?;
        let is_alike = |name: &String| {
            let leaf =
                columns.columns().iter().find(|leaf| leaf.path().parts() == [name.as_str()])?;
            let is_integer =
                matches!(leaf.physical_type(), PhysicalType::INT32 | PhysicalType::INT64);
            let [own, wanted] =
                [&stored, table].map(|it| Some(it.field_with_name(name).ok()?.data_type()));
            Some(is_integer && own? == wanted?)
        };
        // The reader takes a given schema only if it can deliver every field of it as it is.
        let is_plain = stored.fields().iter().all(|field| is_flat(field.data_type()));
        (is_plain && self.0.iter().all(|name| is_alike(name) == Some(true))).then(|| {
            PartitionedFile {
                arrow_schema: Some(self.schema(&stored)),
                statistics: file
                    .statistics
                    .as_deref()
                    .map(|it| Arc::new(self.statistics(it.clone(), table))),
                ..file.clone()
            }
        })
    }

    fn scan(&self, scan: &Scan, read: Vec<usize>, footers: &Footers) -> Option<Scan> {
        let table = scan.config.file_source.table_schema();
        let files = scan.files().map(|file| self.file(file, table.file_schema(), footers));
        let mut files = files.collect::<Option<Vec<_>>>()?.into_iter();
        let groups =
            scan.config.file_groups.iter().map(|group| files.by_ref().take(group.len()).collect());
        let narrow = TableSchema::builder(self.schema(table.file_schema()));
        let narrow = narrow.with_table_partition_cols(table.table_partition_cols().clone()).build();
        let mut scan = scan.clone().with_groups(groups.collect());
        let statistics = self.statistics(scan.config.statistics(), table.file_schema());
        scan.config = FileScanConfigBuilder::from(scan.config).with_statistics(statistics).build();
        scan.of_parquet_table(narrow, read)
    }
}

/// A plan for `filtered`, if it has decimals that can stay narrow and is thought to drop most rows.
pub(super) fn rewrite(
    context: &PlanningContext,
    footers: &Footers,
    filtered: &FilteredScan,
) -> Result<Option<Plan>> {
    let (FilteredScan { scan, leaf, predicate }, schema) = (filtered, filtered.leaf.schema());
    let parts = split_conjunction(predicate);
    let read_wide = parts.iter().filter(|part| narrow_comparison(part).is_none());
    let read_wide = read_wide.copied().flat_map(columns_of).collect_vec();
    let in_files = scan.config.file_schema();
    let Some(read) = table_columns(leaf).into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let can_narrow = |at: &usize| {
        !read_wide.contains(at)
            && in_files
                .fields()
                .get(read[*at])
                .is_some_and(|it| narrow_type(it.data_type()).is_some())
    };
    let narrowed = (0..read.len()).filter(can_narrow).collect_vec();
    let is_plain = scan.config.output_ordering.is_empty()
        && scan.config.output_partitioning.is_none()
        && filtered.takes_row_filter(context.config())
        && scan.config.expr_adapter_factory.is_none();
    if narrowed.is_empty() || !is_plain || !context.options.enable_narrow_data {
        return Ok(None);
    }
    let (size, scale) = (estimate(leaf), context.options.scale);
    let least_rows =
        scale.of(LEAST_ROWS).max(scale.of(LEAST_ROWS_FOR_A_FILE) * scan.files().count());
    let names =
        Narrowed(narrowed.iter().map(|&at| in_files.field(read[at]).name().clone()).collect());
    let pays = size.rows >= least_rows as f64
        && kept_share(predicate, &size.columns) <= MOST_GUESSED_SHARE;
    let Some(narrow) = pays.then(|| names.scan(scan, read, footers)).flatten().map(Scan::into_plan)
    else {
        return Ok(None);
    };
    if !narrow
        .schema()
        .fields()
        .iter()
        .map(|it| it.name())
        .eq(schema.fields().iter().map(|it| it.name()))
    {
        return Ok(None);
    }
    let rewrite =
        Decision::new(DecisionKind::NarrowData, format!("decimals read from {}", label(leaf)));
    context.decide(
        rewrite.count("columns", narrowed.len()).count("est_source_rows", size.rows as usize),
    );

    let is_narrowed = |part: &Expr| columns_of(part).iter().any(|at| narrowed.contains(at));
    let parts = parts
        .into_iter()
        .map(|part| narrow_comparison(part).filter(is_narrowed).unwrap_or(Arc::clone(part)));
    let widened =
        schema.fields().iter().enumerate().map(|(at, field)| match narrowed.contains(&at) {
            true => Arc::new(CastExpr::new_with_target_field(
                column(&schema, at),
                Arc::clone(field),
                None,
            )),
            false => column(&schema, at),
        });
    project_as(filter(narrow, conjunction(parts))?, widened.collect(), &schema).map(Some)
}

#[cfg(test)]
before_and_after!(NarrowData, "SELECT price FROM facts WHERE price < 9 AND v < 200");
