//! Has a Parquet scan test its filter before it decodes its other columns, where a sample shows that
//! this pays. The scan judges each batch again, and the filter above it still decides every row.
//!
//! Only conditions that cannot fail are moved. The cheapest for each row that it drops comes first.
//!
//! ```text
//! Filter on v = 7             Filter on v = 7
//!   scan of v, a, b    =>       scan of v, and of a and b where v = 7
//! ```

use datafusion::physical_expr::conjunction;

use super::footers::{ColumnCost, Footers};
use super::selection::selected_share;
use super::{FilteredScan, cost_of_waiting, hinted};
use crate::operators::{Hint, KeyFilterExpr, ScanHintExpr, share_of_decoding};
use crate::plan::expr::passing_rows;
use crate::plan::source::as_parquet;
use crate::rules::peek::SMALL_SAMPLE;
use crate::rules::prelude::*;
use crate::rules::selectivity::{kept_share, share_within_bounds};

/// With fewer values in its other columns, a sample costs more than a row filter saves.
pub(super) const LEAST_VALUES: usize = 2_000_000;
const LEAST_LOOKUP_VALUES: usize = 500_000;
/// A smaller file has one page for each column, and a second pass costs as much as opening it.
const LEAST_ROWS_FOR_A_FILE: usize = 8192;
const MOST_GUESSED_SHARE: f64 = 0.1;
/// Pages that hold a kept row are still read and decompressed.
pub(super) const MOST_DECODING: f64 = 0.25;
pub(super) const TOO_MANY_KEPT: &str = "the filter keeps too many rows for two passes to pay";
const SHARE_LEFT_BY_GOOD_PRUNING: f64 = 0.25;
const LEAST_COST_RATIO: f64 = 1.5;

impl FilteredScan {
    /// Whether its source can be given a row filter.
    pub(super) fn takes_row_filter(&self, config: &ConfigOptions) -> bool {
        as_parquet(&self.scan.config)
            .is_some_and(|own| !own.table_parquet_options().global.pushdown_filters)
            && !config.execution.parquet.pushdown_filters
            && self.scan.config.file_source.table_schema().virtual_columns().is_empty()
            && !has_row_filter(&self.scan)
            && hinted(&self.scan.config, Hint::ByKeys).is_none()
            && is_movable(&self.predicate)
    }

    /// The parts of its filter that a scan may test.
    pub(super) fn safe_parts(&self) -> Vec<Expr> {
        let schema = self.leaf.schema();
        let reads_flat =
            |part: &Expr| columns_of(part).iter().all(|&at| is_flat(schema.field(at).data_type()));
        let parts = split_conjunction(&self.predicate).into_iter();
        parts.filter(|part| !can_fail(part, &schema) && reads_flat(part)).cloned().collect()
    }

    /// Whether its size and a guess make it worth a sample.
    fn may_gain_by_row_filter(&self, site: &Site) -> bool {
        let Site { config, options, .. } = *site;
        let others = self.leaf.schema().fields().len() - columns_of(&self.predicate).len();
        let is_promising = || {
            let size = estimate(&self.leaf);
            let least_rows = options.scale.of(LEAST_ROWS_FOR_A_FILE) * self.scan.files().count();
            size.rows >= least_rows as f64
                && size.rows * others as f64
                    >= options.scale.of(LEAST_VALUES + cost_of_waiting(&self.scan, 2)) as f64
                && kept_share(&conjunction(self.safe_parts()), &size.columns) <= MOST_GUESSED_SHARE
        };
        // Cached columns are not decoded.
        others > 0
            && options.column_cache_size.bytes() == 0
            && self.takes_row_filter(config)
            && is_promising()
            && !self.is_served_by_statistics(site)
    }

    /// A sample of a lookup would read all that the scan itself reads.
    fn is_served_by_statistics(&self, site: &Site) -> bool {
        let (size, predicate) = (estimate(&self.leaf), &self.predicate);
        let is_little = |share: f64| {
            let values = (share * size.rows) as usize * size.columns.len();
            // What statistics leave of a range is mostly within it.
            let is_range = share_within_bounds(predicate, &size.columns) < 1.0;
            values < site.options.scale.of(LEAST_LOOKUP_VALUES)
                || is_range && kept_share(predicate, &size.columns) > MOST_DECODING * share
        };
        selected_share(&self.scan).is_some_and(|it| it <= SHARE_LEFT_BY_GOOD_PRUNING)
            || self.share_read(site).is_some_and(is_little)
    }
}

fn is_row_filter(part: &Expr) -> bool {
    part.downcast_ref::<ScanHintExpr>().is_some_and(|own| own.hint == Hint::RowFilter)
}

fn has_row_filter(scan: &Scan) -> bool {
    hinted(&scan.config, Hint::RowFilter).is_some()
}

pub(in crate::rules) struct RowFilter {
    filtered: FilteredScan,
    of_tested: ColumnCost,
    of_others: ColumnCost,
}

#[async_trait]
impl Rule for RowFilter {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let filtered = FilteredScan::of(node).filter(|it| it.may_gain_by_row_filter(site))?;
        let (footers, schema, tested) =
            (Footers::at(site)?, filtered.leaf.schema(), columns_of(&filtered.predicate));
        let names = schema.fields().iter().map(|field| field.name().as_str()).enumerate();
        let [of_tested, of_others] = [true, false].map(|is_tested| {
            let names = names.clone().filter(|(at, _)| tested.contains(at) == is_tested);
            footers.cost_of(&filtered.scan, &names.map(|(_, name)| name).collect_vec())
        });
        Some(Self { filtered, of_tested: of_tested?, of_others: of_others? })
    }

    fn may_gain(node: &Plan, site: &Site) -> bool {
        FilteredScan::of(node).is_some_and(|it| it.may_gain_by_row_filter(site))
    }

    fn decision(&self) -> Option<Decision> {
        let (rewrite, rows) = (
            self.filtered.decision(DecisionKind::RowFilter, str::to_owned),
            estimate(&self.filtered.leaf).rows,
        );
        Some(
            rewrite
                .bytes("est_tested_columns", (rows * self.of_tested.stored_bytes) as usize)
                .bytes("est_other_columns", (rows * self.of_others.stored_bytes) as usize),
        )
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Self { filtered, of_tested, of_others } = *self;
        if of_others.decoding < LEAST_COST_RATIO * of_tested.decoding {
            return Ok(Outcome::declined(
                node,
                Objection::new("its other columns are cheap to decode"),
            ));
        }
        // What statistics skip anyway says nothing of the rest.
        let parts = filtered.safe_parts();
        let plan = filtered.scan.clone().with_predicate(conjunction(parts.clone()))?.into_plan();
        let tested = columns_of(&filtered.predicate);
        let sample = context.measure.sample(context, &plan, tested, SMALL_SAMPLE).await;
        let Some(sample) = sample else { return Ok(Outcome::unreported(node)) };
        let Trial { condition, kept, decoding } =
            Trial::of(parts, &sample.batches().collect_vec())?;
        let outcome = if decoding > MOST_DECODING {
            Outcome::declined(node, Objection::new(TOO_MANY_KEPT))
        } else {
            let scan = filtered.scan.clone().with_predicate(Hint::RowFilter.by(condition))?;
            Outcome::rewritten(filtered.over(scan)?)
        };
        Ok(outcome.with("est_kept", Quantity::Share(kept)))
    }
}

pub(super) struct Trial {
    condition: Expr,
    pub kept: f64,
    /// See [`share_of_decoding`].
    pub decoding: f64,
}

impl Trial {
    pub fn of(parts: Vec<Expr>, sample: &[&RecordBatch]) -> Result<Self> {
        let mut kept =
            sample.iter().map(|batch| BooleanBuffer::new_set(batch.num_rows())).collect_vec();
        let mut ranked = Vec::new();
        for part in parts {
            let (start, mut dropped) = (Instant::now(), 0);
            for (batch, kept) in sample.iter().zip(&mut kept) {
                let passing = passing_rows(&part, batch)?;
                dropped += passing.len() - passing.count_set_bits();
                *kept = &*kept & &passing;
            }
            ranked.push((start.elapsed().as_secs_f64() / dropped as f64, part));
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let rows = kept.iter().map(BooleanBuffer::len).sum::<usize>().max(1) as f64;
        Ok(Self {
            condition: conjunction(ranked.into_iter().map(|(_, part)| part)),
            kept: kept.iter().map(BooleanBuffer::count_set_bits).sum::<usize>() as f64 / rows,
            decoding: kept.iter().map(|it| share_of_decoding(it) * it.len() as f64).sum::<f64>()
                / rows,
        })
    }
}

/// For a scan of an optimized plan that has a row filter.
pub(in crate::rules) struct SwitchOn(Plan);

#[async_trait]
impl Rule for SwitchOn {
    fn find(node: &Plan, _: &Site) -> Option<Self> {
        switched_on(node).map(Self)
    }

    async fn apply(self: Box<Self>, _: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        Ok(Outcome::unreported(self.0))
    }
}

/// Had that been done earlier, DataFusion would have made every other predicate a row filter too, and
/// removed the filter above.
fn switched_on(node: &Plan) -> Option<Plan> {
    let scan = Scan::of(node).filter(has_row_filter)?;
    let (source, all) = (as_parquet(&scan.config)?, scan.config.file_source.filter()?);
    let parts = split_conjunction(&all).into_iter().filter(|part| !part.is::<KeyFilterExpr>());
    let (filters, others): (Vec<_>, Vec<_>) = parts.cloned().partition(is_row_filter);
    let parts = filters.into_iter().chain(others.into_iter().map(|part| Hint::PruneOnly.by(part)));
    let source = source
        .with_predicate(conjunction(parts))
        .with_pushdown_filters(true)
        .with_reorder_filters(false);
    Some(scan.with_source(Arc::new(source)).into_plan())
}

before_and_after!(RowFilter, "SELECT note, name FROM facts WHERE v = 7");
