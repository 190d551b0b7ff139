//! The loop for one region of joins.
//!
//! First the inputs that are small or selective run, and their keys filter the rest. Then the
//! order is chosen. Each side that it would hash runs as a stage, and the order is chosen again
//! from the result. What is left streams through the finished tables.

mod assemble;
mod filters;
mod order;
mod piece;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use futures::TryStreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use itertools::Itertools;

use super::query::Query;
use crate::plan::Plan;
use crate::rules::lookahead::{self, Candidate, Step};
use crate::rules::reorder::{ColumnId, Flattened, JoinGraph, RelationSet, Tree};
use crate::rules::{Demand, empty};
use crate::stage::StageRunner;
use order::WrittenOrder;
use piece::Piece;

struct Region {
    query: Arc<Query>,
    graph: JoinGraph,
    demand: Demand,
    /// What an aggregate or window above it partitions its rows by.
    grouped_by: Vec<ColumnId>,
    /// Together they cover every relation once.
    pieces: Vec<Piece>,
    /// Least row counts of joins that were abandoned as they exploded.
    observed: HashMap<RelationSet, f64>,
    written: WrittenOrder,
}

pub(super) async fn resolve(
    query: Arc<Query>,
    flattened: Flattened,
    demand: Demand,
    grouped_by: Vec<usize>,
) -> Result<Plan> {
    let Flattened { graph, inputs } = flattened;
    let pieces = inputs
        .into_iter()
        .enumerate()
        .map(|(n, input)| Piece::new(n, input.plan, input.columns))
        .collect_vec();
    let written = WrittenOrder::of(&pieces);
    let grouped_by = grouped_by.iter().filter_map(|&at| graph.output.get(at).copied()).collect();
    let mut region =
        Region { query, graph, demand, grouped_by, pieces, observed: HashMap::new(), written };
    loop {
        if let Some(piece) = region.pieces.iter().find(|piece| region.empties_all(piece)) {
            let cancelled = region.pieces.len() - 1;
            region.query.decide(
                empty::decision(format!("joins with {}", piece.label))
                    .count("inputs_dropped", cancelled),
            );
            return Ok(empty::nothing(region.graph.schema));
        }
        if region.filter_finished_pieces().await? || region.look_ahead().await? {
            continue;
        }
        let Some(tree) = region.best_tree().await? else {
            return internal_err!("found no order for the joins");
        };
        if !region.run_hashed_sides(&tree).await? {
            return region.into_plan(&tree).await;
        }
    }
}

impl Region {
    fn empties_all(&self, piece: &Piece) -> bool {
        piece.input.is_empty() && self.graph.is_required(piece.set)
    }

    /// Runs or samples what the look-ahead rule asks for. False if it asks for nothing.
    async fn look_ahead(&mut self) -> Result<bool> {
        let pending = self.pieces.iter().positions(|piece| !piece.is_finished()).collect_vec();
        if pending.len() < 2 {
            return Ok(false);
        }
        let mut candidates = Vec::new();
        for &index in &pending {
            let estimate = self.filtered_estimate(index).await?;
            let piece = &self.pieces[index];
            let can_sample = !self.query.options.is_staged() && piece.can_sample();
            let own = &piece.input.estimate;
            let most_rows =
                own.unfiltered_rows * (estimate.rows / own.rows.max(f64::MIN_POSITIVE)).min(1.0);
            let mut others = pending
                .iter()
                .filter(|&&other| other != index)
                .map(|&other| self.pieces[other].set);
            let is_linked = others.any(|other| !self.graph.links(other, piece.set).is_empty());
            candidates.push(Candidate {
                most_rows,
                is_linked,
                can_run: piece.can_run(&self.query, &estimate),
                can_sample,
                estimate,
            });
        }
        let sets = |chosen: Vec<usize>| {
            chosen.into_iter().map(|at| self.pieces[pending[at]].set).collect_vec()
        };
        match lookahead::next_step(&candidates, self.demand, self.query.options.scale) {
            Step::Run(chosen) => self.run_pieces(&sets(chosen)).await?,
            Step::Sample(chosen) => {
                let chosen = sets(chosen);
                let chosen = self.pieces.iter_mut().filter(|piece| chosen.contains(&piece.set));
                join_all(chosen.map(|piece| piece.sample(&self.query))).await;
            }
            Step::ChooseOrder => return Ok(false),
        }
        Ok(true)
    }

    /// Runs the pieces side by side. If one turns out to empty the region, the rest are cancelled.
    async fn run_pieces(&mut self, sets: &[RelationSet]) -> Result<()> {
        self.apply_filters(|set| sets.contains(&set)).await?;
        let share = self.query.lookahead_budget / sets.len().max(1);
        let chosen = self.pieces.extract_if(.., |piece| sets.contains(&piece.set));
        let mut running: FuturesUnordered<_> = chosen
            .map(|piece| StageRunner::spawn(piece.run(Arc::clone(&self.query), share)))
            .collect();
        while let Some(piece) = running.try_next().await? {
            let is_last = self.empties_all(&piece);
            self.add(piece);
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// Keeps the pieces in written order, so that decisions do not depend on which ended first.
    fn add(&mut self, piece: Piece) {
        let position = self.pieces.partition_point(|other| other.set.first() < piece.set.first());
        self.pieces.insert(position, piece);
    }

    /// Runs the next of the sides that `tree` hashes. False if none is left to run.
    async fn run_hashed_sides(&mut self, tree: &Arc<Tree>) -> Result<bool> {
        let mut hashed = Vec::new();
        collect_hashed(tree, &mut hashed);
        let mut single = Vec::new();
        for index in 0..self.pieces.len() {
            let piece = &self.pieces[index];
            if !piece.is_finished() && hashed.iter().any(|tree| tree.set == piece.set) {
                let estimate = self.filtered_estimate(index).await?;
                single.extend(
                    Some(&self.pieces[index])
                        .filter(|p| p.can_run(&self.query, &estimate))
                        .map(|p| p.set),
                );
            }
        }
        if !single.is_empty() {
            self.run_pieces(&single).await?;
            return Ok(true);
        }
        match hashed.into_iter().find(|tree| tree.join.is_some()) {
            Some(joined) => self.run_subtree(joined).await.map(|()| true),
            None => Ok(false),
        }
    }

    /// Runs a join of several pieces, which becomes one. If it explodes and costs little to start
    /// again, it is abandoned, and the order is chosen anew in the light of that.
    async fn run_subtree(&mut self, tree: &Tree) -> Result<()> {
        let inside = |piece: &&Piece| tree.set.contains(piece.set);
        let may_abandon = self.query.objection_to_reordering().is_none()
            && self.query.join_memory.is_none()
            && !self.observed.contains_key(&tree.set)
            && self.pieces.iter().filter(inside).all(Piece::is_finished)
            && self.pieces.iter().filter(inside).count() + 1 < self.pieces.len();
        let kept = self
            .pieces
            .iter()
            .filter(|piece| may_abandon && inside(piece))
            .map(Piece::finished_copy)
            .collect_vec();
        let joins_before = self.written.joins_run();

        let joined = self.assemble(tree, Demand::AllRows).await?;
        let joined = joined.run(Arc::clone(&self.query), self.query.lookahead_budget).await?;
        if joined.is_finished() || !may_abandon {
            self.add(joined);
        } else {
            self.observed.insert(tree.set, 4.0 * joined.input.estimate.rows);
            self.written.forget_after(joins_before);
            kept.into_iter().for_each(|piece| self.add(piece));
        }
        Ok(())
    }
}

/// The subtrees that are hashed, each after those inside it.
fn collect_hashed<'t>(tree: &'t Arc<Tree>, found: &mut Vec<&'t Arc<Tree>>) {
    if let Some(join) = &tree.join {
        collect_hashed(&join.left, found);
        collect_hashed(&join.right, found);
        found.push(join.hashed_tree());
    }
}
