//! A join without keys whose held side does not fit.
//!
//! An index cannot spill. DataFusion's nested-loop join can, but then misjudges which rows have no
//! partner. With one constant key it is a hash join, and a single large key is joined a piece at a time.
//!
//! ```text
//! NestedLoopJoin on a < b   =>   HashJoin on 0 = 0, filter a < b
//! ```

use super::{SIDES, Sides};
use crate::plan::join::JoinKey;
use crate::plan::select;
use crate::rules::prelude::*;

const KEY: &str = "#constant_key";

pub(super) async fn out_of_core(sides: Sides) -> Result<Plan> {
    let [left, right] = SIDES.map(|side| sides.input(side).schema().fields().len());
    let Sides { mut join, held, streamed } = sides;
    join.spec.keys = vec![JoinKey { left, right }];
    let (held, streamed) = (with_key(held)?, with_key(streamed)?);
    // In the output, the left side's key comes before the right side's columns or the mark.
    join.wanted.iter_mut().filter(|at| **at >= left).for_each(|at| *at += 1);
    let at = left.min(join.output.columns.len());
    join.output.columns.splice(at..at, held.estimate.columns.last().cloned());
    let joined = Sides { join, held, streamed }.shuffled().await?;
    let own = joined.schema().fields().iter().positions(|f| f.name() != KEY).collect_vec();
    select(joined, &own)
}

fn with_key(input: Subplan) -> Result<Subplan> {
    let columns = named_columns(&input.schema()).into_iter().chain([(lit(0i32), KEY.to_owned())]);
    let plan: Plan = Arc::new(ProjectionExec::try_new(columns, input.into_plan())?);
    Ok(Subplan::estimated(plan))
}
