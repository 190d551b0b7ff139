//! DataFusion reads a CSV file's columns by position, whatever its header says
//! (apache/datafusion#4918). And it divides a large
//! file at any line end, even one inside a quoted value. Both give wrong rows without a word, and here
//! an error that names the file and the remedy.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Read;

use datafusion::arrow::csv::ReaderBuilder;
use datafusion::arrow::csv::reader::{Decoder, Format};
use datafusion::arrow::error::ArrowError;
use datafusion::common::exec_datafusion_err;
use datafusion::datasource::physical_plan::{CsvSource, FileOpenFuture, FileOpener};
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use object_store::GetResultPayload;

use crate::plan::may_stop_early;
use crate::plan::prelude::*;
use crate::plan::source::as_bare_file_scan;
use crate::plan::text_source::{Reading, opened_by};

const BYTES_AT_ONCE: u64 = 256 << 10;
const CUT_REMEDY: &str = "if its quoted values hold line ends, create its table with \
    OPTIONS ('format.newlines_in_values' 'true')";

/// A cut shows only at the end of the part before it, which a limit may never reach.
pub(super) fn keep_whole_under_limit(plan: &Plan, config: &mut ConfigOptions) {
    let mut scans = nodes(plan).filter_map(as_file_scan);
    if scans.any(|scan| scan.file_source.is::<CsvSource>()) && may_stop_early(plan) {
        config.optimizer.repartition_file_scans = false;
    }
}

pub(super) fn checked(node: &Plan) -> Result<Option<Plan>> {
    let Some(scan) = as_bare_file_scan(node) else { return Ok(None) };
    let Some(source) = scan.file_source.downcast_ref::<CsvSource>().cloned() else {
        return Ok(None);
    };
    let places = Arc::default();
    Ok(Some(opened_by(
        scan,
        Arc::new(move |reading| {
            Ok(Arc::new(Opener { reading, source: source.clone(), places: Arc::clone(&places) }))
        }),
    )))
}

#[derive(Clone)]
struct Opener {
    reading: Reading,
    source: CsvSource,
    /// Where each name stands in the headers that the scan has read, and in which file.
    places: Arc<Mutex<HashMap<String, (usize, String)>>>,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        Ok(self.clone().rows_of(file).boxed())
    }
}

impl Opener {
    fn format(&self, has_header: bool) -> Format {
        let source = &self.source;
        let mut format = Format::default()
            .with_header(has_header)
            .with_delimiter(source.delimiter())
            .with_quote(source.quote())
            .with_truncated_rows(source.truncate_rows());
        format = source.terminator().into_iter().fold(format, Format::with_terminator);
        format = source.escape().into_iter().fold(format, Format::with_escape);
        source.comment().into_iter().fold(format, Format::with_comment)
    }

    async fn bytes_of(&self, file: &PartitionedFile) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (Reading { store, compression, .. }, meta) = (&self.reading, &file.object_meta);
        if let Some(range) = &file.range {
            let (start, end) = (range.start.unsigned_abs(), range.end.unsigned_abs());
            let (path, line_end) =
                (meta.location.clone(), self.source.terminator().unwrap_or(b'\n'));
            let lines = AlignedBoundaryStream::new(
                Arc::clone(store),
                path,
                start,
                end,
                meta.size,
                line_end,
            );
            return Ok(lines.await?.err_into().boxed());
        }
        match store.get(&meta.location).await?.payload {
            GetResultPayload::Stream(bytes) => compression.convert_stream(bytes.err_into().boxed()),
            GetResultPayload::File(local, _) => {
                let mut text = compression.convert_read(local)?;
                Ok(stream::iter(std::iter::from_fn(move || {
                    let mut chunk = Vec::with_capacity(BYTES_AT_ONCE as usize);
                    let read = text.by_ref().take(BYTES_AT_ONCE).read_to_end(&mut chunk);
                    read.map(|size| (size > 0).then(|| chunk.into()))
                        .map_err(Into::into)
                        .transpose()
                }))
                .boxed())
            }
        }
    }

    async fn rows_of(
        self,
        file: PartitionedFile,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let has_header =
            self.source.has_header() && file.range.as_ref().is_none_or(|it| it.start == 0);
        let decoder = ReaderBuilder::new(Arc::clone(&self.reading.schema))
            .with_format(self.format(has_header))
            .with_batch_size(self.reading.batch_size)
            .with_projection(self.reading.columns.clone())
            .build_decoder();
        let part = Part {
            bytes: self.bytes_of(&file).await?.fuse().boxed(),
            unread: Bytes::new(),
            head: has_header.then(Vec::new),
            ends_line: false,
            decoder,
            file,
            opener: self,
        };
        let batches = stream::try_unfold(part, |mut part| async {
            Ok(part.next_batch().await?.map(|batch| (batch, part)))
        });
        Ok(batches.boxed())
    }

    /// A table may give the columns other names, so only a name that has moved is a fault.
    fn check_header(&self, text: &[u8], file: &str) -> Result<()> {
        // What cannot be read as names is skipped, as in DataFusion.
        let Ok((header, _)) = self.format(true).infer_schema(text, Some(0)) else { return Ok(()) };
        let names_of = |schema: &Schema| {
            schema.fields().iter().map(|it| it.name().trim().to_lowercase()).collect_vec()
        };
        let (own, of_table) = (names_of(&header), names_of(&self.reading.schema));
        let refuse = |other: &str| {
            exec_err!(
                "{file} has its columns in another order than {other}, and CSV is read by position. \
                Give it a table of its own, with the columns in its order"
            )
        };
        if own != of_table && own.iter().sorted().eq(of_table.iter().sorted()) {
            return refuse("its table");
        }
        let all =
            BuildHasherDefault::<DefaultHasher>::new().hash_one(own.iter().sorted().collect_vec());
        let mut places = self.places.lock();
        for (place, name) in own.iter().enumerate().unique_by(|(_, name)| *name) {
            // A name that the table lacks is compared only among files that have all the same names.
            let key = if of_table.contains(name) { name.clone() } else { format!("{all}\n{name}") };
            let (usual, first) = places.entry(key).or_insert((place, file.to_owned()));
            if *usual != place && !name.is_empty() {
                return refuse(first);
            }
        }
        Ok(())
    }
}

/// A file, or a range of one, as it is read.
struct Part {
    opener: Opener,
    file: PartitionedFile,
    bytes: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
    /// The text so far, until its header has been checked.
    head: Option<Vec<u8>>,
    ends_line: bool,
    decoder: Decoder,
}

impl Part {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.decoder.capacity() > 0 {
            if self.unread.is_empty() {
                match self.bytes.try_next().await? {
                    Some(bytes) if bytes.is_empty() => continue,
                    Some(bytes) => self.unread = bytes,
                    None => break,
                }
            }
            let read = self.decoder.decode(&self.unread).map_err(|it| self.explained(it))?;
            let read = self.unread.split_to(read);
            self.ends_line = read.last() == Some(&self.opener.source.terminator().unwrap_or(b'\n'));
            let has_no_row = self.decoder.capacity() == self.opener.reading.batch_size;
            self.head.iter_mut().for_each(|head| head.extend(&read));
            if !has_no_row {
                self.check_header()?;
            }
        }
        let room = self.decoder.capacity();
        if room > 0 {
            self.decoder.decode(&[]).map_err(|it| self.explained(it))?;
            self.check_header()?;
            // After a line end, only an open quote leaves a row for the end of the text to finish.
            if self.decoder.capacity() < room && self.ends_line && self.file.range.is_some() {
                return exec_err!("{} was cut inside a quoted value: {CUT_REMEDY}", self.name());
            }
        }
        self.decoder.flush().map_err(|it| self.explained(it))
    }

    fn check_header(&mut self) -> Result<()> {
        self.head.take().map_or(Ok(()), |head| self.opener.check_header(&head, self.name()))
    }

    fn name(&self) -> &str {
        self.file.object_meta.location.as_ref()
    }

    fn explained(&self, error: ArrowError) -> DataFusionError {
        match self.file.range {
            Some(_) => exec_datafusion_err!("{error}, in a part of {}: {CUT_REMEDY}", self.name()),
            None => error.into(),
        }
    }
}
