//! For `month = 2`, DataFusion lists only the folder `month=2`. Other writers call it `month=02`, or
//! write `10:30` as `10%3A30`, and the query finds no rows. If a table has such a folder, the test
//! becomes `(month = 2) IS TRUE`, for which DataFusion reads the value of each.

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableScan};
use percent_encoding::percent_decode_str;

use crate::common::*;

/// `None` if `plan` needs no change.
pub(crate) async fn mended(
    plan: &LogicalPlan,
    session: &dyn Session,
) -> Result<Option<LogicalPlan>> {
    let mut lookups = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && scan.filters.iter().any(|it| as_lookup(it).is_some())
            && source_as_provider(&scan.source).is_ok_and(|it| it.is::<ListingTable>())
        {
            lookups.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut misled = Vec::new();
    for scan in lookups {
        misled.extend(has_other_spelling(&scan, session).await?.then_some(scan));
    }
    if misled.is_empty() {
        return Ok(None);
    }
    let mended = plan.clone().transform_up_with_subqueries(|node| match node {
        LogicalPlan::TableScan(mut scan) if misled.contains(&scan) => {
            scan.filters = scan.filters.into_iter().map(without_lookup).collect();
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(Some(mended.data))
}

fn as_lookup(filter: &Expr) -> Option<(&str, &ScalarValue)> {
    let Expr::BinaryExpr(test) = filter else { return None };
    match (&*test.left, test.op, &*test.right) {
        (Expr::Column(column), Operator::Eq, Expr::Literal(value, _))
        | (Expr::Literal(value, _), Operator::Eq, Expr::Column(column)) => {
            Some((&column.name, value))
        }
        _ => None,
    }
}

fn without_lookup(filter: Expr) -> Expr {
    match &filter {
        Expr::BinaryExpr(test) if test.op == Operator::Eq => filter.is_true(),
        _ => filter,
    }
}

async fn has_other_spelling(scan: &TableScan, session: &dyn Session) -> Result<bool> {
    let table = source_as_provider(&scan.source)?;
    let Some(table) = table.downcast_ref::<ListingTable>() else { return Ok(false) };
    let columns = &table.options().table_partition_cols;
    let mut lookups: Vec<_> = scan.filters.iter().filter_map(as_lookup).collect();
    lookups.retain(|(name, value)| {
        columns.iter().any(|(own, _)| own == name) && !has_one_spelling(value)
    });
    if lookups.is_empty() {
        return Ok(false);
    }
    let is_other_spelling = |folder: &str| {
        let Some((column, spelt)) = folder.split_once('=') else { return false };
        lookups.iter().filter(|(name, _)| *name == column).any(|(_, value)| {
            let text = percent_decode_str(spelt).decode_utf8_lossy().into_owned();
            let own = ScalarValue::try_from_string(text, &value.data_type());
            own.is_ok_and(|own| own == **value) && spelt != value.to_string()
        })
    };
    let mut seen = HashSet::new();
    for path in table.table_paths() {
        let store = session.runtime_env().object_store(path)?;
        // DataFusion keeps this listing, and takes a folder's files from it too.
        let mut files = path.list_all_files(session, &*store, "").await?;
        while let Some(file) = files.try_next().await? {
            let folders =
                path.strip_prefix(&file.location).into_iter().flatten().take(columns.len());
            for folder in folders {
                if !seen.contains(folder)
                    && seen.insert(folder.to_owned())
                    && is_other_spelling(folder)
                {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// No writer pads or escapes these.
fn has_one_spelling(value: &ScalarValue) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    value.try_as_str().flatten().is_some_and(|text| text.chars().all(is_plain))
}
