//! Divides a Parquet scan by rows where it has too few row groups to keep its partitions busy.
//!
//! DataFusion divides a file at row groups, which often hold a million rows each. Its own plans hide
//! that by running many scans at once. Stages run in turn, so that each can filter the next, and a
//! scan of one row group would leave every other core idle.
//!
//! The pieces select every row once, and no operator above them relies on their order.
//!
//! ```text
//! [file]   =>   [file, first half of its rows] [file, second half]
//! ```

use datafusion::datasource::physical_plan::FileGroup;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_expr::expressions::Column;

use super::footers::Footers;
use super::selection::{Selected, Selections};
use super::{FilteredScan, has_free_layout, replace_free_leaves};
use crate::config::Scale;
use crate::plan::join::is_join;
use crate::plan::may_stop_early;
use crate::plan::source::as_parquet;
use crate::rules::prelude::*;

/// Each piece decodes its columns' dictionaries again.
const LEAST_PIECE_ROWS: usize = 48 << 10;
/// A second piece for each partition evens out their work, which pays only if the pieces are large.
const PIECES_PER_PARTITION: usize = 2;
const LARGE_PIECE_ROWS: usize = 512 << 10;

pub(in crate::rules) struct ScanSplit {
    partitions: usize,
    scale: Scale,
    /// Planning has read the footers. A file whose footer is not here stays whole.
    footers: Footers,
}

#[async_trait]
impl Rule for ScanSplit {
    fn find(root: &Plan, site: &Site) -> Option<Self> {
        let partitions = site.partitions.min(site.context?.machine.cores);
        let may_divide =
            site.options.enable_scan_split && site.config.optimizer.repartition_file_scans;
        // A scan with a limit skips row groups by their whole row counts.
        let applies =
            site.above.is_empty() && partitions > 1 && may_divide && !may_stop_early(root);
        applies.then_some(Self {
            partitions,
            scale: site.options.scale,
            footers: Footers::at(site)?,
        })
    }

    async fn apply(
        self: Box<Self>,
        fragment: Plan,
        context: &Arc<PlanningContext>,
    ) -> Result<Outcome> {
        replace_free_leaves(&fragment, &|leaf, ancestors| {
            let Some(scan) = &Scan::of(leaf).filter(|scan| has_free_layout(&scan.config)) else {
                return Ok(None);
            };
            let bounding = bounding_operator(ancestors);
            let is_worth_it = |pieces: &Scan| {
                let filtered = ancestors.last().and_then(|it| FilteredScan::of(it));
                let share = filtered.and_then(|it| it.share_read(&context.site())).unwrap_or(1.0);
                let rows = pieces.config.statistics().num_rows.get_value().copied();
                rows.is_none_or(|rows| {
                    share * rows as f64 >= self.scale.of(LEAST_PIECE_ROWS) as f64
                })
            };
            let pieces = self.split(scan, bounding.is_some())?.filter(is_worth_it).or_else(|| {
                let top_k = bounding?.downcast_ref::<SortExec>()?;
                let has_join = ancestors.iter().any(|node| is_join(node));
                has_join.then(|| self.without_page_index(scan, top_k))?
            });
            Ok(pieces.map(Scan::into_plan))
        })
        .map(Outcome::unreported)
    }
}

impl ScanSplit {
    /// For a file that is in the order of a top-k's first key. A join's filter would select rows by
    /// the page index, and so stop the top-k from skipping nearly every row group.
    fn without_page_index(&self, scan: &Scan, top_k: &SortExec) -> Option<Scan> {
        let footer = self.footers.of(scan.files().next()?)?;
        let key = top_k.expr().first().expr.downcast_ref::<Column>()?;
        let source =
            as_parquet(&scan.config).filter(|_| is_ordered_by(&footer, key.name()))?.clone();
        Some(scan.clone().with_source(Arc::new(source.with_enable_page_index(false))))
    }

    fn split(&self, scan: &Scan, skips_row_groups: bool) -> Result<Option<Scan>> {
        let wanted = self.partitions * PIECES_PER_PARTITION;
        if as_parquet(&scan.config).is_none() || scan.files().nth(wanted - 1).is_some() {
            return Ok(None);
        }
        let selections = Selections::as_given(scan, &self.footers);
        let (total, least_rows) = (selections.kept_rows(), self.scale.of(LEAST_PIECE_ROWS));
        let is_whole = total == selections.all_rows();
        let Some(selected) = selections.0.into_iter().collect::<Option<Vec<Selected>>>() else {
            return Ok(None);
        };
        let groups = selected.iter().flat_map(|it| it.footer.row_groups());
        let largest_group = groups.clone().map(|group| group.num_rows() as usize).max();
        let are_large = total / wanted >= self.scale.of(LARGE_PIECE_ROWS);
        let piece_rows =
            total.div_ceil(if are_large { wanted } else { self.partitions }).max(least_rows);
        // DataFusion divides a file by its bytes, which is even only if all of them are read.
        if skips_row_groups && groups.count() > 1
            || total < 2 * least_rows
            || is_whole && largest_group <= Some(piece_rows)
        {
            return Ok(None);
        }
        let pieces = scan.files().zip(&selected).flat_map(|(file, selected)| {
            let count = ((selected.kept_rows() + piece_rows / 2) / piece_rows).max(1);
            (0..count)
                .filter_map(move |piece| selected.piece(piece, count).of_file(file).transpose())
        });
        let groups = pieces.collect::<Result<FileGroup>>()?.split_files(self.partitions);
        Ok(Some(scan.clone().with_groups(groups)))
    }
}

/// Whether there are several row groups, and their bounds on an integer or time column rise or fall.
pub(super) fn is_ordered_by(footer: &ParquetMetaData, name: &str) -> bool {
    let least = |group: &RowGroupMetaData| {
        let chunk = group.columns().iter().find(|chunk| chunk.column_path().parts() == [name])?;
        match chunk.statistics()? {
            Statistics::Int32(values) => values.min_opt().map(|&min| i64::from(min)),
            Statistics::Int64(values) => values.min_opt().copied(),
            _ => None,
        }
    };
    let starts: Vec<_> =
        footer.row_groups().iter().map(least).collect::<Option<_>>().unwrap_or_default();
    starts.len() > 2 && (starts.is_sorted_by(|a, b| a < b) || starts.is_sorted_by(|a, b| a > b))
}

/// The top-k, `min` or `max` above a scan that skips row groups by the bound that it has reached.
/// DataFusion does not do that in a file with a selection of rows.
pub(super) fn bounding_operator<'a>(ancestors: &[&'a Plan]) -> Option<&'a Plan> {
    let is_bounding = |node: &Plan| {
        node.is::<SortExec>() && node.fetch().is_some()
            || node.is::<AggregateExec>() && !node.dynamic_expressions_produced().is_empty()
    };
    let reads_all = |node: &Plan| node.is::<AggregateExec>() || window_exprs(node).is_some();
    let nearest = ancestors.iter().rev().find(|node| is_bounding(node) || reads_all(node));
    nearest.copied().filter(|node| is_bounding(node))
}
