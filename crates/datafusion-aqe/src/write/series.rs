//! Writes rows to one file after another, each of about the size that is wanted.

use futures::future::try_join_all;
use object_store::path::Path;

use super::files::{ClosedFile, Files, OpenFile};
use super::sink::{is_compressed_text, table_folder};
use super::size::Density;
use crate::common::*;
use crate::config::AdaptiveOptions;
use crate::stage::data_size;
use crate::stats::Size;

/// With this many bytes of rows for each open file, another is worth its core.
pub(super) const BYTES_FOR_A_LANE: usize = 32 << 20;
const BYTES_FOR_A_COMPRESSED_LANE: usize = 512 << 10;
/// A file with fewer rows is mostly its own header and footer.
const LEAST_FILE_ROWS: usize = 16;

pub(super) struct Series {
    files: Arc<Files>,
    folder: Path,
    open: Option<(OpenFile, Size)>,
    /// It is completed while the next one fills.
    full: Option<(ClosedFile, Size)>,
    density: Option<Density>,
    rows: u64,
}

impl Series {
    pub fn new(files: &Arc<Files>, folder: Path) -> Self {
        Self { files: Arc::clone(files), folder, open: None, full: None, density: None, rows: 0 }
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let whole = Size { rows: batch.num_rows(), bytes: data_size(&batch).max(batch.num_rows()) };
        let row_bytes = whole.bytes as f64 / whole.rows.max(1) as f64;
        self.files.sizer.offer(&batch, whole);
        let mut start = 0;
        loop {
            let held = self.open.as_ref().map_or(Size::default(), |(_, held)| *held);
            let room = (self.room(held, whole).await? as f64 / row_bytes) as usize;
            let rows = room.max(LEAST_FILE_ROWS.saturating_sub(held.rows)).min(whole.rows - start);
            let (file, held) = match &mut self.open {
                Some(open) => open,
                closed => closed.insert((self.files.open(&self.folder)?, Size::default())),
            };
            file.push(batch.slice(start, rows)).await?;
            *held = *held + Size { rows, bytes: (rows as f64 * row_bytes) as usize };
            start += rows;
            if start == whole.rows {
                return Ok(());
            }
            self.end_file().await?;
        }
    }

    /// The bytes of rows like `next` that a file can still take.
    async fn room(&self, held: Size, next: Size) -> Result<usize> {
        let Files { sizer, exec, ctx, .. } = &*self.files;
        let density = match self.density {
            Some(density) => density,
            None if sizer.surely_fits(held.bytes + next.bytes) => return Ok(usize::MAX),
            None => sizer.sampled_density(exec, ctx).await?,
        };
        Ok(sizer.capacity(density, held + next).saturating_sub(held.bytes))
    }

    async fn end_file(&mut self) -> Result<()> {
        self.measure_full().await?;
        self.full = self.open.take().map(|(file, held)| (file.close(), held));
        if self.density.is_none() {
            self.measure_full().await?;
        }
        Ok(())
    }

    async fn measure_full(&mut self) -> Result<()> {
        let Some((mut file, held)) = self.full.take() else { return Ok(()) };
        self.rows += file.rows().await?;
        let size = self.files.staging.size_of(&file.path);
        self.density = size.map(|size| Density::of(size, held)).or(self.density);
        Ok(())
    }

    fn has_filled_a_file(&self) -> bool {
        self.rows > 0
    }

    /// Completes its files, and counts their rows.
    pub async fn finish(mut self) -> Result<u64> {
        let last = self.open.take().map(|(file, _)| file.close());
        for mut file in self.full.take().map(|(file, _)| file).into_iter().chain(last) {
            self.rows += file.rows().await?;
        }
        Ok(self.rows)
    }
}

/// A write without partitions. It starts with one file, and opens up to DataFusion's number side by
/// side as the output proves large. With a stated size, it does so only as files fill.
pub(super) async fn write_in_lanes(
    files: &Arc<Files>,
    options: &AdaptiveOptions,
    mut rows: SendableRecordBatchStream,
) -> Result<u64> {
    let folder = table_folder(&files.exec)?;
    let most_lanes =
        files.ctx.session_config().options().execution.minimum_parallel_output_files.get();
    let is_eager = options.parallelism_first && !options.states_file_size();
    let lane_bytes = match is_compressed_text(files.exec.sink()) {
        true => BYTES_FOR_A_COMPRESSED_LANE,
        false => BYTES_FOR_A_LANE,
    };
    let (mut lanes, mut turn, mut bytes) = (Vec::<Series>::new(), 0, 0);
    while let Some(batch) = rows.try_next().await? {
        // As in stock, a first batch without rows still makes a file, which holds the schema.
        if batch.num_rows() == 0 && !lanes.is_empty() {
            continue;
        }
        let is_large = is_eager && bytes > lanes.len() * lane_bytes;
        if lanes.len() < most_lanes && (is_large || lanes.iter().all(Series::has_filled_a_file)) {
            lanes.push(Series::new(files, folder.clone()));
        }
        if is_eager && lanes.len() < most_lanes {
            bytes += data_size(&batch);
        }
        turn = (turn + 1) % lanes.len();
        lanes[turn].push(batch).await?;
    }
    finish_all(lanes).await
}

pub(super) async fn finish_all(series: impl IntoIterator<Item = Series>) -> Result<u64> {
    let rows = try_join_all(series.into_iter().map(Series::finish)).await?;
    Ok(rows.into_iter().sum())
}
