//! Subplans that draw random numbers. Each query asks only what all draws agree on: that two uses
//! of the subplan differ, or that a row keeps its one draw.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;

impl Generator<'_> {
    pub(super) fn volatile(&mut self) -> String {
        // With 60 rows or more, two draws do not agree by chance.
        let large = self.tables.iter().find(|table| table.bound.rows >= 60);
        let rows = large.map_or(
            "(SELECT value AS id, value % 7 AS day, value % 20 AS v FROM range(80))",
            |table| &table.sql,
        );
        let mut from = format!("{rows} a");
        if self.rng.random() {
            from += &format!(" LEFT JOIN {} b ON a.v = b.id", self.dimension());
        }
        let half = "random() < 0.5";
        // No two sets of rows are likely to have the same sum. No part repeats: DataFusion would
        // give it another name in each use, and the uses would no longer look alike.
        let weight = "(a.id * 7919 + 104729) * (a.id + 1299709) * (a.id + 31) % 1000000000039";
        let call = self.pick(&[
            format!("sum({weight}) FILTER (WHERE {half})"),
            format!("sum({weight}) FILTER (WHERE {half})"),
            "draw(a.v)".to_owned(),
            "draw(a.v)".to_owned(),
            "sum(a.v + random())".to_owned(),
        ]);
        let (kind, drawing) = match self.rng.random_range(0..10) {
            0..4 => {
                let window =
                    self.pick(&["PARTITION BY a.day", "PARTITION BY a.day ORDER BY a.id", ""]);
                (
                    Kind::VolatileWindow,
                    format!("SELECT a.id AS key, {call} OVER ({window}) AS n FROM {from}"),
                )
            }
            4..7 => (
                Kind::VolatileAggregate,
                format!("SELECT a.day AS key, {call} AS n FROM {from} GROUP BY a.day"),
            ),
            7 => (Kind::VolatileAggregate, format!("SELECT 0 AS key, {call} AS n FROM {from}")),
            8 => (
                Kind::VolatileRow,
                format!(
                    "SELECT a.day AS key, sum({weight}) AS n FROM {from} WHERE a.v + random() < a.v + 0.5 GROUP BY a.day"
                ),
            ),
            _ => {
                self.kinds.insert(Kind::VolatileRow);
                return format!(
                    "SELECT count(DISTINCT c.n) = count(DISTINCT c.id) AS drawn_once \
                     FROM (SELECT a.id, a.v, random() AS n FROM {from}) c JOIN {} o ON c.v = o.v JOIN {} u ON o.j = u.id",
                    self.dimension(),
                    self.dimension()
                );
            }
        };
        self.kinds.insert(kind);
        let differ = self.pick(&[
            "SELECT count(*) > 0 AS drawn_apart FROM c x FULL JOIN c y ON x.key = y.key WHERE x.n IS DISTINCT FROM y.n",
            "SELECT count(*) > 0 AS drawn_apart FROM c x JOIN c y ON x.key = y.key WHERE x.n <> y.n",
            "SELECT count(*) > 0 AS drawn_apart FROM (SELECT key, n FROM c x EXCEPT SELECT key, n FROM c y)",
            "SELECT count(DISTINCT total) = 3 AS drawn_apart FROM (SELECT sum(n) AS total FROM c UNION ALL SELECT sum(n) FROM c UNION ALL SELECT sum(n) FROM c)",
        ]);
        format!("WITH c AS ({drawing}) {differ}")
    }
}

/// `draw(x)`: a new random number for each group. DataFusion has no volatile aggregate of its own.
pub fn volatile_aggregate() -> AggregateUDF {
    create_udaf(
        "draw",
        vec![DataType::Int64],
        Arc::new(DataType::Int64),
        Volatility::Volatile,
        Arc::new(|_| Ok(Box::new(Draw))),
        Arc::new(vec![DataType::Int64]),
    )
}

#[derive(Debug)]
struct Draw;

impl Accumulator for Draw {
    fn update_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![0i64.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(rand::random_range(0..1i64 << 48).into())
    }

    fn size(&self) -> usize {
        0
    }
}
