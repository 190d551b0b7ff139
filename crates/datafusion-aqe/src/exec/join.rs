//! Chooses how one join runs, from what is known of its two inputs.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::expressions::{is_not_null, is_null};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::glimpse::Glimpse;
use super::input::{Input, Rows};
use super::query::Query;
use super::shuffled_join;
use crate::plan::balance::BalanceExec;
use crate::plan::estimate::Estimate;
use crate::plan::expr::column;
use crate::plan::fence::{filter_by_position, filter_in_place};
use crate::plan::join::{JoinMethod, JoinSpec};
use crate::plan::source::as_file_scan;
use crate::plan::{Plan, nodes, select};
use crate::report::{Decision, DecisionKind, Objection};
use crate::rules::broadcast;
use crate::rules::estimator::estimate;
use crate::rules::out_of_core::hash_table_need;
use crate::rules::skew_split;
use crate::rules::{Demand, empty};
use crate::stage::{MemoryGrant, StageReadExec};

/// A join in left form: it preserves its left side, or both or neither.
pub(super) struct Join<'a> {
    pub query: &'a Query,
    pub spec: JoinSpec,
    pub subject: String,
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
}

/// Whether a hash table can be built in memory.
pub(super) enum Room {
    /// With a grant, if the pool is bounded.
    Enough(Option<MemoryGrant>),
    TooLittle,
}

impl Join<'_> {
    /// The decided join. Its columns are the left input's and then the right's.
    pub async fn plan(mut self, mut left: Input, mut right: Input) -> Result<Plan> {
        if self.spec.null_aware && !self.can_stay_not_in(&left, &right).await? {
            right = right.finish(self.query).await?;
            let schema = left.schema();
            match self.without_nulls(left, &right).await? {
                Some(rest) => left = rest,
                None => {
                    self.query.decide(
                        Decision::new(
                            DecisionKind::Empty,
                            format!("NOT IN with a NULL, as {}", self.subject),
                        )
                        .count("rows", 0),
                    );
                    return Ok(empty::nothing(schema));
                }
            }
            self.spec.null_aware = false;
            if left.stage().is_none() {
                self.hashed = JoinSide::Right;
            }
        }
        if self.spec.keys.is_empty() {
            // A nested-loop join may read its held side twice.
            let [held, streamed] = self.by_role([left, right]);
            [left, right] = self.by_role([held.finish(self.query).await?, streamed]);
        }
        if let Some(plan) = self.without_empty_side(&left, &right)? {
            return Ok(plan);
        }
        let [held, streamed] = self.by_role([left, right]);
        let room = self.room_for(&held).await?;
        let method = match room {
            Room::TooLittle
                if self.spec.keys.is_empty()
                    && self.spec.kind != JoinType::Inner
                    && self.query.runner.store.can_spill() =>
            {
                return super::keyless_join::out_of_core(self, held, streamed).await;
            }
            _ if self.spec.keys.is_empty() => JoinMethod::Broadcast,
            Room::Enough(_) if self.is_broadcast(&held, &streamed) => JoinMethod::Broadcast,
            Room::Enough(_)
                if !self.query.options.is_staged()
                    && !self.looks_skewed(&held, &streamed).await? =>
            {
                self.partitioned_method()
            }
            // A sort-merge join spills by itself.
            Room::TooLittle
                if self.partitioned_method() == JoinMethod::SortMerge
                    && !self.query.options.is_staged() =>
            {
                JoinMethod::SortMerge
            }
            Room::TooLittle if !self.query.runner.store.can_spill() => {
                let objection = Objection::by("aqe.stage_store", "there is nowhere to spill to");
                self.query
                    .decline(self.decision(DecisionKind::OutOfCore, &held, &streamed), objection);
                self.partitioned_method()
            }
            _ => {
                drop(room);
                return shuffled_join::plan(self, held, streamed).await;
            }
        };
        self.in_memory(method, held, streamed, room)
    }

    /// Turns left and right into hashed and streamed, and back.
    pub fn by_role<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.hashed == JoinSide::Left { [first, second] } else { [second, first] }
    }

    pub fn partitioned_method(&self) -> JoinMethod {
        let config = self.query.config();
        if self.is_never_partitioned() {
            JoinMethod::Broadcast
        } else if config.optimizer.prefer_hash_join || !self.can_sort_merge {
            JoinMethod::PartitionedHash
        } else {
            JoinMethod::SortMerge
        }
    }

    fn is_never_partitioned(&self) -> bool {
        let config = self.query.config();
        self.spec.null_aware
            || config.execution.target_partitions == 1
            || !config.optimizer.repartition_joins
    }

    pub fn is_broadcast(&self, held: &Input, streamed: &Input) -> bool {
        self.is_never_partitioned()
            && self.query.stated_partitions().is_none_or(|n| n == 1 || self.spec.null_aware)
            || self.check_broadcast(held, streamed).is_ok()
    }

    fn check_broadcast(&self, held: &Input, streamed: &Input) -> Result<(), Objection> {
        let sides = broadcast::Sides {
            build: &held.estimate,
            probe: &streamed.estimate,
            has_dense_keys: self.has_dense_keys(held),
            regrouped: self.is_regrouped.then_some(&self.output),
        };
        broadcast::check(&sides, &self.query.options, self.query.machine)?;
        if !self.spec.can_cut(self.hashed.negate()) && !self.query.runs_here(&streamed.estimate) {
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

    fn has_dense_keys(&self, held: &Input) -> bool {
        let [key] = self.spec.keys[..] else { return false };
        let column = key.on(self.hashed);
        let of_source = || held.estimate.columns.get(column)?.range.clone();
        let range = held.stage().and_then(|stage| stage.sampled_range(column)).or_else(of_source);
        let least = self.query.config().execution.perfect_hash_join_min_key_density;
        held.schema().field(column).data_type().is_integer()
            && range
                .is_some_and(|r| held.estimate.rows > least * r.end().abs_diff(*r.start()) as f64)
    }

    /// Reports a broadcast, or why there is none.
    pub fn report_broadcast(&self, is_broadcast: bool, held: &Input, streamed: &Input) {
        let rewrite = self.decision(DecisionKind::Broadcast, held, streamed);
        match self.check_broadcast(held, streamed) {
            Ok(()) if is_broadcast => self.query.decide(rewrite),
            Err(_) if is_broadcast => {}
            refusal => self.query.decline(
                rewrite,
                refusal.err().unwrap_or(Objection::new("other joins hold the memory")),
            ),
        }
    }

    pub async fn room_for(&self, held: &Input) -> Result<Room> {
        let Some(memory) = &self.query.join_memory else { return Ok(Room::Enough(None)) };
        let Some(stage) = held.stage() else { return Ok(Room::TooLittle) };
        let need = hash_table_need(stage.size());
        let mut grant = memory.try_grant(need, stage.resident_bytes());
        if grant.is_none() && need <= memory.unpromised() {
            self.query.runner.store.evict().await?;
            grant = memory.try_grant(need, stage.resident_bytes());
        }
        Ok(grant.map_or(Room::TooLittle, |grant| Room::Enough(Some(grant))))
    }

    /// DataFusion's own operator, with the streamed side unstored.
    pub fn in_memory(
        &self,
        method: JoinMethod,
        held: Input,
        streamed: Input,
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
            Rows::Stored(stage) if self.spec.keys.is_empty() => {
                StageReadExec::held(&stage, held.estimate, grant).repeatable().into_plan()
            }
            Rows::Stored(stage) if method == JoinMethod::Broadcast || grant.is_some() => {
                StageReadExec::held(&stage, held.estimate, grant).into_plan()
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
                || node.is::<UnionExec>()
                || node.is::<ProjectionExec>()
                || node.is::<FilterExec>()
        };
        self.query.machine.cores > 1
            && self.demand == Demand::AllRows
            && streamed.output_ordering().is_none()
            && matches!(streamed.output_partitioning(), Partitioning::UnknownPartitioning(_))
            && nodes(streamed).all(is_from_files)
    }

    pub fn report_swap(&self, held: &Input, streamed: &Input) {
        if self.hashed != self.written_first {
            self.query.decide(self.decision(DecisionKind::Swap, held, streamed));
        }
    }

    fn decision(&self, kind: DecisionKind, held: &Input, streamed: &Input) -> Decision {
        let with_size = |decision: Decision, role: &str, side: &Estimate| {
            let prefix = if side.is_measured() { "" } else { "est_" };
            decision
                .count(&format!("{prefix}{role}_rows"), side.rows as usize)
                .bytes(&format!("{prefix}{role}_size"), side.bytes().round() as usize)
        };
        let decision = with_size(Decision::new(kind, &self.subject), "build", &held.estimate);
        with_size(decision, "probe", &streamed.estimate)
    }

    pub fn without_empty_side(&self, left: &Input, right: &Input) -> Result<Option<Plan>> {
        let (side, empty_input, other) = match (left.is_empty(), right.is_empty()) {
            (true, _) => (JoinSide::Left, left, right),
            (_, true) => (JoinSide::Right, right, left),
            _ => return Ok(None),
        };
        self.query.decide(empty::decision(&self.subject));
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

    /// DataFusion runs NOT IN only by holding all of its left side in one table.
    async fn can_stay_not_in(&self, left: &Input, right: &Input) -> Result<bool> {
        Ok(!self.query.options.is_on_cluster()
            && right.stage().is_none()
            && matches!(self.room_for(left).await?, Room::Enough(_)))
    }

    /// The left input for an ordinary anti join that equals this NOT IN, if any row can pass.
    async fn without_nulls(&self, left: Input, right: &Input) -> Result<Option<Input>> {
        let Some(key) = self.spec.keys.first() else { return Ok(Some(left)) };
        if right.schema().field(key.right).is_nullable() {
            let keys = select(right.clone().into_plan(), &[key.right])?;
            let nulls = filter_in_place(Arc::clone(&keys), is_null(column(&keys.schema(), 0))?)?;
            let first: Plan = Arc::new(GlobalLimitExec::new(nulls, 0, Some(1)));
            if !Input::planned(Arc::clone(&first), estimate(&first))
                .finish(self.query)
                .await?
                .is_empty()
            {
                return Ok(None);
            }
        }
        let schema = left.schema();
        if right.is_empty() || !schema.field(key.left).is_nullable() {
            return Ok(Some(left));
        }
        let (estimate, was_stored) = (left.estimate.clone(), left.stage().is_some());
        let rest = Input::planned(
            filter_by_position(left.into_plan(), is_not_null(column(&schema, key.left))?)?,
            estimate,
        );
        Ok(Some(if was_stored && self.hashed == JoinSide::Left {
            rest.finish(self.query).await?
        } else {
            rest
        }))
    }

    /// Whether the first rows show a key that would overload one partition of a streaming join.
    async fn looks_skewed(&self, held: &Input, streamed: &Input) -> Result<bool> {
        let (options, cores) = (&self.query.options, self.query.machine.cores);
        let could_matter = held.estimate.bytes() + streamed.estimate.bytes() + self.output.bytes()
            > options.skew_threshold.bytes() as f64 / 16.0;
        if !could_matter || cores == 1 || self.demand == Demand::FirstRows {
            return Ok(false);
        }
        let rewrite = Decision::new(DecisionKind::SkewSplit, &self.subject);
        if !options.enable_key_statistics {
            self.query.decline(rewrite, Objection::turned_off("aqe.enable_key_statistics"));
            return Ok(false);
        }
        let [left, right] = self.by_role([held, streamed]);
        let left = Glimpse::of(self.query, left, &self.spec, JoinSide::Left).await?;
        let right = Glimpse::of(self.query, right, &self.spec, JoinSide::Right).await?;
        let loads = skew_split::loads(left.shuffled(), right.shuffled());
        let target = options.advisory_partition_size.bytes().max(1);
        let verdict = skew_split::check(&self.spec, &loads, target, options);
        if let Err(objection) = verdict {
            let largest = loads.iter().map(|load| load.bytes()).max().unwrap_or(0);
            self.query.decline(rewrite.bytes("est_largest_load", largest), objection);
        }
        Ok(verdict.is_ok())
    }
}
