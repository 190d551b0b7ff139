//! Brings the metrics of a task's operators to the client's copy of its plan.
//!
//! Encoding and the last mends add and remove nodes. So nodes are matched by name, in their order, and
//! those of a name that is not equally common in both plans get nothing.

use std::hash::Hash;

use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, Time};
use serde::{Deserialize, Serialize};

use crate::operators::SealedExec;
use crate::plan::prelude::*;
use crate::stage::RemoteMetrics;

/// Each node's name, with its totals. Labels are left out, since they name files.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TaskMetrics(Vec<(String, Vec<Total>)>);

#[derive(Serialize, Deserialize)]
struct Total {
    name: String,
    is_time: bool,
    value: usize,
}

impl Total {
    fn of(metric: &MetricValue) -> Option<Self> {
        use MetricValue::*;
        let is_time = matches!(metric, ElapsedCompute(_) | Time { .. });
        let is_count = matches!(
            metric,
            OutputRows(_)
                | OutputBytes(_)
                | SpillCount(_)
                | SpilledBytes(_)
                | SpilledRows(_)
                | Count { .. }
        );
        (is_time || is_count).then(|| Self {
            name: metric.name().to_owned(),
            is_time,
            value: metric.as_usize(),
        })
    }

    fn into_value(self) -> MetricValue {
        let (count, time) = (Count::new(), Time::new());
        count.add(self.value);
        if self.value > 0 {
            time.add_duration(Duration::from_nanos(self.value as u64));
        }
        match &*self.name {
            "output_rows" => MetricValue::OutputRows(count),
            "output_bytes" => MetricValue::OutputBytes(count),
            "spill_count" => MetricValue::SpillCount(count),
            "spilled_bytes" => MetricValue::SpilledBytes(count),
            "spilled_rows" => MetricValue::SpilledRows(count),
            "elapsed_compute" => MetricValue::ElapsedCompute(time),
            _ if self.is_time => MetricValue::Time { name: self.name.into(), time },
            _ => MetricValue::Count { name: self.name.into(), count },
        }
    }
}

impl TaskMetrics {
    pub fn of(plan: &Plan) -> Self {
        let of_node = |node: &Plan| {
            let all = node.metrics().unwrap_or_default().aggregate_by_name();
            (node.name().to_owned(), all.iter().filter_map(|it| Total::of(it.value())).collect())
        };
        Self(nodes(plan).map(of_node).collect())
    }
}

pub(super) fn by_node(plan: &Plan, tasks: Vec<TaskMetrics>) -> RemoteMetrics {
    let mut sent = Vec::new();
    list_as_sent(plan, &mut sent);
    let mut metrics = RemoteMetrics::new();
    for (task, TaskMetrics(ran)) in tasks.into_iter().enumerate() {
        for (node, totals) in paired(sent.iter().copied(), ran) {
            let Some(node) = node else { continue };
            for total in totals {
                let metric = Arc::new(Metric::new(total.into_value(), Some(task)));
                metrics.entry(Arc::as_ptr(node).addr()).or_default().push(metric);
            }
        }
    }
    metrics
}

/// For a stage that has run in the client as `copy`. The seals in both are the same nodes.
pub(super) fn of_copy(plan: &Plan, copy: &Plan) -> RemoteMetrics {
    let [own, ran] = [plan, copy].map(|it| nodes(it).map(|node| (node.name(), node)));
    paired(own, ran)
        .filter_map(|(own, ran)| Some((Arc::as_ptr(own).addr(), ran.metrics()?)))
        .collect()
}

fn paired<'a, Own, Ran>(
    own: impl Iterator<Item = (&'a str, Own)>,
    ran: impl IntoIterator<Item = (impl AsRef<str> + Hash + Eq, Ran)>,
) -> impl Iterator<Item = (Own, Ran)> {
    let mut own = own.into_group_map();
    ran.into_iter().into_group_map().into_iter().flat_map(move |(name, ran)| {
        own.remove(name.as_ref()).filter(|it| it.len() == ran.len()).into_iter().flatten().zip(ran)
    })
}

/// A seal travels as a union of projections, which stand for no node.
fn list_as_sent<'a>(plan: &'a Plan, sent: &mut Vec<(&'a str, Option<&'a Plan>)>) {
    for node in nodes(plan) {
        sent.push((node.name(), Some(node)));
        let parts = node.downcast_ref::<SealedExec>().map_or(&[][..], |sealed| &sealed.parts);
        sent.extend((parts.len() > 1).then_some(("UnionExec", None)));
        for part in parts {
            sent.push(("ProjectionExec", None));
            list_as_sent(part, sent);
        }
    }
}
