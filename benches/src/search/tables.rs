//! The search's tables. All have the same columns:
//!
//! | columns | values |
//! |---|---|
//! | `id_dense`, `id_sparse`, `id_text` | a unique key, in three forms |
//! | `ref_dense`, `ref_sparse`, `ref_text` | a key that repeats, in the same forms |
//! | `ts` | unique and ascending, which only some files declare |
//! | `seconds` | the same as a float |
//! | `amount`, `category`, `customer`, `label` | 1,000, 50, 100,000 and 20 values, at random |
//! | `m1` to `m4`, `note` | numbers and text that make a row wide |
//! | `detail` | a struct with a small field `n` beside large ones |

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray, StructArray,
};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::arrow::error::ArrowError;
use itertools::Itertools;
use rand::distr::{Alphanumeric, SampleString};
use rand::prelude::*;

use crate::data::{TableFile, write_once};

/// Raise it when the tables change, so that they are written again.
const VERSION: u32 = 2;
/// Prime, and above any table's rows, so that multiplying by it permutes the rows.
const SCATTER: usize = 2_147_483_647;
const PLACE_OF_TS: i32 = 6;
const BATCH_ROWS: usize = 8192;

pub struct Table {
    pub name: &'static str,
    pub rows: usize,
    /// `ref` lies below this.
    pub ref_domain: usize,
    pub null_share: f64,
    pub skew: Skew,
    layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Skew {
    Even,
    /// Small keys are far more common than large ones.
    LongTail,
    /// A third of the rows have one key.
    HotKey,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// Row groups of 122,880 rows, as DuckDB writes, in the order of `id`.
    SmallGroupsById,
    SmallGroups,
    /// Row groups of 1,048,576 rows, as DataFusion writes, in the order of `id`.
    LargeGroupsById,
    LargeGroups,
    /// Small row groups, whose footer says that they are sorted by `ts`.
    Declared,
    /// Files of 1,000 rows, in the order of `id`.
    SmallFiles,
}

#[rustfmt::skip]
pub static TABLES: [Table; 16] = {
    use {Layout::*, Skew::*};
    [
        Table { name: "a100k", rows: 100_000, ref_domain: 100_000, null_share: 0.0, skew: Even, layout: LargeGroupsById },
        Table { name: "b100k", rows: 100_000, ref_domain: 2_000_000, null_share: 0.1, skew: Even, layout: SmallGroups },
        Table { name: "c200k", rows: 200_000, ref_domain: 100_000, null_share: 0.0, skew: LongTail, layout: SmallGroupsById },
        Table { name: "d300k", rows: 300_000, ref_domain: 1_000_000, null_share: 0.0, skew: Even, layout: LargeGroups },
        Table { name: "e400k", rows: 400_000, ref_domain: 300_000, null_share: 0.5, skew: Even, layout: SmallGroups },
        Table { name: "f600k", rows: 600_000, ref_domain: 400_000, null_share: 0.0, skew: HotKey, layout: SmallGroupsById },
        Table { name: "g800k", rows: 800_000, ref_domain: 600_000, null_share: 0.0, skew: Even, layout: SmallGroups },
        Table { name: "h1m", rows: 1_000_000, ref_domain: 1_000_000, null_share: 0.9, skew: Even, layout: LargeGroupsById },
        Table { name: "i1m", rows: 1_000_000, ref_domain: 1_200_000, null_share: 0.0, skew: Even, layout: SmallGroups },
        Table { name: "j1500k", rows: 1_500_000, ref_domain: 1_000_000, null_share: 0.05, skew: LongTail, layout: LargeGroups },
        Table { name: "k2m", rows: 2_000_000, ref_domain: 100_000, null_share: 0.0, skew: Even, layout: SmallGroupsById },
        Table { name: "l3m", rows: 3_000_000, ref_domain: 2_000_000, null_share: 0.7, skew: Even, layout: SmallGroups },
        Table { name: "m3m", rows: 3_000_000, ref_domain: 300_000, null_share: 0.0, skew: HotKey, layout: LargeGroups },
        Table { name: "o500k", rows: 500_000, ref_domain: 100_000, null_share: 0.0, skew: Even, layout: SmallFiles },
        Table { name: "p2m", rows: 2_000_000, ref_domain: 500_000, null_share: 0.0, skew: Even, layout: Declared },
        Table { name: "n5m", rows: 5_000_000, ref_domain: 1_000_000, null_share: 0.0, skew: Even, layout: SmallGroupsById },
    ]
};

/// A folder with a folder for each table. `scale` multiplies rows, keys and row groups alike.
pub fn write_tables(root: &Path, scale: f64) -> Result<PathBuf> {
    let files = TABLES.iter().rev().flat_map(|table| {
        let rows = scaled(table.rows, scale);
        let each = if table.layout == Layout::SmallFiles { scaled(1000, scale) } else { rows };
        (0..rows).step_by(each).zip(1..).map(move |(first, number)| TableFile {
            table: table.name,
            number,
            row_group_rows: match table.layout {
                Layout::LargeGroups | Layout::LargeGroupsById => scaled(1 << 20, scale),
                _ => scaled(122_880, scale),
            },
            sorted_by: (table.layout == Layout::Declared).then_some(PLACE_OF_TS),
            rows: Box::new(move || {
                let mut rng = StdRng::seed_from_u64((table.rows + table.ref_domain + first) as u64);
                let schema =
                    table.batch(0..0, scale, &mut rng).expect("columns are alike").schema();
                let end = rows.min(first + each);
                let batches = (first..end).step_by(BATCH_ROWS).map(move |start| {
                    table.batch(start..end.min(start + BATCH_ROWS), scale, &mut rng)
                });
                Box::new(RecordBatchIterator::new(batches, schema))
            }),
        })
    });
    write_once(&root.join(format!("search-v{VERSION}-sf{scale}")), files.collect())
}

fn scaled(count: usize, scale: f64) -> usize {
    (count as f64 * scale).ceil() as usize
}

impl Table {
    fn batch(
        &self,
        rows: Range<usize>,
        scale: f64,
        rng: &mut StdRng,
    ) -> Result<RecordBatch, ArrowError> {
        let id = |row| match self.layout {
            Layout::SmallGroups | Layout::LargeGroups => row * SCATTER % scaled(self.rows, scale),
            _ => row,
        };
        let ids = rows.clone().map(|row| Some(id(row) as i64)).collect_vec();
        let refs = rows.clone().map(|_| self.reference(scale, rng)).collect_vec();
        let numbers = |rng: &mut StdRng, below: i64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(rows.clone().map(|_| rng.random_range(0..below))))
        };
        let texts = |rng: &mut StdRng, width: usize| -> ArrayRef {
            let text = |_| format!("{:.<width$}", Alphanumeric.sample_string(rng, 8));
            Arc::new(StringArray::from_iter_values(rows.clone().map(text)))
        };
        let labels = rows.clone().map(|_| format!("label {}", rng.random_range(0..20)));
        let labels: ArrayRef = Arc::new(StringArray::from_iter_values(labels));
        let detail = vec![("n", numbers(rng, 100)), ("a", texts(rng, 32)), ("b", texts(rng, 32))];
        let times = Int64Array::from_iter_values(rows.clone().map(|row| row as i64 * 10));
        let columns = [
            ("id_dense", dense(&ids)),
            ("id_sparse", sparse(&ids)),
            ("id_text", text(&ids)),
            ("ref_dense", dense(&refs)),
            ("ref_sparse", sparse(&refs)),
            ("ref_text", text(&refs)),
            ("ts", Arc::new(times.clone())),
            ("seconds", Arc::new(times.unary::<_, Float64Type>(|ts| ts as f64 / 4.0))),
            ("amount", numbers(rng, 1000)),
            ("category", numbers(rng, 50)),
            ("customer", numbers(rng, 100_000)),
            ("label", labels),
            ("m1", numbers(rng, 10_000)),
            ("m2", numbers(rng, 10_000)),
            ("m3", numbers(rng, 100)),
            ("m4", numbers(rng, 100)),
            ("note", texts(rng, 60)),
            ("detail", Arc::new(StructArray::try_from(detail)?)),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
    }

    fn reference(&self, scale: f64, rng: &mut StdRng) -> Option<i64> {
        let position = match self.skew {
            Skew::HotKey if rng.random_bool(1.0 / 3.0) => 0.01,
            Skew::LongTail => rng.random::<f64>().powi(4),
            Skew::Even | Skew::HotKey => rng.random(),
        };
        let key = position * scaled(self.ref_domain, scale) as f64;
        (!rng.random_bool(self.null_share)).then_some(key as i64)
    }
}

fn dense(keys: &[Option<i64>]) -> ArrayRef {
    Arc::new(keys.iter().collect::<Int64Array>())
}

fn sparse(keys: &[Option<i64>]) -> ArrayRef {
    Arc::new(keys.iter().map(|key| key.map(|key| key * 1_048_583)).collect::<Int64Array>())
}

fn text(keys: &[Option<i64>]) -> ArrayRef {
    Arc::new(
        keys.iter().map(|key| key.map(|key| format!("key-{key:010}"))).collect::<StringArray>(),
    )
}
