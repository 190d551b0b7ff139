//! What an operator does, in the words of the query: its tables and columns.

use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, LikeExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::RecordedExec;
use crate::operators::{
    FastSortExec, IndexJoinExec, KeyFilterExpr, PerValueExpr, StageReadExec, StreamExec,
};
use crate::plan::expr::any_expression;
use crate::plan::join::is_join;
use crate::plan::names::{as_written, listed};
use crate::plan::prelude::*;
use crate::report::Role;

impl Role {
    pub(super) fn of(node: &Plan) -> Self {
        let ours = node.downcast_ref::<StreamExec>().map(|_| node.name());
        if let Some(read) = node.downcast_ref::<StageReadExec>() {
            Self::StageRead(read.stage_id)
        } else if node.is::<NestedLoopJoinExec>() || node.is::<CrossJoinExec>() {
            Self::NestedLoop
        } else if is_join(node) || node.is::<IndexJoinExec>() {
            Self::Join
        } else if node.is::<AggregateExec>()
            || matches!(ours, Some("GroupTableExec" | "SortedGroupsExec"))
        {
            Self::Aggregate
        } else if window_exprs(node).is_some()
            || matches!(ours, Some("BatchWindowExec" | "BestRowsExec"))
        {
            Self::Window
        } else if node.is::<SortExec>()
            || node.is::<SortPreservingMergeExec>()
            || node.is::<FastSortExec>()
        {
            Self::Sort
        } else if node.is::<FilterExec>() {
            let tests_keys =
                |it: &Expr| it.exists(|it| Ok(it.is::<KeyFilterExpr>())).unwrap_or(false);
            if any_expression(node, tests_keys) { Self::RuntimeFilter } else { Self::Filter }
        } else if node.is::<EmptyExec>() {
            Self::Empty
        } else if node.is::<ProjectionExec>() {
            Self::Expressions
        } else if node.is::<RepartitionExec>() {
            Self::Shuffle
        } else if node.is::<DataSinkExec>() || node.name() == "WriteFilesExec" {
            Self::Write
        } else if node.children().is_empty()
            && !matches!(node.name(), "SealedExec" | "AdaptiveExec")
        {
            Self::Scan
        } else {
            Self::Other
        }
    }

    pub(super) fn is_worth_estimating(self) -> bool {
        matches!(
            self,
            Self::Filter | Self::RuntimeFilter | Self::Join | Self::NestedLoop | Self::Aggregate
        )
    }

    pub(super) fn title(
        self,
        operator: &str,
        tables: &[String],
        inputs: &[Arc<RecordedExec>],
        columns: &[String],
    ) -> String {
        let (action, link) = match self {
            Self::Scan if tables.is_empty() => (operator, "for"),
            Self::Scan => ("scan", "for"),
            Self::Filter | Self::RuntimeFilter => ("filter", "on"),
            Self::Expressions => ("expressions", "on"),
            Self::Join => ("join", "on"),
            Self::NestedLoop => ("nested loop", "on"),
            Self::Aggregate => ("aggregate", "by"),
            Self::Window => ("window", "by"),
            Self::Sort => ("sort", "by"),
            Self::Shuffle => ("shuffle", "by"),
            Self::Write => ("write", "for"),
            Self::StageRead(id) => return format!("read of stage {id}"),
            Self::Stage(_) | Self::Empty | Self::Other => (operator, "on"),
        };
        let sources = match (self, inputs) {
            (Self::Join | Self::NestedLoop, [_, _]) => {
                inputs.iter().filter_map(|it| it.tables()).join(" with ")
            }
            _ => listed(tables),
        };
        let parts = [("of", sources), (link, listed(columns))];
        let parts = parts.iter().filter(|(_, names)| !names.is_empty());
        parts.fold(action.to_owned(), |title, (link, names)| format!("{title} {link} {names}"))
    }
}

pub(super) fn columns_of_note(node: &Plan) -> Vec<String> {
    let mut names = Vec::new();
    let mut add = |expr: &Expr| {
        let _never_fails = expr.apply(|part| {
            names.extend(part.downcast_ref::<Column>().map(|it| as_written(it.name()).to_owned()));
            Ok(TreeNodeRecursion::Continue)
        });
    };
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        aggregate.group_expr().expr().iter().for_each(|(key, _)| add(key));
    } else if let Some(windows) = window_exprs(node) {
        windows.iter().flat_map(|window| window.partition_by()).for_each(add);
    } else if let Some(ours) = node.downcast_ref::<StreamExec>() {
        ours.operator.keys().iter().flatten().for_each(add);
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        projection.expr().iter().filter(|it| !it.expr.is::<Column>()).for_each(|it| add(&it.expr));
    } else if let Some(join) = node.downcast_ref::<IndexJoinExec>() {
        return columns_of_note(&join.written);
    } else if Role::of(node) == Role::Scan {
        names
            .extend(node.schema().fields().iter().map(|field| as_written(field.name()).to_owned()));
    } else {
        any_expression(node, |expr| {
            add(expr);
            false
        });
    }
    names.into_iter().unique().collect()
}

/// Its calls and searches of text, and the aggregates that hold their rows or take one group at a time.
pub(super) fn costly_functions(node: &Plan) -> Vec<String> {
    let calls = node.downcast_ref::<AggregateExec>().map_or(&[][..], AggregateExec::aggr_expr);
    let is_costly = |call: &&Arc<AggregateFunctionExpr>| {
        call.is_distinct()
            || !call.groups_accumulator_supported()
            || call.state_fields().is_ok_and(|all| all.iter().any(|it| it.data_type().is_nested()))
    };
    let name = |call: &Arc<AggregateFunctionExpr>| match (call.is_distinct(), call.order_bys()) {
        (true, _) => format!("{}(DISTINCT)", call.fun().name()),
        (_, [_, ..]) => format!("{}(ORDER BY)", call.fun().name()),
        _ => call.fun().name().to_owned(),
    };
    let mut names = calls.iter().filter(is_costly).map(name).collect_vec();
    if node.is::<FilterExec>() || node.is::<ProjectionExec>() || node.is::<AggregateExec>() {
        any_expression(node, |expr| {
            add_functions(expr, &mut names);
            false
        });
    }
    names.into_iter().unique().collect()
}

fn add_functions(expr: &Expr, names: &mut Vec<String>) {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let _never_fails = expr.apply(|part| {
        let is_regex = |it: &BinaryExpr| {
            matches!(it.op(), RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
        };
        if let Some(call) = part.downcast_ref::<ScalarFunctionExpr>() {
            names.push(call.name().to_owned());
        } else if let Some(like) = part.downcast_ref::<LikeExpr>() {
            names.push(if like.case_insensitive() { "ILIKE" } else { "LIKE" }.to_owned());
        } else if part.downcast_ref().is_some_and(is_regex) {
            names.push("a regular expression".to_owned());
        } else if let Some(own) = part.downcast_ref::<PerValueExpr>() {
            add_functions(&own.predicate, names);
        }
        Ok(TreeNodeRecursion::Continue)
    });
}
