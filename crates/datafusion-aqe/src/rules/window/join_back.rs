//! Computes an aggregate over whole partitions once for each, and joins it to the rows.
//!
//! Every row has exactly one group, if NULL keys are taken to be equal. The rows are then neither
//! sorted nor held, however large a partition is.
//!
//! ```text
//! Window: sum(v) OVER (PARTITION BY k)   =>   input JOIN (by k: sum(v)) ON k IS NOT DISTINCT FROM k
//! ```

use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::physical_plan::projection::ProjectionExpr;

use super::{Candidate, is_sorted_again};
use crate::memory::shares::KEPT_AFTER_READING;
use crate::plan::join::{JoinKey, JoinMethod};
use crate::plan::source::{is_remote, stored_bytes};
use crate::plan::window::{Window, WindowCall, is_whole_partition};
use crate::rules::aggregate::{can_run_twice, grouped_by};
use crate::rules::peek::{SMALL_INPUT, SMALL_SAMPLE, peek};
use crate::rules::prelude::*;
use crate::rules::runner::on_root;
use crate::rules::subplan::is_plain_scan;
use crate::rules::{AFTER_INPUTS, exchange, resolve};

/// Whether it gives the same value for a group as for a window.
fn is_known(function: &AggregateFunctionExpr) -> bool {
    let built_in = function.fun().inner();
    can_run_twice(function)
        || built_in.is::<Count>()
        || built_in.is::<Avg>() && !function.is_distinct()
}

fn calls_of(window: &Window) -> Option<Vec<Call>> {
    let call = |call: &WindowCall| match call {
        WindowCall::Aggregate(function, frame)
            if is_whole_partition(frame) && is_known(function) =>
        {
            Some(Call { function: Arc::clone(function), filter: None })
        }
        _ => None,
    };
    window.calls.iter().map(call).collect()
}

pub(in crate::rules) struct JoinBack {
    window: Window,
    calls: Vec<Call>,
    input: Plan,
}

#[async_trait]
impl Rule for JoinBack {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let Candidate { window, input, is_at_risk, needs_sort } = Candidate::of(node, site)?;
        let calls = calls_of(&window)?;
        // If the rows are sorted anyway, the window costs little more than their memory.
        let saves_sort =
            needs_sort && !window.partition_by.is_empty() && !is_sorted_again(node, site.reader);
        // A window counts distinct values one partition at a time, which beats counting in all at once.
        let is_faster = saves_sort && calls.iter().all(|call| !call.function.is_distinct());
        let is_sound = window.partition_by.iter().all(|key| is_plain_key(key, &input.schema()));
        let applies = is_sound && (is_at_risk || is_faster);
        applies.then(|| Self { window, calls, input: Arc::clone(input) })
    }

    fn decision(&self) -> Option<Decision> {
        let mut subject = self.window.describe();
        subject.node.role = Some(Role::Aggregate);
        Some(Decision::new(DecisionKind::WindowJoin, subject))
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Self { window, calls, input } = *self;
        let again = Some(Arc::clone(&input)).filter(is_cheap_to_read_again);
        let peeked = peek(context, input, &window.partition_by, SMALL_SAMPLE).await?;
        let spread = peeked.spread(&window.partition_by)?;
        // DataFusion takes longer over each partition than a join does, so their number is no bar.
        if !peeked.is_large(context) && !exchange::may_outgrow(&node, context.machine.pool_size) {
            let written = with_child(&node, peeked.into_plan())?;
            return Ok(Outcome::declined(written, SMALL_INPUT).with_spread(&spread));
        }
        let (schema, input) = (node.schema(), peeked.into_input());
        drop(node);
        let [summed, rows] = match again.filter(|_| input.stage().is_none()) {
            Some(again) => {
                drop(input);
                [only_read_columns(&again, &window, &calls)?, again]
            }
            None => {
                let rows = input.store(context).await?;
                [rows.clone().into_plan(), rows.into_plan()]
            }
        };
        let totals = grouped_by(window.partition_by.clone(), &calls, summed)?;
        let totals = Subplan::estimated(on_root(AFTER_INPUTS, totals, context).await?);
        let width = rows.schema().fields().len();
        let join = joined(&window, rows, totals.store(context).await?.into_plan())?;
        let (own, count) = (join.schema(), join.schema().fields().len());
        let columns =
            (0..width).chain(count - calls.len()..count).map(|at| column(&own, at)).collect();
        let plan =
            resolve::resolve(context, project_as(join, columns, &schema)?, Demand::AllRows).await?;
        Ok(Outcome::rewritten(plan).with_spread(&spread).settled())
    }
}

/// `input` with NULL for each column that the totals do not read, so that its scan leaves those out.
fn only_read_columns(input: &Plan, window: &Window, calls: &[Call]) -> Result<Plan> {
    let arguments = calls.iter().flat_map(|call| call.function.expressions());
    let read =
        arguments.chain(window.partition_by.clone()).flat_map(|it| columns_of(&it)).collect_vec();
    let schema = input.schema();
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        let value = if read.contains(&at) { column(&schema, at) } else { lit(ScalarValue::Null) };
        ProjectionExpr::new(value, field.name())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect_vec(), Arc::clone(input))?))
}

/// Whether the query can keep the bytes of its first read for the second.
fn is_kept(scan: &FileScanConfig) -> bool {
    stored_bytes(scan) <= KEPT_AFTER_READING as u64
}

/// Decoding a Parquet file again costs less than holding its rows, but fetching it again does not.
fn is_cheap_to_read_again(input: &Plan) -> bool {
    let mut files = nodes(input).filter_map(as_file_scan);
    is_plain_scan(input)
        && nodes(input).all(|node| node.children().is_empty() || node.is::<ProjectionExec>())
        && files.all(|scan| {
            (!is_remote(scan) || is_kept(scan)) && scan.file_source.file_type() == "parquet"
        })
}

/// The columns of `rows`, any keys that had to be computed, and then those of `totals`.
fn joined(window: &Window, mut rows: Plan, totals: Plan) -> Result<Plan> {
    let schema = rows.schema();
    let mut columns = named_columns(&schema);
    let mut keys = Vec::new();
    for (right, key) in window.partition_by.iter().enumerate() {
        let left = as_column(key).unwrap_or_else(|| {
            columns.push((Arc::clone(key), format!("partition#{right}")));
            columns.len() - 1
        });
        keys.push(JoinKey { left, right });
    }
    if columns.len() > schema.fields().len() {
        rows = Arc::new(ProjectionExec::try_new(columns, rows)?);
    }
    let mut spec = JoinSpec::new(JoinType::Inner, keys);
    spec.null_equality = NullEquality::NullEqualsNull;
    spec.build_hashing(JoinSide::Right, JoinMethod::PartitionedHash, rows, totals)
}

before_and_after!(WindowJoin, "SELECT v, sum(v) OVER (PARTITION BY k) FROM facts");
