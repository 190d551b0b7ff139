//! `ReadAheadExec`: opens the next row groups of its scan while this one is decoded.
//!
//! Each runs as a task up to its first batch, by which time its requests have ended. They are given out
//! in order. It goes deeper whenever its reader has to wait, as far as its memory and the store allow.

use std::collections::VecDeque;

use datafusion::datasource::physical_plan::FileGroup;
use datafusion::datasource::source::DataSource;
use datafusion::physical_plan::coop::make_cooperative;
use futures::future::{Shared, ready};

use super::cached_part;
use super::pace::Pace;
use super::parts::{Part, Scan};
use super::source::Source;
use crate::memory::{shares, size_of_pool};
use crate::plan::prelude::*;
use crate::stage::tasks::spawn;

/// The row groups that wait for their turn. One may always, whatever its size.
const MOST_BYTES_AHEAD: usize = 64 << 20;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What lies above a scan.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Manner {
    /// Whether any partition may read any of its rows.
    pub has_free_layout: bool,
    /// Whether a LIMIT or a bound may spare most of its rows.
    pub may_stop_early: bool,
    /// Whether DataFusion chooses the order of a file's row groups, for a top-k.
    pub keeps_files_whole: bool,
    pub is_sample: bool,
    pub is_of_delta: bool,
}

#[derive(Debug)]
pub(crate) struct ReadAheadExec {
    scan: Plan,
    source: Arc<Source>,
    manner: Manner,
    /// If its partitions share their files: their queue, and how many have yet to take it. Then only
    /// their streams hold it, and dropping those cancels its requests.
    shared: Mutex<Option<(Arc<Mutex<Queue>>, usize)>>,
}

impl ReadAheadExec {
    pub(super) fn over(scan: Plan, source: Arc<Source>, manner: Manner) -> Plan {
        Arc::new(Self { scan, source, manner, shared: Mutex::default() })
    }

    fn queue(
        &self,
        scan: &FileScanConfig,
        files: Vec<PartitionedFile>,
        ctx: Arc<TaskContext>,
    ) -> Queue {
        let queues = if self.manner.has_free_layout { 1 } else { scan.file_groups.len().max(1) };
        let budget = size_of_pool(&**ctx.memory_pool())
            .map_or(MOST_BYTES_AHEAD, |size| shares::READ_AHEAD.of(size).min(MOST_BYTES_AHEAD));
        let mut queue = Queue {
            scan: Arc::new(Scan::new(scan, Arc::clone(&self.source))),
            manner: self.manner,
            files: files.into(),
            opening: VecDeque::new(),
            parts: VecDeque::new(),
            started: VecDeque::new(),
            depth: 0,
            budget: budget / queues,
            memory: MemoryConsumer::new("ReadAheadExec").register(ctx.memory_pool()),
            ctx,
        };
        queue.depth = if self.manner.may_stop_early { 0 } else { queue.most_depth() };
        queue
    }
}

/// A file's parts, once its footer has come. They are taken out once.
type Opening = Shared<BoxFuture<'static, Arc<Mutex<Option<Result<Vec<Part>>>>>>>;

struct Queue {
    scan: Arc<Scan>,
    manner: Manner,
    ctx: Arc<TaskContext>,
    /// Each file goes through these four, in order.
    files: VecDeque<PartitionedFile>,
    opening: VecDeque<Opening>,
    parts: VecDeque<Result<Part>>,
    started: VecDeque<Started>,
    /// How many may have started ahead.
    depth: usize,
    budget: usize,
    /// Always empty: each part splits off its own.
    memory: MemoryReservation,
}

struct Started {
    batches: BoxFuture<'static, Result<Batches>>,
    /// `None` for one that its reader starts itself.
    memory: Option<MemoryReservation>,
}

enum Next {
    Part(Started),
    Footer(Opening),
    End,
}

impl Queue {
    fn most_depth(&self) -> usize {
        let pace = self.scan.source.fetcher.as_ref().map(|_| Pace::of(&self.scan.source.url));
        pace.filter(|pace| !pace.is_fast() && !self.manner.is_sample)
            .map_or(0, |it| it.requests() as usize)
    }

    fn deepen(&mut self) {
        self.depth = (2 * self.depth + 1).min(self.most_depth());
    }

    /// Until there is a part at hand, or a footer to wait for, and as many more as the depth.
    fn open_files(&mut self) {
        loop {
            while let Some(opened) = self.opening.front().and_then(|it| it.clone().now_or_never()) {
                self.opening.pop_front();
                match opened.lock().take().unwrap_or(Ok(Vec::new())) {
                    Ok(parts) => self.parts.extend(parts.into_iter().map(Ok)),
                    Err(error) => self.parts.push_back(Err(error)),
                }
            }
            let wanted = (self.depth + 1).saturating_sub(self.parts.len() + self.opening.len());
            let Some(file) = self.files.pop_front_if(|_| wanted > 0) else { return };
            let mut parts =
                Box::pin(Arc::clone(&self.scan).parts(file, self.manner.keeps_files_whole));
            let parts = match parts.as_mut().now_or_never() {
                Some(parts) => ready(parts).boxed(),
                None => spawn(parts).boxed(),
            };
            self.opening
                .push_back(parts.map(|parts| Arc::new(Mutex::new(Some(parts)))).boxed().shared());
        }
    }

    fn first_batch(&self, part: Result<Part>) -> BoxFuture<'static, Result<Batches>> {
        let (scan, ctx) = (Arc::clone(&self.scan), Arc::clone(&self.ctx));
        Box::pin(async move {
            let part = part?;
            let mut batches = match cached_part::open(&scan, &part, &ctx).await? {
                Some(cached) => cached,
                None => open(&scan.config, part.into_file(), ctx)?,
            };
            let Some(first) = batches.try_next().await? else { return Ok(stream::empty().boxed()) };
            Ok(stream::iter([Ok(first)]).chain(batches).boxed())
        })
    }

    fn start_ahead(&mut self) {
        self.depth = self.depth.min(self.most_depth());
        while self.started.len() < self.depth {
            self.open_files();
            let Some(Ok(Part { bytes, .. })) = self.parts.front() else { return };
            let held: usize =
                self.started.iter().flat_map(|it| &it.memory).map(MemoryReservation::size).sum();
            let memory = self.memory.new_empty();
            if held > 0 && held + bytes > self.budget || memory.try_grow(*bytes).is_err() {
                return;
            }
            let Some(part) = self.parts.pop_front() else { return };
            self.started.push_back(Started {
                batches: spawn(self.first_batch(part)).boxed(),
                memory: Some(memory),
            });
        }
    }

    fn next(&mut self) -> Next {
        if self.started.is_empty() {
            self.open_files();
            let Some(part) = self.parts.pop_front() else {
                return self.opening.front().cloned().map_or(Next::End, Next::Footer);
            };
            let batches = self.first_batch(part);
            // Its requests go before those of the parts after it.
            let batches = if self.depth > 0 { spawn(batches).boxed() } else { batches };
            self.started.push_back(Started { batches, memory: None });
        }
        let next = self.started.pop_front();
        self.start_ahead();
        next.map_or(Next::End, Next::Part)
    }
}

/// DataFusion's own stream for `file`.
pub(super) fn open(
    scan: &FileScanConfig,
    file: PartitionedFile,
    ctx: Arc<TaskContext>,
) -> Result<Batches> {
    let mut scan = scan.clone();
    scan.file_groups = vec![FileGroup::new(vec![file])];
    Ok(scan.open(0, ctx)?.boxed())
}

async fn next_part(queue: &Mutex<Queue>, source: &Source) -> Result<Option<Batches>> {
    let wait = || source.fetcher.as_ref().map(|_| source.traffic.wait());
    loop {
        let next = queue.lock().next();
        match next {
            Next::End => return Ok(None),
            Next::Footer(opening) => {
                let _wait = wait();
                opening.await;
                queue.lock().deepen();
            }
            Next::Part(Started { mut batches, memory: _memory }) => {
                if let Some(batches) = (&mut batches).now_or_never() {
                    return batches.map(Some);
                }
                let _wait = wait();
                let batches = batches.await;
                queue.lock().deepen();
                return batches.map(Some);
            }
        }
    }
}

impl ExecutionPlan for ReadAheadExec {
    unary_methods!("ReadAheadExec", scan);

    fn properties(&self) -> &Arc<PlanProperties> {
        self.scan.properties()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let scan = the_child(children)?;
        Ok(Self::over(scan, Arc::clone(&self.source), self.manner))
    }

    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let scan = as_file_scan(&self.scan).ok_or_else(|| internal_datafusion_err!("no scan"))?;
        let files =
            |groups: &[FileGroup]| groups.iter().flat_map(FileGroup::iter).cloned().collect();
        let new = |files| Arc::new(Mutex::new(self.queue(scan, files, ctx)));
        let queue = if self.manner.has_free_layout {
            let all = || new(scan.file_source.reorder_files(files(&scan.file_groups)));
            let mut shared = self.shared.lock();
            let (queue, left) = shared.take().unwrap_or_else(|| (all(), scan.file_groups.len()));
            *shared = (left > 1).then(|| (Arc::clone(&queue), left - 1));
            queue
        } else {
            new(files(scan.file_groups.get(own..=own).unwrap_or_default()))
        };
        let parts =
            stream::try_unfold((queue, Arc::clone(&self.source)), |(queue, source)| async {
                Ok::<_, DataFusionError>(
                    next_part(&queue, &source).await?.map(|it| (it, (queue, source))),
                )
            });
        let batches = RecordBatchStreamAdapter::new(self.schema(), parts.try_flatten().fuse());
        Ok(make_cooperative(Box::pin(batches)))
    }
}

impl DisplayAs for ReadAheadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: cache={}", self.name(), self.source.cache.is_some())
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} files to open", self.files.len())
    }
}
