//! The names of a query's tables, which a physical plan keeps only for files.

use super::leaves;
use crate::plan::prelude::*;

/// What stays the same in a leaf when DataFusion's rules rebuild it.
#[derive(Debug, PartialEq)]
enum Mark {
    /// The address of a memory table's first array. Tables often share a schema.
    Rows(usize),
    /// The address of a schema, which is held so that no other takes it.
    Schema(usize, SchemaRef),
}

impl Mark {
    fn of(leaf: &Plan) -> Self {
        let memory = as_memory_scan(leaf);
        let batches = memory.iter().flat_map(|it| it.partitions()).flatten();
        if let Some(first) =
            batches.filter_map(|it| it.columns().first()).map(|it| Arc::as_ptr(it).addr()).min()
        {
            return Self::Rows(first);
        }
        let of_files = as_file_scan(leaf).map(|scan| Arc::clone(scan.file_schema()));
        let schema =
            of_files.or(memory.map(|it| it.original_schema())).unwrap_or_else(|| leaf.schema());
        Self::Schema(Arc::as_ptr(&schema).addr(), schema)
    }
}

#[derive(Debug, Default)]
pub(crate) struct TableNames {
    names: Vec<(Mark, String)>,
    /// The scans that DataFusion itself has planned, of Parquet in the store that their URL names.
    listed: Vec<Plan>,
}

impl TableNames {
    pub fn add(&mut self, name: &str, scan: &Plan, is_listed: bool) {
        self.listed.extend(is_listed.then(|| Arc::clone(scan)));
        let leaves = leaves(scan);
        self.names.extend(leaves.map(|leaf| (Mark::of(leaf), name.to_owned())));
    }

    #[cfg(feature = "parquet")]
    pub fn is_listed(&self, leaf: &Plan) -> bool {
        // A rewrite may give a scan another schema, or wrap its readers, but does not do both.
        let readers = |leaf: &Plan| {
            let source = super::source::as_parquet(as_file_scan(leaf)?)?;
            Some(Arc::as_ptr(source.parquet_file_reader_factory()?).addr())
        };
        let own = (Mark::of(leaf), readers(leaf));
        self.listed
            .iter()
            .any(|it| Mark::of(it) == own.0 || own.1.is_some() && readers(it) == own.1)
    }

    pub fn of_leaf<'a>(&'a self, leaf: &'a Plan) -> Option<&'a str> {
        if let Some(scan) = leaf.downcast_ref::<TableScanExec>() {
            return Some(&scan.read.name);
        }
        let file = as_file_scan(leaf).and_then(|scan| scan.file_groups.first()?.iter().next());
        file.and_then(|file| Some(file.table_reference.as_ref()?.table())).or_else(|| {
            let own = Mark::of(leaf);
            self.names.iter().find(|(mark, _)| *mark == own).map(|(_, name)| name.as_str())
        })
    }

    /// A name for `plan` in decisions: its first table's, or else its first column's.
    pub fn label(&self, plan: &Plan) -> String {
        let mut leaves = leaves(plan);
        match (leaves.find_map(|leaf| self.of_leaf(leaf)), plan.schema().fields().first()) {
            (Some(table), _) => table.to_owned(),
            (None, Some(field)) => format!("[{}]", as_written(field.name())),
            (None, None) => "[]".to_owned(),
        }
    }
}

/// A column's name without the `#2` that tells it from another input's.
pub(crate) fn as_written(name: &str) -> &str {
    let is_number = |text: &str| text.parse::<usize>().is_ok();
    name.rsplit_once('#').filter(|(_, number)| is_number(number)).map_or(name, |(name, _)| name)
}

/// Such as `a, b, c and 2 more`.
pub(crate) fn listed(names: &[String]) -> String {
    const SHOWN: usize = 3;
    match names.len() {
        count if count <= SHOWN + 1 => names.join(", "),
        count => format!("{} and {} more", names.iter().take(SHOWN).join(", "), count - SHOWN),
    }
}
