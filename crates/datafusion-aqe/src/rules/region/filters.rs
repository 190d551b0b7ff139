//! Offers the keys of a region's finished inputs to its other inputs.

use super::{JoinInput, Region};
use crate::operators::RuntimeFilter;
use crate::rules::join::broadcast::is_dense;
use crate::rules::prelude::*;
use crate::rules::reorder::{ColumnId, KeyLink, RelationSet};
use crate::rules::runtime_filter::{self, push_down};
use crate::rules::subplan::Rows;

/// A finished input is copied for a filter only if that at least halves it.
const WORTH_COPYING: f64 = 0.5;
/// Keys that span less of the other input's keys than this are worth gathering for that alone.
const NARROW_SPAN: f64 = 0.26;

/// A filter on several keys together is tried if those on each leave more, of a side so much larger.
const SHARE_NOT_WORTH_COMBINING: f64 = 0.1;
const LEAST_RATIO_TO_COMBINE: f64 = 4.0;

/// A filter that one input could put on another.
struct Offer {
    source: usize,
    targets: Vec<ColumnId>,
    filter: RuntimeFilter,
}

impl Region {
    /// Whether the keys of `from` are worth gathering for the sake of `to`.
    pub(super) fn could_filter(&self, from: &JoinInput, to: &JoinInput) -> bool {
        let (from_size, to_size) = (&from.subplan.estimate, &to.subplan.estimate);
        let links = self.graph.links(from.set, to.set);
        let covered = links.iter().filter_map(|link| {
            let source = from.column(link.source)?;
            let share = to.column(link.target)?.share_covered_by(source);
            // Probing a dense table that is hashed anyway costs no more than the filter would.
            let rows = from_size.rows;
            let is_probed_at_once = self.inputs.len() == 2
                && rows <= 2.0 * share * to_size.rows
                && source.range.as_ref().is_some_and(|r| is_dense(rows, r, self.context.config()));
            (!is_probed_at_once).then_some(share)
        });
        let covered = covered
            .filter(|share| *share < NARROW_SPAN && self.demand == Demand::AllRows)
            .fold(1.0, f64::min);
        self.context.allows(DecisionKind::RuntimeFilter)
            && !links.is_empty()
            && runtime_filter::is_worth_trying(from_size, to_size, covered)
    }

    /// The best filter for each key of `target` that it has not had yet.
    fn offers(&mut self, target: usize) -> Vec<Offer> {
        let mut offers = Vec::new();
        for source in 0..self.inputs.len() {
            let (from, to) = (&self.inputs[source], &self.inputs[target]);
            if source != target && from.is_finished() && self.could_filter(from, to) {
                let links = self.graph.links(from.set, to.set);
                offers.extend(self.offers_from(source, target, &links));
            }
        }
        offers.sort_by(|a, b| a.filter.expected_share.total_cmp(&b.filter.expected_share));
        let mut offers = offers.into_iter().unique_by(|offer| offer.targets.clone()).collect_vec();
        // One source's keys are not independent, so only its best is counted on.
        let mut counted = Vec::new();
        for offer in &mut offers {
            if counted.contains(&offer.source) {
                offer.filter.expected_share = 1.0;
            }
            counted.push(offer.source);
        }
        offers
    }

    fn offers_from(&mut self, source: usize, target: usize, links: &[KeyLink]) -> Vec<Offer> {
        let mut offers = Vec::new();
        for link in links {
            offers.extend(self.offer(source, target, std::slice::from_ref(link)));
        }
        // Each column alone may match where their combination does not.
        let kept: f64 = offers.iter().map(|offer| offer.filter.expected_share).product();
        let (from, to) =
            (&self.inputs[source].subplan.estimate, &self.inputs[target].subplan.estimate);
        if links.len() > 1
            && self.missing_keys.is_empty()
            && kept > SHARE_NOT_WORTH_COMBINING
            && from.rows * LEAST_RATIO_TO_COMBINE < to.rows * kept
        {
            offers.extend(self.offer(source, target, links));
        }
        offers
    }

    fn offer(&mut self, source: usize, target: usize, links: &[KeyLink]) -> Option<Offer> {
        let set = self.key_set(source, links.iter().map(|link| link.source).collect())?;
        let (from, to) = (&self.inputs[source], &self.inputs[target]);
        let (from_schema, to_schema) = (from.subplan.schema(), to.subplan.schema());
        let positions =
            links.iter().map(|link| Some([from.position(link.source)?, to.position(link.target)?]));
        let positions = positions.collect::<Option<Vec<_>>>()?;
        let same_types = positions
            .iter()
            .all(|[s, t]| from_schema.field(*s).data_type() == to_schema.field(*t).data_type());
        if !same_types || to.tried.iter().any(|tried| tried.as_ptr() == Arc::as_ptr(&set)) {
            return None;
        }
        let (from_size, to_size) = (&from.subplan.estimate, &to.subplan.estimate);
        let share = match positions[..] {
            [[s, t]] => {
                let (source, target) = (&from_size.columns[s], &to_size.columns[t]);
                runtime_filter::expected_share(&set, source, target, to_size.unfiltered_rows)
            }
            _ => Some(from_size.kept_share()),
        };
        let share = share.filter(|share| {
            to.is_finished() || runtime_filter::is_worth_applying(*share, from_size, to_size)
        });
        share.map(|expected_share| Offer {
            source,
            targets: links.iter().map(|link| link.target).collect(),
            filter: RuntimeFilter {
                keys: positions.iter().map(|[_, t]| column(&to_schema, *t)).collect(),
                null_passes: set.has_null && links.iter().any(|link| link.null_matches),
                expected_share,
                // It would let parts of groups through, which the query as written never has.
                may_rest: !self.graph.can_fail(),
                rows_to_judge: runtime_filter::rows_to_judge(
                    self.context.config().execution.batch_size.get(),
                ),
                set,
            },
        })
    }

    /// An input's estimate, if it were given its filters now. They are held back until it starts,
    /// since better ones may come.
    pub(super) fn filtered_estimate(&mut self, input: usize) -> Estimate {
        let offers = if self.inputs[input].is_finished() { Vec::new() } else { self.offers(input) };
        with_filters(self.inputs[input].subplan.estimate.clone(), &offers)
    }

    /// Puts their filters on the unfinished inputs that are about to start.
    pub(super) fn apply_filters(
        &mut self,
        is_starting: impl Fn(RelationSet) -> bool,
    ) -> Result<()> {
        for input in 0..self.inputs.len() {
            if !self.inputs[input].is_finished() && is_starting(self.inputs[input].set) {
                let offers = self.offers(input);
                self.decline_others(input, &offers);
                self.accept(input, offers)?;
            }
        }
        Ok(())
    }

    /// The same without testing a row, so that none is held up.
    pub(super) fn apply_bounds(&mut self, set: RelationSet) -> Result<()> {
        let at = self.inputs.iter().position(|it| it.set == set && !it.is_finished());
        let Some(at) = at.filter(|_| !self.graph.can_fail()) else { return Ok(()) };
        let filters = self.offers(at).into_iter().map(|offer| offer.filter).collect();
        let own = &mut self.inputs[at].subplan;
        if let Rows::Planned(plan) = &own.rows {
            *own =
                Subplan::planned(runtime_filter::skip_only(plan, filters)?, own.estimate.clone());
        }
        Ok(())
    }

    /// Reports the finished inputs that share a key with `target` and will not filter it.
    fn decline_others(&self, target: usize, offers: &[Offer]) {
        let (context, to) = (&self.context, &self.inputs[target]);
        let objection = match context.objection_to(DecisionKind::RuntimeFilter) {
            Some(objection) => objection,
            None if !context.options.enable_key_statistics => {
                Objection::turned_off("aqe.enable_key_statistics")
            }
            None => Objection::new("the filter would remove too few rows to pay"),
        };
        for (source, from) in self.inputs.iter().enumerate() {
            let is_unused = to.tried.is_empty() && offers.iter().all(|it| it.source != source);
            if is_unused && from.is_finished() && !self.graph.links(from.set, to.set).is_empty() {
                let subject = format!("{} by the keys of {}", to.label, from.label);
                let rewrite = Decision::new(DecisionKind::RuntimeFilter, subject)
                    .count("source_rows", from.subplan.estimate.rows as usize)
                    .count("est_target_rows", to.subplan.estimate.rows as usize);
                context.decline(rewrite, objection);
            }
        }
    }

    fn accept(&mut self, target: usize, offers: Vec<Offer>) -> Result<()> {
        if offers.is_empty() {
            return Ok(());
        }
        for Offer { source, targets, filter } in &offers {
            let keys = targets.iter().map(|column| self.graph.columns.field(column.0).name());
            let (kind, source) = (filter.set.kind(), &self.inputs[*source].label);
            let text = format!("{} by a {kind} from {source}", keys.clone().join(", "));
            let subject = Subject::new(Role::RuntimeFilter, text)
                .columns(keys)
                .tables([&self.inputs[target].label]);
            self.context.decide(
                Decision::new(DecisionKind::RuntimeFilter, subject)
                    .count("keys", filter.set.distinct)
                    .count("est_target_rows", self.inputs[target].subplan.estimate.rows as usize)
                    .with("est_kept", Quantity::Share(filter.expected_share)),
            );
        }
        let input = &mut self.inputs[target];
        input.tried.extend(offers.iter().map(|offer| Arc::downgrade(&offer.filter.set)));
        input.give_another_chance();
        let estimate = with_filters(input.subplan.estimate.clone(), &offers);
        let filters = offers.into_iter().map(|offer| offer.filter).collect();
        input.subplan =
            Subplan::planned(push_down(&input.subplan.clone().into_plan(), filters)?, estimate);
        Ok(())
    }

    /// Filters one finished input by the others, so that a filter travels along a chain of small
    /// tables that ran side by side. Gives that input, to be stored again, if any would shrink much.
    pub(super) fn filter_a_finished_input(&mut self) -> Result<Option<usize>> {
        // With nothing left to filter, the join does as well itself.
        if self.inputs.len() < 3 || self.inputs.iter().all(|input| input.is_finished()) {
            return Ok(None);
        }
        for target in 0..self.inputs.len() {
            let Rows::Stored(stage) = self.inputs[target].subplan.rows.clone() else { continue };
            while let offers = self.offers(target)
                && !offers.is_empty()
                && self.missing_keys.is_empty()
            {
                let (sample, mut useful) = (stage.sample(), Vec::new());
                for mut offer in offers {
                    self.inputs[target].tried.push(Arc::downgrade(&offer.filter.set));
                    let passed = sample.batches().map(|batch| offer.filter.test(batch));
                    let passed: usize =
                        passed.map_ok(|rows| rows.count_set_bits()).sum::<Result<_>>()?;
                    offer.filter.expected_share = passed as f64 / sample.rows().max(1) as f64;
                    offer.filter.may_rest = false;
                    let is_useful =
                        sample.rows() > 0 && offer.filter.expected_share <= WORTH_COPYING;
                    useful.extend(is_useful.then_some(offer));
                }
                if !useful.is_empty() {
                    self.accept(target, useful)?;
                    self.inputs[target].key_sets.clear();
                    return Ok(Some(target));
                }
            }
        }
        Ok(None)
    }
}

fn with_filters(mut estimate: Estimate, offers: &[Offer]) -> Estimate {
    for Offer { filter, .. } in offers {
        estimate.rows *= filter.expected_share;
        filter.narrow(&mut estimate.columns);
    }
    estimate
}
