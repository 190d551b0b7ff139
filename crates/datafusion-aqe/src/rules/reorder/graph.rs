//! A region of joins as relations, classes of equal columns, and predicates.

use std::ops::BitOr;

use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::case;

use crate::rules::prelude::*;

/// A column of one of the relations. Expressions in the graph use it as their column index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ColumnId(pub usize);

/// An expression of the graph, over a `schema` that has these `columns`.
pub(crate) fn over_columns(expr: &Expr, columns: &[ColumnId], schema: &Schema) -> Result<Expr> {
    substitute(expr, |id| Some(column(schema, columns.iter().position(|own| own.0 == id)?)))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct RelationSet(u64);

impl RelationSet {
    pub const CAPACITY: usize = 64;

    pub fn of(relation: usize) -> Self {
        Self(1 << relation)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The one written first.
    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    pub fn only(self) -> Option<usize> {
        self.0.is_power_of_two().then(|| self.first())
    }
}

impl BitOr for RelationSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Two columns that a join compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyPair {
    pub left: ColumnId,
    pub right: ColumnId,
}

/// How a relation is joined if not by a plain inner join. It is always the right side, alone.
#[derive(Debug, Clone)]
pub(crate) struct Attachment {
    pub kind: JoinType,
    pub keys: Vec<KeyPair>,
    pub filter: Option<Expr>,
    pub null_equality: NullEquality,
    pub null_aware: bool,
    pub mark: Option<ColumnId>,
    /// What the left side must hold.
    pub needs: RelationSet,
    /// Whether the query has it on the left, the side that DataFusion hashes.
    pub written_first: bool,
    /// The share of pairs that an index for its filter finds, if it has no keys and gets one.
    pub searched_share: Option<f64>,
}

/// Columns that inner joins make equal, at most one of each relation, in ascending order.
#[derive(Debug, Clone)]
pub(super) struct Class {
    pub columns: Vec<ColumnId>,
    pub relations: RelationSet,
}

#[derive(Debug, Clone)]
pub(crate) struct Predicate {
    pub expr: Expr,
    /// It is applied by the join that completes this set. If it can fail, the set is all that was
    /// joined beneath it as written, so that it meets no row that those joins would have removed.
    pub needs: RelationSet,
    pub can_fail: bool,
    /// Whether it is written as the condition of a join without keys.
    pub is_loop_condition: bool,
    pub kept_share: f64,
    /// Whether an index will find the pairs that it keeps.
    pub is_searched: bool,
}

#[derive(Debug)]
pub(crate) struct JoinGraph {
    /// Indexed by [`ColumnId`]. Names are unique, since DataFusion's rules find columns by name.
    pub columns: Schema,
    pub(super) owners: Vec<RelationSet>,
    /// Indexed by relation.
    pub(super) attachments: Vec<Option<Attachment>>,
    pub(super) classes: Vec<Class>,
    /// From the innermost outwards.
    pub(super) predicates: Vec<Predicate>,
    /// The result of each join as written.
    pub written: Vec<RelationSet>,
    pub output: Vec<ColumnId>,
    pub schema: SchemaRef,
    /// Each move asks for those of every pair of inputs again.
    pub(super) known_links: Mutex<HashMap<[RelationSet; 2], Vec<KeyLink>>>,
}

/// All that one join of the new order has to do.
pub(crate) struct JoinStep {
    pub join: Attachment,
    /// Applied to its output, in this order.
    pub then: Vec<Expr>,
}

/// A key column of a finished input, and a column of another that must match it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyLink {
    pub source: ColumnId,
    pub target: ColumnId,
    pub null_matches: bool,
}

impl JoinGraph {
    /// The attachment, if `set` is one attached relation that is not joined yet.
    pub fn attachment(&self, set: RelationSet) -> Option<&Attachment> {
        self.attachments.get(set.only()?)?.as_ref()
    }

    pub fn owner(&self, column: ColumnId) -> RelationSet {
        self.owners[column.0]
    }

    pub fn column(&self, id: ColumnId) -> Expr {
        column(&self.columns, id.0)
    }

    /// Whether some row could make a predicate or a join's filter raise an error.
    pub fn can_fail(&self) -> bool {
        let mut filters = self.attachments.iter().flatten().filter_map(|a| a.filter.as_ref());
        self.predicates.iter().any(|p| p.can_fail) || filters.any(|f| can_fail(f, &self.columns))
    }

    fn has_full_join(&self) -> bool {
        self.attachments.iter().flatten().any(|a| a.kind == JoinType::Full)
    }

    /// Whether the region has no rows if `set` has none.
    pub fn is_required(&self, set: RelationSet) -> bool {
        match self.attachment(set) {
            Some(attachment) => matches!(attachment.kind, JoinType::Inner | JoinType::LeftSemi),
            None => !self.has_full_join(),
        }
    }

    pub(super) fn member_in(&self, class: &Class, set: RelationSet) -> Option<ColumnId> {
        class.columns.iter().copied().find(|&column| set.contains(self.owner(column)))
    }

    pub(super) fn completed_by(
        &self,
        left: RelationSet,
        right: RelationSet,
    ) -> impl Iterator<Item = &Predicate> {
        self.predicates.iter().filter(move |p| {
            (left | right).contains(p.needs) && !left.contains(p.needs) && !right.contains(p.needs)
        })
    }

    /// The columns of `set` that a later join compares.
    pub fn key_columns(&self, set: RelationSet) -> Vec<ColumnId> {
        let open_classes = self.classes.iter().filter(|class| !set.contains(class.relations));
        let class_keys = open_classes.filter_map(|class| self.member_in(class, set));
        let attached =
            self.open_attachments(set).flat_map(|a| &a.keys).flat_map(|k| [k.left, k.right]);
        class_keys.chain(attached.filter(|&c| set.contains(self.owner(c)))).unique().collect()
    }

    fn open_attachments(&self, set: RelationSet) -> impl Iterator<Item = &Attachment> {
        let is_open =
            move |relation| !set.contains(RelationSet::of(relation)) || set.only().is_some();
        self.attachments
            .iter()
            .enumerate()
            .filter(move |(r, _)| is_open(*r))
            .filter_map(|(_, a)| a.as_ref())
    }

    /// The columns that are still read once `set` is joined. Some belong to other relations.
    pub fn live_columns(&self, set: RelationSet) -> Vec<ColumnId> {
        self.columns_read_after(set).chain(self.output.iter().copied()).collect()
    }

    /// Those of them that the region's own joins and predicates read.
    pub fn columns_read_after(&self, set: RelationSet) -> impl Iterator<Item = ColumnId> {
        let predicates =
            self.predicates.iter().filter(move |p| !set.contains(p.needs)).map(|p| &p.expr);
        let filters = self.open_attachments(set).filter_map(|a| a.filter.as_ref());
        let read = predicates.chain(filters).flat_map(columns_of).map(ColumnId);
        read.chain(self.key_columns(set))
    }

    /// The join of two sets. Only `right` may be a lone attached relation.
    pub fn step(&self, left: RelationSet, right: RelationSet) -> Result<JoinStep> {
        let pair = |class| {
            Some(KeyPair {
                left: self.member_in(class, left)?,
                right: self.member_in(class, right)?,
            })
        };
        let equal = self.classes.iter().filter_map(pair);
        let (risky, safe): (Vec<_>, Vec<_>) =
            self.completed_by(left, right).partition(|p| p.can_fail);
        let mut conditions = safe.into_iter().map(|p| p.expr.clone()).collect_vec();
        // DataFusion computes the one-sided parts of a nested loop's condition ahead, on every row.
        let may_loop = risky.first().is_none_or(|first| first.is_loop_condition);
        let mut risky = risky.into_iter().map(|p| p.expr.clone());
        if let Some(attachment) = self.attachment(right) {
            conditions.extend(
                equal.map(|k| binary(self.column(k.left), Operator::Eq, self.column(k.right))),
            );
            return Ok(JoinStep {
                join: attachment.clone(),
                then: conjunction_opt(conditions).into_iter().chain(risky).collect(),
            });
        }
        let keys = equal.collect_vec();
        // In the join, it is tested before any other column of a pair is copied.
        let inner = if may_loop || !keys.is_empty() { risky.next() } else { None };
        let filter = match (conjunction_opt(conditions), inner) {
            (Some(guard), Some(guarded)) => Some(case(None, vec![(guard, guarded)], None)?),
            (guard, guarded) => guard.or(guarded),
        };
        let join = Attachment {
            kind: JoinType::Inner,
            keys,
            filter,
            null_equality: NullEquality::NullEqualsNothing,
            null_aware: false,
            mark: None,
            needs: left,
            written_first: right.first() < left.first(),
            searched_share: None,
        };
        Ok(JoinStep { join, then: risky.collect() })
    }

    /// The columns by which the rows of `source` can filter `target` without changing the answer.
    pub fn links(&self, source: RelationSet, target: RelationSet) -> Vec<KeyLink> {
        let mut known = self.known_links.lock();
        known.entry([source, target]).or_insert_with(|| self.find_links(source, target)).clone()
    }

    fn find_links(&self, source: RelationSet, target: RelationSet) -> Vec<KeyLink> {
        if self.has_full_join() || !self.is_required(source) {
            return Vec::new();
        }
        if let Some(attachment) = self.attachment(target) {
            // NOT IN looks at every row on its right. And a row that lost its match to a filter
            // from elsewhere would reach predicates that it does not reach as written.
            let has_risk = self.predicates.iter().any(|p| p.can_fail)
                || self
                    .attachments
                    .iter()
                    .flatten()
                    .any(|a| a.filter.is_some() && a.needs.only().is_none());
            let keeps_unmatched = !self.is_required(target);
            if attachment.null_aware
                || has_risk && keeps_unmatched && !source.contains(attachment.needs)
            {
                return Vec::new();
            }
        }
        let mut links = Vec::new();
        let targets = self.anchored_keys(target);
        for from in self.anchored_keys(source) {
            for to in &targets {
                let in_class =
                    |c: &Class| c.columns.contains(&from.anchor) && c.columns.contains(&to.anchor);
                let is_same = from.anchor == to.anchor;
                if is_same || self.classes.iter().any(in_class) {
                    let null_matches = from.null_matches || to.null_matches;
                    links.push(KeyLink { source: from.column, target: to.column, null_matches });
                }
            }
        }
        links.into_iter().unique_by(|link| link.target).collect()
    }

    fn anchored_keys(&self, set: RelationSet) -> Vec<AnchoredKey> {
        match self.attachment(set) {
            Some(attachment) => {
                let null_matches = attachment.null_equality == NullEquality::NullEqualsNull;
                let key =
                    |k: &KeyPair| AnchoredKey { column: k.right, anchor: k.left, null_matches };
                attachment.keys.iter().map(key).collect()
            }
            None => {
                let key = |column| AnchoredKey { column, anchor: column, null_matches: false };
                self.key_columns(set).into_iter().map(key).collect()
            }
        }
    }
}

/// A key column, and the column on the inner side of the region whose value it has to take.
struct AnchoredKey {
    column: ColumnId,
    anchor: ColumnId,
    null_matches: bool,
}
