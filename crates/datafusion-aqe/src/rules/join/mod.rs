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

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::subplan::{Rows, Subplan};
use super::{Demand, PlanningContext, empty};
use crate::operators::{BalanceExec, StageReadExec};
use crate::plan::join::{JoinMethod, JoinSpec};
use crate::plan::source::as_file_scan;
use crate::plan::table_scan::TableScanExec;
use crate::plan::{Plan, nodes};
use crate::report::{Decision, DecisionKind, Objection, Subject};
use crate::stats::estimate::Estimate;
use pairs::Sides;
pub(super) use pairs::{Nearest, forecast};
use room::Room;
pub(super) use room::is_roomy_for;

/// A join in left form: it preserves its left side, or both or neither.
#[derive(Clone)]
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
    /// Whether an aggregate or window above it partitions its rows by its keys.
    pub is_regrouped: bool,
    pub nearest: Option<Nearest>,
    /// 0 unless it runs with indexes.
    pub index_bytes_per_row: usize,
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
        let Sides { join, held, streamed } = Box::pin(sides.with_fewer_pairs()).await?;
        if let Some(plan) = join.without_empty_side(&held, &streamed)? {
            return Ok(plan);
        }
        let room = join.room_for(&held).await?;
        Box::pin(join.choose_method(held, streamed, room)).await
    }

    async fn choose_method(self, held: Subplan, streamed: Subplan, room: Room) -> Result<Plan> {
        let (streams, can_spill) = (self.context.capabilities.streams, self.context.can_spill);
        let (is_keyless, partitioned) = (self.spec.keys.is_empty(), self.partitioned_method());
        let spills_by_itself = self.spec.kind == JoinType::Inner && self.index_bytes_per_row == 0;
        let method = match room {
            Room::TooLittle if is_keyless && !spills_by_itself && can_spill => {
                return keyless::out_of_core(self, held, streamed).await;
            }
            _ if is_keyless => JoinMethod::Broadcast,
            Room::Enough(_) if self.is_broadcast(&held, &streamed) => JoinMethod::Broadcast,
            Room::Enough(_) if streams && !self.looks_skewed(&held, &streamed).await? => {
                partitioned
            }
            // A sort-merge join spills by itself.
            Room::TooLittle if partitioned == JoinMethod::SortMerge && streams => partitioned,
            Room::TooLittle if !can_spill => {
                let objection = Objection::by("aqe.stage_store", "there is nowhere to spill to");
                self.context
                    .decline(self.decision(DecisionKind::OutOfCore, &held, &streamed), objection);
                partitioned
            }
            Room::TooLittle if streams && held.stage().is_none() => {
                return Box::pin(self.measure_first(held, streamed)).await;
            }
            _ => {
                // Its tasks ask for memory of their own.
                drop(room);
                return self.shuffled(held, streamed).await;
            }
        };
        self.in_memory(method, held, streamed, room)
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

    fn is_broadcast(&self, held: &Subplan, streamed: &Subplan) -> bool {
        self.is_never_partitioned()
            && self.context.stated_partitions().is_none_or(|n| n == 1 || self.spec.null_aware)
            || self.check_broadcast(held, streamed).is_ok()
    }

    fn check_broadcast(&self, held: &Subplan, streamed: &Subplan) -> Result<(), Objection> {
        let sides = broadcast::Sides {
            build: &held.estimate,
            probe: &streamed.estimate,
            has_dense_keys: self.has_dense_keys(held),
            is_shuffle_stored: !self.context.capabilities.tasks_share_memory,
            regrouped: self.is_regrouped.then_some(&self.output),
        };
        broadcast::check(&sides, &self.context.options, self.context.machine)?;
        if !self.spec.can_cut(self.hashed.negate()) && !self.context.runs_here(&streamed.estimate) {
            return Err(Objection::new(
                "no one task of a cluster could tell which of its rows match",
            ));
        }
        let unmeasured = Objection::by(
            "aqe.lookahead_budget",
            "neither side ended within the look-ahead budget",
        );
        held.stage().map(|_| ()).ok_or(unmeasured)
    }

    fn has_dense_keys(&self, held: &Subplan) -> bool {
        let [key] = self.spec.keys[..] else { return false };
        let column = key.on(self.hashed);
        let of_source = || held.estimate.columns.get(column)?.range.clone();
        let range = held.stage().and_then(|stage| stage.sampled_range(column)).or_else(of_source);
        held.schema().field(column).data_type().is_integer()
            && range.is_some_and(|range| {
                broadcast::is_dense(held.estimate.rows, &range, self.context.config())
            })
    }

    /// Reports a broadcast, or why there is none.
    fn report_broadcast(&self, is_broadcast: bool, held: &Subplan, streamed: &Subplan) {
        let rewrite = self.decision(DecisionKind::Broadcast, held, streamed);
        match self.check_broadcast(held, streamed) {
            Ok(()) if is_broadcast => self.context.decide(rewrite),
            Err(_) if is_broadcast => {}
            refusal => self.context.decline(
                rewrite,
                refusal.err().unwrap_or(Objection::new(
                    "other joins have taken the pool's share for hash tables",
                )),
            ),
        }
    }

    /// DataFusion's own operator, with the streamed side unstored.
    fn in_memory(
        &self,
        method: JoinMethod,
        held: Subplan,
        streamed: Subplan,
        room: Room,
    ) -> Result<Plan> {
        if !self.spec.keys.is_empty() {
            self.report_broadcast(method == JoinMethod::Broadcast, &held, &streamed);
        }
        // A sort-merge join hashes nothing, and supports every join in left form.
        let hashed = if method == JoinMethod::SortMerge { JoinSide::Left } else { self.hashed };
        if method != JoinMethod::SortMerge {
            self.report_swap(&held, &streamed);
        }
        let grant = if let Room::Enough(grant) = room { grant } else { None };
        let held = match held.rows {
            Rows::Stored(stage) if method != JoinMethod::SortMerge => {
                let read = match method {
                    _ if self.spec.keys.is_empty() => {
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
        if method == JoinMethod::Broadcast && self.may_be_uneven(&streamed) {
            streamed = BalanceExec::over(streamed);
        }
        let [left, right] = self.by_role([held, streamed]);
        self.spec.build_hashing(hashed, method, left, right)
    }

    /// Whether `streamed` comes straight from file scans, and promises nothing that balancing loses.
    fn may_be_uneven(&self, streamed: &Plan) -> bool {
        let is_from_files = |node: &Plan| {
            as_file_scan(node).is_some()
                || node.is::<TableScanExec>()
                || node.is::<UnionExec>()
                || node.is::<ProjectionExec>()
                || node.is::<FilterExec>()
        };
        self.context.machine.cores > 1
            && self.demand == Demand::AllRows
            && streamed.output_ordering().is_none()
            && matches!(streamed.output_partitioning(), Partitioning::UnknownPartitioning(_))
            && nodes(streamed).all(is_from_files)
    }

    fn report_swap(&self, held: &Subplan, streamed: &Subplan) {
        if self.hashed != self.written_first {
            self.context.decide(self.decision(DecisionKind::Swap, held, streamed));
        }
    }

    fn decision(&self, kind: DecisionKind, held: &Subplan, streamed: &Subplan) -> Decision {
        let with_size = |decision: Decision, role: &str, side: &Estimate| {
            let prefix = if side.is_measured() { "" } else { "est_" };
            decision
                .count(&format!("{prefix}{role}_rows"), side.rows as usize)
                .bytes(&format!("{prefix}{role}_size"), side.bytes().round() as usize)
        };
        let decision = with_size(Decision::new(kind, &self.subject), "build", &held.estimate);
        with_size(decision, "probe", &streamed.estimate)
    }

    fn without_empty_side(&self, held: &Subplan, streamed: &Subplan) -> Result<Option<Plan>> {
        let [left, right] = self.by_role([held, streamed]);
        let (side, empty_input, other) = match (left.is_empty(), right.is_empty()) {
            (true, _) => (JoinSide::Left, left, right),
            (_, true) => (JoinSide::Right, right, left),
            _ => return Ok(None),
        };
        self.context.decide(empty::decision(&self.subject));
        if empty::empties_join(self.spec.kind, side) {
            let schema = build_join_schema(&left.schema(), &right.schema(), &self.spec.kind).0;
            return Ok(Some(empty::nothing(Arc::new(schema))));
        }
        empty::unmatched(
            self.spec.kind,
            side.negate(),
            other.clone().into_plan(),
            &empty_input.schema(),
        )
        .map(Some)
    }
}

#[cfg(test)]
before_and_after!(Swap, "SELECT v, lo FROM facts LEFT JOIN dims USING (k)");
