//! The second judge, which shares no code with DataFusion. `with_duckdb.py` answers for it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context, Result, ensure};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::Schema;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::sql::sqlparser::ast::{Expr, LimitClause, OrderByKind, Query, SelectItem};
use datafusion::sql::sqlparser::{dialect::DuckDbDialect, parser::Parser};
use itertools::Itertools;

use super::Kind;
use super::case::Case;
use crate::answer::{Answer, Cell};
use crate::harness::Ran;

/// Names a Python that has the `duckdb` package.
pub const PYTHON: &str = "AQE_DUCKDB_PYTHON";

/// DuckDB draws a random number once for all uses of a subquery.
const BEYOND_IT: [Kind; 3] = [Kind::VolatileWindow, Kind::VolatileAggregate, Kind::VolatileRow];

/// It ends when this process does, with its input.
static SERVER: LazyLock<Option<Mutex<Child>>> = LazyLock::new(|| {
    let mut python = Command::new(std::env::var_os(PYTHON)?);
    python.args([concat!(env!("CARGO_MANIFEST_DIR"), "/with_duckdb.py"), "judge"]);
    Some(Mutex::new(python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect(PYTHON)))
});

/// False if it is not installed, or has no answer. An error if it has another.
pub async fn confirms(case: &Case, ran: &Ran) -> Result<bool> {
    let is_beyond_it = BEYOND_IT.iter().any(|kind| case.kinds.contains(kind))
        || case.payload().is_some_and(|it| !it.fits_parquet())
        || case.statement.write.is_some();

    if SERVER.is_none() || is_beyond_it {
        return Ok(false);
    }
    let folder = tempfile::tempdir()?;
    for (number, rows) in case.rows.iter().enumerate() {
        let file = File::create(folder.path().join(format!("t{number}.parquet")))?;
        let mut writer = ArrowWriter::try_new(file, rows.schema(), None)?;
        writer.write(rows)?;
        writer.close()?;
    }
    let (schema, query) = (ran.plan.schema(), Paged::parse(&case.statement.query)?);
    let mut difference = None;
    // It has faults too. A difference counts only if its plain plan shows it as well.
    for is_optimized in [true, false] {
        let request = serde_json::json!({
            "folder": folder.path(),
            "sql": query.unlimited,
            "parameters": case.statement.parameters,
            "is_optimized": is_optimized,
        });
        if !tokio::task::spawn_blocking(move || ask(&request)).await?? {
            break;
        }
        // Its sums are wider, where ours wrap round.
        let Ok(all) = read(&folder.path().join("answer"), &schema) else { break };
        match query.check(&loosened(ran.answer.clone(), &schema), loosened(all, &schema)) {
            Ok(()) => return Ok(true),
            Err(error) => difference = Some(error),
        }
    }
    difference.map_or(Ok(false), |it| Err(it.context(format!("DuckDB differs\n{}", ran.text()))))
}

/// Whether it has written an answer.
fn ask(request: &serde_json::Value) -> Result<bool> {
    let mut server = SERVER.as_ref().context("no server")?.lock().unwrap();
    writeln!(server.stdin.as_mut().context("no input")?, "{request}")?;
    let mut reply = String::new();
    BufReader::new(server.stdout.as_mut().context("no output")?).read_line(&mut reply)?;
    serde_json::from_str(&reply).context("with_duckdb.py has ended")
}

fn read(path: &Path, schema: &Schema) -> Result<Answer> {
    let (mut batches, strict) = (Vec::new(), CastOptions { safe: false, ..CastOptions::default() });
    for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.build()? {
        let batch = batch?;
        let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
            let is_printed_alike = field.data_type().is_nested() || field.data_type().is_null();
            let ours = if is_printed_alike {
                Ok(Arc::clone(column))
            } else {
                cast_with_options(column, field.data_type(), &strict)
            };
            ours.map(|column| (field.name(), column))
        });
        batches.push(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>, _>>()?)?);
    }
    Answer::new(schema, &batches)
}

/// DataFusion cuts off the average of decimals where DuckDB rounds it, so decimals become floats,
/// small enough for their tolerance to cover the sixth place.
fn loosened(mut answer: Answer, schema: &Schema) -> Answer {
    for (cell, field) in answer.rows.iter_mut().flat_map(|row| row.iter_mut().zip(schema.fields()))
    {
        if let (Cell::Text(text), true) = (&cell, field.data_type().is_decimal()) {
            *cell = Cell::Float(text.parse::<f64>().unwrap() / 1e4);
        } else if let (Cell::Text(text), true) = (&mut *cell, field.data_type().is_nested()) {
            // It keeps a list's values as sort keys, in which a zero has no sign.
            *text = text.replace("-0.0", "0.0");
        }
    }
    answer
}

/// A query apart from its last `LIMIT`, since tied rows may fall either side of that.
struct Paged {
    unlimited: String,
    /// The columns that its `ORDER BY` starts with.
    keys: Vec<usize>,
    skip: usize,
    fetch: usize,
}

impl Paged {
    fn parse(sql: &str) -> Result<Self> {
        let mut query = Parser::new(&DuckDbDialect {}).try_with_sql(sql)?.parse_query()?;
        let number = |text: Option<String>| text.map(|it| it.parse::<usize>()).transpose();
        let (skip, fetch) = match query.limit_clause.take() {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => (
                number(offset.map(|it| it.value.to_string()))?,
                number(limit.map(|it| it.to_string()))?,
            ),
            _ => (None, None),
        };
        let keys = match query.order_by.as_ref().map(|it| &it.kind) {
            Some(OrderByKind::Expressions(keys)) => {
                keys.iter().map_while(|key| place_of(&key.expr, &query)).collect()
            }
            _ => Vec::new(),
        };
        let (skip, fetch) = (skip.unwrap_or(0), fetch.unwrap_or(usize::MAX));
        Ok(Self { unlimited: query.to_string(), keys, skip, fetch })
    }

    fn check(&self, ours: &Answer, all: Answer) -> Result<()> {
        let count = all.rows.len().saturating_sub(self.skip).min(self.fetch);
        ensure!(ours.rows.len() == count, "{} rows, not {count}", ours.rows.len());
        let with_keys = |row: &Vec<Cell>| {
            row.iter().chain(self.keys.iter().map(|&at| &row[at])).cloned().collect_vec()
        };
        ours.check_among(&all.rows.iter().map(with_keys).collect_vec(), self.skip)
    }
}

fn place_of(key: &Expr, query: &Query) -> Option<usize> {
    let name = key.to_string();
    name.parse::<usize>().map(|number| number - 1).ok().or_else(|| {
        query.body.as_select()?.projection.iter().position(|item| match item {
            SelectItem::UnnamedExpr(expr) => expr == key,
            SelectItem::ExprWithAlias { alias, .. } => alias.value == name,
            _ => false,
        })
    })
}
