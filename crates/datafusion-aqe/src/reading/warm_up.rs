//! Fetches the start of a scan whose turn comes later, while the stages before it run.

use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::Reads;
use super::pace::Pace;
use super::parts::Scan;
use crate::plan::prelude::*;
use crate::plan::source::files;
use crate::stage::tasks::spawn;

/// Of each scan. Reading ahead takes over from there.
const MOST_BYTES: usize = 24 << 20;
const FOOTERS_AT_ONCE: usize = 16;

impl Reads {
    /// Fetches the first footers of `leaf`, and these `columns` of its table.
    pub fn warm_up(&self, leaf: &Plan, columns: Vec<usize>) {
        let Some((config, mut source)) = self.source(leaf, false) else { return };
        let is_wanted =
            source.is_plain && source.cache.is_none() && !Pace::of(&source.url).is_fast();
        let Some(fetcher) = source.fetcher.clone().filter(|_| is_wanted) else { return };
        source.is_for_later = true;
        let scan = Arc::new(Scan::new(config, Arc::new(source)));
        let files = files(config).take(4 * FOOTERS_AT_ONCE).cloned().collect_vec();
        let work = async move {
            let open = |file| Arc::clone(&scan).parts(file, false);
            let (mut parts, mut left) =
                (stream::iter(files).map(open).buffered(FOOTERS_AT_ONCE), MOST_BYTES);
            while let Some(parts) = parts.next().await {
                for part in parts? {
                    let Some(group) = part.group else { continue };
                    let chunks = scan.chunks(&group.footer, group.number, &columns);
                    let ranges = chunks.filter_map(byte_range).collect_vec();
                    let bytes: usize = ranges.iter().map(|it| (it.end - it.start) as usize).sum();
                    if bytes > left.min(fetcher.room_for_later()) {
                        return Ok(());
                    }
                    left -= bytes;
                    drop(scan.source.fetch(&part.file, ranges));
                }
            }
            Result::<()>::Ok(())
        };
        self.warming_up.lock().push(spawn(work).boxed());
    }
}

/// The chunk's own method panics on a negative number.
fn byte_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let start = u64::try_from(start).ok()?;
    Some(start..start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?)
}
