//! The record of one run of a statement. It outlives the run, and holds none of its data.

use std::sync::OnceLock;

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::record::{Outline, RecordedExec, Recorder, files_in};
use super::statement::{PlanningTime, Statement};
use super::tasks::task_groups;
use crate::config::AdaptiveOptions;
use crate::memory::{QueryMemory, QueryPool};
use crate::plan::names::TableNames;
use crate::plan::prelude::*;
use crate::report::{
    Decision, Declined, Failure, FallBackCause, PlanNode, QueryEvent, QueryReport, QueryStatus,
    Quoting, Reading, StageReport, StaticReason, Usage,
};
use crate::rules::DecisionLog;
use crate::stage::StageOutcome;
use crate::stage::tasks::{spawn_blocking, spawn_detached};
use crate::stats::traffic::Traffic;

pub(super) struct Journal {
    pub statement: Arc<Statement>,
    pub id: String,
    /// Has a receiver for as long as any task holds the query.
    pub running: watch::Sender<()>,
    pub traffic: Arc<Traffic>,
    started: OnceLock<Instant>,
    state: Mutex<State>,
    initial_plan: OnceLock<Vec<PlanNode>>,
    executed_plans: OnceLock<Vec<Plan>>,
}

pub(super) enum Ending {
    Finished,
    Failed(Failure),
    Cancelled,
}

#[derive(Default)]
struct State {
    report: QueryReport,
    /// The statement goes on above its adaptive part, and is ended by a `WholeExec`.
    has_outer_part: bool,
    has_ended: bool,
    pool: Option<Arc<QueryPool>>,
    quoting: Quoting,
    stage_plans: BTreeMap<usize, Arc<RecordedExec>>,
    /// The adaptive part's last plan, while it runs.
    running_plan: Option<Plan>,
    /// Its record, and later that of the whole statement.
    final_plan: Option<Arc<RecordedExec>>,
    final_plan_start: Option<Duration>,
    queued: Duration,
}

impl Journal {
    pub fn new(statement: Arc<Statement>) -> Arc<Self> {
        let static_reason = statement.cause.as_ref().map(|cause| cause.reason);
        let host_code = statement.cause.as_ref().and_then(|cause| cause.host_code.clone());
        let status = static_reason.map_or(QueryStatus::Planned, QueryStatus::Static);
        let report = QueryReport { status, static_reason, host_code, ..QueryReport::default() };
        Arc::new(Self {
            id: statement.options.query_id_or_random(),
            statement,
            running: watch::Sender::default(),
            traffic: Arc::default(),
            started: OnceLock::new(),
            state: Mutex::new(State { report, ..State::default() }),
            initial_plan: OnceLock::new(),
            executed_plans: OnceLock::new(),
        })
    }

    pub fn start(&self) -> Instant {
        *self.started.get_or_init(|| {
            let mut state = self.state.lock();
            if state.report.status == QueryStatus::Planned {
                state.report.status = QueryStatus::Running;
            }
            Instant::now()
        })
    }

    /// Starts it for a `WholeExec`. False if it has had its run.
    pub fn start_outer_part(&self) -> bool {
        let is_first = self.started.get().is_none()
            && !std::mem::replace(&mut self.state.lock().has_outer_part, true);
        self.start();
        is_first
    }

    pub fn memory(&self, ctx: &Arc<TaskContext>) -> QueryMemory {
        let memory = QueryMemory::within(ctx, self.statement.options.query_memory_limit);
        let mut state = self.state.lock();
        state.pool = (!state.has_ended).then(|| Arc::clone(&memory.pool));
        memory
    }

    /// Without its plans, which take time to make.
    pub fn brief_report(&self) -> QueryReport {
        let mut report = self.state.lock().report.clone();
        report.id.clone_from(&self.id);
        if report.status == QueryStatus::Running {
            report.elapsed = self.elapsed();
        }
        report
    }

    pub fn report(&self) -> QueryReport {
        let mut report = self.brief_report();
        let (final_plan, stages) = {
            let state = self.state.lock();
            (state.final_plan.clone(), state.stage_plans.clone())
        };
        let ran = Outline::of(final_plan, stages);
        if let Some(usage) = &mut report.usage {
            let files = files_in(&self.statement.plan);
            (usage.files, usage.bytes_read) = (files.count, ran.bytes_read);
            usage.bytes_skipped = files.bytes.saturating_sub(ran.bytes_read);
            usage.spilled_bytes = ran.spilled_bytes();
        }
        report.final_plan = ran.with_decisions(&report.decisions);
        report.initial_plan = self.initial_plan().to_vec();
        report
    }

    fn initial_plan(&self) -> &[PlanNode] {
        self.initial_plan.get_or_init(|| {
            let stages = BTreeMap::new();
            let recorder = Recorder::new(&self.statement.tables, &stages);
            let stock = self.statement.stock_plan().ok().map(|plan| recorder.record(&plan));
            Outline::of(stock, BTreeMap::new()).with_decisions(&[])
        })
    }

    /// A listener's report shows DataFusion's own plan, which takes milliseconds to make. At the start
    /// of a query one core plans, and another is free for this.
    pub fn prepare_for_listener(self: &Arc<Self>) {
        if self.statement.options.listener().is_some() && Handle::try_current().is_ok() {
            let journal = Arc::downgrade(self);
            let plan = move || Ok(journal.upgrade().map(|it| it.initial_plan().len()));
            drop(spawn_detached(spawn_blocking(plan)));
        }
    }

    fn recorder<'a>(&'a self, state: &'a State) -> Recorder<'a> {
        let mut recorder = Recorder::new(&self.statement.tables, &state.stage_plans);
        (recorder.quoting, recorder.adaptive_part) = (state.quoting, state.final_plan.clone());
        recorder.estimates = self.statement.options.is_watched().then(Default::default);
        recorder
    }

    fn elapsed(&self) -> Duration {
        self.started.get().map(Instant::elapsed).unwrap_or_default()
    }

    pub fn executed_plans(&self) -> &[Plan] {
        self.executed_plans.get().map_or(&[], Vec::as_slice)
    }

    pub fn announce(&self, event: QueryEvent) {
        let has_ended = || self.state.lock().has_ended && !matches!(event, QueryEvent::Ended(_));
        if let Some(listener) = self.statement.options.listener().filter(|_| !has_ended()) {
            listener.on_event(&self.id, event);
        }
    }

    pub fn record_wait(&self, time: Duration) {
        self.state.lock().queued += time;
    }

    /// Its stages are numbered from 1 again, so those of the attempt that failed are forgotten.
    pub fn record_restart(&self) {
        tracing::debug!("it ran out of memory beside other queries, and waits to run without them");
        let mut state = self.state.lock();
        let State { report, stage_plans, running_plan, .. } = &mut *state;
        (report.stages, report.decisions, report.declined, report.task_groups) = Default::default();
        (*stage_plans, *running_plan) = Default::default();
    }

    pub fn record_fall_back(&self, cause: FallBackCause) {
        tracing::warn!(
            ?cause,
            "the adaptive plan failed before its first row; running DataFusion's own"
        );
        let mut state = self.state.lock();
        (state.report.fell_back, state.report.fall_back_cause) = (true, Some(cause));
        state.running_plan = None;
    }

    /// Also names the stage.
    pub fn record_stage(&self, outcome: &mut StageOutcome, plan: &Plan) {
        let StageOutcome { report: stage, metrics, is_remote, .. } = outcome;
        {
            let mut state = self.state.lock();
            let mut recorder = self.recorder(&state);
            recorder.remote = Some(metrics);
            let recorded = recorder.record(plan);
            drop(recorder);
            stage.label = recorded.tables().unwrap_or_else(|| self.statement.tables.label(plan));
            let spilled_bytes = if *is_remote { 0 } else { stage.spilled_bytes };
            let heading = StageReport { spilled_bytes, ..stage.clone() };
            state.stage_plans.insert(stage.id, RecordedExec::of_stage(&heading, recorded));
            state.report.task_groups.extend(task_groups(plan, None));
            state.report.stages.push(stage.clone());
        }
        self.announce(QueryEvent::StageEnded(stage));
    }

    pub fn record_final_plan_start(&self, plan: &Plan) {
        {
            let mut state = self.state.lock();
            state.final_plan_start = Some(self.elapsed());
            state.running_plan = (!state.has_ended).then(|| Arc::clone(plan));
        }
        self.announce(QueryEvent::FinalPlanStarted);
    }

    /// Ends once cancelled tasks have had their turn to drop what they hold.
    pub async fn all_stopped(&self) {
        self.running.closed().await;
        for _ in 0..64 {
            tokio::task::yield_now().await;
        }
    }

    /// The adaptive part has ended.
    pub fn end_query(&self, ending: Ending) {
        let mut state = self.state.lock();
        self.record_adaptive_part(&mut state);
        if !state.has_outer_part {
            drop(state);
            self.end(ending, None);
        }
    }

    fn record_adaptive_part(&self, state: &mut State) {
        if let Some(plan) = state.running_plan.take() {
            state.report.task_groups.extend(task_groups(&plan, state.final_plan_start));
            state.final_plan = Some(self.recorder(state).record(&plan));
        }
        self.executed_plans.get_or_init(|| {
            let records = state.final_plan.iter().chain(state.stage_plans.values());
            records.map(|record| Arc::clone(record) as Plan).collect()
        });
    }

    /// Ends the record. Later calls do nothing.
    pub fn end(&self, ending: Ending, outer_part: Option<&Plan>) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.has_ended, true) {
            return;
        }
        let elapsed = self.elapsed();
        self.record_adaptive_part(&mut state);
        if let Some(plan) = outer_part {
            self.record_outer_part(&mut state, plan);
        }
        let PlanningTime { all, listing } = self.statement.planning_time();
        let never_began = if self.statement.has_adaptive_part() { elapsed } else { Duration::ZERO };
        let (stages, pool) = (state.final_plan_start.unwrap_or(never_began), state.pool.take());
        let earlier_reads = self.statement.note_reads();
        let (queued, reading) = (state.queued, Reading { earlier_reads, ..self.traffic.totals() });
        let report = &mut state.report;
        report.elapsed = elapsed;
        report.usage = Some(Usage {
            planning: all.saturating_sub(listing),
            listing,
            stages,
            final_plan: elapsed.saturating_sub(stages),
            peak_memory: pool.as_ref().map_or(0, |pool| pool.peak() as u64),
            memory_limit: pool.and_then(|pool| pool.size()).map(|size| size as u64),
            queued,
            reading,
            ..Usage::default()
        });
        report.status = match ending {
            Ending::Finished => {
                report.static_reason.map_or(QueryStatus::Finished, QueryStatus::Static)
            }
            Ending::Cancelled => QueryStatus::Cancelled,
            Ending::Failed(failure) => {
                report.failure = Some(failure);
                QueryStatus::Failed
            }
        };
        drop(state);
        if self.statement.options.listener().is_some() {
            self.announce(QueryEvent::Ended(&self.report()));
        }
    }

    fn record_outer_part(&self, state: &mut State, plan: &Plan) {
        if !self.statement.has_adaptive_part() {
            state.report.task_groups.extend(task_groups(plan, Some(Duration::ZERO)));
        }
        state.final_plan = Some(self.recorder(state).record(plan));
    }
}

/// What the metrics of a plan of DataFusion's own tell.
pub(crate) fn unwatched_report(
    plan: &Plan,
    reason: StaticReason,
    options: AdaptiveOptions,
) -> QueryReport {
    let statement =
        Statement::stock(Arc::clone(plan), Some(reason.into()), options, TableNames::default());
    let journal = Journal::new(Arc::new(statement));
    journal.record_outer_part(&mut journal.state.lock(), plan);
    journal.report()
}

impl DecisionLog for Journal {
    /// Events leave out a decision's subject, since it names columns.
    fn decide(&self, decision: Decision) {
        tracing::debug!(decision = %decision.kind, figures = %decision.figures.iter().join(", "), "decided");
        self.state.lock().report.decisions.push(decision);
    }

    fn decline(&self, declined: Declined) {
        tracing::trace!(decision = %declined.rewrite.kind, reason = declined.reason, "declined");
        let all = &mut self.state.lock().report.declined;
        let (kind, subject) = (declined.rewrite.kind, &declined.rewrite.subject);
        if !all.iter().any(|other| other.rewrite.kind == kind && other.rewrite.subject == *subject)
        {
            all.push(declined);
        }
    }

    fn note_quoting(&self, quoting: Quoting) {
        let mut state = self.state.lock();
        state.quoting = state.quoting.max(quoting);
    }
}
