//! Keeps a write's files out of readers' sight until all are finished, and then publishes them.
//!
//! The sink writes to this store as it would to the real one. On a local disk each file goes to a hidden
//! folder, and is renamed. On an object store each is an upload that is left incomplete, and no old
//! object is touched until it is completed.

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use tokio::sync::watch;

use crate::common::*;
use crate::compat::null_folders::true_path;
use crate::stage::tasks::spawn_detached;

/// Small files wait in memory up to this, since an upload takes three requests and a put only one.
const MOST_HELD_BYTES: usize = 16 << 20;
const REQUESTS_AT_ONCE: usize = 32;
const UNPUBLISHED: PutResult = PutResult { e_tag: None, version: None };

#[derive(Clone)]
pub(super) struct Staging(Arc<Shared>);

struct Shared {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
    /// Whether its files are completed at once, in a hidden folder.
    hides: bool,
    state: Mutex<State>,
    /// Has a receiver for each request that could still add to `state`.
    requests: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    files: HashMap<Path, File>,
    /// Readers skip a folder whose name starts with a dot, or has no `=`.
    hidden_folder: Option<Path>,
    /// Where other machines leave files for this write.
    shared_folder: Option<Path>,
    held_bytes: usize,
    is_closed: bool,
}

struct File {
    body: Body,
    size: u64,
}

enum Body {
    Hidden(Path),
    Held(PutPayload, PutOptions),
    Upload(Box<dyn MultipartUpload>),
}

impl Staging {
    pub fn new(store: Arc<dyn ObjectStore>, url: &Url) -> Self {
        let (state, requests) = Default::default();
        let is_local = url.scheme() == "file";
        Self(Arc::new(Shared { store, is_local, hides: is_local, state, requests }))
    }

    /// For files that another process will publish. It could not complete our uploads.
    pub fn hidden_in(store: Arc<dyn ObjectStore>, url: &Url, folder: Path) -> Self {
        let state = Mutex::new(State { hidden_folder: Some(folder), ..State::default() });
        let (is_local, requests) = (url.scheme() == "file", Default::default());
        Self(Arc::new(Shared { store, is_local, hides: true, state, requests }))
    }

    /// The place that each hidden file is meant for, and where it is.
    pub fn hidden_files(&self) -> Vec<(Path, Path)> {
        let hidden = |(path, file): (&Path, &File)| match &file.body {
            Body::Hidden(hidden) => Some((path.clone(), hidden.clone())),
            _ => None,
        };
        self.0.state.lock().files.iter().filter_map(hidden).collect()
    }

    /// Makes a hidden folder beneath `parent` for other machines. It is cleared when the write ends, and
    /// its [`open_sign`] goes first.
    pub async fn share_folder(&self, parent: &Path) -> Result<Path> {
        let new_folder = || parent.clone().join(hidden_name());
        let folder = self.0.state.lock().shared_folder.get_or_insert_with(new_folder).clone();
        let (store, sign) = (Arc::clone(&self.0.store), open_sign(&folder));
        let draft = folder.clone().join("draft");
        // By a rename, which tries every right that publishing will need.
        self.request(async move {
            store.put(&draft, PutPayload::new()).await?;
            store.rename(&draft, &sign).await
        })
        .await?;
        Ok(folder)
    }

    /// Takes on a file in that folder.
    pub fn adopt(&self, path: &Path, hidden: Path) {
        self.add(path, Body::Hidden(hidden), 0);
    }

    pub fn file_count(&self) -> usize {
        self.0.state.lock().files.len()
    }

    pub fn size_of(&self, path: &Path) -> Option<u64> {
        self.0.state.lock().files.get(path).map(|file| file.size)
    }

    fn add(&self, path: &Path, body: Body, size: usize) {
        self.0.state.lock().files.insert(path.clone(), File { body, size: size as u64 });
    }

    fn hide(&self, path: &Path, size: usize) -> Path {
        let mut state = self.0.state.lock();
        let number = state.files.len();
        let beside = || path.parent().unwrap_or_default().join(hidden_name());
        let hidden =
            state.hidden_folder.get_or_insert_with(beside).clone().join(number.to_string());
        state
            .files
            .insert(path.clone(), File { body: Body::Hidden(hidden.clone()), size: size as u64 });
        hidden
    }

    /// A request that is cancelled may still land, so it runs to its end, and the clean-up follows it.
    async fn request<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let running = self.0.requests.subscribe();
        if self.0.state.lock().is_closed {
            return Err(failure("the write has ended"));
        }
        let done = spawn_detached(async move { (work.await, running).0 }).await;
        done.map_err(|error| failure(error.to_string()))?
    }

    async fn close(&self) -> (Vec<(Path, Body)>, Option<Path>) {
        self.0.state.lock().is_closed = true;
        self.0.requests.closed().await;
        let mut state = self.0.state.lock();
        let files = state.files.drain().map(|(path, file)| (path, file.body)).collect();
        (files, state.hidden_folder.take())
    }

    /// If one file cannot be published, those that were are deleted again.
    pub async fn publish(&self, runtime: &RuntimeEnv) -> Result<(), DataFusionError> {
        let (files, hidden_folder) = self.close().await;
        let store = &self.0.store;
        let publish = |(path, mut body): (Path, Body)| async move {
            let published = match &mut body {
                Body::Hidden(hidden) if self.0.is_local => store.rename(hidden, &path).await,
                // Its folder is cleared afterwards. A failure to delete must not fail a file that is seen.
                Body::Hidden(hidden) => store.copy(hidden, &path).await,
                Body::Held(bytes, options) => {
                    store.put_opts(&path, bytes.clone(), options.clone()).await.map(drop)
                }
                Body::Upload(upload) => upload.complete().await.map(drop),
            };
            // A copy whose answer was lost may have landed. Its name is new, so no old file is at risk.
            if published.is_err() && !self.0.is_local && matches!(body, Body::Hidden(_)) {
                body = Body::Hidden(path.clone());
            }
            published.map(|()| path).map_err(|error| (error, body))
        };
        let results: Vec<_> =
            stream::iter(files).map(publish).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        let (published, failed): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
        let (errors, mut unwanted): (Vec<_>, Vec<_>) = failed.into_iter().unzip();
        if !errors.is_empty() {
            unwanted.extend(published.iter().cloned().map(Body::Hidden));
        }
        self.remove(unwanted, hidden_folder).await;
        forget(&published, runtime);
        errors.into_iter().next().map_or(Ok(()), |error| Err(error.into()))
    }

    pub async fn discard(&self) {
        let (files, hidden_folder) = self.close().await;
        self.remove(files.into_iter().map(|(_, body)| body).collect(), hidden_folder).await;
    }

    async fn remove(&self, mut files: Vec<Body>, hidden_folder: Option<Path>) {
        let shared_folder = self.0.state.lock().shared_folder.take();
        if let Some(folder) = &shared_folder {
            // A task that ends after this deletes its own files, and any other's are listed.
            let _ = self.0.store.delete(&open_sign(folder)).await;
            let mut left = self.0.store.list(Some(folder));
            while let Some(Ok(object)) = left.next().await {
                files.push(Body::Hidden(object.location));
            }
        }
        let remove = |body: Body| async move {
            match body {
                Body::Hidden(path) => self.0.store.delete(&path).await,
                Body::Held(..) => Ok(()),
                Body::Upload(mut upload) => upload.abort().await,
            }
        };
        let results: Vec<_> =
            stream::iter(files).map(remove).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        let is_gone = |it: &Result<()>| matches!(it, Ok(()) | Err(Error::NotFound { .. }));
        // Their paths hold the values of partitions.
        match results.iter().filter(|it| !is_gone(it)).count() {
            0 => {}
            files => tracing::warn!(files, "a write has failed, and some of its files may be left"),
        }
        // A store has no way to remove a folder.
        let on_disk = |folder: Path| LocalFileSystem::new().path_to_filesystem(&folder);
        for folder in hidden_folder.into_iter().chain(shared_folder).filter(|_| self.0.is_local) {
            let _ = on_disk(folder).map(std::fs::remove_dir_all);
        }
    }
}

fn hidden_name() -> String {
    format!(".aqe-{}", uuid::Uuid::new_v4().simple())
}

/// An object that is there for as long as files in a shared folder are wanted.
pub(super) fn open_sign(shared_folder: &Path) -> Path {
    shared_folder.clone().join("open")
}

/// Clears what DataFusion remembers of these files and of their folders.
fn forget(paths: &[Path], runtime: &RuntimeEnv) {
    let caches = &runtime.cache_manager;
    if let Some(listings) = caches.get_list_files_cache() {
        for table in listings.list_entries().keys() {
            if paths.iter().any(|path| path.prefix_matches(&table.path)) {
                listings.remove(table);
            }
        }
    }
    // Only a write to one file replaces any. Its size and time may be those of the old one.
    if let [path] = paths {
        caches.get_file_metadata_cache().remove(path);
        if let Some(statistics) = caches.get_file_statistic_cache() {
            for file in statistics.list_entries().keys().filter(|file| file.path == *path) {
                statistics.remove(file);
            }
        }
    }
}

fn failure(cause: impl Into<String>) -> Error {
    Error::Generic { store: "staging", source: cause.into().into() }
}

#[async_trait]
impl ObjectStore for Staging {
    async fn put_opts(
        &self,
        path: &Path,
        body: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (staging, path, size) = (self.clone(), true_path(path), body.content_length());
        self.request(async move {
            let Shared { store, hides, state, .. } = &*staging.0;
            if *hides {
                return store.put_opts(&staging.hide(&path, size), body, options).await;
            }
            let fits = {
                let mut state = state.lock();
                state.held_bytes += size;
                size == 0 || state.held_bytes <= MOST_HELD_BYTES
            };
            if !fits {
                let PutOptions { tags, attributes, extensions, .. } = options.clone();
                let in_parts = PutMultipartOptions { tags, attributes, extensions };
                match store.put_multipart_opts(&path, in_parts).await {
                    Ok(mut upload) => {
                        let part = upload.put_part(body);
                        staging.add(&path, Body::Upload(upload), size);
                        return part.await.map(|()| UNPUBLISHED);
                    }
                    Err(Error::NotImplemented { .. } | Error::NotSupported { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            staging.add(&path, Body::Held(body, options), size);
            Ok(UNPUBLISHED)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let (staging, path) = (self.clone(), true_path(path));
        self.request(async move {
            let store = &staging.0.store;
            let local = match staging.0.hides {
                true => Some(store.put_multipart_opts(&staging.hide(&path, 0), options).await?),
                false => {
                    let upload = store.put_multipart_opts(&path, options).await?;
                    staging.add(&path, Body::Upload(upload), 0);
                    None
                }
            };
            Ok(Box::new(Upload { staging, path, local }) as _)
        })
        .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.store.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.store.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.store.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Staging {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Staging({})", self.0.store)
    }
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The sink's handle on a file.
#[derive(Debug)]
struct Upload {
    staging: Staging,
    path: Path,
    /// To a hidden file. It is completed at once, since it holds that file open.
    local: Option<Box<dyn MultipartUpload>>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let mut state = self.staging.0.state.lock();
        let upload = state.files.get_mut(&self.path).and_then(|file| {
            file.size += part.content_length() as u64;
            if let Body::Upload(upload) = &mut file.body {
                Some(upload)
            } else {
                self.local.as_mut()
            }
        });
        match upload {
            Some(upload) => upload.put_part(part),
            None => Box::pin(async { Err(failure("the write has ended")) }),
        }
    }

    async fn complete(&mut self) -> Result<PutResult> {
        match self.local.take() {
            Some(mut local) => self.staging.request(async move { local.complete().await }).await,
            None => Ok(UNPUBLISHED),
        }
    }

    /// The write then fails, and all its files are discarded.
    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
