//! The search's work that needs an order, and its pivots and set operations.

use itertools::Itertools;
use rand::prelude::*;

use super::grouped::{keys, rows};

pub fn sort(rng: &mut StdRng) -> String {
    let order = ["ts", "ts DESC", "m1, ts", "id_text", "label, ts", "seconds"].choose(rng).unwrap();
    let columns = ["ts", "m1, note", "label, m2, id_text"].choose(rng).unwrap();
    let skipped = [100, 20_000, 90_000, 900_000].choose(rng).unwrap();
    format!(
        "SELECT {columns} FROM {} ORDER BY {order} LIMIT 3 OFFSET {skipped}",
        rows(rng, 2_000_000)
    )
}

pub fn list(rng: &mut StdRng) -> String {
    let call =
        ["length(string_agg(label, ',' ORDER BY ts DESC))", "array_agg(m1 ORDER BY m2, ts)[1]"];
    let (call, rows) = (call.choose(rng).unwrap(), rows(rng, 100_000));
    let key = ["category", "label", "amount", "ts / 200"].choose(rng).unwrap();
    format!("SELECT count(*), sum(n) FROM (SELECT {call} AS n FROM {rows} GROUP BY {key})")
}

pub fn frame(rng: &mut StdRng) -> String {
    let call = ["sum(m1)", "avg(m3)", "max(label)", "first_value(m2)", "ntile(7)", "stddev(m1)"];
    let frames = ["", "ROWS 20 PRECEDING", "RANGE BETWEEN 5000 PRECEDING AND 100 FOLLOWING"];
    let (call, frame) = (call.choose(rng).unwrap(), frames.choose(rng).unwrap());
    let partitions = ["", "PARTITION BY category", "PARTITION BY amount"].choose(rng).unwrap();
    let rows = rows(rng, 400_000);
    format!(
        "SELECT count(w), max(w) FROM (SELECT {call} OVER ({partitions} ORDER BY ts {frame}) AS w FROM {rows})"
    )
}

pub fn first_row(rng: &mut StdRng) -> String {
    let (key, rows) = (keys(rng, &[1]), rows(rng, 1_000_000));
    let (text, order) =
        (["label", "m3"].choose(rng).unwrap(), ["ts", "ts DESC", "m1, ts"].choose(rng).unwrap());
    format!(
        "SELECT count(*), sum(a), max(b) FROM (SELECT first_value(m2 ORDER BY {order}) AS a, \
         first_value({text} ORDER BY {order}) AS b FROM {rows} GROUP BY {key})"
    )
}

pub fn pivot(rng: &mut StdRng) -> String {
    let (tested, count) =
        (["category", "amount", "m3"].choose(rng).unwrap(), rng.random_range(6..20));
    let calls =
        (0..count).map(|n| format!("sum(CASE WHEN {tested} = {n} THEN m1 ELSE 0 END)")).join(" + ");
    let (key, rows) = (keys(rng, &[1]), rows(rng, 2_000_000));
    format!("SELECT count(*), max(n) FROM (SELECT {calls} AS n FROM {rows} GROUP BY {key})")
}

pub fn set_operation(rng: &mut StdRng) -> String {
    let columns = [
        "id_dense",
        "id_dense, id_text, m3",
        "id_dense, label",
        "id_text, ts",
        "category, label",
        "customer",
        "ref_dense, m3",
    ];
    let (columns, operation) =
        (columns.choose(rng).unwrap(), ["EXCEPT", "INTERSECT"].choose(rng).unwrap());
    let [a, b] = [(); 2].map(|()| format!("SELECT {columns} FROM {}", rows(rng, 1_000_000)));
    format!("SELECT count(*) FROM ({a} {operation} {b})")
}
