//! Gives the search for a join order its numbers, and reports the order that ran.

use super::{JoinInput, Region};
use crate::report::Figure;
use crate::rules::prelude::*;
use crate::rules::reorder::{ColumnId, JoinGraph, Operand, RelationSet, Search, Tree};

impl PlanningContext {
    pub(super) fn objection_to_reordering(&self) -> Option<Objection> {
        if !self.config().optimizer.join_reordering {
            return Some(Objection::turned_off("datafusion.optimizer.join_reordering"));
        }
        self.objection_to(DecisionKind::Reorder)
    }
}

impl Region {
    /// `None` while key sets are missing.
    pub(super) fn best_tree(&mut self) -> Option<Arc<Tree>> {
        let mut operands = Vec::new();
        for index in 0..self.inputs.len() {
            let estimate = self.filtered_estimate(index);
            let (set, is_finished) = (self.inputs[index].set, self.inputs[index].is_finished());
            let mut distinct = HashMap::new();
            for column in self.graph.key_columns(set) {
                // Two inputs have only one order, and their sizes choose its sides.
                let counted =
                    if self.inputs.len() > 2 { self.key_set(index, vec![column]) } else { None };
                let guessed = self.inputs[index]
                    .position(column)
                    .map(|at| self.guess_distinct(index, column, &estimate.columns[at]));
                distinct.extend(
                    counted.map(|set| set.distinct as f64).or(guessed).map(|count| (column, count)),
                );
            }
            let stops_early = self.demand == Demand::FirstRows && !is_finished;
            let avoidable_work = if stops_early { estimate.work } else { 0.0 };
            operands.push(Operand {
                set,
                rows: estimate.rows,
                row_width: estimate.row_width(),
                avoidable_work,
                is_finished,
                distinct,
            });
        }
        if !self.missing_keys.is_empty() {
            return None;
        }
        Search {
            graph: &self.graph,
            operands: &operands,
            may_reorder: self.context.objection_to_reordering().is_none(),
            may_swap: self.context.config().optimizer.join_reordering,
        }
        .best_tree()
    }

    /// A column that is joined with a smaller table's most likely takes no more values than that.
    fn guess_distinct(&self, index: usize, column: ColumnId, own: &ColumnEstimate) -> f64 {
        let input = &self.inputs[index];
        let size = |input: &JoinInput| input.subplan.estimate.unfiltered_rows;
        let smaller = self.inputs.iter().filter(|other| size(other) < size(input));
        let domains = smaller.flat_map(|other| {
            let links = self.graph.links(other.set, input.set);
            let links = links.into_iter().filter(|link| link.target == column);
            links.filter_map(|link| Some(own.values_if_it_refers_to(other.column(link.source)?)))
        });
        domains.fold(own.distinct, f64::min)
    }
}

/// The joins that have run, to be compared with the order that was written.
pub(super) struct WrittenOrder {
    run: Vec<RelationSet>,
    /// Each relation's name and row count, as it was when it was first joined.
    inputs: Vec<Option<Figure>>,
    tables: Vec<String>,
}

impl WrittenOrder {
    pub fn of(inputs: &[JoinInput]) -> Self {
        let tables = inputs.iter().map(|input| input.label.clone()).collect();
        Self { run: Vec::new(), inputs: vec![None; inputs.len()], tables }
    }

    pub fn record(&mut self, left: &JoinInput, right: &JoinInput) {
        self.run.push(left.set | right.set);
        for input in [left, right] {
            if let Some(relation) = input.set.only() {
                let prefix = if input.is_finished() { "" } else { "est_" };
                let name = format!("{prefix}input_{}_rows", relation + 1);
                let value = Quantity::Count(input.subplan.estimate.rows as u64);
                self.inputs[relation] = Some(Figure { name, value });
            }
        }
    }

    /// `order` describes how the joins ran.
    pub fn report(&self, context: &PlanningContext, graph: &JoinGraph, order: &str) {
        let subject = Subject::new(Role::Join, order.to_owned()).tables(&self.tables);
        let mut rewrite = Decision::new(DecisionKind::Reorder, subject);
        rewrite.figures.extend(self.inputs.iter().flatten().cloned());
        if self.run.iter().any(|set| !graph.written.contains(set)) {
            context.decide(rewrite);
        } else if self.run.len() > 1 {
            let cheapest = Objection::new("the written order is the cheapest found");
            context.decline(rewrite, context.objection_to_reordering().unwrap_or(cheapest));
        }
    }
}

before_and_after!(
    Reorder,
    "SELECT a.v FROM facts a JOIN facts b ON a.id = b.seq JOIN dims ON b.v = lo WHERE hi < 50"
);
