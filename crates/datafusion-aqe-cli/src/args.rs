//! The command line: `datafusion-cli`'s flags, and `--report`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use datafusion_aqe::ByteSize;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreMode;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;

#[derive(Debug, Parser)]
#[command(version, about)]
pub struct Args {
    /// Folder that relative paths start from
    #[arg(short = 'p', long)]
    pub data_path: Option<PathBuf>,
    /// Rows in a batch
    #[arg(short, long)]
    pub batch_size: Option<NonZeroUsize>,
    /// Run these commands, then exit
    #[arg(short, long, num_args = 0.., value_parser = NonEmptyStringValueParser::new())]
    pub command: Vec<String>,
    /// Size of the memory pool, such as 10g. The default is no limit
    #[arg(short, long)]
    pub memory_limit: Option<ByteSize>,
    /// Run the commands in these files, then exit
    #[arg(short, long, num_args = 0.., value_parser = absolute_path)]
    pub file: Vec<PathBuf>,
    /// Run these files on startup, instead of ~/.datafusionrc
    #[arg(short, long, num_args = 0.., value_parser = absolute_path, conflicts_with = "file")]
    pub rc: Option<Vec<PathBuf>>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    pub format: PrintFormat,
    /// Print nothing but results
    #[arg(short, long)]
    pub quiet: bool,
    /// Kind of memory pool: greedy or fair
    #[arg(long, default_value_t = PoolType::Greedy)]
    pub mem_pool_type: PoolType,
    /// Largest memory consumers to name when the pool is exhausted. 0 turns tracking off
    #[arg(long, default_value_t = 3)]
    pub top_memory_consumers: usize,
    /// Most rows to print in a table: a number, or inf
    #[arg(long, default_value = "40")]
    pub maxrows: MaxRows,
    /// Highlight syntax
    #[arg(long)]
    pub color: bool,
    /// Disk space for spilling, such as 10g. The default is 100g
    #[arg(short, long)]
    pub disk_limit: Option<ByteSize>,
    /// Profile object store requests: disabled, summary or trace
    #[arg(long, default_value_t = InstrumentedObjectStoreMode::Disabled)]
    pub object_store_profiling: InstrumentedObjectStoreMode,
    /// Write each query's report into this folder, as HTML and JSON
    #[arg(long, value_name = "DIR", value_parser = absolute_path)]
    pub report: Option<PathBuf>,
}

/// These paths mean what they did where they were typed, whatever `--data-path` says.
fn absolute_path(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

impl Args {
    pub fn is_interactive(&self) -> bool {
        self.command.is_empty() && self.file.is_empty()
    }

    /// The files to run before any command.
    pub fn scripts(&self) -> Vec<PathBuf> {
        if !self.is_interactive() {
            return self.file.clone();
        }
        let home_rc =
            std::env::home_dir().map(|home| home.join(".datafusionrc")).filter(|rc| rc.exists());
        self.rc.clone().unwrap_or_else(|| home_rc.into_iter().collect())
    }
}
