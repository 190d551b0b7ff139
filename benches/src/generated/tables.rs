//! Random tables. All have the columns `k` (of an awkward type), `j`, `v` and `s`.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{cast, sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::datasource::MemTable;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::prelude::{ParquetReadOptions, SessionContext, col};
use itertools::Itertools;
use rand::prelude::*;

use super::columns::ExtraColumns;

/// Upper bounds, by which the generator keeps joins from exploding.
#[derive(Clone, Copy)]
pub struct Bound {
    pub rows: usize,
    pub rows_per_key: usize,
}

/// Types that can be joined with each other.
pub fn key_types(rng: &mut StdRng) -> Vec<DataType> {
    use DataType::*;
    match rng.random_range(0..10) {
        0..3 => vec![Int64],
        3 => vec![Int16, Int32, Int64, UInt8],
        4 => vec![Float64],
        5 => vec![Utf8, Utf8View],
        6 => vec![Dictionary(Box::new(Int32), Box::new(Utf8))],
        7 => vec![Decimal128(12, 2), Decimal128(14, 3)],
        8 => vec![Timestamp(TimeUnit::Microsecond, None)],
        _ => vec![Date32],
    }
}

fn keys(rng: &mut StdRng, rows: usize) -> Vec<Option<i64>> {
    let domain = rng.random_range(rows / 3 + 3..rows + 10) as i64;
    let (hot_share, null_share) =
        (*[0.0, 0.0, 0.4].choose(rng).unwrap(), *[0.0, 0.1].choose(rng).unwrap());
    let key = |_| match rng.random::<f64>() {
        draw if draw < null_share => None,
        draw if draw < null_share + hot_share => Some(1),
        _ => Some(rng.random_range(0..domain)),
    };
    (0..rows).map(key).collect()
}

fn typed(keys: &[Option<i64>], data_type: &DataType) -> ArrayRef {
    let plain: ArrayRef = match data_type {
        DataType::Float64 => {
            let float =
                |key: i64| [0.0, f64::NAN, -0.0].get(key as usize).copied().unwrap_or(key as f64);
            Arc::new(keys.iter().map(|key| key.map(float)).collect::<Float64Array>())
        }
        DataType::Utf8 | DataType::Utf8View | DataType::Dictionary(..) => Arc::new(
            keys.iter()
                .map(|key| key.map(|k| "key".repeat(k as usize % 7) + &k.to_string()))
                .collect::<StringArray>(),
        ),
        _ => Arc::new(Int64Array::from(keys.to_vec())),
    };
    cast(&plain, data_type).unwrap()
}

#[derive(Debug)]
pub struct TableShape {
    pub key_types: Vec<DataType>,
    pub text_width: usize,
    pub extra_columns: Option<ExtraColumns>,
    /// Whether each file draws its own row groups, pages, statistics and dictionaries.
    pub varies_files: bool,
    /// Whether its files are read through the store at [`REMOTE`].
    pub is_remote: bool,
    /// Where to write it as Parquet. Without one it is kept in memory.
    pub folder: Option<PathBuf>,
}

fn file_properties(rng: &mut StdRng) -> WriterProperties {
    use EnabledStatistics::{Chunk, None, Page};
    WriterProperties::builder()
        .set_max_row_group_row_count([16, 50, 1000].choose(rng).copied())
        .set_write_batch_size(4)
        .set_data_page_row_count_limit(*[4, 12, 1000].choose(rng).unwrap())
        .set_statistics_enabled(*[Page, Page, Page, Chunk, None].choose(rng).unwrap())
        .set_offset_index_disabled(rng.random_bool(0.2))
        .set_dictionary_enabled(rng.random_bool(0.7))
        .set_dictionary_page_size_limit(*[40, 1 << 20].choose(rng).unwrap())
        .set_bloom_filter_enabled(rng.random_bool(0.2))
        .build()
}

pub async fn register(
    ctx: &SessionContext,
    name: &str,
    shape: &TableShape,
    rng: &mut StdRng,
) -> (Bound, RecordBatch) {
    let rows = *[
        0, 1, 8, 20, 20, 20, 40, 40, 40, 40, 40, 60, 60, 60, 60, 60, 120, 120, 120, 120, 120, 200,
        200, 200,
    ]
    .choose(rng)
    .unwrap();
    let (k, j) = (keys(rng, rows), keys(rng, rows));
    let rows_per_key =
        [&k, &j].into_iter().flat_map(|keys| keys.iter().counts().into_values()).max().unwrap_or(0);
    let values = (0..rows).map(|_| rng.random_range(0..20)).collect_vec();
    let texts = (0..rows).map(|row| row.to_string() + &"x".repeat(shape.text_width));
    let columns: [(_, ArrayRef); 4] = [
        ("k", typed(&k, shape.key_types.choose(rng).unwrap())),
        ("j", Arc::new(Int64Array::from(j))),
        ("v", Arc::new(Int64Array::from(values))),
        ("s", Arc::new(StringArray::from_iter_values(texts))),
    ];
    let mut batch = RecordBatch::try_from_iter(columns).unwrap();
    let is_sorted = rng.random_bool(0.25);
    if is_sorted {
        batch = take_record_batch(&batch, &sort_to_indices(batch.column(1), None, None).unwrap())
            .unwrap();
    }
    if let Some(extra) = &shape.extra_columns {
        let own = ["k", "j", "v", "s"].into_iter().zip(batch.columns().to_vec());
        // Every table has the same schema, whether or not its rows happen to hold a NULL.
        let all = own.chain(extra.arrays(rows, rng)).map(|(name, array)| (name, array, true));
        batch = RecordBatch::try_from_iter_with_nullable(all).unwrap();
    }
    let extra_order = shape.extra_columns.and_then(|extra| extra.declared_order());
    let parts = rng.random_range(1..4);
    let parts = (0..parts).map(|part| {
        batch.slice(rows * part / parts, rows * (part + 1) / parts - rows * part / parts)
    });

    if let Some(folder) = shape.folder.as_ref().map(|folder| folder.join(name)) {
        std::fs::create_dir(&folder).unwrap();
        for (number, part) in parts.enumerate() {
            let file = std::fs::File::create(folder.join(format!("{number}.parquet"))).unwrap();
            let plain =
                || WriterProperties::builder().set_max_row_group_row_count(Some(16)).build();
            let properties = if shape.varies_files { file_properties(rng) } else { plain() };
            let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
            writer.write(&part).unwrap();
            writer.close().unwrap();
        }
        let options = ParquetReadOptions::default().file_sort_order(Vec::from_iter(extra_order));
        let url = format!("{}{}/", if shape.is_remote { REMOTE } else { "" }, folder.display());
        ctx.register_parquet(name, url, options).await.unwrap();
    } else {
        let order = is_sorted.then(|| vec![col("j").sort(true, true)]);
        let table =
            MemTable::try_new(batch.schema(), parts.map(|part| vec![part]).collect()).unwrap();
        ctx.register_table(
            name,
            Arc::new(table.with_sort_order(order.into_iter().chain(extra_order).collect())),
        )
        .unwrap();
    }
    (Bound { rows, rows_per_key }, batch)
}

pub const REMOTE: &str = "slow://disk";
