//! The pairs of a region's relations that only a condition joins.

use datafusion::physical_expr::conjunction;

use super::graph::{ColumnId, JoinGraph, RelationSet};
use crate::plan::prelude::*;

pub(crate) struct KeylessLink {
    pub relations: RelationSet,
    /// All that they are joined by.
    pub condition: Expr,
    /// The one of them whose filter that is, if they are not inner joined.
    attached: Option<usize>,
}

impl JoinGraph {
    fn read_by(&self, expr: &Expr) -> RelationSet {
        let owners = columns_of(expr).into_iter().map(|id| self.owner(ColumnId(id)));
        owners.fold(RelationSet::default(), |all, one| all | one)
    }

    pub fn keyless_links(&self) -> Vec<KeylessLink> {
        let has_key = |pair| self.classes.iter().any(|class| class.relations.contains(pair));
        let pairs = self.predicates.iter().map(|p| self.read_by(&p.expr)).unique();
        let inner = pairs.filter(|pair| !has_key(*pair)).map(|relations| {
            let own = self.predicates.iter().filter(|p| self.read_by(&p.expr) == relations);
            KeylessLink {
                relations,
                condition: conjunction(own.map(|p| p.expr.clone())),
                attached: None,
            }
        });
        let attached = self.attachments.iter().enumerate().filter_map(|(relation, attachment)| {
            let condition = attachment.as_ref().filter(|a| a.keys.is_empty())?.filter.clone()?;
            Some(KeylessLink {
                relations: self.read_by(&condition),
                condition,
                attached: Some(relation),
            })
        });
        inner.chain(attached).collect()
    }

    /// Records that an index will find `share` of the link's pairs.
    pub fn set_searched(&mut self, link: &KeylessLink, share: f64) {
        if let Some(relation) = link.attached {
            self.attachments[relation].iter_mut().for_each(|a| a.searched_share = Some(share));
            return;
        }
        let own = self.predicates.iter().positions(|p| self.read_by(&p.expr) == link.relations);
        let shares = [share].into_iter().chain(std::iter::repeat(1.0));
        for (at, share) in own.zip(shares).collect_vec() {
            (self.predicates[at].kept_share, self.predicates[at].is_searched) = (share, true);
        }
    }
}
