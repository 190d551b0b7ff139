//! Carries a nested, dictionary or run-end column through joins, aggregates and windows.

use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;
use crate::generated::columns::Payload;

impl Generator<'_> {
    pub(super) fn payload(&mut self) -> String {
        let payload = self.setting.extra_columns.and_then(|columns| columns.payload).unwrap();
        self.kinds.insert(payload.kind());
        let is_comparable =
            matches!(payload, Payload::SmallDictionary | Payload::SmallDictionaryOfViews);
        // A number from within the column of the table `T`.
        let part = match payload {
            Payload::Struct
            | Payload::DictionaryInStruct
            | Payload::RunEndInStruct
            | Payload::Map => Some("T.p['n']"),
            Payload::List | Payload::FixedSizeList => Some("T.p[1]"),
            Payload::ListOfStructs => Some("T.p[1]['n']"),
            _ => None,
        };
        if payload.fits_parquet() && self.rng.random_bool(0.4) {
            return self.payload_in_call(part.unwrap_or("T.p"));
        }
        let aliases = &["a", "b", "c"][..self.pick(&[2, 2, 3])];
        let mut from = format!("{} a", self.dimension());
        for alias in &aliases[1..] {
            let on = match (self.rng.random_range(0..5), part) {
                (0, _) if is_comparable => format!("a.p = {alias}.p"),
                (0, Some(part)) => format!("{} = {alias}.id", part.replace('T', "a")),
                (1 | 2, _) => format!("a.id = {alias}.j"),
                _ => format!("a.j = {alias}.id"),
            };
            let kind = self.pick(&["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"]);
            from += &format!(" {kind} JOIN {} {alias} ON {on}", self.dimension());
        }
        let carrier = self.pick(aliases);
        match (self.rng.random_range(0..6), part) {
            (0 | 1, _) if is_comparable => {
                format!("SELECT {carrier}.p, count(*), sum(b.v) FROM {from} GROUP BY {carrier}.p")
            }
            (0, Some(part)) => {
                format!("SELECT a.id, {} AS n FROM {from}", part.replace('T', carrier))
            }
            (1, _) if payload == Payload::List => {
                format!("SELECT a.id, unnest({carrier}.p) AS item FROM {from}")
            }
            (2, _) => format!(
                "SELECT a.id, b.id AS other, {carrier}.p FROM {from} ORDER BY a.id DESC, other LIMIT 20"
            ),
            (3, _) => format!("SELECT a.id, a.p, b.p AS other FROM {from}"),
            _ => format!("SELECT a.id, b.v, {carrier}.p FROM {from}"),
        }
    }

    fn payload_in_call(&mut self, part: &str) -> String {
        self.kinds.insert(Kind::PayloadInCall);
        let (rows, part) = (self.dimension(), part.replace('T', "w"));
        let shift = self.pick(&["lag(p)", "lead(p)", "lag(p, 3)"]);
        self.pick(&[
            format!("SELECT id, p, {part} FROM (SELECT id, {shift} OVER (PARTITION BY day ORDER BY id) AS p FROM {rows} r) w"),
            format!("SELECT id, sum(v) OVER (PARTITION BY p), count(p) OVER (PARTITION BY day) FROM {rows} r"),
            format!("SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY p ORDER BY id) AS n FROM {rows} r) w WHERE n = 1"),
            format!("SELECT p, count(*), count(DISTINCT v), count(DISTINCT j) FROM {rows} r GROUP BY p"),
            format!("SELECT day, count(DISTINCT p), count(DISTINCT j) FROM {rows} r GROUP BY ROLLUP (day)"),
        ])
    }
}
