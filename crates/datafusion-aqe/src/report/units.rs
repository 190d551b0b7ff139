//! Numbers as people read them.

use std::time::Duration;

use itertools::Itertools;

/// At most three digits before the point, where DataFusion's own would give `1875.0 KB`.
pub(super) fn size(bytes: u64) -> String {
    if bytes < 1000 {
        return format!("{bytes} B");
    }
    let mut number = bytes as f64 / 1024.0;
    for unit in ["KB", "MB", "GB"] {
        if number < 999.95 {
            return format!("{number:.1} {unit}");
        }
        number /= 1024.0;
    }
    format!("{number:.1} TB")
}

pub(super) fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds if seconds >= 0.01 || seconds == 0.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

pub(super) fn percentage(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Such as `1,234,567`.
pub(super) fn count(number: u64) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}
