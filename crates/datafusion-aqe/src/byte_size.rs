//! Byte counts as people type and read them.

use std::fmt;
use std::str::FromStr;

use datafusion::common::{DataFusionError, config_datafusion_err, human_readable_size};

/// A number of bytes. Parses `67108864`, `64MB`, `64m`, `64 MiB` and `1.5g`; units are powers of 1024.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(usize);

const UNITS: [char; 4] = ['K', 'M', 'G', 'T'];

impl ByteSize {
    /// So many bytes.
    pub const fn new(bytes: usize) -> Self {
        Self(bytes)
    }

    /// So many times 1,048,576 bytes.
    pub const fn mib(count: usize) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        self.0
    }

    /// The size rounded for reading, such as `1.5 MB`. [`fmt::Display`] is exact.
    pub fn rounded(self) -> String {
        human_readable_size(self.0)
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = text.strip_prefix(number)?;
        let shift = match unit {
            "" | "B" => 0,
            _ => {
                let is_unit = |u| matches!(unit.strip_prefix(u), Some("" | "B" | "IB"));
                10 * (UNITS.into_iter().position(is_unit)? + 1)
            }
        };
        let number = number.trim_end();
        if let Ok(whole) = number.parse::<u64>() {
            return usize::try_from(whole.checked_mul(1 << shift)?).ok().map(Self);
        }
        let bytes = number.parse::<f64>().ok()? * (1u64 << shift) as f64;
        (shift > 0 && (0.0..usize::MAX as f64).contains(&bytes)).then_some(Self(bytes as usize))
    }
}

impl FromStr for ByteSize {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or_else(|| {
            config_datafusion_err!("'{text}' is not a size such as 67108864, 64MB or 64 MiB")
        })
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.trailing_zeros() as usize / 10).min(UNITS.len());
        match power.checked_sub(1) {
            Some(unit) if self.0 > 0 => write!(f, "{}{}B", self.0 >> (10 * power), UNITS[unit]),
            _ => write!(f, "{}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_the_same_size() {
        for text in ["67108864", "64MB", "64m", "64 MiB", " 64 mb ", "0.0625G", "65536k"] {
            assert_eq!(text.parse::<ByteSize>().unwrap(), ByteSize::mib(64), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "MB", "-1", "-1MB", "1.5", "64XB", "nan", "1e30G", "99999999999T", "6é"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_printed_size_parses_back() {
        for bytes in [0, 1, 1024, 1025, 64 << 20, 3 << 40, 1 << 60, usize::MAX] {
            let size = ByteSize::new(bytes);
            assert_eq!(size.to_string().parse::<ByteSize>().unwrap(), size);
        }
    }
}
