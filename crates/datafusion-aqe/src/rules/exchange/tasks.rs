//! An aggregate, or windows that share their partitions, as an operator that the layout can divide.

use datafusion::common::resources_err;
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::windows::WindowAggExec;

use crate::byte_size::ByteSize;
use crate::operators::StreamExec;
use crate::plan::expr::{column_names, key_names};
use crate::plan::window::unpartitioned;
use crate::rules::empty;
use crate::rules::layout::{KeyedOperator, Load, Task};
use crate::rules::prelude::*;
use crate::stage::{ReadSpec, Shuffle};

/// The keys that an aggregate or window needs its input partitioned by.
pub(in crate::rules) fn exchange_keys(plan: &Plan) -> Option<Vec<Expr>> {
    let is_ours = plan.downcast_ref::<StreamExec>().is_some_and(|own| !own.operator.is_filter());
    if !is_ours && as_final_aggregate(plan).is_none() && window_exprs(plan).is_none() {
        return None;
    }
    required_keys(plan)
}

fn required_keys(plan: &Plan) -> Option<Vec<Expr>> {
    match plan.input_distribution_requirements().into_per_child().pop()? {
        Distribution::KeyPartitioned(keys) if !keys.is_empty() => Some(keys),
        _ => None,
    }
}

/// What it holds for each byte that it reads: a table that doubles, or rows and their sorted copy.
pub(super) fn overhead_of(plan: &Plan) -> usize {
    if as_final_aggregate(plan).is_some() { 4 } else { 2 }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Method {
    /// A partition of this many bytes, which a frame needs whole, is larger than the pool.
    Refuse(usize),
    /// The pieces of a hot partition are sorted side by side, and merged into one window.
    MergePieces,
    Whole,
}

pub(super) struct GroupTasks {
    context: Arc<PlanningContext>,
    /// Over an empty input, so that the real one's stages are freed as they are read.
    operator: Plan,
    /// Over that input.
    pub keys: Vec<Expr>,
    pub subject: Subject,
    pub overhead: usize,
}

impl GroupTasks {
    /// With its input, which lies beneath all the windows that have the same keys.
    pub fn of(context: &Arc<PlanningContext>, plan: &Plan) -> Result<Option<(Self, Plan)>> {
        let Some((mut keys, mut input)) = exchange_keys(plan).zip(only_child(plan)) else {
            return Ok(None);
        };
        let role = if window_exprs(plan).is_some() { Role::Window } else { Role::Aggregate };
        let subject = Subject::new(role, format!("{} by {}", plan.name(), key_names(&keys)))
            .columns(column_names(&keys));
        while let Some(lower) = window_exprs(plan).and_then(|_| same_partitions(input, &keys)) {
            (keys, input) = lower;
        }
        let operator = replace_below(plan, input, empty::nothing(input.schema()))?;
        let (context, overhead) = (Arc::clone(context), overhead_of(plan));
        Ok(Some((Self { context, operator, keys, subject, overhead }, Arc::clone(input))))
    }

    pub fn schema(&self) -> SchemaRef {
        self.operator.schema()
    }

    pub fn over(&self, input: Plan) -> Result<Plan> {
        let leaf = nodes(&self.operator).last().unwrap_or(&self.operator);
        replace_below(&self.operator, leaf, input)
    }

    pub fn shuffle_into(&self, partitions: usize, seed: u64) -> Shuffle {
        Shuffle { keys: self.keys.clone(), partitions, seed, profile: false, spreads_nulls: false }
    }

    pub fn can_merge_pieces(&self) -> bool {
        window_exprs(&self.operator).is_some() && self.context.tasks_per_pool() > 1
    }

    fn holds_partitions_whole(&self) -> bool {
        nodes(&self.operator).any(|node| node.is::<WindowAggExec>())
    }
}

/// The keys and input of the operator that `node` leads to, if that partitions by `keys` as well.
fn same_partitions<'a>(node: &'a Plan, keys: &[Expr]) -> Option<(Vec<Expr>, &'a Plan)> {
    let input = only_child(node)?;
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let source = |key: &Expr| {
            Some(column(&input.schema(), as_column(&projection.expr().get(as_column(key)?)?.expr)?))
        };
        return same_partitions(input, &keys.iter().map(source).collect::<Option<Vec<_>>>()?);
    }
    let is_filter = node.downcast_ref::<StreamExec>().is_some_and(|exec| exec.operator.is_filter());
    let own = required_keys(node).filter(|_| is_filter || window_exprs(node).is_some())?;
    (own == keys).then_some((own, input))
}

/// `top`, a chain of operators with one input each, with `new` in place of `old`.
fn replace_below(top: &Plan, old: &Plan, new: Plan) -> Result<Plan> {
    match only_child(top) {
        Some(child) if !Arc::ptr_eq(top, old) => with_child(top, replace_below(child, old, new)?),
        _ => Ok(new),
    }
}

impl KeyedOperator for GroupTasks {
    type Method = Method;

    fn subject(&self) -> &Subject {
        &self.subject
    }

    fn usual_method(&self) -> Method {
        Method::Whole
    }

    fn shuffle(&self, _: usize, _: &Schema, partitions: usize, seed: u64) -> Shuffle {
        self.shuffle_into(partitions, seed)
    }

    fn loads(&self, inputs: &[&Stage]) -> Vec<Load> {
        let sizes = inputs.iter().flat_map(|stage| stage.partition_sizes());
        sizes.map(|size| Load { inputs: vec![size], output_bytes: 0 }).collect()
    }

    fn memory_for(&self, load: &Load) -> usize {
        load.bytes().saturating_mul(self.overhead)
    }

    /// Somewhat more than its share costs a task less than a second shuffle would.
    fn least_memory_for(&self, load: &Load) -> usize {
        self.memory_for(load) / 2
    }

    fn heeds_skew(&self) -> bool {
        self.can_merge_pieces()
    }

    fn can_split(&self, _: &Load, _: usize) -> bool {
        true
    }

    fn own_tasks(
        &self,
        partition: usize,
        load: &Load,
        split_to: Option<usize>,
        memory: usize,
    ) -> Vec<Task<Method>> {
        let tasks = |method, pieces| {
            let reads = ReadSpec::cut(partition..partition + 1, pieces);
            reads.map(|read| Task { method, reads: vec![read] }).collect()
        };
        let exceeds_pool = self.context.machine.pool_size.is_some_and(|size| load.bytes() > size);
        if exceeds_pool && self.holds_partitions_whole() && self.context.can_spill {
            return tasks(Method::Refuse(load.bytes()), 1);
        }
        // What is left of a partition that was divided again is one key, with no others to stand out from.
        let is_hot = load.bytes() > memory.max(self.context.options.skew_threshold.bytes());
        let may_split = self.can_merge_pieces() && self.context.allows(DecisionKind::SkewSplit);
        if !may_split || split_to.is_none() && !is_hot {
            return Vec::new();
        }
        let pieces = self.context.tasks_per_pool();
        let rewrite = Decision::new(DecisionKind::SkewSplit, &self.subject);
        self.context.decide(rewrite.bytes("size", load.bytes()).count("tasks", pieces));
        tasks(Method::MergePieces, pieces)
    }

    fn plan(&self, method: Method, mut reads: Vec<Plan>) -> Result<Plan> {
        let plan = self.over(reads.pop().ok_or_else(|| internal_datafusion_err!("no input"))?)?;
        match method {
            Method::Whole => Ok(plan),
            Method::MergePieces => {
                Ok(plan.transform_up(|node| unpartitioned(node).map(Transformed::yes))?.data)
            }
            Method::Refuse(bytes) => resources_err!(
                "a partition of {} takes {}, more than the memory pool, and its frame or function \
                 needs all of it at once. Raise the memory limit, partition more finely, or use a \
                 frame that ends at CURRENT ROW",
                self.subject,
                ByteSize::new(bytes).rounded()
            ),
        }
    }
}
