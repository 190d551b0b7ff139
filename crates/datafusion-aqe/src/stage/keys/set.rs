//! The keys of a finished stage, in a form that tests a batch of other keys quickly.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::pin::pin;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type,
    UInt32Type,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use futures::TryStreamExt;

use super::bitmap::Bitmap;
use super::bloom::Bloom;
use super::{hash_keys, mix};
use crate::stage::{Stage, StageStore};

/// DataFusion prunes by a list of values only up to this length.
const MAX_LISTED: usize = 20;
/// A bitmap this small stays in cache, however few its members.
const CACHED_BITMAP_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 128 << 20;

#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct KeySet {
    members: Members,
    pub distinct: usize,
    pub has_null: bool,
    /// Known for one integer or date column.
    pub range: Option<RangeInclusive<i64>>,
    pub values: KeyValues,
    #[cfg_attr(feature = "cluster", serde(skip))]
    _reservation: Option<MemoryReservation>,
}

#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
enum Members {
    Exact(Bitmap),
    OfIntegers(Bloom),
    OfHashes(Bloom),
}

/// What a scan can skip by.
pub(crate) enum KeyValues {
    Unordered,
    Between { min: ScalarValue, max: ScalarValue },
    OneOf(Vec<ScalarValue>),
}

/// Keys are users' data, so they stay out of debug output too.
impl std::fmt::Debug for KeySet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {} keys", self.kind(), self.distinct)
    }
}

impl KeySet {
    /// `None` if the pool has no room for it.
    pub async fn of(stage: &Stage, columns: &[usize], store: &StageStore) -> Result<Option<Self>> {
        let rows = stage.size().rows;
        let keys_of = |batch: &RecordBatch| -> Vec<ArrayRef> {
            columns.iter().map(|&column| batch.column(column).clone()).collect()
        };
        let mut values = match columns {
            [column] => find_values(stage, *column).await?,
            _ => KeyValues::Unordered,
        };
        let range = match &values {
            KeyValues::Between { min, max } => integer(min).zip(integer(max)).map(|(a, b)| a..=b),
            _ => None,
        };
        let dense_limit = CACHED_BITMAP_BYTES.max(32 * rows as u64).min(MAX_BYTES);
        let dense = range.as_ref().filter(|range| Bitmap::bytes_for(range) <= dense_limit);
        let bytes = dense.map_or(Bloom::bytes_for(rows) as u64, Bitmap::bytes_for);
        let reservation = (bytes <= MAX_BYTES).then(|| store.try_reserve(bytes as usize));
        let reservation @ Some(_) = reservation.flatten() else { return Ok(None) };
        let mut members = match (dense, &range) {
            (Some(range), _) => Members::Exact(Bitmap::new(range)),
            (None, Some(_)) => Members::OfIntegers(Bloom::new(rows)),
            (None, None) => Members::OfHashes(Bloom::new(rows)),
        };

        let mut has_null = false;
        let mut batches = pin!(stage.batches());
        while let Some(batch) = batches.try_next().await? {
            let keys = keys_of(&batch);
            let nulls = nulls_of(&keys);
            has_null |= nulls.is_some();
            match nulls {
                Some(nulls) => members.insert(&keys, nulls.valid_indices())?,
                None => members.insert(&keys, 0..batch.num_rows())?,
            }
            tokio::task::consume_budget().await;
        }
        let distinct = match &members {
            Members::Exact(bitmap) => bitmap.len(),
            Members::OfIntegers(bloom) | Members::OfHashes(bloom) => {
                bloom.estimated_len().min(rows)
            }
        };
        if let ([column], KeyValues::Between { .. }) = (columns, &values)
            && (2..=MAX_LISTED).contains(&distinct)
            && rows <= 4096
        {
            values = KeyValues::OneOf(list_values(stage, *column).await?);
        }
        Ok(Some(Self { members, distinct, has_null, range, values, _reservation: reservation }))
    }

    /// A set from another process, if the pool has room for it.
    #[cfg(feature = "cluster")]
    pub fn charged_to(self, store: &StageStore) -> Option<Self> {
        let words = match &self.members {
            Members::Exact(Bitmap { words, .. })
            | Members::OfIntegers(Bloom { words })
            | Members::OfHashes(Bloom { words }) => words,
        };
        Some(Self { _reservation: Some(store.try_reserve(size_of_val(&words[..]))?), ..self })
    }

    pub fn kind(&self) -> &'static str {
        match self.members {
            Members::Exact(_) => "bitmap",
            Members::OfIntegers(_) | Members::OfHashes(_) => "bloom",
        }
    }

    /// About how many keys lie in `range`, if that is known.
    pub fn distinct_within(&self, range: &RangeInclusive<i64>) -> Option<usize> {
        match &self.members {
            Members::Exact(bitmap) => Some(bitmap.len_near(range)),
            _ => None,
        }
    }

    /// True for every row whose key is in the set, and perhaps for a few others. A key with a NULL
    /// in it gives `null_passes`.
    pub fn test(&self, keys: &[ArrayRef], null_passes: bool) -> Result<BooleanBuffer> {
        let rows = keys.first().map_or(0, |key| key.len());
        let found = match (&self.members, keys.first().and_then(|key| integers(key))) {
            (Members::OfHashes(bloom), _) => each(&hash_keys(keys, 0)?, |h| bloom.contains(h)),
            (Members::Exact(bitmap), Some(values)) => each(&values, |v| bitmap.contains(v)),
            (Members::OfIntegers(bloom), Some(values)) => {
                each(&values, |v| bloom.contains(mix(v as u64)))
            }
            (_, None) => BooleanBuffer::new_set(rows),
        };
        Ok(match nulls_of(keys) {
            None => found,
            Some(nulls) if null_passes => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
        })
    }
}

impl Members {
    fn insert(&mut self, keys: &[ArrayRef], rows: impl Iterator<Item = usize>) -> Result<()> {
        match (self, keys.first().and_then(|key| integers(key))) {
            (Self::OfHashes(bloom), _) => {
                let hashes = hash_keys(keys, 0)?;
                rows.for_each(|row| bloom.insert(hashes[row]));
            }
            (Self::Exact(bitmap), Some(values)) => rows.for_each(|row| bitmap.insert(values[row])),
            (Self::OfIntegers(bloom), Some(values)) => {
                rows.for_each(|row| bloom.insert(mix(values[row] as u64)));
            }
            (_, None) => return datafusion::common::internal_err!("keys are not integers"),
        }
        Ok(())
    }
}

#[inline]
fn each<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    let pack = |chunk: &[T]| {
        chunk.iter().enumerate().fold(0u64, |word, (bit, &v)| word | u64::from(test(v)) << bit)
    };
    let words: Vec<u64> = values.chunks(64).map(|chunk| pack(chunk).to_le()).collect();
    BooleanBuffer::new(words.into(), 0, values.len())
}

pub(super) fn nulls_of(keys: &[ArrayRef]) -> Option<NullBuffer> {
    let union = |all: Option<NullBuffer>, key: &ArrayRef| {
        NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref())
    };
    keys.iter().fold(None, union).filter(|nulls| nulls.null_count() > 0)
}

fn integers(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    macro_rules! widen {
        ($type:ty) => {
            array.as_primitive::<$type>().values().iter().map(|&v| i64::from(v)).collect()
        };
    }
    Some(match array.data_type() {
        DataType::Int64 => array.as_primitive::<Int64Type>().values().clone(),
        DataType::Int32 => widen!(Int32Type),
        DataType::Date32 => widen!(Date32Type),
        DataType::Int16 => widen!(Int16Type),
        DataType::Int8 => widen!(Int8Type),
        DataType::UInt32 => widen!(UInt32Type),
        DataType::UInt16 => widen!(UInt16Type),
        DataType::UInt8 => widen!(UInt8Type),
        _ => return None,
    })
}

/// The least and greatest value, if they are of a type that a bitmap can hold.
pub(crate) fn bounds(array: &dyn Array) -> Option<RangeInclusive<i64>> {
    let values = Int64Array::new(integers(array)?, array.nulls().cloned());
    Some(compute::min(&values)?..=compute::max(&values)?)
}

/// The value, if it is of a type that a bitmap can hold.
pub(crate) fn integer(value: &ScalarValue) -> Option<i64> {
    if value.is_null() {
        return None;
    }
    integers(&value.to_array().ok()?)?.first().copied()
}

async fn find_values(stage: &Stage, column: usize) -> Result<KeyValues> {
    let data_type = stage.schema.field(column).data_type();
    // Not floats: a join and a file's statistics disagree on NaN and on the sign of zero.
    let ordered = data_type.is_integer()
        || data_type.is_decimal()
        || data_type.is_string()
        || matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
    if !ordered {
        return Ok(KeyValues::Unordered);
    }
    let (mut min, mut max) =
        (MinAccumulator::try_new(data_type)?, MaxAccumulator::try_new(data_type)?);
    let mut batches = pin!(stage.batches());
    while let Some(batch) = batches.try_next().await? {
        min.update_batch(&batch.columns()[column..=column])?;
        max.update_batch(&batch.columns()[column..=column])?;
        tokio::task::consume_budget().await;
    }
    Ok(match (min.evaluate()?, max.evaluate()?) {
        (min, _) if min.is_null() => KeyValues::Unordered,
        (min, max) => KeyValues::Between { min, max },
    })
}

async fn list_values(stage: &Stage, column: usize) -> Result<Vec<ScalarValue>> {
    let batches: Vec<_> = stage.batches().try_collect().await?;
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| ScalarValue::try_from_array(batch.column(column), row))
    });
    let values = rows.collect::<Result<HashSet<_>>>()?;
    Ok(values.into_iter().filter(|value| !value.is_null()).collect())
}
