//! Finds the cheapest tree of joins: exactly for a few inputs, and greedily for more.

use super::graph::{ColumnId, JoinGraph, RelationSet};
use crate::rules::costs::hashing_cost;
use crate::rules::prelude::*;
use crate::rules::selectivity::kept_share;
use crate::stats::cardinality::{JoinFacts, JoinSize};

/// The exact search takes up to 3 to this power steps.
const MAX_EXACT: usize = 9;
/// A hash table of more rows than this no longer stays in cache.
const CACHED_ROWS: f64 = 200_000.0;
/// What that adds to each row that is put into it.
const COST_OF_MISS: f64 = 2.0;
/// A guess at how much of a streamed input a LIMIT reads.
const SHARE_UNDER_LIMIT: f64 = 0.25;
/// A join that is hashed is stored first, which adds this share to the cost of hashing it.
const COST_OF_STORING: f64 = 0.3;
/// For each row, what sorting or searching an index costs beyond a hash table.
const COST_OF_SEARCH: f64 = 3.0;

/// An input as the search sees it: a relation, or several that are joined already.
pub(crate) struct Operand {
    pub set: RelationSet,
    pub rows: f64,
    pub row_width: f64,
    /// Work that is saved if it streams and a LIMIT stops it.
    pub avoidable_work: f64,
    pub is_finished: bool,
    pub distinct: HashMap<ColumnId, f64>,
}

#[derive(Debug)]
pub(crate) struct Tree {
    pub set: RelationSet,
    pub rows: f64,
    /// `None` for an operand.
    pub join: Option<TreeJoin>,
    cost: f64,
    row_width: f64,
    avoidable_work: f64,
    is_finished: bool,
    /// For each class of the graph; infinite where it has no member.
    distinct: Vec<f64>,
}

#[derive(Debug, Clone)]
pub(crate) struct TreeJoin {
    pub left: Arc<Tree>,
    pub right: Arc<Tree>,
    pub hashed: JoinSide,
}

impl Tree {
    /// Of its rows, if it streams.
    fn share_read(&self) -> f64 {
        if self.avoidable_work > 0.0 { SHARE_UNDER_LIMIT } else { 1.0 }
    }

    /// As one column of its whole width.
    pub fn as_estimate(&self) -> Estimate {
        let column = ColumnEstimate { width: self.row_width, ..ColumnEstimate::mark() };
        Estimate {
            columns: vec![column],
            ..Estimate::new(&Schema::empty(), self.rows, Certainty::Guessed)
        }
    }
}

impl TreeJoin {
    pub fn streamed_tree(&self) -> &Arc<Tree> {
        if self.hashed == JoinSide::Left { &self.right } else { &self.left }
    }

    pub fn hashed_tree(&self) -> &Arc<Tree> {
        if self.hashed == JoinSide::Left { &self.left } else { &self.right }
    }
}

pub(crate) struct Search<'a> {
    pub graph: &'a JoinGraph,
    pub operands: &'a [Operand],
    /// If not, only the sides to hash are chosen.
    pub may_reorder: bool,
    /// If not, each join hashes the side that is written first.
    pub may_swap: bool,
}

/// A join that has been costed but not built.
#[derive(Clone, Copy)]
struct Costed<'t> {
    left: &'t Arc<Tree>,
    right: &'t Arc<Tree>,
    hashed: JoinSide,
    rows: f64,
    own_cost: f64,
    /// It has keys or an index, or one side is a single row: so it is no cross product.
    is_connected: bool,
}

impl Costed<'_> {
    fn total_cost(&self) -> f64 {
        self.left.cost + self.right.cost + self.own_cost
    }
}

/// A join that the greedy search could make next. It is costed once, however long it waits.
struct RankedPair {
    left: Arc<Tree>,
    right: Arc<Tree>,
    is_connected: bool,
    score: f64,
    own_cost: f64,
}

impl Search<'_> {
    /// `None` only if there are no operands.
    pub fn best_tree(&self) -> Option<Arc<Tree>> {
        let leaves: Vec<_> = self.operands.iter().map(|operand| self.leaf(operand)).collect();
        let is_small = self.may_reorder && leaves.len() <= MAX_EXACT;
        is_small.then(|| self.exact(&leaves)).flatten().or_else(|| self.greedy(leaves))
    }

    fn exact(&self, leaves: &[Arc<Tree>]) -> Option<Arc<Tree>> {
        let mut best: Vec<Option<Arc<Tree>>> = vec![None; 1 << leaves.len()];
        for subset in 1..best.len() {
            if subset.is_power_of_two() {
                best[subset] = Some(Arc::clone(&leaves[subset.trailing_zeros() as usize]));
                continue;
            }
            let parts = std::iter::successors(Some(subset), |part| Some((part - 1) & subset));
            let cheapest = parts
                .skip(1)
                .take_while(|&part| part > subset ^ part)
                .filter_map(|part| self.cost(best[subset ^ part].as_ref()?, best[part].as_ref()?))
                .filter(|join| join.is_connected)
                .min_by(|a, b| a.total_cost().total_cmp(&b.total_cost()));
            best[subset] = cheapest.map(|join| self.build(join));
        }
        best.pop()?
    }

    /// Joins the pair with the smallest result for its cost, until one tree is left.
    fn greedy(&self, mut trees: Vec<Arc<Tree>>) -> Option<Arc<Tree>> {
        let mut pairs: Vec<_> =
            trees.iter().array_combinations().filter_map(|[a, b]| self.rank(a, b)).collect();
        while trees.len() > 1 {
            let best = pairs.iter().min_by(|a, b| {
                let by_score = || a.score.total_cmp(&b.score);
                let by_cost = || a.own_cost.total_cmp(&b.own_cost);
                b.is_connected.cmp(&a.is_connected).then_with(by_score).then_with(by_cost)
            })?;
            let joined = self.build(self.cost(&best.left, &best.right)?);
            let is_left_over = |tree: &Tree| !joined.set.contains(tree.set);
            trees.retain(|tree| is_left_over(tree));
            pairs.retain(|pair| is_left_over(&pair.left) && is_left_over(&pair.right));
            pairs.extend(trees.iter().filter_map(|tree| self.rank(tree, &joined)));
            trees.push(joined);
        }
        trees.pop()
    }

    fn rank(&self, left: &Arc<Tree>, right: &Arc<Tree>) -> Option<RankedPair> {
        let Costed { rows, own_cost, is_connected, .. } = self.cost(left, right)?;
        // What a join adds or removes is paid for or saved by the joins after it.
        let streamed = left.rows.max(right.rows).max(1.0);
        let score = if is_connected { (rows + own_cost / 8.0) / streamed } else { own_cost };
        let (left, right) = (Arc::clone(left), Arc::clone(right));
        Some(RankedPair { left, right, is_connected, score, own_cost })
    }

    fn leaf(&self, operand: &Operand) -> Arc<Tree> {
        let distinct = self.graph.classes.iter().map(|class| {
            self.graph.member_in(class, operand.set).map_or(f64::INFINITY, |c| self.distinct_of(c))
        });
        Arc::new(Tree {
            set: operand.set,
            rows: operand.rows,
            join: None,
            cost: 0.0,
            row_width: operand.row_width,
            avoidable_work: operand.avoidable_work,
            is_finished: operand.is_finished,
            distinct: distinct.collect(),
        })
    }

    fn distinct_of(&self, column: ColumnId) -> f64 {
        let owner = self.operands.iter().find(|o| o.set.contains(self.graph.owner(column)));
        owner.map_or(1.0, |o| o.distinct.get(&column).copied().unwrap_or(o.rows)).max(1.0)
    }

    /// `None` if the two may not be joined.
    fn cost<'t>(&self, a: &'t Arc<Tree>, b: &'t Arc<Tree>) -> Option<Costed<'t>> {
        let (left, right) = if self.graph.attachment(a.set).is_some() { (b, a) } else { (a, b) };
        let (set, attachment) = (left.set | right.set, self.graph.attachment(right.set));
        if self.graph.attachment(left.set).is_some()
            || attachment.is_some_and(|attachment| !left.set.contains(attachment.needs))
            || !self.may_reorder && !self.graph.written.contains(&set)
        {
            return None;
        }

        let of_keys = attachment.iter().flat_map(|attachment| &attachment.keys);
        let of_keys =
            of_keys.map(|key| self.distinct_of(key.left).max(self.distinct_of(key.right)));
        let of_classes = left.distinct.iter().zip(&right.distinct).map(|(l, r)| l.max(*r));
        let of_classes = of_classes.filter(|values| attachment.is_none() && values.is_finite());
        let has_keys = of_classes.clone().next().is_some();
        let JoinSize { pairs, rows } = JoinFacts {
            kind: attachment.map_or(JoinType::Inner, |attachment| attachment.kind),
            left_rows: left.rows,
            right_rows: right.rows,
            key_values: of_keys.chain(of_classes),
            kept_share: attachment
                .and_then(|a| a.searched_share.or(Some(kept_share(a.filter.as_ref()?, &[]))))
                .unwrap_or(1.0),
        }
        .size();
        let kept: f64 =
            self.graph.completed_by(left.set, right.set).map(|p| p.kept_share).product();
        let searched = self.graph.completed_by(left.set, right.set).filter(|p| p.is_searched);
        let searched =
            searched.map(|p| p.kept_share).reduce(|a, b| a * b).filter(|_| attachment.is_none());
        let searched = searched.or(attachment.and_then(|a| a.searched_share)).filter(|_| !has_keys);
        let searching = searched.map_or(0.0, |_| COST_OF_SEARCH * (left.rows + right.rows));
        let pairs = pairs * searched.unwrap_or(1.0);
        let rows = rows * kept;

        let cost_hashing = |held: &Tree, streamed: &Tree| {
            let (probe, misses) =
                if held.rows > CACHED_ROWS { (2.0, COST_OF_MISS) } else { (1.0, 0.0) };
            let storing = if held.join.is_some() { COST_OF_STORING } else { 0.0 };
            (1.0 + storing) * hashing_cost(held.rows, held.row_width)
                + misses * held.rows
                + held.avoidable_work
                + probe * streamed.rows * streamed.share_read()
        };
        let (hashing_left, hashing_right) = (cost_hashing(left, right), cost_hashing(right, left));
        // NOT IN can be turned round only once its right side is known to hold no NULL.
        let must_hash_left = attachment.is_some_and(|a| a.null_aware) && !right.is_finished;
        let written_first =
            attachment.map_or(right.set.first() < left.set.first(), |a| a.written_first);
        let is_as_written = !self.may_swap || hashing_right == hashing_left;
        let hashes_right = if is_as_written { written_first } else { hashing_right < hashing_left };
        let (hashed, hashing) = match hashes_right && !must_hash_left {
            true => (JoinSide::Right, hashing_right),
            false => (JoinSide::Left, hashing_left),
        };
        let streamed = if hashed == JoinSide::Left { right } else { left };
        let listing = pairs / 2.0 + rows * (0.5 + self.joined_width(left, right) / 32.0);
        Some(Costed {
            left,
            right,
            hashed,
            rows,
            own_cost: hashing + searching + listing * streamed.share_read(),
            is_connected: has_keys
                || searched.is_some()
                || attachment.is_some()
                || left.rows.min(right.rows) <= 1.0,
        })
    }

    fn joined_width(&self, left: &Tree, right: &Tree) -> f64 {
        use JoinType::{LeftAnti, LeftMark, LeftSemi};
        match self.graph.attachment(right.set).map(|attachment| attachment.kind) {
            Some(LeftSemi | LeftAnti | LeftMark) => left.row_width,
            // The keys that it has used are mostly dropped.
            _ => (left.row_width + right.row_width - 8.0).max(left.row_width.max(right.row_width)),
        }
    }

    fn build(&self, join: Costed) -> Arc<Tree> {
        let Costed { left, right, hashed, rows, .. } = join;
        let streamed = if hashed == JoinSide::Left { right } else { left };
        Arc::new(Tree {
            set: left.set | right.set,
            rows,
            cost: join.total_cost(),
            row_width: self.joined_width(left, right),
            avoidable_work: streamed.avoidable_work,
            is_finished: false,
            distinct: left.distinct.iter().zip(&right.distinct).map(|(l, r)| l.min(*r)).collect(),
            join: Some(TreeJoin { left: Arc::clone(left), right: Arc::clone(right), hashed }),
        })
    }
}
