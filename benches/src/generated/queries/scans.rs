//! Selective reads of Parquet: lookups, top-k of whole rows, few keys, and scalar subqueries.

use itertools::Itertools;
use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;

impl Generator<'_> {
    pub(super) fn scans(&mut self) -> String {
        use Kind::*;
        let kind = self.pick(&[SelectiveFilter, WideTopK, FewKeys, SubqueryValues]);
        self.kinds.insert(kind);
        let table = self.tables.iter().max_by_key(|table| table.bound.rows).unwrap().sql.clone();
        match kind {
            SelectiveFilter => {
                let price = self.pick(&["CAST(j AS DECIMAL(9, 2))", "CAST(j AS DECIMAL(20, 17))"]);
                format!(
                    "SELECT *, {price} * (1 - CAST(v AS DECIMAL(5, 3))) FROM {table} t WHERE {}",
                    self.selective()
                )
            }
            WideTopK => self.wide_top_k(&table),
            FewKeys => {
                let (other, key) = (self.table(), self.pick(&["id", "id", "day", "j", "k"]));
                let (kind, own) =
                    (self.pick(&["", "LEFT", "RIGHT SEMI"]), if key == "k" { "k" } else { "id" });
                let (step, rest) = (self.pick(&[7, 50, 90]), self.pick(&["true", "t.v > 3"]));
                format!(
                    "SELECT t.id, t.s, t.code FROM (SELECT * FROM {other} WHERE id % {step} < 2) f \
                     {kind} JOIN {table} t ON f.{own} = t.{key} AND {rest}"
                )
            }
            _ => self.subqueries(&table),
        }
    }

    fn selective(&mut self) -> String {
        let number = self.rng.random_range(0..40);
        let first = self.pick(&[
            format!("t.id = {number}"),
            format!("t.j = {number}"),
            format!("t.j IN ({number}, 2, 3, 500)"),
            format!("t.code = '{number}'"),
            format!("t.s LIKE '{number}x%'"),
            "t.k IS NULL".to_owned(),
            format!("upper(t.code) LIKE '%{}%'", number % 10),
        ]);
        let second = self.predicate("t");
        let second =
            self.pick(&["true", &second, "t.d <> 0 AND 10 / t.d > t.v - 9", "t.k IS NOT NULL"]);
        format!("{first} AND {second}")
    }

    fn wide_top_k(&mut self, table: &str) -> String {
        let direction = self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
        let key = self.pick(&["k", "j", "v", "j % 5", "id", "u"]);
        let condition = self.pick(&["true", "true", "id % 3 = 1", "id < 2"]);
        let (rows, skipped) = (self.pick(&[1, 3, 10]), self.pick(&[0, 0, 2]));
        // The last key settles ties, or else only the tied key is read back.
        match self.rng.random_bool(0.6) {
            true => format!(
                "SELECT *, upper(s) AS u FROM {table} WHERE {condition} ORDER BY {key} {direction}, id LIMIT {rows} OFFSET {skipped}"
            ),
            false => format!(
                "SELECT * FROM {table} WHERE {condition} ORDER BY id {direction} LIMIT {rows}"
            ),
        }
    }

    fn subqueries(&mut self, table: &str) -> String {
        if self.rng.random() {
            let (column, op) = (
                self.pick(&["day", "id", "k", "j"]),
                self.pick(&["=", ">=", "<", "IS DISTINCT FROM"]),
            );
            let (call, condition) =
                (self.pick(&["max", "min"]), self.pick(&["true", "v = 3", "v < 0"]));
            let call = if column == "k" {
                "first_value(k ORDER BY id)".to_owned()
            } else {
                format!("{call}({column})")
            };
            return format!(
                "SELECT id, s FROM {table} WHERE {column} {op} (SELECT {call} FROM {table} WHERE {condition})"
            );
        }
        let one = |number| {
            let call =
                self.pick(&["count(*)", "sum(j)", "count(j)", "avg(j)", "max(j)", "sum(100 / v)"]);
            let from = self.pick(&[1, 5, 10, 30]);
            format!(
                "(SELECT {call} FROM {table} WHERE v BETWEEN {from} AND {}) AS c{number}",
                from + 4
            )
        };
        format!("SELECT {}", (0..4).map(one).join(", "))
    }
}
