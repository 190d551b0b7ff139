//! The keys of a finished stage, in a form that tests a batch of other keys quickly.

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{
    Date32Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type,
};

use super::bitmap::{Bitmap, Stretches};
use super::bloom::Bloom;
use super::{hash_keys, mix};
use crate::common::*;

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
    /// All keys but NULL, if they are few and the query has a scan that may use a long list.
    #[cfg_attr(feature = "cluster", serde(skip))]
    pub list: Option<Vec<ScalarValue>>,
    #[cfg_attr(feature = "cluster", serde(skip))]
    pub _reservation: Option<MemoryReservation>,
}

#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
enum Members {
    Exact(Bitmap),
    /// With a bit for each stretch of the range that has a key.
    OfIntegers(Bloom, Stretches),
    OfHashes(Bloom),
    /// Every value within the set's bounds.
    Span,
}

/// What a scan can skip by.
#[derive(Clone)]
pub(crate) enum KeyValues {
    Unordered,
    Between { min: ScalarValue, max: ScalarValue },
    OneOf(Vec<ScalarValue>),
}

impl KeyValues {
    /// Not floats: a join and a file's statistics disagree on NaN and on the sign of zero.
    pub fn can_bound(key: &DataType) -> bool {
        key.is_integer()
            || key.is_decimal()
            || key.is_string()
            || matches!(key, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
    }

    fn range(&self) -> Option<RangeInclusive<i64>> {
        let Self::Between { min, max } = self else { return None };
        Some(integer(min)?..=integer(max)?)
    }
}

/// Keys are users' data, so they stay out of debug output too.
impl std::fmt::Debug for KeySet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.members {
            Members::Span => f.write_str("a span"),
            _ => write!(f, "{} of {} keys", self.kind(), self.distinct),
        }
    }
}

impl KeySet {
    fn new(members: Members, values: KeyValues) -> Self {
        let range = values.range();
        Self {
            members,
            distinct: 0,
            has_null: false,
            range,
            values,
            list: None,
            _reservation: None,
        }
    }

    /// A set for the keys of `rows` rows that lie within `values`, unless it would be too large or
    /// `reserve` has no room for it.
    pub fn empty(
        values: KeyValues,
        rows: usize,
        reserve: impl FnOnce(usize) -> Option<MemoryReservation>,
    ) -> Option<Self> {
        let range = values.range();
        let dense_limit = CACHED_BITMAP_BYTES.max(32 * rows as u64).min(MAX_BYTES);
        let dense = range.as_ref().filter(|range| Bitmap::bytes_for(range) <= dense_limit);
        let bytes = dense.map_or(Bloom::bytes_for(rows) as u64, Bitmap::bytes_for);
        let reservation = Some((bytes <= MAX_BYTES).then(|| reserve(bytes as usize))??);
        let members = match (dense, &range) {
            (Some(range), _) => Members::Exact(Bitmap::new(range)),
            (None, Some(range)) => Members::OfIntegers(Bloom::new(rows), Stretches::new(range)),
            (None, None) => Members::OfHashes(Bloom::new(rows)),
        };
        Some(Self { _reservation: reservation, ..Self::new(members, values) })
    }

    /// All values from `min` to `max`.
    pub fn span(min: ScalarValue, max: ScalarValue) -> Self {
        Self { distinct: usize::MAX, ..Self::new(Members::Span, KeyValues::Between { min, max }) }
    }

    pub fn insert(&mut self, keys: &[ArrayRef]) -> Result<()> {
        let nulls = nulls_of(keys);
        self.has_null |= nulls.is_some();
        match nulls {
            Some(nulls) => self.members.insert(keys, nulls.valid_indices()),
            None => self.members.insert(keys, 0..keys.first().map_or(0, |key| key.len())),
        }
    }

    /// Adds the keys of a set that was made with the same arguments.
    pub fn merge(&mut self, mut other: Self) {
        self.has_null |= other.has_null;
        if let (Members::OfIntegers(_, own), Members::OfIntegers(_, other)) =
            (&mut self.members, &other.members)
        {
            own.merge(other);
        }
        let words = self.members.words().iter_mut().zip(other.members.words());
        words.for_each(|(own, other)| *own |= *other);
    }

    /// Counts the keys, once all `rows` rows are in.
    pub fn count(&mut self, rows: usize) {
        self.distinct = match &self.members {
            Members::Exact(bitmap) => bitmap.len(),
            Members::OfIntegers(bloom, _) | Members::OfHashes(bloom) => {
                bloom.estimated_len().min(rows)
            }
            Members::Span => self.distinct,
        };
    }

    pub fn bytes(&mut self) -> usize {
        size_of_val(self.members.words())
    }

    /// Whether its count is, too.
    pub fn is_exact(&self) -> bool {
        matches!(self.members, Members::Exact(_))
    }

    pub fn kind(&self) -> &'static str {
        match self.members {
            Members::Exact(_) => "bitmap",
            Members::OfIntegers(..) | Members::OfHashes(_) => "bloom",
            Members::Span => "span",
        }
    }

    /// About how many keys lie in `range`, if that is known.
    pub fn distinct_within(&self, range: &RangeInclusive<i64>) -> Option<usize> {
        match &self.members {
            Members::Exact(bitmap) => Some(bitmap.len_near(range)),
            _ => None,
        }
    }

    /// False only if no key lies in `range`.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub fn may_have_any(&self, range: RangeInclusive<i64>) -> bool {
        match (&self.members, &self.range) {
            (_, Some(own)) if range.end() < own.start() || own.end() < range.start() => false,
            (Members::Exact(bitmap), _) => bitmap.has_any(range),
            (Members::OfIntegers(_, stretches), _) => stretches.has_any(range),
            _ => true,
        }
    }

    /// True for every row whose key is in the set, and perhaps for a few others. A key with a NULL
    /// in it gives `null_passes`.
    pub fn test(&self, keys: &[ArrayRef], null_passes: bool) -> Result<BooleanBuffer> {
        let rows = keys.first().map_or(0, |key| key.len());
        let found = match (&self.members, keys.first().and_then(|key| integers(key))) {
            (Members::OfHashes(bloom), _) => test_each(&hash_keys(keys, 0)?, |h| bloom.contains(h)),
            (Members::Exact(bitmap), Some(values)) => test_each(&values, |v| bitmap.contains(v)),
            (Members::OfIntegers(bloom, _), Some(values)) => {
                test_each(&values, |v| bloom.contains(mix(v as u64)))
            }
            (Members::Span, Some(values)) => {
                let range = self.range.clone().unwrap_or(i64::MIN..=i64::MAX);
                test_each(&values, |v| range.contains(&v))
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
    fn words(&mut self) -> &mut [u64] {
        match self {
            Self::Exact(Bitmap { words, .. })
            | Self::OfIntegers(Bloom { words }, _)
            | Self::OfHashes(Bloom { words }) => words,
            Self::Span => &mut [],
        }
    }

    fn insert(&mut self, keys: &[ArrayRef], rows: impl Iterator<Item = usize>) -> Result<()> {
        match (self, keys.first().and_then(|key| integers(key))) {
            (Self::OfHashes(bloom), _) => {
                let hashes = hash_keys(keys, 0)?;
                rows.for_each(|row| bloom.insert(hashes[row]));
            }
            (Self::Exact(bitmap), Some(values)) => rows.for_each(|row| bitmap.insert(values[row])),
            (Self::OfIntegers(bloom, stretches), Some(values)) => {
                for value in rows.map(|row| values[row]) {
                    bloom.insert(mix(value as u64));
                    stretches.insert(value);
                }
            }
            (Self::Span, _) => {}
            (_, None) => return datafusion::common::internal_err!("keys are not integers"),
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn test_each<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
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
