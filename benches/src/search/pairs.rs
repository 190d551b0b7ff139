//! The search's joins on ranges and ORs, and its EXISTS over repeated keys. One side is cut to few
//! enough rows for stock to list every pair.

use itertools::Itertools;
use rand::prelude::*;

use super::joins::filter;
use super::tables::TABLES;

/// Stock lists this many in a few tenths of a second.
const MOST_PAIRS: usize = 40_000_000;

/// `a` is a whole table, and `b` has as many rows as give a row of `a` few or many partners.
struct Sides {
    a: String,
    b: String,
    /// Empty, or an equality and an `AND`.
    keys: String,
}

fn sides(rng: &mut StdRng, has_keys: bool) -> Sides {
    let table = TABLES.iter().filter(|t| t.rows <= 1_000_000).collect_vec();
    let (a, b) = (table.choose(rng).unwrap(), table.choose(rng).unwrap());
    let keys = [("category", 50), ("label", 20), ("amount", 1000), ("customer", 100_000)];
    let (key, values) = if has_keys { *keys.choose(rng).unwrap() } else { ("", 1) };
    let rows = MOST_PAIRS / a.rows * values / [1, 1, 3, 10].choose(rng).unwrap();
    let step = b.rows.div_ceil(rows.max(1));
    let kept = if rng.random_bool(0.3) { filter(rng, "f") } else { "true".to_owned() };
    Sides {
        a: format!("(SELECT * FROM {} f WHERE {kept}) a", a.name),
        b: format!("(SELECT * FROM {} WHERE id_dense % {step} = 0) b", b.name),
        keys: if has_keys { format!("a.{key} = b.{key} AND") } else { String::new() },
    }
}

fn totals(rng: &mut StdRng, Sides { a, b, keys }: Sides, condition: &str) -> String {
    let kind = ["INNER", "INNER", "LEFT", "FULL", "LEFT SEMI", "LEFT ANTI"].choose(rng).unwrap();
    let of_b = if kind.contains(' ') { "" } else { ", sum(b.m4)" };
    format!("SELECT count(*), sum(a.m3){of_b} FROM {a}\n{kind} JOIN {b} ON {keys} ({condition})")
}

pub fn range(rng: &mut StdRng) -> String {
    let width = [1, 30, 1000, 30_000].choose(rng).unwrap();
    let conditions = [
        format!("a.customer BETWEEN b.customer AND b.customer + {width}"),
        format!("a.ts >= b.ts AND a.ts < b.ts + {width} * b.category"),
        "a.ts < b.ts + b.m1 AND b.ts < a.ts + a.m2".to_owned(),
        "a.m1 < b.m1 AND a.m2 > b.m2".to_owned(),
        "a.m1 < b.m2".to_owned(),
        "a.m1 < b.m2 + 5000 AND a.m3 + b.m3 = 7".to_owned(),
    ];
    let (has_keys, condition) = (rng.random(), conditions.choose(rng).unwrap());
    let sides = sides(rng, has_keys);
    totals(rng, sides, condition)
}

pub fn alternatives(rng: &mut StdRng) -> String {
    let columns = ["id_dense", "id_text", "ref_sparse", "customer", "m1", "label"];
    let branches =
        columns.choose_multiple(rng, 2).map(|it| format!("a.{it} = b.{it}")).join(" OR ");
    let has_keys = rng.random_bool(0.2);
    let sides = sides(rng, has_keys);
    totals(rng, sides, &branches)
}

pub fn nearest(rng: &mut StdRng) -> String {
    let has_keys = rng.random_bool(0.8);
    let Sides { mut a, mut b, keys } = sides(rng, has_keys);
    let (row, partner) = if rng.random() { ("a", "b") } else { ("b", "a") };
    if row == "b" {
        std::mem::swap(&mut a, &mut b);
    }
    format!(
        "SELECT count(*), sum(last) FROM (SELECT max({partner}.ts) AS last FROM {a}\n\
         LEFT JOIN {b} ON {keys} {partner}.ts <= {row}.ts GROUP BY {row}.id_dense)"
    )
}

pub fn exists(rng: &mut StdRng) -> String {
    let Sides { a, b, keys } = sides(rng, true);
    let (outer, tested) = if rng.random() { (a, b) } else { (b, a) };
    let filter =
        ["true", "true", "a.m1 <> b.m1", "a.m1 > b.m2", "a.m3 + b.m3 = 7"].choose(rng).unwrap();
    let not = ["", "NOT"].choose(rng).unwrap();
    format!(
        "SELECT count(*), sum(m4) FROM {outer}\nWHERE {not} EXISTS (SELECT 1 FROM {tested} WHERE {keys} {filter})"
    )
}
