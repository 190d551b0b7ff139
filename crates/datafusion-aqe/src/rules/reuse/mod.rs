//! Runs subplans that are equal, or nearly so, once.
//!
//! DataFusion plans each use of a CTE or view apart, and pushes different filters and columns into
//! each. [`mod@fuse`] finds one plan that yields the rows of several copies. Each copy is then wrapped
//! in a [`ReuseExec`], which keeps the copy too: a runtime filter may yet make it the cheaper way.
//!
//! A copy's rows are those of the shared result that meet its own condition, so nothing changes as
//! long as the copies are repeatable and no expression meets rows that could make it fail.
//!
//! ```text
//! f(t where p), f(t where q)   =>   s = f(t where p OR q);   s where p,   s where q
//! ```

mod candidates;
mod conditional;
mod cost;
mod fuse;
mod fuse_aggregate;
mod fuse_scan;
mod shared;
mod view;

use std::cmp::Reverse;

use candidates::{Candidate, Shape, find_candidates};
use cost::{TOO_COSTLY, sharing_cost};
use fuse::fuse;
pub(super) use shared::ReadCopy;
use view::{Fused, View};

use crate::compat::fragile_types;
use crate::operators::{ReuseExec, SharedPlan};
use crate::plan::is_wrapper;
use crate::plan::names::TableNames;
use crate::rules::gate::turned_off;
use crate::rules::prelude::*;
use crate::safety::is_repeatable;
use crate::stats::sharing_cost::SharingCost;

/// Each reader goes through all the shared rows, so more copies than this share in groups.
const MOST_READERS: usize = 32;
/// A copy is compared with this many groups before it, which keeps planning linear.
const GROUPS_TRIED: usize = 4;
/// Two scans gain less by sharing than they may by each other's keys.
const LEAST_COPIES_OF_SCAN: usize = 3;

/// Tells nodes apart while the plan that holds them is alive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeId(usize);

impl NodeId {
    fn of(node: &Plan) -> Self {
        Self(Arc::as_ptr(node).cast::<()>() as usize)
    }
}

pub(super) struct MarkCopies;

#[async_trait]
impl Rule for MarkCopies {
    fn find(_: &Plan, _: &Site) -> Option<Self> {
        Some(Self)
    }

    fn may_gain(root: &Plan, site: &Site) -> bool {
        !plan_sharing(root, site, &TableNames::default(), &mut |_, _| {}).is_empty()
    }

    async fn apply(self: Box<Self>, root: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let decline = &mut |rewrite, objection| context.decline(rewrite, objection);
        mark_copies(&root, &context.site(), &context.optimizer.tables, decline)
            .map(Outcome::unreported)
    }
}

type Decline<'a> = dyn FnMut(Decision, Objection) + 'a;

/// `plan` with each copy that is worth sharing wrapped in a [`ReuseExec`].
fn mark_copies(
    plan: &Plan,
    site: &Site,
    tables: &TableNames,
    decline: &mut Decline,
) -> Result<Plan> {
    let mut markers = HashMap::new();
    for Family { copies, fused, cost } in plan_sharing(plan, site, tables, decline) {
        let shared =
            Arc::new(SharedPlan::new(mark_copies(&fused.plan, site, tables, decline)?, cost));
        for (own, view) in copies.into_iter().zip(fused.views) {
            let View { rows, columns } = view;
            let marker =
                ReuseExec { own: Arc::clone(own), shared: Arc::clone(&shared), rows, columns };
            markers.insert(NodeId::of(own), Arc::new(marker) as Plan);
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

/// Copies, and the plan that serves them all.
struct Family<'a> {
    copies: Vec<&'a Plan>,
    fused: Fused,
    cost: SharingCost,
}

fn plan_sharing<'a>(
    plan: &'a Plan,
    site: &Site,
    tables: &TableNames,
    decline: &mut Decline,
) -> Vec<Family<'a>> {
    let candidates = find_candidates(plan, site);
    let shapes = candidates.iter().map(|c| c.shape).duplicates();
    let mut by_shape = candidates.iter().into_group_map_by(|candidate| candidate.shape);
    let (mut chosen, mut taken) = (Vec::new(), HashSet::new());
    for shape in shapes.sorted_by_key(|shape| Reverse(shape.operators)) {
        // Equal copies become neighbours.
        let alike = by_shape.remove(&shape).into_iter().flatten().sorted_by_key(|c| c.constants);
        let copies = alike.map(|c| c.plan).filter(|copy| !taken.contains(&NodeId::of(copy)));
        let copies = copies.filter(|copy| is_repeatable(copy) && !nodes(copy).any(is_wrapper));
        let copies = copies.collect_vec();
        if shape.operators == 1 && copies.len() < LEAST_COPIES_OF_SCAN {
            continue;
        }
        if let ([first, _, ..], Some(objection)) =
            (&copies[..], turned_off(DecisionKind::Reuse, site.options))
        {
            let rewrite =
                Decision::new(DecisionKind::Reuse, format!("copies over {}", tables.label(first)));
            decline(rewrite.count("copies", copies.len()), objection);
            continue;
        }
        for family in copies.chunks(MOST_READERS).flat_map(|copies| families(copies, site)) {
            if family.saves_less_than_a_part(&by_shape, site) {
                continue;
            }
            if family.cost.pays() {
                taken.extend(family.copies.iter().copied().flat_map(nodes).map(NodeId::of));
                chosen.push(family);
            } else {
                decline(family.cost.decision(&tables.label(&family.fused.plan)), TOO_COSTLY);
            }
        }
    }
    chosen
}

fn families<'a>(copies: &[&'a Plan], site: &Site) -> Vec<Family<'a>> {
    if let Some(family) = Family::of(copies, site) {
        return vec![family];
    }
    let mut groups: Vec<Vec<&Plan>> = Vec::new();
    for &copy in copies.iter().filter(|_| copies.len() > 2) {
        let mut recent = groups.iter_mut().rev().take(GROUPS_TRIED);
        match recent.find(|group| fuse(&[group[0], copy]).is_some()) {
            Some(group) => group.push(copy),
            None => groups.push(vec![copy]),
        }
    }
    groups.iter().filter_map(|group| Family::of(group, site)).collect()
}

impl<'a> Family<'a> {
    /// Whether an aggregate inside its copies has further copies elsewhere, and they would save more.
    fn saves_less_than_a_part(
        &self,
        smaller: &HashMap<Shape, Vec<&Candidate>>,
        site: &Site,
    ) -> bool {
        let inside: HashSet<_> =
            self.copies.iter().copied().flat_map(nodes).map(NodeId::of).collect();
        smaller
            .values()
            .filter(|alike| (self.copies.len() + 1..=MOST_READERS).contains(&alike.len()))
            .any(|alike| {
                let copies = alike.iter().map(|it| it.plan).collect_vec();
                let within =
                    copies.iter().filter(|copy| inside.contains(&NodeId::of(copy))).count();
                within == self.copies.len()
                    && copies
                        .iter()
                        .all(|copy| as_final_aggregate(copy).is_some() && is_repeatable(copy))
                    && Family::of(&copies, site)
                        .is_some_and(|part| part.cost.saving() > self.cost.saving())
            })
    }

    fn of(copies: &[&'a Plan], site: &Site) -> Option<Self> {
        let fused = (copies.len() > 1).then(|| fuse(copies))??;
        // A column that the copies only filter by is carried up to their readers.
        if fragile_types::are_carried_by(&fused.plan) {
            return None;
        }
        Some(Self { copies: copies.to_vec(), cost: sharing_cost(copies, &fused, site), fused })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::made_up::raw_plan;

    fn marked_copies(copies: [&str; 2]) -> usize {
        let plan = raw_plan(&copies.join(" UNION ALL "));
        let (config, options) = Default::default();
        let capabilities = crate::rules::Capabilities { streams: true, tasks_share_memory: true };
        let site = Site::at_planning(&config, &options, capabilities, None);
        let marked = mark_copies(&plan, &site, &TableNames::default(), &mut |_, _| {}).unwrap();
        nodes(&marked).filter(|node| node.is::<ReuseExec>()).count()
    }

    #[test]
    fn only_repeatable_copies_over_one_table_are_shared() {
        let sums = "SELECT ak, sum(av) FROM a GROUP BY ak";
        assert_eq!(marked_copies([sums, sums]), 2);
        assert_eq!(marked_copies([sums, "SELECT bk, sum(bv) FROM b GROUP BY bk"]), 0);
        assert_eq!(marked_copies(["SELECT ak, sum(av * random()) FROM a GROUP BY ak"; 2]), 0);
    }
}

before_and_after!(
    Reuse,
    "WITH s AS (SELECT k, sum(v) AS n FROM facts GROUP BY k) SELECT * FROM s a JOIN s b USING (n)"
);
