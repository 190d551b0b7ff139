//! A session set up as `datafusion-cli` sets its own, with the extension on.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_aqe::{AdaptiveExt, AdaptiveOptions};
use datafusion_cli::catalog::DynamicObjectStoreCatalog;
use datafusion_cli::functions::{
    ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc,
};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::object_storage::{StdinCarriesCommands, is_stdin_location};
use datafusion_cli::pool_type::PoolType;

use crate::args::Args;

pub async fn create(
    args: &Args,
    options: AdaptiveOptions,
    stores: &Arc<InstrumentedObjectStoreRegistry>,
) -> Result<SessionContext> {
    let mut runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::clone(stores) as _);
    if let Some(limit) = args.memory_limit {
        runtime = runtime.with_memory_pool(match args.mem_pool_type {
            PoolType::Greedy => tracked(GreedyMemoryPool::new(limit.bytes()), args),
            PoolType::Fair => tracked(FairSpillPool::new(limit.bytes()), args),
        });
    }
    if let Some(limit) = args.disk_limit {
        let disk = DiskManagerBuilder::default().with_max_temp_directory_size(limit.bytes() as u64);
        runtime = runtime.with_disk_manager_builder(disk);
    }
    let config = config(args)?.with_option_extension(options);
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?)
        .enable_url_table()
        .with_adaptive_execution();
    ctx.refresh_catalogs().await?;
    let catalogs = Arc::clone(ctx.state().catalog_list());
    ctx.register_catalog_list(Arc::new(DynamicObjectStoreCatalog::new(
        catalogs,
        ctx.state_weak_ref(),
    )));

    let caches = || Arc::clone(&ctx.runtime_env().cache_manager);
    ctx.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    ctx.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
    ctx.register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(caches())));
    ctx.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches())));
    Ok(ctx)
}

fn tracked(pool: impl MemoryPool, args: &Args) -> Arc<dyn MemoryPool> {
    match NonZeroUsize::new(args.top_memory_consumers) {
        Some(top) => Arc::new(TrackConsumersPool::new(pool, top)),
        None => Arc::new(pool),
    }
}

fn config(args: &Args) -> Result<SessionConfig> {
    let mut options = ConfigOptions::from_env()?;
    if let Some(rows) = args.batch_size {
        options.set("datafusion.execution.batch_size", &rows.to_string())?;
    }
    // The shell's defaults differ from the library's.
    for (name, value) in [("datafusion.explain.format", "tree"), ("datafusion.format.null", "NULL")]
    {
        if std::env::var_os(name.to_uppercase().replace('.', "_")).is_none() {
            options.set(name, value)?;
        }
    }
    let config = SessionConfig::from(options).with_information_schema(true);
    let reads_stdin =
        args.is_interactive() || args.file.iter().any(|f| is_stdin_location(&f.to_string_lossy()));
    Ok(if reads_stdin { config.with_extension(Arc::new(StdinCarriesCommands)) } else { config })
}
