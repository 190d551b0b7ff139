//! Where a query's stage output lives: in memory while the pool allows, and spilled after that.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use itertools::Itertools;
use parking_lot::Mutex;

use super::compact::compact;
use super::spill::{Extent, SpillTarget, Spiller};
use crate::config::AdaptiveOptions;
use crate::memory::shares;
use crate::stats::Size;

#[derive(Debug)]
pub(crate) struct StageStore {
    /// Always empty: each holder splits off its own.
    reservation: MemoryReservation,
    resident_limit: usize,
    /// For the writers of one stage together.
    write_buffers: usize,
    resident_bytes: Arc<AtomicUsize>,
    /// Kept only for a bounded pool, where a join may ask for the memory.
    evictable: Option<Mutex<Vec<Weak<Chunk>>>>,
    pub(crate) target: SpillTarget,
}

/// One stored batch.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub size: Size,
    place: Mutex<Place>,
}

#[derive(Debug)]
enum Place {
    Memory { batch: RecordBatch, _charge: Charge },
    Spilled(Extent),
}

#[derive(Debug)]
struct Charge {
    reservation: MemoryReservation,
    resident_bytes: Arc<AtomicUsize>,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resident_bytes.fetch_sub(self.reservation.size(), Ordering::Relaxed);
    }
}

impl Chunk {
    pub(crate) fn stored(size: Size, extent: Extent) -> Arc<Self> {
        Arc::new(Self { size, place: Mutex::new(Place::Spilled(extent)) })
    }

    pub fn resident(&self) -> Option<RecordBatch> {
        self.locate().ok()
    }

    /// The batch, or else where to read it.
    pub(crate) fn locate(&self) -> Result<RecordBatch, Extent> {
        match &*self.place.lock() {
            Place::Memory { batch, .. } => Ok(batch.clone()),
            Place::Spilled(extent) => Err(extent.clone()),
        }
    }

    /// The chunks' batches, in order, with one request for each file or object.
    pub async fn load(chunks: &[Arc<Chunk>]) -> Result<Vec<RecordBatch>> {
        let places = chunks.iter().map(|chunk| chunk.locate()).collect_vec();
        let extents = places.iter().filter_map(|place| place.as_ref().err().cloned()).collect_vec();
        let mut spilled = Extent::read_all(&extents).await?.into_iter();
        Ok(places.into_iter().filter_map(|place| place.ok().or_else(|| spilled.next())).collect())
    }
}

impl StageStore {
    pub fn try_new(runtime: &RuntimeEnv, options: &AdaptiveOptions) -> Result<Self> {
        let pool_share = match runtime.memory_pool.memory_limit() {
            MemoryLimit::Finite(limit) => Some(shares::STAGES.of(limit)),
            _ => None,
        };
        let target = SpillTarget::try_new(runtime, options)?;
        let own_limit = options.stage_memory_limit.bytes();
        let resident_limit = match pool_share {
            Some(share) if target.is_enabled() => own_limit.min(share),
            _ => own_limit,
        };
        Ok(Self {
            // Not marked as able to spill: a fair pool would shrink every operator's share for it.
            reservation: MemoryConsumer::new("AdaptiveStages").register(&runtime.memory_pool),
            resident_limit,
            write_buffers: resident_limit / 4,
            resident_bytes: Arc::default(),
            evictable: pool_share.map(|_| Mutex::default()),
            target,
        })
    }

    pub fn can_spill(&self) -> bool {
        self.target.is_enabled()
    }

    /// Room for something that the query can do without, if the pool has it.
    pub fn try_reserve(&self, bytes: usize) -> Option<MemoryReservation> {
        let reservation = self.reservation.new_empty();
        reservation.try_grow(bytes).ok().map(|()| reservation)
    }

    /// How much one of `tasks` writers may buffer before it partitions its rows.
    pub(crate) fn write_buffer_size(&self, tasks: usize) -> usize {
        (self.write_buffers / tasks.max(1)).clamp(1 << 20, 16 << 20)
    }

    pub(crate) async fn put(
        &self,
        batch: RecordBatch,
        spiller: &mut Spiller,
    ) -> Result<Arc<Chunk>> {
        let batch = compact(batch)?;
        let size = Size { rows: batch.num_rows(), bytes: get_record_batch_memory_size(&batch) };
        let Some(charge) = self.charge(size.bytes) else {
            return Ok(Chunk::stored(size, spiller.write(&self.target, &batch).await?));
        };
        let place = Place::Memory { batch, _charge: charge };
        let chunk = Arc::new(Chunk { size, place: Mutex::new(place) });
        if let Some(evictable) = &self.evictable {
            evictable.lock().push(Arc::downgrade(&chunk));
        }
        Ok(chunk)
    }

    fn charge(&self, bytes: usize) -> Option<Charge> {
        if self.resident_bytes.load(Ordering::Relaxed) + bytes >= self.resident_limit {
            return None;
        }
        let reservation = self.try_reserve(bytes)?;
        self.resident_bytes.fetch_add(bytes, Ordering::Relaxed);
        Some(Charge { reservation, resident_bytes: Arc::clone(&self.resident_bytes) })
    }

    /// Spills all that is in memory. No pool asks a consumer to, so a join that needs room does.
    pub async fn evict(&self, _bytes: usize) -> Result<()> {
        let Some(evictable) = self.evictable.as_ref().filter(|_| self.target.is_enabled()) else {
            return Ok(());
        };
        let chunks = std::mem::take(&mut *evictable.lock());
        let mut spiller = Spiller::default();
        let mut written = Vec::new();
        for chunk in chunks {
            if let Some(batch) = chunk.upgrade().and_then(|chunk| chunk.resident()) {
                written.push((chunk, spiller.write(&self.target, &batch).await?));
            }
        }
        // Readers may be running, so a chunk moves only once its bytes can be read back.
        spiller.finish().await?;
        for (chunk, extent) in written {
            if let Some(chunk) = chunk.upgrade() {
                *chunk.place.lock() = Place::Spilled(extent);
            }
        }
        Ok(())
    }

    /// Ends when every object in the stage store is deleted, which follows its last reader's end.
    pub fn objects_deleted(&self) -> impl Future<Output = ()> + use<> {
        self.target.objects_deleted()
    }
}

impl StageStore {
    /// A store that keeps nothing in memory, since other processes will read it.
    pub fn for_task(
        runtime: &RuntimeEnv,
        folder: &url::Url,
        limit: crate::ByteSize,
    ) -> Result<Self> {
        let mut options = AdaptiveOptions::default();
        (options.stage_store, options.stage_spill_limit) = (Some(folder.clone()), limit);
        Ok(Self { resident_limit: 0, ..Self::try_new(runtime, &options)? })
    }

    pub fn objects(&self) -> Result<&super::object::ObjectTarget> {
        let unset = || datafusion::common::internal_datafusion_err!("aqe.stage_store is not set");
        self.target.objects.as_ref().ok_or_else(unset)
    }
}
