//! Turns the measured partitions of a keyed operator's shuffles into tasks: merged where they are
//! small, split where they are skewed, and each within the memory that a task may take.
//!
//! The operator's inputs are shuffled alike, so a key's rows are in the same partition of each, and
//! any run of partitions can be computed alone. The operator itself says how one may be split.
//!
//! ```text
//! partitions   0  1  2   3 (skewed)    4 (too large)
//! tasks        [0..3]    [3a] [3b]     shuffled again with another seed, and laid out in turn
//! ```

pub(crate) mod coalesce;
mod parts;
pub(super) mod skew;

use crate::rules::prelude::*;
use crate::stage::{ReadSpec, Shuffle};

/// Tables of about this size are as fast as any, since more of them stays in cache.
const PREFERRED_TASK_BYTES: usize = 16 << 20;
const PARTITIONS: std::ops::RangeInclusive<usize> = 16..=256;

/// Partitions to write something in that needs `need` bytes whole, if a task may take `task_limit`.
pub(crate) fn partitions_for(need: usize, task_limit: usize) -> usize {
    let each = (task_limit / 2).clamp(1, PREFERRED_TASK_BYTES);
    need.div_ceil(each).clamp(*PARTITIONS.start(), *PARTITIONS.end())
}

/// What one partition reads from each input, and is expected to produce.
#[derive(Debug, Clone)]
pub(crate) struct Load {
    pub inputs: Vec<Size>,
    pub output_bytes: usize,
}

impl Load {
    fn read(&self) -> Size {
        self.inputs.iter().copied().sum()
    }

    pub fn bytes(&self) -> usize {
        self.read().bytes.saturating_add(self.output_bytes)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Task<Method> {
    pub method: Method,
    /// One for each input.
    pub reads: Vec<ReadSpec>,
}

/// An operator that needs all the rows of a key together: a join, an aggregate or a window.
pub(crate) trait KeyedOperator: Send + Sync + 'static {
    /// A way to compute a task, such as which side of a join to hash.
    type Method: Copy + Ord + Send + Sync;

    fn subject(&self) -> &Subject;

    fn usual_method(&self) -> Self::Method;

    fn shuffle(&self, input: usize, schema: &Schema, partitions: usize, seed: u64) -> Shuffle;

    fn loads(&self, inputs: &[&Stage]) -> Vec<Load>;

    /// By the usual method.
    fn memory_for(&self, load: &Load) -> usize;

    /// By the most frugal method that does not split it.
    fn least_memory_for(&self, load: &Load) -> usize;

    /// Whether a skewed partition is of any concern to it.
    fn heeds_skew(&self) -> bool {
        true
    }

    /// Whether splitting it into tasks of about `target` bytes would help.
    fn can_split(&self, load: &Load, target: usize) -> bool;

    /// Tasks for a partition that is to be split to `split_to` bytes, or that the usual method
    /// cannot compute in `memory`. None for any other.
    fn own_tasks(
        &self,
        partition: usize,
        load: &Load,
        split_to: Option<usize>,
        memory: usize,
    ) -> Vec<Task<Self::Method>>;

    /// A raw plan over one read of each input.
    fn plan(&self, method: Self::Method, reads: Vec<Plan>) -> Result<Plan>;
}

pub(crate) struct Layout<Operator> {
    pub context: std::sync::Arc<PlanningContext>,
    pub operator: Operator,
    /// Memory for one task, if there is a limit.
    pub task_limit: Option<usize>,
}

impl<Operator: KeyedOperator> Layout<Operator> {
    /// Tasks for every partition but those in `elsewhere`.
    fn tasks(&self, loads: &[Load], elsewhere: &[usize]) -> Vec<Task<Operator::Method>> {
        let (context, operator, options) = (&self.context, &self.operator, &self.context.options);
        let total = loads.iter().map(Load::bytes).sum();
        let target = coalesce::target_size(total, options, context.machine);
        let mut skewed = skew::skewed(loads, options);
        let can_split = |load: &Load| operator.can_split(load, target);
        if !operator.heeds_skew()
            || !skew::splits_any(context, operator.subject(), loads, can_split)
        {
            skewed.fill(false);
        }
        let even = loads.iter().zip(&skewed).filter(|(_, skewed)| !**skewed);
        let even = even.map(|(load, _)| load.bytes()).collect_vec();
        let piece_size = target.max(even.iter().sum::<usize>() / even.len().max(1));

        let memory = self.task_limit.unwrap_or(usize::MAX);
        let (mut tasks, mut ordinary) = (Vec::new(), Vec::new());
        for (partition, load) in loads.iter().enumerate().filter(|(p, _)| !elsewhere.contains(p)) {
            let split_to = skewed[partition].then_some(piece_size);
            let own = operator.own_tasks(partition, load, split_to, memory);
            ordinary.extend(own.is_empty().then_some(partition));
            tasks.extend(own);
        }
        let special_tasks = tasks.len();
        for run in ordinary.chunk_by(|before, after| before + 1 == *after) {
            let sizes = run.iter().map(|&p| self.weight(&loads[p], target)).collect_vec();
            let most = self.task_limit.map_or(usize::MAX, |_| target);
            for merged in coalesce::merge(&sizes, target, most, options) {
                let read = ReadSpec::whole(run[0] + merged.start..run[0] + merged.end);
                let reads = vec![read; loads[run[0]].inputs.len()];
                tasks.push(Task { method: operator.usual_method(), reads });
            }
        }
        let (before, after) = (ordinary.len(), tasks.len() - special_tasks);
        let merging = Decision::new(DecisionKind::Coalesce, operator.subject())
            .count("partitions_before", before)
            .count("partitions_after", after)
            .bytes("size", loads.iter().map(|load| load.read().bytes).sum())
            .bytes("target", target);
        if after < before {
            context.decide(merging);
        } else if before > 1 {
            context.decline(merging, coalesce::objection(options));
        }
        tasks
    }

    /// A partition's share of `target`, by its load or by its memory, whichever fills a task sooner.
    fn weight(&self, load: &Load, target: usize) -> usize {
        let need = self.operator.memory_for(load) as f64;
        let by_memory = self.task_limit.map_or(0.0, |limit| need / limit as f64 * target as f64);
        load.bytes().max(by_memory.ceil() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::made_up::context_with;

    /// An operator of one input that needs as much memory as it reads, and can be cut anywhere.
    struct Divisible(Subject);

    impl KeyedOperator for Divisible {
        type Method = ();

        fn subject(&self) -> &Subject {
            &self.0
        }

        fn usual_method(&self) {}

        fn shuffle(&self, _: usize, _: &Schema, _: usize, _: u64) -> Shuffle {
            unreachable!("the loads are made up")
        }

        fn loads(&self, _: &[&Stage]) -> Vec<Load> {
            unreachable!("the loads are made up")
        }

        fn memory_for(&self, load: &Load) -> usize {
            load.bytes()
        }

        fn least_memory_for(&self, load: &Load) -> usize {
            load.bytes()
        }

        fn can_split(&self, _: &Load, _: usize) -> bool {
            true
        }

        fn own_tasks(
            &self,
            at: usize,
            load: &Load,
            split_to: Option<usize>,
            _: usize,
        ) -> Vec<Task<()>> {
            let pieces = split_to.map_or(0, |size| load.bytes().div_ceil(size));
            ReadSpec::cut(at..at + 1, pieces)
                .map(|read| Task { method: (), reads: vec![read] })
                .collect()
        }

        fn plan(&self, (): (), _: Vec<Plan>) -> Result<Plan> {
            unreachable!("nothing is run")
        }
    }

    fn reads(megabytes: &[usize], task_limit: Option<usize>, elsewhere: &[usize]) -> String {
        let load = |mb: &usize| Load {
            inputs: vec![Size { rows: 1000, bytes: mb << 20 }],
            output_bytes: 0,
        };
        let layout = Layout {
            context: context_with(1, &Default::default(), |_, rows| rows as usize),
            operator: Divisible(String::new().into()),
            task_limit,
        };
        let tasks = layout.tasks(&megabytes.iter().map(load).collect_vec(), elsewhere);
        tasks.iter().map(|task| format!("{:?}", task.reads[0].partitions)).join(" ")
    }

    #[test]
    fn a_skewed_partition_is_split_and_its_neighbours_are_merged_round_it() {
        assert_eq!(reads(&[10, 10, 190, 10, 10], None, &[]), "2..3 2..3 2..3 0..2 3..5");
    }

    #[test]
    fn no_merging_passes_the_memory_of_a_task_or_a_partition_that_runs_elsewhere() {
        assert_eq!(reads(&[10; 6], None, &[]), "0..6");
        assert_eq!(reads(&[10; 6], Some(25 << 20), &[]), "0..2 2..4 4..6");
        assert_eq!(reads(&[10; 6], None, &[1]), "0..1 2..6");
    }
}
