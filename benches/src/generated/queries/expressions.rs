//! Conditions and columns that are more than arithmetic on a row's own values.

use rand::prelude::*;

use super::{Family, Generator, Relation};
use crate::generated::{Kind, Place};

impl Generator<'_> {
    /// Draws nothing for plain joins, whose cases must stay as they are.
    pub(super) fn wants_expression(&mut self, probability: f64) -> bool {
        self.family == Family::JoinsWithExpressions && self.rng.random_bool(probability)
    }

    /// DataFusion cannot encode a lambda, so a cluster refuses it.
    fn allows_lambda(&self) -> bool {
        self.setting.place == Place::InProcess
    }

    /// Over two aliases, which may be the same.
    pub(super) fn unusual_condition(&mut self, a: &str, b: &str) -> String {
        match self.rng.random_range(0..5) {
            0..3 if self.allows_lambda() => {
                self.kinds.insert(Kind::Lambda);
                let list = format!("make_array({a}.j, {a}.v)");
                self.pick(&[
                    format!("array_any_match({list}, e -> e > {b}.v)"),
                    format!("cardinality(array_filter({list}, e -> e < {b}.j + {a}.v)) > 0"),
                    format!("array_max(array_transform({list}, e -> e - {b}.v)) > 2"),
                    format!("array_any_match({list}, e -> array_any_match(make_array({b}.v), x -> x < e))"),
                ])
            }
            0 | 3 => format!("{a}.v + {b}.v > {}", self.scalar_subquery()),
            _ => self.condition_without_columns(),
        }
    }

    /// Some are known while planning, and some only once the query runs.
    pub(super) fn condition_without_columns(&mut self) -> String {
        self.kinds.insert(Kind::ConditionWithoutColumns);
        match self.rng.random_range(0..10) {
            0 => format!("{} > 4", self.number()),
            1 => self.pick(&["random() < 2", "now() > '2001-01-01'"]).to_owned(),
            2 => format!("EXISTS (SELECT 1 FROM {} e WHERE {})", self.table(), self.predicate("e")),
            _ => {
                format!("{} {} {}", self.scalar_subquery(), self.pick(&["<", ">="]), self.number())
            }
        }
    }

    /// A number that is most often within the range of `v`, and may be NULL.
    pub(super) fn scalar_subquery(&mut self) -> String {
        self.kinds.insert(Kind::ScalarSubquery);
        let call = self.pick(&["max(x.v)", "min(x.v)", "count(*) % 20", "sum(x.v) % 20"]);
        let rest = match self.rng.random_range(0..6) {
            0 => format!(" JOIN {} y ON x.j = y.j", self.dimension()),
            1 => format!(" WHERE x.v < {}", self.scalar_subquery()),
            2 | 3 => format!(" WHERE {}", self.predicate("x")),
            _ => String::new(),
        };
        format!("(SELECT {call} FROM {} x{rest})", self.table())
    }

    /// `input` with a computed key or value.
    pub(super) fn unusual_projection(&mut self, input: Relation) -> Relation {
        let columns = if self.allows_lambda() && self.rng.random() {
            self.kinds.insert(Kind::Lambda);
            self.pick(&[
                "array_transform(make_array(1, v), e -> e + j)[1] AS j, v",
                "j, array_max(array_filter(make_array(0, v), e -> e <= j)) AS v",
            ])
            .to_owned()
        } else {
            let scalar = self.scalar_subquery();
            self.pick(&[format!("j + {scalar} AS j, v"), format!("j, v - {scalar} AS v")])
        };
        Relation { sql: format!("(SELECT k, {columns}, s FROM {} p)", input.sql), ..input }
    }
}
