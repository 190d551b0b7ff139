//! What a client and its tasks write for each other. It lasts no longer than a query, and both
//! ends must be the same release.

use std::time::SystemTime;

use datafusion::arrow::array::{Int64Array, StringArray};
use datafusion::common::exec_datafusion_err;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::metrics::TaskMetrics;
use crate::common::*;
use crate::stage::Shuffle;
use crate::stats::keys::{KeyProfiler, KeySet, hash_keys};

/// All that a scheduler is given of a task.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ticket {
    /// It comes first, so that any release can read it.
    pub build: String,
    /// URL of the query's folder in the stage store.
    pub folder: String,
    /// Path of the job's object. A task stops when that is gone.
    pub job_object: String,
    /// Where the [`Job`] lies in it.
    pub job: Range<u64>,
    /// Where the [`Task`] lies in it.
    pub task: Range<u64>,
}

impl Ticket {
    /// Every attempt writes its [`TaskResult`] to this one place, so only one of them counts.
    pub fn result_path(&self) -> String {
        format!("{}.{}.result", self.job_object, self.task.start)
    }
}

/// What a job's tasks have in common.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    /// The options that matter to a task, where they differ from the defaults.
    pub settings: BTreeMap<String, String>,
    pub spill_limit: usize,
    pub schema: Vec<u8>,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    /// Run one partition of a plan, and store its rows.
    Stage { plan: Vec<u8>, key_sets: Vec<Vec<u8>>, shuffle: Option<Shuffle<Vec<u8>>> },
    /// Gather these columns' keys from the task's one read.
    Keys { columns: Vec<usize> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub partition: usize,
    /// Its share of each stage read that it uses, by that read's number in the plan.
    pub reads: BTreeMap<usize, Manifest>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TaskResult {
    pub start: SystemTime,
    pub elapsed: Duration,
    /// `usize::MAX` if its pool has no limit.
    pub memory: usize,
    pub product: Product,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Product {
    pub rows: Manifest,
    pub profiler: Option<KeyProfiler>,
    pub keys: Option<KeySet>,
    pub metrics: TaskMetrics,
    /// Of its read-ahead.
    pub requests: u64,
    pub bytes_fetched: u64,
}

/// Names the release, and how it hashes: two machines that differ would part equal keys.
pub(super) fn build() -> Result<String> {
    let key: [ArrayRef; 2] =
        [Arc::new(Int64Array::from(vec![1])), Arc::new(StringArray::from(vec!["key"]))];
    Ok(format!(
        "datafusion-aqe {} on DataFusion {} with hash {:x?}",
        env!("CARGO_PKG_VERSION"),
        datafusion::DATAFUSION_VERSION,
        hash_keys(&key, 0)?
    ))
}

pub(super) fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, Vec::new())
        .map_err(|error| exec_datafusion_err!("cannot encode a cluster message: {error}"))
}

pub(super) fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| exec_datafusion_err!("a cluster message is corrupt: {error}"))
}
