//! Aggregates and windows, with NULL keys, ties, empty input, overflow and decimals.

use itertools::Itertools;
use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;

/// Over the alias `g`. The first few have few values.
const KEYS: [&str; 12] = [
    "g.v % 2",
    "g.j % 3",
    "g.v > 9",
    "arrow_cast('group with a long name ' || (g.v % 3), 'Utf8View')",
    "CAST(g.v % 4 AS DECIMAL(5, 1))",
    "arrow_cast(g.j % 4, 'Dictionary(Int32, Int64)')",
    "named_struct('odd', g.j % 2)",
    "g.k",
    "g.j",
    "g.j",
    "g.j / 8",
    "g.v",
];
const FEW: usize = 5;
/// The last overflows when it is summed.
const NUMBERS: [&str; 6] = [
    "g.v",
    "g.j",
    "CAST(g.j AS INT)",
    "CAST(g.j AS DECIMAL(10, 2))",
    "CAST(g.v AS DOUBLE)",
    "g.v * 4611686018427387904",
];

/// The other functions that a rule accepts, and two that none may.
const RARE_CALLS: [&str; 17] = [
    "min(g.k)",
    "max(g.k)",
    "bit_and(g.j)",
    "bit_or(g.j)",
    "bool_and(g.j > 2)",
    "bool_or(g.j > 20)",
    "var_samp(g.j)",
    "var_pop(g.j)",
    "stddev(g.j)",
    "stddev_pop(g.j)",
    "covar_samp(g.j, g.v)",
    "covar_pop(g.j, g.v)",
    "quantile_cont(CAST(g.j AS DOUBLE), 0.25)",
    "approx_distinct(g.v % 3)",
    "count(named_struct('j', g.j))",
    "regr_avgx(g.j, g.v)",
    "regr_count(g.j, g.v)",
];

impl Generator<'_> {
    pub(super) fn grouped(&mut self) -> String {
        use Kind::*;
        let kind = self.pick(&[
            GroupingSets,
            DistinctAggregates,
            PlainAggregate,
            AggregateOverJoin,
            FirstRanks,
            WholePartitionWindow,
            OrderedWindow,
            OrderedWindow,
            OrderedLists,
            FirstRowOfGroup,
            Pivot,
            LargeSort,
        ]);
        self.kinds.insert(kind);
        match kind {
            GroupingSets => self.grouping_sets(),
            DistinctAggregates => self.distinct_aggregates(),
            PlainAggregate => self.plain_aggregate(),
            AggregateOverJoin => self.aggregate_over_join(),
            FirstRanks => self.first_ranks(),
            WholePartitionWindow => self.whole_partitions(),
            OrderedLists => self.ordered_lists(),
            FirstRowOfGroup => self.first_row_of_group(),
            Pivot => self.pivot(),
            LargeSort => self.large_sort(),
            _ => self.ordered_windows(),
        }
    }

    /// With the alias `g`, and a unique `s`.
    fn rows(&mut self) -> String {
        let table = self.table();
        match self.rng.random_range(0..12) {
            0..6 => format!("{table} g"),
            6..9 => format!("{} g", self.dimension()),
            9 => format!("(SELECT * FROM {table} WHERE v + j < 0) g"),
            _ => format!(
                "(SELECT a.k, b.j, a.v, concat(b.id, ' ', a.s) AS s FROM {table} a LEFT JOIN {} b ON a.j = b.id) g",
                self.table()
            ),
        }
    }

    fn some_of(&mut self, from: &[&'static str], count: &[usize]) -> Vec<&'static str> {
        let count = self.pick(count);
        from.choose_multiple(self.rng, count).copied().unique().collect()
    }

    fn call(&mut self) -> String {
        let (number, exact) = (self.pick(&NUMBERS), self.pick(&NUMBERS[..5]));
        if self.rng.random_bool(0.25) {
            return self.pick(&RARE_CALLS).to_owned();
        }
        self.pick(&[
            "count(*)".to_owned(),
            "count(g.j)".to_owned(),
            format!("sum({number})"),
            format!("sum({number})"),
            format!("min({number})"),
            "max(g.s)".to_owned(),
            format!("avg({exact})"),
            "bit_xor(g.j)".to_owned(),
        ])
    }

    fn with_some_filter(&mut self, call: String) -> String {
        match self.rng.random_bool(0.25) {
            true => format!("{call} FILTER (WHERE {})", self.predicate("g")),
            false => call,
        }
    }

    fn calls(&mut self, count: usize) -> Vec<String> {
        let call = |_| {
            let call =
                if self.rng.random_bool(0.1) { "median(g.v)".to_owned() } else { self.call() };
            self.with_some_filter(call)
        };
        (0..count).map(call).collect()
    }

    fn grouped_by(&mut self, keys: &[&str], calls: Vec<String>, group_by: &str) -> String {
        let columns = keys.iter().map(|key| (*key).to_owned()).chain(calls);
        let group_by = if keys.is_empty() { String::new() } else { format!("GROUP BY {group_by}") };
        format!("SELECT {} FROM {} {group_by}", named(columns), self.rows())
    }

    fn grouping_sets(&mut self) -> String {
        let from = self.pick(&[&KEYS[..FEW], &KEYS[..FEW], &KEYS]);
        let (keys, mut calls) = (self.some_of(from, &[1, 2, 2, 3]), self.calls(3));
        let (all, first) = (keys.join(", "), keys[0]);
        calls.extend(self.rng.random_bool(0.2).then(|| "count(DISTINCT g.j)".to_owned()));
        let sets = self.pick(&[
            format!("ROLLUP ({all})"),
            format!("CUBE ({all})"),
            format!("GROUPING SETS (({all}), ({first}), ({first}))"),
            format!("GROUPING SETS (({all}), (), ())"),
        ]);
        self.grouped_by(&keys, calls, &sets)
    }

    fn distinct_aggregates(&mut self) -> String {
        let (keys, others) = (self.some_of(&KEYS, &[0, 1, 1, 2]), self.pick(&[0, 1, 2]));
        let mut calls = self.calls(others);
        for _ in 0..self.pick(&[1, 2, 2, 3]) {
            let call = match self.rng.random_bool(0.3) {
                true => format!("sum(DISTINCT {})", self.pick(&NUMBERS)),
                false => format!("count(DISTINCT {})", self.pick(&["g.k", "g.j", "g.v", "g.s"])),
            };
            calls.push(self.with_some_filter(call));
        }
        calls.shuffle(self.rng);
        self.grouped_by(&keys, calls, &keys.join(", "))
    }

    fn plain_aggregate(&mut self) -> String {
        let (keys, count) = (self.some_of(&KEYS, &[1, 1, 1, 2, 3]), self.pick(&[0, 1, 3]));
        let calls = self.calls(count);
        let order = (1..=keys.len()).join(", ");
        let tail = self.pick(&[String::new(), String::new(), format!("ORDER BY {order}")]);
        format!("{} {tail}", self.grouped_by(&keys, calls, &keys.join(", ")))
    }

    fn ordered_lists(&mut self) -> String {
        let (keys, others) = (self.some_of(&KEYS, &[0, 1, 1, 2]), self.pick(&[0, 0, 1]));
        let (mut calls, mut order) = (self.calls(others), self.order_by());
        for _ in 0..self.pick(&[1, 1, 2]) {
            let call = self.pick(&[
                format!("array_agg(g.j ORDER BY {order}, g.s)"),
                format!("array_agg(g.k ORDER BY {order}, g.s DESC)"),
                format!("string_agg(CAST(g.j AS VARCHAR), '>' ORDER BY {order}, g.s)"),
                "array_agg(DISTINCT g.v ORDER BY g.v DESC)".to_owned(),
            ]);
            calls.push(self.with_some_filter(call));
            if self.rng.random_bool(0.3) {
                order = self.order_by();
            }
        }
        self.grouped_by(&keys, calls, &keys.join(", "))
    }

    fn first_row_of_group(&mut self) -> String {
        let (keys, order) = (self.some_of(&KEYS, &[1, 1, 2]), self.order_by());
        if self.rng.random() {
            let key = self.pick(&["g.j", "g.v", "g.k"]);
            let rows = self.rows();
            return format!(
                "SELECT DISTINCT ON ({key}) g.k, g.j, g.s FROM {rows} ORDER BY {key}, g.v % 3 DESC, g.s"
            );
        }
        let function = self.pick(&["first_value", "last_value"]);
        let values = self.some_of(&["g.j", "g.k", "g.s", "100 / (g.v + 1)"], &[2, 3]);
        let calls = values.iter().map(|value| format!("{function}({value} ORDER BY {order}, g.s)"));
        self.grouped_by(&keys, calls.collect(), &keys.join(", "))
    }

    fn pivot(&mut self) -> String {
        let keys = self.some_of(&["g.v % 2", "g.v > 9", "g.few"], &[0, 1, 1]);
        let call = |number| {
            let test = self.pick(&[format!("g.few = {}", number % 4), "g.few IS NULL".to_owned()]);
            let (function, value) =
                (self.pick(&["sum", "sum", "count", "min", "max"]), self.pick(&NUMBERS[..3]));
            self.pick(&[
                format!("{function}(CASE WHEN {test} THEN {value} END)"),
                format!("{function}(CASE WHEN {test} THEN {value} ELSE {number} END)"),
                format!("{function}(CASE g.few WHEN 1 THEN {value} WHEN 2 THEN g.v END)"),
                format!("{function}({value}) FILTER (WHERE {test})"),
            ])
        };
        let calls = (0..8).map(call).collect_vec();
        let columns = named(keys.iter().map(|key| (*key).to_owned()).chain(calls));
        let group_by =
            if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
        let rows = format!(
            "(SELECT g.j, g.v, nullif(g.j % 4, 3) AS few FROM {} LIMIT 1000000) g",
            self.rows()
        );
        format!("SELECT {columns} FROM {rows} {group_by}")
    }

    fn large_sort(&mut self) -> String {
        let (order, rows) = (self.order_by(), self.rows());
        let tail = self.pick(&["", "", "LIMIT 7", "LIMIT 40", "LIMIT 5 OFFSET 30", "OFFSET 11"]);
        format!("SELECT g.k, g.j, g.s FROM {rows} ORDER BY {order}, g.s {tail}")
    }

    /// In which no row ties with another if `units` is `ROWS`.
    fn frame(&mut self, units: &str) -> String {
        let bounds = [
            "UNBOUNDED PRECEDING",
            "9 PRECEDING",
            "2 PRECEDING",
            "CURRENT ROW",
            "1 FOLLOWING",
            "6 FOLLOWING",
            "UNBOUNDED FOLLOWING",
        ];
        let start = self.rng.random_range(0..6);
        format!("{units} BETWEEN {} AND {}", bounds[start], self.pick(&bounds[start.max(1)..]))
    }

    fn framed_call(&mut self, over: &str) -> String {
        let (number, exact) = (self.pick(&NUMBERS), self.pick(&NUMBERS[..5]));
        let aggregate = self.pick(&[
            "count(*)".to_owned(),
            "count(g.j)".to_owned(),
            format!("sum({number})"),
            format!("avg({exact})"),
            format!("min({number})"),
            "max(g.s)".to_owned(),
        ]);
        let aggregate = self.with_some_filter(aggregate);
        let (value, nulls) = (self.pick(&["g.j", "g.k"]), self.pick(&["", "IGNORE NULLS"]));
        let nth = self.pick(&[
            format!("first_value({value})"),
            format!("last_value({value})"),
            format!("nth_value({value}, 3)"),
        ]);
        let (rows, groups, range) = (self.frame("ROWS"), self.frame("GROUPS"), self.frame("RANGE"));
        let partitions = over.split("ORDER BY").next().unwrap();
        let key = self.pick(&[
            "g.j",
            "g.v DESC",
            "g.j DESC NULLS LAST",
            "CAST(g.j AS DOUBLE) NULLS FIRST",
        ]);
        let tiles = self.pick(&[1, 3, 1000]);
        self.pick(&[
            format!("{aggregate} {over}, g.s {rows})"),
            format!("{aggregate} {over}, g.s {rows})"),
            format!("{aggregate} {over} {groups})"),
            format!("{aggregate} {partitions} ORDER BY {key} {range})"),
            format!("{aggregate} {partitions} ORDER BY {key} {range})"),
            format!("{nth} {nulls} {over}, g.s {rows})"),
            format!("{nth} {nulls} {over}, g.s)"),
            format!("lead(g.j, 2) IGNORE NULLS {over}, g.s)"),
            format!("ntile({tiles}) {over}, g.s)"),
            format!("percent_rank() {over})"),
            format!("cume_dist() {over})"),
        ])
    }

    fn aggregate_over_join(&mut self) -> String {
        let key = self.pick(&["v", "v", "v", "j", "k"]);
        let own = if key == "k" { "d.k" } else { self.pick(&["d.id", "d.j"]) };
        let largest = self.tables.iter().max_by_key(|table| table.bound.rows).unwrap().sql.clone();
        let (kept, any) = (self.dimension(), self.dimension());
        let repeating = format!("(SELECT k, j, nullif(v % 4, 3) AS v, s FROM {largest})");
        let summed = self.pick(&[&any, &largest, &repeating, &repeating]);
        let from = self.pick(&[
            format!("{kept} d JOIN {summed} g"),
            format!("{kept} d LEFT JOIN {summed} g"),
            format!("{kept} d LEFT JOIN {summed} g"),
            format!("{summed} g RIGHT JOIN {kept} d"),
            format!("{kept} d FULL JOIN {summed} g"),
        ]);
        let equals = self.pick(&["=", "=", "=", "IS NOT DISTINCT FROM"]);
        let mut keys = vec![self.pick(&[own.to_owned(), own.to_owned(), format!("g.{key}")])];
        keys.extend(self.rng.random_bool(0.3).then(|| "d.v".to_owned()));
        let calls = (0..self.pick(&[0, 1, 1, 2])).map(|_| self.call()).collect_vec();
        let columns = named(keys.iter().cloned().chain(calls));
        format!(
            "SELECT {columns} FROM {from} ON {own} {equals} g.{key} GROUP BY {}",
            keys.join(", ")
        )
    }

    fn partition_by(&mut self) -> String {
        match self.some_of(&KEYS, &[0, 1, 1, 1, 2]).join(", ") {
            keys if keys.is_empty() => keys,
            keys => format!("PARTITION BY {keys}"),
        }
    }

    /// Rows may tie in it.
    fn order_by(&mut self) -> String {
        let keys = ["g.v", "g.j", "g.k", "g.v % 3", "'a long start that all share ' || g.v"];
        let directions = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"];
        let keys = self.some_of(&keys, &[1, 1, 2]);
        keys.iter().map(|key| format!("{key} {}", self.pick(&directions))).join(", ")
    }

    fn first_ranks(&mut self) -> String {
        let (partition_by, order_by) = (self.partition_by(), self.order_by());
        let function = self.pick(&["row_number", "rank", "dense_rank"]);
        let no_ties = if function == "row_number" { ", g.s" } else { "" };
        let over = format!("OVER ({partition_by} ORDER BY {order_by}{no_ties})");
        let other = self.pick(&[
            "0".to_owned(),
            format!("dense_rank() {over}"),
            format!("count(*) {over}"),
        ]);
        let k = self.pick(&[0, 1, 1, 2, 3, 7]);
        let condition = self.pick(&[
            format!("place <= {k}"),
            format!("place = {k}"),
            format!("{k} > place"),
            format!("place <= {k} AND v > 4"),
            format!("place <= {k} OR v = 4"),
        ]);
        format!(
            "SELECT * FROM (SELECT g.s, g.v, {function}() {over} AS place, {other} AS other FROM {}) WHERE {condition}",
            self.rows()
        )
    }

    fn whole_partitions(&mut self) -> String {
        let mut partition_by = self.partition_by();
        let mut columns = vec!["g.s".to_owned()];
        for _ in 0..self.pick(&[1, 1, 2, 3]) {
            if self.rng.random_bool(0.2) {
                partition_by = self.partition_by();
            }
            let call = if self.rng.random_bool(0.1) {
                "count(DISTINCT g.j)".to_owned()
            } else {
                self.call()
            };
            let all = "ORDER BY g.v ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";
            columns.push(format!("{call} OVER ({partition_by} {})", self.pick(&["", "", "", all])));
        }
        format!("SELECT {} FROM {}", named(columns), self.rows())
    }

    /// A window over the result of another, most often with the same partitions.
    fn ordered_windows(&mut self) -> String {
        let (mut rows, mut partition_by) = (self.rows(), self.partition_by());
        let mut shown = vec!["s".to_owned()];
        for _ in 0..self.pick(&[1, 1, 2]) {
            if self.rng.random_bool(0.2) {
                partition_by = self.partition_by();
            }
            let over = format!("OVER ({partition_by} ORDER BY {}", self.order_by());
            let has_ties = self.rng.random_bool(0.3);
            let count = self.pick(&[1, 2, 3]);
            let calls = (0..count).map(|_| self.ordered_call(&over, has_ties)).collect_vec();
            let calls = calls.into_iter().enumerate();
            let (names, calls): (Vec<_>, Vec<_>) = calls
                .map(|(at, call)| (format!("w{}", shown.len() + at), call))
                .map(|(name, call)| (name.clone(), format!("{call} AS {name}")))
                .unzip();
            let columns = shown.iter().chain(&calls).join(", ");
            rows = format!("(SELECT g.k, g.j, g.v, {columns} FROM {rows}) g");
            shown.extend(names);
        }
        let tail = self.pick(&["", "", "ORDER BY s LIMIT 9"]);
        format!("SELECT {} FROM {rows} {tail}", shown.join(", "))
    }

    /// `over` lacks its closing bracket.
    fn ordered_call(&mut self, over: &str, has_ties: bool) -> String {
        if self.rng.random() {
            return self.framed_call(over);
        }
        let (call, by) = (self.call(), self.pick(&[1, 1, 2, 5, 40, 0, -2]));
        if has_ties {
            let groups = "GROUPS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";
            return self.pick(&[
                format!("rank() {over})"),
                format!("dense_rank() {over})"),
                format!("{call} {over})"),
                format!("{call} {over} {groups})"),
            ]);
        }
        let (shift, value) = (
            self.pick(&["lag", "lead"]),
            self.pick(&["g.j", "g.k", "length(g.s)", "named_struct('j', g.j)"]),
        );
        self.pick(&[
            format!("row_number() {over}, g.s)"),
            format!("first_value({value}) {over}, g.s)"),
            format!("{shift}({value}, {by}) {over}, g.s)"),
            format!("{shift}({value}) {over}, g.s)"),
            format!("{shift}(g.j, {by}, -1) {over}, g.s)"),
            format!("lag(g.j) IGNORE NULLS {over}, g.s)"),
            format!("{call} {over}, g.s ROWS UNBOUNDED PRECEDING)"),
            format!("{call} {over}, g.s)"),
            format!("avg(g.j) {over}, g.s ROWS 2 PRECEDING)"),
        ])
    }
}

fn named(columns: impl IntoIterator<Item = String>) -> String {
    columns
        .into_iter()
        .enumerate()
        .map(|(number, column)| format!("{column} AS c{number}"))
        .join(", ")
}
