//! A task context in which `RepartitionExec` can spill without hanging (apache/datafusion#24883).

use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::execution::memory_pool::MemoryLimit;

use super::packed_files::packing;
use crate::common::*;
use crate::memory::copy_of;

/// `RepartitionExec` can hang when it spills: two of its inputs each open a file, and its reader
/// waits for more in the first while they wait for the reader. It cannot if each file ends with
/// its first batch.
pub(crate) fn safe_to_spill_in(ctx: &Arc<TaskContext>) -> Result<Arc<TaskContext>> {
    if matches!(ctx.memory_pool().memory_limit(), MemoryLimit::Infinite) {
        return Ok(Arc::clone(ctx));
    }
    let mut config = ctx.session_config().clone();
    let file_size = std::mem::replace(
        &mut config.options_mut().execution.max_spill_file_size_bytes,
        ConfigNonZeroUsize::try_new(1)?,
    );
    let mut runtime = RuntimeEnv::clone(&ctx.runtime_env());
    runtime.disk_manager = packing(&runtime.disk_manager, file_size.get())?;
    Ok(Arc::new(copy_of(ctx).with_session_config(config).with_runtime(Arc::new(runtime))))
}
