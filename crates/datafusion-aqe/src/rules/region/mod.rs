//! Plans one region of joins, a move at a time.
//!
//! First the inputs that are small or selective run, and their keys filter the rest. Then the
//! order is chosen. Each side that it would hash runs as a stage, and the order is chosen again
//! from the result. What is left streams through the finished tables.
//!
//! A stage holds exactly the rows of the subplan that it stands for.
//!
//! ```text
//! (a x b) x c   =>   stage 1 = c;   stage 2 = b, filtered by 1;   (a, filtered by 2) x 2 x 1
//! ```

mod assemble;
mod filters;
mod input;
mod keys;
mod lookahead;
mod nearest;
mod order;
mod searched;

use futures::stream::FuturesUnordered;

use super::costs::cost_to_hash;
use super::empty;
use super::join::broadcast::{self, is_dense};
use super::join::is_roomy_for;
use super::reader::{Reader, Use};
use super::reorder::{Flattened, JoinGraph, RelationSet, Tree, TreeJoin, flatten};
use crate::stage::tasks::{side_by_side, spawn};
use input::JoinInput;
use keys::MissingKeys;
use lookahead::{Candidate, Choice};
use order::WrittenOrder;

use crate::rules::prelude::*;

/// Hashed inputs run together if they cost at most this many times the cheapest.
const ROUND_COST_RATIO: f64 = 3.0;
/// A hashed input that costs less than this never waits for a later round.
const CHEAP_TO_HASH: usize = 1_000_000;

struct Region {
    context: Arc<PlanningContext>,
    graph: JoinGraph,
    demand: Demand,
    /// See [`Reader::uses`].
    uses: Option<Vec<Use>>,
    /// Together they cover every relation once.
    inputs: Vec<JoinInput>,
    written: WrittenOrder,
    missing_keys: Vec<MissingKeys>,
}

/// What to do next.
enum Move {
    GatherKeys,
    /// A finished input that has been given a filter.
    StoreAgain(usize),
    Sample(Vec<RelationSet>),
    Run(Vec<RelationSet>),
    /// Several inputs, whose join will be hashed.
    RunJoin(Arc<Tree>),
    /// All that is hashed has run.
    Stream(Arc<Tree>),
}

pub(super) struct Joins {
    flattened: Result<Flattened>,
    reader: Reader,
}

#[async_trait]
impl Rule for Joins {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        Some(Self { flattened: flatten(node).transpose()?, reader: site.reader.clone() })
    }

    fn may_gain(node: &Plan, _: &Site) -> bool {
        JoinNode::of(node).is_some()
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        // It would pin the stages that the inputs read.
        drop(node);
        let region = Region::new(Arc::clone(context), self.flattened?, self.reader);
        // As a task, so that nested regions do not add up on the stack.
        Ok(Outcome::unreported(spawn(Box::pin(region.plan())).await?).settled())
    }
}

impl Region {
    fn new(context: Arc<PlanningContext>, flattened: Flattened, reader: Reader) -> Self {
        let Flattened { graph, inputs } = flattened;
        let inputs = inputs.into_iter().enumerate();
        let inputs =
            inputs.map(|(n, it)| JoinInput::new(&context, n, it.plan, it.columns)).collect_vec();
        Self {
            written: WrittenOrder::of(&inputs),
            demand: reader.demand,
            uses: reader.uses,
            missing_keys: Vec::new(),
            context,
            graph,
            inputs,
        }
    }

    async fn plan(mut self) -> Result<Plan> {
        self.measure_searches().await?;
        loop {
            if let Some(input) = self.inputs.iter().find(|input| self.empties_all(input)) {
                let rewrite = empty::decision(format!("joins with {}", input.label));
                self.context.decide(rewrite.count("inputs_dropped", self.inputs.len() - 1));
                return Ok(empty::nothing(self.graph.schema));
            }
            match self.choose_move()? {
                Move::Stream(tree) => return self.into_plan(&tree).await,
                Move::GatherKeys => self.gather_missing_keys().await?,
                Move::StoreAgain(input) => {
                    let input = &mut self.inputs[input].subplan;
                    *input = input.take().store(&self.context).await?;
                }
                Move::Sample(sets) => {
                    let inputs = self.take(&sets).into_iter();
                    let sampled =
                        side_by_side(inputs.map(|it| it.sample(Arc::clone(&self.context))));
                    self.put_back(sampled.await?);
                }
                Move::Run(sets) => self.run_inputs(&sets).await?,
                Move::RunJoin(tree) => self.run_join(&tree).await?,
            }
        }
    }

    /// A choice that was made without some key set does not count.
    fn choose_move(&mut self) -> Result<Move> {
        let mut chosen = self.filter_a_finished_input()?.map(Move::StoreAgain);
        for choose in [Self::look_ahead, Self::follow_best_order] {
            if chosen.is_none() && self.missing_keys.is_empty() {
                chosen = choose(self);
            }
        }
        match self.missing_keys.is_empty() {
            true => chosen.ok_or_else(|| internal_datafusion_err!("found no order for the joins")),
            false => Ok(Move::GatherKeys),
        }
    }

    fn empties_all(&self, input: &JoinInput) -> bool {
        input.subplan.is_empty() && self.graph.is_required(input.set)
    }

    /// What to run or sample before the order is chosen.
    fn look_ahead(&mut self) -> Option<Move> {
        let pending = self.inputs.iter().positions(|input| !input.is_finished()).collect_vec();
        if pending.len() < 2 {
            return None;
        }
        let mut candidates = Vec::new();
        for &index in &pending {
            let estimate = self.filtered_estimate(index);
            let input = &self.inputs[index];
            let can_sample = self.context.capabilities.streams && input.can_sample();
            let own = &input.subplan.estimate;
            let most_rows =
                own.unfiltered_rows * (estimate.rows / own.rows.max(f64::MIN_POSITIVE)).min(1.0);
            let is_linked = |other: usize| {
                other != index && !self.graph.links(self.inputs[other].set, input.set).is_empty()
            };
            let linked = pending.iter().copied().positions(is_linked).collect();
            candidates.push(Candidate {
                most_rows,
                linked,
                can_run: input.can_run(&self.context, &estimate),
                can_sample,
                estimate,
            });
        }
        let sets = |chosen: Vec<usize>| {
            chosen.into_iter().map(|at| self.inputs[pending[at]].set).collect_vec()
        };
        match lookahead::choose(&candidates, self.demand, self.context.options.scale) {
            Choice::Run(chosen) => Some(Move::Run(sets(chosen))),
            Choice::Sample(chosen) => Some(Move::Sample(sets(chosen))),
            Choice::ChooseOrder => None,
        }
    }

    /// Chooses the order, and the next of the sides that it hashes.
    fn follow_best_order(&mut self) -> Option<Move> {
        let tree = self.best_tree()?;
        let mut joins = Vec::new();
        collect_joins(&tree, &mut joins);
        let mut single = Vec::new();
        for index in 0..self.inputs.len() {
            let set = self.inputs[index].set;
            let join = joins.iter().find(|join| join.hashed_tree().set == set);
            if let Some(join) = join.filter(|_| !self.inputs[index].is_finished()) {
                let estimate = self.filtered_estimate(index);
                if self.inputs[index].can_run(&self.context, &estimate)
                    && !self.is_settled(join, index, &estimate)
                {
                    single.push((set, cost_to_hash(&estimate)));
                }
            }
        }
        // What the cheap ones show may change the order, so that a costly one streams after all.
        let cheapest = single.iter().map(|(_, cost)| *cost).fold(f64::MAX, f64::min);
        let limit =
            (ROUND_COST_RATIO * cheapest).max(self.context.options.scale.of(CHEAP_TO_HASH) as f64);
        let single =
            single.into_iter().filter(|(_, cost)| *cost <= limit).map(|(set, _)| set).collect_vec();
        Some(match joins.iter().map(|join| join.hashed_tree()).find(|tree| tree.join.is_some()) {
            _ if !single.is_empty() => Move::Run(single),
            Some(joined) => Move::RunJoin(Arc::clone(joined)),
            None => Move::Stream(tree),
        })
    }

    /// Whether running a hashed input could change nothing: its size is known, its keys would filter
    /// no other input, and its table will be built in partitions, which can take rows as they stream.
    fn is_settled(&self, join: &TreeJoin, index: usize, estimate: &Estimate) -> bool {
        let (context, input) = (&self.context, &self.inputs[index]);
        let keys = self.graph.key_columns(input.set);
        let has_dense_keys = keys
            .iter()
            .filter_map(|&key| input.column(key)?.range.clone())
            .any(|range| is_dense(estimate.rows, &range, context.config()));
        let probe = join.streamed_tree().as_estimate();
        let sides = broadcast::Sides {
            build: estimate,
            probe: &probe,
            has_dense_keys,
            is_shuffle_stored: false,
        };
        let mut others =
            self.inputs.iter().filter(|other| other.set != input.set && !other.is_finished());
        context.capabilities.streams
            && estimate.certainty == Certainty::Informed
            && is_roomy_for(context, estimate)
            && broadcast::check(&sides, &context.options, context.machine).is_err()
            && !others.any(|other| self.could_filter(input, other))
    }

    fn take(&mut self, sets: &[RelationSet]) -> Vec<JoinInput> {
        self.inputs.extract_if(.., |input| sets.contains(&input.set)).collect()
    }

    /// Keeps the inputs in written order, so that decisions do not depend on which ended first.
    fn put_back(&mut self, inputs: impl IntoIterator<Item = JoinInput>) {
        self.inputs.extend(inputs);
        self.inputs.sort_by_key(|input| input.set.first());
    }

    /// Runs the inputs side by side. If one turns out to empty the region, the rest are cancelled.
    async fn run_inputs(&mut self, sets: &[RelationSet]) -> Result<()> {
        self.apply_filters(|set| sets.contains(&set))?;
        let share = self.context.lookahead_budget / sets.len().max(1);
        let runs =
            self.take(sets).into_iter().map(|it| spawn(it.run(Arc::clone(&self.context), share)));
        let mut running: FuturesUnordered<_> = runs.collect();
        while let Some(input) = running.try_next().await? {
            let is_last = self.empties_all(&input);
            self.put_back([input]);
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// Runs a join of several inputs, which becomes one. If it explodes, it is paused and may stream.
    async fn run_join(&mut self, tree: &Tree) -> Result<()> {
        let joined = self.assemble(tree, Demand::AllRows).await?;
        let joined = joined.run(Arc::clone(&self.context), self.context.lookahead_budget).await?;
        self.put_back([joined]);
        Ok(())
    }
}

/// Each join after those inside it.
fn collect_joins<'t>(tree: &'t Tree, found: &mut Vec<&'t TreeJoin>) {
    if let Some(join) = &tree.join {
        collect_joins(&join.left, found);
        collect_joins(&join.right, found);
        found.push(join);
    }
}
