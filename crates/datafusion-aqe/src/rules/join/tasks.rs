//! A join as a keyed operator: what each of its tasks hashes, and how a partition is split.

use super::out_of_core::{hash_table_need, pieces_to_fit, side_of, side_that_fits};
use super::skew_split::{self, Pieces, Shuffled};
use super::{Join, SIDES};
use crate::plan::join::JoinMethod;
use crate::plan::select;
use crate::rules::empty;
use crate::rules::layout::{KeyedOperator, Load, Task};
use crate::rules::prelude::*;
use crate::stage::{ReadSpec, Shuffle};

/// What a task computes from its two reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TaskKind {
    HashingLeft,
    HashingRight,
    /// A full join's rows that have a left row, hashing the left.
    LeftRowsOfFull,
    /// A full join's rows that have no left row, hashing the right.
    UnmatchedRightOfFull,
}

impl TaskKind {
    fn hashing(side: JoinSide) -> Self {
        if side == JoinSide::Left { Self::HashingLeft } else { Self::HashingRight }
    }
}

pub(super) struct JoinTasks {
    pub join: Join,
    pub method: JoinMethod,
}

impl Join {
    pub(super) fn shuffle(
        &self,
        side: JoinSide,
        schema: &Schema,
        partitions: usize,
        seed: u64,
    ) -> Shuffle {
        Shuffle {
            keys: self.spec.keys.iter().map(|key| column(schema, key.on(side))).collect(),
            partitions,
            seed,
            profile: self.context.options.enable_key_statistics,
            spreads_nulls: self.spec.ignores_nulls(),
        }
    }
}

impl KeyedOperator for JoinTasks {
    type Method = TaskKind;

    fn subject(&self) -> &Subject {
        &self.join.subject
    }

    fn usual_method(&self) -> TaskKind {
        TaskKind::hashing(self.join.hashed)
    }

    fn shuffle(&self, input: usize, schema: &Schema, partitions: usize, seed: u64) -> Shuffle {
        self.join.shuffle(SIDES[input], schema, partitions, seed)
    }

    fn loads(&self, inputs: &[&Stage]) -> Vec<Load> {
        let side =
            |of: &Stage| Shuffled { sizes: of.partition_sizes(), profile: of.profile.clone() };
        let mut loads = skew_split::loads(&side(inputs[0]), &side(inputs[1]));
        for load in loads.iter_mut().filter(|_| self.join.index_bytes_per_row > 0) {
            load.inputs.iter_mut().for_each(|size| *size = self.join.with_indexes(*size));
            // That counts every pair of a key, and an index lists few of them.
            load.output_bytes = 0;
        }
        loads
    }

    fn memory_for(&self, load: &Load) -> usize {
        hash_table_need(side_of(load, self.join.hashed))
    }

    fn least_memory_for(&self, load: &Load) -> usize {
        load.inputs.iter().copied().map(hash_table_need).min().unwrap_or(0)
    }

    fn can_split(&self, load: &Load, target: usize) -> bool {
        skew_split::cut(&self.join.spec, load, target).is_some()
    }

    fn own_tasks(
        &self,
        partition: usize,
        load: &Load,
        split_to: Option<usize>,
        memory: usize,
    ) -> Vec<Task<TaskKind>> {
        let Join { context, spec, subject, hashed: usual, .. } = &self.join;
        let [left, right] = SIDES.map(|side| side_of(load, side));
        let tasks = |method, pieces: Pieces| {
            let cut = |pieces| ReadSpec::cut(partition..partition + 1, pieces);
            let pairs = cut(pieces.left).cartesian_product(cut(pieces.right));
            pairs.map(|(left, right)| Task { method, reads: vec![left, right] }).collect_vec()
        };
        let decision = |kind, what: &str| {
            let text = format!("{what} {partition} of {subject}");
            let rewrite = Decision::new(kind, Subject { text, ..subject.clone() });
            rewrite.bytes("left", left.bytes).bytes("right", right.bytes)
        };
        let Some(mut hashed) = side_that_fits(load, *usual, memory) else {
            let of_left = Pieces { left: pieces_to_fit(left, memory), right: 1 };
            let of_right = Pieces { left: 1, right: pieces_to_fit(right, memory) };
            let rewrite = decision(DecisionKind::OutOfCore, "indivisible partition");
            context.decide(rewrite.count("pieces", of_left.left));
            if spec.kind != JoinType::Full {
                return tasks(TaskKind::HashingLeft, of_left);
            }
            let unmatched = tasks(TaskKind::UnmatchedRightOfFull, of_right);
            return [tasks(TaskKind::LeftRowsOfFull, of_left), unmatched].concat();
        };
        let pieces = split_to.and_then(|size| skew_split::cut(spec, load, size));
        if let Some(pieces) = pieces {
            // The side that is large overall may be the small one here.
            let need = |side| {
                let count = if side == JoinSide::Left { pieces.left } else { pieces.right };
                hash_table_need(side_of(load, side)) / count
            };
            if need(hashed) > 2 * need(hashed.negate()) {
                hashed = hashed.negate();
            }
            context.decide(
                decision(DecisionKind::SkewSplit, "partition")
                    .bytes("est_output", load.output_bytes)
                    .count("left_pieces", pieces.left)
                    .count("right_pieces", pieces.right),
            );
        } else if hashed == *usual {
            return Vec::new();
        }
        tasks(TaskKind::hashing(hashed), pieces.unwrap_or(Pieces { left: 1, right: 1 }))
    }

    fn plan(&self, kind: TaskKind, reads: Vec<Plan>) -> Result<Plan> {
        let Ok([left, right]) = <[Plan; 2]>::try_from(reads) else {
            return internal_err!("a join has two inputs");
        };
        let (spec, method) = (&self.join.spec, self.method);
        let as_kind = |kind| JoinSpec { kind, ..spec.clone() };
        let joined = match kind {
            TaskKind::HashingRight if method != JoinMethod::SortMerge => {
                spec.build_hashing(JoinSide::Right, method, left, right)?
            }
            TaskKind::HashingLeft | TaskKind::HashingRight => spec.build(method, left, right)?,
            TaskKind::LeftRowsOfFull => as_kind(JoinType::Left).build(method, left, right)?,
            TaskKind::UnmatchedRightOfFull => {
                let left_schema = left.schema();
                let anti = as_kind(JoinType::RightAnti);
                let unmatched = anti.build_hashing(JoinSide::Right, method, left, right)?;
                empty::unmatched(JoinType::Full, JoinSide::Right, unmatched, &left_schema)?
            }
        };
        select(joined, &self.join.wanted)
    }
}
