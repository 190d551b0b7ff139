//! The rows that a Parquet scan is to read of each of its files.

use datafusion::common::Statistics;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::file::metadata::ParquetMetaData;

use super::footers::Footers;
use super::skipping::rows_of;
use crate::common::*;
use crate::plan::scan::Scan;

#[derive(Clone)]
pub(super) struct Selected {
    pub footer: Arc<ParquetMetaData>,
    /// Ascending, and apart.
    pub rows: Vec<Range<usize>>,
}

/// In the order of the scan's files. `None` for a file that is read as its provider gave it.
pub(super) struct Selections(pub Vec<Option<Selected>>);

impl Selected {
    pub fn all_rows(&self) -> usize {
        self.footer.row_groups().iter().map(|group| group.num_rows() as usize).sum()
    }

    pub fn kept_rows(&self) -> usize {
        self.rows.iter().map(ExactSizeIterator::len).sum()
    }

    /// Piece `piece` of `pieces`, by rows.
    pub fn piece(&self, piece: usize, pieces: usize) -> Self {
        let (total, mut before) = (self.kept_rows(), 0);
        let wanted = total * piece / pieces..total * (piece + 1) / pieces;
        let overlap = |run: &Range<usize>| {
            let within = |at: usize| run.start + at.saturating_sub(before).min(run.len());
            let kept = within(wanted.start)..within(wanted.end);
            before += run.len();
            (!kept.is_empty()).then_some(kept)
        };
        Self {
            footer: Arc::clone(&self.footer),
            rows: self.rows.iter().filter_map(overlap).collect(),
        }
    }

    /// `None` if it keeps no row.
    pub fn of_file(&self, file: &PartitionedFile) -> Result<Option<PartitionedFile>> {
        if self.rows.is_empty() || self.kept_rows() == self.all_rows() {
            return Ok((!self.rows.is_empty()).then(|| file.clone()));
        }
        let rows =
            RowSelection::from_consecutive_ranges(self.rows.iter().cloned(), self.all_rows());
        let access =
            ParquetAccessPlan::try_new_from_overall_row_selection(rows, self.footer.row_groups())?;
        // The file's bounds hold for each part of it, but its row count does not.
        let inexact = |whole: &Statistics| whole.clone().with_num_rows(whole.num_rows.to_inexact());
        let statistics = file.statistics.as_deref().map(inexact).map(Arc::new);
        Ok(Some(
            PartitionedFile { statistics, ..file.clone() }
                .with_extension(access)
                .with_extension(self.clone()),
        ))
    }
}

impl Selections {
    /// All rows of each file, or those that an earlier rule has left.
    pub fn as_given(scan: &Scan, footers: &Footers) -> Self {
        let of_file = |file: &PartitionedFile| {
            file.extensions.get::<Selected>().cloned().or_else(|| {
                let none = Selected { footer: footers.of(file)?, rows: Vec::new() };
                Some(Selected { rows: vec![0..none.all_rows(); 1], ..none })
            })
        };
        Self(scan.files().map(of_file).collect())
    }

    pub fn all_rows(&self) -> usize {
        self.0.iter().flatten().map(Selected::all_rows).sum()
    }

    pub fn kept_rows(&self) -> usize {
        self.0.iter().flatten().map(Selected::kept_rows).sum()
    }

    pub fn apply(&self, scan: Scan) -> Result<Scan> {
        let chosen = scan.files().zip(&self.0).map(|(file, selected)| match selected {
            Some(selected) => selected.of_file(file),
            None => Ok(Some(file.clone())),
        });
        let mut chosen = chosen.try_collect::<_, Vec<_>, _>()?.into_iter();
        Ok(scan.with_files(|_| chosen.next().flatten()))
    }
}

/// Of the rows in its files, if a rule has selected some.
pub(super) fn selected_share(scan: &Scan) -> Option<f64> {
    let (mut kept, mut all, mut is_selected) = (0, 0, false);
    for file in scan.files() {
        let selected = file.extensions.get::<Selected>();
        let rows = rows_of(file).unwrap_or(0);
        kept += selected.map_or(rows, Selected::kept_rows);
        all += selected.map_or(rows, Selected::all_rows);
        is_selected |= selected.is_some();
    }
    is_selected.then(|| kept as f64 / all.max(1) as f64)
}
