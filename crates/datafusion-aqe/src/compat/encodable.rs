//! Stand-ins for the nodes and expressions that DataFusion's encoding would change or cannot hold.

use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::TimeUnit;
use datafusion::common::file_options::csv_writer::CsvWriterOptions;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_proto::protobuf::generate_series_node::Args;
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalPlanNode, ProjectionExecNode};

use super::signed_zeros::SameZerosExpr;
use crate::plan::expr::constant_value;
use crate::plan::prelude::*;

pub(crate) fn node(plan: &Plan) -> Result<Plan> {
    // Its ordering would be looked up among the table's columns, and all of those would be sent.
    let Some(scan) = as_memory_scan(plan) else { return Ok(Arc::clone(plan)) };
    let Some(columns) = scan.projection() else { return Ok(Arc::clone(plan)) };
    let partitions = scan.partitions().iter();
    let partitions =
        partitions.map(|batches| batches.iter().map(|b| b.project(columns)).try_collect());
    let partitions: Vec<Vec<_>> = partitions.try_collect()?;
    let narrow = MemorySourceConfig::try_new(&partitions, plan.schema(), None)?
        .with_limit(plan.fetch())
        .try_with_sort_information(scan.sort_information().to_vec())?;
    Ok(DataSourceExec::from_data_source(narrow))
}

/// A series of which no column is read would still be decoded with its one column.
pub(crate) fn mend_series(mut encoded: PhysicalPlanNode) -> Result<PhysicalPlanNode> {
    let Some(PhysicalPlanType::GenerateSeries(series)) = &mut encoded.physical_plan_type else {
        return Ok(encoded);
    };
    let Some(schema) = series.schema.as_mut().filter(|schema| schema.columns.is_empty()) else {
        return Ok(encoded);
    };
    let timestamp =
        |zone: Option<&str>| DataType::Timestamp(TimeUnit::Nanosecond, zone.map(Into::into));
    let data_type = match &series.args {
        Some(Args::TimestampArgs(args)) => timestamp(args.tz.as_deref()),
        Some(Args::DateArgs(_)) => timestamp(None),
        _ => DataType::Int64,
    };
    *schema = (&Schema::new(vec![Field::new("value", data_type, false)])).try_into()?;
    let no_columns = ProjectionExecNode { input: Some(Box::new(encoded)), ..Default::default() };
    Ok(PhysicalPlanNode {
        physical_plan_type: Some(PhysicalPlanType::Projection(Box::new(no_columns))),
    })
}

pub(crate) fn expr(expr: &Expr) -> Result<Expr> {
    // Its columns would be decoded as they were before pushdown.
    if let Some(dynamic) = expr.downcast_ref::<DynamicFilterPhysicalExpr>() {
        let keys = expr.children().into_iter().cloned().collect();
        return Ok(Arc::new(DynamicFilterPhysicalExpr::new(keys, dynamic.current()?)));
    }
    if let Some(key) = expr.downcast_ref::<SameZerosExpr>() {
        return key.as_sum();
    }
    // It has run, and its slot is in this process.
    if expr.is::<ScalarSubqueryExpr>() {
        return self::expr(&lit(constant_value(expr)?));
    }
    // It would come back as a Float32.
    let Some(half @ ScalarValue::Float16(_)) = expr.downcast_ref::<Literal>().map(Literal::value)
    else {
        return Ok(Arc::clone(expr));
    };
    let single = lit(half.cast_to(&DataType::Float32)?);
    Ok(Arc::new(CastExpr::new(single, DataType::Float16, None)))
}

/// A decoded Parquet sink has forgotten its files' order. A CSV sink has an empty format for each that
/// was not set, and would leave out every date.
pub(crate) fn mend_sink(decoded: Plan) -> Result<Plan> {
    let Some(exec) = decoded.downcast_ref::<DataSinkExec>() else { return Ok(decoded) };
    #[cfg(feature = "parquet")]
    if let Some(mended) = super::sorting_columns::naming_its_order(exec)? {
        return Ok(mended);
    }
    let Some(csv) = exec.sink().downcast_ref::<CsvSink>() else { return Ok(decoded) };
    let given = &csv.writer_options().writer_options;
    let mut own = WriterBuilder::new()
        .with_header(given.header())
        .with_delimiter(given.delimiter())
        .with_quote(given.quote())
        .with_escape(given.escape())
        .with_double_quote(given.double_quote())
        .with_quote_style(given.quote_style())
        .with_ignore_leading_whitespace(given.ignore_leading_whitespace())
        .with_ignore_trailing_whitespace(given.ignore_trailing_whitespace());
    for (text, with) in [
        (given.date_format(), WriterBuilder::with_date_format as fn(_, _) -> _),
        (given.datetime_format(), WriterBuilder::with_datetime_format),
        (given.timestamp_format(), WriterBuilder::with_timestamp_format),
        (given.time_format(), WriterBuilder::with_time_format),
        (Some(given.null()), WriterBuilder::with_null),
    ] {
        own = text
            .filter(|it| !it.is_empty())
            .into_iter()
            .fold(own, |own, text| with(own, text.to_owned()));
    }
    let options = CsvWriterOptions { writer_options: own, ..csv.writer_options().clone() };
    let sink = Arc::new(CsvSink::new(csv.config().clone(), options));
    Ok(Arc::new(DataSinkExec::new(Arc::clone(exec.input()), sink, exec.sort_order().clone())))
}
