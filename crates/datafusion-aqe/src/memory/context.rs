//! Gives a task another pool.

use crate::common::*;

pub(crate) fn copy_of(ctx: &TaskContext) -> TaskContext {
    TaskContext::new(
        ctx.task_id(),
        ctx.session_id(),
        ctx.session_config().clone(),
        ctx.scalar_functions().clone(),
        ctx.higher_order_functions().clone(),
        ctx.aggregate_functions().clone(),
        ctx.window_functions().clone(),
        ctx.runtime_env(),
    )
}

pub(crate) fn with_pool(ctx: &TaskContext, memory_pool: Arc<dyn MemoryPool>) -> Arc<TaskContext> {
    let runtime = RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&ctx.runtime_env()) };
    Arc::new(copy_of(ctx).with_runtime(Arc::new(runtime)))
}
