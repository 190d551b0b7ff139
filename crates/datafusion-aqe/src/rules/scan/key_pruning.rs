//! Skips the row groups and pages of a Parquet scan whose bounds hold none of a runtime filter's keys.
//!
//! DataFusion prunes only by the least and greatest key, or by a list of 20. The filter above the scan
//! would drop every row that is skipped here.
//!
//! ```text
//! keys {5, 6, 905}, row groups [0..99] [100..199] ... [900..999]   =>   the first and the last
//! ```

use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::ParquetMetaData;

use super::footers::Footers;
use super::selection::{Selected, Selections};
use super::{FilteredScan, hinted, key_filters};
use crate::operators::{Hint, KeyFilterExpr, RuntimeFilter};
use crate::plan::source::{as_bare_file_scan, table_columns};
use crate::reading::OnOpen;
use crate::rules::prelude::*;
use crate::stats::keys::KeySet;

/// A selection of rows stops a top-k from skipping row groups, so it must be worth more than a little.
const MOST_KEPT_SHARE: f64 = 0.8;
/// Fewer are read in the time that their pages take to test.
const ROWS_WORTH_PRUNING: usize = 100_000;
/// One core tests the files while the others wait, so of many files these few are tried first.
const TRIED_FILES: usize = 100;
const MOST_KEPT_OF_TRIED: f64 = 0.95;

struct KeyedColumn {
    field: FieldRef,
    keys: Arc<KeySet>,
}

pub(in crate::rules) struct KeyPruning {
    filtered: FilteredScan,
    selections: Selections,
    /// For the files whose footers are not at hand.
    on_open: Option<OnOpen>,
    decision: Decision,
}

#[async_trait]
impl Rule for KeyPruning {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        select(site, &Footers::at(site)?, FilteredScan::of(node)?)
    }

    fn decision(&self) -> Option<Decision> {
        Some(self.decision.clone())
    }

    async fn apply(self: Box<Self>, _: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Self { filtered, selections, on_open, .. } = *self;
        // A selection cannot be sent, so each task makes its own.
        if !context.capabilities.tasks_share_memory {
            let has_rows = |it: &Option<Selected>| it.as_ref().is_none_or(|it| !it.rows.is_empty());
            let scan = filtered.scan.clone().keeping(selections.0.iter().map(has_rows));
            let keys = KeyFilterExpr::new(pruning_filters(&filtered.predicate).cloned().collect());
            let marked = scan.with_predicate(Hint::ByKeys.by(Arc::new(keys)))?;
            return filtered.over(marked).map(Outcome::rewritten);
        }
        let mut is_known = selections.0.iter().map(Option::is_some);
        let scan = filtered.scan.clone().with_files(|file| {
            let is_later = is_known.next() == Some(false) && file.extensions.is_empty();
            Some(match &on_open {
                Some(on_open) if is_later => file.clone().with_extension(on_open.clone()),
                _ => file.clone(),
            })
        });
        filtered.over(selections.apply(scan)?).map(Outcome::rewritten)
    }
}

/// The rows of each file that may hold a key, if that leaves out much of the scan.
fn select(site: &Site, footers: &Footers, filtered: FilteredScan) -> Option<KeyPruning> {
    let FilteredScan { scan, leaf, predicate } = &filtered;
    let read = table_columns(leaf);
    let columns = keyed_columns(predicate, scan, |at| *read.get(at)?);
    // An adapter may give a column other values than its file has.
    if columns.is_empty() || scan.config.expr_adapter_factory.is_some() {
        return None;
    }
    let select = |footer| selected(footer, &columns);
    let of_every = |step| {
        Selections(scan.files().step_by(step).map(|it| footers.of(it).map(select)).collect())
    };
    // An odd step, as files often come in even numbers for each folder.
    let step = (scan.files().count() / TRIED_FILES) | 1;
    let keeps_nearly_all =
        |it: Selections| it.kept_rows() as f64 > MOST_KEPT_OF_TRIED * it.all_rows() as f64;
    let is_unknown =
        |file: &&PartitionedFile| file.extensions.is_empty() && footers.of_whole(file).is_none();
    let unknown = scan.files().filter(is_unknown).count();
    if unknown == 0 && step > 1 && keeps_nearly_all(of_every(step)) {
        return None;
    }
    let selections = of_every(1);
    let (kept, all) = (selections.kept_rows(), selections.all_rows());
    let least_rows = site.options.scale.of(ROWS_WORTH_PRUNING);
    let pays = all >= least_rows && kept as f64 <= MOST_KEPT_SHARE * all as f64;
    if !pays && (unknown == 0 || estimate(leaf).rows < least_rows as f64) {
        return None;
    }
    let schema = leaf.schema();
    let names = schema.fields().iter().map(|field| field.name().as_str()).collect_vec();
    let row_bytes = footers.cost_of(scan, &names)?.stored_bytes;
    let keys = columns.iter().map(|it| it.field.name()).join(", ");
    let decision = filtered
        .decision(DecisionKind::KeyPruning, |table| format!("{table} by {keys}"))
        .count("rows_read", kept)
        .bytes("est_read", (kept as f64 * row_bytes) as usize)
        .bytes("est_skipped", ((all - kept) as f64 * row_bytes) as usize);
    let (on_open, decision) = match unknown {
        0 => (None, decision),
        _ => (Some(on_open(columns)), decision.count("files_decided_when_opened", unknown)),
    };
    Some(KeyPruning { filtered, selections, on_open, decision })
}

fn pruning_filters(predicate: &Expr) -> impl Iterator<Item = &RuntimeFilter> {
    key_filters(predicate).filter(|filter| {
        !filter.null_passes
            && filter.set.range.is_some()
            && matches!(&filter.keys[..], [key] if as_column(key).is_some())
    })
}

/// `in_table` gives the place in the scan's table of a column that `predicate` reads.
fn keyed_columns(
    predicate: &Expr,
    scan: &Scan,
    in_table: impl Fn(usize) -> Option<usize>,
) -> Vec<KeyedColumn> {
    let columns = pruning_filters(predicate).filter_map(|filter| {
        let field =
            scan.config.file_schema().fields().get(in_table(as_column(filter.keys.first()?)?)?)?;
        Some(KeyedColumn { field: Arc::clone(field), keys: Arc::clone(&filter.set) })
    });
    columns.collect()
}

fn on_open(columns: Vec<KeyedColumn>) -> OnOpen {
    OnOpen(Arc::new(move |file, footer| {
        let own = selected(footer, &columns);
        let pays = own.kept_rows() as f64 <= MOST_KEPT_SHARE * own.all_rows() as f64;
        if pays { own.of_file(file) } else { Ok(Some(file.clone())) }
    }))
}

/// A scan that was marked for a cluster's task, as that is to run it.
pub(super) fn as_marked(leaf: &Plan) -> Option<Plan> {
    let hint = hinted(as_bare_file_scan(leaf)?, Hint::ByKeys)?;
    let scan = Scan::of(leaf)?;
    let on_open = on_open(keyed_columns(&hint, &scan, Some));
    Some(scan.with_files(|file| Some(file.clone().with_extension(on_open.clone()))).into_plan())
}

fn selected(footer: Arc<ParquetMetaData>, columns: &[KeyedColumn]) -> Selected {
    Selected { rows: rows_with_keys(&footer, columns), footer }
}

fn rows_with_keys(footer: &ParquetMetaData, columns: &[KeyedColumn]) -> Vec<Range<usize>> {
    let file = footer.file_metadata();
    let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata());
    let schema = schema.unwrap_or_else(|_| Schema::empty());
    let skipped = columns.iter().filter_map(|it| it.rows_without_keys(footer, &schema));
    let (mut kept, mut next) = (Vec::new(), 0);
    let end = footer.row_groups().iter().map(|group| group.num_rows() as usize).sum();
    for gap in skipped.flatten().sorted_by_key(|gap| gap.start).chain(std::iter::once(end..end)) {
        kept.extend((next < gap.start).then_some(next..gap.start));
        next = next.max(gap.end);
    }
    kept
}

impl KeyedColumn {
    /// `None` if the file stores the column as another type, or says nothing of it.
    fn rows_without_keys(
        &self,
        footer: &ParquetMetaData,
        schema: &Schema,
    ) -> Option<Vec<Range<usize>>> {
        let columns = footer.file_metadata().schema_descr();
        let statistics = StatisticsConverter::try_new(self.field.name(), schema, columns).ok()?;
        let leaf = statistics
            .parquet_column_index()
            .filter(|_| statistics.arrow_field().data_type() == self.field.data_type())?;
        let groups = footer.row_groups();
        let lacking = self.lack_keys(
            statistics.row_group_mins(groups).ok()?,
            statistics.row_group_maxes(groups).ok()?,
        )?;
        let indexes = footer.column_index().zip(footer.offset_index());
        let (mut skipped, mut start) = (Vec::new(), 0);
        for (at, (group, lacks_keys)) in groups.iter().zip(lacking).enumerate() {
            let end = start + group.num_rows() as usize;
            let pages = || {
                let (bounds, offsets) = indexes
                    .filter(|(bounds, _)| bounds.get(at).is_some_and(|it| leaf < it.len()))?;
                let starts = offsets.get(at)?.get(leaf)?.page_locations().iter();
                let starts = starts
                    .map(|page| start + page.first_row_index as usize)
                    .chain([end])
                    .collect_vec();
                let mins = statistics.data_page_mins(bounds, offsets, [&at]).ok()?;
                let lacking =
                    self.lack_keys(mins, statistics.data_page_maxes(bounds, offsets, [&at]).ok()?)?;
                let pages = starts.windows(2).zip(&lacking).filter(|(_, lacks)| **lacks);
                (lacking.len() + 1 == starts.len() && starts.is_sorted())
                    .then(|| pages.map(|(ends, _)| ends[0]..ends[1]).collect_vec())
            };
            skipped.extend(if lacks_keys {
                vec![start..end; 1]
            } else {
                pages().unwrap_or_default()
            });
            start = end;
        }
        Some(skipped)
    }

    fn lack_keys(&self, mins: ArrayRef, maxes: ArrayRef) -> Option<Vec<bool>> {
        let [mins, maxes] = [mins, maxes].map(|ends| cast(&ends, &DataType::Int64).ok());
        let (mins, maxes) = (mins?, maxes?);
        let ends = mins.as_primitive::<Int64Type>().iter().zip(maxes.as_primitive::<Int64Type>());
        // Old writers order unsigned values as signed ones, which can turn the bounds round.
        let lacks = |(min, max): (Option<i64>, _)| {
            min.zip(max).is_some_and(|(min, max)| min <= max && !self.keys.may_have_any(min..=max))
        };
        Some(ends.map(lacks).collect())
    }
}

before_and_after!(
    KeyPruning,
    "SELECT v FROM facts JOIN dims ON seq = lo * lo / 125 WHERE dims.k % 49 = 0"
);
