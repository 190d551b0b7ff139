//! An exact set of integers from a narrow range.

use std::ops::RangeInclusive;

#[derive(Debug)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Bitmap {
    min: i64,
    pub words: Vec<u64>,
}

impl Bitmap {
    pub fn bytes_for(range: &RangeInclusive<i64>) -> u64 {
        (range.end().abs_diff(*range.start()) / 64 + 1) * 8
    }

    pub fn new(range: &RangeInclusive<i64>) -> Self {
        Self { min: *range.start(), words: vec![0; Self::bytes_for(range) as usize / 8] }
    }

    /// A value under the minimum wraps to an offset past the end.
    fn offset(&self, value: i64) -> u64 {
        value.wrapping_sub(self.min) as u64
    }

    pub fn insert(&mut self, value: i64) {
        let offset = self.offset(value);
        if let Some(word) = self.words.get_mut((offset / 64) as usize) {
            *word |= 1 << (offset % 64);
        }
    }

    #[inline]
    pub fn contains(&self, value: i64) -> bool {
        let offset = self.offset(value);
        self.words.get((offset / 64) as usize).is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }

    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Members in `range`, and perhaps a few beside it.
    pub fn len_near(&self, range: &RangeInclusive<i64>) -> usize {
        if *range.end() < self.min {
            return 0;
        }
        let word_of = |value: i64| (self.offset(value.max(self.min)) / 64) as usize;
        let words = self.words.iter().take(word_of(*range.end()) + 1).skip(word_of(*range.start()));
        words.map(|word| word.count_ones() as usize).sum()
    }
}
