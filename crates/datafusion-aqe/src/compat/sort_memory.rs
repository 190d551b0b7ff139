//! A sort frees its rows' reservation just before it merges them, and fails if another partition's sort
//! takes that memory meanwhile (apache/datafusion#24739). It is lent what it then needs.

use std::sync::Arc;

use crate::operators::{Borrower, OverdraftExec};
use crate::plan::Plan;

pub(crate) fn with_overdraft(sort: Plan, base: usize) -> Plan {
    Arc::new(OverdraftExec { input: sort, borrower: Borrower::Sort { base } })
}
