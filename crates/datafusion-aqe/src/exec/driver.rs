//! The one loop: it runs what a rule asks for, and gives the rule the answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::collect;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};
use tokio::sync::watch;

use super::journal::Journal;
use super::statement::Query;
use crate::backend::{self, Backend, Opened};
use crate::memory::{Broker, Claim};
use crate::plan::Plan;
use crate::plan::nodes;
use crate::report::QueryEvent;
use crate::rules::PlanningContext;
use crate::rules::resolve::resolve_query;
use crate::rules::scan::foreign::is_foreign_scan;
use crate::rules::step::{Deferred, Reply, Request, Step, Then};
use crate::stage::tasks::spawn;
use crate::stage::{StageOutcome, StageSpec};

pub(super) struct FinalPlan {
    pub plan: Plan,
    /// To be held while it runs.
    _promises: Vec<Claim>,
}

impl From<Plan> for FinalPlan {
    fn from(plan: Plan) -> Self {
        Self { plan, _promises: Vec::new() }
    }
}

pub(super) struct Driver {
    context: Arc<PlanningContext>,
    backend: Arc<dyn Backend>,
    query: Query,
    journal: Arc<Journal>,
    ctx: Arc<TaskContext>,
    next_stage_id: AtomicUsize,
    _alive: watch::Receiver<()>,
}

impl Driver {
    /// The future ends when the query's objects in the stage store are all deleted.
    pub fn try_new(
        query: Query,
        journal: Arc<Journal>,
        ctx: Arc<TaskContext>,
        broker: Option<Arc<Broker>>,
    ) -> Result<(Arc<Self>, BoxFuture<'static, ()>)> {
        let started = journal.start();
        journal.prepare_for_listener();
        let Opened { backend, join_memory, cleared } =
            backend::open(&journal.statement.options, &ctx, broker, started)?;
        let (optimizer, can_spill) = (Arc::clone(&query.optimizer), backend.store().can_spill());
        let log = Arc::clone(&journal);
        let context = PlanningContext::new(optimizer, join_memory, can_spill, log, started);
        let _alive = journal.running.subscribe();
        let driver =
            Self { context, backend, query, journal, ctx, next_stage_id: 1.into(), _alive };
        Ok((Arc::new(driver), cleared))
    }

    /// Runs the query's stages, and gives the plan whose rows the caller gets.
    pub async fn final_plan(self: Arc<Self>) -> Result<FinalPlan> {
        let (context, backend) = (Arc::clone(&self.context), Arc::clone(&self.backend));
        let raw = Arc::clone(&self.query.raw);
        let rule = move || {
            resolve_query(&context, &raw).then(move |last| backend.prepare_last(&context, last))
        };
        let plan = spawn(Arc::clone(&self).drive(Box::new(rule))).await?;
        Ok(FinalPlan { plan, _promises: std::mem::take(&mut *self.context.promises.lock()) })
    }

    fn drive<T: Send + 'static>(
        self: Arc<Self>,
        mut rule: Deferred<T>,
    ) -> BoxFuture<'static, Result<T>> {
        async move {
            loop {
                match rule()? {
                    Step::Done(result) => return Ok(result),
                    Step::Ask(request, go_on) => {
                        self.answer(request).await?;
                        rule = go_on;
                    }
                }
            }
        }
        .boxed()
    }

    async fn answer(self: &Arc<Self>, request: Request) -> Result<()> {
        match request {
            Request::Prepare(fragment, reply) => {
                let (context, backend) = (Arc::clone(&self.context), Arc::clone(&self.backend));
                let rule = Box::new(move || backend.prepare(&context, fragment));
                send(reply, Arc::clone(self).drive(rule).await?);
            }
            Request::Run(spec, reply) => send(reply, self.run(spec).await?),
            Request::Execute(plan, reply) => {
                send(reply, collect(plan, Arc::clone(&self.ctx)).await.map(drop)?);
            }
            Request::Sample { plan, columns, reply } => {
                let sample =
                    backend::sample(&plan, columns, self.context.config(), &self.ctx).await;
                send(reply, sample.ok().flatten());
            }
            Request::GatherKeys { stage, columns, reply } => {
                let mut keys = self.backend.key_set(&self.context, &stage, &columns).await?;
                if let Some(keys) = &mut keys
                    && self.context.capabilities.tasks_share_memory
                    && nodes(&self.query.raw).any(is_foreign_scan)
                {
                    stage.list_keys(&columns, keys).await?;
                }
                send(reply, keys);
            }
            Request::Rescan(read, reply) => send(reply, read.scan().await.ok()),
            Request::Evict { bytes, kept, reply } => {
                send(reply, self.backend.store().evict(bytes, kept.as_deref()).await?)
            }
            Request::SideBySide(rules) => {
                let tasks = rules.into_iter().map(|rule| spawn(Arc::clone(self).drive(rule)));
                let mut running: FuturesUnordered<_> = tasks.collect();
                while running.try_next().await?.is_some_and(|flow| flow.is_continue()) {}
            }
            Request::Share(shared, rule, reply) => {
                let result = shared.result.get_or_try_init(|| Arc::clone(self).drive(rule));
                send(reply, result.await?.clone());
            }
        }
        Ok(())
    }

    async fn run(&self, spec: StageSpec) -> Result<StageOutcome> {
        let id = self.next_stage_id.fetch_add(1, Ordering::Relaxed);
        self.journal.announce(QueryEvent::StageStarted(id));
        let (plan, estimated_rows) = (Arc::clone(&spec.plan), spec.estimated_rows);
        let mut outcome = self.backend.run(&self.context, id, spec).await?;
        outcome.report.estimated_rows = estimated_rows as u64;
        self.journal.record_stage(&mut outcome.report, &plan);
        Ok(outcome)
    }
}

/// The rule that asked is held until it is answered, so this cannot fail.
fn send<T>(reply: Reply<T>, answer: T) {
    drop(reply.send(answer));
}
