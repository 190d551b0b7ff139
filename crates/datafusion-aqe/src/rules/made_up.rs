//! Facts for the rules' tests, and a driver that answers from them and runs nothing.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::prelude::{SessionConfig, SessionContext};
use parking_lot::Mutex;

use super::optimizer::FragmentOptimizer;
use super::step::{Planned, Request, Step};
use super::{Capabilities, DecisionLog, PlanningContext};
use crate::config::AdaptiveOptions;
use crate::operators::StageReadExec;
use crate::plan::Plan;
use crate::report::{Decision, Declined, StageReport};
use crate::stage::{Chunk, Stage, StageOutcome};
use crate::stats::Size;
use crate::stats::estimate::{Certainty, Estimate};

pub(crate) fn made_up(rows: f64, columns: usize) -> Estimate {
    let fields = (0..columns).map(|n| Field::new(format!("c{n}"), DataType::Int64, false));
    Estimate::new(&Schema::new(fields.collect::<Vec<_>>()), rows, Certainty::Informed)
}

/// The raw plan of `sql`, over one-row tables `a`, `b` and `c`, with columns such as `ak` and `av`.
pub(crate) fn raw_plan(sql: &str) -> Plan {
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(SessionConfig::new().with_target_partitions(4))
        .with_physical_optimizer_rules(Vec::new());
    let ctx = SessionContext::new_with_state(state.build());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        for t in ["a", "b", "c"] {
            ctx.sql(&format!("CREATE TABLE {t} AS SELECT 1 AS {t}k, 2 AS {t}v")).await.unwrap();
        }
        ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap()
    })
}

/// The same, as if the three tables had `rows` rows. A column's values count its table's rows.
pub(crate) fn plan_over(rows: [i64; 3], sql: &str) -> Plan {
    let sized = raw_plan(sql).transform_up(|node| {
        if !node.children().is_empty() {
            return Ok(Transformed::no(node));
        }
        let rows = rows[usize::from(node.schema().field(0).name().as_bytes()[0] - b'a')];
        let mut size = Estimate::new(&node.schema(), rows as f64, Certainty::Informed);
        size.columns.iter_mut().for_each(|column| column.range = Some(0..=rows - 1));
        let stage = Stage { id: 0, schema: node.schema(), partitions: Vec::new(), profile: None };
        Ok(Transformed::yes(StageReadExec::all(&stage, size).into_plan()))
    });
    sized.unwrap().data
}

#[derive(Default)]
pub(crate) struct Log(Mutex<Vec<Decision>>);

impl DecisionLog for Log {
    fn decide(&self, decision: Decision) {
        self.0.lock().push(decision);
    }

    fn decline(&self, _: Declined) {}
}

impl Log {
    /// Such as `swap: Inner join on ak = bk`.
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().iter().map(|d| format!("{}: {}", d.kind, d.subject)).collect()
    }
}

pub(crate) fn context_with(cores: u16, log: &Arc<Log>) -> Arc<PlanningContext> {
    let mut options = AdaptiveOptions::default();
    options.parallelism = cores;
    let config =
        SessionConfig::new().with_target_partitions(cores.into()).with_option_extension(options);
    let capabilities =
        Capabilities { can_look_ahead: true, streams_shuffles: true, tasks_share_memory: true };
    let optimizer = FragmentOptimizer::new(
        [].into(),
        &ConfigOnlyContext::new(config.options()),
        capabilities,
        Arc::default(),
    );
    PlanningContext::new(Arc::new(optimizer), None, true, Arc::clone(log) as _, Instant::now())
}

/// Answers a rule's requests. A stage gives as many rows as `count` says for its plan and estimate.
pub(crate) fn drive<T>(mut rule: Planned<T>, count: &impl Fn(&Plan, f64) -> usize) -> T {
    loop {
        let (request, go_on) = match rule.unwrap() {
            Step::Done(result) => return result,
            Step::Ask(request, go_on) => (request, go_on),
        };
        match request {
            Request::Prepare(plan, reply) => drop(reply.send(plan)),
            Request::Run(spec, reply) => {
                let (rows, schema) = (count(&spec.plan, spec.estimated_rows), spec.plan.schema());
                let chunk =
                    Chunk::made_up(Size { rows, bytes: 8 * rows * schema.fields().len() }, &schema);
                let stage = Stage { id: 1, schema, partitions: vec![vec![chunk]], profile: None };
                let report = StageReport { finished: true, ..StageReport::default() };
                drop(reply.send(StageOutcome { stage, remainders: Vec::new(), report }));
            }
            Request::Sample { reply, .. } => drop(reply.send(None)),
            Request::GatherKeys { reply, .. } => drop(reply.send(None)),
            Request::SideBySide(rules) => {
                rules.into_iter().find_map(|rule| drive(rule(), count).break_value());
            }
            _ => panic!("no made-up answer"),
        }
        rule = go_on();
    }
}
