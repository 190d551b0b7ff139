//! The client's side of a job: write it to the store, have it run, and read its results.

use std::time::SystemTime;

use datafusion::common::config_err;
use datafusion::config::ConfigEntry;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;

use super::ClusterConnection;
use super::codec::{Converter, encode_schema};
use super::manifest::JobObject;
use super::metrics;
use super::task_inputs::{Needed, needed_by};
use super::wire::{self, Job, Task, TaskResult, Ticket, Work, from_bytes, to_bytes};
use crate::config::AdaptiveOptions;
use crate::memory::Broker;
use crate::operators::{SealedExec, StageReadExec};
use crate::plan::prelude::*;
use crate::stage::object::StageObject;
use crate::stage::writer::TaskOutput;
use crate::stage::{Shuffle, Stage, StageOutcome, StageStore, TaskOutcome};
use crate::stats::keys::KeySet;
use crate::stats::traffic::Traffic;

const RESULTS_IN_FLIGHT: usize = 64;

/// One query's use of a cluster.
pub(crate) struct ClusterRunner {
    cluster: Arc<ClusterConnection>,
    /// In a folder of the query's own, so that what lost attempts wrote can be found.
    pub store: Arc<StageStore>,
    folder: Url,
    settings: BTreeMap<String, String>,
    spill_limit: usize,
    started: Instant,
    traffic: Arc<Traffic>,
    /// Those of finished jobs. An attempt that outlives one would take its loss for a cancellation,
    /// and delete output that may be in use.
    job_objects: Mutex<Vec<Arc<StageObject>>>,
}

impl ClusterRunner {
    /// The future ends when the query's folder is cleared, which follows its last stage's drop.
    pub fn try_new(
        cluster: Arc<ClusterConnection>,
        ctx: &TaskContext,
        options: &AdaptiveOptions,
        broker: Option<Arc<Broker>>,
        traffic: Arc<Traffic>,
        started: Instant,
    ) -> Result<(Self, BoxFuture<'static, ()>)> {
        let Some(mut folder) = options.stage_store.clone() else {
            return config_err!(
                "a cluster needs aqe.stage_store, in a store that all of it shares"
            );
        };
        let parent = folder.path().trim_end_matches('/');
        folder.set_path(&format!("{parent}/aqe-{}", uuid::Uuid::new_v4()));
        let mut options = options.clone();
        options.stage_store = Some(folder.clone());
        let store = StageStore::try_new(ctx, &options, broker)?;
        let folder_store = store.objects()?;
        let held = folder_store.new_object();
        let swept = folder_store.sweep_when_unused(folder.clone()).boxed();
        let runner = Self {
            cluster,
            store: Arc::new(store),
            folder,
            settings: changed_settings(ctx.session_config().options(), &options),
            spill_limit: options.stage_spill_limit.bytes(),
            started,
            traffic,
            // One that is never written, to put the sweep off while jobs may still start.
            job_objects: Mutex::new(vec![held]),
        };
        Ok((runner, swept))
    }

    pub fn codec(&self) -> &dyn PhysicalExtensionCodec {
        &*self.cluster.codec
    }

    /// Runs each of the first `tasks` partitions of `plan`, which must be independent, as a task.
    pub async fn run(
        &self,
        id: usize,
        plan: &Plan,
        tasks: usize,
        shuffle: Option<Shuffle>,
    ) -> Result<StageOutcome> {
        let (submitted, clock) = (self.started.elapsed(), SystemTime::now());
        let (object, tickets) = self.stage_job(plan, tasks, shuffle.as_ref())?;
        let mut results = self.submit(object, tickets).await?;
        let metrics = results.iter_mut().map(|it| std::mem::take(&mut it.product.metrics));
        let metrics = metrics::by_node(plan, metrics.collect());
        for TaskResult { product, .. } in &results {
            self.traffic.add(|all| {
                all.requests += product.requests;
                all.bytes_fetched += product.bytes_fetched;
            });
        }
        let partitions = shuffle.as_ref().map_or(1, |shuffle| shuffle.partitions);
        let outcome = |(partition, result): (usize, TaskResult)| {
            let rows = result.product.rows.adopt(partitions, &self.store)?;
            let output = TaskOutput::outside_memory(rows, result.product.profiler);
            let start = submitted + result.start.duration_since(clock).unwrap_or_default();
            let report = output.report(start, result.elapsed);
            for Needed { node, .. } in needed_by(plan, partition) {
                node.downcast_ref::<SealedExec>().inspect(|s| s.ended_tasks.lock().push(report));
            }
            Ok(TaskOutcome { output, remainder: None, report })
        };
        let tasks = results.into_iter().enumerate().map(outcome).collect::<Result<_>>()?;
        let outcome = StageOutcome::of_tasks(id, plan, shuffle.as_ref(), tasks);
        Ok(StageOutcome { metrics, is_remote: true, ..outcome })
    }

    /// Has an executor read `stage`, so that only the set comes back.
    pub async fn key_set(&self, stage: &Stage, columns: &[usize]) -> Result<Option<KeySet>> {
        let mut object = JobObject::new(&self.store)?;
        let task = Task { partition: 0, reads: [(0, object.whole(stage)?)].into() };
        let job = self.job(&stage.schema, Work::Keys { columns: columns.to_vec() })?;
        let tickets = self.tickets(&mut object, &job, &[task])?;
        let set = self.submit(object, tickets).await?.pop().and_then(|result| result.product.keys);
        Ok(set.and_then(|mut set| {
            set._reservation = Some(self.store.try_reserve(set.bytes())?);
            Some(set)
        }))
    }

    fn stage_job(
        &self,
        plan: &Plan,
        count: usize,
        shuffle: Option<&Shuffle>,
    ) -> Result<(JobObject, Vec<Ticket>)> {
        let (converter, codec) = (Converter::default(), self.codec());
        let work = Work::Stage {
            plan: converter.encode(plan, codec)?,
            shuffle: shuffle
                .map(|it| it.map_keys(|key| converter.encode_key(key, codec)))
                .transpose()?,
            key_sets: converter.encode_key_sets()?,
        };
        let mut object = JobObject::new(&self.store)?;
        let mut tasks = Vec::new();
        for partition in 0..count {
            let mut reads = BTreeMap::new();
            for Needed { node, partitions } in needed_by(plan, partition) {
                if let Some(read) = node.downcast_ref::<StageReadExec>() {
                    let manifest = reads.entry(converter.number_of(node)).or_default();
                    object.list(read, partitions, manifest)?;
                }
            }
            tasks.push(Task { partition, reads });
        }
        let tickets = self.tickets(&mut object, &self.job(&plan.schema(), work)?, &tasks)?;
        Ok((object, tickets))
    }

    fn job(&self, schema: &Schema, work: Work) -> Result<Job> {
        let (settings, spill_limit) = (self.settings.clone(), self.spill_limit);
        Ok(Job { settings, spill_limit, schema: encode_schema(schema)?, work })
    }

    fn tickets(&self, object: &mut JobObject, job: &Job, tasks: &[Task]) -> Result<Vec<Ticket>> {
        let (build, job) = (wire::build()?, object.append(&to_bytes(job)?));
        let ticket = |task| {
            Ok(Ticket {
                build: build.clone(),
                folder: self.folder.to_string(),
                job_object: object.path(),
                job: job.clone(),
                task: object.append(&to_bytes(task)?),
            })
        };
        tasks.iter().map(ticket).collect()
    }

    async fn submit(&self, object: JobObject, tickets: Vec<Ticket>) -> Result<Vec<TaskResult>> {
        if tickets.is_empty() {
            return Ok(Vec::new());
        }
        let (start, job_bytes) = (Instant::now(), object.len());
        // Dropping this deletes the object, which stops the tasks.
        let object = object.put().await?;
        self.cluster.scheduler.run_job(tickets.iter().map(to_bytes).try_collect()?).await?;
        self.job_objects.lock().push(object);

        let paths = tickets.iter().map(Ticket::result_path).collect_vec();
        let folder = self.store.objects()?;
        let bodies = stream::iter(paths).map(|path| folder.get(path)).buffered(RESULTS_IN_FLIGHT);
        let bodies: Vec<_> = bodies.try_collect().await?;
        let results: Vec<TaskResult> = bodies.iter().map(|body| from_bytes(body)).try_collect()?;
        let least_memory = results.iter().map(|result| result.memory).min();
        self.cluster.task_memory.store(least_memory.unwrap_or(usize::MAX), Relaxed);
        let result_bytes: usize = bodies.iter().map(|body| body.len()).sum();
        let (tasks, elapsed) = (tickets.len(), start.elapsed());
        tracing::debug!(tasks, job_bytes, result_bytes, ?elapsed, "a job ended");
        Ok(results)
    }
}

fn changed_settings(config: &ConfigOptions, options: &AdaptiveOptions) -> BTreeMap<String, String> {
    fn values(config: &ConfigOptions) -> impl Iterator<Item = (String, String)> {
        let entries = config.entries().into_iter().filter(|e| e.key.starts_with("datafusion."));
        entries.filter_map(|ConfigEntry { key, value, .. }| Some((key, value?)))
    }
    static DEFAULTS: LazyLock<BTreeMap<String, String>> =
        LazyLock::new(|| values(&ConfigOptions::default()).collect());
    let ours = [
        Some(("enable_read_ahead", options.enable_read_ahead.to_string())),
        Some(("parallelism_first", options.parallelism_first.to_string())),
        options
            .states_file_size()
            .then(|| ("target_file_size", options.target_file_size.bytes().to_string())),
    ];
    let ours = ours.into_iter().flatten().map(|(name, value)| (format!("aqe.{name}"), value));
    values(config).filter(|(name, value)| DEFAULTS.get(name) != Some(value)).chain(ours).collect()
}
