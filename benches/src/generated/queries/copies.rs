//! Several copies of one subplan, which differ in their filters and columns.

use itertools::Itertools;
use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;

/// What each copy does with its rows. It gives the columns `key` and `n`.
#[derive(Clone, Copy, PartialEq)]
enum Top {
    Ungrouped,
    /// An ungrouped `min` or `max`, of a column or of an expression.
    Extreme,
    Grouped,
    Window,
    Rows,
}

/// How the copies' filters differ.
#[derive(Clone, Copy, PartialEq)]
enum Filters {
    Absent,
    OnKey,
    /// Each copy takes another value of one column in every table, as a dashboard's panels do.
    Segments,
    WithoutColumns,
    /// Some copies drop the bad rows, and only those divide.
    Guards,
    Any,
}

struct Template {
    top: Top,
    filters: Filters,
    from: String,
    aliases: Vec<&'static str>,
    key: String,
    /// A condition that every copy has.
    common: Option<String>,
}

impl Generator<'_> {
    pub(super) fn copies(&mut self) -> String {
        let template = self.template();
        let counts: &[usize] = match template.filters {
            Filters::Segments => &[2, 3, 5, 8, 12, 16, 17],
            Filters::OnKey => &[2, 2, 3, 4, 6, 16],
            _ => &[2, 2, 2, 3, 3, 4, 6],
        };
        let count = self.pick(counts);
        self.kinds.extend((count >= 12).then_some(Kind::ManyCopies));
        let copies = (0..count).map(|number| self.copy(&template, number)).collect_vec();
        self.combine(template.top, &copies)
    }

    fn template(&mut self) -> Template {
        use {Filters::*, Top::*};
        let tops: &[Top] = match self.setting.is_parquet {
            true => &[Extreme, Extreme, Extreme, Ungrouped, Ungrouped, Grouped, Window, Rows],
            false => &[Ungrouped, Ungrouped, Ungrouped, Grouped, Grouped, Window, Rows],
        };
        let top = self.pick(tops);
        self.kinds.insert(match top {
            Ungrouped => Kind::CopiesOfUngroupedAggregate,
            Extreme => Kind::ExtremesOverParquet,
            Grouped => Kind::CopiesOfGroupedAggregate,
            Window => Kind::CopiesOfWindow,
            Rows => Kind::CopiesOfJoin,
        });
        let choices: &[Filters] = match top {
            Extreme => &[Absent, Absent, Absent, Any],
            Ungrouped => &[Absent, Segments, Segments, WithoutColumns, WithoutColumns, Guards, Any],
            Window => &[Absent, Absent, OnKey, WithoutColumns, Any],
            Grouped | Rows => &[Absent, OnKey, OnKey, Segments, WithoutColumns, Guards, Any],
        };
        let filters = self.pick(choices);
        let choices: &[usize] = match (top, filters) {
            (Rows, _) | (_, Segments) => &[2, 3],
            (Extreme, _) => &[1, 1, 1, 1, 2],
            _ => &[1, 1, 2, 3],
        };
        let tables = self.pick(choices);
        let aliases = ["a", "b", "c"][..tables].to_vec();
        let mut from = format!("{} a", self.table());
        for alias in &aliases[1..] {
            let kind =
                self.pick(&["INNER", "INNER", "INNER", "INNER", "INNER", "LEFT", "RIGHT", "FULL"]);
            let key = self.pick(&["j", "v", "id", "day"]);
            from += &format!(" {kind} JOIN {} {alias} ON a.{key} = {alias}.id", self.table());
        }
        let key = format!("{}.{}", self.pick(&aliases), self.pick(&["j", "day", "v"]));
        let key = if filters == Guards { "a.d".to_owned() } else { key };
        let common = self.rng.random_bool(0.25).then(|| self.predicate("a"));
        Template { top, filters, from, aliases, key, common }
    }

    fn copy(&mut self, template: &Template, number: usize) -> String {
        let Template { top, filters, from, aliases, key, common } = template;
        let alias = self.pick(aliases);
        let mut value =
            self.pick(&["T.v", "T.v", "T.j", "T.id + T.v", "T.v * 2"]).replace('T', alias);
        let own = match filters {
            Filters::Absent => None,
            Filters::Segments => Some(
                aliases
                    .iter()
                    .rev()
                    .take(2)
                    .map(|alias| format!("{alias}.v = {number}"))
                    .join(" AND "),
            ),
            _ if self.rng.random_bool(0.15) => None,
            Filters::OnKey => {
                Some(format!("{key} {} {}", self.pick(&["<", ">=", "=", "<>"]), self.number()))
            }
            Filters::WithoutColumns => Some(self.condition_without_columns()),
            Filters::Guards => {
                self.kinds.insert(Kind::GuardedByWhere);
                value = self.pick(&["a.v / a.d", "CAST(a.code AS BIGINT)"]).to_owned();
                Some(self.pick(&["a.d <> 0", "a.d = 1", "a.d > 1"]).to_owned())
            }
            Filters::Any => Some(self.predicate(alias)),
        };
        let conditions = common.iter().chain(&own).join(" AND ");
        let rows = match conditions.is_empty() {
            true => format!("FROM {from}"),
            false => format!("FROM {from} WHERE {conditions}"),
        };
        match top {
            Top::Ungrouped => format!("SELECT 0 AS key, {} AS n {rows}", self.measure(&value)),
            Top::Extreme => {
                // One call, since stock itself is wrong with a column beside an expression.
                let calls = [
                    "min(T.day)",
                    "min(T.id)",
                    "max(T.id)",
                    "max(T.v)",
                    "max(T.day + T.v)",
                    "min(T.v - T.id)",
                    "max(T.id * T.v)",
                ];
                format!("SELECT 0 AS key, {} AS n {rows}", self.pick(&calls).replace('T', alias))
            }
            Top::Grouped => {
                format!("SELECT {key} AS key, {} AS n {rows} GROUP BY {key}", self.measure(&value))
            }
            Top::Window => {
                let call = self.pick(&[
                    "sum(a.v)",
                    "sum(a.v)",
                    "sum(a.v)",
                    "sum(a.v) FILTER (WHERE a.d = 1)",
                    "rank()",
                ]);
                let frame = self.pick(&["a.day", "a.day", "a.day", "a.day DESC"]);
                format!(
                    "SELECT {key} AS key, {call} OVER (PARTITION BY {key} ORDER BY {frame}) AS n {rows}"
                )
            }
            Top::Rows => format!("SELECT {key} AS key, {value} AS n {rows}"),
        }
    }

    fn measure(&mut self, value: &str) -> String {
        let calls = [
            "count(*)",
            "count(X)",
            "sum(X)",
            "sum(X)",
            "max(X)",
            "count(DISTINCT X)",
            "sum(X) FILTER (WHERE a.v > 5)",
        ];
        self.pick(&calls).replace('X', value)
    }

    fn combine(&mut self, top: Top, copies: &[String]) -> String {
        let numbered = || copies.iter().enumerate();
        let columns =
            (0..copies.len()).map(|number| format!("c{number}.n AS n{number}")).join(", ");
        match (top, self.rng.random_range(0..4)) {
            (Top::Ungrouped | Top::Extreme, 0) => {
                let from =
                    numbered().map(|(number, copy)| format!("({copy}) c{number}")).join(", ");
                format!("SELECT {columns} FROM {from}")
            }
            (Top::Ungrouped | Top::Extreme, 1) => {
                self.kinds.insert(Kind::ScalarSubquery);
                let scalar = |(number, copy)| format!("(SELECT n FROM ({copy}) c) AS n{number}");
                format!("SELECT {}", numbered().map(scalar).join(", "))
            }
            (Top::Grouped, 0 | 1) if copies.len() <= 6 => {
                let joins = numbered().skip(1).map(|(number, copy)| {
                    let kind = self.pick(&["INNER", "INNER", "LEFT", "FULL"]);
                    format!(" {kind} JOIN ({copy}) c{number} ON c0.key = c{number}.key")
                });
                format!("SELECT c0.key, {columns} FROM ({}) c0{}", copies[0], joins.format(""))
            }
            _ => numbered()
                .map(|(number, copy)| format!("SELECT {number} AS copy, key, n FROM ({copy}) c"))
                .join(" UNION ALL "),
        }
    }
}
