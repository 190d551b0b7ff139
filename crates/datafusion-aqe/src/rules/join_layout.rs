//! Turns the measured partitions of a join's two shuffles into tasks: merged where they are small,
//! split where they are skewed, and each within the memory that a task may take.

use datafusion::common::{JoinSide, JoinType};
use itertools::Itertools;

use super::out_of_core::{Fit, fit, hash_table_need, pieces_to_fit, side_of};
use super::skew_split::{self, Load, Pieces};
use super::{Machine, coalesce};
use crate::AdaptiveOptions;
use crate::plan::join::JoinSpec;
use crate::report::{Decision, DecisionKind, Declined};
use crate::stage::ReadSpec;

/// What a task computes from its two reads.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum TaskKind {
    /// The join itself, hashing this side.
    Join(JoinSide),
    /// A full join's rows that have a left row, hashing the left.
    LeftRowsOfFull,
    /// A full join's rows that have no left row, hashing the right.
    UnmatchedRightOfFull,
}

impl TaskKind {
    pub const ALL: [Self; 4] = [
        Self::Join(JoinSide::Left),
        Self::Join(JoinSide::Right),
        Self::LeftRowsOfFull,
        Self::UnmatchedRightOfFull,
    ];
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JoinTask {
    pub kind: TaskKind,
    pub left: ReadSpec,
    pub right: ReadSpec,
}

pub(crate) struct JoinLayout<'a> {
    /// In left form: it preserves its left side, or both or neither.
    pub spec: &'a JoinSpec,
    pub subject: &'a str,
    pub hashed: JoinSide,
    /// Memory for one task's hash table, if there is a limit.
    pub task_limit: Option<usize>,
    pub options: &'a AdaptiveOptions,
    pub machine: Machine,
}

#[derive(Default)]
pub(crate) struct Layout {
    pub tasks: Vec<JoinTask>,
    pub decisions: Vec<Decision>,
    pub declined: Vec<Declined>,
}

impl JoinLayout<'_> {
    /// Tasks for every partition but those in `elsewhere`.
    pub fn lay_out(&self, loads: &[Load], elsewhere: &[usize]) -> Layout {
        let total = loads.iter().map(Load::bytes).sum();
        let target = coalesce::target_size(total, self.options, self.machine);
        let mut layout = Layout::default();
        let mut skewed = skew_split::skewed(loads, self.options);
        if let Err(objection) = skew_split::check(self.spec, loads, target, self.options) {
            let largest = loads.iter().map(Load::bytes).max().unwrap_or(0);
            layout.declined.push(
                Decision::new(DecisionKind::SkewSplit, self.subject)
                    .bytes("est_largest_load", largest)
                    .declined(objection),
            );
            skewed.fill(false);
        }
        let even =
            loads.iter().zip(&skewed).filter(|(_, skewed)| !**skewed).map(|(l, _)| l.bytes());
        let even = even.collect_vec();
        let piece_size = target.max(even.iter().sum::<usize>() / even.len().max(1));

        let mut is_ordinary = Vec::with_capacity(loads.len());
        for (partition, load) in loads.iter().enumerate() {
            let split_to = skewed[partition].then_some(piece_size);
            let apart = elsewhere.contains(&partition)
                || self.set_apart(partition, load, split_to, &mut layout);
            is_ordinary.push(!apart);
        }
        let special_tasks = layout.tasks.len();
        for (_, run) in (0..loads.len())
            .chunk_by(|&p| is_ordinary[p])
            .into_iter()
            .filter(|(ordinary, _)| *ordinary)
        {
            let run = run.collect_vec();
            let sizes = run.iter().map(|&p| self.weight(&loads[p], target)).collect_vec();
            let most = self.task_limit.map_or(usize::MAX, |_| target);
            for merged in coalesce::merge(&sizes, target, most, self.options) {
                let read = ReadSpec::whole(run[0] + merged.start..run[0] + merged.end);
                let kind = TaskKind::Join(self.hashed);
                layout.tasks.push(JoinTask { kind, left: read.clone(), right: read });
            }
        }
        let before = is_ordinary.iter().filter(|ordinary| **ordinary).count();
        let after = layout.tasks.len() - special_tasks;
        let bytes = loads.iter().map(|load| load.left.bytes + load.right.bytes).sum();
        let merging = coalesce::decision(self.subject, before, after, bytes, target);
        if after < before {
            layout.decisions.push(merging);
        } else if before > 1 {
            layout.declined.push(merging.declined(coalesce::objection(self.options)));
        }
        layout
    }

    /// A partition's share of `target`, by its load or by its table, whichever fills a task sooner.
    fn weight(&self, load: &Load, target: usize) -> usize {
        let need = hash_table_need(side_of(load, self.hashed)) as f64;
        let by_memory = self.task_limit.map_or(0.0, |limit| need / limit as f64 * target as f64);
        load.bytes().max(by_memory.ceil() as usize)
    }

    /// Gives the partition tasks of its own if it is skewed or too large.
    fn set_apart(
        &self,
        partition: usize,
        load: &Load,
        split_to: Option<usize>,
        layout: &mut Layout,
    ) -> bool {
        let mut add = |kind, pieces: Pieces| {
            let cut = |pieces| ReadSpec::cut(partition..partition + 1, pieces);
            let pairs = cut(pieces.left).cartesian_product(cut(pieces.right));
            layout.tasks.extend(pairs.map(|(left, right)| JoinTask { kind, left, right }));
        };
        let decision = |kind, what: &str| {
            Decision::new(kind, format!("{what} {partition} of {}", self.subject))
                .bytes("left", load.left.bytes)
                .bytes("right", load.right.bytes)
        };
        let limit = self.task_limit.unwrap_or(usize::MAX);
        let Fit::Hashing(mut hashed) = fit(load, self.hashed, limit) else {
            let left = pieces_to_fit(load.left, limit);
            if self.spec.kind == JoinType::Full {
                add(TaskKind::LeftRowsOfFull, Pieces { left, right: 1 });
                add(
                    TaskKind::UnmatchedRightOfFull,
                    Pieces { left: 1, right: pieces_to_fit(load.right, limit) },
                );
            } else {
                add(TaskKind::Join(JoinSide::Left), Pieces { left, right: 1 });
            }
            layout.decisions.push(
                decision(DecisionKind::OutOfCore, "indivisible partition").count("pieces", left),
            );
            return true;
        };
        let pieces = split_to.and_then(|size| skew_split::cut(self.spec, load, size));
        if let Some(pieces) = pieces {
            // The side that is large overall may be the small one here.
            let need = |side| {
                let count = if side == JoinSide::Left { pieces.left } else { pieces.right };
                hash_table_need(side_of(load, side)) / count
            };
            if need(hashed) > 2 * need(hashed.negate()) {
                hashed = hashed.negate();
            }
            layout.decisions.push(
                decision(DecisionKind::SkewSplit, "partition")
                    .bytes("est_output", load.output_bytes)
                    .count("left_pieces", pieces.left)
                    .count("right_pieces", pieces.right),
            );
        } else if hashed == self.hashed {
            return false;
        }
        add(TaskKind::Join(hashed), pieces.unwrap_or(Pieces { left: 1, right: 1 }));
        true
    }
}
