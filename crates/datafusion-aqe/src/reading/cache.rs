//! The decoded columns that the sessions of one runtime share.
//!
//! An entry is one whole column of one row group, of one version of a file in one instance of a store.

use std::hash::{Hash, Hasher};
use std::time::SystemTime;

use datafusion::arrow::array::ArrayData;
use datafusion::execution::cache::cache_manager::CacheManager;
use futures::future::{Shared, WeakShared};
use moka::sync::Cache;
use object_store::ObjectMeta;

use crate::common::*;
use crate::memory::{Broker, Reclaim, shares};
use crate::stage::tasks::spawn;

/// A file that is younger could be replaced without a change to its time, which a disk keeps to a few
/// milliseconds and some stores to a second.
const LEAST_AGE: Duration = Duration::from_millis(20);
const LEAST_AGE_IN_WHOLE_SECONDS: Duration = Duration::from_secs(2);
/// To offer a column it must be decoded whole, so a full cache is offered one only this often.
const MISSES_FOR_AN_OFFER: u32 = 8;
const MISSES_REMEMBERED: u64 = 50_000;

/// A runtime has no room for our state, so it is found by the address of a part that its copies share.
static CACHES: Mutex<Vec<(Weak<CacheManager>, Arc<ColumnCache>)>> = Mutex::new(Vec::new());

pub(crate) fn forget_dead_runtimes() {
    CACHES.lock().retain(|(runtime, _)| runtime.strong_count() > 0);
}

#[derive(Clone)]
pub(super) struct Version(Arc<(Weak<dyn ObjectStore>, ObjectMeta)>);

impl Version {
    /// `None` if the file that the store has `now` is not the `listed` one, or may yet change unseen.
    /// A log may list a file with another time, but never lets it change.
    pub fn of(
        store: &Arc<dyn ObjectStore>,
        listed: &ObjectMeta,
        now: ObjectMeta,
        is_in_a_log: bool,
    ) -> Option<Self> {
        let tag = |meta: &ObjectMeta| meta.e_tag.as_ref().map(|it| it.trim_matches('"').to_owned());
        let is_same = match tag(listed) {
            None => is_in_a_log || listed.last_modified == now.last_modified,
            listed => listed == tag(&now),
        };
        let age = SystemTime::now().duration_since(now.last_modified.into()).unwrap_or_default();
        let is_fine = now.last_modified.timestamp_subsec_nanos() > 0;
        let is_settled = age >= if is_fine { LEAST_AGE } else { LEAST_AGE_IN_WHOLE_SECONDS };
        (is_same && listed.size == now.size && is_settled)
            .then(|| Self(Arc::new((Arc::downgrade(store), now))))
    }

    /// For after bytes have been fetched, which may have come from a later version.
    pub async fn confirm(&self) -> Result<()> {
        let (store, known) = &*self.0;
        match store.upgrade() {
            Some(store) if store.head(&known.location).await? == *known => Ok(()),
            _ => super::fetcher::changed(&known.location),
        }
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        Weak::ptr_eq(&self.0.0, &other.0.0) && self.0.1 == other.0.1
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.0.1.location, self.0.1.last_modified).hash(state);
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub version: Version,
    pub group: usize,
    /// With the type that it is read as.
    pub field: FieldRef,
}

/// In the batches that it was decoded in.
#[derive(Clone)]
pub(super) struct Column {
    pub arrays: Arc<[ArrayRef]>,
    pub bytes: usize,
}

impl Column {
    pub fn new(arrays: Vec<ArrayRef>) -> Self {
        // Batches share their pages and dictionaries.
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        let mut rest: Vec<ArrayData> = arrays.iter().map(|array| array.to_data()).collect();
        while let Some(data) = rest.pop() {
            for buffer in data.buffers().iter().chain(data.nulls().map(|it| it.buffer())) {
                let is_new = seen.insert(buffer.data_ptr().addr());
                bytes += if is_new { buffer.capacity().max(buffer.len()) } else { 0 };
            }
            rest.extend(data.child_data().iter().cloned());
        }
        Self { arrays: arrays.into(), bytes }
    }
}

type Decoding = BoxFuture<'static, Result<Column, Arc<DataFusionError>>>;

pub(super) struct ColumnCache {
    /// What the latest query has asked for, within the capacity of `columns`.
    size: AtomicUsize,
    columns: Cache<Key, Column>,
    misses: Cache<Key, u32>,
    decoding: Mutex<HashMap<Key, WeakShared<Decoding>>>,
    memory: Mutex<MemoryReservation>,
    _broker: Option<Arc<Broker>>,
}

impl ColumnCache {
    /// A session that asks for less than its size shrinks it. One that asks for more than it has ever
    /// had starts it anew.
    pub fn of(runtime: &RuntimeEnv, size: usize, broker: Option<Arc<Broker>>) -> Arc<Self> {
        let size =
            broker.as_ref().map_or(size, |it| size.min(shares::COLUMN_CACHE.of(it.pool_size)));
        let (own, mut caches) = (Arc::downgrade(&runtime.cache_manager), CACHES.lock());
        caches.retain(|(runtime, cache)| {
            !runtime.ptr_eq(&own) || cache.columns.policy().max_capacity() >= Some(size as u64)
        });
        if let Some((_, cache)) = caches.iter().find(|(runtime, _)| runtime.ptr_eq(&own)) {
            if cache.size.swap(size, Relaxed) > size {
                cache.give_back(0);
            }
            return Arc::clone(cache);
        }
        let weight = |_: &Key, column: &Column| u32::try_from(column.bytes).unwrap_or(u32::MAX);
        let pool = crate::memory::whole_pool(&runtime.memory_pool);
        let cache = Arc::new(Self {
            size: size.into(),
            columns: Cache::builder().max_capacity(size as u64).weigher(weight).build(),
            misses: Cache::new(MISSES_REMEMBERED),
            decoding: Mutex::default(),
            memory: Mutex::new(MemoryConsumer::new("AdaptiveColumnCache").register(&pool)),
            _broker: broker.clone(),
        });
        broker.inspect(|broker| broker.may_reclaim(Arc::downgrade(&cache) as _));
        caches.push((own, Arc::clone(&cache)));
        cache
    }

    pub fn get(&self, key: &Key) -> Option<Column> {
        self.columns.get(key)
    }

    /// Notes a miss, and says whether to decode the column whole. A scan that wants only `a_few` of its
    /// rows does that the second time.
    pub fn wants(&self, key: &Key, bytes: usize, a_few: bool) -> bool {
        let misses = self.misses.get(key).unwrap_or(0) + 1;
        self.misses.insert(key.clone(), misses);
        let size = self.size.load(Relaxed);
        match self.held().saturating_add(bytes) <= size {
            true => !a_few || misses > 1,
            false => bytes <= size / 4 && misses.is_multiple_of(MISSES_FOR_AN_OFFER),
        }
    }

    /// Whoever wants the column meanwhile shares the work, which is a task and so waits for no reader.
    pub fn decode(
        self: &Arc<Self>,
        key: Key,
        work: impl Future<Output = Result<Column>> + Send + 'static,
    ) -> Shared<Decoding> {
        let mut decoding = self.decoding.lock();
        if let Some(shared) = decoding.get(&key).and_then(WeakShared::upgrade) {
            return shared;
        }
        decoding.retain(|_, work| work.upgrade().is_some());
        let (cache, own) = (Arc::clone(self), key.clone());
        let kept = spawn(async move {
            let column = work.await?;
            own.version.confirm().await?;
            cache.columns.insert(own, column.clone());
            cache.give_back(0);
            Ok(column)
        });
        let shared = kept.map_err(Arc::new).boxed().shared();
        decoding.extend(shared.downgrade().map(|weak| (key, weak)));
        shared
    }
}

impl Reclaim for ColumnCache {
    fn held(&self) -> usize {
        self.columns.weighted_size() as usize
    }

    /// It also brings its charge up to date, and drops what the pool refuses.
    fn give_back(&self, bytes: usize) {
        let memory = self.memory.lock();
        self.columns.run_pending_tasks();
        let mut most = self.held().saturating_sub(bytes).min(self.size.load(Relaxed));
        if memory.try_resize(most).is_err() {
            most = memory.size();
        }
        let (mut excess, mut columns) = (self.held().saturating_sub(most), self.columns.iter());
        while excess > 0
            && let Some((key, column)) = columns.next()
        {
            self.columns.invalidate(&*key);
            excess = excess.saturating_sub(column.bytes);
        }
        self.columns.run_pending_tasks();
        memory.resize(self.held().min(most));
    }
}
