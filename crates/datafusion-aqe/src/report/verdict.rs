//! A report's first lines: where the time went, why, and what to try.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;

use super::causes::{Facts, time_of};
use super::units::{count, size, time};
use super::{PlanNode, QueryReport, Usage};

const COSTLIEST_SHOWN: usize = 3;
/// A query that ends sooner needs no advice.
const QUICK: Duration = Duration::from_millis(20);

/// Why a query took as long as it did, in plain words. Its [`Display`](fmt::Display) adds the numbers.
/// The wording may change in any release.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Verdict {
    /// The main cause, unless nothing was measured.
    pub cause: Option<String>,
    /// One thing to try, if the numbers support any.
    pub advice: Option<String>,
    /// Up to three, costliest first. The halves and tasks of one operator count together.
    pub costliest_operators: Vec<PlanNode>,
    usage: Option<Usage>,
}

impl QueryReport {
    /// Why it took as long as it did.
    pub fn verdict(&self) -> Verdict {
        let mut operators: Vec<PlanNode> = Vec::new();
        for node in self.final_plan.iter().filter(|node| node.time.is_some()) {
            match operators.iter_mut().find(|it| it.title == node.title) {
                Some(same) => same.time = Some(time_of(same).saturating_add(time_of(node))),
                None => operators.push(node.clone()),
            }
        }
        operators.sort_by_key(|node| std::cmp::Reverse(node.time));
        let busy = operators.iter().map(|node| time_of(node).as_secs_f64()).sum();
        let facts = Facts {
            report: self,
            usage: self.usage.unwrap_or_default(),
            operators: &operators,
            busy,
        };
        let (cause, advice) = facts.main_cause().map(|it| (it.cause, it.advice)).unzip();
        let advice =
            advice.flatten().filter(|_| self.failure.is_some() || self.total_time() >= QUICK);
        operators.truncate(COSTLIEST_SHOWN);
        Verdict { cause, advice, costliest_operators: operators, usage: self.usage }
    }

    /// The inputs of the final plan's node at this place.
    pub(super) fn inputs_of(&self, at: usize) -> impl Iterator<Item = usize> {
        let depth = self.final_plan.get(at).map_or(0, |node| node.depth);
        let beneath = self
            .final_plan
            .iter()
            .enumerate()
            .skip(at + 1)
            .take_while(move |(_, it)| it.depth > depth);
        beneath.filter(move |(_, it)| it.depth - 1 == depth).map(|(at, _)| at)
    }

    /// The node that knows the rows at this place. Some operators pass rows on without counting them.
    pub(super) fn counted_at(&self, mut at: usize) -> Option<&PlanNode> {
        loop {
            let node = self.final_plan.get(at)?;
            if node.rows.or(node.estimated_rows).is_some() {
                return Some(node);
            }
            at = self.inputs_of(at).exactly_one().ok()?;
        }
    }
}

/// A line of a verdict.
pub(super) struct Labelled {
    pub label: &'static str,
    pub lines: Vec<String>,
}

impl Verdict {
    pub(super) fn parts(&self) -> Vec<Labelled> {
        let of_usage =
            |line: fn(Usage) -> Option<String>| Vec::from_iter(self.usage.and_then(line));
        let costliest = self
            .costliest_operators
            .iter()
            .map(|it| format!("{:>7}  {}", time(time_of(it)), it.title));
        let parts = [
            ("cause", Vec::from_iter(self.cause.clone())),
            (
                "time",
                of_usage(|it| {
                    let [planning, listing, stages, last] =
                        [it.planning, it.listing, it.stages, it.final_plan].map(time);
                    Some(format!(
                        "planning {planning}, listing {listing}, stages {stages}, final plan {last}"
                    ))
                }),
            ),
            (
                "peak memory",
                of_usage(|it| {
                    let limit = it
                        .memory_limit
                        .map(|limit| format!(" of {}", size(limit)))
                        .unwrap_or_default();
                    Some(format!(
                        "{}{limit}, spilled {}",
                        size(it.peak_memory),
                        size(it.spilled_bytes)
                    ))
                }),
            ),
            (
                "files",
                of_usage(|it| {
                    (it.files > 0).then(|| {
                        format!(
                            "{}, read {}, skipped {}",
                            count(it.files),
                            size(it.bytes_read),
                            size(it.bytes_skipped)
                        )
                    })
                }),
            ),
            ("queued", of_usage(|it| (it.queued >= QUICK).then(|| time(it.queued)))),
            (
                "store",
                of_usage(|Usage { reading: it, .. }| {
                    let (requests, bytes) = (count(it.requests), size(it.bytes_fetched));
                    (it.requests > 0).then(|| {
                        format!("{requests} requests, fetched {bytes}, waited {}", time(it.waiting))
                    })
                }),
            ),
            (
                "column cache",
                of_usage(|Usage { reading: it, .. }| {
                    let (hits, misses) = (count(it.cache_hits), count(it.cache_misses));
                    (it.cache_hits > 0 || it.cache_misses > 0).then(|| {
                        format!("{hits} hits, {misses} misses, gave {}", size(it.cached_bytes))
                    })
                }),
            ),
            ("costliest operators", costliest.collect()),
            ("try", Vec::from_iter(self.advice.clone())),
        ];
        parts
            .into_iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(label, lines)| Labelled { label, lines })
            .collect()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |Labelled { label, lines }| match &lines[..] {
            [only] => format!("{label}: {}", only.trim_start()),
            _ => format!("{label}:\n  {}", lines.join("\n  ")),
        };
        write!(f, "{}", self.parts().into_iter().map(part).format("\n"))
    }
}
