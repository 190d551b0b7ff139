//! Runs subplans that are equal, or nearly so, once.
//!
//! DataFusion plans each use of a CTE or view apart, and pushes different filters and columns into
//! each. [`fuse`] finds one plan that yields the rows of several copies. Each copy is then wrapped
//! in a [`ReuseExec`], which keeps the copy too: a runtime filter may yet make it the cheaper way.

mod exec;
mod fuse;
mod fuse_aggregate;
mod fuse_scan;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

pub(crate) use exec::{ReuseExec, SharedPlan};
use fuse::{View, fuse};

use super::estimator::estimate;
use crate::AdaptiveOptions;
use crate::plan::expr::any_expression;
use crate::plan::join::JoinNode;
use crate::plan::source::{is_repeatable, label};
use crate::plan::{Plan, as_final_aggregate, as_plain_filter, map_children, nodes, window_exprs};
use crate::report::{Decision, DecisionKind, Objection};

/// Copies are compared in pairs, so only this many of one shape are looked at.
const MAX_COPIES: usize = 32;
/// Storing a row and reading it back, against the work of scanning one.
const COST_TO_SHARE_ROW: f64 = 1.5;

/// Tells nodes apart while the plan that holds them is alive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeId(usize);

impl NodeId {
    fn of(node: &Plan) -> Self {
        Self(Arc::as_ptr(node).cast::<()>() as usize)
    }
}

pub(crate) fn has_candidates(plan: &Plan, options: &AdaptiveOptions) -> bool {
    !plan_sharing(plan, options, &mut |_, _| {}).is_empty()
}

type Decline<'a> = dyn FnMut(Decision, Objection) + 'a;

/// `plan` with each copy that is worth sharing wrapped in a [`ReuseExec`].
pub(crate) fn mark_copies(
    plan: &Plan,
    options: &AdaptiveOptions,
    decline: &mut Decline,
) -> Result<Plan> {
    let mut markers = HashMap::new();
    for Cluster { plan: fused, copies } in plan_sharing(plan, options, decline) {
        let shared =
            Arc::new(SharedPlan::new(mark_copies(&fused, options, decline)?, copies.len()));
        for Copy { own, view } in copies {
            markers.insert(NodeId::of(&own), ReuseExec::new_plan(own, Arc::clone(&shared), view));
        }
    }
    if markers.is_empty() { Ok(Arc::clone(plan)) } else { replace(plan, &markers) }
}

fn replace(plan: &Plan, markers: &HashMap<NodeId, Plan>) -> Result<Plan> {
    match markers.get(&NodeId::of(plan)) {
        Some(marker) => Ok(Arc::clone(marker)),
        None => map_children(plan, |child| replace(child, markers)),
    }
}

struct Copy {
    own: Plan,
    view: View,
}

struct Cluster {
    plan: Plan,
    copies: Vec<Copy>,
}

fn plan_sharing(plan: &Plan, options: &AdaptiveOptions, decline: &mut Decline) -> Vec<Cluster> {
    let mut candidates = Vec::new();
    find_candidates(plan, false, &mut candidates);
    let shapes = candidates
        .iter()
        .map(|c| c.shape)
        .duplicates()
        .sorted_by_key(|shape| Reverse(shape.operators));
    let (mut chosen, mut taken) = (Vec::new(), HashSet::new());
    for shape in shapes {
        let copies =
            candidates.iter().filter(|c| c.shape == shape && !taken.contains(&NodeId::of(c.plan)));
        let copies = copies.map(|c| c.plan).take(MAX_COPIES).filter(|plan| is_repeatable(plan));
        for cluster in cluster(copies).into_iter().filter(|c| c.is_worth_sharing(options, decline))
        {
            taken.extend(cluster.copies.iter().flat_map(|copy| nodes(&copy.own)).map(NodeId::of));
            chosen.push(cluster);
        }
    }
    chosen
}

/// A subplan's operators and tables, apart from its filters and projections.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    hash: u64,
    operators: usize,
    /// Whose scalar subqueries it reads. Those are ready only beneath their own `ScalarSubqueryExec`.
    subquery_slots: Option<u64>,
}

struct Candidate<'a> {
    plan: &'a Plan,
    shape: Shape,
}

/// Collects aggregates, windows and whole regions of joins. A part of a region is left alone,
/// since sharing it would fix the region's order.
fn find_candidates<'a>(plan: &'a Plan, under_join: bool, found: &mut Vec<Candidate<'a>>) -> Shape {
    let is_join = JoinNode::of(plan).is_some();
    let is_transparent = plan.is::<ProjectionExec>() || as_plain_filter(plan).is_some();
    let in_region = is_join || under_join && is_transparent;
    let inputs =
        plan.children().into_iter().map(|c| find_candidates(c, in_region, found)).collect_vec();
    let subquery_slots =
        subquery_slots(plan).or_else(|| inputs.iter().find_map(|input| input.subquery_slots));
    if let ([input], true) = (&inputs[..], is_transparent) {
        return Shape { subquery_slots, ..*input };
    }
    let mut hasher = DefaultHasher::new();
    (plan.name(), inputs.iter().map(|input| input.hash).collect_vec(), fuse_scan::table_hash(plan))
        .hash(&mut hasher);
    let shape = Shape {
        hash: hasher.finish(),
        subquery_slots,
        operators: 1 + inputs.iter().map(|s| s.operators).sum::<usize>(),
    };
    if as_final_aggregate(plan).is_some() || window_exprs(plan).is_some() || is_join && !under_join
    {
        found.push(Candidate { plan, shape });
    }
    shape
}

fn subquery_slots(node: &Plan) -> Option<u64> {
    let mut slots = None;
    any_expression(node, |expr| {
        let found = expr.exists(|part| {
            slots = part
                .downcast_ref::<ScalarSubqueryExpr>()
                .map(|s| BuildHasherDefault::<DefaultHasher>::new().hash_one(s.results()));
            Ok(slots.is_some())
        });
        found.unwrap_or(false)
    });
    slots
}

fn cluster<'a>(copies: impl Iterator<Item = &'a Plan>) -> Vec<Cluster> {
    let mut clusters: Vec<Cluster> = Vec::new();
    for own in copies {
        if !clusters.iter_mut().any(|cluster| cluster.absorb(own)) {
            let copies = vec![Copy { own: Arc::clone(own), view: View::all_of(own) }];
            clusters.push(Cluster { plan: Arc::clone(own), copies });
        }
    }
    clusters
}

impl Cluster {
    fn absorb(&mut self, own: &Plan) -> bool {
        let Some(fused) = fuse(&self.plan, own) else { return false };
        let views = self.copies.iter().map(|copy| copy.view.through(&fused.first, &fused.plan));
        let Some(views) = views.collect::<Option<Vec<_>>>() else { return false };
        self.copies.iter_mut().zip(views).for_each(|(copy, view)| copy.view = view);
        self.copies.push(Copy { own: Arc::clone(own), view: fused.second });
        self.plan = fused.plan;
        true
    }

    fn is_worth_sharing(&self, options: &AdaptiveOptions, decline: &mut Decline) -> bool {
        if self.copies.len() < 2 {
            return false;
        }
        let apart: f64 = self.copies.iter().map(|copy| estimate(&copy.own).work).sum();
        let shared = estimate(&self.plan);
        let together = shared.work + shared.rows * COST_TO_SHARE_ROW;
        let objection = if together > 0.9 * apart {
            Objection::new("sharing would cost as much as running the copies")
        } else if !options.enable_stage_reuse {
            Objection::turned_off("aqe.enable_stage_reuse")
        } else {
            return true;
        };
        let rewrite =
            Decision::new(DecisionKind::Reuse, format!("copies over {}", label(&self.plan)))
                .count("copies", self.copies.len())
                .count("est_work_apart", apart as usize)
                .count("est_work_shared", together as usize);
        decline(rewrite, objection);
        false
    }
}
