//! Estimates a raw plan's output. DataFusion's own statistics give up at the first unknown, and
//! say nothing of the work behind a result, which is what decides what to run first.

use datafusion::common::stats::Precision;
use datafusion::physical_plan::StatisticsContext;
use datafusion::physical_plan::aggregates::AggregateInputMode;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::unnest::UnnestExec;

use super::selectivity::kept_share;
use crate::operators::{
    KeyFilterExpr, ReuseExec, SealedExec, StreamExec, is_passthrough, only_retypes,
    sorts_or_windows,
};
use crate::plan::source::stored_bytes;
use crate::rules::prelude::*;
use crate::stats::cardinality::{JoinFacts, JoinSize};
use crate::stats::estimate::MAX_ROWS;
use crate::stats::keys::integer;

const GUESSED_LIST_LENGTH: f64 = 10.0;

pub(crate) fn estimate(plan: &Plan) -> Estimate {
    let own = plan.downcast_ref::<StreamExec>().filter(|_| !only_retypes(plan));
    if let Some(known) = own.and_then(|own| own.estimate.clone()) {
        return known;
    }
    let mut inputs: Vec<_> = plan.children().into_iter().map(estimate).collect();
    if inputs.is_empty() {
        return of_leaf(plan);
    }
    let mut output = match (JoinNode::of(plan), &inputs[..]) {
        (Some(join), [left, right]) => of_join(&join, left, right),
        (_, [_]) => of_unary(plan, inputs.swap_remove(0)),
        _ if plan.is::<ScalarSubqueryExec>() => inputs.swap_remove(0),
        _ => of_many(plan, &inputs),
    };
    output.certainty = output.certainty.min(Certainty::Informed);
    output.rows = output.rows.min(MAX_ROWS);
    output.unfiltered_rows = output.unfiltered_rows.clamp(output.rows, MAX_ROWS);
    if let Some(fetch) = plan.fetch() {
        // A limit over nothing but a scan and its filters stops that scan early.
        if nodes(plan).all(passes_rows_on) {
            output.work *= (fetch as f64 / output.rows.max(1.0)).min(1.0);
        }
        output.rows = output.rows.min(fetch as f64);
    }
    output
}

/// The most values that `keys` can take together, as far as their sources' statistics tell.
pub(crate) fn combinations(keys: &[Expr], input: &Estimate) -> f64 {
    let columns = keys.iter().flat_map(columns_of).unique().filter_map(|at| input.columns.get(at));
    match input.certainty {
        Certainty::Unknown => f64::MAX,
        _ => columns.map(|column| column.domain).product(),
    }
}

fn passes_rows_on(node: &Plan) -> bool {
    node.children().is_empty()
        || node.is::<FilterExec>()
        || node.is::<ProjectionExec>()
        || node.is::<GlobalLimitExec>()
        || node.is::<LocalLimitExec>()
}

fn of_leaf(plan: &Plan) -> Estimate {
    if let Some(read) = plan.downcast_ref::<StageReadExec>() {
        return read.estimate.clone();
    }
    if let Some(sealed) = plan.downcast_ref::<SealedExec>() {
        return sealed.estimate.clone();
    }
    let schema = plan.schema();
    let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok();
    let counted = statistics.as_ref().and_then(|s| s.num_rows.get_value().copied());
    let mut output = match (counted, as_file_scan(plan)) {
        (Some(rows), _) => Estimate::new(&schema, rows as f64, Certainty::Informed),
        (None, Some(scan)) => Estimate::new(&schema, rows_by_file_size(scan), Certainty::Guessed),
        (None, None) => Estimate::unknown(&schema),
    };
    let known = statistics.iter().flat_map(|s| &s.column_statistics);
    for (column, known) in output.columns.iter_mut().zip(known) {
        let min = known.min_value.get_value().and_then(integer);
        let max = known.max_value.get_value().and_then(integer);
        if let Some((min, max)) = min.zip(max).filter(|(min, max)| min <= max) {
            column.domain = column.domain.min(max.abs_diff(min) as f64 + 1.0);
            column.range = Some(min..=max);
        }
        let text = |bound: &Precision<ScalarValue>| Some(bound.get_value()?.try_as_str()??.into());
        column.text_range =
            text(&known.min_value).zip(text(&known.max_value)).map(|(min, max)| min..=max);
        if let Some(&distinct) = known.distinct_count.get_value() {
            column.domain = column.domain.min(distinct.max(1) as f64);
        }
        column.distinct = column.domain;
        // The size is of encoded values, so it only tells when they are longer than was guessed.
        if let Some((&bytes, rows @ 1..)) = known.byte_size.get_value().zip(counted) {
            column.width = column.width.max(bytes as f64 / rows as f64);
        }
    }
    output
}

fn rows_by_file_size(scan: &FileScanConfig) -> f64 {
    let bytes = stored_bytes(scan) as f64;
    let packed =
        scan.file_compression_type.is_compressed() || scan.file_source.file_type() == "parquet";
    let fields = scan.file_schema().fields().iter();
    let text_width: f64 =
        fields.map(|f| if f.data_type().is_primitive() { 7.0 } else { 20.0 }).sum();
    bytes * if packed { 3.0 } else { 1.0 } / text_width.max(1.0)
}

fn of_unary(plan: &Plan, mut input: Estimate) -> Estimate {
    let schema = plan.schema();
    if let Some(filter) = as_plain_filter(plan) {
        input.rows *= kept_share(filter.predicate(), &input.columns);
        for conjunct in split_conjunction(filter.predicate()) {
            match conjunct.downcast_ref::<KeyFilterExpr>() {
                Some(keys) => keys.narrow(&mut input.columns),
                None => input.certainty = input.certainty.min(Certainty::Guessed),
            }
        }
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let columns = projection.expr().iter().zip(schema.fields());
        input.columns =
            columns.map(|(p, field)| of_expr(&p.expr, field.data_type(), &input)).collect();
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        return of_aggregate(aggregate, &input);
    } else if plan.is::<SortExec>() || window_exprs(plan).is_some() || sorts_or_windows(plan) {
        input.work += 3.0 * input.rows;
        let added = schema.fields().iter().skip(input.columns.len());
        input
            .columns
            .extend(added.map(|f| ColumnEstimate::new(f.data_type(), input.unfiltered_rows)));
    } else if let Some(reuse) = plan.downcast_ref::<ReuseExec>() {
        if reuse.shared.has_started() {
            input.work = input.rows;
        }
    } else if plan.is::<UnnestExec>() {
        // A list may be of any length, so nothing may count on this being small.
        let rows = input.rows * GUESSED_LIST_LENGTH;
        return Estimate {
            work: input.work + rows,
            ..Estimate::new(&schema, rows, Certainty::Unknown)
        };
    } else if !is_passthrough(plan) && !only_retypes(plan) {
        return of_many(plan, &[input]);
    }
    input
}

fn of_expr(expr: &Expr, data_type: &DataType, input: &Estimate) -> ColumnEstimate {
    if let Some(column) = as_column(expr).and_then(|index| input.columns.get(index)) {
        return column.clone();
    }
    let sources = columns_of(expr).into_iter().filter_map(|index| input.columns.get(index));
    let combinations: f64 = sources.map(|column| column.domain).product();
    ColumnEstimate::new(data_type, combinations.min(input.unfiltered_rows))
}

fn of_aggregate(aggregate: &AggregateExec, input: &Estimate) -> Estimate {
    let (groups, schema) = (aggregate.group_expr(), aggregate.schema());
    let mut output = Estimate::new(&schema, input.rows, input.certainty);
    for ((column, (expr, _)), field) in
        output.columns.iter_mut().zip(groups.expr()).zip(schema.fields())
    {
        *column = of_expr(expr, field.data_type(), input);
    }
    output.work = input.work;
    output.unfiltered_rows = input.unfiltered_rows;
    if aggregate.mode().input_mode() == AggregateInputMode::Partial {
        return output;
    }
    let keys = &output.columns[..groups.expr().len().min(output.columns.len())];
    let count = |rows: f64, values: fn(&ColumnEstimate) -> f64| {
        keys.iter().map(values).product::<f64>().min(rows.max(1.0))
            * groups.groups().len().max(1) as f64
    };
    let (rows, unfiltered) =
        (count(input.rows, |c| c.distinct), count(input.unfiltered_rows, |c| c.domain));
    let work_per_row = if keys.is_empty() { 0.2 } else { 2.0 };
    Estimate {
        rows,
        unfiltered_rows: unfiltered,
        work: input.work + work_per_row * input.rows,
        certainty: input.certainty.min(Certainty::Guessed),
        ..output
    }
}

fn of_join(join: &JoinNode, left: &Estimate, right: &Estimate) -> Estimate {
    let spec = &join.spec;
    let distinct = spec.keys.iter().filter_map(|key| {
        let (of_left, of_right) = (left.columns.get(key.left)?, right.columns.get(key.right)?);
        let values =
            |own: &ColumnEstimate, of: &Estimate, other: &ColumnEstimate, to: &Estimate| {
                // A side that a runtime filter has narrowed has lost the rows without a partner already.
                let narrowed = if other.distinct < other.domain { of.rows } else { f64::MAX };
                // A column that is joined with a smaller table's most likely takes no more values.
                let referred = if to.unfiltered_rows < of.unfiltered_rows {
                    own.values_if_it_refers_to(other)
                } else {
                    f64::MAX
                };
                own.distinct.min(narrowed).min(referred)
            };
        Some(values(of_left, left, of_right, right).max(values(of_right, right, of_left, left)))
    });
    let JoinSize { pairs, rows } = JoinFacts {
        kind: spec.kind,
        left_rows: left.rows,
        right_rows: right.rows,
        key_values: distinct,
        kept_share: spec.filter.as_ref().map_or(1.0, |f| kept_share(f.expression(), &[])),
    }
    .size();
    let (all_left, all_right) = (left.unfiltered_rows, right.unfiltered_rows);
    let unfiltered_rows = match spec.kind {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => all_left,
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => all_right,
        _ => all_left.max(all_right),
    };
    let columns = join.output().into_iter().map(|from| {
        let column = match from.side {
            JoinSide::Left => left.columns.get(from.index),
            JoinSide::Right => right.columns.get(from.index),
            JoinSide::None => None,
        };
        column.cloned().unwrap_or_else(ColumnEstimate::mark)
    });
    Estimate {
        rows,
        unfiltered_rows,
        work: left.work + right.work + pairs,
        certainty: left.certainty.min(right.certainty).min(Certainty::Guessed),
        columns: columns.collect(),
    }
}

/// A union, or an operator that we know nothing of.
fn of_many(plan: &Plan, inputs: &[Estimate]) -> Estimate {
    let sum = |of: fn(&Estimate) -> f64| inputs.iter().map(of).sum::<f64>();
    let certainty = inputs.iter().map(|input| input.certainty).min().unwrap_or(Certainty::Unknown);
    let mut output = Estimate::new(&plan.schema(), sum(|e| e.unfiltered_rows), certainty);
    (output.rows, output.work) = (sum(|e| e.rows), sum(|e| e.work));
    if !plan.is::<UnionExec>() {
        output.certainty = certainty.min(Certainty::Guessed);
        return output;
    }
    for (index, column) in output.columns.iter_mut().enumerate() {
        let branches = || inputs.iter().filter_map(|input| input.columns.get(index));
        let most = |of: fn(&ColumnEstimate) -> f64| branches().map(of).fold(1.0, f64::max);
        (column.domain, column.distinct) = (most(|c| c.domain), most(|c| c.distinct));
        column.width = most(|c| c.width);
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::made_up::plan_over;

    fn of(sql: &str) -> Estimate {
        estimate(&plan_over([1_000_000, 1000, 1], sql))
    }

    #[test]
    fn bounds_on_one_column_keep_their_part_of_its_range() {
        assert_eq!(of("SELECT * FROM a WHERE ak >= 250000 AND ak < 500000").rows, 250_000.0);
        assert_eq!(of("SELECT * FROM a WHERE ak < 500000 AND av < 500000").rows, 250_000.0);
    }

    #[test]
    fn keys_outside_the_other_sides_range_match_nothing_but_an_outer_join_keeps_them() {
        assert_eq!(of("SELECT * FROM a JOIN b ON ak = bk").rows.round(), 1000.0);
        assert_eq!(of("SELECT * FROM a LEFT JOIN b ON ak = bk").rows, 1_000_000.0);
        assert_eq!(of("SELECT * FROM a, b").rows, 1e9);
    }

    #[test]
    fn a_limit_saves_work_only_if_nothing_beneath_it_needs_all_rows() {
        assert!(of("SELECT * FROM a WHERE ak < 500000 LIMIT 5").work < 100.0);
        assert!(of("SELECT * FROM a ORDER BY ak LIMIT 5").work > 1e6);
    }

    #[test]
    fn nothing_is_known_of_an_unnested_list() {
        assert_eq!(of("SELECT unnest(range(ck)) FROM c").certainty, Certainty::Unknown);
    }
}
