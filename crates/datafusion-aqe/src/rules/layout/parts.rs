//! Builds the plans for a layout's tasks, and shuffles again the partitions that are too large.

use super::{KeyedOperator, Layout, Load, Task, partitions_for};
use crate::rules::fragment::optimize;
use crate::rules::prelude::*;

const MAX_DIVISIONS: u64 = 4;

struct Division {
    /// A plan for each method, and its number of tasks.
    raw: Vec<(Plan, usize)>,
    /// The reads of each partition that is to be shuffled again, and the memory that it needs.
    too_large: Vec<(Vec<Subplan>, usize)>,
}

impl<Operator: KeyedOperator> Layout<Operator> {
    /// Optimized plans that together give the operator's rows. `inputs` were shuffled with `seed`.
    pub(in crate::rules) async fn parts(
        &self,
        inputs: Vec<Subplan>,
        seed: u64,
    ) -> Result<Vec<Plan>> {
        let Division { raw, too_large } = self.divide(inputs, seed)?;
        let mut parts = Vec::new();
        for (plan, tasks) in raw {
            parts.push(optimize(&self.context, plan, tasks).await?);
        }
        for (reads, need) in too_large {
            let (partitions, mut inputs) =
                (partitions_for(need, self.task_limit.unwrap_or(usize::MAX)), Vec::new());
            for (number, read) in reads.into_iter().enumerate() {
                let shuffle = self.operator.shuffle(number, &read.schema(), partitions, seed + 1);
                inputs.push(read.store_anew(&self.context, Some(shuffle)).await?);
            }
            parts.extend(Box::pin(self.parts(inputs, seed + 1)).await?);
        }
        Ok(parts)
    }

    /// It takes `inputs`, so that each partition is freed once its own reader is done.
    fn divide(&self, inputs: Vec<Subplan>, seed: u64) -> Result<Division> {
        let stages: Option<Vec<&Stage>> =
            inputs.iter().map(|input| Some(&**input.stage()?)).collect();
        let stages = stages.ok_or_else(|| internal_datafusion_err!("a shuffle did not finish"))?;
        let loads = self.operator.loads(&stages);
        let total_rows = stages.iter().map(|stage| stage.size().rows).sum();
        let divided =
            loads.iter().positions(|load| self.should_divide(load, total_rows, seed)).collect_vec();
        let mut tasks = self.tasks(&loads, &divided);
        tasks.sort_by_key(|task| task.method);
        let by_method = tasks.chunk_by(|a, b| a.method == b.method);
        let raw = by_method.map(|tasks| Ok((self.part(tasks, &inputs, &stages)?, tasks.len())));
        let too_large = divided.into_iter().map(|partition| {
            let load = &loads[partition];
            let reads =
                inputs.iter().zip(&stages).zip(&load.inputs).map(|((input, stage), size)| {
                    let estimate = input.estimate.clone().measured(size.rows, size.bytes);
                    let read =
                        StageReadExec::part(stage, partition..partition + 1, estimate.clone());
                    Subplan::planned(read.into_plan(), estimate)
                });
            (reads.collect(), self.operator.least_memory_for(load))
        });
        Ok(Division { raw: raw.collect::<Result<_>>()?, too_large: too_large.collect() })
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
        self.operator.plan(tasks[0].method, reads.collect())
    }

    /// A partition that kept nearly all the rows through a second hash is one key.
    fn should_divide(&self, load: &Load, total_rows: usize, divisions: u64) -> bool {
        let is_one_key = divisions > 0 && load.read().rows * 10 > total_rows * 9;
        let is_too_large =
            self.task_limit.is_some_and(|limit| self.operator.least_memory_for(load) > limit);
        is_too_large && !is_one_key && divisions < MAX_DIVISIONS
    }
}
