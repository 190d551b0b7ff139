//! The further columns of the tables that most families read:
//!
//! | column | values |
//! |---|---|
//! | `day`, `id` | the order of the rows; `id` is unique |
//! | `d`, `code` | a divisor, and a number as text; a few bad rows have `0` and `'n/a'` |
//! | `p` | a [`Payload`], if the case has one |

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::{
    Array, ArrayRef, DictionaryArray, FixedSizeListArray, Int8Array, Int32Array, Int64Array,
    Int64Builder, ListArray, MapBuilder, RunArray, StringArray, StringBuilder, StructArray,
    UnionArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, UnionFields};
use datafusion::logical_expr::SortExpr;
use datafusion::prelude::col;
use itertools::Itertools;
use rand::prelude::*;

use super::Kind;

/// Two such dictionaries, put end to end, overflow a one-byte code.
const CATEGORIES: usize = 100;

#[derive(Debug, Clone, Copy)]
pub struct ExtraColumns {
    pub declares_order: bool,
    pub ids_descend: bool,
    pub payload: Option<Payload>,
}

impl ExtraColumns {
    pub fn declared_order(&self) -> Option<Vec<SortExpr>> {
        let id = col("id").sort(!self.ids_descend, self.ids_descend);
        self.declares_order.then(|| vec![col("day").sort(true, false), id])
    }

    pub fn arrays(&self, rows: usize, rng: &mut StdRng) -> Vec<(&'static str, ArrayRef)> {
        let numbers = |of: &dyn Fn(usize) -> usize| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values((0..rows).map(|row| of(row) as i64)))
        };
        let (rows_per_day, bad_share) = (rng.random_range(2..30), rng.random_range(0.03..0.3));
        let divisor = |_| if rng.random_bool(bad_share) { 0 } else { rng.random_range(1..3) };
        let divisors = (0..rows).map(divisor).collect_vec();
        let codes = divisors.iter().map(|divisor| match divisor {
            0 => "n/a".to_owned(),
            _ => rng.random_range(0..rows).to_string(),
        });
        let mut arrays = vec![
            ("code", Arc::new(StringArray::from_iter_values(codes)) as ArrayRef),
            ("d", numbers(&|row| divisors[row])),
            ("day", numbers(&|row| row / rows_per_day)),
            ("id", numbers(&|row| if self.ids_descend { rows - 1 - row } else { row })),
        ];
        arrays.extend(self.payload.map(|payload| ("p", payload.array(rows, rng))));
        arrays
    }
}

/// A column of a type that Arrow copies, slices or pads in a way of its own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Payload {
    Struct,
    List,
    ListOfStructs,
    FixedSizeList,
    Map,
    SparseUnion,
    DenseUnion,
    /// One-byte codes, as pandas gives its categories.
    SmallDictionary,
    SmallDictionaryOfViews,
    DictionaryInStruct,
    RunEnd,
    RunEndInStruct,
}

impl Payload {
    pub fn draw(rng: &mut StdRng) -> Self {
        use Payload::*;
        let groups: [&[Self]; 3] = [
            &[Struct, List, ListOfStructs, FixedSizeList, Map, SparseUnion, DenseUnion],
            &[
                SmallDictionary,
                SmallDictionary,
                SmallDictionaryOfViews,
                SmallDictionaryOfViews,
                DictionaryInStruct,
            ],
            &[RunEnd, RunEnd, RunEndInStruct],
        ];
        *groups.choose(rng).unwrap().choose(rng).unwrap()
    }

    pub fn kind(self) -> Kind {
        use Payload::*;
        match self {
            SmallDictionary | SmallDictionaryOfViews | DictionaryInStruct => Kind::DictionaryColumn,
            RunEnd | RunEndInStruct => Kind::RunEndColumn,
            _ => Kind::NestedColumn,
        }
    }

    pub fn fits_parquet(self) -> bool {
        use Payload::*;
        matches!(self, Struct | List | ListOfStructs | Map | SmallDictionary)
    }

    fn array(self, rows: usize, rng: &mut StdRng) -> ArrayRef {
        match self {
            Self::Struct => in_struct(texts(rows, rng), rng),
            Self::List => list(numbers(2 * rows, rng), rows, rng),
            Self::ListOfStructs => list(Self::Struct.array(2 * rows, rng), rows, rng),
            Self::FixedSizeList => {
                let item = Arc::new(Field::new_list_field(DataType::Int64, true));
                Arc::new(FixedSizeListArray::new(item, 2, numbers(2 * rows, rng), nulls(rows, rng)))
            }
            Self::Map => map(rows, rng),
            Self::SparseUnion | Self::DenseUnion => union(rows, self == Self::DenseUnion, rng),
            Self::SmallDictionary => categories(rows, &DataType::Utf8, rng),
            Self::SmallDictionaryOfViews => categories(rows, &DataType::Utf8View, rng),
            Self::DictionaryInStruct => {
                masked(&in_struct(Self::SmallDictionary.array(rows, rng), rng))
            }
            Self::RunEnd => {
                let ends = (1..=rows).filter(|end| *end == rows || rng.random_bool(0.3));
                let ends = Int32Array::from_iter_values(ends.map(|end| end as i32));
                Arc::new(RunArray::try_new(&ends, &texts(ends.len(), rng)).unwrap())
            }
            Self::RunEndInStruct => masked(&in_struct(Self::RunEnd.array(rows, rng), rng)),
        }
    }
}

/// Stock reads the number beneath a NULL struct, so only DuckDB can judge one that has any.
fn masked(structs: &ArrayRef) -> ArrayRef {
    let (fields, mut columns, nulls) = structs.as_struct().clone().into_parts();
    columns[0] = nullif(&columns[0], &is_null(structs).unwrap()).unwrap();
    Arc::new(StructArray::new(fields, columns, nulls))
}

fn nulls(rows: usize, rng: &mut StdRng) -> Option<NullBuffer> {
    Some((0..rows).map(|_| rng.random_bool(0.9)).collect())
}

fn numbers(rows: usize, rng: &mut StdRng) -> ArrayRef {
    Arc::new(Int64Array::new(
        (0..rows).map(|_| rng.random_range(0..50)).collect(),
        nulls(rows, rng),
    ))
}

/// Some are too long for a view to hold inline.
fn label(number: usize) -> String {
    "label ".repeat(number % 4) + &number.to_string()
}

fn texts(rows: usize, rng: &mut StdRng) -> ArrayRef {
    let text = |_| rng.random_bool(0.9).then(|| label(rng.random_range(0..CATEGORIES)));
    Arc::new((0..rows).map(text).collect::<StringArray>())
}

fn categories(rows: usize, value_type: &DataType, rng: &mut StdRng) -> ArrayRef {
    let values = cast(&StringArray::from_iter_values((0..CATEGORIES).map(label)), value_type);
    let codes = (0..rows).map(|_| rng.random_range(0..CATEGORIES as i8)).collect();
    Arc::new(DictionaryArray::new(Int8Array::new(codes, nulls(rows, rng)), values.unwrap()))
}

/// With the fields `n` and `inner`.
fn in_struct(inner: ArrayRef, rng: &mut StdRng) -> ArrayRef {
    let rows = inner.len();
    let fields = [
        Field::new("n", DataType::Int64, true),
        Field::new("inner", inner.data_type().clone(), true),
    ];
    let children = vec![numbers(rows, rng), inner];
    Arc::new(StructArray::new(fields.to_vec().into(), children, nulls(rows, rng)))
}

fn list(items: ArrayRef, rows: usize, rng: &mut StdRng) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let lengths = (0..rows).map(|_| rng.random_range(0..=2)).collect_vec();
    let nulls = lengths.iter().map(|length| *length > 0 || rng.random()).collect();
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), items, Some(nulls)))
}

fn map(rows: usize, rng: &mut StdRng) -> ArrayRef {
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
    for _ in 0..rows {
        let entries = rng.random_range(0..3);
        for key in &["n", "other"][..entries] {
            map.keys().append_value(key);
            map.values().append_value(rng.random_range(0..50));
        }
        map.append(entries > 0 || rng.random()).unwrap();
    }
    Arc::new(map.finish())
}

fn union(rows: usize, is_dense: bool, rng: &mut StdRng) -> ArrayRef {
    let fields = [Field::new("n", DataType::Int64, true), Field::new("text", DataType::Utf8, true)];
    let fields = UnionFields::try_new([0, 1], fields).unwrap();
    let type_ids = (0..rows).map(|_| rng.random_range(0..2)).collect();
    let offsets = is_dense.then(|| (0..rows as i32).collect());
    let children = vec![numbers(rows, rng), texts(rows, rng)];
    Arc::new(UnionArray::try_new(fields, type_ids, offsets, children).unwrap())
}
