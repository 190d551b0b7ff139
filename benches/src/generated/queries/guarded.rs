//! Expressions that fail on the tables' bad rows, behind something that removes those rows.
//!
//! No filter reads only such an expression. DataFusion itself would move it to its guard or past it,
//! and whether it then failed would depend on the batches.

use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;

impl Generator<'_> {
    pub(super) fn guarded(&mut self) -> String {
        let (good, other) = (self.good_rows(), self.dimension());
        let risky = self.pick(&[
            "CAST(g.code AS BIGINT)",
            "CAST(g.code AS BIGINT)",
            "g.j / g.d",
            "g.j + g.v % g.d",
            "g.j + arrow_cast(g.d - 1, 'UInt8')",
        ]);
        let key = self.pick(&["o.id", "o.id", "o.j"]);
        let (guarded, on) = match self.rng.random_range(0..8) {
            0..2 => (good, format!("{risky} = {key}")),
            2..4 => (format!("(SELECT {risky} AS j, g.v FROM {good} g)"), format!("g.j = {key}")),
            4 => (
                format!("(SELECT {risky} AS j, count(*) AS v FROM {good} g GROUP BY 1)"),
                format!("g.j = {key}"),
            ),
            5 => (
                format!("(SELECT g.j, sum({risky}) AS v FROM {good} g GROUP BY g.j)"),
                format!("g.j = {key}"),
            ),
            6 => (format!("(SELECT g.j, {risky} AS v FROM {good} g)"), format!("g.j = {key}")),
            _ => (good, format!("g.j = {key} AND {risky} > o.v")),
        };
        let kind = self.pick(&[
            "INNER",
            "INNER",
            "INNER",
            "INNER",
            "LEFT",
            "RIGHT",
            "LEFT SEMI",
            "LEFT ANTI",
        ]);
        let mut from = match !kind.starts_with("LEFT ") && self.rng.random() {
            true => format!("{other} o {kind} JOIN {guarded} g ON {on}"),
            false => format!("{guarded} g {kind} JOIN {other} o ON {on}"),
        };
        if self.rng.random_bool(0.4) {
            from += &format!(" JOIN {} u ON g.{} = u.id", self.dimension(), self.pick(&["j", "v"]));
        }
        self.pick(&[
            format!("SELECT g.j, g.v FROM {from}"),
            format!("SELECT count(*), sum(g.v) FROM {from}"),
        ])
    }

    /// A relation with the columns `j`, `v`, `d` and `code`, and no bad row.
    fn good_rows(&mut self) -> String {
        let table = self.table();
        let is_good = self.pick(&["d <> 0", "d > 0", "code <> 'n/a'"]);
        let (kind, sql) = match self.rng.random_range(0..8) {
            0..3 => (Kind::GuardedByWhere, format!("SELECT * FROM {table} WHERE {is_good}")),
            3 => (
                Kind::GuardedByHaving,
                format!(
                    "SELECT j, max(v) AS v, min(d) AS d, max(code) AS code FROM {table} GROUP BY j HAVING min(d) <> 0"
                ),
            ),
            4 => (
                Kind::GuardedByHaving,
                format!(
                    "SELECT j, sum(v) AS v, d, code FROM {table} GROUP BY j, d, code HAVING sum(d) > 0"
                ),
            ),
            5 => (
                Kind::GuardedByJoin,
                format!(
                    "SELECT x.* FROM {table} x JOIN (SELECT id FROM {table} WHERE {is_good}) y ON x.id = y.id"
                ),
            ),
            6 => (
                Kind::GuardedByJoin,
                format!(
                    "SELECT * FROM {table} x WHERE id IN (SELECT id FROM {table} WHERE {is_good})"
                ),
            ),
            _ => (
                Kind::GuardedByJoin,
                format!(
                    "SELECT x.* FROM {table} x LEFT ANTI JOIN (SELECT id FROM {table} WHERE d = 0) y ON x.id = y.id"
                ),
            ),
        };
        self.kinds.insert(kind);
        format!("({sql})")
    }
}
