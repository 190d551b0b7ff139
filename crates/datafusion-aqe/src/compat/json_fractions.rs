//! DataFusion guesses a JSON column's type from the first lines, and Arrow then cuts the fraction off any
//! later number in an integer column (apache/arrow-rs#10265).
//! Here that is an error that names the file and the remedy.
//!
//! Integers are read as floats, which is as fast, and checked. From the first value that a float does
//! not prove whole, the scan reads them as decimals instead.

use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, JsonOpener, JsonSource};

use crate::plan::prelude::*;
use crate::plan::source::{as_bare_file_scan, is_json_array};
use crate::plan::text_source::{Reading, opened_by};

/// From here on, floats lack some integers.
const LEAST_ROUNDED: f64 = (1u64 << 53) as f64;

pub(super) fn checked(node: &Plan) -> Result<Option<Plan>> {
    let scan = as_bare_file_scan(node).filter(|scan| scan.file_source.is::<JsonSource>());
    Ok(scan.map(|scan| {
        let (has_lines, needs_decimals) = (!is_json_array(scan), Arc::default());
        opened_by(
            scan,
            Arc::new(move |reading| {
                let schema = Arc::new(reading.schema.project(&reading.columns)?);
                let needs_decimals = Arc::clone(&needs_decimals);
                Ok(Arc::new(Opener { reading, schema, has_lines, needs_decimals }))
            }),
        )
    }))
}

#[derive(Clone)]
struct Opener {
    reading: Reading,
    schema: SchemaRef,
    has_lines: bool,
    needs_decimals: Arc<AtomicBool>,
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let opener = self.clone();
        let opened = async move {
            let is_exact = opener.needs_decimals.load(Relaxed);
            let batches = opener.wide_batches(&file, is_exact).await?;
            let part = Part { opener, file, batches, is_exact, given: 0 };
            let checked = stream::try_unfold(part, |mut part| async {
                Ok(part.next_batch().await?.map(|batch| (batch, part)))
            });
            Ok(checked.boxed())
        };
        Ok(opened.boxed())
    }
}

impl Opener {
    async fn wide_batches(&self, file: &PartitionedFile, is_exact: bool) -> Result<Batches> {
        let fields = self.schema.fields().iter().map(|field| widened(field, is_exact));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let Reading { store, compression, batch_size, .. } = self.reading.clone();
        JsonOpener::new(batch_size, schema, compression, store, self.has_lines)
            .open(file.clone())?
            .await
    }
}

fn widened(field: &FieldRef, is_exact: bool) -> FieldRef {
    let wide = match field.data_type() {
        integer if integer.is_integer() && is_exact => DataType::Decimal128(38, 18),
        integer if integer.is_integer() => DataType::Float64,
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|it| widened(it, true)).collect())
        }
        DataType::List(item) => DataType::List(widened(item, true)),
        DataType::LargeList(item) => DataType::LargeList(widened(item, true)),
        _ => return Arc::clone(field),
    };
    Arc::new(field.as_ref().clone().with_data_type(wide))
}

/// `None` unless each value is sure to be what the file says.
fn narrowed(wide: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    if wide.data_type() == to {
        return Some(Arc::clone(wide));
    }
    let floats = wide.as_primitive_opt::<Float64Type>();
    if floats.is_some_and(|it| it.values().iter().any(|value| value.abs() >= LEAST_ROUNDED)) {
        return None;
    }
    cast(wide, to)
        .ok()
        .filter(|narrow| cast(narrow, wide.data_type()).is_ok_and(|it| *it == **wide))
}

struct Part {
    opener: Opener,
    file: PartitionedFile,
    batches: Batches,
    is_exact: bool,
    given: usize,
}

impl Part {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let schema = Arc::clone(&self.opener.schema);
        while let Some(wide) = self.batches.try_next().await? {
            let columns = wide.columns().iter().zip(schema.fields());
            let columns = columns.map(|(own, field)| narrowed(own, field.data_type()).ok_or(field));
            match columns.collect() {
                Ok(columns) => {
                    self.given += 1;
                    return batch_of(&schema, columns, wide.num_rows()).map(Some);
                }
                Err(field) if self.is_exact => {
                    return exec_err!(
                        "{} has a number that does not fit the integer column {}. Declare the column \
                        as DOUBLE, or raise the table's 'format.schema_infer_max_rec'",
                        self.file.object_meta.location,
                        field.name()
                    );
                }
                Err(_) => self.read_again().await?,
            }
        }
        Ok(None)
    }

    async fn read_again(&mut self) -> Result<()> {
        // The first read may hold the store's only connection.
        (self.batches, self.is_exact) = (stream::empty().boxed(), true);
        self.opener.needs_decimals.store(true, Relaxed);
        self.batches = self.opener.wide_batches(&self.file, true).await?;
        for _ in 0..self.given {
            self.batches.try_next().await?;
        }
        Ok(())
    }
}
