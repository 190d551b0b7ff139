//! The checks that DataFusion's planner makes around its rules. It keeps them private.

use datafusion::physical_plan::execution_plan::InvariantLevel;

use crate::plan::prelude::*;

/// A rule may only find that a column holds no NULL.
pub(super) fn check_schema(before: &Schema, after: &Schema) -> Result<()> {
    let mut fields = before.fields().iter().zip(after.fields());
    let is_kept = before.metadata() == after.metadata()
        && before.fields().len() == after.fields().len()
        && fields.all(|(old, new)| {
            (old.name(), old.data_type(), old.metadata())
                == (new.name(), new.data_type(), new.metadata())
                && (old.is_nullable() || !new.is_nullable())
        });
    if is_kept {
        Ok(())
    } else {
        internal_err!("Schema mismatch: expected {before:?}, got {after:?}")
    }
}

pub(super) fn check_invariants(plan: &Plan, level: InvariantLevel) -> Result<()> {
    nodes(plan).try_for_each(|node| {
        node.check_invariants(level).map_err(|error| {
            error.context(format!("Invariant for ExecutionPlan node '{}' failed", node.name()))
        })
    })
}
