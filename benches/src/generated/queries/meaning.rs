//! Pages, labelled unions, subqueries and set operations: where a planner may misread SQL itself.

use rand::prelude::*;

use super::Generator;
use crate::generated::Kind;

impl Generator<'_> {
    pub(super) fn meaning(&mut self) -> String {
        use Kind::*;
        let kind =
            self.pick(&[LabelledUnion, Page, Page, Subquery, Subquery, Subquery, SetOperation]);
        self.kinds.insert(kind);
        match kind {
            LabelledUnion => self.labelled_union(),
            Page => self.page(),
            Subquery => self.subquery(),
            _ => self.set_operation(),
        }
    }

    fn limit(&mut self) -> String {
        format!("LIMIT {} OFFSET {}", self.pick(&[1, 2, 5, 30]), self.pick(&[0, 0, 1, 4, 25]))
    }

    fn direction(&mut self) -> &'static str {
        self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"])
    }

    fn labelled_union(&mut self) -> String {
        let shared = format!("SELECT j, sum(v) AS v FROM {} g GROUP BY j", self.dimension());
        let mut branch = |label| {
            let (rows, shift) = (self.dimension(), self.pick(&[0, 0, 1000]));
            format!(
                "SELECT '{label}' AS kind, j, v + {shift} AS n FROM {} b",
                self.pick(&["c", "c", &rows])
            )
        };
        let rows =
            ["net", "gross", "tax"].map(&mut branch)[..self.pick(&[2, 3])].join(" UNION ALL ");
        let order = format!("kind {}, n {}", self.direction(), self.direction());
        format!(
            "WITH c AS ({shared}) SELECT kind, j, n FROM ({rows}) u ORDER BY {order} {}",
            self.limit()
        )
    }

    /// Each sort inside it leaves no ties.
    fn page(&mut self) -> String {
        let (rows, limit, way) = (self.dimension(), self.limit(), self.direction());
        let inner =
            format!("(SELECT id, j, v FROM {rows} r ORDER BY v {way}, id {}) p", self.limit());
        let of_groups = self.pick(&[
            "count(*) OVER ()",
            "rank() OVER (ORDER BY v DESC)",
            "lead(v) OVER (ORDER BY v)",
        ]);
        let call = self.pick(&["min(j)", "max(j)", "count(j)", "min(id)", "max(id)", "sum(j)"]);
        let frame = self.pick(&[
            "UNBOUNDED PRECEDING AND CURRENT ROW",
            "2 PRECEDING AND CURRENT ROW",
            "1 FOLLOWING AND 3 FOLLOWING",
            "CURRENT ROW AND UNBOUNDED FOLLOWING",
        ]);
        let (other, join) = (self.dimension(), self.pick(&["LEFT", "FULL", "INNER"]));
        self.pick(&[
            format!("SELECT v, {of_groups} AS n FROM {rows} r GROUP BY v ORDER BY v {way} {limit}"),
            format!("SELECT id, {call} OVER (ORDER BY id ROWS BETWEEN {frame}) AS n FROM {rows} r ORDER BY n {way} {limit}"),
            format!("SELECT id, v FROM {inner} ORDER BY v {way} {limit}"),
            format!("SELECT id, row_number() OVER (ORDER BY v {way}, id) AS n FROM {inner}"),
            format!("SELECT id, n FROM (SELECT id, coalesce(v, 0) AS n FROM {rows} r ORDER BY n, id DESC LIMIT 7) p ORDER BY n NULLS FIRST"),
            format!("SELECT sum(j), count(*) FROM (SELECT j FROM {rows} r ORDER BY v {way}, id OFFSET 3) p"),
            format!("SELECT DISTINCT j, v FROM {rows} r ORDER BY j {way} {limit}"),
            format!("SELECT o.tag, r.id FROM {rows} r {join} JOIN (SELECT 1 AS tag, id FROM {other} x) o ON r.j = o.id ORDER BY 1 {way}, 2 {limit}"),
        ])
    }

    fn subquery(&mut self) -> String {
        let correlation = self.pick(&[
            "true",
            "i.v = o.v",
            "i.day = o.day",
            "i.id < o.v",
            "i.j = o.j AND i.v > o.v",
        ]);
        let from = format!("FROM {} i WHERE {correlation}", self.dimension());
        let (sought, listed) =
            (self.pick(&["o.j", "o.v", "nullif(o.v, 3)", "3"]), self.pick(&["i.j", "i.v"]));
        let (not, number) = (self.pick(&["", "NOT", "NOT"]), self.pick(&[0, 1, 2, 5]));
        // With any other correlation an OFFSET is refused.
        let skipped = if correlation.contains(['<', '>']) { 0 } else { number };
        let test = self.pick(&[
            format!("{sought} {not} IN (SELECT {listed} {from})"),
            format!("{sought} {not} IN (SELECT {listed} {from})"),
            format!("({sought} IN (SELECT {listed} {from})) IS {not} NULL"),
            format!("{sought} {not} IN (SELECT count(*) {from})"),
            format!("{not} EXISTS (SELECT count(*) {from})"),
            format!("{not} EXISTS (SELECT count(*) {from} HAVING count(*) <= {number})"),
            format!("{not} EXISTS (SELECT 1 {from} OFFSET {skipped})"),
            format!("{not} EXISTS (SELECT 1 {from} LIMIT {number})"),
            format!("(SELECT count(*) {from}) <= {number}"),
            format!("(SELECT max({listed}) {from}) IS {not} NULL"),
            format!("{sought} > ALL (SELECT {listed} {from})"),
        ]);
        let rest = match self.rng.random_range(0..4) {
            0 => format!("OR {}", self.predicate("o")),
            1 => format!("AND {}", self.predicate("o")),
            _ => String::new(),
        };
        format!("SELECT o.id, o.j FROM {} o WHERE {test} {rest}", self.dimension())
    }

    fn set_operation(&mut self) -> String {
        let columns = self.pick(&[
            "v % 3 AS a",
            "j AS a",
            "j % 2 AS a, v % 2 AS b",
            "k AS a",
            "id AS a, j AS b, s",
        ]);
        let mut rows = format!("SELECT {columns} FROM {} r", self.dimension());
        for _ in 0..self.pick(&[1, 1, 2]) {
            let operator = self.pick(&["EXCEPT", "EXCEPT", "INTERSECT", "INTERSECT", "UNION"]);
            let (all, other) = (self.pick(&["ALL", "ALL", ""]), self.dimension());
            rows = format!("({rows}) {operator} {all} (SELECT {columns} FROM {other} r)");
        }
        self.pick(&[format!("SELECT a, count(*) FROM ({rows}) s GROUP BY a"), rows])
    }
}
