//! Each rewrite fires where it should, and gives stock's answer.

pub mod aggregates;
mod broadcast;
mod coalesce;
mod empty;
mod look_ahead;
mod ordered;
mod pairs;
mod remote_scan;
mod reorder;
mod reuse;
mod runtime_filter;
mod scans;
pub mod skew_split;
mod windows;

/// A query over tables `l` and `r`, with columns `k` and `v`, for every type of join.
pub fn every_join() -> Vec<String> {
    ["l.k = r.k", "l.k = r.k AND l.v < r.v"].into_iter().flat_map(every_join_on).collect()
}

/// The four joins that give both sides come first.
fn every_join_on(on: &str) -> Vec<String> {
    let mut queries = Vec::new();
    for kind in ["INNER", "LEFT", "RIGHT", "FULL"] {
        queries.push(format!("SELECT count(*), count(l.k), sum(l.v), count(r.k), sum(r.v) FROM l {kind} JOIN r ON {on}"));
    }
    for (kind, side) in
        [("LEFT SEMI", "l"), ("LEFT ANTI", "l"), ("RIGHT SEMI", "r"), ("RIGHT ANTI", "r")]
    {
        queries.push(format!("SELECT count(*), sum({side}.v) FROM l {kind} JOIN r ON {on}"));
    }
    queries.push(format!(
        "SELECT count(*), sum(v) FROM l WHERE EXISTS (SELECT 1 FROM r WHERE {on}) OR v % 7 = 0"
    ));
    queries
}
