//! The client's side of a write whose files a cluster's tasks may make.
//!
//! A task leaves its files in a hidden folder, and gives their names as its rows. Only one attempt's
//! rows reach the client, which publishes those files and deletes all others.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use datafusion::arrow::datatypes::UInt64Type;
use datafusion::physical_plan::empty::EmptyExec;
use itertools::izip;
use object_store::path::Path;

use super::Write;
use super::folders::key_columns;
use super::series::BYTES_FOR_A_LANE;
use super::sink::{file_config, unordered_copy};
use super::staging::Staging;
use crate::memory::copy_of;
use crate::plan::prelude::*;
use crate::report::Objection;

/// S3 copies no larger object in one request.
const LARGEST_MOVED_FILE: usize = 4 << 30;

pub(crate) struct Delegation {
    /// Over no rows.
    pub exec: DataSinkExec,
    /// The address of the node that gives the rows.
    query: usize,
    file_bytes: usize,
    /// With fewer bytes of rows in memory, a task would make a file that is too small.
    pub least_task_bytes: usize,
    staging: OnceLock<Staging>,
    rows: AtomicU64,
}

impl Delegation {
    /// `None` unless we choose its files, and its rows come straight from an adapted query.
    pub(super) fn of(write: &Write) -> Option<Arc<Self>> {
        let (options, config) = write.sized()?;
        if write.objection(options, config).is_some() {
            return None;
        }
        let file_bytes = options.target_file_size.bytes();
        let no_rows = Arc::new(EmptyExec::new(write.exec.input().schema()));
        Some(Arc::new(Self {
            query: write.query?,
            exec: copy_over(&write.exec, no_rows)?,
            file_bytes,
            least_task_bytes: match options.parallelism_first && !options.states_file_size() {
                true => options.scale.of(BYTES_FOR_A_LANE),
                // Rows shrink in a file.
                false => file_bytes.saturating_mul(8),
            },
            staging: OnceLock::new(),
            rows: 0.into(),
        }))
    }

    pub(super) fn offered_in(self: &Arc<Self>, ctx: &TaskContext) -> Arc<TaskContext> {
        let config = ctx.session_config().clone().with_extension(Arc::clone(self));
        Arc::new(copy_of(ctx).with_session_config(config))
    }

    /// Only the node right beneath the sink gets it, and not a query inside that one.
    pub fn offered_to(query: &impl ExecutionPlan, ctx: &TaskContext) -> Option<Arc<Self>> {
        let offered = ctx.session_config().get_extension::<Self>();
        offered.filter(|it| it.query == std::ptr::from_ref(query).addr())
    }

    pub(super) fn begin(&self, staging: &Staging) {
        self.staging.get_or_init(|| staging.clone());
    }

    fn staging(&self) -> Result<&Staging> {
        self.staging.get().ok_or_else(|| internal_datafusion_err!("a write has not begun"))
    }

    /// Those that tasks have written.
    pub(super) fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    pub fn schema(&self) -> SchemaRef {
        self.exec.input().schema()
    }

    pub fn objection(&self) -> Option<Objection> {
        let reason =
            "a store cannot move such large files into place, so the client writes the rows";
        (self.file_bytes > LARGEST_MOVED_FILE)
            .then_some(Objection::by("aqe.target_file_size", reason))
    }

    /// The columns that choose a row's folder.
    pub fn folder_keys(&self) -> Result<Vec<Expr>> {
        let (schema, config) = (self.schema(), file_config(&self.exec)?);
        Ok(key_columns(config, &schema)?.into_iter().map(|at| column(&schema, at)).collect())
    }

    /// A plan in which each partition of `rows` is written by a task. `None` if this process could not
    /// move their files into place.
    #[cfg(feature = "cluster")]
    pub async fn by_tasks(&self, rows: Plan) -> Result<Option<Plan>> {
        use super::sink::{not_a_file_sink, table_folder};

        let table = table_folder(&self.exec)?;
        let Ok(folder) = self.staging()?.share_folder(table).await else { return Ok(None) };
        let exec = copy_over(&self.exec, rows).ok_or_else(not_a_file_sink)?;
        Ok(Some(super::WriteFilesExec::over(exec, self.schema(), folder)))
    }

    /// Takes on the files that such a plan has named. False, with none taken, if a task could not write.
    pub fn adopt(&self, names: &[RecordBatch]) -> Result<bool> {
        if names.iter().flat_map(RecordBatch::columns).any(|column| column.null_count() > 0) {
            return Ok(false);
        }
        for batch in names {
            let [paths, hidden, rows] = batch.columns() else {
                return internal_err!("a task has named no files");
            };
            let [paths, hidden] =
                [paths, hidden].map(|it| it.as_string_opt::<i32>().into_iter().flatten().flatten());
            let rows = rows.as_primitive_opt::<UInt64Type>().into_iter().flatten().flatten();
            for (path, hidden, rows) in izip!(paths, hidden, rows) {
                self.staging()?.adopt(&Path::parse(path)?, Path::parse(hidden)?);
                self.rows.fetch_add(rows, Relaxed);
            }
        }
        Ok(true)
    }
}

fn copy_over(exec: &DataSinkExec, rows: Plan) -> Option<DataSinkExec> {
    Some(DataSinkExec::new(rows, unordered_copy(exec)?, exec.sort_order().clone()))
}
