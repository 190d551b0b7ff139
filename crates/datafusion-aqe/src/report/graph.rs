//! Lays the final plan out for the page, as a flat list of nodes and of the marks that open and close
//! branches. Operators that only pass rows on are left to the plan's text.

use minijinja::{Value, context};

use super::units::{count, size, time};
use super::{PlanNode, QueryReport};

/// A node's estimate is marked if it is wrong by this factor.
const WRONG_RATIO: f64 = 10.0;
/// With less than this share of the costliest node's time, plumbing is not drawn.
const VISIBLE_SHARE: f64 = 0.1;
const PLUMBING: [&str; 14] = [
    "ProjectionExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "FenceExec",
    "BalanceExec",
    "RepartitionExec",
    "SealedExec",
    "StageReadExec",
    "CompactExec",
    "OverdraftExec",
    "UnspilledExec",
    "FanInExec",
    "ReadAheadExec",
    "DeltaScanExec",
];

enum Pending {
    Node(usize),
    Mark(&'static str),
}

pub(super) fn graph(report: &QueryReport) -> Vec<Value> {
    let plan = &report.final_plan;
    let (mut inputs, mut roots, mut above) =
        (vec![Vec::new(); plan.len()], Vec::new(), Vec::<usize>::new());
    for (at, node) in plan.iter().enumerate() {
        above.truncate(node.depth);
        above.last().map_or(&mut roots, |&parent| &mut inputs[parent]).push(at);
        above.push(at);
    }
    let costliest =
        plan.iter().filter_map(|node| node.time).max().unwrap_or_default().as_secs_f64();
    let share = |node: &PlanNode| {
        node.time.filter(|_| costliest > 0.0).map_or(0.0, |it| it.as_secs_f64() / costliest)
    };
    let branches = |all: &[usize], kind| {
        let each = all
            .iter()
            .flat_map(|&at| [Pending::Mark("branch"), Pending::Node(at), Pending::Mark("end")]);
        [Pending::Mark(kind)]
            .into_iter()
            .chain(each)
            .chain([Pending::Mark("end")])
            .rev()
            .collect::<Vec<_>>()
    };
    let (mut items, mut rest) = (Vec::new(), branches(&roots, "roots"));
    while let Some(next) = rest.pop() {
        let at = match next {
            Pending::Node(at) => at,
            Pending::Mark(mark) => {
                items.push(context! { mark });
                continue;
            }
        };
        let node = &plan[at];
        let is_plumbing = PLUMBING.contains(&&*node.operator) && inputs[at].len() == 1;
        if !is_plumbing
            || !node.decisions.is_empty()
            || node.spilled_bytes > 0
            || share(node) >= VISIBLE_SHARE
        {
            items.push(drawn(report, at, share(node)));
        }
        match inputs[at][..] {
            [] => {}
            [only] => rest.push(Pending::Node(only)),
            _ => rest.extend(branches(&inputs[at], "fork")),
        }
    }
    items
}

fn drawn(report: &QueryReport, at: usize, share: f64) -> Value {
    let (node, rows) = (&report.final_plan[at], report.counted_at(at).and_then(|it| it.rows));
    let ratio = node
        .estimated_rows
        .zip(rows)
        .map(|(guess, rows)| (guess.max(1) as f64 / rows.max(1) as f64).ln().abs());
    context! {
        title => if node.title.is_empty() { &node.operator } else { &node.title },
        operator => node.operator,
        is_stage => node.operator == "StageExec",
        rows => rows.map(count),
        expected => node.estimated_rows.map(count),
        is_misjudged => ratio.is_some_and(|ratio| ratio >= WRONG_RATIO.ln()),
        time => node.time.map(time),
        heat => format!("{:.0}", share * 100.0),
        spilled => (node.spilled_bytes > 0).then(|| size(node.spilled_bytes)),
        decisions => report.decisions_of(node).map(super::html::decision).collect::<Vec<_>>(),
    }
}
