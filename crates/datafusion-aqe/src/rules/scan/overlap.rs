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

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileGroup;

use super::{may_divide, rearrange_scans};
use crate::operators::FanInExec;
use crate::plan::scan::Scan;
use crate::plan::source::{has_own_parquet_reader, is_remote, is_remote_scan};
use crate::plan::{Plan, may_stop_early, nodes};
use crate::rules::PlanningContext;
use crate::rules::rule::{Outcome, Rule, Site};

const READERS_PER_PARTITION: usize = 3;
const MOST_READERS: usize = 256;
/// Each reader may hold a whole file, outside the memory pool.
const LARGEST_FILE: u64 = 4 << 20;

/// For an optimized fragment, whose every node keeps its partitions.
pub(in crate::rules) struct OverlapReads;

#[async_trait]
impl Rule for OverlapReads {
    fn find(root: &Plan, site: &Site) -> Option<Self> {
        (may_divide(site) && nodes(root).any(is_remote_scan) && !may_stop_early(root))
            .then_some(Self)
    }

    async fn apply(self: Box<Self>, root: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        let overlapped =
            |scan: &Scan, _: &[&Plan]| Ok(is_remote(&scan.config).then(|| overlap(scan)).flatten());
        rearrange_scans(&root, &overlapped).map(Outcome::unreported)
    }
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
