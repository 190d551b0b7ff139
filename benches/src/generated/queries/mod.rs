//! Random statements with one right answer. Each family has a file.

mod copies;
mod expressions;
mod grouped;
mod guarded;
mod joins;
mod meaning;
mod ordered;
mod pairs;
mod payload;
mod scans;
mod volatile;

use std::collections::BTreeSet;

use rand::prelude::*;

use super::columns::ExtraColumns;
use super::statement::Statement;
use super::tables::Bound;
use super::{Kind, Place};
pub use volatile::volatile_aggregate;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    PlainJoins,
    /// The same joins, with lambdas, parameters, scalar subqueries and conditions without columns.
    JoinsWithExpressions,
    Copies,
    Volatile,
    Guarded,
    Payload,
    Ordered,
    Grouped,
    Pairs,
    Scans,
    Meaning,
}

impl Family {
    /// Any but `Grouped`, `Pairs`, `Scans` and `Meaning`, which have seeds of their own.
    pub fn draw(rng: &mut StdRng) -> Self {
        let weight = |family: &Self| match family {
            Self::PlainJoins => 25,
            Self::JoinsWithExpressions | Self::Copies => 20,
            Self::Volatile => 5,
            _ => 10,
        };
        use Family::*;
        let all = [PlainJoins, JoinsWithExpressions, Copies, Volatile, Guarded, Payload, Ordered];
        *all.choose_weighted(rng, weight).unwrap()
    }
}

/// It has at least the columns `k`, `j`, `v` and `s`.
#[derive(Clone)]
pub struct Relation {
    /// A name, or a query in brackets.
    pub sql: String,
    pub bound: Bound,
}

/// What a query must suit.
pub struct Setting {
    pub place: Place,
    pub is_parquet: bool,
    /// Whether every join carries the long text of both sides, to fill a small pool.
    pub is_wide: bool,
    pub extra_columns: Option<ExtraColumns>,
}

pub struct Generator<'a> {
    rng: &'a mut StdRng,
    family: Family,
    setting: Setting,
    tables: Vec<Relation>,
    /// How many more times a table may be read.
    scans_left: usize,
    aliases: usize,
    /// `None` if the statement is not to be a prepared one.
    parameters: Option<Vec<i64>>,
    /// What it has put into the statement.
    pub kinds: BTreeSet<Kind>,
}

impl<'a> Generator<'a> {
    pub fn new(
        rng: &'a mut StdRng,
        family: Family,
        setting: Setting,
        tables: Vec<Relation>,
    ) -> Self {
        let scans_left = rng.random_range(2..=8);
        let may_prepare = matches!(family, Family::JoinsWithExpressions | Family::Copies);
        let parameters = (may_prepare && rng.random_bool(0.25)).then(Vec::new);
        Self {
            rng,
            family,
            setting,
            tables,
            scans_left,
            aliases: 0,
            parameters,
            kinds: BTreeSet::new(),
        }
    }

    pub fn statement(&mut self) -> Statement {
        let query = match self.family {
            Family::PlainJoins | Family::JoinsWithExpressions => self.nested_joins(),
            Family::Copies => self.copies(),
            Family::Volatile => self.volatile(),
            Family::Guarded => self.guarded(),
            Family::Payload => self.payload(),
            Family::Grouped => self.grouped(),
            Family::Pairs => self.pairs(),
            Family::Scans => self.scans(),
            Family::Meaning => self.meaning(),
            Family::Ordered => return self.ordered(),
        };
        let parameters = self.parameters.take().unwrap_or_default();
        self.kinds.extend(parameters.first().map(|_| Kind::Parameter));
        Statement { query, parameters, write: None }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.rng).unwrap().clone()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("r{}", self.aliases)
    }

    fn table(&mut self) -> String {
        self.tables.choose(self.rng).unwrap().sql.clone()
    }

    /// A table, most often with a filter, so that its keys are worth passing to the other side.
    fn dimension(&mut self) -> String {
        let table = self.table();
        match self.rng.random_bool(0.7) {
            true => format!("(SELECT * FROM {table} f WHERE {})", self.predicate("f")),
            false => table,
        }
    }

    /// A literal or a parameter, within the range of `v`.
    fn number(&mut self) -> String {
        let number: i64 = self.rng.random_range(0..20);
        let Some(parameters) = &mut self.parameters else { return number.to_string() };
        parameters.push(number);
        format!("${}", parameters.len())
    }

    fn predicate(&mut self, alias: &str) -> String {
        if self.parameters.is_some() && self.rng.random_bool(0.5) {
            return format!("{alias}.{} {}", self.pick(&["v <", "j >=", "v <>"]), self.number());
        }
        let number = self.rng.random_range(0..20);
        self.pick(&[
            format!("{alias}.v < {number}"),
            format!("{alias}.j >= {number}"),
            format!("{alias}.j < {number}"),
            format!("{alias}.v % 3 = 1"),
            format!("({alias}.j IS NULL OR {alias}.v > {number})"),
            format!("{alias}.v + 1 > {}", number * 2),
        ])
    }
}
