//! The expression that marks a join as one to run with an index.
//!
//! It has its condition's value. So DataFusion's rules treat the join as any other, and the marker
//! is all that has to travel to a cluster.

use crate::plan::aggregate::Extreme;
use crate::plan::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct IndexPlan {
    /// Whether the query gives the join no keys. It may have been given a constant one since.
    pub is_keyless: bool,
    /// Of a row's partners, only the one with this extreme of the marker's second child is needed.
    pub only: Option<Extreme>,
    /// One in this many pairs is expected to be found.
    pub rarity: u64,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct IndexedExpr {
    pub plan: IndexPlan,
    /// The condition, and then the column of [`IndexPlan::only`].
    children: Vec<Expr>,
}

impl IndexedExpr {
    pub fn try_new(plan: IndexPlan, children: Vec<Expr>) -> Result<Expr> {
        if children.len() != 1 + usize::from(plan.only.is_some()) {
            return internal_err!("an indexed condition has the wrong number of parts");
        }
        Ok(Arc::new(Self { plan, children }))
    }

    pub fn condition(&self) -> &Expr {
        &self.children[0]
    }

    pub fn ranked_column(&self) -> Option<&Expr> {
        self.children.get(1)
    }
}

impl PhysicalExpr for IndexedExpr {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.condition().data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.condition().nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.condition().evaluate(batch)
    }

    fn children(&self) -> Vec<&Expr> {
        self.children.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Self::try_new(self.plan, children)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition().fmt_sql(f)
    }
}

impl fmt::Display for IndexedExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition().fmt(f)
    }
}
