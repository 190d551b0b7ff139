//! Builds the plans for a layout's tasks, and shuffles again the partitions that are too large.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use itertools::Itertools;

use super::{KeyedOperator, Layout, Load, Task, partitions_for};
use crate::operators::StageReadExec;
use crate::plan::Plan;
use crate::rules::step::{Planned, Then, in_turn};
use crate::rules::subplan::Subplan;
use crate::stage::Stage;

const MAX_DIVISIONS: u64 = 4;

impl<Operator: KeyedOperator> Layout<Operator> {
    /// Optimized plans that together give the operator's rows. `inputs` were shuffled with `seed`.
    pub(in crate::rules) fn parts(
        self: Arc<Self>,
        inputs: Vec<Subplan>,
        seed: u64,
    ) -> Planned<Vec<Plan>> {
        let stages: Option<Vec<&Stage>> =
            inputs.iter().map(|input| Some(&**input.stage()?)).collect();
        let stages = stages.ok_or_else(|| internal_datafusion_err!("a shuffle did not finish"))?;
        let loads = self.operator.loads(&stages);
        let total_rows = stages.iter().map(|stage| stage.size().rows).sum();
        let divided =
            loads.iter().positions(|load| self.should_divide(load, total_rows, seed)).collect_vec();
        let by_method = self.tasks(&loads, &divided).into_iter().sorted_by_key(|task| task.method);
        let parts: Vec<_> = by_method
            .collect_vec()
            .chunk_by(|a, b| a.method == b.method)
            .map(|tasks| self.part(tasks, &inputs, &stages))
            .try_collect()?;

        let divisions = divided.into_iter().map(|partition| {
            let load = &loads[partition];
            let reads =
                inputs.iter().zip(&stages).zip(&load.inputs).map(|((input, stage), size)| {
                    let estimate = input.estimate.clone().measured(size.rows, size.bytes);
                    let read =
                        StageReadExec::part(stage, partition..partition + 1, estimate.clone());
                    Subplan::planned(read.into_plan(), estimate)
                });
            let (layout, reads) = (Arc::clone(&self), reads.collect_vec());
            let need = self.operator.least_memory_for(load);
            move || layout.divide(reads, need, seed + 1)
        });
        in_turn(divisions).map_done(|more| parts.into_iter().chain(more.concat()).collect())
    }

    /// One plan with a partition for each of `tasks`, which share a method.
    fn part(
        &self,
        tasks: &[Task<Operator::Method>],
        inputs: &[Subplan],
        stages: &[&Stage],
    ) -> Result<Plan> {
        let reads = inputs.iter().zip(stages).enumerate().map(|(number, (input, stage))| {
            let specs = tasks.iter().map(|task| task.reads[number].clone()).collect_vec();
            let keys = self.operator.shuffle(number, &stage.schema, specs.len(), 0).keys;
            StageReadExec::laid_out(stage, &specs, keys, input.estimate.clone()).into_plan()
        });
        let plan = self.operator.plan(tasks[0].method, reads.collect())?;
        self.context.runnable(plan, tasks.len())
    }

    fn divide(self: Arc<Self>, reads: Vec<Subplan>, need: usize, seed: u64) -> Planned<Vec<Plan>> {
        let partitions = partitions_for(need, self.task_limit.unwrap_or(usize::MAX));
        let shuffles = reads.into_iter().enumerate().map(|(number, read)| {
            let shuffle = self.operator.shuffle(number, &read.schema(), partitions, seed);
            || read.store_anew(Some(shuffle))
        });
        in_turn(shuffles.collect_vec()).then(move |inputs| self.parts(inputs, seed))
    }

    /// A partition that kept nearly all the rows through a second hash is one key.
    fn should_divide(&self, load: &Load, total_rows: usize, divisions: u64) -> bool {
        let is_one_key = divisions > 0 && load.read().rows * 10 > total_rows * 9;
        let is_too_large =
            self.task_limit.is_some_and(|limit| self.operator.least_memory_for(load) > limit);
        is_too_large && !is_one_key && divisions < MAX_DIVISIONS
    }
}
