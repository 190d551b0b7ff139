//! Finds the joins of which an aggregate above reads only one extreme for each row.
//!
//! A row's partners differ only in their side's columns. If nothing reads those but one `max`, and
//! nothing counts rows, then the partner with the greatest value gives the same groups as all of them.
//!
//! ```text
//! by t.id: max(q.at) over (trades t JOIN quotes q ON sym AND q.at <= t.at)   needs one quote a trade
//! ```

use super::{JoinInput, Region};
use crate::plan::prelude::*;
use crate::rules::join::Nearest;
use crate::rules::peek::is_plain_key;
use crate::rules::reader::Use;
use crate::rules::reorder::{ColumnId, JoinStep};

impl Region {
    pub(super) fn nearest(
        &self,
        step: &JoinStep,
        left: &JoinInput,
        right: &JoinInput,
    ) -> Option<Nearest> {
        let (uses, graph) = (self.uses.as_ref()?, &self.graph);
        let tested = step.then.iter().flat_map(columns_of).map(ColumnId);
        let read_later = graph.columns_read_after(left.set | right.set).chain(tested).collect_vec();
        let use_of = |id: ColumnId| {
            let above = graph.output.iter().zip(uses).filter(|(own, _)| **own == id);
            let start = if read_later.contains(&id) { Use::Value } else { Use::Unread };
            above.fold(start, |all, (_, one)| all.and(*one))
        };
        // All partners of a row have the same value in these.
        let is_key = |id: ColumnId| {
            step.join.keys.iter().any(|key| [key.left, key.right].contains(&id))
                && is_plain_key(&graph.column(id), &graph.columns)
        };
        let on = |side, input: &JoinInput| {
            let own = input.columns.iter().enumerate().filter(|(_, id)| !is_key(**id));
            let read = own.map(|(at, id)| (at, use_of(*id))).filter(|(_, how)| *how != Use::Unread);
            match read.exactly_one().ok()? {
                (column, Use::Extreme(extreme)) => Some(Nearest { side, column, extreme }),
                _ => None,
            }
        };
        match step.join.kind {
            JoinType::Inner => on(JoinSide::Right, right).or_else(|| on(JoinSide::Left, left)),
            JoinType::Left => on(JoinSide::Right, right),
            _ => None,
        }
    }
}
