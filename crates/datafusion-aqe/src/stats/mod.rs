//! What is known or believed about rows: sizes, estimates, samples, key sets and sketches.

pub(crate) mod cardinality;
pub(crate) mod estimate;
pub(crate) mod keys;
mod overlap;
pub(crate) mod sharing_cost;
pub(crate) mod spread;
pub(crate) mod traffic;

use datafusion::arrow::array::RecordBatch;

/// Rows, and the bytes that they take in memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Size {
    pub rows: usize,
    pub bytes: usize,
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |a, b| a + b)
    }
}

/// A few of a plan's rows.
#[derive(Default)]
pub(crate) struct Sample {
    /// Its output at each of a few places in its source.
    pub places: Vec<Vec<RecordBatch>>,
    /// Rows of the source for each row that was read.
    pub scale: f64,
}

impl Sample {
    pub fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.places.iter().flatten()
    }

    pub fn rows(&self) -> usize {
        self.batches().map(RecordBatch::num_rows).sum()
    }

    /// Whether its plan kept all that was read, or rows at one place and none at another.
    pub fn looks_sorted(&self, source_rows: f64) -> bool {
        let is_empty = |place: &Vec<RecordBatch>| place.iter().all(|batch| batch.num_rows() == 0);
        self.rows_of_whole() > 0.99 * source_rows
            || self.rows() > 64 && self.places.iter().any(is_empty)
    }

    /// The rows that the plan would give from all of its source. Never none.
    pub fn rows_of_whole(&self) -> f64 {
        (self.rows() as f64).max(0.5) * self.scale
    }
}
