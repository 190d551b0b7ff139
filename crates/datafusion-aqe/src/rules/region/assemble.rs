//! Builds the plan for a chosen tree of joins.

use datafusion::physical_plan::joins::utils::ColumnIndex;

use super::{JoinInput, Region};
use crate::compat::filter_by_name::filter_in_place;
use crate::compat::merge_join_keys::can_merge;
use crate::compat::short_circuit::with_sure_short_circuits;
use crate::plan::join::JoinKey;
use crate::rules::empty;
use crate::rules::join::Join;
use crate::rules::prelude::*;
use crate::rules::reorder::{ColumnId, JoinStep, Tree, over_columns};

impl Region {
    /// The region's output, in its written columns.
    pub(super) async fn into_plan(mut self, tree: &Tree) -> Result<Plan> {
        let joined = self.assemble(tree, self.demand).await?;
        let Self { context, graph, written, .. } = self;
        written.report(&context, &graph, &joined.label);
        if joined.subplan.is_empty() {
            return Ok(empty::nothing(graph.schema));
        }
        let columns: Vec<_> =
            graph.output.iter().map(|&id| position(&joined.columns, id)).try_collect()?;
        pick(joined.subplan.into_plan(), &columns, &graph.schema)
    }

    /// Takes the inputs of `tree` out of the region, and gives their join as one input.
    pub(super) async fn assemble(&mut self, tree: &Tree, demand: Demand) -> Result<JoinInput> {
        // A filter gathers a whole batch of survivors before it passes any on, which a LIMIT waits for.
        let mut streamed = tree;
        while let Some(join) = &streamed.join {
            streamed = join.streamed_tree();
        }
        let stops_early = |set| demand == Demand::FirstRows && set == streamed.set;
        self.apply_filters(|set| tree.set.contains(set) && !stops_early(set))?;
        // DataFusion gives a scan the bounds of only the join just above it.
        if stops_early(streamed.set) && self.inputs.len() > 2 {
            self.apply_bounds(streamed.set)?;
        }
        self.subtree(tree, demand).await
    }

    async fn subtree(&mut self, tree: &Tree, demand: Demand) -> Result<JoinInput> {
        let Some(join) = &tree.join else {
            let index = self.inputs.iter().position(|input| input.set == tree.set);
            let index = index.ok_or_else(|| internal_datafusion_err!("a join input is missing"))?;
            return self.inputs.remove(index).resolve(&self.context, demand).await;
        };
        let demand_on = |side| if side == join.hashed { Demand::AllRows } else { demand };
        let left = Box::pin(self.subtree(&join.left, demand_on(JoinSide::Left))).await?;
        let right = Box::pin(self.subtree(&join.right, demand_on(JoinSide::Right))).await?;
        self.join(tree, join.hashed, left, right, demand).await
    }

    /// Boxed here, so that it takes no room in each level of [`Self::subtree`].
    fn join<'a>(
        &'a mut self,
        tree: &'a Tree,
        hashed: JoinSide,
        left: JoinInput,
        right: JoinInput,
        demand: Demand,
    ) -> BoxFuture<'a, Result<JoinInput>> {
        Box::pin(self.decide_join(tree, hashed, left, right, demand))
    }

    async fn decide_join(
        &mut self,
        tree: &Tree,
        hashed: JoinSide,
        left: JoinInput,
        right: JoinInput,
        demand: Demand,
    ) -> Result<JoinInput> {
        self.written.record(&left, &right);
        let step = self.graph.step(left.set, right.set)?;
        let nearest = self.nearest(&step, &left, &right);
        let JoinStep { join: step, then } = step;
        let keys = step.keys.iter().map(|key| {
            Ok(JoinKey {
                left: position(&left.columns, key.left)?,
                right: position(&right.columns, key.right)?,
            })
        });
        let spec = JoinSpec {
            kind: step.kind,
            keys: keys.collect::<Result<_>>()?,
            filter: step.filter.map(|filter| join_filter(&filter, &left, &right)).transpose()?,
            null_equality: step.null_equality,
            null_aware: step.null_aware,
        };

        let mut columns = left.columns.clone();
        let mut estimate = joined_estimate(tree, &left.subplan.estimate, &right.subplan.estimate);
        if spec.emits_both_sides() {
            columns.extend(&right.columns);
            estimate.columns.extend(right.subplan.estimate.columns.iter().cloned());
        } else if let Some(mark) = step.mark {
            columns.push(mark);
            estimate.columns.push(ColumnEstimate::mark());
        }
        let label = format!("({} x {})", left.label, right.label);
        let live = self.graph.live_columns(tree.set);
        let tested = then.iter().flat_map(columns_of).map(ColumnId).collect_vec();
        let left_schema = left.subplan.schema();
        let key_types = spec.keys.iter().map(|key| left_schema.field(key.left).data_type().clone());
        let decided = Join {
            wanted: columns
                .iter()
                .positions(|id| live.contains(id) || tested.contains(id))
                .collect(),
            context: Arc::clone(&self.context),
            subject: spec.describe(&left_schema, &right.subplan.schema()),
            can_sort_merge: can_merge(&key_types.collect_vec()),
            spec,
            hashed,
            written_first: if step.written_first { JoinSide::Right } else { JoinSide::Left },
            output: estimate.clone(),
            demand,
            nearest,
            index_bytes_per_row: 0,
        };
        // The rest of each input, such as its key sets, is freed before the join asks for memory.
        let [left, right] = [left, right].map(|input| input.subplan);
        let joined = Subplan::planned(decided.plan(left, right).await?, estimate);
        self.filter_and_narrow(JoinInput::decided(tree.set, label, columns, joined), then)
    }

    /// Applies the conditions that a join completes, and drops the columns that nothing else reads.
    fn filter_and_narrow(&self, joined: JoinInput, then: Vec<Expr>) -> Result<JoinInput> {
        let JoinInput { set, label, columns, subplan: joined, .. } = joined;
        let (mut estimate, mut plan) = (joined.estimate.clone(), joined.into_plan());
        let live = self.graph.live_columns(set);
        let is_empty = empty::is_nothing(&plan);

        let schema = plan.schema();
        for predicate in then {
            let predicate = over_columns(&predicate, &columns, &schema)?;
            plan = if can_fail(&predicate, &schema) {
                filter_in_place(plan, predicate)?
            } else {
                filter(plan, predicate)?
            };
        }

        let kept = columns.iter().positions(|id| live.contains(id)).collect_vec();
        let named = kept.iter().map(|&at| {
            schema.field(at).clone().with_name(self.graph.columns.field(columns[at].0).name())
        });
        let named = Schema::new(named.collect_vec());
        plan = if is_empty { empty::nothing(Arc::new(named)) } else { pick(plan, &kept, &named)? };
        estimate.columns = kept.iter().map(|&at| estimate.columns[at].clone()).collect();
        let columns = kept.into_iter().map(|at| columns[at]).collect();
        Ok(JoinInput::decided(set, label, columns, Subplan::planned(plan, estimate)))
    }
}

/// Some columns of `plan`, named as in `schema`. With two projections over a join, DataFusion may
/// give the join only the first, and have it copy columns that the second drops.
fn pick(plan: Plan, columns: &[usize], schema: &Schema) -> Result<Plan> {
    let is_plain = |own: &&ProjectionExec| own.expr().iter().all(|p| as_column(&p.expr).is_some());
    match bare::<ProjectionExec>(&plan).filter(is_plain) {
        Some(own) => {
            let sources = columns.iter().map(|&at| Arc::clone(&own.expr()[at].expr));
            project_as(Arc::clone(own.input()), sources.collect(), schema)
        }
        None => {
            let own = plan.schema();
            project_as(plan, columns.iter().map(|&at| column(&own, at)).collect(), schema)
        }
    }
}

fn position(columns: &[ColumnId], id: ColumnId) -> Result<usize> {
    columns
        .iter()
        .position(|own| *own == id)
        .ok_or_else(|| internal_datafusion_err!("a join lost {id:?}"))
}

/// With the left side's columns only.
fn joined_estimate(tree: &Tree, left: &Estimate, right: &Estimate) -> Estimate {
    Estimate {
        rows: tree.rows,
        unfiltered_rows: left.unfiltered_rows.max(right.unfiltered_rows).max(tree.rows),
        work: left.work + right.work + tree.rows,
        certainty: left.certainty.min(right.certainty).min(Certainty::Guessed),
        columns: left.columns.clone(),
    }
}

/// DataFusion evaluates a join's filter on a batch of just the columns that it reads, left first.
pub(super) fn join_filter(
    predicate: &Expr,
    left: &JoinInput,
    right: &JoinInput,
) -> Result<JoinFilter> {
    let read = columns_of(predicate);
    let (mut ids, mut sources, mut fields) = (Vec::new(), Vec::new(), Vec::<Field>::new());
    for (side, input) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
        let schema = input.subplan.schema();
        for (index, id) in input.columns.iter().enumerate().filter(|(_, id)| read.contains(&id.0)) {
            ids.push(*id);
            sources.push(ColumnIndex { side, index });
            fields.push(schema.field(index).clone().with_nullable(true));
        }
    }
    let schema = Arc::new(Schema::new(fields));
    let expression = over_columns(predicate, &ids, &schema)?;
    Ok(JoinFilter::new(with_sure_short_circuits(&expression, &schema)?.data, sources, schema))
}
