//! Builds the plan for a chosen tree of joins.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{JoinSide, Result, internal_datafusion_err};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::{Piece, Region};
use crate::exec::input::Input;
use crate::exec::join::Join;
use crate::plan::estimate::{Certainty, ColumnEstimate, Estimate};
use crate::plan::expr::{column, columns_of, substitute};
use crate::plan::fence::filter_in_place;
use crate::plan::join::{JoinKey, JoinSpec};
use crate::plan::{Expr, Plan, filter, project_as};
use crate::rules::reorder::{ColumnId, JoinStep, Tree, TreeJoin};
use crate::rules::safety::can_fail;
use crate::rules::short_circuit::with_sure_short_circuits;
use crate::rules::{Demand, empty};

impl Region {
    /// The region's output, in its written columns.
    pub(super) async fn into_plan(mut self, tree: &Tree) -> Result<Plan> {
        let whole = self.assemble(tree, self.demand).await?;
        self.written.report(&self.query, &self.graph, &whole.label);
        if whole.input.is_empty() {
            return Ok(empty::nothing(self.graph.schema));
        }
        let schema = whole.input.schema();
        let columns =
            self.graph.output.iter().map(|&id| Ok(column(&schema, position(&whole.columns, id)?)));
        let columns = columns.collect::<Result<_>>()?;
        project_as(whole.input.into_plan(), columns, &self.graph.schema)
    }

    /// Takes the pieces of `tree` out of the region, and gives their join as one piece.
    pub(super) async fn assemble(&mut self, tree: &Tree, demand: Demand) -> Result<Piece> {
        self.apply_filters(|set| tree.set.contains(set)).await?;
        self.subtree(tree, demand).await
    }

    fn subtree<'a>(&'a mut self, tree: &'a Tree, demand: Demand) -> BoxFuture<'a, Result<Piece>> {
        async move {
            let Some(join) = &tree.join else {
                let index = self.pieces.iter().position(|piece| piece.set == tree.set);
                let index =
                    index.ok_or_else(|| internal_datafusion_err!("a join input is missing"))?;
                return self.pieces.remove(index).resolve(&self.query, demand).await;
            };
            let demand_on = |side| if side == join.hashed { Demand::AllRows } else { demand };
            let left = self.subtree(&join.left, demand_on(JoinSide::Left)).await?;
            let right = self.subtree(&join.right, demand_on(JoinSide::Right)).await?;
            self.join(tree, join, left, right, demand).boxed().await
        }
        .boxed()
    }

    async fn join(
        &mut self,
        tree: &Tree,
        join: &TreeJoin,
        left: Piece,
        right: Piece,
        demand: Demand,
    ) -> Result<Piece> {
        self.written.record(&left, &right);
        let JoinStep { join: step, then } = self.graph.step(left.set, right.set);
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
        let mut estimate = joined_estimate(tree, &left.input.estimate, &right.input.estimate);
        if spec.emits_both_sides() {
            columns.extend(&right.columns);
            estimate.columns.extend(right.input.estimate.columns.iter().cloned());
        } else if let Some(mark) = step.mark {
            columns.push(mark);
            estimate.columns.push(ColumnEstimate::mark());
        }
        let label = format!("({} x {})", left.label, right.label);
        let live = self.graph.live_columns(tree.set);
        let tested = then.iter().flat_map(columns_of).map(ColumnId).collect_vec();
        let is_last = self.graph.written.last() == Some(&tree.set);
        let decided = Join {
            is_regrouped: is_last && self.graph.are_equal_to(&self.grouped_by, &step.keys),
            wanted: columns
                .iter()
                .positions(|id| live.contains(id) || tested.contains(id))
                .collect(),
            query: &self.query,
            subject: spec.describe(&left.input.schema(), &right.input.schema()),
            can_sort_merge: spec.can_sort_merge(&left.input.schema()),
            spec,
            hashed: join.hashed,
            written_first: if step.written_first { JoinSide::Right } else { JoinSide::Left },
            output: estimate.clone(),
            demand,
        };
        // The rest of each piece, such as its key sets, is freed before the join asks for memory.
        let [left, right] = [left, right].map(|piece| piece.input);
        let mut plan = decided.plan(left, right).await?;
        let is_empty = empty::is_nothing(&plan);

        let schema = plan.schema();
        let local = |id| Some(column(&schema, position(&columns, ColumnId(id)).ok()?));
        for predicate in then {
            let predicate = substitute(&predicate, local)?;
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
        plan = if is_empty {
            empty::nothing(Arc::new(named))
        } else {
            project_as(plan, kept.iter().map(|&at| column(&schema, at)).collect(), &named)?
        };
        estimate.columns = kept.iter().map(|&at| estimate.columns[at].clone()).collect();
        let columns = kept.into_iter().map(|at| columns[at]).collect();
        Ok(Piece::decided(tree.set, label, columns, Input::planned(plan, estimate)))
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
fn join_filter(predicate: &Expr, left: &Piece, right: &Piece) -> Result<JoinFilter> {
    let read = columns_of(predicate);
    let (mut ids, mut sources, mut fields) = (Vec::new(), Vec::new(), Vec::<Field>::new());
    for (side, piece) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
        let schema = piece.input.schema();
        for (index, id) in piece.columns.iter().enumerate().filter(|(_, id)| read.contains(&id.0)) {
            ids.push(*id);
            sources.push(ColumnIndex { side, index });
            fields.push(schema.field(index).clone().with_nullable(true));
        }
    }
    let expression = substitute(predicate, |id| {
        let at = position(&ids, ColumnId(id)).ok()?;
        Some(Arc::new(Column::new(fields[at].name(), at)))
    })?;
    let schema = Arc::new(Schema::new(fields));
    Ok(JoinFilter::new(with_sure_short_circuits(&expression, &schema)?.data, sources, schema))
}
