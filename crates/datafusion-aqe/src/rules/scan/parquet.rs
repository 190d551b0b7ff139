//! Plans each Parquet scan of a fragment that is about to run here: which rows it reads, whether it
//! filters them before decoding, and in what pieces.

use std::sync::Arc;

use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use itertools::Itertools;

use super::footers::Footers;
use super::split::ScanSplit;
use super::{FilteredScan, key_pruning, late_widening, row_filter};
use crate::plan::{Plan, filter, nodes};
use crate::rules::PlanningContext;
use crate::rules::step::{Planned, Then, done, side_by_side};

#[derive(Clone)]
pub(crate) struct ParquetPlanner {
    pub context: Arc<PlanningContext>,
    pub footers: Footers,
    /// How many a local scan may be divided for.
    pub partitions: usize,
}

impl ParquetPlanner {
    pub fn plan(self, fragment: Plan) -> Planned<Plan> {
        self.clone().filtered_scans(fragment).then(move |fragment| {
            let (partitions, scale) = (self.partitions, self.context.options.scale);
            done(ScanSplit { partitions, scale, footers: &self.footers }.apply(fragment)?)
        })
    }

    fn filtered_scans(self, node: Plan) -> Planned<Plan> {
        if let Some(filtered) = FilteredScan::of(&node) {
            return self.filtered_scan(node, filtered);
        }
        let has_work = |input: &&Plan| nodes(input).any(|it| FilteredScan::of(it).is_some());
        let at = node.children().iter().positions(has_work).collect_vec();
        let mut inputs = node.children().into_iter().cloned().collect_vec();
        let planned = at.iter().map(|&at| {
            let (planner, input) = (self.clone(), Arc::clone(&inputs[at]));
            || planner.filtered_scans(input)
        });
        side_by_side(planned.collect_vec()).then(move |planned| {
            at.iter().zip(planned).for_each(|(&at, input)| inputs[at] = input);
            done(if at.is_empty() { node } else { replace_children_if_necessary(node, inputs)? })
        })
    }

    fn filtered_scan(self, node: Plan, filtered: FilteredScan) -> Planned<Plan> {
        let Self { context, footers, .. } = self;
        let selections = key_pruning::select(&context, &footers, &filtered);
        let scan = selections.as_ref().map(|it| it.apply(filtered.scan.clone())).transpose()?;
        let is_large = selections.as_ref().is_none_or(|it| 4 * it.kept_rows() > it.all_rows());
        let row_filter =
            match is_large && filtered.may_gain_by_row_filter(context.config(), &context.options) {
                true => row_filter::choose(
                    Arc::clone(&context),
                    &footers,
                    &filtered,
                    scan.clone().unwrap_or(filtered.scan.clone()),
                ),
                false => done(None),
            };
        row_filter.then(move |row_filter| {
            let scan = match (scan, row_filter) {
                (None, None) => {
                    return done(
                        late_widening::rewrite(&context, &footers, &filtered)?.unwrap_or(node),
                    );
                }
                (scan, Some(row_filter)) => {
                    scan.unwrap_or(filtered.scan).with_predicate(row_filter)?
                }
                (Some(scan), None) => scan,
            };
            done(filter(scan.into_plan(), filtered.predicate)?)
        })
    }
}
