//! Measures how many pairs a range or an OR of equalities keeps, for the search for an order.
//! Without a figure, it would take such a join for a cross product and put it last.

use super::Region;
use super::assemble::join_filter;
use crate::operators::lookups_of;
use crate::plan::lookup::Lookup;
use crate::rules::costs::PAIRS_WORTH_SPARING;
use crate::rules::join::forecast;
use crate::rules::prelude::*;
use crate::rules::reorder::{ColumnId, KeylessLink};
use crate::stage::tasks::side_by_side;

impl Region {
    /// Every relation must still be an input by itself.
    pub(super) async fn measure_searches(&mut self) -> Result<()> {
        let links = if self.inputs.len() > 2 { self.graph.keyless_links() } else { Vec::new() };
        let measures: Vec<_> =
            links.into_iter().filter_map(|link| self.measure(link).transpose()).try_collect()?;
        for (link, share) in side_by_side(measures).await? {
            self.graph.set_searched(&link, share);
        }
        Ok(())
    }

    /// `None` if no index would narrow its search.
    fn measure(
        &self,
        link: KeylessLink,
    ) -> Result<Option<impl Future<Output = Result<(KeylessLink, f64)>> + use<>>> {
        let inputs = self.inputs.iter().filter(|input| link.relations.contains(input.set));
        let Some([left, right]) = inputs.collect_array() else { return Ok(None) };
        // A mark is not a column of any input yet.
        let is_at_hand =
            |id| left.position(ColumnId(id)).or(right.position(ColumnId(id))).is_some();
        if !columns_of(&link.condition).into_iter().all(is_at_hand) {
            return Ok(None);
        }
        let filter = join_filter(&link.condition, left, right)?;
        let (lookups, context) = (lookups_of(&filter, true), Arc::clone(&self.context));
        let is_on = context.allows(if lookups.len() > 1 {
            DecisionKind::OrJoin
        } else {
            DecisionKind::RangeJoin
        });
        let sides = [left.subplan.clone(), right.subplan.clone()];
        let [left_rows, right_rows] = sides.each_ref().map(|side| side.estimate.rows);
        let takes_sample = context.capabilities.streams
            && left_rows * right_rows >= context.options.scale.of(PAIRS_WORTH_SPARING) as f64;
        // Most such joins give a row of the larger side one partner.
        let guess = 1.0 / left_rows.min(right_rows).max(1.0);
        Ok((is_on && lookups.iter().any(Lookup::is_narrow)).then_some(async move {
            let share = if takes_sample {
                forecast(&context, &filter, &[], sides.each_ref()).await?
            } else {
                None
            };
            Ok((link, share.map_or(guess, |it| it.found.min(1.0))))
        }))
    }
}
