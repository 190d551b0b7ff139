//! The search's queries on which stock is at its best: it stops early, skips, or has little to do.

use itertools::Itertools;
use rand::prelude::*;

use super::grouped::rows;
use super::joins::filter;
use super::scans::table;

pub fn sorted_input(rng: &mut StdRng) -> String {
    let key = ["ts", "ts / 1000", "ts / 1000000"].choose(rng).unwrap();
    let queries = [
        format!("SELECT {key} AS k, sum(m1) FROM p2m GROUP BY 1 ORDER BY 1 LIMIT 5"),
        "SELECT ts, note, label, m1 FROM p2m ORDER BY ts LIMIT 10".to_owned(),
        "SELECT ts, note, label, m1 FROM p2m ORDER BY ts DESC LIMIT 10".to_owned(),
        "SELECT ts, sum(m1) OVER (ORDER BY ts ROWS 5 PRECEDING) FROM p2m ORDER BY ts LIMIT 10"
            .to_owned(),
        format!(
            "SELECT count(*), max(n) FROM (SELECT count(DISTINCT label) AS n FROM p2m WHERE ts < 3000000 GROUP BY {key})"
        ),
        "SELECT ts, id_text, note, label, m1 FROM o500k ORDER BY ts DESC LIMIT 10".to_owned(),
    ];
    queries.choose(rng).unwrap().clone()
}

pub fn extremes(rng: &mut StdRng) -> String {
    let column = ["ts", "amount", "seconds", "customer"].choose(rng).unwrap();
    let condition = format!("{} AND {}", filter(rng, "t"), filter(rng, "t"));
    format!("SELECT min({column}), max({column}) FROM {} t WHERE {condition}", table(rng))
}

pub fn costly_filter(rng: &mut StdRng) -> String {
    let cheap = ["abs(amount - 500) < 5", "category = 3", "1000 / (m3 + 1) > 500", "ts < 90000"];
    let costly = |n: usize| match n % 3 {
        0 => format!("strpos(note, 'w{n}') = 0"),
        1 => format!("note NOT ILIKE '%a{n}%7%'"),
        _ => format!("lower(label) <> 'x{n}'"),
    };
    let (cheap, count) = (cheap.choose(rng).unwrap(), *[1, 2, 5, 30].choose(rng).unwrap());
    let conditions = (0..count).map(costly).join(" AND ");
    format!("SELECT count(*) FROM {} WHERE {cheap} AND {conditions}", table(rng))
}

pub fn many_calls(rng: &mut StdRng) -> String {
    let functions = ["min", "max", "sum", "avg", "count"].into_iter();
    let calls =
        functions.cartesian_product(["m1", "m2", "amount"]).map(|(f, of)| format!("{f}({of})"));
    let count = rng.random_range(3..15);
    let calls = calls.choose_multiple(rng, count).join(" + ");
    let distinct =
        ["0", "count(DISTINCT id_dense) + count(DISTINCT customer)", "count(DISTINCT label)"];
    let group_by =
        ["", "", "GROUP BY category", "GROUP BY ROLLUP (label, category)"].choose(rng).unwrap();
    let (distinct, rows) = (distinct.choose(rng).unwrap(), rows(rng, 1_000_000));
    format!(
        "SELECT count(*), round(max(n)) FROM (SELECT {calls} + {distinct} AS n FROM {rows} {group_by})"
    )
}

pub fn clustered_groups(rng: &mut StdRng) -> String {
    let keys = [
        "ts / 100000 * 1000 + amount",
        "ts / 20 % 20000",
        "ts / 1000000, label",
        "ts / 300000, category",
    ];
    let (keys, rows) = (keys.choose(rng).unwrap(), rows(rng, 3_000_000));
    let keys = if rng.random_bool(0.3) { format!("ROLLUP ({keys})") } else { (*keys).to_owned() };
    format!("SELECT count(*), max(n) FROM (SELECT sum(m1) AS n FROM {rows} GROUP BY {keys})")
}

pub fn first_pairs(rng: &mut StdRng) -> String {
    let (width, limit) = ([300, 5000].choose(rng).unwrap(), [1, 1000].choose(rng).unwrap());
    format!(
        "SELECT count(*) FROM (SELECT a.m1, b.m2 FROM {} a JOIN {} b \
         ON a.customer BETWEEN b.customer AND b.customer + {width} LIMIT {limit})",
        table(rng),
        table(rng)
    )
}

pub fn lookup_join(rng: &mut StdRng) -> String {
    let condition =
        ["a.id_dense = 4242", "a.ts = 500000", "a.ts BETWEEN 70000 AND 71000", "a.m3 + a.m4 < 0"];
    let (condition, form) =
        (condition.choose(rng).unwrap(), ["dense", "sparse", "text"].choose(rng).unwrap());
    format!(
        "SELECT count(*), max(b.label), sum(a.m1) FROM {} a JOIN {} b ON a.ref_{form} = b.id_{form} WHERE {condition}",
        table(rng),
        table(rng)
    )
}

pub fn funnel(rng: &mut StdRng) -> String {
    let (table, tested) =
        (table(rng), ["category = #", "m3 % 4 = #", "ts / 1000000 = #"].choose(rng).unwrap());
    let step = |n: usize| {
        let condition = tested.replace('#', &n.to_string());
        format!("(SELECT customer, ts FROM {table} WHERE {condition} AND amount < 300) s{n}")
    };
    let later = (1..rng.random_range(3..5))
        .map(|n| format!("LEFT SEMI JOIN {} ON s0.customer = s{n}.customer", step(n)));
    format!("SELECT count(*) FROM {} {}", step(0), later.format(" "))
}

/// Those under which the rewrites for many partitions and small pools are made.
pub fn under_settings(rng: &mut StdRng) -> String {
    let queries = [
        "SET datafusion.execution.target_partitions = 64;\n\
         SELECT count(*), sum(a.m1) FROM d300k a JOIN a100k b ON a.ref_dense = b.id_dense",
        "SET datafusion.runtime.memory_limit = '24M';\n\
         SELECT count(*), sum(a.m1 + b.m2) FROM m3m a JOIN g800k b ON a.ref_sparse = b.id_sparse",
        "SET datafusion.runtime.memory_limit = '24M'; SET aqe.skew_threshold = '1MB';\n\
         SELECT count(*), sum(a.m1 + b.m2) FROM f600k a JOIN g800k b ON a.ref_sparse = b.id_sparse",
    ];
    (*queries.choose(rng).unwrap()).to_owned()
}
