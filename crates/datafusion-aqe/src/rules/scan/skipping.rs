//! How much of a scan DataFusion's own plan would read. A rewrite has to beat that, and not a read
//! of everything.
//!
//! What a LIMIT spares is in [`Demand`](crate::rules::Demand), and what an order spares is in
//! [`is_sorted_by`](crate::plan::aggregate::is_sorted_by).

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::pruning::PrunableStatistics;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use itertools::Itertools;

use super::FilteredScan;
use crate::plan::Expr;
use crate::plan::expr::{as_column, column, substitute};
use crate::plan::scan::Scan;
use crate::plan::source::table_columns;
use crate::plan::{Plan, nodes};
use crate::rules::costs::ROWS_WORTH_SKIPPING;
use crate::rules::estimator::estimate;
use crate::rules::rule::Site;
use crate::rules::selectivity::kept_share;

/// Of more files than this, evenly spaced ones stand for the rest.
const FILES_TRIED: usize = 32;
/// About one page.
const ROWS_OF_SMALL_FILE: usize = 20_000;

fn rows_of(file: &PartitionedFile) -> Option<usize> {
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

/// For many small files: `scan` without those that `bounds` rule out, all tested at once. DataFusion
/// would prepare that test again for each file, and find little to skip within one.
pub(in crate::rules) fn without_small_files(
    scan: &Scan,
    leaf: &Plan,
    bounds: &Expr,
) -> Option<Scan> {
    let (count, rows) = (scan.files().count(), scan.files().map(rows_of).sum::<Option<usize>>()?);
    let applies = count > FILES_TRIED
        && rows / count <= ROWS_OF_SMALL_FILE
        && scan.config.expr_adapter_factory.is_none();
    let (scan, leaf, predicate) =
        (applies.then(|| scan.clone())?, Arc::clone(leaf), Arc::clone(bounds));
    let filtered = FilteredScan { scan, leaf, predicate };
    let mut kept = filtered.tested_on_files()?.2.into_iter();
    Some(filtered.scan.with_files(|file| (kept.next() != Some(false)).then(|| file.clone())))
}

impl FilteredScan {
    /// Its filter over the columns of its files, and whether each file may hold a row that passes.
    fn tested_on_files(&self) -> Option<(Expr, Arc<PruningPredicate>, Vec<bool>)> {
        let (read, schema) = (table_columns(&self.leaf), self.scan.config.file_schema());
        let in_file = |at: usize| {
            (*read.get(at)?).filter(|at| *at < schema.fields().len()).map(|at| column(schema, at))
        };
        let predicate = substitute(&self.predicate, in_file).ok()?;
        let pruning = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema));
        let pruning = pruning.build(Arc::clone(&predicate))?;
        let known: Vec<Arc<Statistics>> =
            self.scan.files().map(|file| file.statistics.clone()).collect::<Option<_>>()?;
        let kept = pruning.prune(&PrunableStatistics::new(known, Arc::clone(schema))).ok()?;
        Some((predicate, pruning, kept))
    }

    /// The share of its rows that are in files, row groups and pages which its filter cannot skip.
    #[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
    pub(super) fn share_read(&self, site: &Site) -> Option<f64> {
        let (predicate, pruning, kept) = self.tested_on_files()?;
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

    /// The rows in the files that may hold one of the first `winners` by `key`. A top-k opens those
    /// first, and then skips the rest.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub(super) fn rows_read_by_top_k(&self, key: &PhysicalSortExpr, winners: usize) -> Option<f64> {
        let at = (*table_columns(&self.leaf).get(as_column(&key.expr)?)?)?;
        let bounds = |file| {
            let (rows, known) = (rows_of(file)?, file.statistics.as_ref()?);
            let known = known.column_statistics.get(at)?;
            let ends = [known.min_value.get_value()?, known.max_value.get_value()?];
            let has_nulls = known.null_count.get_value() != Some(&0);
            let [best, worst] = if key.options.descending { [ends[1], ends[0]] } else { ends };
            (!(has_nulls && key.options.nulls_first)).then_some((best, worst, rows as f64))
        };
        let mut files: Vec<_> = self.scan.files().map(bounds).collect::<Option<_>>()?;
        let order = |a: &datafusion::common::ScalarValue, b| {
            let order = a.partial_cmp(b).unwrap_or(Ordering::Equal);
            if key.options.descending { order.reverse() } else { order }
        };
        files.sort_by(|a, b| order(a.1, b.1));
        let mut wanted = winners as f64 / kept_share(&self.predicate, &[]).max(f64::EPSILON);
        let last = files.iter().find(|(.., rows)| {
            wanted -= rows;
            wanted <= 0.0
        })?;
        Some(files.iter().filter(|it| order(it.0, last.1).is_le()).map(|it| it.2).sum())
    }
}
