//! How our operators travel. Each becomes the node of DataFusion's that has the same input and
//! expressions, which DataFusion encodes, and a few settings.

use datafusion::physical_plan::aggregates::AggregateMode;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::WindowAggExec;
use serde::{Deserialize, Serialize};

use super::codec::{decode_schema, encode_schema};
use crate::operators::{
    BatchWindow, BestRows, Expand, FastSortExec, GroupTable, SortedGroups, StreamExec,
    StreamOperator, TableKind,
};
use crate::plan::prelude::*;
use crate::plan::window::Window;
use crate::stats::estimate::Estimate;
use crate::write::WriteFilesExec;

#[derive(Serialize, Deserialize)]
pub(super) enum Settings {
    Sort { budget: Option<usize> },
    Merge,
    Window,
    BestRows { k: usize, counts_ties_once: bool, is_after_shuffle: bool, memory_limit: usize },
    Table { kind: TableKind, memory_limit: usize, has_narrow_decimals: bool },
    Expand { schema: Vec<u8> },
    SortedGroups { schema: Vec<u8> },
    Write { schema: Vec<u8>, hidden_folder: String },
}

/// `None` unless `node` is one of these operators.
pub(super) fn taken_apart(node: &Plan) -> Result<Option<(Settings, Plan)>> {
    let Some(input) = only_child(node).cloned() else { return Ok(None) };
    let window = |own: &Window, input| -> Result<Plan> {
        Ok(Arc::new(WindowAggExec::try_new(own.exprs.clone(), input, true)?))
    };
    // A first half would turn its calls round to suit each other.
    let aggregate = |groups, calls: &[Call], input: Plan| -> Result<Plan> {
        let (functions, filters) = calls.iter().cloned().map(|it| (it.function, it.filter)).unzip();
        let (mode, schema) = (AggregateMode::Final, input.schema());
        Ok(Arc::new(AggregateExec::try_new(mode, groups, functions, filters, input, schema)?))
    };
    Ok(Some(if let Some(own) = node.downcast_ref::<FastSortExec>() {
        let (order, fetch) = (own.order.clone(), node.fetch());
        if own.merges {
            (
                Settings::Merge,
                Arc::new(SortPreservingMergeExec::new(order, input).with_fetch(fetch)),
            )
        } else {
            let sort = SortExec::new(order, input).with_preserve_partitioning(true);
            (Settings::Sort { budget: own.budget }, Arc::new(sort.with_fetch(fetch)))
        }
    } else if let Some(own) = StreamExec::operator_of::<BatchWindow>(node) {
        (Settings::Window, window(&own.window, input)?)
    } else if let Some(own) = StreamExec::operator_of::<BestRows>(node) {
        let BestRows { k, counts_ties_once, is_after_shuffle, memory_limit, .. } = *own;
        let settings = Settings::BestRows { k, counts_ties_once, is_after_shuffle, memory_limit };
        (settings, window(&own.window, input)?)
    } else if let Some(own) = StreamExec::operator_of::<GroupTable>(node) {
        let GroupTable { memory_limit, has_narrow_decimals, .. } = *own;
        let settings =
            Settings::Table { kind: own.kind.clone(), memory_limit, has_narrow_decimals };
        (settings, with_child(&own.half, input)?)
    } else if let Some(own) = StreamExec::operator_of::<Expand>(node) {
        let settings = Settings::Expand { schema: encode_schema(&own.schema)? };
        (settings, aggregate(own.sets.clone(), &[], input)?)
    } else if let Some(own) = StreamExec::operator_of::<SortedGroups>(node) {
        let keys = own.keys.iter().cloned().zip((1..).map(|n| format!("key#{n}")));
        let settings = Settings::SortedGroups { schema: encode_schema(&own.schema)? };
        (settings, aggregate(PhysicalGroupBy::new_single(keys.collect()), &own.calls, input)?)
    } else if let Some(own) = node.downcast_ref::<WriteFilesExec>() {
        let (schema, hidden_folder) = (encode_schema(&own.rows)?, own.hidden_folder.to_string());
        (Settings::Write { schema, hidden_folder }, Arc::new(own.exec.clone()))
    } else {
        return Ok(None);
    }))
}

pub(super) fn put_together(settings: Settings, node: &Plan) -> Result<Plan> {
    let changed =
        || internal_datafusion_err!("{} has changed on its way to an executor", node.name());
    let input = Arc::clone(only_child(node).ok_or_else(changed)?);
    let window = || Window::of(node).ok_or_else(changed);
    let aggregate = || node.downcast_ref::<AggregateExec>().ok_or_else(changed);
    let operator: Arc<dyn StreamOperator> = match settings {
        Settings::Sort { budget } => {
            let sort = node.downcast_ref::<SortExec>().ok_or_else(changed)?;
            return Ok(FastSortExec::sorting(node, input, sort.expr().clone(), budget));
        }
        Settings::Merge => {
            let merge = node.downcast_ref::<SortPreservingMergeExec>();
            return merge
                .and_then(|it| FastSortExec::merging(node, &input, it.expr()))
                .ok_or_else(changed);
        }
        Settings::Window => {
            let own =
                BatchWindow::try_new(window()?, &input, node.schema()).map_err(|_| changed())?;
            return Ok(StreamExec::in_place_of(node, Arc::new(own), input));
        }
        Settings::Write { schema, hidden_folder } => {
            let exec = node.downcast_ref::<DataSinkExec>().ok_or_else(changed)?;
            let folder = object_store::path::Path::parse(hidden_folder)?;
            return Ok(WriteFilesExec::over(exec.clone(), decode_schema(&schema)?, folder));
        }
        Settings::BestRows { k, counts_ties_once, is_after_shuffle, memory_limit } => {
            let (window, schema) = (window()?.without_constant_order(), input.schema());
            Arc::new(BestRows {
                window,
                k,
                counts_ties_once,
                is_after_shuffle,
                memory_limit,
                schema,
            })
        }
        Settings::Table { kind, memory_limit, has_narrow_decimals } => {
            let table = GroupTable::try_new(aggregate()?, kind, memory_limit)?;
            Arc::new(if has_narrow_decimals {
                table.with_narrow_decimals(&input.schema())?
            } else {
                table
            })
        }
        Settings::Expand { schema } => Arc::new(Expand {
            sets: aggregate()?.group_expr().clone(),
            schema: decode_schema(&schema)?,
        }),
        Settings::SortedGroups { schema } => {
            let (keys, calls) =
                (aggregate()?.group_expr().input_exprs(), Call::all_of(aggregate()?));
            Arc::new(SortedGroups { keys, order: None, calls, schema: decode_schema(&schema)? })
        }
    };
    let size = Estimate::unknown(&operator.schema());
    Ok(StreamExec::raw(operator, input, size))
}
