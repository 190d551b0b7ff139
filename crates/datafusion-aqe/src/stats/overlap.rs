//! How much of one column's span of values another's covers. A key outside that span has no partner.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::estimate::ColumnEstimate;

/// Characters after the common prefix that are taken to tell texts apart.
const SIGNIFICANT_BYTES: usize = 10;

impl ColumnEstimate {
    /// The share of its span that lies within `keys`, or 1 if either is unknown.
    pub fn share_within(&self, keys: Option<&RangeInclusive<i64>>) -> f64 {
        let as_reals = |it: &RangeInclusive<i64>| *it.start() as f64..=*it.end() as f64 + 1.0;
        self.range
            .as_ref()
            .zip(keys)
            .map_or(1.0, |(own, keys)| share(as_reals(own), as_reals(keys)))
    }

    /// The same for another column's span, of text too.
    pub fn share_covered_by(&self, other: &Self) -> f64 {
        match self.text_range.as_ref().zip(other.text_range.as_ref()) {
            Some((own, other)) => share_of_text(own, other),
            None => self.share_within(other.range.as_ref()),
        }
    }
}

fn share(own: RangeInclusive<f64>, other: RangeInclusive<f64>) -> f64 {
    let common = own.end().min(*other.end()) - own.start().max(*other.start());
    let span = own.end() - own.start();
    if span > 0.0 { (common / span).clamp(0.0, 1.0) } else { 1.0 }
}

/// Reads each text as a fraction, whose digits are the bytes that occur in the four bounds.
fn share_of_text(own: &RangeInclusive<Arc<str>>, other: &RangeInclusive<Arc<str>>) -> f64 {
    let bounds = [own.start(), own.end(), other.start(), other.end()].map(|text| text.as_bytes());
    let is_common = |at: &usize| bounds.iter().all(|text| text.get(*at) == bounds[0].get(*at));
    let prefix = (0..bounds[0].len()).take_while(is_common).count();
    let digits = bounds.map(|text| &text[prefix..text.len().min(prefix + SIGNIFICANT_BYTES)]);
    let bytes = || digits.iter().copied().flatten().copied();
    let (least, greatest) = (bytes().min().unwrap_or(0), bytes().max().unwrap_or(0));
    let base = f64::from(greatest - least) + 1.0;
    let [from, to, other_from, other_to] = digits.map(|text| {
        text.iter().rev().fold(0.0, |lower, byte| (lower + f64::from(byte - least)) / base)
    });
    share(from..=to, other_from..=other_to)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::DataType;

    use super::*;

    #[test]
    fn the_covered_share_is_found_for_integers_and_for_text() {
        let unknown = || ColumnEstimate::new(&DataType::Int64, 1e6);
        let integers = |range| ColumnEstimate { range: Some(range), ..unknown() };
        assert_eq!(integers(0..=999).share_covered_by(&integers(-50..=99)), 0.1);
        assert_eq!(integers(0..=99).share_covered_by(&integers(i64::MIN..=i64::MAX)), 1.0);
        assert_eq!(integers(0..=99).share_covered_by(&integers(500..=600)), 0.0);
        assert_eq!(integers(0..=99).share_covered_by(&unknown()), 1.0);

        let texts = |from: &str, to: &str| ColumnEstimate {
            text_range: Some(from.into()..=to.into()),
            ..unknown()
        };
        let share = texts("id-00000", "id-19999").share_covered_by(&texts("id-00000", "id-00999"));
        assert!((0.045..0.055).contains(&share), "{share}");
        assert_eq!(texts("", "").share_covered_by(&texts("", "é")), 1.0);
    }
}
