//! Writes the columns `day`, `id`, `j` and `v` of a query, and reads them back.

use std::fmt;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use datafusion::arrow::compute::SortOptions;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::prelude::{DataFrame, SessionContext};
use itertools::Itertools;

use super::referees::without_order_checks;
use crate::answer::Answer;
use crate::harness::{run, stock};
use crate::order_check::OrderCheck;

pub const COLUMNS: [&str; 4] = ["day", "id", "j", "v"];

/// NULL sorts as the largest value, as it does in SQL by default.
#[derive(Clone, Copy)]
pub struct SortKey {
    pub column: &'static str,
    pub descending: bool,
}

impl fmt::Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.column, if self.descending { " DESC" } else { "" })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    CopyToFile,
    CopyToFolder,
    /// A folder for each value of `v`.
    CopyToPartitions,
    InsertIntoFiles,
    InsertIntoMemory,
}

#[derive(Clone)]
pub struct Write {
    pub target: Target,
    /// What each file must be sorted by: the table's declared order, or a `COPY`'s `ORDER BY`.
    pub file_order: Vec<SortKey>,
}

impl Write {
    /// Declares the table `written`, over the files that the statement writes.
    pub fn table(&self, folder: &Path) -> String {
        let columns = COLUMNS.iter().map(|column| format!("{column} BIGINT")).join(", ");
        let layout = match self.target {
            Target::InsertIntoMemory => return format!("CREATE TABLE written ({columns})"),
            Target::CopyToPartitions => "PARTITIONED BY (v)".to_owned(),
            Target::InsertIntoFiles if !self.file_order.is_empty() => {
                format!("WITH ORDER ({})", self.file_order.iter().join(", "))
            }
            _ => String::new(),
        };
        let folder = folder.display();
        format!(
            "CREATE EXTERNAL TABLE written ({columns}) STORED AS PARQUET {layout} LOCATION '{folder}/'"
        )
    }

    pub fn statement(&self, query: &str, folder: &Path) -> String {
        let copy = format!("COPY ({query}) TO '{}/", folder.display());
        match self.target {
            Target::CopyToFile => format!("{copy}all.parquet'"),
            Target::CopyToFolder => format!("{copy}' STORED AS PARQUET"),
            Target::CopyToPartitions => format!("{copy}' STORED AS PARQUET PARTITIONED BY (v)"),
            Target::InsertIntoFiles | Target::InsertIntoMemory => {
                format!("INSERT INTO written {query}")
            }
        }
    }

    fn is_insert(&self) -> bool {
        matches!(self.target, Target::InsertIntoFiles | Target::InsertIntoMemory)
    }

    /// The statement, ready to write into an empty table.
    pub async fn start(
        &self,
        ctx: &SessionContext,
        query: &str,
        folder: &Path,
    ) -> Result<DataFrame> {
        ctx.deregister_table("written")?;
        if self.is_insert() {
            ctx.sql(&self.table(folder)).await?;
        }
        Ok(ctx.sql(&self.statement(query, folder)).await?)
    }

    /// Checks the order of each file, and gives all rows, sorted.
    pub async fn read_back(&self, ctx: &SessionContext, folder: &Path) -> Result<Answer> {
        self.check_files(folder)?;
        let reader = stock(&without_order_checks(ctx));
        if !self.is_insert() {
            reader.sql(&self.table(folder)).await?;
        }
        let columns = COLUMNS.join(", ");
        Ok(run(&reader, &format!("SELECT {columns} FROM written ORDER BY {columns}")).await?.answer)
    }

    fn check_files(&self, folder: &Path) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() { self.check_files(&path)? } else { self.check_file(&path)? }
        }
        Ok(())
    }

    fn check_file(&self, path: &Path) -> Result<()> {
        let file = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
        let schema = file.schema();
        let key = |column: &str, descending, nulls_first| -> Result<_> {
            Ok(PhysicalSortExpr::new(col(column, schema)?, SortOptions { descending, nulls_first }))
        };
        let promised: Vec<_> = self
            .file_order
            .iter()
            .map(|k| key(k.column, k.descending, k.descending))
            .try_collect()?;
        // Readers trust the order in the footer as they do the table's.
        let footer = file.metadata().row_groups().first().and_then(|group| group.sorting_columns());
        let footer =
            footer.filter(|_| self.target != Target::CopyToPartitions).into_iter().flatten();
        let in_footer: Vec<_> = footer
            .map(|k| key(COLUMNS[k.column_idx as usize], k.descending, k.nulls_first))
            .try_collect()?;
        let orders = [promised, in_footer].into_iter().filter_map(LexOrdering::new);
        let mut checks = orders.map(OrderCheck::new).collect_vec();
        for batch in file.build()? {
            let batch = batch?;
            checks.iter_mut().try_for_each(|check| check.accept(&batch, "a written file"))?;
        }
        Ok(())
    }
}
