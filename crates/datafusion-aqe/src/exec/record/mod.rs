//! What is kept of a plan after it has run: its text and its metrics.
//!
//! The plan itself cannot be kept. It pins its hash tables and stages, and its dynamic filters
//! print values from the user's tables.

mod outline;
mod role;
mod text;

use datafusion::physical_plan::StatisticsContext;

pub(super) use outline::Outline;

use super::AdaptiveExec;
use crate::operators::{SealedExec, StageReadExec};
use crate::plan::names::{TableNames, listed};
use crate::plan::prelude::*;
use crate::report::{Quoting, Role, StageReport};
use crate::stage::RemoteMetrics;

#[derive(Debug)]
pub(super) struct RecordedExec {
    name: String,
    text: String,
    role: Role,
    title: String,
    /// That its rows come from.
    tables: Vec<String>,
    /// Its keys, or whatever else it works on.
    columns: Vec<String>,
    functions: Vec<String>,
    estimated_rows: Option<u64>,
    /// Of the files that it was to read.
    file_bytes: u64,
    /// If it is the heading of one.
    stage: Option<StageReport>,
    metrics: Option<MetricsSet>,
    properties: Arc<PlanProperties>,
    inputs: Vec<Arc<Self>>,
    /// The same, as DataFusion takes them.
    children: Vec<Plan>,
}

pub(super) struct Recorder<'a> {
    tables: &'a TableNames,
    stages: &'a BTreeMap<usize, Arc<RecordedExec>>,
    pub quoting: Quoting,
    /// Takes the place of an `AdaptiveExec`.
    pub adaptive_part: Option<Arc<RecordedExec>>,
    /// DataFusion's, which take time to compute.
    pub estimates: Option<StatisticsContext>,
    pub remote: Option<&'a RemoteMetrics>,
}

impl<'a> Recorder<'a> {
    pub fn new(tables: &'a TableNames, stages: &'a BTreeMap<usize, Arc<RecordedExec>>) -> Self {
        Self {
            tables,
            stages,
            quoting: Quoting::Nothing,
            adaptive_part: None,
            estimates: None,
            remote: None,
        }
    }

    /// A sealed part's plans become its children.
    pub fn record(&self, plan: &Plan) -> Arc<RecordedExec> {
        let is_adaptive = plan.is::<AdaptiveExec>();
        if let Some(part) = self.adaptive_part.as_ref().filter(|_| is_adaptive) {
            return Arc::clone(part);
        }
        let children = match plan.downcast_ref::<SealedExec>() {
            Some(sealed) => sealed.parts.iter().collect(),
            None if is_adaptive => Vec::new(),
            None => plan.children(),
        };
        let inputs = children.into_iter().map(|child| self.record(child)).collect_vec();
        let tables = match plan.downcast_ref::<StageReadExec>() {
            Some(read) => {
                self.stages.get(&read.stage_id).map(|it| it.tables.clone()).unwrap_or_default()
            }
            None if inputs.is_empty() => {
                self.tables.of_leaf(plan).map(str::to_owned).into_iter().collect()
            }
            None => inputs.iter().flat_map(|input| &input.tables).unique().cloned().collect(),
        };
        let (role, columns) = (Role::of(plan), role::columns_of_note(plan));
        let remote = self.remote.and_then(|all| all.get(&Arc::as_ptr(plan).addr()));
        let metrics = remote.cloned().or_else(|| plan.metrics());
        let is_uncounted =
            || role == Role::Scan && metrics.as_ref().and_then(MetricsSet::output_rows).is_none();
        let estimate = |known: &StatisticsContext| {
            let statistics = known.compute(plan.as_ref(), &StatisticsArgs::new()).ok()?;
            statistics.num_rows.get_value().map(|rows| *rows as u64)
        };
        Arc::new(RecordedExec {
            name: plan.name().to_owned(),
            // An `AdaptiveExec` would ask its journal, which is locked.
            text: if is_adaptive {
                plan.name().to_owned()
            } else {
                text::without_values(plan, self.quoting)
            },
            title: role.title(plan.name(), &tables, &inputs, &columns),
            estimated_rows: self
                .estimates
                .as_ref()
                .filter(|_| role.is_worth_estimating() || is_uncounted())
                .and_then(estimate),
            file_bytes: if inputs.is_empty() && !is_adaptive { files_in(plan).bytes } else { 0 },
            functions: role::costly_functions(plan),
            role,
            tables,
            columns,
            stage: None,
            metrics,
            properties: Arc::clone(plan.properties()),
            children: inputs.iter().map(|input| Arc::clone(input) as Plan).collect(),
            inputs,
        })
    }
}

impl RecordedExec {
    /// A line of our own above a stage's plan.
    pub fn of_stage(stage: &StageReport, plan: Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            name: "StageExec".to_owned(),
            text: format!("StageExec: {stage}"),
            role: Role::Stage(stage.id),
            title: format!("stage {}: {}", stage.id, stage.label),
            tables: plan.tables.clone(),
            columns: Vec::new(),
            functions: Vec::new(),
            estimated_rows: Some(stage.estimated_rows),
            file_bytes: 0,
            stage: Some(stage.clone()),
            metrics: None,
            properties: Arc::clone(&plan.properties),
            children: vec![Arc::clone(&plan) as Plan],
            inputs: vec![plan],
        })
    }

    pub fn tables(&self) -> Option<String> {
        (!self.tables.is_empty()).then(|| listed(&self.tables))
    }
}

#[derive(Default)]
pub(super) struct Files {
    pub count: u64,
    pub bytes: u64,
}

pub(super) fn files_in(plan: &Plan) -> Files {
    let groups = nodes(plan).filter_map(as_file_scan).flat_map(|scan| &scan.file_groups);
    groups.flat_map(|group| group.iter()).fold(Files::default(), |sum, file| Files {
        count: sum.count + u64::from(file.range.as_ref().is_none_or(|range| range.start == 0)),
        bytes: sum.bytes.saturating_add(file.effective_size()),
    })
}

impl DisplayAs for RecordedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl ExecutionPlan for RecordedExec {
    fn name(&self) -> &str {
        &self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("{} is the record of a plan that has run, and cannot run again", self.name)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.metrics.clone()
    }

    no_expressions!();
}
