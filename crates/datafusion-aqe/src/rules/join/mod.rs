//! Chooses how one join runs, from what is known of its two inputs.
//!
//! Hashing either side, in one table or in partitions, gives the same rows: a swap also swaps the
//! join type, and a projection restores the columns.
//!
//! ```text
//! large LEFT JOIN small   =>   Projection over (small RIGHT JOIN large)
//! ```

pub(super) mod broadcast;
mod forecast;
mod keyless;
mod not_in;
mod out_of_core;
mod pairs;
mod room;
mod shuffled;
mod skew_split;
mod tasks;

use datafusion::physical_plan::joins::utils::build_join_schema;

use super::empty;
use super::subplan::Rows;
use crate::operators::BalanceExec;
use crate::plan::join::JoinMethod;
use broadcast::is_dense;
pub(super) use pairs::{Nearest, forecast};
use room::Room;

use crate::rules::prelude::*;
pub(super) use room::is_roomy_for;

const SIDES: [JoinSide; 2] = [JoinSide::Left, JoinSide::Right];

/// A join in left form: it preserves its left side, or both or neither.
pub(super) struct Join {
    pub context: Arc<PlanningContext>,
    pub spec: JoinSpec,
    pub subject: Subject,
    pub hashed: JoinSide,
    /// The side that DataFusion would hash if it knew no sizes.
    pub written_first: JoinSide,
    pub can_sort_merge: bool,
    pub output: Estimate,
    /// The output columns that anything reads. The others may come out as NULL.
    pub wanted: Vec<usize>,
    pub demand: Demand,
    pub nearest: Option<Nearest>,
    /// 0 unless it runs with indexes.
    pub index_bytes_per_row: usize,
}

/// A join with its inputs, which a rewrite may have replaced.
struct Sides {
    join: Join,
    held: Subplan,
    streamed: Subplan,
}

impl Join {
    /// The decided join. Its columns are the left input's and then the right's.
    pub async fn plan(self, left: Subplan, right: Subplan) -> Result<Plan> {
        match self.spec.null_aware {
            true => Box::pin(self.not_in(left, right)).await,
            false => self.with_held_side(left, right).await,
        }
    }

    async fn with_held_side(self, left: Subplan, right: Subplan) -> Result<Plan> {
        let [held, streamed] = self.by_role([left, right]);
        let sides = Sides { join: self, held, streamed };
        let sides = Box::pin(sides.with_fewer_pairs()).await?;
        if let Some(plan) = sides.without_empty_side()? {
            return Ok(plan);
        }
        let room = sides.join.room_for(&sides.held).await?;
        Box::pin(sides.choose_method(room)).await
    }

    /// Turns left and right into hashed and streamed, and back.
    fn by_role<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.hashed == JoinSide::Left { [first, second] } else { [second, first] }
    }

    fn partitioned_method(&self) -> JoinMethod {
        let config = self.context.config();
        if self.is_never_partitioned() {
            JoinMethod::Broadcast
        } else if config.optimizer.prefer_hash_join || !self.can_sort_merge {
            JoinMethod::PartitionedHash
        } else {
            JoinMethod::SortMerge
        }
    }

    fn is_never_partitioned(&self) -> bool {
        let config = self.context.config();
        self.spec.null_aware
            || config.execution.target_partitions == 1
            || !config.optimizer.repartition_joins
    }

    /// Whether `streamed` comes straight from scans, and promises nothing that balancing loses.
    fn may_be_uneven(&self, streamed: &Plan) -> bool {
        let is_by_row = |node: &Plan| {
            as_file_scan(node).is_some()
                || as_memory_scan(node).is_some()
                || node.is::<TableScanExec>()
                || node.is::<UnionExec>()
                || node.is::<ProjectionExec>()
                || node.is::<FilterExec>()
        };
        self.context.machine.cores > 1
            && self.demand == Demand::AllRows
            && streamed.output_ordering().is_none()
            && matches!(streamed.output_partitioning(), Partitioning::UnknownPartitioning(_))
            && nodes(streamed).all(is_by_row)
    }
}

impl Sides {
    fn input(&self, side: JoinSide) -> &Subplan {
        if side == self.join.hashed { &self.held } else { &self.streamed }
    }

    fn output_schema(&self) -> Schema {
        let [left, right] = SIDES.map(|side| self.input(side).schema());
        build_join_schema(&left, &right, &self.join.spec.kind).0
    }

    /// Holds the side that streamed.
    fn turn(&mut self) {
        std::mem::swap(&mut self.held, &mut self.streamed);
        self.join.hashed = self.join.hashed.negate();
    }

    async fn choose_method(mut self, room: Room) -> Result<Plan> {
        let (join, context) = (&self.join, &self.join.context);
        let (streams, can_spill) = (context.capabilities.streams, context.can_spill);
        let (is_keyless, partitioned) = (join.spec.keys.is_empty(), join.partitioned_method());
        let spills_by_itself = join.spec.kind == JoinType::Inner && join.index_bytes_per_row == 0;
        let method = match room {
            Room::TooLittle if is_keyless && !spills_by_itself && can_spill => {
                return keyless::out_of_core(self).await;
            }
            _ if is_keyless => JoinMethod::Broadcast,
            Room::Enough(_) if self.is_broadcast() => JoinMethod::Broadcast,
            Room::Enough(_) if streams && !self.looks_skewed().await? => partitioned,
            // A sort-merge join spills by itself.
            Room::TooLittle if partitioned == JoinMethod::SortMerge && streams => partitioned,
            Room::TooLittle if !can_spill => {
                let objection = Objection::by("aqe.stage_store", "there is nowhere to spill to");
                context.decline(self.decision(DecisionKind::OutOfCore), objection);
                partitioned
            }
            Room::TooLittle if streams && self.held.stage().is_none() => {
                return Box::pin(self.measure_first()).await;
            }
            _ => {
                // Its tasks ask for memory of their own.
                drop(room);
                return self.shuffled().await;
            }
        };
        self.in_memory(method, room)
    }

    fn is_broadcast(&self) -> bool {
        let Join { context, spec, .. } = &self.join;
        self.join.is_never_partitioned()
            && context.stated_partitions().is_none_or(|n| n == 1 || spec.null_aware)
            || self.check_broadcast().is_ok()
    }

    fn check_broadcast(&self) -> Result<(), Objection> {
        let (join, context) = (&self.join, &self.join.context);
        let sides = broadcast::Sides {
            build: &self.held.estimate,
            probe: &self.streamed.estimate,
            has_dense_keys: self.has_dense_keys(),
            is_shuffle_stored: !context.capabilities.tasks_share_memory,
        };
        broadcast::check(&sides, &context.options, context.machine)?;
        if !join.spec.can_cut(join.hashed.negate()) && !context.runs_here(sides.probe) {
            return Err(Objection::new(
                "no one task of a cluster could tell which of its rows match",
            ));
        }
        let unmeasured = Objection::by(
            "aqe.lookahead_budget",
            "neither side ended within the look-ahead budget",
        );
        self.held.stage().map(|_| ()).ok_or(unmeasured)
    }

    fn has_dense_keys(&self) -> bool {
        let Self { join, held, .. } = self;
        let [key] = join.spec.keys[..] else { return false };
        let column = key.on(join.hashed);
        let of_source = || held.estimate.columns.get(column)?.range.clone();
        let range = held.stage().and_then(|stage| stage.sampled_range(column)).or_else(of_source);
        held.schema().field(column).data_type().is_integer()
            && range
                .is_some_and(|range| is_dense(held.estimate.rows, &range, join.context.config()))
    }

    /// Reports a broadcast, or why there is none.
    fn report_broadcast(&self, is_broadcast: bool) {
        let (context, rewrite) = (&self.join.context, self.decision(DecisionKind::Broadcast));
        let no_room = Objection::new("other joins have taken the pool's share for hash tables");
        match self.check_broadcast() {
            Ok(()) if is_broadcast => context.decide(rewrite),
            Err(_) if is_broadcast => {}
            refusal => context.decline(rewrite, refusal.err().unwrap_or(no_room)),
        }
    }

    /// DataFusion's own operator, with the streamed side unstored. It takes both inputs.
    fn in_memory(&mut self, method: JoinMethod, room: Room) -> Result<Plan> {
        let join = &self.join;
        if !join.spec.keys.is_empty() {
            self.report_broadcast(method == JoinMethod::Broadcast);
        }
        // A sort-merge join hashes nothing, and supports every join in left form.
        let hashed = if method == JoinMethod::SortMerge { JoinSide::Left } else { join.hashed };
        if method != JoinMethod::SortMerge {
            self.report_swap();
        }
        let grant = if let Room::Enough(grant) = room { grant } else { None };
        let (held, streamed) = (self.held.take(), self.streamed.take());
        let held = match held.rows {
            Rows::Stored(stage) if method != JoinMethod::SortMerge => {
                let read = match method {
                    _ if join.spec.keys.is_empty() => {
                        StageReadExec::held(&stage, held.estimate).repeatable()
                    }
                    JoinMethod::Broadcast => StageReadExec::held(&stage, held.estimate),
                    _ => StageReadExec::all(&stage, held.estimate),
                };
                read.with_grant(grant).into_plan()
            }
            _ => held.into_plan(),
        };
        let mut streamed = streamed.into_plan();
        if method == JoinMethod::Broadcast && join.may_be_uneven(&streamed) {
            streamed = BalanceExec::over(streamed);
        }
        let [left, right] = join.by_role([held, streamed]);
        join.spec.build_hashing(hashed, method, left, right)
    }

    fn report_swap(&self) {
        if self.join.hashed != self.join.written_first {
            self.join.context.decide(self.decision(DecisionKind::Swap));
        }
    }

    fn decision(&self, kind: DecisionKind) -> Decision {
        let Self { join, held, streamed } = self;
        let with_size = |decision: Decision, role: &str, side: &Estimate| {
            let prefix = if side.is_measured() { "" } else { "est_" };
            decision
                .count(&format!("{prefix}{role}_rows"), side.size().rows)
                .bytes(&format!("{prefix}{role}_size"), side.size().bytes)
        };
        let decision = with_size(Decision::new(kind, &join.subject), "build", &held.estimate);
        with_size(decision, "probe", &streamed.estimate)
    }

    fn without_empty_side(&self) -> Result<Option<Plan>> {
        let Join { context, spec, subject, .. } = &self.join;
        let Some(side) = SIDES.into_iter().find(|&side| self.input(side).is_empty()) else {
            return Ok(None);
        };
        context.decide(empty::decision(subject));
        if empty::empties_join(spec.kind, side) {
            return Ok(Some(empty::nothing(Arc::new(self.output_schema()))));
        }
        let other = self.input(side.negate()).clone().into_plan();
        empty::unmatched(spec.kind, side.negate(), other, &self.input(side).schema()).map(Some)
    }
}

before_and_after!(Swap, "SELECT v, lo FROM facts LEFT JOIN dims USING (k)");
