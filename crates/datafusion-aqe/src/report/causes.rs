//! The causes that a verdict can name, and what to try for each.

use std::time::Duration;

use itertools::Itertools;

use super::units::{count, percentage, size, time};
use super::{
    DecisionKind, FallBackCause, PlanNode, QueryReport, Reading, StaticReason, Usage, median,
};

/// An operator with this share of all operators' time, or a phase with this share of the whole, is
/// worth naming as the cause.
const LARGE_SHARE: f64 = 0.3;
/// A task is skewed if it has this many times the median's rows.
const SKEW_RATIO: f64 = 2.5;
const MANY_FILES: u64 = 100;
const SMALL_FILE: u64 = 1 << 20;
/// A join explodes if it gives this many times the rows of its inputs.
const EXPLOSION_RATIO: u64 = 10;
const READS_TO_KEEP: u64 = 2;
const KEEP_COLUMNS: &str =
    "SET aqe.column_cache_size, such as to '1GB', if these columns are read again";
const TURN_ON: &str = "SET aqe.enabled = true";

pub(super) struct Finding {
    pub cause: String,
    pub advice: Option<String>,
}

impl Finding {
    fn new(cause: String, advice: Option<&str>) -> Self {
        Self { cause, advice: advice.map(str::to_owned) }
    }
}

pub(super) fn time_of(node: &PlanNode) -> Duration {
    node.time.unwrap_or_default()
}

pub(super) struct Facts<'a> {
    pub report: &'a QueryReport,
    pub usage: Usage,
    /// Costliest first.
    pub operators: &'a [PlanNode],
    /// Seconds, of all operators.
    pub busy: f64,
}

impl Facts<'_> {
    pub fn main_cause(&self) -> Option<Finding> {
        let causes = [
            Self::failure,
            Self::fall_back,
            Self::queue,
            Self::small_files,
            Self::planning,
            Self::store,
            Self::explosion,
            Self::spill,
            Self::nested_loop,
            Self::skew,
            Self::costliest,
        ];
        causes.iter().find_map(|cause| cause(self))
    }

    fn share_of_operators(&self, node: &PlanNode) -> f64 {
        time_of(node).as_secs_f64() / self.busy
    }

    fn share_of_whole(&self, part: Duration) -> f64 {
        part.div_duration_f64(self.report.total_time())
    }

    fn is_turned_off(&self) -> bool {
        self.report.static_reason == Some(StaticReason::Disabled)
    }

    /// The costliest operator of a kind, if it has this share of all operators' time.
    fn costly(&self, is_kind: fn(&str) -> bool, share: f64) -> Option<&PlanNode> {
        let node = self.operators.iter().find(|node| is_kind(&node.operator))?;
        (self.share_of_operators(node) >= share).then_some(node)
    }

    fn was_changed_by(&self, node: &PlanNode, kind: DecisionKind) -> bool {
        self.report.decisions_of(node).any(|it| it.kind == kind)
    }

    /// The rows of the left and right input of the join with this title.
    fn sides_of(&self, join: &PlanNode) -> Option<[u64; 2]> {
        let at = self.report.final_plan.iter().position(|node| node.title == join.title)?;
        let rows =
            |input| self.report.counted_at(input).and_then(|it| it.rows.or(it.estimated_rows));
        let [left, right] = self.report.inputs_of(at).collect_array()?;
        Some([rows(left)?, rows(right)?])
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
        let what = if failure.in_write { "write" } else { "query" };
        Some(Finding::new(format!("the {what} failed{why}"), advice))
    }

    fn fall_back(&self) -> Option<Finding> {
        let is_costly =
            self.report.fell_back && self.share_of_whole(self.usage.stages) >= LARGE_SHARE;
        let cause = format!(
            "the adaptive plan failed after {}, and DataFusion's own ran from the start",
            time(self.usage.stages)
        );
        let advice = "SET aqe.enable_fall_back = false, to see the error";
        is_costly.then(|| Finding::new(cause, Some(advice)))
    }

    fn queue(&self) -> Option<Finding> {
        let cause = format!(
            "it waited {} for other queries to leave room in the pool",
            time(self.usage.queued)
        );
        let advice = "give the pool more memory, or send fewer queries at once";
        (self.share_of_whole(self.usage.queued) > 0.5).then(|| Finding::new(cause, Some(advice)))
    }

    fn store(&self) -> Option<Finding> {
        let Reading { requests, bytes_fetched, waiting, cache_hits, cache_misses, .. } =
            self.usage.reading;
        let share = self.share_of_whole(waiting);
        let cause = format!(
            "waiting for the object store took {} of the time, for {} requests and {}",
            percentage(share),
            count(requests),
            size(bytes_fetched)
        );
        let advice = (cache_hits == 0 && cache_misses == 0).then_some(KEEP_COLUMNS);
        (requests > 0 && share > 0.5).then(|| Finding::new(cause, advice))
    }

    fn small_files(&self) -> Option<Finding> {
        let Usage { files, bytes_read, bytes_skipped, planning, listing, .. } = self.usage;
        let each = bytes_read.saturating_add(bytes_skipped).checked_div(files)?;
        let scans = self.operators.iter().filter(|node| node.operator == "DataSourceExec");
        let scanning: f64 = scans.map(|node| self.share_of_operators(node)).sum();
        let share = self.share_of_whole(planning.saturating_add(listing))
            + scanning * self.share_of_whole(self.report.elapsed);
        let cause = format!(
            "many small files: listing, opening and reading {} files of about {} each took {} of the time",
            count(files),
            size(each),
            percentage(share)
        );
        let holds = files >= MANY_FILES && each < SMALL_FILE && share >= 0.5;
        holds.then(|| Finding::new(cause, Some("COPY the table into a few large files")))
    }

    fn planning(&self) -> Option<Finding> {
        let Usage { planning, listing, .. } = self.usage;
        let (what, part) = if listing > planning {
            ("listing its tables' files", listing)
        } else {
            ("planning", planning)
        };
        let cause = format!("{what} took {} of the time", percentage(self.share_of_whole(part)));
        let holds = self.share_of_whole(planning.saturating_add(listing)) > 0.5;
        holds.then(|| Finding::new(cause, None))
    }

    fn spill(&self) -> Option<Finding> {
        let Usage { spilled_bytes, peak_memory, memory_limit, .. } = self.usage;
        // A little spill beside much memory costs little, and more memory speeds up no expression.
        let is_in_expressions = self.operators.first().is_some_and(|node| {
            matches!(&*node.operator, "FilterExec" | "ProjectionExec")
                && self.share_of_operators(node) >= LARGE_SHARE
        });
        if spilled_bytes <= peak_memory / 4 || is_in_expressions {
            return None;
        }
        let plan = &self.report.final_plan;
        let divided = plan.iter().filter(|node| self.was_changed_by(node, DecisionKind::OutOfCore));
        let node =
            divided.max_by_key(|it| it.time).or(plan.iter().max_by_key(|it| it.spilled_bytes))?;
        let (room, advice) = match memory_limit {
            Some(limit) => (
                format!("a memory limit of {}", size(limit)),
                if self.is_turned_off() { TURN_ON } else { "give the query more memory" },
            ),
            None => ("aqe.stage_memory_limit".to_owned(), "raise aqe.stage_memory_limit"),
        };
        let (title, spilled) = (&node.title, size(spilled_bytes));
        let cause =
            format!("spilling: the {title} did not fit in {room}, and {spilled} left memory");
        Some(Finding::new(cause, Some(advice)))
    }

    fn nested_loop(&self) -> Option<Finding> {
        let is_loop = |operator: &str| matches!(operator, "NestedLoopJoinExec" | "CrossJoinExec");
        let join = self.costly(is_loop, LARGE_SHARE)?;
        let sides = self.sides_of(join);
        let pairs =
            sides.map(|[left, right]| format!(": {} by {} rows", count(left), count(right)));
        let kinds = [DecisionKind::RangeJoin, DecisionKind::OrJoin];
        let rewrite = (join.operator == "NestedLoopJoinExec")
            .then(|| "give the join an equality or a range with one table on each side, such as a.t BETWEEN b.t - 5 AND b.t + 5".to_owned());
        let is_selective =
            sides.zip(join.rows).is_none_or(|([l, r], rows)| rows < l.saturating_mul(r) / 4);
        let cause =
            format!("the {} went through every pair{}", join.title, pairs.unwrap_or_default());
        Some(Finding {
            cause,
            advice: self.option_for(&kinds).or(rewrite).filter(|_| is_selective),
        })
    }

    fn skew(&self) -> Option<Finding> {
        let join = self.costly(|operator| operator.ends_with("JoinExec"), LARGE_SHARE / 2.0)?;
        let title = &join.title;
        let mut parts = self.report.final_plan.iter().filter(|it| it.title == *title);
        if parts.any(|part| self.was_changed_by(part, DecisionKind::SkewSplit)) {
            let cause = format!(
                "skew: a few keys have most rows of the {title}, and were split among tasks"
            );
            return Some(Finding::new(cause, None));
        }
        let groups = self.report.task_groups.iter().filter(|group| group.operator == join.operator);
        let group = groups.max_by_key(|group| group.slowest())?;
        let rows = || group.tasks.iter().map(|task| task.rows);
        let (median, most) = (median(rows())? as f64, rows().max()? as f64);
        // With few row groups, a broadcast join's tasks are as uneven as its scan's, whatever the keys.
        let is_by_key = !join.text.contains("mode=CollectLeft");
        let share = most / rows().map(|rows| rows as f64).sum::<f64>();
        let holds = is_by_key && most > SKEW_RATIO * median && group.straggler_ratio()? >= 2.0;
        let cause = format!(
            "skew: one of the {} tasks of the {title} made {} of its rows",
            group.tasks.len(),
            percentage(share)
        );
        let is_adapted = self.report.static_reason.is_none() && group.bytes_before.is_empty();
        let staged =
            is_adapted.then(|| "SET aqe.mode = 'staged', which measures every shuffle".to_owned());
        let advice = self.option_for(&[DecisionKind::SkewSplit]).or(staged);
        holds.then_some(Finding { cause, advice })
    }

    /// The work above such a join is its fault too.
    fn explosion(&self) -> Option<Finding> {
        let plan = &self.report.final_plan;
        let explodes = |(at, join): (usize, &PlanNode)| {
            let ([left, right], rows) = self.sides_of(join).zip(join.rows)?;
            let mut depth = join.depth + 1;
            let on_the_way = plan[..=at].iter().rev().filter(|node| {
                let is_above = node.depth < depth;
                depth = depth.min(node.depth);
                is_above
            });
            let share: f64 = on_the_way.map(|node| self.share_of_operators(node)).sum();
            let cause = format!(
                "the {} made {} rows from {} and {}. With the work on those, it took {} of the operators' time",
                join.title,
                count(rows),
                count(left),
                count(right),
                percentage(share)
            );
            (rows / EXPLOSION_RATIO > left.saturating_add(right) && share >= LARGE_SHARE)
                .then_some(cause)
        };
        let joins = plan.iter().enumerate().filter(|(_, node)| node.title.starts_with("join"));
        let cause = joins.rev().find_map(explodes).filter(|_| self.skew().is_none())?;
        let advice = "check the join's condition, or aggregate one side by its keys first: they repeat on both sides";
        Some(Finding::new(cause, Some(advice)))
    }

    fn costliest(&self) -> Option<Finding> {
        let first = self.operators.first()?;
        let (share, unadapted) = (self.share_of_operators(first), self.way_to_adapt());
        if share < LARGE_SHARE {
            return Some(Finding::new("no one operator stands out".to_owned(), unadapted));
        }
        let (detail, advice) = self.work_of(first).unzip();
        let detail = detail.map(|it| format!(", for {it}")).unwrap_or_default();
        let cause = format!(
            "the {} took {} of the operators' time{detail}",
            first.title,
            percentage(share)
        );
        Some(Finding::new(cause, unadapted.or(advice.flatten())))
    }

    /// What keeps the whole query static, if its author can change that.
    fn way_to_adapt(&self) -> Option<&'static str> {
        Some(match self.report.static_reason? {
            StaticReason::FragileType => {
                "cast its run-end, union or dictionary column to a plain type, so that it can be adapted"
            }
            StaticReason::HostRule => {
                "wrap your rule in a FragmentRule if it is safe on each part of a plan"
            }
            StaticReason::TooLarge => "divide it into smaller queries, which can be adapted",
            _ => return None,
        })
    }

    /// What `node` spent its time on, and what to try instead.
    fn work_of(&self, node: &PlanNode) -> Option<(String, Option<&'static str>)> {
        let has = |names: &[&str]| node.functions.iter().any(|it| names.contains(&it.as_str()));
        let functions = Some(node.functions.iter().take(3).join(", ")).filter(|it| !it.is_empty());
        Some(match &*node.operator {
            "BoundedWindowAggExec" | "WindowAggExec" => {
                let mut declined = self.report.declined.iter();
                let call = declined.find(|it| {
                    it.rewrite.kind == DecisionKind::BatchWindow && it.option.is_none()
                })?;
                let advice =
                    "use sum, count, avg, min or max in that frame, or GROUP BY and join back";
                (format!("{} a row at a time", call.rewrite.subject), Some(advice))
            }
            "AggregateExec" if has(&["count(DISTINCT)"]) => {
                (functions?, Some("approx_distinct, if an estimate will do"))
            }
            "AggregateExec" if has(&["median", "percentile_cont"]) => (
                functions?,
                Some("approx_median or approx_percentile_cont, if an estimate will do"),
            ),
            "AggregateExec" if functions.is_some() => {
                (functions?, Some("filter or group the rows before that function meets them"))
            }
            "DataSourceExec" if self.usage.reading.earlier_reads >= READS_TO_KEEP => {
                ("columns that the session keeps decoding".to_owned(), Some(KEEP_COLUMNS))
            }
            "FilterExec" | "ProjectionExec" => (
                functions?,
                Some(
                    "compute it on fewer rows, such as after a GROUP BY or a LIMIT, or store its result",
                ),
            ),
            "SortExec" | "FastSortExec" if !node.text.contains("fetch=") => (
                format!("{} rows", count(node.rows?)),
                Some("sort fewer rows or columns, or store the table in that order"),
            ),
            _ => return None,
        })
    }
}
