//! An OFFSET does not ask for its input's order. So if a projection between them drops a sort key,
//! DataFusion removes the sort (apache/datafusion#23534). The OFFSET is moved beneath the projection.
//!
//! A sort above an OFFSET is pushed beneath it as a top-k that forgets the skipped rows (#24958).

use crate::plan::prelude::*;

pub(super) fn next_to_its_sort(node: &Plan) -> Result<Option<Plan>> {
    let Some(limit) = bare::<GlobalLimitExec>(node).filter(|it| it.skip() > 0) else {
        return Ok(None);
    };
    let (mut projections, mut input) = (Vec::new(), limit.input());
    while let Some(projection) = bare::<ProjectionExec>(input) {
        projections.push(input);
        input = projection.input();
    }
    if projections.is_empty() || !input.is::<SortExec>() {
        return Ok(None);
    }
    let moved = Arc::new(GlobalLimitExec::new(Arc::clone(input), limit.skip(), node.fetch()));
    projections.iter().rev().try_fold(moved as Plan, |rows, own| with_child(own, rows)).map(Some)
}

pub(super) fn paged(node: &Plan) -> Vec<String> {
    let page = node.downcast_ref::<GlobalLimitExec>().filter(|limit| limit.skip() > 0);
    page.map_or(Vec::new(), |_| node.schema().fields().iter().map(|it| it.name().clone()).collect())
}
