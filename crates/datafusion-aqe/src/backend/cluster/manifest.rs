//! Tells another process where a stage's batches lie in the stage store.

use datafusion::common::exec_datafusion_err;
use serde::{Deserialize, Serialize};

use crate::common::*;
use crate::operators::StageReadExec;
use crate::stage::object::{ObjectTarget, StageObject};
use crate::stage::spill::{Extent, encode_for_store};
use crate::stage::writer::TaskOutput;
use crate::stage::{Chunk, Slice, Stage, StageStore};
use crate::stats::Size;
use crate::stats::estimate::Estimate;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    objects: Vec<String>,
    /// Only those with rows: a task reads one of a plan's many partitions.
    partitions: BTreeMap<usize, Vec<Entry>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    object: usize,
    bytes: Range<u64>,
    size: Size,
    /// The batch's rows that are wanted.
    rows: Range<usize>,
}

/// A batch's place.
#[derive(Clone)]
struct Place {
    object: Arc<StageObject>,
    bytes: Range<u64>,
}

impl Manifest {
    /// What a task wrote, none of which may be in its memory.
    pub fn of(output: &TaskOutput) -> Result<(Self, Written)> {
        let (mut manifest, mut numbers, mut written) =
            (Self::default(), HashMap::new(), Vec::new());
        for (partition, chunks) in output.partitions.iter().enumerate() {
            for chunk in chunks {
                let place = stored_place(chunk)
                    .ok_or_else(|| internal_datafusion_err!("a task kept rows in memory"))?;
                let known = numbers.len();
                manifest.add(partition, &Slice::whole(chunk), &place, &mut numbers);
                written.extend((numbers.len() > known).then_some(place.object));
            }
        }
        Ok((manifest, Written(written)))
    }

    fn add(
        &mut self,
        partition: usize,
        slice: &Slice,
        place: &Place,
        numbers: &mut HashMap<String, usize>,
    ) {
        let path = place.object.path();
        let object = numbers.get(path).copied().unwrap_or_else(|| {
            numbers.insert(path.to_owned(), self.objects.len());
            self.objects.push(path.to_owned());
            self.objects.len() - 1
        });
        let (bytes, size, rows) = (place.bytes.clone(), slice.chunk.size, slice.rows.clone());
        self.partitions.entry(partition).or_default().push(Entry { object, bytes, size, rows });
    }

    /// A task's output as the client's own, to be deleted when it is no longer read.
    pub fn adopt(&self, count: usize, store: &StageStore) -> Result<Vec<Vec<Arc<Chunk>>>> {
        let chunks = |slices: Vec<Slice>| slices.into_iter().map(|slice| slice.chunk).collect();
        Ok(self.slices(count, store, true)?.into_iter().map(chunks).collect())
    }

    /// A task's share of a read of `count` partitions.
    pub fn read(
        &self,
        schema: SchemaRef,
        count: usize,
        store: &StageStore,
    ) -> Result<StageReadExec> {
        let estimate = Estimate::unknown(&schema);
        Ok(StageReadExec::of_task(schema, self.slices(count, store, false)?, estimate))
    }

    /// What [`JobObject::whole`] listed.
    pub fn stage(&self, schema: SchemaRef, store: &StageStore) -> Result<Stage> {
        let slices = self.slices(1, store, false)?.into_iter().flatten();
        let partitions = vec![slices.map(|slice| slice.chunk).collect()];
        Ok(Stage { id: 0, schema, partitions, profile: None })
    }

    fn slices(&self, count: usize, store: &StageStore, owns: bool) -> Result<Vec<Vec<Slice>>> {
        let corrupt = || exec_datafusion_err!("a stage's manifest is corrupt");
        let mut lengths = vec![0u64; self.objects.len()];
        for entry in self.partitions.values().flatten() {
            let length = lengths.get_mut(entry.object).ok_or_else(corrupt)?;
            *length = entry.bytes.end.max(*length);
        }
        let whole = |(path, length): (&String, u64)| {
            let counted = if owns { length as usize } else { 0 };
            store.target.adopt(store.objects()?.existing(path, owns)?, counted)
        };
        let objects: Vec<Extent> = self.objects.iter().zip(lengths).map(whole).try_collect()?;
        let mut partitions = vec![Vec::new(); count];
        for (&partition, entries) in &self.partitions {
            let slices = entries.iter().map(|entry| Slice {
                chunk: Chunk::stored(entry.size, objects[entry.object].part(entry.bytes.clone())),
                rows: entry.rows.clone(),
            });
            partitions.get_mut(partition).ok_or_else(corrupt)?.extend(slices);
        }
        Ok(partitions)
    }
}

fn stored_place(chunk: &Chunk) -> Option<Place> {
    let extent = chunk.locate().err()?;
    Some(Place { object: Arc::clone(extent.object()?), bytes: extent.range })
}

/// The objects of one attempt at a task. They are deleted with it, unless it keeps them.
#[derive(Default)]
pub(crate) struct Written(Vec<Arc<StageObject>>);

impl Written {
    pub fn keep(&self) {
        self.0.iter().for_each(|object| object.set_owned(false));
    }

    pub async fn put(&mut self, folder: &ObjectTarget, path: &str, body: Vec<u8>) -> Result<()> {
        let object = folder.existing(path, false)?;
        self.0.push(Arc::clone(&object));
        object.put(body).await
    }

    pub async fn discard(self) {
        for object in self.0 {
            object.delete().await;
        }
    }
}

/// The object that describes a job. It also carries the batches that only the client has.
pub(crate) struct JobObject {
    object: Arc<StageObject>,
    body: Vec<u8>,
    /// By each chunk's address.
    carried: HashMap<usize, Place>,
}

impl JobObject {
    pub fn new(store: &StageStore) -> Result<Self> {
        Ok(Self {
            object: store.objects()?.new_object(),
            body: Vec::new(),
            carried: HashMap::new(),
        })
    }

    pub fn path(&self) -> String {
        self.object.path().to_owned()
    }

    pub fn len(&self) -> usize {
        self.body.len()
    }

    pub fn append(&mut self, bytes: &[u8]) -> Range<u64> {
        let start = self.body.len() as u64;
        self.body.extend_from_slice(bytes);
        start..self.body.len() as u64
    }

    /// Adds some partitions of `read` to `manifest`.
    pub fn list(
        &mut self,
        read: &StageReadExec,
        partitions: Range<usize>,
        manifest: &mut Manifest,
    ) -> Result<()> {
        let mut numbers = manifest.objects.iter().cloned().zip(0..).collect();
        for partition in partitions {
            let slices = read.unread_slices(partition);
            let slices = slices.ok_or_else(|| internal_datafusion_err!("a stage is gone"))?;
            manifest.partitions.remove(&partition);
            for slice in slices {
                manifest.add(partition, &slice, &self.place(&slice.chunk)?, &mut numbers);
            }
        }
        Ok(())
    }

    pub fn whole(&mut self, stage: &Stage) -> Result<Manifest> {
        let mut manifest = Manifest::default();
        let read = StageReadExec::all(stage, Estimate::unknown(&stage.schema));
        self.list(&read, 0..1, &mut manifest)?;
        Ok(manifest)
    }

    fn place(&mut self, chunk: &Arc<Chunk>) -> Result<Place> {
        let address = Arc::as_ptr(chunk).addr();
        if let Some(place) = self.carried.get(&address) {
            return Ok(place.clone());
        }
        let Some(batch) = chunk.resident() else {
            return stored_place(chunk).ok_or_else(|| internal_datafusion_err!("rows are on disk"));
        };
        let bytes = self.append(&encode_for_store(&batch)?);
        let place = Place { object: Arc::clone(&self.object), bytes };
        self.carried.insert(address, place.clone());
        Ok(place)
    }

    pub async fn put(self) -> Result<Arc<StageObject>> {
        Arc::clone(&self.object).put(self.body).await?;
        Ok(self.object)
    }
}
