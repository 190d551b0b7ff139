//! The search's selective reads of one table.

use itertools::Itertools;
use rand::prelude::*;

use super::joins::filter;
use super::tables::TABLES;

const COLUMNS: [&str; 9] =
    ["id_text", "ref_text", "note", "label", "m1", "m2", "id_sparse", "ref_sparse", "amount"];

pub(super) fn table(rng: &mut StdRng) -> &'static str {
    TABLES.choose(rng).unwrap().name
}

fn columns(rng: &mut StdRng) -> Vec<&'static str> {
    let count = rng.random_range(1..=COLUMNS.len());
    COLUMNS.choose_multiple(rng, count).copied().collect()
}

fn extremes(rng: &mut StdRng) -> String {
    columns(rng).iter().map(|column| format!("max(t.{column})")).join(", ")
}

pub fn lookup(rng: &mut StdRng) -> String {
    let conditions = [
        "t.customer = 4242".to_owned(),
        "t.id_dense = 77777".to_owned(),
        "t.ref_text = 'key-0000004000'".to_owned(),
        "t.m1 IN (1, 2, 3, 5, 8, 13)".to_owned(),
        "t.ts BETWEEN 500000 AND 900000".to_owned(),
        format!("{} AND {}", filter(rng, "t"), filter(rng, "t")),
        filter(rng, "t"),
    ];
    let condition = conditions.choose(rng).unwrap();
    format!("SELECT count(*), {} FROM {} t WHERE {condition}", extremes(rng), table(rng))
}

pub fn wide_top_k(rng: &mut StdRng) -> String {
    let order =
        ["ts", "ts DESC", "seconds DESC", "m1, ts", "category DESC, ts", "customer DESC, ts"]
            .choose(rng)
            .unwrap();
    let condition = if rng.random() { filter(rng, "t") } else { "true".to_owned() };
    let (columns, rows) = (columns(rng).join(", "), [1, 10, 100].choose(rng).unwrap());
    format!(
        "SELECT {columns} FROM {} t WHERE {condition} ORDER BY {order} LIMIT {rows}",
        table(rng)
    )
}

pub fn few_keys(rng: &mut StdRng) -> String {
    let kept = ["id_dense % 20000 < 50", "id_dense % 997 = 0", "id_dense % 50000 = 7"]
        .choose(rng)
        .unwrap();
    let (key, form) =
        (["id", "id", "ref"].choose(rng).unwrap(), ["dense", "sparse"].choose(rng).unwrap());
    format!(
        "SELECT count(*), {} FROM {} t JOIN (SELECT id_{form} AS k FROM {} WHERE {kept}) f ON t.{key}_{form} = f.k",
        extremes(rng),
        table(rng),
        table(rng)
    )
}

pub fn subqueries(rng: &mut StdRng) -> String {
    let (table, column) = (table(rng), ["ts", "amount", "customer"].choose(rng).unwrap());
    if rng.random_bool(0.5) {
        // Only a table of several files has any to skip.
        let table = if rng.random_bool(0.7) { "o500k" } else { table };
        let newest = format!("(SELECT max({column}) - 500 FROM {table} WHERE category = 3)");
        return format!(
            "SELECT count(*), {} FROM {table} t WHERE {column} > {newest}",
            extremes(rng)
        );
    }
    let (width, count) = ([10, 300, 100_000].choose(rng).unwrap(), rng.random_range(2..9));
    let one = |number: usize| {
        let call = ["count(*)", "sum(m1)", "sum(m2)", "count(ref_text)"].choose(rng).unwrap();
        let from = number * width;
        format!(
            "(SELECT {call} FROM {table} WHERE {column} BETWEEN {from} AND {from} + {width}) AS c{number}"
        )
    };
    format!("SELECT {}", (0..count).map(one).join(",\n"))
}
