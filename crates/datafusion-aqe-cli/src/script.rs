//! A file of commands.

use std::path::Path;

use datafusion::common::Result;

pub struct Script {
    /// As in `datafusion-cli`, a line that ends in a semicolon ends a command.
    pub commands: Vec<String>,
    /// What follows the last such line.
    pub rest: String,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(crate::cannot("read", path))?;
        let lines = text.trim_start_matches('\u{feff}').lines();
        let (mut commands, mut rest) = (Vec::new(), String::new());
        for line in lines.filter(|line| !line.starts_with("#!") && !line.starts_with("--")) {
            rest += line.trim_end();
            if rest.ends_with(';') {
                commands.push(std::mem::take(&mut rest));
            } else {
                rest.push('\n');
            }
        }
        Ok(Self { commands, rest })
    }
}
