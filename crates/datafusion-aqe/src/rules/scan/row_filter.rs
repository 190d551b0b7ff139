//! Has a Parquet scan test its filter before it decodes its other columns, where a sample shows that
//! this pays. The scan judges each batch again, and the filter above it still decides every row.
//!
//! Only conditions that cannot fail are moved. The cheapest for each row that it drops comes first.
//!
//! ```text
//! Filter on v = 7             Filter on v = 7
//!   scan of v, a, b    =>       scan of v, and of a and b where v = 7
//! ```

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::physical_expr::{conjunction, split_conjunction};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use itertools::Itertools;

use super::FilteredScan;
use super::footers::Footers;
use super::key_pruning::rows_of_lookup;
use crate::compat::short_circuit::each_behind_the_last;
use crate::config::AdaptiveOptions;
use crate::operators::{Hint, KeyFilterExpr, ScanHintExpr, share_of_decoding};
use crate::plan::expr::{columns_of, passing_rows};
use crate::plan::scan::Scan;
use crate::plan::source::{is_remote, label};
use crate::plan::{Expr, Plan, bare, is_flat, nodes};
use crate::report::{Decision, DecisionKind, Objection, Quantity};
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::rules::selectivity::kept_share;
use crate::rules::step::{Planned, Request, Then, ask, done};
use crate::safety::{can_fail, is_movable};

/// With fewer values in its other columns, a sample costs more than a row filter saves.
pub(super) const LEAST_VALUES: usize = 2_000_000;
const LEAST_LOOKUP_VALUES: usize = 500_000;
const MOST_GUESSED_SHARE: f64 = 0.1;
/// Pages that hold a kept row are still read and decompressed.
pub(super) const MOST_DECODING: f64 = 0.25;
pub(super) const TOO_MANY_KEPT: &str = "too many of its rows are kept";
const LEAST_COST_RATIO: f64 = 1.5;

impl FilteredScan {
    /// Whether its source can be given a row filter.
    pub(super) fn takes_row_filter(&self, config: &ConfigOptions) -> bool {
        let source = self.scan.config.file_source.downcast_ref::<ParquetSource>();
        let is_on_already =
            |own: &ParquetSource| own.table_parquet_options().global.pushdown_filters;
        source.is_some_and(|own| !is_on_already(own))
            && !config.execution.parquet.pushdown_filters
            && self.scan.config.file_source.table_schema().virtual_columns().is_empty()
            && !has_row_filter(&self.scan)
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
    pub(super) fn may_gain_by_row_filter(
        &self,
        config: &ConfigOptions,
        options: &AdaptiveOptions,
    ) -> bool {
        let others = self.leaf.schema().fields().len() - columns_of(&self.predicate).len();
        let is_promising = || {
            let size = estimate(&self.leaf);
            size.rows * others as f64 >= options.scale.of(LEAST_VALUES) as f64
                && kept_share(&conjunction(self.safe_parts()), &size.columns) <= MOST_GUESSED_SHARE
        };
        others > 0
            && self.takes_row_filter(config)
            && !is_remote(&self.scan.config)
            && is_promising()
    }
}

fn is_row_filter(part: &Expr) -> bool {
    part.downcast_ref::<ScanHintExpr>().is_some_and(|own| own.hint == Hint::RowFilter)
}

fn has_row_filter(scan: &Scan) -> bool {
    scan.config
        .file_source
        .filter()
        .is_some_and(|all| split_conjunction(&all).into_iter().any(is_row_filter))
}

/// The row filter for `filtered`, if one pays. `sampled` is its scan without what it will skip.
pub(super) fn choose(
    context: Arc<PlanningContext>,
    footers: &Footers,
    filtered: &FilteredScan,
    sampled: Scan,
) -> Planned<Option<Expr>> {
    let (schema, tested) = (filtered.leaf.schema(), columns_of(&filtered.predicate));
    let names = schema.fields().iter().map(|field| field.name().as_str()).enumerate();
    let (tested_names, other_names): (Vec<_>, Vec<_>) =
        names.partition(|(at, _)| tested.contains(at));
    let [of_tested, of_others] = [tested_names, other_names].map(|names| {
        footers.cost_of(&filtered.scan, &names.into_iter().map(|(_, name)| name).collect_vec())
    });
    let Some((of_tested, of_others)) = of_tested.zip(of_others) else { return done(None) };
    // A sample of a lookup would read all that the scan itself reads.
    let values = rows_of_lookup(footers, filtered).map(|rows| rows * schema.fields().len());
    if values.is_some_and(|it| it < context.options.scale.of(LEAST_LOOKUP_VALUES)) {
        return done(None);
    }
    let rows = estimate(&filtered.leaf).rows;
    let rewrite = Decision::new(DecisionKind::RowFilter, label(&filtered.leaf))
        .bytes("est_tested_columns", (rows * of_tested.stored_bytes) as usize)
        .bytes("est_other_columns", (rows * of_others.stored_bytes) as usize);
    let objection = if !context.options.enable_row_filters {
        Some(Objection::turned_off("aqe.enable_row_filters"))
    } else if of_others.decoding < LEAST_COST_RATIO * of_tested.decoding {
        Some(Objection::new("its other columns are cheap to decode"))
    } else {
        (!context.capabilities.can_look_ahead)
            .then_some(Objection::by("aqe.mode", "it needs a sample"))
    };
    if let Some(objection) = objection {
        context.decline(rewrite, objection);
        return done(None);
    }
    // What statistics skip anyway says nothing of the rest.
    let parts = filtered.safe_parts();
    let plan = sampled.with_predicate(conjunction(parts.clone()))?.into_plan();
    ask(|reply| Request::Sample { plan, columns: tested, reply }).then(move |sample| {
        let Some(sample) = sample else { return done(None) };
        let Trial { condition, kept, decoding } =
            Trial::of(parts, &sample.batches().collect_vec())?;
        let rewrite = rewrite.with("est_kept", Quantity::Share(kept));
        if decoding > MOST_DECODING {
            context.decline(rewrite, Objection::new(TOO_MANY_KEPT));
            return done(None);
        }
        context.decide(rewrite);
        done(Some(Hint::RowFilter.by(condition)))
    })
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

/// A replacement for a node of an optimized plan that is, or filters, a scan with a row filter.
pub(in crate::rules) fn finished(node: &Plan) -> Result<Option<Plan>> {
    match bare::<FilterExec>(node) {
        Some(filter) => with_sure_order(filter),
        None => Ok(switched_on(node)),
    }
}

/// DataFusion skips a condition that can fail only if few rows pass those before it, and now most do.
fn with_sure_order(filter: &FilterExec) -> Result<Option<Plan>> {
    let (parts, schema) = (split_conjunction(filter.predicate()), filter.input().schema());
    let (risky, safe): (Vec<_>, Vec<_>) =
        parts.into_iter().cloned().partition(|it| can_fail(it, &schema));
    let mut scans = nodes(filter.input()).filter_map(Scan::of);
    if risky.is_empty() || !is_movable(filter.predicate()) || !scans.any(|it| has_row_filter(&it)) {
        return Ok(None);
    }
    let guarded = each_behind_the_last([vec![conjunction(safe.clone())], risky].concat())?;
    let predicate = conjunction(safe.into_iter().chain([guarded]));
    Ok(Some(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?)))
}

/// Had that been done earlier, DataFusion would have made every other predicate a row filter too, and
/// removed the filter above.
fn switched_on(node: &Plan) -> Option<Plan> {
    let scan = Scan::of(node).filter(has_row_filter)?;
    let (source, all) = (
        scan.config.file_source.downcast_ref::<ParquetSource>()?,
        scan.config.file_source.filter()?,
    );
    let parts = split_conjunction(&all).into_iter().filter(|part| !part.is::<KeyFilterExpr>());
    let (filters, others): (Vec<_>, Vec<_>) = parts.cloned().partition(is_row_filter);
    let parts = filters.into_iter().chain(others.into_iter().map(|part| Hint::PruneOnly.by(part)));
    let source = source
        .with_predicate(conjunction(parts))
        .with_pushdown_filters(true)
        .with_reorder_filters(false);
    Some(scan.with_source(Arc::new(source)).into_plan())
}

#[cfg(test)]
before_and_after!(RowFilter, "SELECT note, name FROM facts WHERE v = 7");
