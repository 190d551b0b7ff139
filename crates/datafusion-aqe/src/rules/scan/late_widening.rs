//! Reads small decimals as the 64-bit integers that Parquet stores, and widens only the rows that pass
//! the filter. Comparisons with constants give the same result in either width.
//!
//! ```text
//! Filter on d < 24.00           Projection: d as Decimal128
//!   scan: d Decimal128    =>      Filter on d < 24.00
//!                                   scan: d Decimal64
//! ```

use datafusion::datasource::physical_plan::FileScanConfigBuilder;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::physical_expr::conjunction;

use super::FilteredScan;
use super::footers::Footers;
use super::selection::selected_share;
use crate::plan::source::table_columns;
use crate::rules::costs::ROWS_WORTH_TUNING;
use crate::rules::prelude::*;
use crate::rules::selectivity::kept_share;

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
        let narrow_file = |file| self.file(file, table.file_schema(), footers);
        let groups = scan.config.file_groups.iter().map(|it| it.iter().map(narrow_file).collect());
        let narrow = TableSchema::builder(self.schema(table.file_schema()));
        let narrow = narrow.with_table_partition_cols(table.table_partition_cols().clone()).build();
        let mut scan = scan.clone().with_groups(groups.collect::<Option<_>>()?);
        let statistics = self.statistics(scan.config.statistics(), table.file_schema());
        scan.config = FileScanConfigBuilder::from(scan.config).with_statistics(statistics).build();
        scan.of_parquet_table(narrow, read)
    }
}

/// A scan whose filter is thought to drop most rows, with decimals that can stay narrow.
pub(in crate::rules) struct LateWidening {
    filtered: FilteredScan,
    narrow: Plan,
    /// Its columns that have become narrow.
    narrowed: Vec<usize>,
}

#[async_trait]
impl Rule for LateWidening {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let (footers, filtered) = (Footers::at(site)?, FilteredScan::of(node)?);
        let FilteredScan { scan, leaf, predicate } = &filtered;
        let parts = split_conjunction(predicate).into_iter();
        let read_wide = parts
            .filter(|part| narrow_comparison(part).is_none())
            .flat_map(columns_of)
            .collect_vec();
        let (in_files, read) = (scan.config.file_schema(), table_columns(leaf));
        let read = read.into_iter().collect::<Option<Vec<_>>>()?;
        let can_narrow = |at: &usize| {
            !read_wide.contains(at)
                && in_files
                    .fields()
                    .get(read[*at])
                    .is_some_and(|it| narrow_type(it.data_type()).is_some())
        };
        let narrowed = (0..read.len()).filter(can_narrow).collect_vec();
        let is_plain = !narrowed.is_empty()
            // The cache would hold the column in both widths.
            && site.options.column_cache_size.bytes() == 0
            && scan.config.output_ordering.is_empty()
            && scan.config.output_partitioning.is_none()
            && filtered.takes_row_filter(site.config)
            && scan.config.expr_adapter_factory.is_none()
            && selected_share(scan).is_none();
        let (size, scale) = (is_plain.then(|| estimate(leaf))?, site.options.scale);
        let least_rows =
            scale.of(ROWS_WORTH_TUNING).max(scale.of(LEAST_ROWS_FOR_A_FILE) * scan.files().count());
        let names =
            Narrowed(narrowed.iter().map(|&at| in_files.field(read[at]).name().clone()).collect());
        let pays = size.rows >= least_rows as f64
            && kept_share(predicate, &size.columns) <= MOST_GUESSED_SHARE;
        let narrow = pays.then(|| names.scan(scan, read, &footers))??.into_plan();
        let names_of =
            |plan: &Plan| plan.schema().fields().iter().map(|it| it.name().clone()).collect_vec();
        (names_of(&narrow) == names_of(leaf)).then_some(Self { filtered, narrow, narrowed })
    }

    fn decision(&self) -> Option<Decision> {
        let rewrite = self
            .filtered
            .decision(DecisionKind::NarrowData, |table| format!("decimals read from {table}"));
        let rows = estimate(&self.filtered.leaf).rows as usize;
        Some(rewrite.count("columns", self.narrowed.len()).count("est_source_rows", rows))
    }

    async fn apply(self: Box<Self>, node: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        let (Self { filtered, narrow, narrowed }, schema) = (*self, node.schema());
        let is_narrowed = |part: &Expr| columns_of(part).iter().any(|at| narrowed.contains(at));
        let parts = split_conjunction(&filtered.predicate).into_iter();
        let parts = parts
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
        project_as(filter(narrow, conjunction(parts))?, widened.collect(), &schema)
            .map(Outcome::rewritten)
    }
}

before_and_after!(NarrowData, "SELECT price FROM facts WHERE price < 9 AND v < 200");
