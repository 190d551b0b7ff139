//! What we believe about a plan's output.

use crate::common::*;

/// Taken for a source that says nothing of its size. Look-ahead corrects it.
const UNKNOWN_ROWS: f64 = 200_000.0;
/// Keeps products of row counts finite.
pub(crate) const MAX_ROWS: f64 = 1e30;

/// How far a row count can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Certainty {
    /// Some source gave no size at all.
    Unknown,
    /// Derived from the sources' sizes by rules of thumb.
    Guessed,
    /// From a sample, or from a source's own count.
    Informed,
    /// Counted in a finished stage.
    Measured,
}

#[derive(Debug, Clone)]
pub(crate) struct Estimate {
    pub rows: f64,
    /// Rows if no filter removed any.
    pub unfiltered_rows: f64,
    /// Rows that all operators still have to process to produce it.
    pub work: f64,
    pub certainty: Certainty,
    pub columns: Vec<ColumnEstimate>,
}

#[derive(Clone)]
pub(crate) struct ColumnEstimate {
    /// Values that the column can hold at its source.
    pub domain: f64,
    /// Those that remain after filters on this very column. It may exceed the row count.
    pub distinct: f64,
    /// Bounds of an integer or date column.
    pub range: Option<RangeInclusive<i64>>,
    /// Bounds of a text column.
    pub text_range: Option<RangeInclusive<Arc<str>>>,
    /// Bytes for each row.
    pub width: f64,
}

/// Bounds are users' data, so they stay out of debug output.
impl std::fmt::Debug for ColumnEstimate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} values of {} bytes", self.distinct, self.width)
    }
}

impl ColumnEstimate {
    /// The most values that it is likely to take if it is joined with `parent`, a column of a
    /// smaller table: the parent's, and as many again for each such span that the parent's misses.
    pub fn values_if_it_refers_to(&self, parent: &Self) -> f64 {
        parent.domain / self.share_covered_by(parent).max(f64::EPSILON)
    }

    pub fn new(data_type: &DataType, domain: f64) -> Self {
        let width = match data_type {
            DataType::Boolean | DataType::Null => 1,
            other => other.primitive_width().unwrap_or(32),
        };
        let domain = domain.max(1.0);
        Self { domain, distinct: domain, range: None, text_range: None, width: width as f64 }
    }

    /// The column that a mark join adds.
    pub fn mark() -> Self {
        Self::new(&DataType::Boolean, 2.0)
    }
}

impl Estimate {
    pub fn new(schema: &Schema, rows: f64, certainty: Certainty) -> Self {
        let columns = schema.fields().iter().map(|f| ColumnEstimate::new(f.data_type(), rows));
        Self { rows, unfiltered_rows: rows, work: rows, certainty, columns: columns.collect() }
    }

    pub fn unknown(schema: &Schema) -> Self {
        Self::new(schema, UNKNOWN_ROWS, Certainty::Unknown)
    }

    pub fn row_width(&self) -> f64 {
        self.columns.iter().map(|column| column.width).sum::<f64>().max(1.0)
    }

    pub fn bytes(&self) -> f64 {
        self.rows * self.row_width()
    }

    pub fn size(&self) -> super::Size {
        super::Size { rows: self.rows as usize, bytes: self.bytes().round() as usize }
    }

    /// The share of rows that filters leave.
    pub fn kept_share(&self) -> f64 {
        (self.rows / self.unfiltered_rows.max(1.0)).min(1.0)
    }

    pub fn is_measured(&self) -> bool {
        self.certainty == Certainty::Measured
    }

    /// Corrects the columns' widths from `rows` real rows that took `bytes`.
    pub fn calibrate_width(&mut self, rows: usize, bytes: usize) {
        if rows > 0 && bytes > 0 {
            let scale = bytes as f64 / rows as f64 / self.row_width();
            self.columns.iter_mut().for_each(|column| column.width *= scale);
        }
    }

    /// This estimate, now that the output is stored and counted.
    pub fn measured(mut self, rows: usize, bytes: usize) -> Self {
        self.calibrate_width(rows, bytes);
        self.rows = rows as f64;
        self.unfiltered_rows = self.unfiltered_rows.max(self.rows);
        self.work = self.rows;
        self.certainty = Certainty::Measured;
        self
    }

    /// This estimate, now that `rows` rows have come and more are coming.
    pub fn outgrown(mut self, rows: usize, bytes: usize) -> Self {
        self.calibrate_width(rows, bytes);
        self.rows = self.rows.max(2.0 * rows as f64);
        self.unfiltered_rows = self.unfiltered_rows.max(self.rows);
        self.work = self.work.max(self.rows);
        self
    }
}
