//! A sort frees its rows' reservation just before it merges them, and fails if another partition's sort
//! takes that memory meanwhile (apache/datafusion#24739). It is lent what it then needs. So is the merge
//! of all partitions, which cannot spill.

use std::sync::Arc;

use crate::operators::{Borrower, OverdraftExec};
use crate::plan::Plan;

pub(crate) fn with_overdraft(sort: Plan, base: usize) -> Plan {
    Arc::new(OverdraftExec { input: sort, borrower: Borrower::Sort { base } })
}

pub(crate) fn merge_with_overdraft(merge: Plan, base: usize) -> Plan {
    Arc::new(OverdraftExec { input: merge, borrower: Borrower::Merge { base } })
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::MemoryConsumer;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::physical_plan::collect;
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;
    use crate::compat::stale_state::fresh;
    use crate::plan::only_child;

    #[tokio::test]
    async fn a_merge_runs_in_a_full_pool_only_with_its_overdraft() {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1 << 20, 1.0).build_arc().unwrap();
        let config = SessionConfig::new().with_target_partitions(2);
        let ctx = SessionContext::new_with_config_rt(config, runtime);
        let sql = "SELECT * FROM range(100) UNION ALL SELECT * FROM range(50) ORDER BY 1";
        let merge = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        assert_eq!(only_child(&merge).unwrap().name(), "UnionExec");
        let others = MemoryConsumer::new("others").register(ctx.task_ctx().memory_pool());
        others.grow(1 << 20);

        let lent = merge_with_overdraft(fresh(Arc::clone(&merge)).unwrap(), 1 << 19);
        let batches = collect(lent, ctx.task_ctx()).await.unwrap();
        assert_eq!(batches.iter().map(|it| it.num_rows()).sum::<usize>(), 150);
        let refusal = collect(fresh(merge).unwrap(), ctx.task_ctx()).await.unwrap_err();
        assert!(refusal.to_string().contains("SortPreservingMergeExec"), "{refusal}");
    }
}
