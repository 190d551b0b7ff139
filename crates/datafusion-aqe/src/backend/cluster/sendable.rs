//! Which plans may be sent to a cluster.
//!
//! DataFusion's encoding drops many of a scan's settings without a word, and the executor would
//! read other rows. So a scan is sent only if it is known to arrive whole, or if the user's own
//! codec encodes it.

use datafusion::config::ParquetEncryptionOptions;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{ArrowSource, CsvSource, JsonSource, ParquetSource};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use object_store::memory::InMemory;

use super::codec::Converter;
use super::operators::taken_apart;
use crate::compat::debug_text::{self, start_of_debug, type_name};
use crate::operators::{SealedExec, StageReadExec, only_retypes};
use crate::plan::prelude::*;
use crate::plan::source::{files, is_json_array, label};
use crate::report::{Decision, DecisionKind, Declined, Objection};
use crate::write::writes_alike;

type Verdict = Result<(), Objection>;

/// The nodes of `plan` that would not reach an executor as they are. Each keeps its stage in the client.
pub(super) fn unsendable_in(
    plan: &Plan,
    codec: &dyn PhysicalExtensionCodec,
    runtime: &RuntimeEnv,
) -> Vec<Declined> {
    let mut found = Vec::new();
    for node in nodes(plan) {
        if let Some(sealed) = node.downcast_ref::<SealedExec>() {
            found.extend(sealed.parts.iter().flat_map(|part| unsendable_in(part, codec, runtime)));
        } else if let Err(objection) = check(node, codec, runtime) {
            found.push(Decision::new(DecisionKind::Distribute, label(node)).declined(objection));
        }
    }
    found
}

fn refuse_if(is_lost: bool, reason: &'static str) -> Verdict {
    if is_lost { Err(Objection::new(reason)) } else { Ok(()) }
}

fn check(node: &Plan, codec: &dyn PhysicalExtensionCodec, runtime: &RuntimeEnv) -> Verdict {
    let carrier =
        taken_apart(node).map_err(|_| Objection::new("its operator cannot be encoded"))?;
    let node = carrier.as_ref().map_or(node, |(_, carrier)| carrier);
    let skip = node.downcast_ref::<GlobalLimitExec>().map(GlobalLimitExec::skip);
    refuse_if(
        node.fetch().max(skip).is_some_and(|rows| u32::try_from(rows).is_err()),
        "its limit would be cut to 32 bits on the way",
    )?;
    let calls = window_exprs(node).unwrap_or_default();
    refuse_if(
        calls.iter().any(|call| debug_text::window_filter(call).is_some()),
        "its window's FILTER would be lost on the way",
    )?;
    refuse_if(
        calls.iter().any(debug_text::may_ignore_nulls_or_be_reversed),
        "its window's IGNORE NULLS or direction would be lost on the way",
    )?;
    refuse_if(
        only_retypes(node),
        "a small dictionary or a run-end column is unpacked in the client",
    )?;
    if !node.children().is_empty() || node.is::<StageReadExec>() || as_memory_scan(node).is_some() {
        return Ok(());
    }
    let encoded = Converter::default().execution_plan_to_proto(node, codec);
    let encoded = encoded.map_err(|_| Objection::new("no codec encodes it"))?;
    if matches!(encoded.physical_plan_type, Some(PhysicalPlanType::Extension(_))) {
        return Ok(());
    }
    match as_file_scan(node) {
        Some(scan) => check_files(scan).and_then(|()| check_format(scan, runtime)),
        None => refuse_if(
            !(node.is::<EmptyExec>()
                || node.is::<PlaceholderRowExec>()
                || node.is::<LazyMemoryExec>()),
            "its source would arrive as one of DataFusion's",
        ),
    }
}

/// Whether an executor would write the files that `write` does.
pub(super) fn check_sink(
    write: &DataSinkExec,
    codec: &dyn PhysicalExtensionCodec,
    ctx: &TaskContext,
) -> Verdict {
    let (converter, decoding) = (Converter::default(), PhysicalPlanDecodeContext::new(ctx, codec));
    let encoded = converter.encode(&(Arc::new(write.clone()) as Plan), codec);
    let copy = encoded.and_then(|bytes| converter.decode(&bytes, &decoding)).ok();
    let copy = copy.as_ref().and_then(|it| it.downcast_ref::<DataSinkExec>());
    refuse_if(
        !copy.is_some_and(|copy| writes_alike(write.sink(), copy.sink())),
        "an option of its format would be lost on the way, so the client writes the rows",
    )
}

fn check_files(scan: &FileScanConfig) -> Verdict {
    let schema = scan.file_source.table_schema();
    let mut files = files(scan);
    let is_in_files = |name: &str| schema.file_schema().column_with_name(name).is_some();
    refuse_if(
        scan.file_compression_type.is_compressed(),
        "its compression would be lost on the way",
    )?;
    refuse_if(
        scan.expr_adapter_factory.is_some(),
        "its expression adapter would be lost on the way",
    )?;
    refuse_if(
        files.any(|file| !file.extensions.is_empty()),
        "its files' extensions would be lost on the way",
    )?;
    refuse_if(
        !schema.virtual_columns().is_empty(),
        "its virtual columns would be lost on the way",
    )?;
    refuse_if(
        schema.table_partition_cols().iter().any(|column| is_in_files(column.name())),
        "a partition column would be confused with its namesake in the files",
    )?;
    // A declared order brings `preserve_order` back.
    refuse_if(
        scan.preserve_order && scan.output_ordering.is_empty() && scan.limit.is_some(),
        "its limit would no longer take the first rows",
    )
}

fn check_format(scan: &FileScanConfig, runtime: &RuntimeEnv) -> Verdict {
    let source = &scan.file_source;
    if let Some(parquet) = source.downcast_ref::<ParquetSource>() {
        refuse_if(is_encrypted(parquet), "its encryption would be lost on the way")?;
        refuse_if(
            !has_stock_reader(parquet, scan, runtime),
            "its reader factory would be lost on the way",
        )
    } else if let Some(csv) = source.downcast_ref::<CsvSource>() {
        refuse_if(csv.terminator().is_some(), "its line terminator would be lost on the way")
    } else if source.is::<JsonSource>() {
        refuse_if(is_json_array(scan), "its JSON arrays would be read as lines")
    } else if source.is::<ArrowSource>() {
        refuse_if(source.file_type() != "arrow", "its Arrow streams would be read as Arrow files")
    } else {
        Err(Objection::new("its format is not known to arrive whole"))
    }
}

fn is_encrypted(source: &ParquetSource) -> bool {
    // Only `Debug` shows a factory that was set in code. What could make that text long is replaced.
    let reader = DefaultParquetFileReaderFactory::new(Arc::new(InMemory::new()));
    let bare = source.with_predicate(lit(true)).with_parquet_file_reader_factory(Arc::new(reader));
    source.table_parquet_options().crypto != ParquetEncryptionOptions::default()
        || !debug_text::has_no_encryption_factory(&bare)
}

/// Whether it reads as an executor will: with DataFusion's reader, from the store at the scan's URL.
/// Neither a factory nor a store can be downcast, so they are known by their names in `Debug`.
fn has_stock_reader(source: &ParquetSource, scan: &FileScanConfig, runtime: &RuntimeEnv) -> bool {
    let Some(factory) = source.parquet_file_reader_factory() else { return true };
    let Ok(store) = runtime.object_store(&scan.object_store_url) else { return false };
    let (factory, store_type) = (start_of_debug(factory), type_name(&store));
    ["DefaultParquetFileReaderFactory", "CachedParquetFileReaderFactory"]
        .iter()
        .any(|name| factory.starts_with(&format!("{name} {{ store: {store_type}")))
}
