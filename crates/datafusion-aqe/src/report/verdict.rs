//! A report's first lines: where the time went, why, and what to try.

use super::causes::{Facts, time_of};
use super::units::{count, size, time};
use super::{PlanNode, QueryReport, Usage};
use crate::common::*;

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

impl Usage {
    pub(super) fn phases(&self) -> [(&'static str, Duration); 4] {
        [
            ("planning", self.planning),
            ("listing", self.listing),
            ("stages", self.stages),
            ("final plan", self.final_plan),
        ]
    }

    /// Each line with its label.
    fn in_words(&self) -> Vec<(&'static str, String)> {
        let phases = self.phases().map(|(name, part)| format!("{name} {}", time(part)));
        let limit = self.memory_limit.map(|it| format!(" of {}", size(it))).unwrap_or_default();
        let memory =
            format!("{}{limit}, spilled {}", size(self.peak_memory), size(self.spilled_bytes));
        let mut lines = vec![("time", phases.join(", ")), ("peak memory", memory)];
        if self.files > 0 {
            let (read, skipped) = (size(self.bytes_read), size(self.bytes_skipped));
            lines.push(("files", format!("{}, read {read}, skipped {skipped}", count(self.files))));
        }
        if self.queued >= QUICK {
            lines.push(("queued", time(self.queued)));
        }
        let reading = self.reading;
        if reading.requests > 0 {
            let (requests, bytes) = (count(reading.requests), size(reading.bytes_fetched));
            let waited = time(reading.waiting);
            lines.push(("store", format!("{requests} requests, fetched {bytes}, waited {waited}")));
        }
        if reading.cache_hits > 0 || reading.cache_misses > 0 {
            let (hits, misses) = (count(reading.cache_hits), count(reading.cache_misses));
            let bytes = size(reading.cached_bytes);
            lines.push(("column cache", format!("{hits} hits, {misses} misses, gave {bytes}")));
        }
        lines
    }
}

impl Verdict {
    /// Each label with its lines.
    pub(super) fn parts(&self) -> Vec<(&'static str, Vec<String>)> {
        let usage = self.usage.iter().flat_map(Usage::in_words);
        let costliest = self
            .costliest_operators
            .iter()
            .map(|it| format!("{:>7}  {}", time(time_of(it)), it.title));
        let mut parts = vec![("cause", Vec::from_iter(self.cause.clone()))];
        parts.extend(usage.map(|(label, line)| (label, vec![line])));
        parts.push(("costliest operators", costliest.collect()));
        parts.push(("try", Vec::from_iter(self.advice.clone())));
        parts.retain(|(_, lines)| !lines.is_empty());
        parts
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(label, lines): (&str, Vec<String>)| match &lines[..] {
            [only] => format!("{label}: {}", only.trim_start()),
            _ => format!("{label}:\n  {}", lines.join("\n  ")),
        };
        write!(f, "{}", self.parts().into_iter().map(part).format("\n"))
    }
}
