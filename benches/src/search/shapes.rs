//! What the search's queries do with their joined rows. To add a shape, add a function to [`SHAPES`].
//!
//! An answer must be small, and the same row for row in every run. Otherwise the check runs the
//! query again without its LIMIT.

use itertools::Itertools;
use rand::prelude::*;

use super::joins::{Joins, ROOT, filter};
use super::{grouped, ordered, pairs, scans, stocks_best};

pub struct Shape {
    pub name: &'static str,
    pub weight: u32,
    pub query: fn(&mut StdRng) -> String,
}

pub const SHAPES: [Shape; 36] = [
    Shape { name: "totals", weight: 5, query: totals },
    Shape { name: "group-by-key", weight: 3, query: group_by_key },
    Shape { name: "few-groups", weight: 2, query: few_groups },
    Shape { name: "many-groups", weight: 2, query: many_groups },
    Shape { name: "top-k", weight: 3, query: top_k },
    Shape { name: "limit", weight: 1, query: limit },
    Shape { name: "segments", weight: 2, query: segments },
    Shape { name: "shared-cte", weight: 1, query: shared_cte },
    Shape { name: "aggregate", weight: 3, query: grouped::aggregate },
    Shape { name: "grouping-sets", weight: 1, query: grouped::grouping_sets },
    Shape { name: "distinct-counts", weight: 2, query: grouped::distinct_counts },
    Shape { name: "window", weight: 3, query: grouped::window },
    Shape { name: "group-join", weight: 2, query: grouped::group_join },
    Shape { name: "range-join", weight: 2, query: pairs::range },
    Shape { name: "or-join", weight: 1, query: pairs::alternatives },
    Shape { name: "nearest", weight: 1, query: pairs::nearest },
    Shape { name: "exists", weight: 1, query: pairs::exists },
    Shape { name: "lookup", weight: 2, query: scans::lookup },
    Shape { name: "wide-top-k", weight: 1, query: scans::wide_top_k },
    Shape { name: "few-keys", weight: 1, query: scans::few_keys },
    Shape { name: "subqueries", weight: 2, query: scans::subqueries },
    Shape { name: "sort", weight: 1, query: ordered::sort },
    Shape { name: "ordered-list", weight: 1, query: ordered::list },
    Shape { name: "frame", weight: 1, query: ordered::frame },
    Shape { name: "first-row", weight: 1, query: ordered::first_row },
    Shape { name: "pivot", weight: 1, query: ordered::pivot },
    Shape { name: "set-operation", weight: 1, query: ordered::set_operation },
    Shape { name: "sorted-input", weight: 2, query: stocks_best::sorted_input },
    Shape { name: "extremes", weight: 1, query: stocks_best::extremes },
    Shape { name: "costly-filter", weight: 2, query: stocks_best::costly_filter },
    Shape { name: "many-calls", weight: 2, query: stocks_best::many_calls },
    Shape { name: "clustered-groups", weight: 1, query: stocks_best::clustered_groups },
    Shape { name: "first-pairs", weight: 1, query: stocks_best::first_pairs },
    Shape { name: "lookup-join", weight: 2, query: stocks_best::lookup_join },
    Shape { name: "funnel", weight: 1, query: stocks_best::funnel },
    Shape { name: "settings", weight: 1, query: stocks_best::under_settings },
];

/// Aggregates that read nothing, a little or much of each table.
fn measures(rng: &mut StdRng, joins: &Joins) -> Vec<String> {
    let of_table = |alias: &String| {
        let calls: &[&str] = match rng.random_range(0..12) {
            0..4 => &[],
            4..9 => &["sum(T.amount)"],
            9 => &["sum(T.detail['n'])"],
            10 => &["sum(T.m1 + T.m2)", "max(T.m3 * T.m4)"],
            _ => &["sum(T.m1 + T.m2 + T.m3 + T.m4)", "max(length(T.note))"],
        };
        calls.iter().map(|call| call.replace("T.", &format!("{alias}."))).collect_vec()
    };
    std::iter::once("count(*)".to_owned()).chain(joins.aliases.iter().flat_map(of_table)).collect()
}

/// They are called `c0`, `c1` and so on.
fn named(columns: &[String]) -> String {
    columns.iter().enumerate().map(|(number, column)| format!("{column} AS c{number}")).join(", ")
}

fn totals(rng: &mut StdRng) -> String {
    let joins = Joins::random(rng, 1);
    format!("SELECT {} {}", named(&measures(rng, &joins)), joins.sql())
}

fn few_groups(rng: &mut StdRng) -> String {
    let joins = Joins::random(rng, 1);
    let key = format!("{}.{}", joins.any_alias(rng), ["category", "label"].choose(rng).unwrap());
    let measures = named(&measures(rng, &joins));
    format!("SELECT {key}, {measures} {}\nGROUP BY {key} ORDER BY {key}", joins.sql())
}

fn group_by_key(rng: &mut StdRng) -> String {
    let joins = Joins::random(rng, 1);
    let key = joins.keys.choose(rng).unwrap();
    summary_of_groups(rng, &joins, key)
}

fn many_groups(rng: &mut StdRng) -> String {
    let joins = Joins::random(rng, 1);
    let key = format!("{}.customer", joins.any_alias(rng));
    summary_of_groups(rng, &joins, &key)
}

fn summary_of_groups(rng: &mut StdRng, joins: &Joins, key: &str) -> String {
    let measures = measures(rng, joins);
    let groups = format!("SELECT {key} AS k, {} {}\nGROUP BY {key}", named(&measures), joins.sql());
    if rng.random_bool(0.4) {
        return format!("{groups} ORDER BY c0 DESC, k LIMIT 10");
    }
    let largest = (0..measures.len()).map(|number| format!("max(c{number})")).join(", ");
    format!("SELECT count(*), {largest} FROM ({groups})")
}

fn top_k(rng: &mut StdRng) -> String {
    let joins = Joins::random(rng, 1);
    let column = |alias: &String| {
        format!("{alias}.{}", ["amount", "label", "note", "detail['n']"].choose(rng).unwrap())
    };
    let columns = joins.aliases.iter().map(column).collect_vec();
    let direction = ["", "", " DESC NULLS LAST"].choose(rng).unwrap();
    let mut order = vec![format!("{ROOT}.ts{direction}")];
    if rng.random_bool(0.3) {
        order.insert(0, format!("{}.m1", joins.any_alias(rng)));
    }
    if joins.repeats_root {
        order.extend((0..columns.len()).map(|number| format!("c{number}")));
    }
    let (order, rows) = (order.join(", "), [2, 10, 100].choose(rng).unwrap());
    format!("SELECT {ROOT}.ts, {} {}\nORDER BY {order} LIMIT {rows}", named(&columns), joins.sql())
}

fn limit(rng: &mut StdRng) -> String {
    let joins = Joins::random(rng, 1);
    let labels = joins.aliases.iter().map(|alias| format!("{alias}.label")).join(", ");
    let rows = [1, 100, 20_000].choose(rng).unwrap();
    // Any rows may come, so the answer reads them without depending on them.
    format!(
        "SELECT count(*), min(length(labels)) > 0 FROM (SELECT concat({labels}) AS labels {}\nLIMIT {rows})",
        joins.sql()
    )
}

/// One join several times, under other filters.
fn segments(rng: &mut StdRng) -> String {
    let copies = *[2, 2, 3, 4, 8].choose(rng).unwrap();
    let joins = Joins::random(rng, copies);
    let (measures, alias) = (named(&measures(rng, &joins)), joins.any_alias(rng));
    let is_one_column = rng.random_bool(0.5);
    let segment = |number| {
        let condition = match is_one_column {
            true => format!("{alias}.category = {number}"),
            false => {
                let alias = joins.any_alias(rng);
                filter(rng, alias)
            }
        };
        format!("SELECT {number} AS segment, {measures} {}", joins.sql_with(Some(condition)))
    };
    (0..copies).map(segment).join("\nUNION ALL ") + "\nORDER BY segment"
}

/// Groups that are joined with themselves.
fn shared_cte(rng: &mut StdRng) -> String {
    let joins = Joins::random(rng, 2);
    let (alias, bound) = (joins.any_alias(rng), [1_000, 50_000, 100_000].choose(rng).unwrap());
    format!(
        "WITH totals AS (SELECT {alias}.customer AS k, sum({ROOT}.amount) AS total {}\nGROUP BY 1)\n\
         SELECT count(*), sum(a.total - b.total) FROM totals a JOIN totals b ON a.k = b.k + 1 WHERE a.k < {bound}",
        joins.sql()
    )
}
