//! Writes tables as Parquet, once: TPC-H, TPC-DS and those of other suites.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};
use datafusion::arrow::array::RecordBatchReader;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::{DEFAULT_MAX_ROW_GROUP_ROW_COUNT, WriterProperties};
use indicatif::{ProgressBar, ProgressStyle};

type Rows = Box<dyn RecordBatchReader>;

/// One file to write.
pub(crate) struct TableFile {
    pub table: &'static str,
    pub number: i32,
    pub row_group_rows: usize,
    /// The column that its footer declares to ascend.
    pub sorted_by: Option<i32>,
    pub rows: Box<dyn FnOnce() -> Rows + Send>,
}

/// A folder with a folder of Parquet files for each TPC-H table. With `files`, the tables are cut
/// into about that many, in proportion to their rows.
pub fn tpch(root: &Path, scale: f64, files: Option<u32>) -> Result<PathBuf> {
    const ALL_ROWS: f64 = 8_660_000.0;
    const ROWS_PER_FILE: f64 = 16e6;
    use tpchgen::generators::*;
    use tpchgen_arrow::*;

    let mut parts = Vec::new();
    macro_rules! table {
        ($name:literal, $rows:expr, $reader:ident, $generator:ident) => {
            let count =
                files.map_or($rows * scale / ROWS_PER_FILE, |n| f64::from(n) * $rows / ALL_ROWS);
            let count = (count.ceil() as i32).max(1);
            parts.extend((1..=count).map(|number| TableFile {
                table: $name,
                number,
                row_group_rows: DEFAULT_MAX_ROW_GROUP_ROW_COUNT,
                sorted_by: None,
                rows: Box::new(move || {
                    Box::new($reader::new($generator::new(scale, number, count)))
                }),
            }));
        };
    }
    table!("lineitem", 6e6, LineItemArrow, LineItemGenerator);
    table!("orders", 1.5e6, OrderArrow, OrderGenerator);
    table!("partsupp", 8e5, PartSuppArrow, PartSuppGenerator);
    table!("part", 2e5, PartArrow, PartGenerator);
    table!("customer", 1.5e5, CustomerArrow, CustomerGenerator);
    table!("supplier", 1e4, SupplierArrow, SupplierGenerator);
    table!("nation", 0.0, NationArrow, NationGenerator);
    table!("region", 0.0, RegionArrow, RegionGenerator);
    let suffix = files.map(|files| format!("-{files}-files")).unwrap_or_default();
    write_once(&root.join(format!("tpch-sf{scale}{suffix}")), parts)
}

/// A folder with a folder of Parquet files for each TPC-DS table.
pub fn tpcds(root: &Path, scale: f64) -> Result<PathBuf> {
    use tpcdsgen_arrow::*;

    let session = tpcdsgen::config::SessionBuilder::new().with_scale_factor(scale).build()?;
    macro_rules! tables {
        ($($name:ident: $reader:ident),*) => {
            vec![$({
                let session = session.clone();
                TableFile { table: stringify!($name), number: 1, sorted_by: None, row_group_rows: DEFAULT_MAX_ROW_GROUP_ROW_COUNT, rows: Box::new(move || Box::new($reader::new(session))) }
            }),*]
        };
    }
    let parts = tables!(
        store_sales: StoreSalesArrow, catalog_sales: CatalogSalesArrow, web_sales: WebSalesArrow,
        store_returns: StoreReturnsArrow, catalog_returns: CatalogReturnsArrow,
        web_returns: WebReturnsArrow, inventory: InventoryArrow, call_center: CallCenterArrow,
        catalog_page: CatalogPageArrow, customer: CustomerArrow,
        customer_address: CustomerAddressArrow, customer_demographics: CustomerDemographicsArrow,
        date_dim: DateDimArrow, household_demographics: HouseholdDemographicsArrow,
        income_band: IncomeBandArrow, item: ItemArrow, promotion: PromotionArrow,
        reason: ReasonArrow, ship_mode: ShipModeArrow, store: StoreArrow, time_dim: TimeDimArrow,
        warehouse: WarehouseArrow, web_page: WebPageArrow, web_site: WebSiteArrow
    );
    write_once(&root.join(format!("tpcds-sf{scale}")), parts)
}

pub fn progress_bar(steps: usize, what: &Path) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("generating {msg} {bar:30} {pos}/{len} {elapsed}")?;
    let bar =
        ProgressBar::new(steps as u64).with_style(style).with_message(what.display().to_string());
    bar.enable_steady_tick(std::time::Duration::from_millis(500));
    Ok(bar)
}

pub(crate) fn write_once(folder: &Path, parts: Vec<TableFile>) -> Result<PathBuf> {
    if !folder.exists() {
        let root = folder.parent().context("the data folder has no parent")?;
        fs::create_dir_all(root).with_context(|| format!("cannot create {}", root.display()))?;
        // Moved into place when whole, so that an interrupted run leaves nothing that looks done.
        let draft = tempfile::tempdir_in(root)?;
        let bar = progress_bar(parts.len(), folder)?;
        let queue = Mutex::new(parts.into_iter());
        let next = || queue.lock().ok()?.next();
        let work = || {
            std::iter::from_fn(next)
                .try_for_each(|part| write(draft.path(), part).map(|()| bar.inc(1)))
        };
        std::thread::scope(|scope| {
            let cores = std::thread::available_parallelism()?.get();
            let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            threads
                .into_iter()
                .try_for_each(|t| t.join().map_err(|_| anyhow!("the generator panicked"))?)
        })?;
        bar.finish();
        fs::rename(draft.path(), folder)?;
    }
    Ok(folder.canonicalize()?)
}

fn write(folder: &Path, part: TableFile) -> Result<()> {
    let folder = folder.join(part.table);
    fs::create_dir_all(&folder)?;
    let rows = (part.rows)();
    let file = File::create(folder.join(format!("part-{:04}.parquet", part.number)))?;
    let properties = WriterProperties::builder()
        .set_sorting_columns(part.sorted_by.map(|column_idx| {
            vec![SortingColumn { column_idx, descending: false, nulls_first: false }]
        }))
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(part.row_group_rows))
        .build();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties))?;
    for batch in rows {
        writer.write(&batch?)?;
    }
    writer.close()?;
    Ok(())
}
