//! Where a query's stage output lives: in memory while the pool allows, and spilled after that.

use datafusion::common::utils::memory::get_record_batch_memory_size;
use futures::future::OptionFuture;

use super::Stage;
use super::compact::compact;
use super::object::ObjectTarget;
use super::spill::{Extent, SpillTarget, Spiller};
use crate::common::*;
use crate::config::AdaptiveOptions;
use crate::memory::{Account, Broker, Claim, shares};
use crate::stats::Size;

#[derive(Debug)]
pub(crate) struct StageStore {
    /// Always empty: each holder splits off its own.
    reservation: MemoryReservation,
    /// The query's bytes in memory, and the most that it may have there.
    resident: Account,
    resident_limit: usize,
    /// Counts the stages of all queries, if the pool is bounded and they can spill.
    broker: Option<Arc<Broker>>,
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
    _in_pool: MemoryReservation,
    _of_query: Claim,
    _of_all_queries: Option<Claim>,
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
    pub fn try_new(
        ctx: &TaskContext,
        options: &AdaptiveOptions,
        broker: Option<Arc<Broker>>,
    ) -> Result<Self> {
        let target = SpillTarget::try_new(ctx, options)?;
        let broker = broker.filter(|_| target.is_enabled());
        let share = broker.as_ref().map(|broker| shares::STAGES.of(broker.pool_size));
        Ok(Self {
            // Not marked as able to spill: a fair pool would shrink every operator's share for it.
            reservation: MemoryConsumer::new("AdaptiveStages").register(ctx.memory_pool()),
            resident: Account::default(),
            resident_limit: options.stage_memory_within(share),
            evictable: share.map(|_| Mutex::default()),
            broker,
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

    /// One of `tasks` writers' part of the memory for rows that are yet to be partitioned.
    pub(crate) fn write_buffer_share(&self, tasks: usize) -> usize {
        let of_pool = |broker: &Arc<Broker>| shares::WRITE_BUFFERS.of(broker.pool_size);
        self.broker.as_ref().map_or(usize::MAX, of_pool) / tasks.max(1)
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
        let of_all_queries = match &self.broker {
            Some(all) => Some(all.stages.try_claim(bytes, shares::STAGES.of(all.pool_size))?),
            None => None,
        };
        Some(Charge {
            _of_all_queries: of_all_queries,
            _of_query: self
                .resident
                .try_claim(bytes, self.resident_limit)
                .filter(|_| self.resident_limit > 0)?,
            _in_pool: self.try_reserve(bytes)?,
        })
    }

    /// Spills the oldest `bytes` that are not `kept`'s. No pool asks a consumer to spill, so a join
    /// that needs room does.
    pub async fn evict(&self, mut bytes: usize, kept: Option<&Stage>) -> Result<()> {
        let Some(evictable) = &self.evictable else { return Ok(()) };
        let kept = kept.into_iter().flat_map(Stage::chunks);
        let kept: HashSet<_> = kept.map(|chunk| Arc::as_ptr(chunk).addr()).collect();
        let is_taken = |chunk: &mut Weak<Chunk>| match chunk.upgrade() {
            Some(_) if bytes == 0 || kept.contains(&chunk.as_ptr().addr()) => false,
            live => {
                bytes = bytes.saturating_sub(live.map_or(0, |chunk| chunk.size.bytes));
                true
            }
        };
        let chunks = evictable.lock().extract_if(.., is_taken).collect_vec();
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
        let deleted = self.target.objects.as_ref().map(ObjectTarget::deleted_or_stalled);
        OptionFuture::from(deleted).map(drop)
    }

    /// A store that keeps nothing in memory, since other processes will read it.
    pub fn for_task(
        ctx: &TaskContext,
        folder: &url::Url,
        limit: crate::byte_size::ByteSize,
    ) -> Result<Self> {
        let mut options = AdaptiveOptions::default();
        (options.stage_store, options.stage_spill_limit) = (Some(folder.clone()), limit);
        Ok(Self {
            resident_limit: 0,
            ..Self::try_new(ctx, &options, Broker::of(ctx.memory_pool()))?
        })
    }

    pub fn objects(&self) -> Result<&ObjectTarget> {
        let unset = || datafusion::common::internal_datafusion_err!("aqe.stage_store is not set");
        self.target.objects.as_ref().ok_or_else(unset)
    }
}

#[cfg(test)]
impl Chunk {
    /// One that claims `size`, and holds no rows.
    pub fn made_up(size: Size, schema: &datafusion::arrow::datatypes::SchemaRef) -> Arc<Self> {
        let store = StageStore::try_new(&TaskContext::default(), &AdaptiveOptions::default(), None)
            .unwrap();
        let batch = RecordBatch::new_empty(Arc::clone(schema));
        Arc::new(Self {
            size,
            place: Mutex::new(Place::Memory { batch, _charge: store.charge(0).unwrap() }),
        })
    }
}
