//! The library's imports run down the list of modules in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::Regex;

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The code of each file, without its comments, and the top module that it belongs to.
fn library() -> Vec<(String, PathBuf, String)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/datafusion-aqe/src");
    let files = files_in(&source)
        .into_iter()
        .filter(|file| !["lib.rs", "before_and_after.rs"].iter().any(|it| file.ends_with(it)));
    let files = files.filter(|file| file.extension().is_some_and(|it| it == "rs"));
    let read = |file: PathBuf| {
        let name = file.strip_prefix(&source).unwrap().to_owned();
        let module = name.with_extension("").iter().next().unwrap().to_string_lossy().into_owned();
        let text = fs::read_to_string(file).unwrap();
        (module, name, text.lines().filter(|line| !line.trim_start().starts_with("//")).join("\n"))
    };
    files.map(read).collect()
}

#[test]
fn no_module_imports_one_that_is_listed_above_it() {
    let manual = include_str!("../../docs/architecture.md");
    let table = manual.split("| module | job |").nth(1).unwrap().split("\n\n").next().unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)` \|").unwrap();
    let order = row.captures_iter(table).map(|row| row[1].to_owned()).collect_vec();
    let rank = |module: &str| order.iter().position(|listed| listed == module);
    let import = Regex::new(r"\bcrate::(\w*)").unwrap();
    for (module, file, code) in library() {
        let own = rank(&module).unwrap_or_else(|| panic!("{module} is not listed"));
        let code = code.replace("crate::compat::debug_text", "");
        for imported in import.captures_iter(&code) {
            let is_below = rank(&imported[1]).is_some_and(|rank| rank >= own);
            assert!(is_below, "{} imports {}", file.display(), &imported[0]);
        }
    }
}

#[test]
fn only_the_backend_asks_for_the_mode() {
    let mode_check = Regex::new(r"\bmode == |options\.cluster\b").unwrap();
    for (module, file, code) in
        library().into_iter().filter(|(_, file, _)| !file.ends_with("made_up.rs"))
    {
        let may_ask = file == Path::new("backend/mod.rs") || module == "cluster";
        assert!(may_ask || !mode_check.is_match(&code), "{}", file.display());
    }
}
