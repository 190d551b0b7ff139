//! Queries over tables with a declared order, which ask for all of it, a part or another, and
//! writes of their rows.

use itertools::Itertools;
use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;
use crate::generated::statement::Statement;
use crate::generated::write::{COLUMNS, SortKey, Target, Write};

impl Generator<'_> {
    pub(super) fn ordered(&mut self) -> Statement {
        self.kinds.insert(Kind::DeclaredOrder);
        let ids_descend = self.setting.extra_columns.is_some_and(|columns| columns.ids_descend);
        let key = |column| SortKey { column, descending: column == "id" && ids_descend };
        let [day, id, j, v] = COLUMNS.map(key);
        let reversed = SortKey { descending: true, ..day };

        let mut query = self.rows_of_ordered_table();
        let orders: [&[SortKey]; 8] =
            [&[], &[], &[day], &[day], &[day], &[day, id], &[reversed], &[day, id, j, v]];
        let order = self.pick(&orders);
        if !order.is_empty() {
            query += &format!(" ORDER BY {}", order.iter().join(", "));
        }
        if order.len() == COLUMNS.len() && self.rng.random() {
            query += &format!(" LIMIT {}", self.rng.random_range(1..60));
        }
        let write = match self.rng.random_range(0..10) {
            0..3 => None,
            3..7 => {
                let table_orders: [&[SortKey]; 5] =
                    [&[day, id], &[day, id], &[day, id], &[day], &[v, id]];
                self.kinds.insert(Kind::InsertIntoOrderedTable);
                Some(Write {
                    target: Target::InsertIntoFiles,
                    file_order: self.pick(&table_orders).to_vec(),
                })
            }
            7 => {
                self.kinds.insert(Kind::Insert);
                let target = self.pick(&[Target::InsertIntoFiles, Target::InsertIntoMemory]);
                Some(Write { target, file_order: Vec::new() })
            }
            _ => {
                self.kinds.insert(Kind::Copy);
                let target = self.pick(&[
                    Target::CopyToFile,
                    Target::CopyToFolder,
                    Target::CopyToPartitions,
                ]);
                let file_order = if target == Target::CopyToPartitions { &[] } else { order };
                Some(Write { target, file_order: file_order.to_vec() })
            }
        };
        Statement { query, parameters: Vec::new(), write }
    }

    /// With the [`COLUMNS`]. A join as written keeps the order of its right side, and as adapted may not.
    fn rows_of_ordered_table(&mut self) -> String {
        let (ordered, other) = (self.dimension(), self.dimension());
        let on =
            self.pick(&["o.j = t.id", "o.j = t.id", "o.id = t.j", "o.day = t.day", "o.id = t.id"]);
        let mut from = match self.rng.random_range(0..8) {
            0..4 => format!("{other} o JOIN {ordered} t ON {on}"),
            4 => format!(
                "{other} o {} JOIN {ordered} t ON {on}",
                self.pick(&["RIGHT", "RIGHT SEMI", "RIGHT ANTI"])
            ),
            _ => format!(
                "{ordered} t {} JOIN {other} o ON {on}",
                self.pick(&["INNER", "LEFT", "FULL", "LEFT SEMI"])
            ),
        };
        if self.rng.random_bool(0.3) {
            from += &format!(" JOIN {} u ON t.v = u.id", self.dimension());
        }
        let plain = "t.day, t.id, t.j, coalesce(t.v, 0) AS v";
        let rows = match self.rng.random_range(0..8) {
            0 => format!(
                "SELECT t.day, t.id, min(t.j) AS j, count(*) AS v FROM {from} GROUP BY t.day, t.id"
            ),
            1 => format!(
                "SELECT t.day, t.id, t.j, count(*) OVER (PARTITION BY t.day ORDER BY t.id) % 5 AS v FROM {from}"
            ),
            2 => format!(
                "SELECT {plain} FROM {from} UNION ALL SELECT day, id, j, v FROM {}",
                self.table()
            ),
            _ => format!("SELECT {plain} FROM {from}"),
        };
        format!("SELECT * FROM ({rows}) q")
    }
}
