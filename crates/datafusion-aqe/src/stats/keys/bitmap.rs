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

    pub fn has_any(&self, range: RangeInclusive<i64>) -> bool {
        if *range.end() < self.min {
            return false;
        }
        let [first, last] =
            [*range.start(), *range.end()].map(|end| self.offset(end.max(self.min)));
        let words = self.words.iter().zip(0u64..).skip((first / 64) as usize);
        words.take_while(|(_, at)| *at <= last / 64).any(|(word, at)| {
            let from_first = if at == first / 64 { u64::MAX << (first % 64) } else { u64::MAX };
            let to_last = if at == last / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            word & from_first & to_last != 0
        })
    }
}

/// Which of up to 65,536 equal stretches of a wide range hold a key.
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Stretches {
    shift: u32,
    held: Bitmap,
}

impl Stretches {
    pub fn new(range: &RangeInclusive<i64>) -> Self {
        let shift =
            range.end().abs_diff(*range.start()).checked_ilog2().unwrap_or(0).saturating_sub(15);
        Self { shift, held: Bitmap::new(&(range.start() >> shift..=range.end() >> shift)) }
    }

    pub fn insert(&mut self, value: i64) {
        self.held.insert(value >> self.shift);
    }

    pub fn merge(&mut self, other: &Self) {
        self.held.words.iter_mut().zip(&other.held.words).for_each(|(own, other)| *own |= other);
    }

    pub fn has_any(&self, range: RangeInclusive<i64>) -> bool {
        self.held.has_any(range.start() >> self.shift..=range.end() >> self.shift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_found_to_hold_a_key_exactly_if_it_does() {
        let (keys, mut bitmap) = ([-70, -7, -6, 57, 58, 300], Bitmap::new(&(-70..=300)));
        keys.iter().for_each(|&key| bitmap.insert(key));
        for (start, length) in itertools::iproduct!(-90..320, [0, 1, 62, 200]) {
            let range = start..=start + length;
            assert_eq!(bitmap.has_any(range.clone()), keys.iter().any(|key| range.contains(key)));
        }
        let mut stretches = Stretches::new(&(i64::MIN..=i64::MAX));
        [i64::MIN, 5, i64::MAX].into_iter().for_each(|key| stretches.insert(key));
        assert!(stretches.has_any(5..=5) && stretches.has_any(i64::MAX..=i64::MAX));
        assert!(!stretches.has_any(1 << 50..=1 << 62));
    }
}
