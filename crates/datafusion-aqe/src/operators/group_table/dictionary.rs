//! For keys with a few values each. Within a batch each value gets a small code, the codes together
//! index an array, and only one row of each cell is looked up in the hash table.

use datafusion::arrow::array::downcast_integer_array;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::Date32Type;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use crate::common::*;

const SLOT_BITS: u32 = 9;
const SLOTS: usize = 1 << SLOT_BITS;
const MOST_CODES: usize = SLOTS / 4;
const MOST_CELLS: usize = 4096;

/// A value's bits. Equal words in one batch are equal values, though equal values may differ in them.
type Word = u128;
/// No view or integer has it.
const NULL: Word = Word::MAX;

pub(crate) fn has_cheap_codes(key: &DataType) -> bool {
    use DataType::*;
    key.is_integer() || matches!(key, Date32 | Boolean | Utf8View | BinaryView | Dictionary(..))
}

/// Fills `groups` with each row's group in `table`.
pub(super) fn intern(
    table: &mut dyn GroupValues,
    keys: &[ArrayRef],
    groups: &mut Vec<usize>,
) -> Result<()> {
    groups.clear();
    groups.resize(keys.first().map_or(0, |key| key.len()), 0);
    let add = |cells: usize, key: &ArrayRef| {
        Some(cells * add_codes(key, cells, groups)?).filter(|cells| *cells <= MOST_CELLS)
    };
    let Some(cells) = keys.iter().try_fold(1, add) else { return table.intern(keys, groups) };

    let mut row_of_cell = vec![None; cells];
    groups.iter().zip(0u64..).for_each(|(&cell, row)| row_of_cell[cell] = Some(row));
    let rows = UInt64Array::from_iter_values(row_of_cell.iter().flatten().copied());
    let mut found = Vec::new();
    table.intern(&take_arrays(keys, &rows, None)?, &mut found)?;
    let mut found = found.into_iter();
    let group_of_cell =
        row_of_cell.iter().map(|row| row.and_then(|_| found.next()).unwrap_or(0)).collect_vec();
    groups.iter_mut().for_each(|cell| *cell = group_of_cell[*cell]);
    Ok(())
}

/// Adds `stride` times each row's code to `cells`, and counts the codes. `None` if they are too many.
fn add_codes(key: &dyn Array, stride: usize, cells: &mut [usize]) -> Option<usize> {
    macro_rules! coded {
        ($words:expr) => {
            match key.nulls().filter(|nulls| nulls.null_count() > 0) {
                None => code($words, stride, cells),
                Some(nulls) => {
                    let words =
                        $words.zip(nulls).map(|(word, valid)| if valid { word } else { NULL });
                    code(words, stride, cells)
                }
            }
        };
    }
    downcast_integer_array! {
        key => coded!(key.values().iter().map(|&value| Word::from(i128::from(value) as u64))),
        DataType::Date32 => {
            coded!(key.as_primitive::<Date32Type>().values().iter().map(|&day| Word::from(day as u32)))
        }
        DataType::Boolean => coded!(key.as_boolean().values().iter().map(Word::from)),
        DataType::Utf8View => coded!(key.as_string_view().views().iter().copied()),
        DataType::BinaryView => coded!(key.as_binary_view().views().iter().copied()),
        DataType::Dictionary(..) => add_codes(key.as_any_dictionary().keys(), stride, cells),
        _ => None
    }
}

fn code(words: impl Iterator<Item = Word>, stride: usize, cells: &mut [usize]) -> Option<usize> {
    const UNUSED: Word = NULL - 1;
    let (mut seen, mut offsets, mut count) = ([UNUSED; SLOTS], [0; SLOTS], 0);
    for (word, cell) in words.zip(cells) {
        let folded = word as u64 ^ ((word >> 64) as u64).rotate_left(17);
        let mut slot = (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
        while seen[slot] != word {
            if seen[slot] != UNUSED {
                slot = (slot + 1) % SLOTS;
            } else if count == MOST_CODES {
                return None;
            } else {
                (seen[slot], offsets[slot]) = (word, count * stride);
                count += 1;
            }
        }
        *cell += offsets[slot];
    }
    Some(count)
}
