//! One run of a query, from its raw plan to its last batch.

use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use tracing::Instrument;

use super::crowd;
use super::driver::Driver;
use super::journal::{Ending, Journal};
use super::statement::Query;
use crate::compat::repartition_spill::safe_to_spill_in;
use crate::failure::{StoreFailure, class_of, described};
use crate::memory::{Broker, Claim, Place, QueryPool};
use crate::plan::prelude::*;
use crate::safety::is_repeatable;
use crate::stage::is_stage_store_error;
use crate::write::Delegation;

pub(super) fn run(
    query: Query,
    journal: Arc<Journal>,
    write: Option<Arc<Delegation>>,
    ctx: Arc<TaskContext>,
) -> SendableRecordBatchStream {
    let schema = query.raw.schema();
    let span = tracing::debug_span!("adaptive_query", id = journal.id);
    let is_in_crowd = query.optimizer.capabilities.streams
        && crowd::takes_part(&query.raw, &journal.statement.options);
    let run = Run {
        is_in_crowd,
        query,
        journal,
        write,
        ctx,
        pool: Weak::new(),
        current: None,
        has_emitted: false,
        objects_deleted: None,
        place: None,
        is_alone: false,
    };
    let batches = stream::try_unfold(run, move |mut run| {
        async move { Ok(run.next_batch().await?.map(|batch| (batch, run))) }
            .instrument(span.clone())
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.fuse()))
}

struct Run {
    query: Query,
    journal: Arc<Journal>,
    /// That its rows are for.
    write: Option<Arc<Delegation>>,
    ctx: Arc<TaskContext>,
    /// Of the adaptive attempt.
    pool: Weak<QueryPool>,
    current: Option<Running>,
    has_emitted: bool,
    objects_deleted: Option<BoxFuture<'static, ()>>,
    /// In a bounded pool, with the broker that must last as long.
    place: Option<(Arc<Place>, Arc<Broker>)>,
    /// Whether it has run out of memory beside others, and is tried again without them.
    is_alone: bool,
    is_in_crowd: bool,
}

struct Running {
    _plan: Plan,
    _promises: Vec<Claim>,
    stream: SendableRecordBatchStream,
}

impl Run {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let _awaited = self.is_in_crowd.then(crowd::Awaited::begin);
        self.place.iter().for_each(|(place, _)| place.set_with_caller(false));
        let mut next = self.next_adaptive_batch().await;
        if next.as_ref().is_err_and(|cause| self.may_fit_alone(cause)) {
            self.is_alone = true;
            self.journal.record_restart();
            self.stop().await;
            self.place = None;
            next = self.next_adaptive_batch().await;
        }
        if let Err(cause) = next {
            next =
                if self.can_fall_back(&cause) { self.fall_back(cause).await } else { Err(cause) };
        }
        let relabelled = |batch| relabel(batch, &self.query.raw.schema());
        match next.and_then(|batch| batch.map(relabelled).transpose()) {
            Ok(Some(batch)) => {
                self.has_emitted = true;
                self.place.iter().for_each(|(place, _)| place.set_with_caller(true));
                Ok(Some(batch))
            }
            end => {
                self.close(end.as_ref().map_or_else(
                    |error| Ending::Failed(described(error, false)),
                    |_| Ending::Finished,
                ));
                // A process that exits after its last row would leave them behind.
                if let Some(deleted) = self.objects_deleted.take() {
                    deleted.await;
                }
                end
            }
        }
    }

    async fn next_adaptive_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.current.is_none() {
            let memory = self.journal.memory(&self.ctx);
            self.ctx = safe_to_spill_in(&memory.ctx)?;
            let broker = memory.pool.broker();
            let ctx;
            (ctx, self.pool) = QueryPool::of_run(&self.ctx);
            let (mut driver, deleted) = Driver::try_new(
                self.query.clone(),
                Arc::clone(&self.journal),
                Arc::clone(&ctx),
                broker,
            )?;
            self.objects_deleted = Some(deleted);
            let is_admitted = self.journal.statement.options.enable_admission;
            let all = memory.pool.shared_broker().filter(|_| is_admitted);
            if self.is_in_crowd && !self.is_alone {
                driver.heed_crowd(all.as_ref().map(|it| &*it.admission));
            }
            if let Some(all) = all {
                let need = if self.is_alone { usize::MAX } else { driver.least_working_set() };
                let (need, start) = (need.min(memory.pool.size().unwrap_or(need)), Instant::now());
                let place = all.admission.admit(need, Arc::clone(&memory.pool.has_moved)).await;
                self.journal.record_wait(start.elapsed());
                self.place = Some((place, all));
            }
            let (plan, promises) = driver.final_plan(self.write.clone()).await?;
            self.start(plan, promises, ctx)?;
        }
        self.next_of_current().await
    }

    async fn next_of_current(&mut self) -> Result<Option<RecordBatch>> {
        match &mut self.current {
            Some(current) => current.stream.try_next().await,
            None => Ok(None),
        }
    }

    fn start(&mut self, plan: Plan, promises: Vec<Claim>, ctx: Arc<TaskContext>) -> Result<()> {
        self.journal.record_final_plan_start(&plan);
        let stream = execute_stream(Arc::clone(&plan), ctx)?;
        self.current = Some(Running { _plan: plan, _promises: promises, stream });
        Ok(())
    }

    /// Running ahead can fail where DataFusion's plan would not: on a row that its LIMIT or an
    /// empty join never reads, or for want of memory or disk. A broken source would fail it too.
    fn can_fall_back(&self, cause: &DataFusionError) -> bool {
        self.journal.statement.options.enable_fall_back
            && self.query.optimizer.capabilities.tasks_share_memory
            && !self.has_emitted
            && StoreFailure::of(cause).is_none()
            && !is_stage_store_error(cause)
            && is_repeatable(&self.query.raw)
    }

    fn may_fit_alone(&self, cause: &DataFusionError) -> bool {
        matches!(cause.find_root(), DataFusionError::ResourcesExhausted(_))
            && self.place.as_ref().is_some_and(|(place, _)| place.has_had_company())
            && !self.has_emitted
            && !self.is_alone
            && is_repeatable(&self.query.raw)
    }

    /// Ends the attempt, and waits until it has given its memory back.
    async fn stop(&mut self) {
        self.current = None;
        self.journal.all_stopped().await;
        QueryPool::all_returned(&self.pool).await;
        let subqueries =
            nodes(&self.query.raw).filter_map(|node| node.downcast_ref::<ScalarSubqueryExec>());
        subqueries.for_each(|exec| exec.results().clear());
    }

    async fn fall_back(&mut self, cause: DataFusionError) -> Result<Option<RecordBatch>> {
        self.journal.record_fall_back(class_of(&cause));
        self.stop().await;
        self.start(self.query.stock()?, Vec::new(), Arc::clone(&self.ctx))?;
        self.next_of_current().await.map_err(|error| match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => cause,
            _ => error,
        })
    }

    fn close(&mut self, ending: Ending) {
        self.current = None;
        self.journal.end_query(ending);
        self.place = None;
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.close(Ending::Cancelled);
    }
}
