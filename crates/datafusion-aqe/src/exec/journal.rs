//! The record of a run. It outlives the run, and holds none of its data.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::tasks::task_groups;
use crate::config::AdaptiveOptions;
use crate::operators::{RecordedExec, outline};
use crate::plan::Plan;
use crate::report::{
    Decision, Declined, FallBackCause, PlanNode, QueryEvent, QueryReport, QueryStatus, StageReport,
};
use crate::rules::DecisionLog;
use crate::rules::optimizer::FragmentOptimizer;

pub(super) struct Journal {
    pub raw: Plan,
    pub optimizer: Arc<FragmentOptimizer>,
    pub options: AdaptiveOptions,
    pub id: String,
    /// Has a receiver for as long as any task holds the query.
    pub running: watch::Sender<()>,
    started: OnceLock<Instant>,
    state: Mutex<State>,
    initial_plan: OnceLock<Vec<PlanNode>>,
    executed_plans: OnceLock<Vec<Plan>>,
}

#[derive(Default)]
struct State {
    report: QueryReport,
    stage_plans: BTreeMap<usize, Plan>,
    final_plan: Option<Plan>,
    final_plan_start: Duration,
}

impl Journal {
    pub fn new(raw: Plan, optimizer: Arc<FragmentOptimizer>) -> Arc<Self> {
        let options = optimizer.options();
        Arc::new(Self {
            id: options.query_id_or_random(),
            options,
            raw,
            optimizer,
            running: watch::Sender::default(),
            started: OnceLock::new(),
            state: Mutex::default(),
            initial_plan: OnceLock::new(),
            executed_plans: OnceLock::new(),
        })
    }

    pub fn start(&self) -> Instant {
        *self.started.get_or_init(|| {
            self.state.lock().report.status = QueryStatus::Running;
            Instant::now()
        })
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
        let stock = || {
            self.optimizer
                .stock(&self.raw)
                .map(|plan| outline(&plan, BTreeMap::new()))
                .unwrap_or_default()
        };
        let (final_plan, stages) = {
            let state = self.state.lock();
            (state.final_plan.clone(), state.stage_plans.clone())
        };
        QueryReport {
            initial_plan: self.initial_plan.get_or_init(stock).clone(),
            final_plan: final_plan.map(|plan| outline(&plan, stages)).unwrap_or_default(),
            ..self.brief_report()
        }
    }

    fn elapsed(&self) -> Duration {
        self.started.get().map(Instant::elapsed).unwrap_or_default()
    }

    pub fn executed_plans(&self) -> &[Plan] {
        self.executed_plans.get().map_or(&[], Vec::as_slice)
    }

    pub fn announce(&self, event: QueryEvent) {
        if let Some(listener) = self.options.listener() {
            listener.on_event(&self.id, event);
        }
    }

    pub fn record_fall_back(&self, cause: FallBackCause) {
        tracing::warn!(
            ?cause,
            "the adaptive plan failed before its first row; running DataFusion's own"
        );
        let report = &mut self.state.lock().report;
        (report.fell_back, report.fall_back_cause) = (true, Some(cause));
    }

    pub fn record_stage(&self, stage: StageReport, plan: &Plan) {
        self.announce(QueryEvent::StageEnded(&stage));
        let recorded = RecordedExec::heading("StageExec", &stage, RecordedExec::of(plan));
        let mut state = self.state.lock();
        state.stage_plans.insert(stage.id, recorded);
        state.report.task_groups.extend(task_groups(plan, None));
        state.report.stages.push(stage);
    }

    pub fn record_final_plan_start(&self) {
        self.state.lock().final_plan_start = self.elapsed();
        self.announce(QueryEvent::FinalPlanStarted);
    }

    /// Ends once cancelled tasks have had their turn to drop what they hold.
    pub async fn all_stopped(&self) {
        self.running.closed().await;
        for _ in 0..64 {
            tokio::task::yield_now().await;
        }
    }

    /// Ends the record. Later calls do nothing.
    pub fn close(&self, status: QueryStatus, final_plan: Option<Plan>) {
        let mut state = self.state.lock();
        if self.executed_plans.get().is_some() {
            return;
        }
        (state.report.status, state.report.elapsed) = (status, self.elapsed());
        if let Some(plan) = final_plan {
            let groups = task_groups(&plan, Some(state.final_plan_start));
            state.report.task_groups.extend(groups);
            state.final_plan = Some(RecordedExec::of(&plan));
        }
        self.executed_plans.get_or_init(|| {
            state.final_plan.iter().chain(state.stage_plans.values()).cloned().collect()
        });
        drop(state);
        if self.options.listener().is_some() {
            self.announce(QueryEvent::Ended(&self.report()));
        }
    }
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
}
