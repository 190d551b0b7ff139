//! Offers the keys of a region's finished pieces to its other pieces.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use super::Region;
use crate::exec::input::{Input, Rows};
use crate::plan::estimate::Estimate;
use crate::plan::expr::column;
use crate::report::{Decision, DecisionKind, Objection, Quantity};
use crate::rules::reorder::{ColumnId, KeyLink, RelationSet};
use crate::rules::runtime_filter::{self, RuntimeFilter, push_down};
use crate::stage::keys::KeySet;

/// A finished piece is copied for a filter only if that at least halves it.
const WORTH_COPYING: f64 = 0.5;

/// A filter that one piece could put on another.
struct Offer {
    source: usize,
    targets: Vec<ColumnId>,
    filter: RuntimeFilter,
}

impl Region {
    /// The set of a finished piece's values in `columns`, gathered once.
    pub(super) async fn key_set(
        &mut self,
        piece: usize,
        columns: Vec<ColumnId>,
    ) -> Result<Option<Arc<KeySet>>> {
        let piece = &mut self.pieces[piece];
        let positions =
            columns.iter().map(|&column| piece.position(column)).collect::<Option<Vec<_>>>();
        let (Some(stage), Some(positions)) = (piece.input.stage(), positions) else {
            return Ok(None);
        };
        if !self.query.options.enable_key_statistics {
            return Ok(None);
        }
        if let Some(known) = piece.key_sets.get(&columns) {
            return Ok(known.clone());
        }
        let set = self.query.key_set(stage, &positions).await?.map(Arc::new);
        piece.key_sets.insert(columns, set.clone());
        Ok(set)
    }

    /// The best filter for each key of `target` that it has not had yet.
    async fn offers(&mut self, target: usize) -> Result<Vec<Offer>> {
        let mut offers = Vec::new();
        for source in 0..self.pieces.len() {
            let (from, to) = (&self.pieces[source], &self.pieces[target]);
            if self.query.options.enable_runtime_filters
                && source != target
                && from.is_finished()
                && runtime_filter::is_worth_trying(&from.input.estimate, &to.input.estimate)
            {
                let links = self.graph.links(from.set, to.set);
                offers.extend(self.offers_from(source, target, &links).await?);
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
        Ok(offers)
    }

    async fn offers_from(
        &mut self,
        source: usize,
        target: usize,
        links: &[KeyLink],
    ) -> Result<Vec<Offer>> {
        let mut offers = Vec::new();
        for link in links {
            offers.extend(self.offer(source, target, std::slice::from_ref(link)).await?);
        }
        // Each column alone may match where their combination does not.
        let kept: f64 = offers.iter().map(|offer| offer.filter.expected_share).product();
        let (from, to) = (&self.pieces[source].input.estimate, &self.pieces[target].input.estimate);
        if links.len() > 1 && kept > 0.1 && from.rows * 4.0 < to.rows * kept {
            offers.extend(self.offer(source, target, links).await?);
        }
        Ok(offers)
    }

    async fn offer(
        &mut self,
        source: usize,
        target: usize,
        links: &[KeyLink],
    ) -> Result<Option<Offer>> {
        let Some(set) =
            self.key_set(source, links.iter().map(|link| link.source).collect()).await?
        else {
            return Ok(None);
        };
        let (from, to) = (&self.pieces[source], &self.pieces[target]);
        let (from_schema, to_schema) = (from.input.schema(), to.input.schema());
        let positions =
            links.iter().map(|link| Some([from.position(link.source)?, to.position(link.target)?]));
        let Some(positions) = positions.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let same_types = positions
            .iter()
            .all(|[s, t]| from_schema.field(*s).data_type() == to_schema.field(*t).data_type());
        if !same_types || to.tried.iter().any(|tried| tried.as_ptr() == Arc::as_ptr(&set)) {
            return Ok(None);
        }
        let (from_size, to_size) = (&from.input.estimate, &to.input.estimate);
        let share = match positions[..] {
            [[s, t]] => {
                runtime_filter::expected_share(&set, &from_size.columns[s], &to_size.columns[t])
            }
            _ => Some(from_size.kept_share()),
        };
        let share = share.filter(|share| {
            to.is_finished() || runtime_filter::is_worth_applying(*share, from_size, to_size)
        });
        Ok(share.map(|expected_share| Offer {
            source,
            targets: links.iter().map(|link| link.target).collect(),
            filter: RuntimeFilter {
                keys: positions.iter().map(|[_, t]| column(&to_schema, *t)).collect(),
                null_passes: set.has_null && links.iter().any(|link| link.null_matches),
                expected_share,
                may_rest: true,
                rows_to_judge: self.query.options.scale.of(runtime_filter::ROWS_TO_JUDGE),
                set,
            },
        }))
    }

    /// A piece's estimate, if it were given its filters now. They are held back until it starts,
    /// since better ones may come.
    pub(super) async fn filtered_estimate(&mut self, piece: usize) -> Result<Estimate> {
        let offers =
            if self.pieces[piece].is_finished() { Vec::new() } else { self.offers(piece).await? };
        Ok(with_filters(self.pieces[piece].input.estimate.clone(), &offers))
    }

    /// Puts their filters on the unfinished pieces that are about to start.
    pub(super) async fn apply_filters(
        &mut self,
        is_starting: impl Fn(RelationSet) -> bool,
    ) -> Result<()> {
        for piece in 0..self.pieces.len() {
            if !self.pieces[piece].is_finished() && is_starting(self.pieces[piece].set) {
                let offers = self.offers(piece).await?;
                self.decline_others(piece, &offers);
                self.accept(piece, offers)?;
            }
        }
        Ok(())
    }

    /// Reports the finished pieces that share a key with `target` and will not filter it.
    fn decline_others(&self, target: usize, offers: &[Offer]) {
        let (options, to) = (&self.query.options, &self.pieces[target]);
        let objection = if !options.enable_runtime_filters {
            Objection::turned_off("aqe.enable_runtime_filters")
        } else if !options.enable_key_statistics {
            Objection::turned_off("aqe.enable_key_statistics")
        } else {
            Objection::new("it would remove little")
        };
        let unused = self
            .pieces
            .iter()
            .enumerate()
            .filter(|(source, _)| offers.iter().all(|o| o.source != *source));
        for (_, from) in unused.filter(|(_, from)| from.is_finished() && to.tried.is_empty()) {
            if !self.graph.links(from.set, to.set).is_empty() {
                let rewrite = Decision::new(
                    DecisionKind::RuntimeFilter,
                    format!("{} by the keys of {}", to.label, from.label),
                )
                .count("source_rows", from.input.estimate.rows as usize)
                .count("est_target_rows", to.input.estimate.rows as usize);
                self.query.decline(rewrite, objection);
            }
        }
    }

    fn accept(&mut self, target: usize, offers: Vec<Offer>) -> Result<()> {
        if offers.is_empty() {
            return Ok(());
        }
        for Offer { source, targets, filter } in &offers {
            let keys =
                targets.iter().map(|column| self.graph.columns.field(column.0).name()).join(", ");
            let subject =
                format!("{keys} by a {} from {}", filter.set.kind(), self.pieces[*source].label);
            self.query.decide(
                Decision::new(DecisionKind::RuntimeFilter, subject)
                    .count("keys", filter.set.distinct)
                    .count("est_target_rows", self.pieces[target].input.estimate.rows as usize)
                    .with("est_kept", Quantity::Share(filter.expected_share)),
            );
        }
        let piece = &mut self.pieces[target];
        piece.tried.extend(offers.iter().map(|offer| Arc::downgrade(&offer.filter.set)));
        piece.give_another_chance();
        let estimate = with_filters(piece.input.estimate.clone(), &offers);
        let filters = offers.into_iter().map(|offer| offer.filter).collect();
        piece.input =
            Input::planned(push_down(&piece.input.clone().into_plan(), filters)?, estimate);
        Ok(())
    }

    /// Filters one finished piece by the others, so that a filter travels along a chain of small
    /// tables that ran side by side. False if none would shrink much.
    pub(super) async fn filter_finished_pieces(&mut self) -> Result<bool> {
        // With nothing left to filter, the join does as well itself.
        if self.pieces.len() < 3 || self.pieces.iter().all(|piece| piece.is_finished()) {
            return Ok(false);
        }
        for target in 0..self.pieces.len() {
            let Rows::Stored(stage) = self.pieces[target].input.rows.clone() else { continue };
            let mut useful = Vec::new();
            let offers = self.offers(target).await?;
            let is_last_word = offers.is_empty();
            for mut offer in offers {
                self.pieces[target].tried.push(Arc::downgrade(&offer.filter.set));
                let (mut tested, mut passed) = (0, 0);
                for batch in stage.sample() {
                    tested += batch.num_rows();
                    passed += offer.filter.test(&batch)?.count_set_bits();
                }
                offer.filter.expected_share = passed as f64 / tested.max(1) as f64;
                offer.filter.may_rest = false;
                useful.extend(
                    (tested > 0 && offer.filter.expected_share <= WORTH_COPYING).then_some(offer),
                );
            }
            drop(stage);
            if !useful.is_empty() {
                self.accept(target, useful)?;
                let mut piece = self.pieces.remove(target);
                piece.key_sets.clear();
                piece.input = piece.input.finish(&self.query).await?;
                self.add(piece);
            }
            if !is_last_word {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn with_filters(mut estimate: Estimate, offers: &[Offer]) -> Estimate {
    for Offer { filter, .. } in offers {
        estimate.rows *= filter.expected_share;
        filter.narrow(&mut estimate.columns);
    }
    estimate
}
