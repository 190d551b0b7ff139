//! Whether two answers are the same: the same schema and the same bag of rows, in ORDER BY order.
//! Only floats get a tolerance, and rows that tie may come in any order, or fall either side of a
//! LIMIT.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::logical_expr::{LogicalPlan, Projection, SkipType, Sort};
use datafusion::prelude::{DataFrame, Expr};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Cell {
    Null,
    Float(#[serde(with = "float_bits")] f64),
    Text(String),
}

/// JSON has no NaN.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
        u64::deserialize(from).map(f64::from_bits)
    }
}

impl PartialEq for Cell {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => {
                a == b
                    || a.is_nan() && b.is_nan()
                    || (a - b).abs() <= 1e-9 * a.abs().min(b.abs()).max(1.0)
            }
            _ => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// Each column's name, type and nullability.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Answer {
    pub fn new(schema: &Schema, batches: &[RecordBatch]) -> Result<Self> {
        let mut rows = Vec::new();
        for batch in batches {
            let columns: Vec<_> =
                batch.columns().iter().map(|column| cells(column)).try_collect()?;
            let mut columns = columns.into_iter().map(Vec::into_iter).collect_vec();
            rows.extend(
                (0..batch.num_rows())
                    .map(|_| columns.iter_mut().filter_map(Iterator::next).collect()),
            );
        }
        let describe = |f: &Arc<datafusion::arrow::datatypes::Field>| {
            format!("{} {} null={}", f.name(), f.data_type(), f.is_nullable())
        };
        Ok(Self { columns: schema.fields().iter().map(describe).collect(), rows })
    }

    /// Checks that `self` is as right as `expected`, which is `query`'s answer. `query` is run again,
    /// to learn which rows tie, only if the two differ.
    pub async fn check(
        &self,
        expected: &Self,
        query: impl AsyncFnOnce() -> Result<DataFrame>,
    ) -> Result<()> {
        ensure!(
            self.columns == expected.columns,
            "the columns are {:?}, not {:?}",
            self.columns,
            expected.columns
        );
        ensure!(
            self.rows.len() == expected.rows.len(),
            "{} rows, not {}",
            self.rows.len(),
            expected.rows.len()
        );
        if self == expected {
            return Ok(());
        }
        let (state, plan) = query().await?.into_parts();
        let Unlimited { plan, skip } = unlimited(&plan)?;
        let all = DataFrame::new(state, plan);
        let schema = Arc::clone(all.schema().inner());
        let all = Self::new(&schema, &all.collect().await?)?.rows;
        self.check_among(&all, skip)
    }

    /// Checks that `self` could be the rows of `all` from `skip` on. Those are in order, and have their
    /// sort keys as further columns.
    pub fn check_among(&self, all: &[Vec<Cell>], skip: usize) -> Result<()> {
        let width = self.columns.len();
        let (mut ours, mut position) = (self.rows.iter().enumerate(), 0);
        for tie in all.chunk_by(|a, b| a[width..] == b[width..]) {
            let skipped = skip.saturating_sub(position).min(tie.len());
            position += tie.len();
            let mut unused = HashMap::<_, Vec<_>>::new();
            tie.iter().for_each(|row| {
                unused.entry(exact_part(&row[..width])).or_default().push(&row[..width])
            });
            for (number, row) in ours.by_ref().take(tie.len() - skipped) {
                let alike = unused.entry(exact_part(row)).or_default();
                let Some(found) = alike.iter().position(|other| other == row) else {
                    bail!("row {number} is {row:?}, where {:?} is expected", all[skip + number]);
                };
                alike.swap_remove(found);
            }
        }
        ensure!(ours.next().is_none(), "the query gives fewer rows when it is run again");
        Ok(())
    }
}

fn exact_part(row: &[Cell]) -> Vec<Option<&str>> {
    row.iter()
        .map(|cell| if let Cell::Text(text) = cell { Some(text.as_str()) } else { None })
        .collect()
}

fn cells(array: &dyn Array) -> Result<Vec<Cell>> {
    if array.data_type().is_floating() {
        let floats = cast(array, &DataType::Float64)?;
        return Ok(floats
            .as_primitive::<Float64Type>()
            .iter()
            .map(|v| v.map_or(Cell::Null, Cell::Float))
            .collect());
    }
    let (formatter, nulls) =
        (ArrayFormatter::try_new(array, &FormatOptions::default())?, array.logical_nulls());
    let cell = |row| match &nulls {
        Some(nulls) if nulls.is_null(row) => Cell::Null,
        _ => Cell::Text(formatter.value(row).to_string()),
    };
    Ok((0..array.len()).map(cell).collect())
}

struct Unlimited {
    /// The query without its LIMIT, and with its sort keys as further columns.
    plan: LogicalPlan,
    skip: usize,
}

fn unlimited(plan: &LogicalPlan) -> Result<Unlimited> {
    let with_keys = |columns: Vec<Expr>, sort: &Sort| -> Result<_> {
        let keys = sort
            .expr
            .iter()
            .enumerate()
            .map(|(n, key)| key.expr.clone().alias(format!("sort key {n}")));
        let sorted = Arc::new(LogicalPlan::Sort(Sort { fetch: None, ..sort.clone() }));
        let plan = LogicalPlan::Projection(Projection::try_new(
            columns.into_iter().chain(keys).collect(),
            sorted,
        )?);
        Ok(Unlimited { plan, skip: 0 })
    };
    match plan {
        LogicalPlan::Limit(limit) => {
            let skip = if let SkipType::Literal(skip) = limit.get_skip_type()? { skip } else { 0 };
            Ok(Unlimited { skip, ..unlimited(&limit.input)? })
        }
        LogicalPlan::Sort(sort) => {
            with_keys(plan.schema().columns().into_iter().map(Expr::Column).collect(), sort)
        }
        _ => match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Projection(projection), [LogicalPlan::Sort(sort)]) => {
                with_keys(projection.expr.clone(), sort)
            }
            _ => Ok(Unlimited { plan: plan.clone(), skip: 0 }),
        },
    }
}
