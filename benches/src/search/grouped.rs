//! The search's aggregates and windows over one table. Each answer is a summary of one row.

use itertools::Itertools;
use rand::prelude::*;

use super::joins::filter;
use super::tables::TABLES;

/// Stock sorts this many rows in about half a second.
const MAX_ROWS_SORTED: usize = 2_000_000;
const KEYS: [&str; 9] = [
    "category",
    "label",
    "amount",
    "customer",
    "ref_dense",
    "ref_sparse",
    "ref_text",
    "id_dense",
    "ts / 50",
];

pub(super) fn rows(rng: &mut StdRng, max_rows: usize) -> String {
    let tables = TABLES.iter().filter(|table| table.rows <= max_rows).collect_vec();
    let table = tables.choose(rng).unwrap().name;
    match rng.random_bool(0.3) {
        true => format!("{table} t WHERE {}", filter(rng, "t")),
        false => table.to_owned(),
    }
}

pub(super) fn keys(rng: &mut StdRng, counts: &[usize]) -> String {
    let count = *counts.choose(rng).unwrap();
    KEYS.choose_multiple(rng, count).join(", ")
}

pub fn aggregate(rng: &mut StdRng) -> String {
    let (keys, rows) = (keys(rng, &[1, 1, 1, 2]), rows(rng, usize::MAX));
    format!(
        "SELECT count(*), max(n), max(m) FROM (SELECT count(*) AS n, sum(m1) AS m FROM {rows} GROUP BY {keys})"
    )
}

pub fn grouping_sets(rng: &mut StdRng) -> String {
    let (keys, rows) = (keys(rng, &[2, 2, 3]), rows(rng, 1_000_000));
    let sets = ["ROLLUP", "CUBE"].choose(rng).unwrap();
    format!(
        "SELECT count(*), sum(m) FROM (SELECT sum(m1) AS m FROM {rows} GROUP BY {sets} ({keys}))"
    )
}

pub fn distinct_counts(rng: &mut StdRng) -> String {
    let count = rng.random_range(1..4);
    // DataFusion has no fast form for sets of texts.
    let text = ["ref_text", "label"].choose(rng).filter(|_| rng.random());
    let counts = KEYS
        .choose_multiple(rng, count)
        .chain(text)
        .unique()
        .map(|value| format!("count(DISTINCT {value})"))
        .join(" + ");
    let other = ["count(*)", "sum(m1)", "round(avg(m1))"].choose(rng).unwrap();
    let group_by =
        ["", "GROUP BY category", "GROUP BY amount", "GROUP BY customer"].choose(rng).unwrap();
    let rows = rows(rng, MAX_ROWS_SORTED);
    format!(
        "SELECT sum(n), max(m) FROM (SELECT {counts} AS n, {other} AS m FROM {rows} {group_by})"
    )
}

pub fn window(rng: &mut StdRng) -> String {
    let (keys, rows) = (keys(rng, &[1, 1, 1, 2]), rows(rng, MAX_ROWS_SORTED));
    let order = ["ts", "ts DESC", "m1, ts", "label, ts"].choose(rng).unwrap();
    let (ordered, k) =
        (format!("OVER (PARTITION BY {keys} ORDER BY {order})"), [1, 3, 100].choose(rng).unwrap());
    let (call, condition) = match rng.random_range(0..6) {
        0 | 1 => (format!("row_number() {ordered}"), format!("w <= {k}")),
        2 => (format!("rank() OVER (PARTITION BY {keys} ORDER BY category)"), format!("w <= {k}")),
        3 => (format!("sum(m2) OVER (PARTITION BY {keys})"), "true".to_owned()),
        4 => (format!("lag(m2) {ordered}"), "true".to_owned()),
        _ => (format!("max(m2) {ordered}"), "true".to_owned()),
    };
    format!(
        "SELECT count(*), sum(w), sum(m3) FROM (SELECT m3, {call} AS w FROM {rows}) WHERE {condition}"
    )
}

pub fn group_join(rng: &mut StdRng) -> String {
    let (kept, summed) = (rows(rng, 1_000_000), rows(rng, usize::MAX));
    let form = ["dense", "sparse", "text"].choose(rng).unwrap();
    let kind = ["INNER", "LEFT"].choose(rng).unwrap();
    format!(
        "SELECT count(*), max(n) FROM (SELECT count(b.m1) AS n FROM (SELECT * FROM {kept}) a\n\
         {kind} JOIN (SELECT * FROM {summed}) b ON a.id_{form} = b.ref_{form} GROUP BY a.id_{form})"
    )
}
