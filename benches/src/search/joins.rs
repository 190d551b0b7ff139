//! Random FROM clauses whose rows stay within a few million.

use itertools::Itertools;
use rand::prelude::*;

use super::tables::{Skew, TABLES, Table};

/// Of one FROM clause. It keeps stock at about 100 ms a query on two cores.
const MAX_ROWS_READ: usize = 6_000_000;
const MAX_ROWS_JOINED: usize = 3_000_000;
/// The alias of the first table, whose columns can always be read.
pub const ROOT: &str = "t0";

pub struct Joins {
    from: String,
    conditions: Vec<String>,
    /// The tables whose columns can be read.
    pub aliases: Vec<String>,
    /// The columns of those tables that a join compares.
    pub keys: Vec<String>,
    /// Whether a row of the first table may occur more than once.
    pub repeats_root: bool,
}

/// The stems of the two key columns of a join.
struct Link {
    own: &'static str,
    other: &'static str,
}

/// Small tables are the likelier, as they are in practice.
fn table(rng: &mut StdRng, max_rows: usize) -> &'static Table {
    let fitting = TABLES.iter().filter(|table| table.rows <= max_rows).collect_vec();
    fitting.choose_weighted(rng, |table| (table.rows as f64).powf(-0.3)).map_or(&TABLES[0], |t| t)
}

fn can_join_refs(a: &Table, b: &Table) -> bool {
    [a.skew, b.skew] == [Skew::Even; 2]
        && (a.null_share == 0.0 || b.null_share == 0.0)
        && a.rows * b.rows / a.ref_domain.max(b.ref_domain) <= MAX_ROWS_JOINED
}

/// A condition on one table, which keeps from a thousandth of its rows to nearly all.
pub fn filter(rng: &mut StdRng, alias: &str) -> String {
    match rng.random_range(0..8) {
        0..3 => format!("{alias}.amount < {}", [1, 10, 100, 300, 500, 950].choose(rng).unwrap()),
        3 => format!("{alias}.category = {}", rng.random_range(0..50)),
        4 => format!("{alias}.label <> 'label {}'", rng.random_range(0..20)),
        5 => format!("{alias}.label LIKE '%{}'", rng.random_range(0..10)),
        6 => format!("{alias}.ts < {}", [50_000, 500_000, 5_000_000].choose(rng).unwrap()),
        _ => format!("{alias}.m3 + {alias}.m4 > {}", rng.random_range(20..190)),
    }
}

impl Joins {
    /// Two to four tables, for a query that reads them `reads` times.
    pub fn random(rng: &mut StdRng, reads: usize) -> Self {
        let mut rows_left = MAX_ROWS_READ / reads;
        let root = table(rng, rows_left);
        rows_left = rows_left.saturating_sub(root.rows);
        let mut joins = Self {
            from: format!("{} {ROOT}", root.name),
            conditions: Vec::new(),
            aliases: vec![ROOT.to_owned()],
            keys: Vec::new(),
            repeats_root: false,
        };
        if rng.random_bool(0.3) {
            joins.conditions.push(filter(rng, ROOT));
        }
        for number in 1..*[2, 2, 2, 3, 3, 4].choose(rng).unwrap() {
            let other = table(rng, rows_left);
            rows_left = rows_left.saturating_sub(other.rows);
            joins.join(rng, root, other, format!("t{number}"));
        }
        joins
    }

    fn join(&mut self, rng: &mut StdRng, root: &Table, other: &Table, alias: String) {
        let kinds = ["INNER", "LEFT", "FULL", "LEFT SEMI", "LEFT ANTI"];
        let kind = kinds[*[0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3, 4].choose(rng).unwrap()];
        let adds_columns = !kind.starts_with("LEFT ");
        // Only one join may multiply rows, and only those of the first table.
        let may_multiply = !self.repeats_root;
        let link = match rng.random_range(0..10) {
            0..3 if may_multiply => Link { own: "id", other: "ref" },
            3..5 if may_multiply && can_join_refs(root, other) => Link { own: "ref", other: "ref" },
            5 => Link { own: "id", other: "id" },
            _ => Link { own: "ref", other: "id" },
        };
        let multiplies = link.other == "ref";
        let own = if multiplies { ROOT } else { self.aliases.choose(rng).unwrap() };
        let form = ["dense", "dense", "sparse", "sparse", "sparse", "text"].choose(rng).unwrap();
        let key = format!("{own}.{}_{form}", link.own);
        let mut on = format!("{key} = {alias}.{}_{form}", link.other);
        if rng.random_bool(0.1) {
            on += &format!(" AND {own}.category <> {alias}.category");
        }
        if link.own == link.other && rng.random_bool(0.5) {
            on += &format!(" AND {own}.label = {alias}.label");
        }
        let source = match rng.random_bool(0.35) {
            true => format!("(SELECT * FROM {} f WHERE {})", other.name, filter(rng, "f")),
            false => other.name.to_owned(),
        };
        self.from += &format!("\n  {kind} JOIN {source} {alias} ON {on}");
        self.keys.push(key);
        if adds_columns {
            self.aliases.push(alias);
            self.repeats_root |= multiplies || kind == "FULL";
        }
    }

    /// From `FROM` to the end of `WHERE`.
    pub fn sql(&self) -> String {
        self.sql_with(None)
    }

    pub fn sql_with(&self, condition: Option<String>) -> String {
        let conditions = self.conditions.iter().chain(&condition).join(" AND ");
        let keyword = if conditions.is_empty() { "" } else { "\n  WHERE " };
        format!("FROM {}{keyword}{conditions}", self.from)
    }

    pub fn any_alias(&self, rng: &mut StdRng) -> &str {
        self.aliases.choose(rng).unwrap()
    }
}
