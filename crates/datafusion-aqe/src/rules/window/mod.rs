//! The rules for windows, and what they share.

pub(super) mod batches;
pub(super) mod join_back;
pub(super) mod top_n;

use super::exchange;
use super::peek::is_large;
use super::reader::Reader;
use crate::plan::aggregate::is_sorted_by;
use crate::plan::window::Window;
use crate::rules::prelude::*;
use crate::safety::has_movable_expressions;

fn known(plan: &Plan) -> Option<(Window, &Plan)> {
    Window::of(plan).filter(|_| has_movable_expressions(plan)).zip(only_child(plan))
}

/// A window whose input is worth a look.
struct Candidate<'a> {
    window: Window,
    input: &'a Plan,
    /// Of outgrowing the pool.
    is_at_risk: bool,
    needs_sort: bool,
}

impl<'a> Candidate<'a> {
    fn of(node: &'a Plan, site: &Site) -> Option<Self> {
        let (window, input) = known(node)?;
        let is_at_risk = exchange::may_outgrow(node, site.pool_size);
        (is_at_risk || is_large(&estimate(input), site.options)).then(|| {
            let first_keys = match window.partition_by.is_empty() {
                true => window.order_keys(),
                false => window.partition_by.clone(),
            };
            Self { needs_sort: !is_sorted_by(input, &first_keys), window, input, is_at_risk }
        })
    }
}

/// Whether the reader is a window with the same partitions.
pub(super) fn is_sorted_again(window: &Plan, reader: &Reader) -> bool {
    let keys = window_exprs(window).and_then(<[_]>::first).map_or(&[][..], |w| w.partition_by());
    reader
        .sorted_within
        .as_ref()
        .is_some_and(|own| keys.iter().map(as_column).eq(own.iter().copied().map(Some)))
}
