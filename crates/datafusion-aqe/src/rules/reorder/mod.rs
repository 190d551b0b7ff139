//! Chooses the order of a region of joins, and the side of each to hash.
//!
//! Inner joins commute and associate. A semi, anti, mark or left outer join decides the fate of
//! each left row from that row alone, so it may run as soon as the columns that it reads are
//! there. [`graph`] takes a plan apart on those terms, and [`search`] puts it together again.
//!
//! ```text
//! (sales x stock) x buyers   =>   (sales x buyers) x stock,   if buyers removes most sales
//! ```

mod flatten;
mod graph;
mod keyless;
mod search;

pub(crate) use flatten::{Flattened, flatten};
pub(crate) use graph::{ColumnId, JoinGraph, JoinStep, KeyLink, RelationSet, over_columns};
pub(crate) use keyless::KeylessLink;
pub(crate) use search::{Operand, Search, Tree, TreeJoin};

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::plan::Plan;
    use crate::plan::source::label;
    use crate::rules::made_up::{Log, context_with, plan_over};
    use crate::rules::resolve::resolve_query;

    /// Each stage comes out as estimated, but for that of the column `surprise`.
    fn decisions(
        cores: u16,
        rows: [i64; 3],
        sql: &str,
        surprise: (&'static str, usize),
    ) -> Vec<String> {
        let log = Arc::<Log>::default();
        let context = context_with(cores, &log, move |plan: &Plan, estimate| {
            if label(plan) == surprise.0 { surprise.1 } else { estimate as usize }
        });
        let (plan, runtime) =
            (plan_over(rows, sql), tokio::runtime::Builder::new_current_thread().build());
        runtime.unwrap().block_on(resolve_query(&context, plan)).unwrap();
        log.lines()
    }

    #[test]
    fn the_join_that_is_measured_to_remove_most_rows_comes_first() {
        let sql = "SELECT count(*) FROM a JOIN b ON ak = bk JOIN c ON av = ck WHERE bv % 2 = 0 AND cv % 2 = 0";
        let is_reordered = |surprise| {
            let lines = decisions(2, [100_000, 100_000, 100_000], sql, surprise);
            lines.iter().any(|line| line.starts_with("reorder"))
        };
        assert!(is_reordered(("[ck]", 3)));
        assert!(!is_reordered(("[bk]", 3)));
    }

    #[test]
    fn the_smaller_side_is_hashed_and_is_broadcast_only_to_few_cores() {
        let sql = "SELECT count(*) FROM a JOIN b ON ak = bk";
        let on = |cores| decisions(cores, [20_000_000, 5_000_000, 1], sql, ("", 0));
        assert_eq!(on(2), ["broadcast: Inner join on ak = bk", "swap: Inner join on ak = bk"]);
        assert_eq!(on(64), ["swap: Inner join on ak = bk"]);
    }

    #[test]
    fn an_empty_input_ends_its_region() {
        let sql = "SELECT count(*) FROM a JOIN b ON ak = bk JOIN c ON av = ck";
        assert_eq!(decisions(8, [9_000_000, 10, 10], sql, ("[bk]", 0)), ["empty: joins with [bk]"]);
    }
}
