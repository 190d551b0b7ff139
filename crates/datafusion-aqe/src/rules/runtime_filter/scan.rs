//! Lets a file scan skip what cannot hold a runtime filter's keys.

use datafusion::physical_expr::expressions::{in_list, is_null};

use crate::operators::{KeyFilterExpr, RuntimeFilter};
use crate::rules::prelude::*;
use crate::rules::scan::skipping::without_small_files;
use crate::stats::keys::KeyValues;

/// `leaf` without the Hive partitions that hold no key, and with a predicate by which it can skip
/// row groups and pages. The filters must still be applied to what it reads.
pub(super) fn skip_by_keys(leaf: &Plan, filters: &[RuntimeFilter]) -> Result<Plan> {
    let Some(mut scan) = Scan::of(leaf) else { return Ok(Arc::clone(leaf)) };
    if filters.iter().any(|filter| filter.set.distinct == 0 && !filter.null_passes) {
        return Ok(scan.with_files(|_| None).into_plan());
    }
    let (schema, known) = (leaf.schema(), estimate(leaf));
    // One at a time: pages are skipped only by a predicate on a single column.
    for filter in filters {
        let test = KeyFilterExpr::new(vec![RuntimeFilter { may_rest: false, ..filter.clone() }]);
        scan = scan.without_folders_failing(&(Arc::new(test) as Expr));
        if is_narrower(filter, &known)
            && let Some(bounds) = bounds(filter, &schema)?
        {
            scan = match without_small_files(&scan, leaf, &bounds) {
                Some(fewer) => fewer,
                None => scan.skipping_by(bounds)?,
            };
        }
    }
    Ok(scan.into_plan())
}

/// A predicate makes a Parquet scan fetch its page index, which is wasted if nothing is skipped.
pub(crate) fn is_narrower(filter: &RuntimeFilter, scan: &Estimate) -> bool {
    let [key] = &filter.keys[..] else { return false };
    let Some(column) = as_column(key).and_then(|index| scan.columns.get(index)) else {
        return false;
    };
    match (&filter.set.range, &column.range, &filter.set.values) {
        (Some(keys), Some(all), KeyValues::Between { .. }) => {
            let span = |from: i64, to: i64| (to as f64 - from as f64).max(0.0);
            span(*keys.start().max(all.start()), *keys.end().min(all.end()))
                <= 0.9 * span(*all.start(), *all.end())
        }
        _ => true,
    }
}

fn bounds(filter: &RuntimeFilter, schema: &Schema) -> Result<Option<Expr>> {
    let Some(key) = filter.keys.first() else { return Ok(None) };
    let compare = |op, value: &ScalarValue| binary(Arc::clone(key), op, lit(value.clone()));
    let values = match &filter.set.values {
        KeyValues::Unordered => return Ok(None),
        KeyValues::Between { min, max } => {
            binary(compare(Operator::GtEq, min), Operator::And, compare(Operator::LtEq, max))
        }
        KeyValues::OneOf(values) => {
            in_list(Arc::clone(key), values.iter().cloned().map(lit).collect(), &false, schema)?
        }
    };
    Ok(Some(if filter.null_passes {
        binary(values, Operator::Or, is_null(Arc::clone(key))?)
    } else {
        values
    }))
}
