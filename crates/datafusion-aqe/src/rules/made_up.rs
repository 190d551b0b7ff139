//! Facts for the rules' tests, which stand in for running anything.

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::optimizer::FragmentOptimizer;
use super::{Capabilities, DecisionLog, Measure};
use crate::report::{Declined, StageReport};
use crate::rules::prelude::*;
use crate::stage::{Chunk, StageOutcome, StageSpec};
use crate::stats::keys::KeySet;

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

/// A stage gives as many rows as `count` says for its plan and estimate.
pub(crate) fn context_with(cores: u16, log: &Arc<Log>, count: impl Count) -> Arc<PlanningContext> {
    let mut options = AdaptiveOptions::default();
    options.parallelism = cores;
    let config =
        SessionConfig::new().with_target_partitions(cores.into()).with_option_extension(options);
    let capabilities = Capabilities { streams: true, tasks_share_memory: true };
    let optimizer = FragmentOptimizer::new(
        [].into(),
        &ConfigOnlyContext::new(config.options()),
        capabilities,
        Arc::default(),
    );
    PlanningContext::new(
        Arc::new(optimizer),
        None,
        true,
        Arc::clone(log) as _,
        Arc::new(Facts(count)),
        Instant::now(),
    )
}

pub(crate) trait Count: Fn(&Plan, f64) -> usize + Send + Sync + 'static {}

impl<F: Fn(&Plan, f64) -> usize + Send + Sync + 'static> Count for F {}

struct Facts<F>(F);

#[async_trait]
impl<F: Count> Measure for Facts<F> {
    async fn prepare(&self, _: &Arc<PlanningContext>, fragment: Plan) -> Result<Plan> {
        Ok(fragment)
    }

    async fn run(&self, _: &Arc<PlanningContext>, spec: StageSpec) -> Result<StageOutcome> {
        let (rows, schema) = (self.0(&spec.plan, spec.estimated_rows), spec.plan.schema());
        let chunk = Chunk::made_up(Size { rows, bytes: 8 * rows * schema.fields().len() }, &schema);
        let stage = Stage { id: 1, schema, partitions: vec![vec![chunk]], profile: None };
        let report = StageReport { finished: true, ..StageReport::default() };
        Ok(StageOutcome {
            stage,
            remainders: Vec::new(),
            report,
            metrics: Default::default(),
            is_remote: false,
        })
    }

    async fn execute(&self, _: Plan) -> Result<()> {
        Ok(())
    }

    async fn sample(
        &self,
        _: &PlanningContext,
        _: &Plan,
        _: Vec<usize>,
        _: usize,
    ) -> Option<Sample> {
        None
    }

    async fn keys(&self, _: &PlanningContext, _: &Stage, _: &[usize]) -> Result<Option<KeySet>> {
        Ok(None)
    }

    async fn evict(&self, _: usize, _: Option<&Stage>) -> Result<()> {
        Ok(())
    }

    fn footers(&self) -> Option<Arc<FileMetadataCache>> {
        None
    }
}
