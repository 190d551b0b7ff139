//! Stage output outside memory. Each batch is one Arrow IPC stream, so that it can be read alone,
//! and many are written end to end in one file or object.

use std::fmt;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::{DataFusionError, Result, exec_err, resources_err};
use datafusion::execution::DiskManager;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::spill_file::{SpillFile, SpillWriter};
use futures::TryStreamExt;

use super::object::{ObjectTarget, StageObject};
use crate::{AdaptiveOptions, ByteSize};

/// An object is sent once it is this large.
const OBJECT_SIZE: usize = 16 << 20;
const STORE_ERROR: &str = "aqe.stage_store";

/// Whether the stage store caused `error`. That is the operator's to mend, so it is never hidden.
pub(crate) fn is_stage_store_error(error: &DataFusionError) -> bool {
    match error {
        DataFusionError::Context(context, _) if context == STORE_ERROR => true,
        DataFusionError::Context(_, inner) => is_stage_store_error(inner),
        DataFusionError::Shared(inner) => is_stage_store_error(inner),
        _ => false,
    }
}

#[derive(Debug)]
pub(super) struct SpillTarget {
    disk: Arc<DiskManager>,
    objects: Option<ObjectTarget>,
    limit: ByteSize,
    used: Arc<AtomicUsize>,
}

impl SpillTarget {
    pub fn try_new(runtime: &RuntimeEnv, options: &AdaptiveOptions) -> Result<Self> {
        let objects = options.stage_store.as_ref().map(|url| ObjectTarget::try_new(runtime, url));
        Ok(Self {
            disk: Arc::clone(&runtime.disk_manager),
            objects: objects.transpose().map_err(|e| e.context(STORE_ERROR))?,
            limit: options.stage_spill_limit,
            used: Arc::default(),
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.objects.is_some() || self.disk.tmp_files_enabled()
    }

    pub fn objects_deleted(&self) -> impl Future<Output = ()> + use<> {
        let deleted = self.objects.as_ref().map(ObjectTarget::all_deleted);
        async move {
            if let Some(deleted) = deleted {
                deleted.await;
            }
        }
    }

    fn open(&self) -> Result<OpenBlob> {
        let (location, sink) = match &self.objects {
            Some(objects) => {
                let object = objects.new_object();
                (Location::Object(Arc::clone(&object)), Sink::Object(object, Vec::new()))
            }
            None => {
                let file = self.disk.create_tmp_file("adaptive stage output")?;
                (Location::File(Arc::clone(&file)), Sink::File(file.open_writer()?))
            }
        };
        let blob = Blob { location, len: AtomicUsize::new(0), used: Arc::clone(&self.used) };
        Ok(OpenBlob { blob: Arc::new(blob), sink })
    }
}

/// A file or an object. It is deleted with its last extent.
struct Blob {
    location: Location,
    len: AtomicUsize,
    used: Arc<AtomicUsize>,
}

enum Location {
    File(Arc<dyn SpillFile>),
    Object(Arc<StageObject>),
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.used.fetch_sub(*self.len.get_mut(), Ordering::Relaxed);
    }
}

struct OpenBlob {
    blob: Arc<Blob>,
    sink: Sink,
}

enum Sink {
    File(Box<dyn SpillWriter>),
    Object(Arc<StageObject>, Vec<u8>),
}

/// One task's writer. Its extents can be read after [`Self::finish`].
#[derive(Default)]
pub(super) struct Spiller {
    open: Option<OpenBlob>,
}

impl Spiller {
    pub async fn write(&mut self, target: &SpillTarget, batch: &RecordBatch) -> Result<Extent> {
        let compression = target.objects.as_ref().map(|_| CompressionType::LZ4_FRAME);
        let encoded = encode(batch, compression)?;
        let OpenBlob { blob, sink } = match &mut self.open {
            Some(open) => open,
            closed => closed.insert(target.open()?),
        };
        let start = blob.len.fetch_add(encoded.len(), Ordering::Relaxed);
        let used = blob.used.fetch_add(encoded.len(), Ordering::Relaxed) + encoded.len();
        if (1..used).contains(&target.limit.bytes()) {
            return resources_err!("stage output passed aqe.stage_spill_limit ({})", target.limit);
        }
        let range = start as u64..(start + encoded.len()) as u64;
        let extent = Extent { blob: Arc::clone(blob), range };
        match sink {
            Sink::File(file) => file.write_all(&encoded)?,
            Sink::Object(_, body) => {
                body.extend(encoded);
                if body.len() >= OBJECT_SIZE {
                    self.finish().await?;
                }
            }
        }
        Ok(extent)
    }

    pub async fn finish(&mut self) -> Result<()> {
        match self.open.take().map(|open| open.sink) {
            Some(Sink::File(mut file)) => file.finish(),
            Some(Sink::Object(object, body)) => {
                object.put(body).await.map_err(|e| e.context(STORE_ERROR))
            }
            None => Ok(()),
        }
    }
}

/// Where one batch lies.
#[derive(Clone)]
pub(super) struct Extent {
    blob: Arc<Blob>,
    range: Range<u64>,
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.range.fmt(f)
    }
}

impl Extent {
    pub async fn read_all(extents: &[Self]) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::with_capacity(extents.len());
        let runs: Vec<_> = extents.chunk_by(|a, b| Arc::ptr_eq(&a.blob, &b.blob)).collect();
        for run in runs {
            let ranges: Vec<_> = run.iter().map(|extent| extent.range.clone()).collect();
            batches.extend(match &run[0].blob.location {
                Location::File(file) => decode(read_file(&**file, &ranges).await?, &ranges)?,
                Location::Object(object) => (object.get(&ranges).await)
                    .and_then(|parts| decode(parts, &ranges))
                    .map_err(|e| e.context(STORE_ERROR))?,
            });
        }
        Ok(batches)
    }
}

async fn read_file(file: &dyn SpillFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let mut parts = Vec::with_capacity(ranges.len());
    let Some(path) = file.path() else {
        // A host's own kind of spill file can only be read from its start.
        parts.resize(ranges.len(), Vec::new());
        let (mut stream, mut offset) = (file.read_stream()?, 0);
        while ranges.iter().any(|range| range.end > offset)
            && let Some(bytes) = stream.try_next().await?
        {
            let within = |at: u64| (at.saturating_sub(offset) as usize).min(bytes.len());
            for (part, range) in parts.iter_mut().zip(ranges) {
                part.extend_from_slice(&bytes[within(range.start)..within(range.end)]);
            }
            offset += bytes.len() as u64;
        }
        return Ok(parts.into_iter().map(Bytes::from).collect());
    };
    let mut file = std::fs::File::open(path)?;
    for range in ranges {
        let mut part = Vec::with_capacity((range.end - range.start) as usize);
        file.seek(SeekFrom::Start(range.start))?;
        (&mut file).take(range.end - range.start).read_to_end(&mut part)?;
        parts.push(part);
    }
    Ok(parts.into_iter().map(Bytes::from).collect())
}

fn encode(batch: &RecordBatch, compression: Option<CompressionType>) -> Result<Vec<u8>> {
    let options = IpcWriteOptions::default().try_with_compression(compression)?;
    let out = Vec::with_capacity(batch.get_array_memory_size() + 1024);
    let mut writer = StreamWriter::try_new_with_options(out, batch.schema_ref(), options)?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

fn decode(parts: Vec<Bytes>, ranges: &[Range<u64>]) -> Result<Vec<RecordBatch>> {
    let decode_one = |(index, range): (usize, &Range<u64>)| {
        let part = parts.get(index).map_or(&[][..], |part| part);
        let (read, written) = (part.len() as u64, range.end - range.start);
        if read != written {
            return exec_err!("stage output is truncated: read {read} of {written} bytes");
        }
        match StreamReader::try_new(part, None)?.next() {
            Some(batch) => Ok(batch?),
            None => exec_err!("stage output is corrupt: a batch is missing"),
        }
    };
    ranges.iter().enumerate().map(decode_one).collect()
}
