//! A Bloom filter that keeps all of a key's bits in one word, so that a test is one memory access.

/// With four bits set for each key, about one stranger in 200 passes.
const BITS_PER_KEY: usize = 16;

#[derive(Debug)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Bloom {
    pub words: Vec<u64>,
}

impl Bloom {
    pub fn bytes_for(keys: usize) -> usize {
        (keys * BITS_PER_KEY / 8).next_power_of_two().max(1024)
    }

    pub fn new(keys: usize) -> Self {
        Self { words: vec![0; Self::bytes_for(keys) / 8] }
    }

    fn word_of(&self, hash: u64) -> usize {
        (hash >> 24) as usize & (self.words.len() - 1)
    }

    fn bits_of(hash: u64) -> u64 {
        1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63) | 1 << (hash >> 18 & 63)
    }

    pub fn insert(&mut self, hash: u64) {
        let word = self.word_of(hash);
        self.words[word] |= Self::bits_of(hash);
    }

    #[inline]
    pub fn contains(&self, hash: u64) -> bool {
        let bits = Self::bits_of(hash);
        self.words[self.word_of(hash)] & bits == bits
    }

    /// Distinct keys, from the share of bits that are set.
    pub fn estimated_len(&self) -> usize {
        let bits = (self.words.len() * 64) as f64;
        let set: f64 = self.words.iter().map(|word| f64::from(word.count_ones())).sum();
        (-bits / 4.0 * (1.0 - set / bits).ln()).ceil() as usize
    }
}
