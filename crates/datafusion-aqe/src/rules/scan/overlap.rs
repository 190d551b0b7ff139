//! Reads more of a remote scan's small Parquet files at once.
//!
//! Such a scan mostly waits for its store. DataFusion's own plans overlap the waits of several
//! scans. Stages run in turn, so each scan has to keep as many requests in flight by itself.
//!
//! Each file is still read once, and no operator above relies on their order.
//!
//! ```text
//! scan in 4 partitions   =>   FanIn to 4 partitions, over the scan in 12
//! ```

use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileGroup;

use super::rearrange_scans;
use crate::operators::FanInExec;
use crate::plan::scan::Scan;
use crate::plan::source::{has_own_parquet_reader, is_remote};
use crate::plan::{Plan, may_stop_early};

const READERS_PER_PARTITION: usize = 3;
const MOST_READERS: usize = 256;
/// Each reader may hold a whole file, outside the memory pool.
const LARGEST_FILE: u64 = 4 << 20;

/// `optimized`, whose every node keeps its partitions.
pub(crate) fn overlap_scans(optimized: Plan) -> Result<Plan> {
    if may_stop_early(&optimized) {
        return Ok(optimized);
    }
    rearrange_scans(&optimized, &|scan, _| {
        Ok(is_remote(&scan.config).then(|| overlap(scan)).flatten())
    })
}

fn overlap(scan: &Scan) -> Option<Plan> {
    let files: FileGroup = scan.files().cloned().collect();
    let partitions = scan.config.file_groups.len();
    let readers = (partitions * READERS_PER_PARTITION).min(MOST_READERS).min(files.len());
    // Other readers may keep a request open between batches. One partition reads in order.
    let pays = has_own_parquet_reader(&scan.config)
        && (2..readers).contains(&partitions)
        && files.iter().all(|file| file.effective_size() <= LARGEST_FILE);
    pays.then(|| {
        FanInExec::over(
            scan.clone().with_groups(files.split_files(readers)).into_plan(),
            partitions,
        )
    })
}
