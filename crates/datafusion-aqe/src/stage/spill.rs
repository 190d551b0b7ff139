//! Stage output outside memory. Each batch is one Arrow IPC stream, so that it can be read alone,
//! and many are written end to end in one file or object.

use std::io::{Read, Seek, SeekFrom, Write};

use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::resources_err;
use datafusion::execution::DiskManager;
use datafusion::execution::spill_file::{SpillFile, SpillWriter};

use super::object::{ObjectTarget, StageObject, store_error};
use super::tasks::spawn_blocking;
use crate::byte_size::ByteSize;
use crate::common::*;
use crate::config::AdaptiveOptions;

/// An object is sent once it is this large.
const OBJECT_SIZE: usize = 16 << 20;
/// What crosses a network is compressed even if spills are not.
const STORE_COMPRESSION: CompressionType = CompressionType::LZ4_FRAME;
/// Objects that one reader asks for at once.
const READS_IN_FLIGHT: usize = 16;

#[derive(Debug)]
pub(crate) struct SpillTarget {
    disk: Arc<DiskManager>,
    pub objects: Option<ObjectTarget>,
    compression: Option<CompressionType>,
    limit: ByteSize,
    used: Arc<AtomicUsize>,
}

impl SpillTarget {
    pub fn try_new(ctx: &TaskContext, options: &AdaptiveOptions) -> Result<Self> {
        let runtime = ctx.runtime_env();
        let objects = options.stage_store.as_ref().map(|url| ObjectTarget::try_new(&runtime, url));
        let asked: Option<CompressionType> = ctx.session_config().spill_compression().into();
        let is_remote = options.stage_store.as_ref().is_some_and(|url| url.scheme() != "file");
        Ok(Self {
            compression: asked.or(is_remote.then_some(STORE_COMPRESSION)),
            disk: Arc::clone(&runtime.disk_manager),
            objects: objects.transpose()?,
            limit: options.stage_spill_limit,
            used: Arc::default(),
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.objects.is_some() || self.disk.tmp_files_enabled()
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
        Ok(OpenBlob { blob: self.blob(location), sink })
    }

    fn blob(&self, location: Location) -> Arc<Blob> {
        Arc::new(Blob { location, len: AtomicUsize::new(0), used: Arc::clone(&self.used) })
    }

    /// The next `bytes` of `blob`, if the limit allows them.
    fn extend(&self, blob: &Arc<Blob>, bytes: usize) -> Result<Extent> {
        let start = blob.len.fetch_add(bytes, Relaxed);
        let used = self.used.fetch_add(bytes, Relaxed) + bytes;
        if (1..used).contains(&self.limit.bytes()) {
            return resources_err!("stage output passed aqe.stage_spill_limit ({})", self.limit);
        }
        Ok(Extent { blob: Arc::clone(blob), range: start as u64..(start + bytes) as u64 })
    }

    /// All of an object that another process wrote. It counts against the limit.
    pub fn adopt(&self, object: Arc<StageObject>, bytes: usize) -> Result<Extent> {
        self.extend(&self.blob(Location::Object(object)), bytes)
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
        self.used.fetch_sub(*self.len.get_mut(), Relaxed);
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
pub(crate) struct Spiller {
    open: Option<OpenBlob>,
}

impl Spiller {
    pub async fn write(&mut self, target: &SpillTarget, batch: &RecordBatch) -> Result<Extent> {
        let encoded = encode(batch, target.compression)?;
        let OpenBlob { blob, sink } = match &mut self.open {
            Some(open) => open,
            closed => closed.insert(target.open()?),
        };
        let extent = target.extend(blob, encoded.len())?;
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
            Some(Sink::Object(object, body)) => object.put(body).await,
            None => Ok(()),
        }
    }
}

/// Where one batch lies.
#[derive(Clone)]
pub(crate) struct Extent {
    blob: Arc<Blob>,
    pub range: Range<u64>,
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.range.fmt(f)
    }
}

impl Extent {
    pub async fn read_all(extents: &[Self]) -> Result<Vec<RecordBatch>> {
        let runs = extents.chunk_by(|a, b| Arc::ptr_eq(&a.blob, &b.blob));
        let reads: Vec<_> = runs.map(Self::read_run).collect();
        stream::iter(reads).buffered(READS_IN_FLIGHT).try_concat().await
    }

    async fn read_run(run: &[Self]) -> Result<Vec<RecordBatch>> {
        let ranges: Vec<_> = run.iter().map(|extent| extent.range.clone()).collect();
        match &run[0].blob.location {
            Location::File(file) => decode(read_file(&**file, &ranges).await?, &ranges),
            Location::Object(object) => {
                decode(object.get(&ranges).await?, &ranges).map_err(store_error)
            }
        }
    }

    pub fn object(&self) -> Option<&Arc<StageObject>> {
        if let Location::Object(object) = &self.blob.location { Some(object) } else { None }
    }

    /// Another range of the same file or object.
    pub fn part(&self, range: Range<u64>) -> Self {
        Self { blob: Arc::clone(&self.blob), range }
    }
}

pub(crate) async fn read_file(file: &dyn SpillFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let Some(path) = file.path() else {
        // A host's own kind of spill file can only be read from its start.
        let mut parts = vec![Vec::new(); ranges.len()];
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
    let (path, ranges) = (path.to_owned(), ranges.to_vec());
    spawn_blocking(move || {
        let mut file = std::fs::File::open(path)?;
        let read = |range: Range<u64>| {
            let mut part = Vec::with_capacity((range.end - range.start) as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&mut file).take(range.end - range.start).read_to_end(&mut part)?;
            Ok(part.into())
        };
        ranges.into_iter().map(read).collect()
    })
    .await
}

pub(crate) fn encode_for_store(batch: &RecordBatch) -> Result<Vec<u8>> {
    encode(batch, Some(STORE_COMPRESSION))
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
