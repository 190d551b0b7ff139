//! Measures how many pairs a range or an OR of equalities keeps, for the search for an order.
//! Without a figure, it would take such a join for a cross product and put it last.

use datafusion::common::Result;
use itertools::Itertools;

use super::Region;
use super::assemble::join_filter;
use crate::operators::lookups_of;
use crate::plan::expr::columns_of;
use crate::plan::lookup::Lookup;
use crate::rules::join::{LEAST_PAIRS, forecast};
use crate::rules::reorder::{ColumnId, KeylessLink};
use crate::rules::step::{Planned, Then, done, side_by_side};

impl Region {
    /// Every relation must still be an input by itself.
    pub(super) fn measure_searches(mut self) -> Planned<Self> {
        let links = if self.inputs.len() > 2 { self.graph.keyless_links() } else { Vec::new() };
        let measures = links.into_iter().filter_map(|link| self.measure(link).transpose());
        side_by_side(measures.collect::<Result<Vec<_>>>()?).map_done(move |measured| {
            measured.iter().for_each(|(link, share)| self.graph.set_searched(link, *share));
            self
        })
    }

    /// `None` if no index would narrow its search.
    fn measure(
        &self,
        link: KeylessLink,
    ) -> Result<Option<impl FnOnce() -> Planned<(KeylessLink, f64)> + Send + use<>>> {
        let inputs = self.inputs.iter().filter(|input| link.relations.contains(input.set));
        let Some([left, right]) = inputs.collect_array() else { return Ok(None) };
        // A mark is not a column of any input yet.
        let is_at_hand =
            |id| left.position(ColumnId(id)).or(right.position(ColumnId(id))).is_some();
        if !columns_of(&link.condition).into_iter().all(is_at_hand) {
            return Ok(None);
        }
        let filter = join_filter(&link.condition, left, right)?;
        let (lookups, options) = (lookups_of(&filter, true), &self.context.options);
        let is_on =
            if lookups.len() > 1 { options.enable_or_join } else { options.enable_range_join };
        let sides = [left.subplan.clone(), right.subplan.clone()];
        let [left_rows, right_rows] = sides.each_ref().map(|side| side.estimate.rows);
        let takes_sample = self.context.capabilities.can_look_ahead
            && left_rows * right_rows >= options.scale.of(LEAST_PAIRS) as f64;
        // Most such joins give a row of the larger side one partner.
        let guess = 1.0 / left_rows.min(right_rows).max(1.0);
        Ok((is_on && lookups.iter().any(Lookup::is_narrow)).then_some(move || {
            let share =
                if takes_sample { forecast(&filter, &[], sides.each_ref()) } else { done(None) };
            share.map_done(move |share| (link, share.map_or(guess, |it| it.found.min(1.0))))
        }))
    }
}
