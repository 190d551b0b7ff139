//! The objects of a query's folder that several processes use.

use object_store::path::Path;

use super::{ObjectTarget, StageObject, delete, store_error};
use crate::common::*;
use crate::stage::tasks::spawn_detached;

fn parse(path: &str) -> Result<Path> {
    Path::parse(path).map_err(store_error)
}

impl ObjectTarget {
    pub fn existing(&self, path: &str, is_owned: bool) -> Result<Arc<StageObject>> {
        Ok(self.object(parse(path)?, is_owned))
    }

    pub async fn get(&self, path: String) -> Result<Bytes> {
        let object = self.store.get(&parse(&path)?).await.map_err(store_error)?;
        object.bytes().await.map_err(store_error)
    }

    pub async fn get_ranges(&self, path: &str, ranges: [&Range<u64>; 2]) -> Result<Vec<Bytes>> {
        self.existing(path, false)?.get(&ranges.map(Range::clone)).await
    }

    pub async fn exists(&self, path: String) -> Result<bool> {
        match self.store.head(&parse(&path)?).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(store_error(error)),
        }
    }

    /// Once this process holds no object, deletes whatever else is in `folder`, its own prefix.
    /// That happens in the background. The future ends with it, or when the store has stopped
    /// deleting.
    pub fn sweep_when_unused(&self, folder: Url) -> impl Future<Output = ()> + use<> {
        let (store, prefix) = (Arc::clone(&self.store), self.prefix.clone());
        let (unused, deleted) = (self.all_deleted(), self.deletions.clone());
        let sweep = spawn_detached(async move {
            unused.await;
            let paths = store.list(Some(&prefix)).map_ok(|object| object.location).boxed();
            let mut deletions = store.delete_stream(paths);
            while let Some(deletion) = deletions.next().await {
                match deletion {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => deleted.count_one(),
                    Err(error) => {
                        tracing::warn!(%prefix, %error, "stage objects were left behind");
                        break;
                    }
                }
            }
            // A file system keeps the directory, and hides a killed writer's partial file.
            let _ = folder.to_file_path().map(std::fs::remove_dir_all);
        });
        self.deletions.clone().wait_for(sweep.map(drop))
    }

    /// A write that comes after the sweep makes a file system's directory again. This removes it,
    /// if it is empty, once the returned object and this writer's others are gone.
    pub fn remove_when_unused(&self, folder: &Url) -> Arc<StageObject> {
        let held = self.object(self.prefix.clone(), false);
        if let Ok(directory) = folder.to_file_path() {
            drop(spawn_detached(self.all_deleted().map(|()| std::fs::remove_dir(directory))));
        }
        held
    }
}

impl StageObject {
    pub fn path(&self) -> &str {
        self.path.as_ref()
    }

    pub fn set_owned(&self, is_owned: bool) {
        self.is_owned.store(is_owned, Relaxed);
    }

    pub async fn delete(&self) {
        delete(&*self.store, &self.path, &self.deletions).await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use datafusion::execution::runtime_env::RuntimeEnv;

    use super::*;

    #[tokio::test]
    async fn a_task_that_stops_after_the_sweep_leaves_no_directory() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("query");
        let folder = Url::from_directory_path(&directory).unwrap();
        let target = ObjectTarget::try_new(&RuntimeEnv::default(), &folder).unwrap();
        let held = target.remove_when_unused(&folder);
        target.new_object().put(vec![0]).await.unwrap();
        assert!(directory.exists());

        drop(held);
        let removal = async {
            while directory.exists() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), removal).await.unwrap();
    }
}
