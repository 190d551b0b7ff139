//! Joins of joins, aggregates, windows and set operations, with subqueries in their conditions.

use rand::prelude::*;

use super::{Generator, Relation};
use crate::generated::Kind;
use crate::generated::tables::Bound;

const MAX_ROWS: usize = 30_000;

impl Generator<'_> {
    pub(super) fn nested_joins(&mut self) -> String {
        self.kinds.insert(Kind::NestedJoins);
        let mut with = String::new();
        if self.rng.random_bool(0.3) {
            let input = self.relation(1);
            let cte = self.aggregate(input);
            with = format!("WITH cte AS {} ", cte.sql);
            let uses = 2 * self.tables.len();
            self.tables.extend(std::iter::repeat_n(Relation { sql: "cte".into(), ..cte }, uses));
        }
        let from = self.joins(2).sql;
        with + &match self.rng.random_range(0..6) {
            0 => format!("SELECT k, count(*), sum(v), max(length(s)) FROM {from} q GROUP BY k"),
            1 => {
                format!("SELECT count(*), sum(j), count(DISTINCT v), min(length(s)) FROM {from} q")
            }
            2 => format!(
                "SELECT j, v, length(s) FROM {from} q ORDER BY v DESC, j LIMIT {}",
                self.rng.random_range(1..30)
            ),
            3 => format!(
                "SELECT j, s, count(*) FROM {from} q GROUP BY GROUPING SETS ((j), (s), ()) ORDER BY j"
            ),
            _ => format!("SELECT k, j, v, length(s) FROM {from} q"),
        }
    }

    fn relation(&mut self, depth: usize) -> Relation {
        if self.wants_expression(0.1) {
            let input = self.relation(depth);
            return self.unusual_projection(input);
        }
        if depth == 0 || self.scans_left <= 1 || self.rng.random_bool(0.5) {
            self.scans_left = self.scans_left.saturating_sub(1);
            let table = self.tables.choose(self.rng).unwrap().clone();
            if self.rng.random_bool(0.6) {
                return table;
            }
            return Relation {
                sql: format!("(SELECT * FROM {} f WHERE {})", table.sql, self.predicate("f")),
                ..table
            };
        }
        if self.rng.random_bool(0.3) {
            return self.joins(depth - 1);
        }
        let input = self.relation(depth - 1);
        let Relation { sql, bound } = input.clone();
        match self.rng.random_range(0..7) {
            0 | 1 => self.aggregate(input),
            2 => {
                let keys = self.pick(&["k", "j", "k, j"]);
                let call = self.pick(&["sum(v)", "count(*)", "max(v)"]);
                Relation {
                    sql: format!(
                        "(SELECT k, j, {call} OVER (PARTITION BY {keys} ORDER BY v) AS v, s FROM {sql} w)"
                    ),
                    bound,
                }
            }
            3 => Relation {
                sql: format!(
                    "(SELECT * FROM {sql} l ORDER BY v, j, s, k LIMIT {})",
                    self.rng.random_range(1..40)
                ),
                bound,
            },
            4 => Relation {
                sql: format!("(SELECT k, j + 1 AS j, v * 2 AS v, s FROM {sql} p)"),
                bound,
            },
            _ => {
                let other = self.relation(depth - 1);
                let operator =
                    self.pick(&["UNION ALL", "UNION ALL", "UNION", "EXCEPT", "INTERSECT"]);
                Relation {
                    sql: format!(
                        "(SELECT * FROM {sql} a {operator} SELECT * FROM {} b)",
                        other.sql
                    ),
                    bound: Bound {
                        rows: bound.rows + other.bound.rows,
                        rows_per_key: bound.rows_per_key + other.bound.rows_per_key,
                    },
                }
            }
        }
    }

    fn aggregate(&mut self, input: Relation) -> Relation {
        let columns = self.pick(&[
            "k, j, sum(v) AS v, max(s) AS s FROM {} g GROUP BY k, j",
            "k, min(j) AS j, count(*) AS v, min(s) AS s FROM {} g GROUP BY k",
        ]);
        Relation { sql: format!("(SELECT {})", columns.replace("{}", &input.sql)), ..input }
    }

    fn keys(&mut self, left: &str, right: &str) -> String {
        let mut on = self
            .pick(&[
                "L.k = R.k",
                "L.k = R.k",
                "L.k = R.k",
                "L.j = R.j",
                "L.j = R.j",
                "L.k = R.k AND L.j = R.j",
                "(L.k IS NOT DISTINCT FROM R.k)",
                "(L.j IS NOT DISTINCT FROM R.j)",
                "L.j + 1 = R.j",
                "L.v = R.j",
                "L.j = R.j AND L.v = R.j",
            ])
            .to_owned();
        on += self.pick(&[
            "",
            "",
            "",
            "",
            " AND L.v <= R.v",
            " AND L.v + R.v > 10",
            " AND (L.v < 9 OR R.v < 5)",
        ]);
        on.replace("L.", &format!("{left}.")).replace("R.", &format!("{right}."))
    }

    fn joins(&mut self, depth: usize) -> Relation {
        let Relation { sql, mut bound } = self.relation(depth);
        let mut visible = vec![self.alias()];
        let mut from = format!("{sql} {}", visible[0]);
        for _ in 0..self.rng.random_range(1..=self.scans_left.clamp(1, 5)) {
            let (right, alias) = (self.relation(depth), self.alias());
            let left = self.pick(&visible);
            let has_keys = bound.rows * right.bound.rows > 3000 || self.rng.random_bool(0.9);
            let matches = if has_keys { right.bound.rows_per_key } else { right.bound.rows }.max(1);
            let kind = match bound.rows * matches
                > if self.setting.is_wide { MAX_ROWS / 5 } else { MAX_ROWS }
            {
                true => self.pick(&["LEFT SEMI", "LEFT ANTI"]),
                false => self.pick(&[
                    "INNER",
                    "INNER",
                    "INNER",
                    "INNER",
                    "INNER",
                    "INNER",
                    "LEFT",
                    "LEFT",
                    "RIGHT",
                    "FULL",
                    "LEFT SEMI",
                    "LEFT ANTI",
                    "RIGHT SEMI",
                    "RIGHT ANTI",
                ]),
            };
            let mut on = if has_keys {
                self.keys(&left, &alias)
            } else {
                self.pick(&[format!("{left}.v < {alias}.v"), "true".into()])
            };
            if self.wants_expression(0.1) {
                on += &format!(" AND {}", self.unusual_condition(&left, &alias));
            }
            from += &format!(" {kind} JOIN {} {alias} ON {on}", right.sql);
            if kind.starts_with("RIGHT ") {
                (visible, bound) = (vec![alias], right.bound);
            } else if !kind.starts_with("LEFT ") {
                visible.push(alias);
                let rows = bound.rows * matches + right.bound.rows;
                bound = Bound { rows, rows_per_key: (bound.rows_per_key * matches * 2).min(rows) };
            }
        }
        let conditions: Vec<_> =
            (0..self.rng.random_range(0..3)).map(|_| self.condition(&visible)).collect();
        let filter = if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        };
        let [k, j, v, s] = [(); 4].map(|()| self.pick(&visible));
        let texts: Vec<_> = visible.iter().map(|alias| format!("{alias}.s")).collect();
        let s = if self.setting.is_wide {
            format!("greatest({}) AS s", texts.join(", "))
        } else {
            format!("{s}.s")
        };
        Relation { sql: format!("(SELECT {k}.k, {j}.j, {v}.v, {s} FROM {from}{filter})"), bound }
    }

    fn condition(&mut self, visible: &[String]) -> String {
        let outer = self.pick(visible);
        if self.wants_expression(0.6) {
            let other = self.pick(visible);
            return self.unusual_condition(&outer, &other);
        }
        if self.rng.random_bool(0.3) {
            let other = self.pick(visible);
            return format!("({} OR {})", self.predicate(&outer), self.predicate(&other));
        }
        let (inner, alias) = (self.relation(0).sql, self.alias());
        let (key, not) = (self.pick(&["k", "j"]), self.pick(&["", "NOT"]));
        let matching = format!("FROM {inner} {alias} WHERE {alias}.{key} = {outer}.{key}");
        match self.rng.random_range(0..6) {
            0 | 1 => format!("{outer}.{key} {not} IN (SELECT {key} FROM {inner} {alias})"),
            2 => format!("{not} EXISTS (SELECT 1 {matching} AND {alias}.v <> {outer}.v)"),
            3 => format!("({not} EXISTS (SELECT 1 {matching}) OR {outer}.v < 5)"),
            4 => format!("{outer}.v <= (SELECT max(v) {matching})"),
            _ => format!("{outer}.v >= (SELECT min(v) FROM {inner} {alias})"),
        }
    }
}
