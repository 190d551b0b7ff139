//! An executor's side of a job: one attempt at one task.

use std::pin::pin;
use std::time::SystemTime;

use datafusion::common::exec_datafusion_err;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalPlanDecodeContext};
use futures::future::{Either, select};

use super::codec::{Converter, TaskReads, decode_schema};
use super::manifest::{Manifest, Written};
use super::metrics::TaskMetrics;
use super::wire::{self, Job, Product, Task, TaskResult, Ticket, Work, from_bytes, to_bytes};
use crate::byte_size::ByteSize;
use crate::common::*;
use crate::compat::after_rules;
use crate::compat::repartition_spill::safe_to_spill_in;
use crate::config::AdaptiveOptions;
use crate::failure::StoreFailure;
use crate::memory::{copy_of, size_of_pool};
use crate::plan::relabel;
use crate::report::Reading;
use crate::stage::StageStore;
use crate::stage::tasks::spawn_detached;
use crate::stage::writer::TaskWriter;
use crate::stats::traffic::Traffic;

/// How long a cancelled task may go on.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CANCELLED: &str = "the job was cancelled, or aqe.stage_store has lost it";

/// Runs the task that `ticket` stands for, with the functions, stores and memory of `ctx`.
///
/// Running a ticket again is harmless. An attempt that fails or is dropped deletes what it wrote.
///
/// A failure that another attempt may not meet, such as a throttled store, is a
/// [`IoError`](datafusion::common::DataFusionError::IoError). That is the only kind that Ballista retries.
pub async fn run_task(
    ticket: &[u8],
    ctx: &TaskContext,
    codec: &dyn PhysicalExtensionCodec,
) -> Result<()> {
    attempt(ticket, ctx, codec).await.map_err(|error| match StoreFailure::of(&error) {
        // As text, or `find_root` would look through it.
        Some(StoreFailure::MayPass) => std::io::Error::other(error.to_string()).into(),
        _ => error,
    })
}

async fn attempt(
    ticket: &[u8],
    ctx: &TaskContext,
    codec: &dyn PhysicalExtensionCodec,
) -> Result<()> {
    let (theirs, ours): (String, _) = (from_bytes(ticket)?, wire::build()?);
    if theirs != ours {
        return exec_err!("the client is {theirs}, but this executor is {ours}");
    }
    let ticket: Ticket = from_bytes(ticket)?;
    let url = Url::parse(&ticket.folder).map_err(|e| exec_datafusion_err!("bad ticket: {e}"))?;
    let store = Arc::new(StageStore::for_task(ctx, &url, ByteSize::new(0))?);
    let folder = store.objects()?;
    let (parts, is_done) = futures::try_join!(
        folder.get_ranges(&ticket.job_object, [&ticket.job, &ticket.task]),
        folder.exists(ticket.result_path()),
    )
    .map_err(|error| error.context("an executor cannot read the job that the client wrote"))?;
    // A scheduler may run a finished task again if it has lost the executor that ran it.
    if is_done {
        return Ok(());
    }
    let (job, task): (Job, Task) = (from_bytes(&parts[0])?, from_bytes(&parts[1])?);
    let cancellation = async {
        loop {
            tokio::time::sleep(CANCEL_CHECK_INTERVAL).await;
            if !folder.exists(ticket.job_object.clone()).await? {
                return exec_err!("{CANCELLED}");
            }
        }
    };

    let (start, timer) = (SystemTime::now(), Instant::now());
    let work = pin!(work(job, &task, &url, ctx, codec));
    let (Either::Left((done, _)) | Either::Right((done, _))) =
        select(work, pin!(cancellation)).await;
    let (product, written) = done?;
    let memory = size_of_pool(&**ctx.memory_pool()).unwrap_or(usize::MAX);
    let result = to_bytes(&TaskResult { start, elapsed: timer.elapsed(), memory, product })?;
    // As a task of its own, since stopping halfway could leave objects behind.
    spawn_detached(commit(ticket.clone(), url.clone(), Arc::clone(&store), written, result)).await?
}

async fn commit(
    ticket: Ticket,
    url: Url,
    store: Arc<StageStore>,
    mut written: Written,
    result: Vec<u8>,
) -> Result<()> {
    let folder = store.objects()?;
    let _until_the_commit_ends = folder.remove_when_unused(&url);
    // From here another attempt may take the task as done, so only a cancellation deletes its rows.
    written.keep();
    written.put(folder, &ticket.result_path(), result).await?;
    // The client deletes the job and then clears its folder. So either the job is found to be gone
    // here, or the client is yet to look.
    if !folder.exists(ticket.job_object).await? {
        written.discard().await;
        return exec_err!("{CANCELLED}");
    }
    Ok(())
}

async fn work(
    job: Job,
    task: &Task,
    folder: &Url,
    ctx: &TaskContext,
    codec: &dyn PhysicalExtensionCodec,
) -> Result<(Product, Written)> {
    let mut config = SessionConfig::new().with_option_extension(AdaptiveOptions::default());
    for (name, value) in &job.settings {
        config.options_mut().set(name, value)?;
    }
    // Or each task would read the files of all the others too.
    config.options_mut().execution.enable_file_stream_work_stealing = false;
    let ctx = safe_to_spill_in(&Arc::new(copy_of(ctx).with_session_config(config)))?;
    let limit = ByteSize::new(job.spill_limit);
    let store = Arc::new(StageStore::for_task(&ctx, folder, limit)?);
    let _until_the_work_ends = store.objects()?.remove_when_unused(folder);
    let schema = decode_schema(&job.schema)?;

    let (plan, shuffle) = match job.work {
        Work::Keys { columns } => {
            let read = task.reads.get(&0).ok_or_else(|| exec_datafusion_err!("nothing to read"))?;
            let keys = read.stage(schema, &store)?.key_set(&columns, &store, 1).await?;
            return Ok((Product { keys, ..Product::default() }, Written::default()));
        }
        Work::Stage { plan, key_sets, shuffle } => {
            let reads = TaskReads { manifests: &task.reads, store: &store };
            let converter = Converter::for_task(reads, &key_sets)?;
            let decoding = PhysicalPlanDecodeContext::new(&ctx, codec);
            let shuffle =
                shuffle.map(|it| it.map_keys(|key| converter.decode_key(key, &schema, &decoding)));
            (converter.decode(&plan, &decoding)?, shuffle.transpose()?)
        }
    };
    let traffic = Arc::new(Traffic::default());
    #[cfg(feature = "parquet")]
    let plan = {
        let options = AdaptiveOptions::of(ctx.session_config().options());
        let reads =
            crate::reading::Reads::new(&ctx, &options, Arc::default(), None, Arc::clone(&traffic));
        crate::rules::scan::read_ahead::for_task(&plan, &reads)?
    };
    let plan = after_rules(plan)?;
    let mut writer = TaskWriter::new(store, shuffle, 1, ctx.session_config().batch_size());
    let mut stream = plan.execute(task.partition, ctx)?;
    while let Some(batch) = stream.try_next().await? {
        writer.push(relabel(batch, &schema)?).await?;
        tokio::task::consume_budget().await;
    }
    drop(stream);
    let mut output = writer.finish().await?;
    let (rows, written) = Manifest::of(&output)?;
    let (metrics, Reading { requests, bytes_fetched, .. }) =
        (TaskMetrics::of(&plan), traffic.totals());
    let profiler = output.profiler.take();
    Ok((Product { rows, profiler, keys: None, metrics, requests, bytes_fetched }, written))
}
