//! Gives a write's sink the order that its statement or table asks for, and no other.

use std::sync::Arc;

use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::plan::order::promised_order;
use crate::plan::{Plan, bare, only_child};
use crate::write::unordered_copy;

/// A write, in the two parts that are planned apart.
pub(super) struct Write {
    pub sink: Plan,
    /// It promises the order that the sink needs.
    pub query: Plan,
}

impl Write {
    pub fn of(raw: &Plan, is_copy: bool) -> Option<Self> {
        let (exec, query) = raw.downcast_ref::<DataSinkExec>().zip(only_child(raw))?;
        let (mut sink, mut query) = (Arc::clone(raw), Arc::clone(query));
        let promised = promised_order(&query);
        let needed = exec.sort_order().clone().map(LexOrdering::from);
        if let Some(needed) = needed.filter(|needed| Some(needed) != promised.as_ref()) {
            // COPY asks for whatever order its raw input claims.
            let is_unasked = is_copy && promised.is_none();
            match bare(raw).filter(|_| is_unasked).and_then(unordered_copy) {
                Some(unordered) => {
                    sink = Arc::new(DataSinkExec::new(query.clone(), unordered, None))
                }
                // Inside the query it runs on every core, or not at all if the order survives.
                None => query = Arc::new(SortExec::new(needed, query)),
            }
        }
        Some(Self { sink, query })
    }
}
