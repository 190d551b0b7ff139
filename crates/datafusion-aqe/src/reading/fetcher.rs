//! Makes one query's requests for bytes, and keeps their answers for its other scans.
//!
//! Each request is a task that ends by itself, so no paused scan holds a connection or a permit.

use std::collections::VecDeque;

use futures::future::{Shared, try_join_all};
use object_store::path::Path;
use tokio::sync::Semaphore;

use super::pace::{MOST_REQUESTS, Pace};
use crate::common::*;
use crate::memory::shares::{self, KEPT_AFTER_READING};
use crate::memory::size_of_pool;
use crate::stage::tasks::spawn;
use crate::stats::traffic::Traffic;

/// What samples and warming up have fetched, and no scan has read yet.
const KEPT_FOR_LATER: usize = 64 << 20;

/// A store's URL, a path in it, and the address of the readers that fetch it.
pub(super) type FileKey = (Arc<str>, Path, usize);
/// A range's bytes, and its file's ETag if that is known.
pub(super) type Request = BoxFuture<'static, Result<(Bytes, Option<String>)>>;

#[derive(Clone)]
struct Piece {
    range: Range<u64>,
    bytes: Shared<BoxFuture<'static, Result<Bytes, Arc<DataFusionError>>>>,
}

#[derive(Default)]
struct File {
    /// By their starts. They do not overlap.
    pieces: BTreeMap<u64, Piece>,
    /// That of its first answer, which every later one must have.
    version: Arc<Mutex<Option<String>>>,
}

impl File {
    fn within(&self, range: &Range<u64>) -> impl Iterator<Item = &Piece> {
        let before = self.pieces.range(..=range.start).next_back().map_or(0, |(start, _)| *start);
        let (start, pieces) = (range.start, self.pieces.range(before..range.end.max(before)));
        pieces.map(|(_, piece)| piece).filter(move |piece| piece.range.end > start)
    }

    /// What is missing of `ranges`, with small gaps between them filled.
    fn missing(&self, ranges: &[Range<u64>], widest_gap: u64) -> Vec<Range<u64>> {
        let sorted =
            ranges.iter().filter(|it| !it.is_empty()).cloned().sorted_by_key(|it| it.start);
        let merged = sorted.coalesce(|a, b| match b.start <= a.end.saturating_add(widest_gap) {
            true => Ok(a.start..a.end.max(b.end)),
            false => Err((a, b)),
        });
        let mut missing = Vec::new();
        for range in merged {
            let mut next = range.start;
            for kept in
                self.within(&range).map(|it| it.range.clone()).chain([range.end..range.end; 1])
            {
                missing.extend((next < kept.start).then_some(next..kept.start));
                next = kept.end;
            }
        }
        missing
    }
}

/// Pieces that are kept, oldest first, and their bytes in all.
#[derive(Default)]
struct Queue(VecDeque<(FileKey, Range<u64>)>, usize);

#[derive(Default)]
struct Kept {
    files: HashMap<FileKey, File>,
    for_later: Queue,
    after_reading: Queue,
}

impl Kept {
    fn queue(&mut self, is_for_later: bool) -> &mut Queue {
        if is_for_later { &mut self.for_later } else { &mut self.after_reading }
    }

    fn push(&mut self, is_for_later: bool, key: &FileKey, range: Range<u64>) {
        let Queue(pieces, bytes) = self.queue(is_for_later);
        *bytes += (range.end - range.start) as usize;
        pieces.push_back((key.clone(), range));
    }

    /// False if there is none.
    fn drop_oldest(&mut self, is_for_later: bool) -> bool {
        let Queue(pieces, bytes) = self.queue(is_for_later);
        let Some((key, range)) = pieces.pop_front() else { return false };
        *bytes -= (range.end - range.start) as usize;
        self.files.get_mut(&key).and_then(|file| file.pieces.remove(&range.start));
        true
    }

    fn note_read(&mut self, key: &FileKey, read: &Range<u64>) {
        let Queue(pieces, bytes) = &mut self.for_later;
        if let Some(at) = pieces.iter().position(|(own, range)| range == read && own == key) {
            pieces.remove(at);
            *bytes -= (read.end - read.start) as usize;
            self.push(false, key, read.clone());
        }
    }
}

pub(super) struct Fetcher {
    kept: Mutex<Kept>,
    memory: MemoryReservation,
    /// What it may keep in all.
    budget: usize,
    gate: Arc<Semaphore>,
    traffic: Arc<Traffic>,
}

impl Fetcher {
    pub fn new(pool: &Arc<dyn MemoryPool>, traffic: Arc<Traffic>) -> Self {
        Self {
            kept: Mutex::default(),
            memory: MemoryConsumer::new("AdaptiveFetches").register(pool),
            budget: size_of_pool(&**pool).map_or(usize::MAX, |size| shares::FETCHED.of(size)),
            gate: Arc::new(Semaphore::new(MOST_REQUESTS as usize)),
            traffic,
        }
    }

    /// What may still be fetched for later without displacing anything.
    pub fn room_for_later(&self) -> usize {
        KEPT_FOR_LATER.min(self.budget).saturating_sub(self.kept.lock().for_later.1)
    }

    /// Starts the requests for what it lacks of `ranges` at once.
    pub fn fetch(
        self: &Arc<Self>,
        key: FileKey,
        ranges: Vec<Range<u64>>,
        is_for_later: bool,
        request: impl Fn(Range<u64>) -> Request,
    ) -> BoxFuture<'static, Result<Vec<Bytes>>> {
        let (pace, mut kept) = (Pace::of(&key.0), self.kept.lock());
        let file = kept.files.entry(key.clone()).or_default();
        let divided = |range: Range<u64>| {
            let bytes = range.end - range.start;
            let each = bytes.div_ceil(pace.requests_for(bytes));
            range
                .clone()
                .step_by(each as usize)
                .map(move |start| start..range.end.min(start + each))
        };
        let new =
            file.missing(&ranges, pace.widest_gap()).into_iter().flat_map(divided).collect_vec();
        for range in &new {
            let bytes = self.start(&key, range, request(range.clone()), &file.version, pace);
            file.pieces.insert(range.start, Piece { range: range.clone(), bytes });
        }
        let needed =
            ranges.iter().map(|range| file.within(range).cloned().collect_vec()).collect_vec();

        new.into_iter().for_each(|range| kept.push(is_for_later, &key, range));
        for piece in needed.iter().flatten().filter(|_| !is_for_later) {
            kept.note_read(&key, &piece.range);
        }
        self.trim(&mut kept);

        let own = Arc::clone(self);
        // A later scan asks again, as it would have without us.
        let forget =
            move |_: &_| _ = own.kept.lock().files.get_mut(&key).map(|it| it.pieces.clear());
        try_join_all(ranges.into_iter().zip(needed).map(assemble)).inspect_err(forget).boxed()
    }

    fn trim(&self, kept: &mut Kept) {
        while kept.after_reading.1 > KEPT_AFTER_READING && kept.drop_oldest(false) {}
        while kept.for_later.1 > KEPT_FOR_LATER && kept.drop_oldest(true) {}
        loop {
            let bytes = kept.for_later.1 + kept.after_reading.1;
            let fits = bytes <= self.budget && self.memory.try_resize(bytes).is_ok();
            if fits || !kept.drop_oldest(false) && !kept.drop_oldest(true) {
                break;
            }
        }
    }

    fn start(
        &self,
        (store, path, _): &FileKey,
        range: &Range<u64>,
        request: Request,
        version: &Arc<Mutex<Option<String>>>,
        pace: Pace,
    ) -> Shared<BoxFuture<'static, Result<Bytes, Arc<DataFusionError>>>> {
        let (store, path, wanted) = (Arc::clone(store), path.clone(), range.end - range.start);
        let (gate, traffic, first) = (self.gate.clone(), self.traffic.clone(), version.clone());
        let answer = spawn(async move {
            let _turn = gate.acquire_many(MOST_REQUESTS / pace.requests()).await;
            let start = Instant::now();
            let (bytes, version) = request.await?;
            Pace::record(&store, wanted, start.elapsed());
            traffic.add(|totals| {
                totals.requests += 1;
                totals.bytes_fetched += bytes.len() as u64;
            });
            let is_other =
                version.is_some_and(|own| *first.lock().get_or_insert(own.clone()) != own);
            if is_other || bytes.len() as u64 != wanted {
                return changed(&path);
            }
            Ok(bytes)
        });
        answer.map_err(Arc::new).boxed().shared()
    }
}

pub(super) fn changed<T>(path: &Path) -> Result<T> {
    exec_err!("{path} was replaced while the query read it")
}

/// `pieces` cover `range`, in order.
async fn assemble((range, pieces): (Range<u64>, Vec<Piece>)) -> Result<Bytes> {
    let part = async |Piece { range: own, bytes }| {
        let within = |at: u64| (at.clamp(own.start, own.end) - own.start) as usize;
        bytes.await.map(|bytes| bytes.slice(within(range.start)..within(range.end)))
    };
    let parts =
        try_join_all(pieces.into_iter().map(part)).await.map_err(DataFusionError::Shared)?;
    if let [only] = &parts[..] {
        return Ok(only.clone());
    }
    Ok(parts.concat().into())
}
