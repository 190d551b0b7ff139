//! Fuses scans of one table. Scans that print alike may read different things, so sameness is
//! judged by the table's own schema object, and by its files or buffers.

use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::CsvSource;

use super::view::{Fused, View};
use crate::plan::prelude::*;
use crate::plan::scan::Scan;
use crate::plan::source::{files, table_columns};

/// Equal for scans that may be of the same table.
pub(super) fn table_hash(plan: &Plan) -> Option<usize> {
    if let Some(scan) = plan.downcast_ref::<TableScanExec>() {
        let is_named = scan.read.allows.identity.is_some();
        return Some(if is_named { 0 } else { Arc::as_ptr(&scan.read.table).addr() });
    }
    let of_memory = || as_memory_scan(plan).map(MemorySourceConfig::original_schema);
    let schema =
        as_file_scan(plan).map(|scan| Arc::clone(scan.file_schema())).or_else(of_memory)?;
    Some(Arc::as_ptr(&schema) as usize)
}

pub(super) fn fuse_scans(copies: &[&Plan]) -> Option<Fused> {
    let first = *copies.first()?;
    if !copies.iter().all(|copy| is_same_table(first, copy) && copy.fetch().is_none()) {
        return None;
    }
    let of_each = copies.iter().map(|copy| table_columns(copy).into_iter().collect());
    let of_each: Vec<Vec<usize>> = of_each.collect::<Option<_>>()?;
    let all = of_each.iter().flatten().copied().sorted().dedup().collect_vec();
    let covers_all = |own: &Vec<usize>| all.iter().all(|column| own.contains(column));
    let (plan, read) = match of_each.iter().position(covers_all) {
        Some(widest) => (Arc::clone(copies[widest]), &of_each[widest]),
        None => (widen(first, &all)?, &all),
    };
    let view = |own: &Vec<usize>| {
        let columns = own.iter().map(|column| read.iter().position(|c| c == column));
        Some(View { columns: columns.collect::<Option<_>>()?, rows: None })
    };
    Some(Fused { views: of_each.iter().map(view).collect::<Option<_>>()?, plan })
}

fn is_same_table(a: &Plan, b: &Plan) -> bool {
    if let Some((a, b)) = a.downcast_ref::<TableScanExec>().zip(b.downcast_ref::<TableScanExec>()) {
        return a.read.gives_same_rows_as(&b.read);
    }
    let files = as_file_scan(a).zip(as_file_scan(b));
    let batches = as_memory_scan(a).zip(as_memory_scan(b));
    table_hash(a) == table_hash(b)
        && (files.is_some_and(|(a, b)| are_same_files(a, b))
            || batches.is_some_and(|(a, b)| are_same_batches(a, b)))
}

fn are_same_batches(a: &MemorySourceConfig, b: &MemorySourceConfig) -> bool {
    let same = |a: &RecordBatch, b: &RecordBatch| {
        a.num_rows() == b.num_rows()
            && a.columns().iter().zip(b.columns()).all(|(a, b)| Arc::ptr_eq(a, b))
    };
    pairwise(a.partitions().iter().flatten(), b.partitions().iter().flatten(), same)
}

fn are_same_files(a: &FileScanConfig, b: &FileScanConfig) -> bool {
    // An extension may select rows, as a deletion vector does.
    let same_file = |a: &PartitionedFile, b: &PartitionedFile| {
        (&a.object_meta, &a.partition_values, &a.range, &a.table_reference)
            == (&b.object_meta, &b.partition_values, &b.range, &b.table_reference)
            && a.extensions.is_empty()
            && b.extensions.is_empty()
    };
    let dialect = |scan: &FileScanConfig| {
        let csv = scan.file_source.downcast_ref::<CsvSource>()?;
        Some((
            csv.has_header(),
            csv.delimiter(),
            csv.quote(),
            csv.escape(),
            csv.terminator(),
            csv.comment(),
        ))
    };
    let adapter = |scan: &FileScanConfig| {
        scan.expr_adapter_factory.as_ref().map(|f| Arc::as_ptr(f).cast::<()>())
    };
    let format = a.file_source.file_type();
    matches!(format, "parquet" | "csv" | "json" | "arrow" | "avro")
        && format == b.file_source.file_type()
        && a.file_source.filter().or(b.file_source.filter()).is_none()
        && (&a.object_store_url, a.table_partition_cols())
            == (&b.object_store_url, b.table_partition_cols())
        && dialect(a) == dialect(b)
        && adapter(a) == adapter(b)
        && pairwise(files(a), files(b), same_file)
}

fn pairwise<T>(
    a: impl Iterator<Item = T>,
    b: impl Iterator<Item = T>,
    same: impl Fn(T, T) -> bool,
) -> bool {
    a.zip_longest(b).all(|pair| pair.both().is_some_and(|(a, b)| same(a, b)))
}

/// `scan` reading these columns of its table instead.
fn widen(scan: &Plan, columns: &[usize]) -> Option<Plan> {
    let Some(memory) = as_memory_scan(scan) else {
        let scan = Scan::of(scan)?;
        let table = scan.config.file_source.table_schema().clone();
        return scan.of_parquet_table(table, columns.to_vec()).map(Scan::into_plan);
    };
    let wide = MemorySourceConfig::try_new_exec(
        memory.partitions(),
        memory.original_schema(),
        Some(columns.to_vec()),
    );
    Some(wide.ok()?)
}
