//! Finds an integer key's group by its place in an array, whose pages are made as they are needed.

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::common::cast::as_int64_array;
use datafusion::common::resources_err;

use super::table::Table;
use crate::common::*;

pub(super) const PAGE_BITS: u8 = 10;
const PAGE: usize = 1 << PAGE_BITS;

/// One more than a group's number, or 0 for none.
type Slot = u32;

pub(crate) fn can_index_array(key: &DataType) -> bool {
    use DataType::*;
    matches!(key, Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Date32)
}

struct Place {
    page: usize,
    slot: usize,
}

pub(super) struct ArrayTable {
    first: i64,
    pages: Vec<Option<Box<[Slot; PAGE]>>>,
    pages_made: usize,
    /// Keys outside the range, since statistics may be wrong.
    strays: HashMap<i64, Slot>,
    null: Slot,
    keys: Vec<i64>,
    key_type: DataType,
}

impl ArrayTable {
    pub fn new(range: &RangeInclusive<i64>, key_type: &DataType) -> Self {
        let first = range.start() >> PAGE_BITS << PAGE_BITS;
        Self {
            first,
            pages: vec![None; (range.end().abs_diff(first) >> PAGE_BITS) as usize + 1],
            pages_made: 0,
            strays: HashMap::new(),
            null: 0,
            keys: Vec::new(),
            key_type: key_type.clone(),
        }
    }

    fn place_of(&self, key: i64) -> Place {
        let place = key.wrapping_sub(self.first) as u64;
        let page = usize::try_from(place >> PAGE_BITS).unwrap_or(usize::MAX);
        Place { page, slot: place as usize % PAGE }
    }

    /// 0 unless the key is in the array.
    fn known_slot(&self, key: i64) -> Slot {
        let Place { page, slot } = self.place_of(key);
        self.pages.get(page).and_then(Option::as_ref).map_or(0, |page| page[slot])
    }

    #[inline]
    fn group_of(&mut self, key: Option<i64>) -> usize {
        let slot = match key {
            None => &mut self.null,
            Some(key) => {
                let Place { page, slot } = self.place_of(key);
                match self.pages.get_mut(page) {
                    Some(page) => &mut page.get_or_insert_with(|| {
                        self.pages_made += 1;
                        Box::new([0; PAGE])
                    })[slot],
                    None => self.strays.entry(key).or_default(),
                }
            }
        };
        if *slot == 0 {
            self.keys.push(key.unwrap_or(0));
            *slot = self.keys.len() as Slot;
        }
        *slot as usize - 1
    }
}

impl Table for ArrayTable {
    fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let keys = cast(&keys[0], &DataType::Int64)?;
        let keys = as_int64_array(&keys)?;
        if self.keys.len() + keys.len() > Slot::MAX as usize {
            return resources_err!("one partition of an aggregate has over {} groups", Slot::MAX);
        }
        groups.clear();
        if keys.null_count() > 0 {
            groups.extend(keys.iter().map(|key| self.group_of(key)));
            return Ok(());
        }
        // Reads that wait for no write miss the cache side by side.
        groups.extend(keys.values().iter().map(|&key| self.known_slot(key) as usize));
        for (group, &key) in groups.iter_mut().zip(keys.values()) {
            *group = group.checked_sub(1).unwrap_or_else(|| self.group_of(Some(key)));
        }
        Ok(())
    }

    fn len(&self) -> usize {
        self.keys.len()
    }

    fn size(&self) -> usize {
        self.pages_made * size_of::<[Slot; PAGE]>()
            + (self.pages.len() + self.keys.capacity() + 2 * self.strays.capacity()) * 8
    }

    fn into_keys(self: Box<Self>) -> Result<Vec<ArrayRef>> {
        let nulls = self.null.checked_sub(1).map(|null| {
            NullBuffer::new(BooleanBuffer::collect_bool(self.keys.len(), |at| at != null as usize))
        });
        let keys: ArrayRef = Arc::new(Int64Array::try_new(self.keys.into(), nulls)?);
        Ok(vec![cast(&keys, &self.key_type)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nulls_and_keys_outside_the_range_have_groups_of_their_own() {
        let mut table = Box::new(ArrayTable::new(&(-5..=5), &DataType::Int64));
        let distinct = [Some(0), None, Some(i64::MIN), Some(-5), Some(i64::MAX), Some(5000)];
        let keys: ArrayRef = Arc::new(distinct.iter().chain(&distinct).collect::<Int64Array>());
        let mut groups = Vec::new();
        table.intern(std::slice::from_ref(&keys), &mut groups).unwrap();
        assert_eq!(groups, [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5]);
        assert_eq!(table.into_keys().unwrap(), [keys.slice(0, 6)]);
    }
}
