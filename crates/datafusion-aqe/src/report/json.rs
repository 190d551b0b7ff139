//! The report as versioned JSON.

use serde::{Deserialize, Serialize};

use super::QueryReport;
use crate::common::*;

/// Raised only when a field changes its meaning. Adding a field does not change it.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

fn invalid(error: serde_json::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error)).context("not a valid query report")
}

impl QueryReport {
    /// The report as a JSON object with a `version`. Needs the `json` feature.
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string_pretty(&Versioned { version: VERSION, content: self })
            .map_err(invalid)
    }

    /// Reads what [`Self::to_json`] wrote, in this release or an earlier one.
    pub fn from_json(json: &str) -> Result<Self> {
        let json = json.trim_start_matches('\u{feff}');
        let Versioned { version, content: serde::de::IgnoredAny } =
            serde_json::from_str(json).map_err(invalid)?;
        if version > VERSION {
            return exec_err!(
                "the report has version {version}, and this release reads up to {VERSION}"
            );
        }
        serde_json::from_str(json).map_err(invalid)
    }
}
