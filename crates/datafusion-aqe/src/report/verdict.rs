//! A report's first lines: where the time went, why, and what to try.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;

use super::units::{count, size, time};
use super::{DecisionKind, FallBackCause, PlanNode, QueryReport, StaticReason, Usage};

const COSTLIEST_SHOWN: usize = 3;
/// An operator with this share of all operators' time, or a phase with this share of the whole, is
/// worth naming as the cause.
const LARGE_SHARE: f64 = 0.3;
/// A task is skewed if it has this many times the median's rows.
const SKEW_RATIO: f64 = 2.5;
const MANY_FILES: u64 = 100;
const SMALL_FILE: u64 = 1 << 20;
/// A join explodes if it gives this many times the rows of its inputs.
const EXPLOSION_RATIO: u64 = 10;
/// A query that ends sooner needs no advice.
const QUICK: Duration = Duration::from_millis(20);

const TURN_ON: &str = "SET aqe.enabled = true";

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

struct Finding {
    cause: String,
    advice: Option<String>,
}

impl Finding {
    fn new(cause: String, advice: Option<&str>) -> Option<Self> {
        Some(Self { cause, advice: advice.map(str::to_owned) })
    }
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
        let causes = [
            Facts::failure,
            Facts::fall_back,
            Facts::small_files,
            Facts::planning,
            Facts::spill,
            Facts::nested_loop,
            Facts::skew,
            Facts::costliest,
        ];
        let (cause, advice) =
            causes.iter().find_map(|cause| cause(&facts)).map(|it| (it.cause, it.advice)).unzip();
        let advice =
            advice.flatten().filter(|_| self.failure.is_some() || self.total_time() >= QUICK);
        operators.truncate(COSTLIEST_SHOWN);
        Verdict { cause, advice, costliest_operators: operators, usage: self.usage }
    }

    /// The inputs of the final plan's node at this place.
    fn inputs_of(&self, at: usize) -> impl Iterator<Item = usize> {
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

fn time_of(node: &PlanNode) -> Duration {
    node.time.unwrap_or_default()
}

struct Facts<'a> {
    report: &'a QueryReport,
    usage: Usage,
    /// Costliest first.
    operators: &'a [PlanNode],
    /// Seconds, of all operators.
    busy: f64,
}

impl Facts<'_> {
    fn share_of_operators(&self, node: &PlanNode) -> f64 {
        time_of(node).as_secs_f64() / self.busy
    }

    fn share_of_whole(&self, part: Duration) -> f64 {
        part.div_duration_f64(self.report.total_time())
    }

    fn is_turned_off(&self) -> bool {
        self.report.static_reason == Some(StaticReason::Disabled)
    }

    /// The rows of the left and right input of the join with this title.
    fn sides_of(&self, join: &PlanNode) -> Option<[u64; 2]> {
        let at = self.report.final_plan.iter().position(|node| node.title == join.title)?;
        self.report
            .inputs_of(at)
            .map(|input| self.report.counted_at(input).and_then(|it| it.rows.or(it.estimated_rows)))
            .collect::<Option<Vec<_>>>()?
            .try_into()
            .ok()
    }

    /// The option that would have let one of these rewrites be made.
    fn option_for(&self, kinds: &[DecisionKind]) -> Option<String> {
        let declined = self.report.declined.iter().filter(|it| kinds.contains(&it.rewrite.kind));
        let mut by_option = declined.filter_map(|it| Some((it, it.option.as_ref()?)));
        let advice = by_option.next().map(|(it, option)| {
            format!("change {option}: {} was not done, since {}", it.rewrite.kind, it.reason)
        });
        advice.or(self.is_turned_off().then(|| TURN_ON.to_owned()))
    }

    fn failure(&self) -> Option<Finding> {
        let failure = self.report.failure.as_ref()?;
        let is_out_of_memory =
            failure.cause == FallBackCause::OutOfResources && failure.io_error.is_none();
        let why = match (&failure.io_error, self.usage.memory_limit) {
            (Some(kind), _) => format!(": {kind}"),
            (None, Some(limit)) if is_out_of_memory => format!(
                ": it ran out of memory or of room to spill, with a limit of {}",
                size(limit)
            ),
            // A sink may report an I/O error as it would a bad value.
            (None, _) if failure.in_write && failure.cause == FallBackCause::Evaluation => {
                String::new()
            }
            (None, _) => format!(": {}", failure.cause),
        };
        let advice =
            match (is_out_of_memory, failure.in_write && failure.cause == FallBackCause::Io) {
                (true, _) => self.is_turned_off().then_some(TURN_ON),
                (_, true) => Some("check that the target is a folder or file that can be written"),
                _ => None,
            };
        Finding::new(
            format!("the {} failed{why}", if failure.in_write { "write" } else { "query" }),
            advice,
        )
    }

    fn fall_back(&self) -> Option<Finding> {
        let is_costly =
            self.report.fell_back && self.share_of_whole(self.usage.stages) >= LARGE_SHARE;
        let cause = format!(
            "the adaptive plan failed after {}, and DataFusion's own ran from the start",
            time(self.usage.stages)
        );
        Finding::new(
            is_costly.then_some(cause)?,
            Some("SET aqe.enable_fall_back = false, to see the error"),
        )
    }

    fn small_files(&self) -> Option<Finding> {
        let Usage { files, bytes_read, bytes_skipped, planning, listing, .. } = self.usage;
        let each = bytes_read.saturating_add(bytes_skipped).checked_div(files)?;
        let scans = self.operators.iter().filter(|node| node.operator == "DataSourceExec");
        let scanning: f64 = scans.map(|node| self.share_of_operators(node)).sum();
        let share = self.share_of_whole(planning.saturating_add(listing))
            + scanning * self.share_of_whole(self.report.elapsed);
        let cause = format!(
            "many small files: listing, opening and reading {} files of about {} each took {:.0}% of the time",
            count(files),
            size(each),
            share * 100.0
        );
        let holds = files >= MANY_FILES && each < SMALL_FILE && share >= 0.5;
        Finding::new(holds.then_some(cause)?, Some("COPY the table into a few large files"))
    }

    fn planning(&self) -> Option<Finding> {
        let Usage { planning, listing, .. } = self.usage;
        let (what, part) = if listing > planning {
            ("listing its tables' files", listing)
        } else {
            ("planning", planning)
        };
        let holds = self.share_of_whole(planning.saturating_add(listing)) > 0.5;
        Finding::new(
            holds.then(|| {
                format!("{what} took {:.0}% of the time", self.share_of_whole(part) * 100.0)
            })?,
            None,
        )
    }

    fn spill(&self) -> Option<Finding> {
        let Usage { spilled_bytes, peak_memory, memory_limit, .. } = self.usage;
        // A little spill beside much memory costs little, and more memory speeds up no expression.
        let is_in_expressions = self.operators.first().is_some_and(|node| {
            matches!(&*node.operator, "FilterExec" | "ProjectionExec")
                && self.share_of_operators(node) >= LARGE_SHARE
        });
        let matters = spilled_bytes > peak_memory / 4 && !is_in_expressions;
        let plan = self.report.final_plan.iter().filter(|_| matters);
        let is_divided = |node: &&PlanNode| {
            let mut decisions =
                node.decisions.iter().filter_map(|&at| self.report.decisions.get(at));
            decisions.any(|it| it.kind == DecisionKind::OutOfCore)
        };
        let node = plan
            .clone()
            .filter(is_divided)
            .max_by_key(|it| it.time)
            .or(plan.max_by_key(|it| it.spilled_bytes))?;
        let (room, advice) = match memory_limit {
            Some(limit) => (
                format!("a memory limit of {}", size(limit)),
                if self.is_turned_off() { TURN_ON } else { "give the query more memory" },
            ),
            None => ("aqe.stage_memory_limit".to_owned(), "raise aqe.stage_memory_limit"),
        };
        Finding::new(
            format!(
                "spilling: the {} did not fit in {room}, and {} left memory",
                node.title,
                size(spilled_bytes)
            ),
            Some(advice),
        )
    }

    fn nested_loop(&self) -> Option<Finding> {
        let is_loop =
            |node: &&PlanNode| matches!(&*node.operator, "NestedLoopJoinExec" | "CrossJoinExec");
        let join = self
            .operators
            .iter()
            .find(is_loop)
            .filter(|it| self.share_of_operators(it) >= LARGE_SHARE)?;
        let pairs = self
            .sides_of(join)
            .map(|[left, right]| format!(": {} by {} rows", count(left), count(right)));
        let kinds = [DecisionKind::RangeJoin, DecisionKind::OrJoin];
        let rewrite = (join.operator == "NestedLoopJoinExec")
            .then(|| "give the join an equality or a range with one table on each side, such as a.t BETWEEN b.t - 5 AND b.t + 5".to_owned());
        let is_selective = self
            .sides_of(join)
            .zip(join.rows)
            .is_none_or(|([l, r], rows)| rows < l.saturating_mul(r) / 4);
        let cause =
            format!("the {} went through every pair{}", join.title, pairs.unwrap_or_default());
        Some(Finding {
            cause,
            advice: self.option_for(&kinds).or(rewrite).filter(|_| is_selective),
        })
    }

    fn skew(&self) -> Option<Finding> {
        let is_join = |node: &&PlanNode| node.operator.ends_with("JoinExec");
        let join = self
            .operators
            .iter()
            .find(is_join)
            .filter(|it| self.share_of_operators(it) >= LARGE_SHARE / 2.0)?;
        let mut splits = self
            .report
            .final_plan
            .iter()
            .filter(|it| it.title == join.title)
            .flat_map(|it| &it.decisions);
        if splits.any(|&at| {
            self.report.decisions.get(at).is_some_and(|it| it.kind == DecisionKind::SkewSplit)
        }) {
            return Finding::new(
                format!(
                    "skew: a few keys have most rows of the {}, and were split among tasks",
                    join.title
                ),
                None,
            );
        }
        let groups = self.report.task_groups.iter().filter(|group| group.operator == join.operator);
        let group = groups.max_by_key(|group| group.tasks.iter().map(|task| task.elapsed).max())?;
        let rows = group.tasks.iter().map(|task| task.rows).sorted().collect_vec();
        let (median, most) = (*rows.get(rows.len().checked_sub(1)? / 2)?, *rows.last()?);
        // With few row groups, a broadcast join's tasks are as uneven as its scan's, whatever the keys.
        let is_by_key = !join.text.contains("mode=CollectLeft");
        let share = most as f64 / rows.iter().map(|rows| *rows as f64).sum::<f64>();
        let holds = is_by_key
            && most as f64 > SKEW_RATIO * median as f64
            && group.straggler_ratio()? >= 2.0;
        let cause = format!(
            "skew: one of the {} tasks of the {} made {:.0}% of its rows",
            rows.len(),
            join.title,
            share * 100.0
        );
        let is_adapted = self.report.static_reason.is_none() && group.bytes_before.is_empty();
        let staged =
            is_adapted.then(|| "SET aqe.mode = 'staged', which measures every shuffle".to_owned());
        Some(Finding {
            cause: holds.then_some(cause)?,
            advice: self.option_for(&[DecisionKind::SkewSplit]).or(staged),
        })
    }

    fn costliest(&self) -> Option<Finding> {
        let first = self.operators.first()?;
        let share = self.share_of_operators(first);
        if share < LARGE_SHARE {
            return Finding::new("no one operator stands out".to_owned(), None);
        }
        let cause =
            format!("the {} took {:.0}% of the operators' time", first.title, share * 100.0);
        match self.sides_of(first).zip(first.rows).filter(|_| first.operator.ends_with("JoinExec"))
        {
            Some(([left, right], rows)) if rows / EXPLOSION_RATIO > left.saturating_add(right) => {
                Finding::new(
                    format!(
                        "{cause}, making {} rows from {} and {}",
                        count(rows),
                        count(left),
                        count(right)
                    ),
                    Some("check the join's condition: its keys repeat on both sides"),
                )
            }
            _ => Finding::new(cause, None),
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
