//! What a rule is.

use super::Capabilities;
use super::reader::Reader;
use crate::report::Figure;
use crate::rules::prelude::*;
use crate::stats::spread::Spread;

/// A rewrite of one node. A value of the type is a place where it applies.
#[async_trait]
pub(super) trait Rule: Send + 'static {
    /// It is asked of every node, so it must be quick to say no.
    fn find(node: &Plan, site: &Site) -> Option<Self>
    where
        Self: Sized;

    /// Whether this node is reason enough to adapt its query.
    fn may_gain(node: &Plan, site: &Site) -> bool
    where
        Self: Sized,
    {
        Self::find(node, site).is_some()
    }

    /// Its kind gives the rule's option and what it needs. `None` if its steps report for themselves.
    fn decision(&self) -> Option<Decision> {
        None
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome>;
}

/// A rule as an entry of a list.
pub(super) struct Listed {
    pub find: fn(&Plan, &Site) -> Option<Box<dyn Rule>>,
    pub may_gain: fn(&Plan, &Site) -> bool,
}

pub(super) const fn rule<R: Rule>() -> Listed {
    Listed { find: |node, site| Some(Box::new(R::find(node, site)?)), may_gain: R::may_gain }
}

/// Where a node stands.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub config: &'a ConfigOptions,
    pub options: &'a AdaptiveOptions,
    pub capabilities: Capabilities,
    /// `None` if the pool is unbounded.
    pub pool_size: Option<usize>,
    /// `None` at planning.
    pub context: Option<&'a PlanningContext>,
    /// At planning, if the session is known.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub footers: Option<&'a Arc<FileMetadataCache>>,
    pub reader: &'a Reader,
    /// For the scans of a fragment: the nodes above, root first, and the partitions that it will have.
    pub above: &'a [&'a Plan],
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub partitions: usize,
}

impl<'a> Site<'a> {
    pub fn at_planning(
        config: &'a ConfigOptions,
        options: &'a AdaptiveOptions,
        capabilities: Capabilities,
        pool_size: Option<usize>,
    ) -> Self {
        let reader = Reader::of_all_rows();
        Self {
            config,
            options,
            capabilities,
            pool_size,
            context: None,
            footers: None,
            reader,
            above: &[],
            partitions: 1,
        }
    }
}

/// A plan with the node's rows, and what to report of it.
pub(super) struct Outcome {
    pub plan: Plan,
    /// `None` if there is nothing to say.
    pub verdict: Option<Result<(), Objection>>,
    pub figures: Vec<Figure>,
    /// Follows the decision's subject.
    pub detail: String,
    /// It is decided with all beneath it, so no other rule need look.
    pub is_settled: bool,
}

impl Outcome {
    pub fn unreported(plan: Plan) -> Self {
        Self { plan, verdict: None, figures: Vec::new(), detail: String::new(), is_settled: false }
    }

    pub fn rewritten(plan: Plan) -> Self {
        Self { verdict: Some(Ok(())), ..Self::unreported(plan) }
    }

    /// `plan` is the node as written, over whatever has become of its input.
    pub fn declined(plan: Plan, objection: Objection) -> Self {
        Self { verdict: Some(Err(objection)), ..Self::unreported(plan) }
    }

    pub fn settled(self) -> Self {
        Self { is_settled: true, ..self }
    }

    pub fn with(mut self, name: &str, value: Quantity) -> Self {
        self.figures.push(Figure { name: name.to_owned(), value });
        self
    }

    pub fn count(self, name: &str, count: f64) -> Self {
        self.with(name, Quantity::Count(count as u64))
    }

    pub fn with_spread(self, spread: &Spread) -> Self {
        self.count("est_rows", spread.rows).count("est_groups", spread.groups)
    }
}
