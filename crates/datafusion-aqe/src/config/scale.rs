//! Shrinks the built-in size thresholds, so that tests reach on small tables what users reach on
//! large ones.

#[derive(Debug, Clone, Copy)]
pub(crate) struct Scale {
    divisor: u32,
}

impl Scale {
    pub const FULL: Self = Self { divisor: 1 };

    /// A threshold in rows or bytes, at this scale.
    pub fn of(self, threshold: usize) -> usize {
        (threshold / self.divisor as usize).max(1)
    }
}

#[cfg(feature = "testing")]
impl super::AdaptiveOptions {
    /// Divides the built-in thresholds for sampling, pausing, scan splitting, broadcasting and
    /// resting filters. Needs the `testing` feature.
    #[doc(hidden)]
    #[must_use]
    pub fn with_thresholds_divided_by(self, divisor: u32) -> Self {
        Self { scale: Scale { divisor: divisor.max(1) }, ..self }
    }
}
