//! Joins on ranges and ORs, nearest matches and EXISTS over repeated keys: with NULL, NaN, empty and
//! reversed intervals, bounds near a type's limits, and expressions that fail on guarded rows.

use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;

/// A type of bound: how the integer `#` becomes one, and a distance between two.
const DOMAINS: [[&str; 2]; 12] = [
    ["#", "3"],
    ["CAST(# AS INT)", "CAST(2 AS INT)"],
    ["# + 9223372036854775790", "3"],
    ["-9223372036854775807 - 1 + #", "3"],
    [
        "arrow_cast(abs(#), 'UInt64') * arrow_cast(922337203685477580, 'UInt64')",
        "arrow_cast(1, 'UInt64')",
    ],
    ["CAST(# AS DECIMAL(9, 2))", "CAST(1.5 AS DECIMAL(9, 2))"],
    ["CAST(# AS DECIMAL(30, 0)) + CAST('100000000000000000000' AS DECIMAL(30, 0))", "2"],
    [
        "CASE # WHEN 0 THEN -0.0 WHEN 1 THEN 0.0 WHEN 2 THEN CAST('NaN' AS DOUBLE) WHEN 3 THEN CAST('-inf' AS DOUBLE) ELSE # - 9.5 END",
        "1.5",
    ],
    ["CAST(# - 8 AS REAL) * CAST(-1 AS REAL)", "CAST(2 AS REAL)"],
    ["CAST(CAST(# AS INT) AS DATE)", "INTERVAL '2 days'"],
    ["to_timestamp_seconds(#)", "INTERVAL '3 seconds'"],
    ["CAST(# + 100 AS TEXT)", ""],
];
const KEYS: [&str; 6] = [
    "a.g = b.g AND",
    "a.g = b.g AND",
    "a.k = b.k AND",
    "(a.g IS NOT DISTINCT FROM b.g) AND",
    "a.g = b.g AND a.d = b.d AND",
    "a.label = b.label AND",
];

impl Generator<'_> {
    pub(super) fn pairs(&mut self) -> String {
        use Kind::*;
        if self.rng.random_bool(0.12) {
            return self.several_keys();
        }
        let kind =
            self.pick(&[RangeCondition, RangeCondition, OrCondition, NearestMatch, RepeatedKeys]);
        self.kinds.insert(kind);
        let is_usual = kind == NearestMatch && self.rng.random_bool(0.5);
        let [domain, distance] = if is_usual { DOMAINS[0] } else { self.pick(&DOMAINS) };
        let (a, b) = (self.intervals(domain), self.intervals(domain));
        let keys = if self.rng.random_bool(0.4) { self.pick(&KEYS) } else { "" };
        let condition = match kind {
            NearestMatch => return self.nearest(&a, &b, keys, distance, is_usual),
            RepeatedKeys => return self.repeated_keys(&a, &b),
            OrCondition => self.alternatives(distance),
            _ => self.range(distance),
        };
        let on = format!("{keys} ({condition}) {}", self.residual());
        self.any_join(&a, &b, &on)
    }

    /// The first of them is unique in one side, or in both.
    fn several_keys(&mut self) -> String {
        self.kinds.insert(Kind::SeveralKeys);
        let (a, b) = (self.intervals("#"), self.intervals("#"));
        let mut keys = vec![self.pick(&[["id", "id"], ["id", "id"], ["j", "id"], ["id", "v"]])];
        for _ in 0..self.pick(&[1, 1, 2]) {
            keys.push([self.pick(&["g", "g", "label", "k", "d"]); 2]);
        }
        let equals = self.pick(&["=", "IS NOT DISTINCT FROM"]);
        let on: Vec<_> =
            keys.iter().map(|[own, other]| format!("(a.{own} {equals} b.{other})")).collect();
        self.any_join(&a, &b, &on.join(" AND "))
    }

    /// With a point `p`, an interval from `lo` to `hi`, and a key `g` of few values.
    fn intervals(&mut self, domain: &str) -> String {
        let length = self.pick(&[
            "v % 3",
            "v - 4",
            "nullif(v % 5, 4)",
            "CASE WHEN v = 7 THEN 500 ELSE 1 END",
        ]);
        let point = self.pick(&["j", "id", "v"]);
        let [p, lo, hi] =
            [point, "j", &format!("j + {length}")].map(|n| domain.replace('#', &format!("({n})")));
        format!(
            "(SELECT id, k, j, v, d, code, s, nullif(v % 4, 3) AS g, 'a label of some length ' || (v % 2) AS label, \
             {p} AS p, {lo} AS lo, {hi} AS hi FROM {} t)",
            self.dimension()
        )
    }

    fn range(&mut self, distance: &str) -> String {
        let [below, under] = [(); 2].map(|()| self.pick(&["<", "<="]));
        let mut forms = vec![
            format!("b.lo {below} a.p AND a.p {under} b.hi"),
            "b.p BETWEEN a.lo AND a.hi".to_owned(),
            format!("a.lo {below} b.hi AND b.lo {under} a.hi"),
            format!("a.p {below} b.p AND a.id + 3 {under} b.v"),
            format!("a.hi {below} b.lo"),
            format!("b.lo {below} a.p AND (a.p {under} b.hi OR b.hi IS NULL)"),
        ];
        if !distance.is_empty() {
            forms.push(format!("a.p BETWEEN b.p - {distance} AND b.p + {distance}"));
            forms.push(format!("b.p {below} a.p AND a.p {under} b.p + {distance}"));
        }
        self.pick(&forms)
    }

    fn alternatives(&mut self, distance: &str) -> String {
        let mut branches = vec![
            "a.k = b.k".to_owned(),
            "a.id = b.j".to_owned(),
            "a.p = b.lo".to_owned(),
            "(a.j = b.j AND a.v < b.v)".to_owned(),
            "(a.hi IS NOT DISTINCT FROM b.hi)".to_owned(),
            "upper(a.s) = upper(b.s)".to_owned(),
            "(b.j IS NULL AND a.v = 3)".to_owned(),
            "CASE WHEN a.d > 0 THEN 60 / a.d = b.id END".to_owned(),
            format!("({})", self.range(distance)),
        ];
        branches.shuffle(self.rng);
        branches[..self.pick(&[2, 2, 3, 4])].join(" OR ")
    }

    fn residual(&mut self) -> &'static str {
        self.pick(&[
            "",
            "",
            "",
            "AND a.v <> b.v",
            "AND a.v > 5 AND b.v % 2 = 0",
            "AND length(a.s) + b.v > length(b.s) + 4",
            "AND CASE WHEN b.d > 0 THEN CAST(b.code AS BIGINT) > a.v END",
        ])
    }

    fn any_join(&mut self, a: &str, b: &str, on: &str) -> String {
        let kind = self.pick(&["INNER", "INNER", "LEFT", "RIGHT", "FULL"]);
        let joined = format!("{a} a {kind} JOIN {b} b ON {on}");
        let totals =
            "count(*), count(a.id), count(b.id), sum(a.id * 1000 + b.id), max(a.s), min(b.s)";
        match self.rng.random_range(0..10) {
            0..3 => format!("SELECT {totals} FROM {joined}"),
            3 => format!("SELECT a.id, b.id AS other, b.s FROM {joined} ORDER BY 1, 2 LIMIT 40"),
            4 => format!("SELECT a.g, b.v, count(*) FROM {joined} GROUP BY 1, 2"),
            5 | 6 => {
                let (third, key) = (self.dimension(), self.pick(&["a.v", "b.v"]));
                format!("SELECT {totals} FROM {joined} JOIN {third} c ON {key} = c.id")
            }
            _ => self.test_of(a, &format!("EXISTS (SELECT 1 FROM {b} b WHERE {on})")),
        }
    }

    fn test_of(&mut self, a: &str, test: &str) -> String {
        let (not, or) = (
            self.pick(&["", "NOT"]),
            self.pick(&["", "", "", "OR a.v = 3", "OR a.v IN (SELECT j FROM t0)"]),
        );
        format!("SELECT a.id, a.s FROM {a} a WHERE {not} {test} {or}")
    }

    /// Most of the choices spoil a first match. The usual query makes none of those.
    fn nearest(&mut self, a: &str, b: &str, keys: &str, distance: &str, is_usual: bool) -> String {
        let (call, op) =
            self.pick(&[("max", "<="), ("max", "<"), ("min", ">="), ("min", ">"), ("min", "<")]);
        let is_limited = !distance.is_empty() && self.rng.random_bool(0.3);
        let limit = if is_limited { format!("AND b.p >= a.p - {distance}") } else { String::new() };
        let spoils = self.pick(&["count(*)", "min(b.p)", "max(b.v)"]);
        let other = self.pick(&["0", "0", "0", "max(a.v)", spoils]);
        let (kind, group) = (
            self.pick(&["INNER", "LEFT", "LEFT", "RIGHT"]),
            self.pick(&["a.id", "a.id", "a.v", "b.g"]),
        );
        let third = match self.rng.random_bool(0.2) {
            true => format!("JOIN {} c ON {} = c.id", self.table(), self.pick(&["a.v", "b.v"])),
            false => String::new(),
        };
        // DataFusion's `max` of floats can depend on the order of the rows.
        let is_float = a.contains("NaN") || a.contains("REAL");
        let (read, other) = if is_float { ("b.j", "0") } else { ("b.p", other) };
        let drawn = (kind, group, other, self.residual());
        let (kind, group, other, residual) =
            if is_usual { ("LEFT", "a.id", "0", "") } else { drawn };
        format!(
            "SELECT {group}, {call}({read}) AS nearest, {other} AS other FROM {a} a {kind} JOIN {b} b \
             ON {keys} b.p {op} a.p {limit} {residual} {third} GROUP BY {group}"
        )
    }

    fn repeated_keys(&mut self, a: &str, b: &str) -> String {
        let keys = self.pick(&[&KEYS[..], &[""]].concat());
        let inequality = format!("a.p {} b.hi", self.pick(&["<", "<=", ">", ">=", "<>", "<>"]));
        let filter = match self.rng.random_range(0..6) {
            0 => return self.test_of(a, &format!("a.g IN (SELECT g FROM {b} b)")),
            1 => {
                let operator = self.pick(&["INTERSECT", "EXCEPT"]);
                return format!("SELECT g, label FROM {a} a {operator} SELECT g, label FROM {b} b");
            }
            2 => format!("true {}", self.residual()),
            3 => format!("{inequality} AND (a.v > 4 OR a.j IS NULL)"),
            _ => inequality,
        };
        self.test_of(a, &format!("EXISTS (SELECT 1 FROM {b} b WHERE {keys} {filter})"))
    }
}
