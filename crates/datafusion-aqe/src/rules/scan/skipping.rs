//! How much of a scan DataFusion's own plan would read. A rewrite has to beat that, and not a read
//! of everything.
//!
//! What a LIMIT spares is in [`Demand`](crate::rules::Demand), and what an order spares is in
//! [`is_sorted_by`](crate::plan::aggregate::is_sorted_by).

use std::cmp::Ordering;

use datafusion::common::pruning::PrunableStatistics;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use super::FilteredScan;
use crate::plan::source::{files, table_columns};
use crate::rules::costs::ROWS_WORTH_SKIPPING;
use crate::rules::prelude::*;

/// Of more files than this, evenly spaced ones stand for the rest.
const FILES_TRIED: usize = 32;
/// About one page.
const ROWS_OF_SMALL_FILE: usize = 20_000;

pub(super) fn rows_of(file: &PartitionedFile) -> Option<usize> {
    file.statistics.as_ref()?.num_rows.get_value().copied()
}

/// The rows of `plan`'s scans that statistics rule out, by the filters directly above them.
pub(in crate::rules) fn rows_skipped(plan: &Plan, site: &Site) -> f64 {
    let skipped = |filtered: FilteredScan| {
        let rows = estimate(&filtered.leaf).rows;
        let is_large = rows >= site.options.scale.of(ROWS_WORTH_SKIPPING) as f64;
        Some(rows * (1.0 - is_large.then(|| filtered.share_read(site))??))
    };
    nodes(plan).filter_map(FilteredScan::of).filter_map(skipped).sum()
}

pub(in crate::rules) fn has_many_small_files(scan: &FileScanConfig) -> bool {
    let (count, rows) = (files(scan).count(), files(scan).map(rows_of).sum::<Option<usize>>());
    count > FILES_TRIED
        && rows.is_some_and(|rows| rows / count <= ROWS_OF_SMALL_FILE)
        && scan.expr_adapter_factory.is_none()
}

/// For many small files: `scan` without those that `bounds` rule out, all tested at once. DataFusion
/// would prepare that test again for each file, and find little to skip within one.
pub(in crate::rules) fn without_small_files(
    scan: &Scan,
    leaf: &Plan,
    bounds: &Expr,
) -> Option<Scan> {
    let (.., kept) =
        has_many_small_files(&scan.config).then(|| tested_on_files(scan, leaf, bounds))??;
    Some(scan.clone().keeping(kept))
}

/// `predicate` over the columns of the files, and whether each file may hold a row that passes.
fn tested_on_files(
    scan: &Scan,
    leaf: &Plan,
    predicate: &Expr,
) -> Option<(Expr, Arc<PruningPredicate>, Vec<bool>)> {
    let (read, schema) = (table_columns(leaf), scan.config.file_schema());
    let in_file = |at: usize| {
        (*read.get(at)?).filter(|at| *at < schema.fields().len()).map(|at| column(schema, at))
    };
    let predicate = substitute(predicate, in_file).ok()?;
    let pruning = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema));
    let pruning = pruning.build(Arc::clone(&predicate))?;
    let known: Vec<Arc<Statistics>> =
        scan.files().map(|file| file.statistics.clone()).collect::<Option<_>>()?;
    let kept = pruning.prune(&PrunableStatistics::new(known, Arc::clone(schema))).ok()?;
    Some((predicate, pruning, kept))
}

impl FilteredScan {
    /// The share of its rows that are in files, row groups and pages which its filter cannot skip.
    #[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
    pub(super) fn share_read(&self, site: &Site) -> Option<f64> {
        let (predicate, pruning, kept) = tested_on_files(&self.scan, &self.leaf, &self.predicate)?;
        let schema = self.scan.config.file_schema();
        let all: usize = self.scan.files().map(rows_of).sum::<Option<_>>()?;
        let files = self.scan.files().zip(kept).filter(|(_, kept)| *kept).collect_vec();
        let left: usize = files.iter().filter_map(|(file, _)| rows_of(file)).sum();

        let (mut tried, mut read) = (0, 0);
        for (file, _) in files.iter().step_by(files.len().div_ceil(FILES_TRIED).max(1)) {
            let rows = rows_of(file);
            tried += rows?;
            #[cfg(feature = "parquet")]
            let rows = super::footers::Footers::at(site)
                .and_then(|footers| footers.rows_left(file, schema, &predicate, &pruning))
                .or(rows);
            read += rows?;
        }
        Some(left as f64 / all.max(1) as f64 * read as f64 / tried.max(1) as f64)
    }
}

/// Whether `sort` is a top-k whose scan is stored in about its order, so that it skips most of it.
pub(in crate::rules) fn top_k_skips_most(sort: &SortExec, site: &Site) -> Option<bool> {
    let leaf = nodes(sort.input()).find(|node| only_child(node).is_none())?;
    let (first, schema, rows) = (sort.expr().first(), leaf.schema(), estimate(leaf).rows);
    let at = schema.index_of(first.expr.downcast_ref::<Column>()?.name()).ok()?;
    let wanted = sort.fetch()? as f64 * rows / estimate(sort.input()).rows.max(1.0);
    let key = PhysicalSortExpr::new(column(&schema, at), first.options);
    let read = if super::is_stored_in_order(leaf, at, site) {
        wanted
    } else {
        rows_read_by_top_k(leaf, &[key], wanted)?
    };
    Some(read * 2.0 < rows)
}

/// The rows in the files of `leaf` that may hold one of the first `wanted` by `keys`. A top-k skips the
/// rest. Where all files start with the same value, the next key decides.
pub(super) fn rows_read_by_top_k(
    leaf: &Plan,
    keys: &[PhysicalSortExpr],
    mut wanted: f64,
) -> Option<f64> {
    let (key, later_keys) = keys.split_first()?;
    let at = (*table_columns(leaf).get(as_column(&key.expr)?)?)?;
    let bounds = |file| {
        let (rows, known) = (rows_of(file)?, file.statistics.as_ref()?);
        let known = known.column_statistics.get(at)?;
        let ends = [known.min_value.get_value()?, known.max_value.get_value()?];
        let has_nulls = known.null_count.get_value() != Some(&0);
        let [best, worst] = if key.options.descending { [ends[1], ends[0]] } else { ends };
        (!(has_nulls && key.options.nulls_first)).then_some((best, worst, rows as f64))
    };
    let mut files: Vec<_> = files(as_file_scan(leaf)?).map(bounds).collect::<Option<_>>()?;
    if !later_keys.is_empty() && files.iter().map(|it| it.0).all_equal() {
        return rows_read_by_top_k(leaf, later_keys, wanted);
    }
    let order = |a: &ScalarValue, b| {
        let order = a.partial_cmp(b).unwrap_or(Ordering::Equal);
        if key.options.descending { order.reverse() } else { order }
    };
    files.sort_by(|a, b| order(a.1, b.1));
    let last = files.iter().find(|(.., rows)| {
        wanted -= rows;
        wanted <= 0.0
    })?;
    Some(files.iter().filter(|it| order(it.0, last.1).is_le()).map(|it| it.2).sum())
}
