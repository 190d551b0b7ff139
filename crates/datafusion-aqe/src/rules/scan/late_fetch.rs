//! Finds a top-k's last row from the sort and filter columns, and then decodes the other columns only
//! for the rows that sort no later.
//!
//! The second pass is the query as written, with one more condition. If it gives k rows, then no row
//! that the condition dropped could have beaten them. So no row is put together from two reads, and a
//! file that changes between them cannot be mixed.
//!
//! ```text
//! top 10 by v of scan(v, a, b)   =>   last = top 10 by v of scan(v);   top 10 of scan(v, a, b) where v <= last
//! ```

use datafusion::physical_expr::conjunction;
use datafusion::physical_expr::expressions::{is_not_null, is_null};

use super::skipping::rows_read_by_top_k;
use super::{FilteredScan, cost_of_waiting};
use crate::operators::Hint;
use crate::plan::aggregate::is_sorted_by;
use crate::plan::expr::over_kept;
use crate::plan::scan::hiding_values;
use crate::plan::source::reading;
use crate::rules::costs::ROWS_WORTH_SKIPPING;
use crate::rules::prelude::*;
use crate::rules::selectivity::kept_share;
use crate::safety::is_repeatable;

/// With more winners, hardly a page could be left undecoded.
const LEAST_ROWS_FOR_EACH_WINNER: usize = 2048;
/// The sort and filter columns are decoded twice.
const LEAST_COST_RATIO: usize = 3;

pub(in crate::rules) struct WideTopK {
    winners: usize,
    /// Between the sort and the filter.
    projection: Option<Plan>,
    /// Its predicate is `true` if there is no filter.
    filtered: FilteredScan,
    /// Over the scan.
    keys: Vec<PhysicalSortExpr>,
    /// The columns of the scan that the keys and the filter read.
    narrow: Vec<usize>,
}

#[async_trait]
impl Rule for WideTopK {
    fn find(plan: &Plan, &Site { config, options, .. }: &Site) -> Option<Self> {
        let sort = bare::<SortExec>(plan).filter(|sort| !sort.preserve_partitioning())?;
        let winners = sort.fetch().filter(|rows| *rows > 0)?;
        let projection = bare::<ProjectionExec>(sort.input());
        let input = projection.map_or(sort.input(), ProjectionExec::input);
        let filtered = FilteredScan::of(input).or_else(|| {
            Some(FilteredScan {
                scan: Scan::of(input)?,
                leaf: Arc::clone(input),
                predicate: lit(true),
            })
        })?;
        let schema = filtered.leaf.schema();
        let over_scan = |key: &PhysicalSortExpr| {
            let source = |at: usize| match projection {
                Some(own) => Some(Arc::clone(&own.expr().get(at)?.expr)),
                None => Some(column(&schema, at)),
            };
            let expr = substitute(&key.expr, source).ok().filter(|it| !can_fail(it, &schema))?;
            is_flat(&expr.data_type(&schema).ok()?)
                .then(|| PhysicalSortExpr::new(expr, key.options))
        };
        let keys: Vec<_> = sort.expr().iter().map(over_scan).collect::<Option<_>>()?;
        let read =
            keys.iter().map(|key| &key.expr).chain([&filtered.predicate]).flat_map(columns_of);
        let narrow = read.sorted().dedup().collect_vec();
        let cost = |at: usize| if schema.field(at).data_type().is_primitive() { 1 } else { 2 };
        let (of_narrow, of_all): (usize, usize) =
            (narrow.iter().copied().map(cost).sum(), (0..schema.fields().len()).map(cost).sum());
        let least_rows = (ROWS_WORTH_SKIPPING + cost_of_waiting(&filtered.scan, 2) / of_all.max(1))
            .max(winners.saturating_mul(LEAST_ROWS_FOR_EACH_WINNER));
        let kept = kept_share(&filtered.predicate, &[]).max(f64::EPSILON);
        let pays = of_all - of_narrow >= LEAST_COST_RATIO * of_narrow
            && narrow.iter().all(|&at| is_flat(schema.field(at).data_type()))
            // The first pass would have to tie -0.0 with 0.0, and the bound to follow it.
            && keys.iter().rev().skip(1).all(|key| key.expr.data_type(&schema).is_ok_and(|it| is_exact(&it)))
            && filtered.takes_row_filter(config)
            && !is_sorted_by(&filtered.leaf, &[Arc::clone(&keys.first()?.expr)])
            && is_repeatable(plan)
            && rows_read_by_top_k(&filtered.leaf, &keys, winners as f64 / kept)
                .unwrap_or_else(|| estimate(&filtered.leaf).rows)
                >= options.scale.of(least_rows) as f64;
        let projection = projection.map(|_| Arc::clone(sort.input()));
        pays.then(|| Self { winners, projection, filtered, keys, narrow })
    }

    fn decision(&self) -> Option<Decision> {
        let late = self.filtered.leaf.schema().fields().len() - self.narrow.len();
        let rewrite = self
            .filtered
            .decision(DecisionKind::LateFetch, str::to_owned)
            .count("winners", self.winners);
        Some(rewrite.count("first_columns", self.narrow.len()).count("late_columns", late))
    }

    async fn apply(self: Box<Self>, sort: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let declined = |reason| Ok(Outcome::declined(Arc::clone(&sort), Objection::new(reason)));
        let Some(first_pass) = self.first_pass()? else {
            return declined("its scan cannot read fewer columns");
        };
        let keys = Subplan::estimated(first_pass).store(context).await?;
        let keys = keys
            .stage()
            .filter(|stage| stage.size().rows == self.winners && stage.partitions.len() == 1);
        let Some(last) = keys.and_then(|stage| stage.resident_batches()?.pop()) else {
            return declined("its first pass found too few rows, or left memory");
        };
        // DataFusion's top-k skips the rows that tie with its last winner, and the bound would not.
        if last.num_rows() > 1 && last.slice(0, 1) == last.slice(last.num_rows() - 1, 1) {
            return declined("its winners all tie, so many rows may");
        }
        let rows =
            Subplan::estimated(with_child(&sort, self.second_pass(&last)?)?).store(context).await?;
        if rows.estimate.rows < self.winners as f64 {
            return declined("its files changed between the passes");
        }
        Ok(Outcome::rewritten(with_child(&sort, rows.into_plan())?).settled())
    }
}

impl WideTopK {
    /// The keys of the winners, in order.
    fn first_pass(&self) -> Result<Option<Plan>> {
        let Some(scan) = reading(&self.filtered.leaf, &self.narrow) else { return Ok(None) };
        let schema = scan.schema();
        let moved = |expr| over_kept(expr, &self.narrow, &schema);
        let rows = match self.filtered.predicate.eq(&lit(true)) {
            true => scan,
            false => filter(scan, moved(&self.filtered.predicate)?)?,
        };
        let keys =
            self.keys.iter().zip(1..).map(|(key, n)| Ok((moved(&key.expr)?, format!("key#{n}"))));
        let keys: Plan =
            Arc::new(ProjectionExec::try_new(keys.collect::<Result<Vec<_>>>()?, rows)?);
        let order = self
            .keys
            .iter()
            .enumerate()
            .map(|(at, key)| PhysicalSortExpr::new(column(&keys.schema(), at), key.options));
        let order = LexOrdering::new(order)
            .ok_or_else(|| internal_datafusion_err!("a sort has no keys"))?;
        Ok(Some(Arc::new(SortExec::new(order, keys).with_fetch(Some(self.winners)))))
    }

    /// The sort's new input. The last row of `keys` is the last winner's.
    fn second_pass(&self, keys: &RecordBatch) -> Result<Plan> {
        let FilteredScan { scan, leaf, predicate } = &self.filtered;
        let last = keys
            .columns()
            .iter()
            .map(|key| ScalarValue::try_from_array(key, keys.num_rows().saturating_sub(1)));
        let bound = no_later_than(&self.keys, &last.collect::<Result<Vec<_>>>()?)?;
        let bound = hiding_values(bound, &leaf.schema());
        let early = conjunction([Arc::clone(&bound)].into_iter().chain(self.filtered.safe_parts()));
        let rows = scan.clone().with_predicate(Hint::RowFilter.by(early))?.into_plan();
        let rows = filter(rows, binary(Arc::clone(predicate), Operator::And, bound))?;
        self.projection.iter().try_fold(rows, |rows, own| with_child(own, rows))
    }
}

/// True for each row that sorts before `last` or ties with it, and perhaps for a few more.
fn no_later_than(keys: &[PhysicalSortExpr], last: &[ScalarValue]) -> Result<Expr> {
    let (Some((key, later_keys)), Some((value, later_values))) =
        (keys.split_first(), last.split_first())
    else {
        return Ok(lit(true));
    };
    let expr = || Arc::clone(&key.expr);
    let compare = |op| binary(expr(), op, lit(value.clone()));
    let (earlier, tied) = match (value.is_null(), key.options.nulls_first) {
        (true, true) => (lit(false), is_null(expr())?),
        (true, false) => (is_not_null(expr())?, is_null(expr())?),
        (false, nulls_first) => {
            let earlier = compare(if key.options.descending { Operator::Gt } else { Operator::Lt });
            let earlier =
                if nulls_first { binary(earlier, Operator::Or, is_null(expr())?) } else { earlier };
            (earlier, compare(Operator::Eq))
        }
    };
    let tied = match later_keys.is_empty() {
        true => tied,
        false => binary(tied, Operator::And, no_later_than(later_keys, later_values)?),
    };
    Ok(binary(earlier, Operator::Or, tied))
}

before_and_after!(LateFetch, "SELECT * FROM facts ORDER BY id LIMIT 2");
