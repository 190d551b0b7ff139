//! Has a join look its partners up in an index: by a range, or by each branch of an OR.
//!
//! The index finds every pair that passes the condition, and what it does not decide is still tested.
//! Where one partner is enough, the search stops at the first. That is so for EXISTS, and for a `max`
//! of the column that the index is sorted by.
//!
//! ```text
//! NestedLoopJoin on lo <= t AND t < hi   =>   IndexJoin: (lo, hi) sorted by lo, searched for each t
//! ```

use super::{Sides, bounds, forecast};
use crate::operators::{
    Forecast, INDEX_BYTES_PER_ROW, IndexPlan, IndexedExpr, lookups_of, rank_by,
};
use crate::plan::aggregate::Extreme;
use crate::plan::lookup::{Comparison, Lookup, over_input};
use crate::rules::join::{Join, is_roomy_for};
use crate::rules::prelude::*;
use crate::rules::selectivity::kept_share;

/// A search costs about as much as listing and testing this many pairs.
pub(super) const LEAST_PARTNERS: f64 = 8.0;
/// A nested loop tests a pair faster than a hash join does, and a larger side takes longer to sort.
const LEAST_PARTNERS_OF_LOOP: usize = 16;
const LEAST_PARTNERS_TO_STOP: f64 = 3.0;
const LEAST_PARTNERS_TO_TURN: f64 = 16.0;
const MOST_PARTNERS_UNDER_LIMIT: f64 = 1000.0;
/// A nested loop tests this many pairs in the time that an index takes for one row.
const PAIRS_TO_SORT_ROW: f64 = 50.0;
const STOPS_EARLY: Objection = Objection::new("a LIMIT may stop it before an index pays");
const MOST_SIZE_RATIO: f64 = 8.0;
/// Past this, a nested loop tests all pairs in the time that an index takes to list its share.
const MOST_FOUND_SHARE: f64 = 0.3;

/// A column of which only the greatest or least value among a row's partners is ever read.
#[derive(Debug, Clone, Copy)]
pub(in crate::rules) struct Nearest {
    pub side: JoinSide,
    pub column: usize,
    pub extreme: Extreme,
}

pub(super) fn may_help_keys(join: &Join) -> bool {
    let has_lookup = |filter| lookups_of(filter, false).iter().any(Lookup::compares_sides);
    join.spec.filter.as_ref().is_some_and(|filter| join.only_tests() || has_lookup(filter))
}

/// The filter with `side` on its left, where an index is.
fn holding(side: JoinSide, filter: &JoinFilter) -> JoinFilter {
    if side == JoinSide::Left { filter.clone() } else { filter.swap() }
}

impl Nearest {
    /// Its column in `filter`, if a search of its side would meet its extreme first.
    fn column_in(self, filter: &JoinFilter, is_keyless: bool) -> Option<Expr> {
        let mut sources = filter.column_indices().iter();
        let at = sources.position(|from| from.side == self.side && from.index == self.column)?;
        let ranked = column(filter.schema(), at);
        let mut lookups = lookups_of(&holding(self.side, filter), is_keyless);
        rank_by(&mut lookups, &over_input(&ranked, filter)?, self.extreme).then_some(ranked)
    }
}

struct Candidate {
    sides: Sides,
    filter: JoinFilter,
    /// With the held side on their left.
    lookups: Vec<Lookup>,
    /// `None` for a join without keys.
    partners: Option<f64>,
    /// The column of the join's [`Nearest`], if it is used.
    ranked: Option<Expr>,
}

/// `partners` is `None` for a join without keys, whose held side is stored.
pub(super) async fn rewrite(mut sides: Sides, mut partners: Option<f64>) -> Result<Sides> {
    let is_empty = sides.held.is_empty() || sides.streamed.is_empty();
    let Some(filter) = sides.join.spec.filter.clone().filter(|_| !is_empty) else {
        return Ok(sides);
    };
    let is_keyless = partners.is_none();
    let nearest = sides.join.nearest.filter(|_| is_movable(filter.expression()));
    let ranked = nearest.and_then(|nearest| nearest.column_in(&filter, is_keyless));
    let mut ranked = ranked.filter(|_| {
        sides.join.context.permits(&sides.decision_on_pairs(DecisionKind::FirstMatch, partners))
    });
    let met = sides.met(partners);
    if ranked.is_some() && nearest.is_some_and(|nearest| nearest.side != sides.join.hashed) {
        if met < LEAST_PARTNERS_TO_TURN || !sides.has_many_pairs(met) {
            ranked = None;
        } else {
            let pairs = sides.pairs(met);
            sides.turn();
            // The pairs are the same, whichever side is held.
            partners = partners.map(|_| (pairs / sides.streamed.estimate.rows.max(1.0)).max(met));
        }
    }
    if is_keyless {
        sides.store_held().await?;
    }
    let lookups = lookups_of(&holding(sides.join.hashed, &filter), is_keyless);
    Candidate { sides, filter, lookups, partners, ranked }.decide().await
}

impl Candidate {
    fn kind(&self) -> DecisionKind {
        let has_keys = |lookup: &Lookup| !lookup.keys.is_empty();
        let compares_sides = self.lookups.iter().any(Lookup::compares_sides);
        if self.ranked.is_some() || !compares_sides && self.partners.is_some() {
            DecisionKind::FirstMatch
        } else if self.lookups.len() > 1 || self.lookups.iter().any(has_keys) {
            DecisionKind::OrJoin
        } else {
            DecisionKind::RangeJoin
        }
    }

    fn objection(&self) -> Option<Objection> {
        let (Sides { join, held, .. }, options) = (&self.sides, &self.sides.join.context.options);
        let met = self.sides.met(self.partners);
        let least = self
            .partners
            .map_or(options.scale.of(LEAST_PARTNERS_OF_LOOP) as f64, |_| LEAST_PARTNERS);
        Some(if self.partners.is_none() && !self.lookups.iter().any(Lookup::compares_sides) {
            Objection::new("its condition has no range or equality to search by")
        } else if !is_movable(self.filter.expression())
            || join.spec.null_aware
            || self.keys().is_none()
        {
            Objection::new("its condition or keys have to be tested as written")
        } else if met < least || !self.sides.has_many_pairs(met) {
            Objection::new("each row matches so few others that a plain join is as fast")
        } else if self.partners.is_some()
            && join.demand == Demand::FirstRows
            && met < MOST_PARTNERS_UNDER_LIMIT
        {
            STOPS_EARLY
        } else if let Some(objection) = join.context.objection_to(self.kind()) {
            objection
        } else if !join.context.can_spill && !is_roomy_for(&join.context, &held.estimate) {
            Objection::by(
                "aqe.stage_store",
                "its index may not fit, and there is nowhere to spill to",
            )
        } else {
            return None;
        })
    }

    /// The join's own keys, with the held side on their left. `None` if an index cannot group by them.
    fn keys(&self) -> Option<Vec<Comparison>> {
        let Sides { join, held, streamed } = &self.sides;
        let op = if join.spec.ignores_nulls() { Operator::Eq } else { Operator::IsNotDistinctFrom };
        let [of_held, of_streamed] =
            [join.hashed, join.hashed.negate()].map(|side| self.sides.keys_on(side));
        let key = |(left, right): (Expr, Expr)| {
            let data_type = left.data_type(&held.schema()).ok()?;
            let is_alike = data_type == right.data_type(&streamed.schema()).ok()?;
            Some(Comparison { left, op, right, data_type, written: lit(true) })
                .filter(|it| is_alike && it.is_key())
        };
        of_held.into_iter().zip(of_streamed).map(key).collect()
    }

    async fn decide(self) -> Result<Sides> {
        let mut rewrite = self.sides.decision_on_pairs(self.kind(), self.partners);
        if let Some(objection) = self.objection() {
            return Ok(self.declined(rewrite, objection));
        }
        let Sides { join, held, streamed } = &self.sides;
        let is_harmless = self.lists_as_fast_as_hashing() && !self.holds_much();
        if is_harmless || !join.context.capabilities.streams {
            return self.apply(rewrite, None);
        }
        let keys = self.keys().unwrap_or_default();
        let filter = holding(join.hashed, &self.filter);
        let forecast = forecast(&join.context, &filter, &keys, [held, streamed]).await?;
        let share = forecast.and_then(|it| Some(it.found / it.with_equal_keys?));
        if let Some(share) = share {
            rewrite = rewrite.with("est_found", Quantity::Share(share.min(1.0)));
        }
        match forecast.and_then(|it| self.objection_by(it)) {
            Some(objection) => Ok(self.declined(rewrite, objection)),
            None => self.apply(rewrite, share),
        }
    }

    fn may_stop_early(&self) -> bool {
        self.ranked.is_some() || self.sides.join.only_tests()
    }

    /// A search that may stop early goes in rounds, which costs more for each pair if it never does.
    fn lists_as_fast_as_hashing(&self) -> bool {
        self.partners.is_some() && self.lookups.len() == 1 && !self.may_stop_early()
    }

    /// Whether sorting the held side takes a good part of the join's time.
    fn holds_much(&self) -> bool {
        self.sides.held.estimate.rows * MOST_SIZE_RATIO > self.sides.streamed.estimate.rows
    }

    fn objection_by(
        &self,
        Forecast { found, with_equal_keys, passing }: Forecast,
    ) -> Option<Objection> {
        let Some(listed) = with_equal_keys else {
            return self.holds_much().then_some(Objection::new(
                "a sample found few matching keys, so a plain join is as fast",
            ));
        };
        let (join, held) = (&self.sides.join, self.sides.held.estimate.rows);
        let pairs_for_a_batch =
            join.context.config().execution.batch_size.get() as f64 / (found * passing);
        if join.demand == Demand::FirstRows && pairs_for_a_batch < held * PAIRS_TO_SORT_ROW {
            return Some(STOPS_EARLY);
        }
        let passing_partners = found * passing * held;
        let stops_early = self.may_stop_early() && passing_partners >= LEAST_PARTNERS_TO_STOP;
        (found / listed > MOST_FOUND_SHARE && !stops_early && !self.lists_as_fast_as_hashing())
            .then_some(Objection::new("an index would find too many of its pairs"))
    }

    fn declined(self, mut rewrite: Decision, objection: Objection) -> Sides {
        if self.partners.is_none() {
            rewrite.subject += ", which stays a nested loop";
        }
        self.sides.declined(rewrite, objection)
    }

    fn apply(self, rewrite: Decision, share: Option<f64>) -> Result<Sides> {
        let Self { mut sides, filter, lookups, partners, ranked } = self;
        let met = sides.met(partners).max(1.0);
        let is_narrow = ranked.is_some() || lookups.iter().all(Lookup::is_narrow);
        let guess = if is_narrow { 1.0 / met } else { kept_share(filter.expression(), &[]) };
        let plan = IndexPlan {
            is_keyless: partners.is_none(),
            only: ranked.as_ref().and(sides.join.nearest).map(|nearest| nearest.extreme),
            rarity: (1.0 / share.unwrap_or(guess)).round() as u64,
        };
        let parts = [Arc::clone(filter.expression())].into_iter().chain(ranked).collect();
        let (sources, schema) = (filter.column_indices().to_vec(), Arc::clone(filter.schema()));
        let join = &mut sides.join;
        join.spec.filter =
            Some(JoinFilter::new(IndexedExpr::try_new(plan, parts)?, sources, schema));
        (join.can_sort_merge, join.index_bytes_per_row) =
            (false, lookups.len() * INDEX_BYTES_PER_ROW);
        join.context.decide(rewrite.count("indexes", lookups.len()));
        let drops_unmatched = matches!(join.spec.kind, JoinType::Inner | JoinType::LeftSemi)
            || join.spec.kind != JoinType::Full && join.hashed == JoinSide::Left;
        match &lookups[..] {
            [only] if drops_unmatched => bounds::filter_streamed(sides, only),
            _ => Ok(sides),
        }
    }
}

before_and_after!(RangeJoin, "SELECT id FROM facts JOIN dims ON v >= lo AND v < hi");
