//! A join whose two inputs are shuffled into stages: in `staged` mode, when a key is hot, or when
//! its hash table would not fit in memory.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, Result, ScalarValue, internal_err};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::joins::utils::build_join_schema;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::input::Input;
use super::join::{Join, Room};
use crate::plan::expr::column;
use crate::plan::join::{JoinMethod, JoinSpec};
use crate::plan::{Expr, Plan, project_as, select};
use crate::report::{Decision, DecisionKind};
use crate::rules::broadcast::cost_to_hash;
use crate::rules::empty;
use crate::rules::join_layout::{JoinLayout, JoinTask, TaskKind};
use crate::rules::out_of_core::{Fit, fit, hash_table_need, partitions_for};
use crate::rules::skew_split::{self, Load, Shuffled};
use crate::stage::{MemoryGrant, Shuffle, Size, Stage, StageReadExec};

/// Tasks need no more than this each to be efficient, however large the pool.
const AMPLE_TASK_BYTES: usize = 256 << 20;
/// With less than this, tasks would be mostly overhead. They take it and may fail.
const LEAST_TASK_BYTES: usize = 32 << 10;
const MAX_DIVISIONS: u64 = 4;

pub(super) async fn plan(mut join: Join<'_>, held: Input, streamed: Input) -> Result<Plan> {
    let query = join.query;
    let need = hash_table_need(Size {
        rows: held.estimate.rows as usize,
        bytes: held.estimate.bytes() as usize,
    });
    let task_guess =
        query.machine.pool_size.map_or(usize::MAX, |size| size / 3 / query.tasks_per_pool());
    let partitions = query.stated_partitions().unwrap_or_else(|| partitions_for(need, task_guess));

    let mut held = shuffle(&join, held, join.hashed, partitions, 0).await?;
    let mut streamed = streamed;
    // Either side may turn out empty or small: the first before the other is shuffled at all.
    for is_last_chance in [false, true] {
        if is_last_chance {
            streamed = shuffle(&join, streamed, join.hashed.negate(), partitions, 0).await?;
            if query.config().optimizer.join_reordering
                && cost_to_hash(&streamed.estimate) < cost_to_hash(&held.estimate)
            {
                std::mem::swap(&mut held, &mut streamed);
                join.hashed = join.hashed.negate();
            }
        }
        let [left, right] = join.by_role([&held, &streamed]);
        if let Some(plan) = join.without_empty_side(left, right)? {
            return Ok(plan);
        }
        if join.is_broadcast(&held, &streamed)
            && let room @ Room::Enough(_) = join.room_for(&held).await?
        {
            return join.in_memory(JoinMethod::Broadcast, held, streamed, room);
        }
    }

    let need = held.stage().map_or(0, |stage| hash_table_need(stage.size()));
    let TaskMemory { lanes, task_limit, grant } = TaskMemory::for_join(&join, need).await?;
    let exceeds_memory = task_limit.is_some_and(|limit| need > limit * lanes);
    // Sorting each task's rows is slower than hashing them, and needs memory of its own.
    let is_sort_merge = join.partitioned_method() == JoinMethod::SortMerge && !exceeds_memory;
    let method = if is_sort_merge { JoinMethod::SortMerge } else { JoinMethod::PartitionedHash };
    join.report_broadcast(false, &held, &streamed);
    if !is_sort_merge {
        join.report_swap(&held, &streamed);
    }
    if let Some(limit) = task_limit.filter(|_| exceeds_memory) {
        query.decide(
            Decision::new(DecisionKind::OutOfCore, &join.subject)
                .bytes("hash_table", need)
                .bytes("task_limit", limit)
                .count("partitions", partitions)
                .count("at_once", lanes),
        );
    }
    let [left, right] = join.by_role([held, streamed]);
    let schema = build_join_schema(&left.schema(), &right.schema(), &join.spec.kind).0;
    let mut output = join.output.clone();
    output.columns = join.wanted.iter().filter_map(|&at| output.columns.get(at).cloned()).collect();
    output.work = left.estimate.rows + right.estimate.rows + output.rows;
    let parts = Tasks { join: &join, method, task_limit }.parts(left, right, 0).await?;
    let grant = grant.filter(|_| !is_sort_merge);
    // No projection reaches through the seal, so its parts compute only the wanted columns.
    let narrow = Arc::new(schema.project(&join.wanted)?);
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        match join.wanted.binary_search(&at) {
            Ok(position) => Ok(column(&narrow, position)),
            Err(_) => Ok(lit(ScalarValue::try_from(field.data_type())?)),
        }
    });
    let columns = columns.collect::<Result<_>>()?;
    project_as(query.seal(narrow, parts, lanes, grant, output), columns, &schema)
}

fn keys(spec: &JoinSpec, side: JoinSide, schema: &Schema) -> Vec<Expr> {
    spec.keys.iter().map(|key| column(schema, key.on(side))).collect()
}

async fn shuffle(
    join: &Join<'_>,
    input: Input,
    side: JoinSide,
    partitions: usize,
    seed: u64,
) -> Result<Input> {
    let options = &join.query.options;
    let profile = options.enable_key_statistics;
    let (keys, spreads_nulls) =
        (keys(&join.spec, side, &input.schema()), join.spec.ignores_nulls());
    let shuffle = Shuffle { keys, partitions, seed, profile, spreads_nulls };
    input.run(join.query, Some(shuffle)).await
}

/// How many of a join's tasks run at once, and in what memory.
struct TaskMemory {
    lanes: usize,
    task_limit: Option<usize>,
    grant: Option<MemoryGrant>,
}

impl TaskMemory {
    async fn for_join(join: &Join<'_>, need: usize) -> Result<Self> {
        let cores = join.query.tasks_per_pool();
        let Some(memory) = &join.query.join_memory else {
            return Ok(Self { lanes: cores, task_limit: None, grant: None });
        };
        // The rest is for the joins that its output flows into.
        let ample = need.clamp(LEAST_TASK_BYTES, AMPLE_TASK_BYTES) * cores;
        let wanted = (memory.unpromised() / 3 * 2).min(ample);
        if memory.pool_free() < wanted {
            join.query.runner.store.evict().await?;
        }
        let mut sizes = std::iter::successors(Some(wanted), |size| {
            Some(size / 2).filter(|s| *s >= LEAST_TASK_BYTES)
        });
        let (size, grant) = sizes.find_map(|size| Some((size, memory.try_grant(size, 0)?))).unzip();
        let size = size.unwrap_or(0).max(LEAST_TASK_BYTES);
        let lanes = (size / LEAST_TASK_BYTES).min(cores);
        Ok(Self { lanes, task_limit: Some(size / lanes), grant })
    }
}

struct Tasks<'a> {
    join: &'a Join<'a>,
    method: JoinMethod,
    task_limit: Option<usize>,
}

impl Tasks<'_> {
    /// Finished plans that together join two shuffles, which were made with seed `divisions`.
    fn parts(&self, left: Input, right: Input, divisions: u64) -> BoxFuture<'_, Result<Vec<Plan>>> {
        async move {
            let (Some(left_stage), Some(right_stage)) = (left.stage(), right.stage()) else {
                return internal_err!("a shuffle did not finish");
            };
            let (left_sizes, right_sizes) =
                (left_stage.partition_sizes(), right_stage.partition_sizes());
            let loads = skew_split::loads(
                Shuffled { sizes: &left_sizes, profile: left_stage.profile.as_ref() },
                Shuffled { sizes: &right_sizes, profile: right_stage.profile.as_ref() },
            );
            let total_rows = left_stage.size().rows + right_stage.size().rows;
            let divided = loads
                .iter()
                .positions(|load| self.should_divide(load, total_rows, divisions))
                .collect_vec();
            let Join { query, spec, subject, hashed, .. } = self.join;
            let (options, machine, task_limit) = (&query.options, query.machine, self.task_limit);
            let layout =
                JoinLayout { spec, subject, hashed: *hashed, task_limit, options, machine }
                    .lay_out(&loads, &divided);
            layout.decisions.into_iter().for_each(|decision| query.decide(decision));
            layout.declined.into_iter().for_each(|declined| query.journal.decline(declined));

            let mut parts = Vec::new();
            for kind in TaskKind::ALL {
                let tasks = layout.tasks.iter().filter(|task| task.kind == kind).collect_vec();
                if tasks.is_empty() {
                    continue;
                }
                let read =
                    |side,
                     input: &Input,
                     stage: &Stage,
                     of: fn(&JoinTask) -> &crate::stage::ReadSpec| {
                        let specs = tasks.iter().map(|task| of(task).clone()).collect_vec();
                        StageReadExec::laid_out(
                            stage,
                            &specs,
                            keys(spec, side, &stage.schema),
                            input.estimate.clone(),
                        )
                        .into_plan()
                    };
                let left = read(JoinSide::Left, &left, left_stage, |task| &task.left);
                let right = read(JoinSide::Right, &right, right_stage, |task| &task.right);
                let part = select(self.operator(kind, left, right)?, &self.join.wanted)?;
                parts.push(query.finisher.fragment(part, tasks.len())?);
            }
            for partition in divided {
                let load = &loads[partition];
                let need = hash_table_need(load.left).min(hash_table_need(load.right));
                let partitions = partitions_for(need, task_limit.unwrap_or(usize::MAX));
                let part = |input: &Input, stage: &Stage, size: Size| {
                    let estimate = input.estimate.clone().measured(size.rows, size.bytes);
                    Input::planned(
                        StageReadExec::part(stage, partition..partition + 1, estimate.clone())
                            .into_plan(),
                        estimate,
                    )
                };
                let seed = divisions + 1;
                let divide = |part, side| shuffle(self.join, part, side, partitions, seed);
                let left = divide(part(&left, left_stage, load.left), JoinSide::Left).await?;
                let right = divide(part(&right, right_stage, load.right), JoinSide::Right).await?;
                parts.extend(self.parts(left, right, seed).await?);
            }
            Ok(parts)
        }
        .boxed()
    }

    /// A partition that kept nearly all the rows through a second hash is one key.
    fn should_divide(&self, load: &Load, total_rows: usize, divisions: u64) -> bool {
        let is_one_key = divisions > 0 && (load.left.rows + load.right.rows) * 10 > total_rows * 9;
        let is_too_large =
            self.task_limit.is_some_and(|limit| fit(load, self.join.hashed, limit) == Fit::Neither);
        is_too_large && !is_one_key && divisions < MAX_DIVISIONS
    }

    fn operator(&self, kind: TaskKind, left: Plan, right: Plan) -> Result<Plan> {
        let spec = &self.join.spec;
        let as_kind = |kind| JoinSpec { kind, ..spec.clone() };
        match kind {
            TaskKind::Join(_) if self.method == JoinMethod::SortMerge => {
                spec.build(self.method, left, right)
            }
            TaskKind::Join(hashed) => spec.build_hashing(hashed, self.method, left, right),
            TaskKind::LeftRowsOfFull => as_kind(JoinType::Left).build(self.method, left, right),
            TaskKind::UnmatchedRightOfFull => {
                let left_schema = left.schema();
                let unmatched = as_kind(JoinType::RightAnti).build_hashing(
                    JoinSide::Right,
                    self.method,
                    left,
                    right,
                )?;
                empty::unmatched(JoinType::Full, JoinSide::Right, unmatched, &left_schema)
            }
        }
    }
}
