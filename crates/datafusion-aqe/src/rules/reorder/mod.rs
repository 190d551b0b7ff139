//! Chooses the order of a region of joins, and the side of each to hash.
//!
//! Inner joins commute and associate. A semi, anti, mark or left outer join decides the fate of
//! each left row from that row alone, so it may run as soon as the columns that it reads are
//! there. [`graph`] takes a plan apart on those terms, and [`search`] puts it together again.

mod flatten;
mod graph;
mod search;

pub(crate) use flatten::{Flattened, flatten};
pub(crate) use graph::{ColumnId, JoinGraph, JoinStep, KeyLink, RelationSet};
pub(crate) use search::{Operand, Search, Tree, TreeJoin};
