//! Parquet tables as Delta tables over the same files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use datafusion::prelude::SessionContext;
use deltalake_core::DeltaTableBuilder;
use deltalake_core::operations::convert_to_delta::ConvertToDeltaBuilder;
use url::Url;

use crate::slow_store::SlowStore;

/// A folder beside `tables`, with a Delta table for each of its folders. It is made once.
pub async fn beside(tables: &Path) -> Result<PathBuf> {
    let folder = PathBuf::from(format!("{}-delta", tables.display()));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(tables.join(".."))?;
        for table in fs::read_dir(tables)? {
            let table = table?;
            let copy = draft.path().join(table.file_name());
            fs::create_dir(&copy)?;
            for file in fs::read_dir(table.path())? {
                let file = file?;
                fs::hard_link(file.path(), copy.join(file.file_name()))?;
            }
            ConvertToDeltaBuilder::new().with_location(url_of(&copy)?).await?;
        }
        fs::rename(draft.path(), &folder)?;
    }
    Ok(folder)
}

pub fn url_of(folder: &Path) -> Result<Url> {
    Url::from_directory_path(folder.canonicalize()?)
        .map_err(|()| anyhow!("{} has no URL", folder.display()))
}

pub async fn register(
    ctx: &SessionContext,
    name: &str,
    folder: &Path,
    store: Option<Arc<SlowStore>>,
) -> Result<()> {
    let table = match store {
        // Delta Lake opens only the schemes that it knows.
        Some(store) => {
            let url = Url::parse(&format!("memory://disk{}", url_of(folder)?.path()))?;
            DeltaTableBuilder::from_url(url.clone())?
                .with_storage_backend(store, url)
                .load()
                .await?
        }
        None => deltalake_core::open_table(url_of(folder)?).await?,
    };
    ctx.register_table(name, table.table_provider().await?)?;
    Ok(())
}
