//! How each type of option is read from `SET` and written to `SHOW`.

use std::path::Path;

use url::Url;

use super::AdaptiveMode;
use crate::byte_size::ByteSize;

pub(super) trait OptionValue: Sized {
    /// Completes "it accepts ...".
    const ACCEPTS: &'static str;

    fn parse(text: &str) -> Option<Self>;

    fn show(&self) -> Option<String>;
}

macro_rules! option_value {
    ($type:ty, $accepts:literal, $valid:expr) => {
        impl OptionValue for $type {
            const ACCEPTS: &'static str = $accepts;

            fn parse(text: &str) -> Option<Self> {
                text.to_ascii_lowercase().parse().ok().filter($valid)
            }

            fn show(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    };
}

option_value!(AdaptiveMode, "'auto' or 'staged'", |_| true);
option_value!(ByteSize, "a size such as 67108864, '64MB' or '64 MiB'", |_| true);
option_value!(u64, "a whole number, 0 or more", |_| true);
option_value!(u16, "a whole number from 0 to 65535", |_| true);
option_value!(f64, "a number, 1 or more", |n: &f64| n.is_finite() && *n >= 1.0);

impl OptionValue for bool {
    const ACCEPTS: &'static str = "true or false, or on or off";

    fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "on" => Some(true),
            "false" | "off" => Some(false),
            _ => None,
        }
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl OptionValue for Option<Url> {
    const ACCEPTS: &'static str =
        "a URL such as 's3://bucket/prefix', a folder such as '/scratch' (with no '~'), or ''";

    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(None);
        }
        // A drive letter would pass for a scheme.
        if !Path::new(text).is_absolute() && text.contains(':') {
            return Url::parse(text).ok().filter(|url| !url.cannot_be_a_base()).map(Some);
        }
        // No shell has expanded it.
        let folder = std::path::absolute(text).ok().filter(|_| !text.starts_with('~'))?;
        // Parsing resolves `..`, which a store refuses.
        Url::parse(Url::from_directory_path(folder).ok()?.as_str()).ok().map(Some)
    }

    fn show(&self) -> Option<String> {
        self.as_ref().map(Url::to_string)
    }
}

impl OptionValue for Option<String> {
    const ACCEPTS: &'static str = "any text";

    fn parse(text: &str) -> Option<Self> {
        Some((!text.is_empty()).then(|| text.to_owned()))
    }

    fn show(&self) -> Option<String> {
        self.clone()
    }
}
