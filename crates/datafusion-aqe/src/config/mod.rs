//! The `aqe.*` options.

mod scale;
mod value;

use std::any::Any;
use std::collections::BTreeSet;
use std::str::FromStr;

use datafusion::common::{config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ExtensionOptions};

pub(crate) use scale::Scale;
use value::OptionValue;

use crate::byte_size::ByteSize;
use crate::common::*;
use crate::report::QueryListener;

/// How much of a query is held back to be measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum AdaptiveMode {
    /// Hold and measure the smaller inputs, and keep the largest input streaming.
    Auto,
    /// Also finish and measure every shuffle, as Spark does.
    Staged,
}

impl FromStr for AdaptiveMode {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "staged" => Ok(Self::Staged),
            _ => config_err!("'{text}' is not a mode: use 'auto' or 'staged'"),
        }
    }
}

impl fmt::Display for AdaptiveMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Staged => "staged",
        })
    }
}

/// Declares each option once. DataFusion's `extensions_options!` leaves the prefix off its
/// entries, which breaks `SHOW`, and cannot say what an option accepts.
macro_rules! options {
    ($(#[doc = $doc:literal] $name:ident: $type:ty = $default:expr,)*) => {
        /// The `aqe.*` options. Change them with `SET`, or pass them to
        /// `SessionConfig::with_option_extension` before installing the extension.
        #[derive(Debug, Clone)]
        #[non_exhaustive]
        pub struct AdaptiveOptions {
            $(#[doc = $doc] pub $name: $type,)*
            pinned: BTreeSet<String>,
            /// Those that have been set by name, even to their defaults.
            stated: BTreeSet<String>,
            listener: Option<Arc<dyn QueryListener>>,
            /// When an `EXPLAIN ADAPTIVE` came in, whose query is then watched as if for a listener.
            pub(crate) explained_since: Option<Instant>,
            pub(crate) scale: Scale,
            /// Hashes of the columns that the session's last watched queries have read.
            pub(crate) recent_reads: Arc<parking_lot::Mutex<std::collections::VecDeque<Vec<u64>>>>,
            /// The connection to a cluster, whose type only the backend knows.
            pub(crate) cluster: Option<Arc<dyn Any + Send + Sync>>,
        }

        impl Default for AdaptiveOptions {
            fn default() -> Self {
                Self {
                    $($name: $default,)*
                    pinned: BTreeSet::new(),
                    stated: BTreeSet::new(),
                    listener: None,
                    explained_since: None,
                    scale: Scale::FULL,
                    recent_reads: Arc::default(),
                    cluster: None,
                }
            }
        }

        impl AdaptiveOptions {
            fn assign(&mut self, name: &str, text: &str) -> Result<()> {
                // DataFusion refuses `RESET` for any extension's option. Any text is a valid id.
                let is_reset = text.trim().eq_ignore_ascii_case("default") && name != "query_id";
                match name {
                    $(stringify!($name) if is_reset => self.$name = $default,)*
                    $(stringify!($name) => self.$name = parse(name, text)?,)*
                    _ => {
                        let known = [$(stringify!($name)),*].join(", ");
                        return config_err!("aqe.{name} is not an option. The options are: {known}");
                    }
                }
                if is_reset { self.stated.remove(name) } else { self.stated.insert(name.to_owned()) };
                Ok(())
            }

            fn list(&self) -> Vec<ConfigEntry> {
                vec![$(ConfigEntry {
                    key: concat!("aqe.", stringify!($name)).to_owned(),
                    value: self.$name.show(),
                    description: $doc.trim_ascii(),
                }),*]
            }
        }
    };
}

options! {
    /// Whether to adapt. `false` gives DataFusion's own plan.
    enabled: bool = true,
    /// Most memory that one query takes from the pool, adapted or not. `0` leaves that to the pool.
    query_memory_limit: ByteSize = ByteSize::new(0),
    /// The size that written files aim for. `0` leaves their number and size to DataFusion.
    target_file_size: ByteSize = ByteSize::mib(128),
    /// Memory for decoded Parquet columns, which the sessions of a runtime share. `0` keeps none.
    column_cache_size: ByteSize = ByteSize::new(0),
    /// Whether the queries of a bounded pool wait until their least working set fits.
    enable_admission: bool = true,
    /// Whether a scan of remote Parquet fetches several row groups at once, and no byte twice.
    enable_read_ahead: bool = true,
    /// `auto` measures the smaller inputs and streams the largest; `staged` also measures every shuffle.
    mode: AdaptiveMode = AdaptiveMode::Auto,
    /// Most bytes that one query buffers on a guess. In a bounded pool the default is its share of the pool, which a value that you set can only lower. `0` buffers none.
    lookahead_budget: ByteSize = ByteSize::mib(512),
    /// In `auto`, a plan whose sources are known to hold no more rows than this runs as stock. `0` adapts any that has rows.
    small_plan_rows: u64 = 16_384,
    /// Cores that costs assume. `0` takes the runtime's worker threads.
    parallelism: u16 = 0,
    /// Whether to measure join keys. `false` restricts statistics to rows and bytes.
    enable_key_statistics: bool = true,
    /// Whether to merge small partitions.
    enable_coalesce: bool = true,
    /// The size that merged and split partitions aim for. `0` makes them as small as it can.
    advisory_partition_size: ByteSize = ByteSize::mib(64),
    /// Partitions are merged until they are at least this large. `0` sets no least size.
    min_partition_size: ByteSize = ByteSize::mib(1),
    /// Whether to keep a partition for each core even if that makes them smaller than advised.
    parallelism_first: bool = true,
    /// Partitions that a stored shuffle is written in. `0` chooses by its size in `auto`, and takes `target_partitions` in `staged`.
    initial_partitions: u16 = 0,
    /// Largest side to broadcast, within its share of a bounded pool. `0` broadcasts only a join that cannot be partitioned, such as `NOT IN`.
    broadcast_threshold: ByteSize = ByteSize::mib(256),
    /// Whether to split the skewed partitions of a join or window.
    enable_skew_split: bool = true,
    /// A skewed partition has more than this many times the median load of the others.
    skew_factor: f64 = 3.0,
    /// A skewed partition also reads and produces more than this. `0` judges by the factor alone.
    skew_threshold: ByteSize = ByteSize::mib(64),
    /// Whether a Parquet scan with few row groups is divided by rows.
    enable_scan_split: bool = true,
    /// Whether a Parquet scan tests a selective filter before it decodes its other columns.
    enable_row_filters: bool = true,
    /// Whether a scan skips the files, row groups and pages that hold none of a runtime filter's keys.
    enable_key_pruning: bool = true,
    /// Whether the values of scalar subqueries skip folders, files and row groups as constants do.
    enable_subquery_pruning: bool = true,
    /// Whether a top-k of wide Parquet rows finds its winners before it decodes their other columns.
    enable_late_fetch: bool = true,
    /// Whether costly text tests run once for each dictionary entry, and small decimals are computed in 64 bits.
    enable_narrow_data: bool = true,
    /// Whether to choose the order of joins from measured sizes.
    enable_join_reordering: bool = true,
    /// Whether the keys of a finished input filter the other inputs.
    enable_runtime_filters: bool = true,
    /// Whether equal subplans run once.
    enable_stage_reuse: bool = true,
    /// Whether a join on a range searches a sorted index, and does not test every pair.
    enable_range_join: bool = true,
    /// Whether a join on an OR of equalities or ranges searches an index for each branch.
    enable_or_join: bool = true,
    /// Whether a join stops at a row's nearest partner under a `min` or `max`, and EXISTS at its first.
    enable_first_match: bool = true,
    /// Whether the side that EXISTS or IN tests is shrunk to one row for each key.
    enable_distinct_keys: bool = true,
    /// Whether ROLLUP, CUBE and grouping sets aggregate their finest grouping first.
    enable_finest_first: bool = true,
    /// Whether distinct aggregates with large or many sets become groups that can spill.
    enable_distinct_split: bool = true,
    /// Whether an aggregate moves below a join whose input it shrinks.
    enable_early_aggregate: bool = true,
    /// Whether measured keys choose an array, a dictionary or runs in place of a hash table.
    enable_group_tables: bool = true,
    /// Whether a filter on a rank, or DISTINCT ON, drops the other rows before they are sorted.
    enable_top_n: bool = true,
    /// Whether an aggregate over whole window partitions becomes an aggregate joined back.
    enable_window_join: bool = true,
    /// Whether window functions are computed a batch at a time.
    enable_batch_windows: bool = true,
    /// Whether a sort, or a top-k with a large limit, sorts all keys at once and spills in runs.
    enable_fast_sort: bool = true,
    /// Whether ordered lists, and medians and sets that may not fit, are computed from sorted rows.
    enable_sorted_aggregate: bool = true,
    /// Whether many conditional aggregates are computed from totals by the columns that they test.
    enable_pivot: bool = true,
    /// Whether EXCEPT and INTERSECT remove their duplicates after their join.
    enable_late_distinct: bool = true,
    /// Whether a join on several keys may find its pairs by one that is unique.
    enable_unique_key: bool = true,
    /// Whether DataFusion's own plan runs if the adaptive one fails before its first row.
    enable_fall_back: bool = true,
    /// Most stage output that one query keeps in memory. In a bounded pool the default is its share of the pool, which a value that you set can only lower. `0` keeps none.
    stage_memory_limit: ByteSize = ByteSize::mib(2048),
    /// Most stage output that one query keeps outside memory. `0` sets no limit of its own.
    stage_spill_limit: ByteSize = ByteSize::new(0),
    /// Folder, or URL in a registered object store, for stage output that leaves memory. Unset means temporary disk.
    stage_store: Option<Url> = None,
    /// On a cluster, a stage with fewer rows of work than this runs in the client, and saves a job. `0` sends all.
    client_stage_rows: u64 = 131_072,
    /// The id that reports, events and spans give the next queries. Unset means a random one each.
    query_id: Option<String> = None,
}

fn parse<T: OptionValue>(name: &str, text: &str) -> Result<T> {
    T::parse(text.trim()).ok_or_else(|| {
        config_datafusion_err!("aqe.{name} cannot be '{text}': it accepts {}", T::ACCEPTS)
    })
}

impl AdaptiveOptions {
    /// Sets an option and refuses every later `SET` of it, for hosts that run others' SQL.
    ///
    /// ```
    /// # use datafusion::prelude::*;
    /// # use datafusion_aqe::{AdaptiveExt, AdaptiveOptions};
    /// let options = AdaptiveOptions::default().pin("aqe.stage_spill_limit", "10GB")?;
    /// let config = SessionConfig::new().with_option_extension(options);
    /// let ctx = SessionContext::new_with_config(config).with_adaptive_execution();
    /// # Ok::<(), datafusion::error::DataFusionError>(())
    /// ```
    pub fn pin(mut self, option: &str, value: &str) -> Result<Self> {
        let name = option.strip_prefix("aqe.").unwrap_or(option);
        self.assign(name, value)?;
        self.pinned.insert(name.to_owned());
        Ok(self)
    }

    /// Tells `listener` of every query that is planned with these options.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use datafusion::prelude::*;
    /// # use datafusion_aqe::{AdaptiveExt, AdaptiveOptions, QueryEvent};
    /// let options = AdaptiveOptions::default().with_listener(Arc::new(|_: &str, event: QueryEvent| {
    ///     if let QueryEvent::Ended(report) = event {
    ///         println!("{report}");
    ///     }
    /// }));
    /// let config = SessionConfig::new().with_option_extension(options);
    /// let ctx = SessionContext::new_with_config(config).with_adaptive_execution();
    /// ```
    #[must_use]
    pub fn with_listener(self, listener: Arc<dyn QueryListener>) -> Self {
        Self { listener: Some(listener), ..self }
    }

    /// `share` is what a bounded pool gives.
    pub(crate) fn lookahead_within(&self, share: Option<usize>) -> usize {
        self.within(share, "lookahead_budget", |options| options.lookahead_budget)
    }

    pub(crate) fn stage_memory_within(&self, share: Option<usize>) -> usize {
        self.within(share, "stage_memory_limit", |options| options.stage_memory_limit)
    }

    fn within(&self, share: Option<usize>, name: &str, option: fn(&Self) -> ByteSize) -> usize {
        let is_default = option(self) == option(&Self::default()) && !self.stated.contains(name);
        match share {
            Some(share) if is_default => share,
            _ => option(self).bytes().min(share.unwrap_or(usize::MAX)),
        }
    }

    pub(crate) fn listener(&self) -> Option<&dyn QueryListener> {
        self.listener.as_deref()
    }

    /// Whether someone will read the report of a static plan too.
    pub(crate) fn is_watched(&self) -> bool {
        self.listener.is_some() || self.explained_since.is_some()
    }

    pub(crate) fn states_file_size(&self) -> bool {
        self.stated.contains("target_file_size")
            || self.target_file_size != Self::default().target_file_size
    }

    pub(crate) fn query_id_or_random(&self) -> String {
        self.query_id
            .clone()
            .unwrap_or_else(|| format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1))
    }

    pub(crate) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

impl ConfigExtension for AdaptiveOptions {
    const PREFIX: &'static str = "aqe";
}

impl ExtensionOptions for AdaptiveOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if self.pinned.contains(name) {
            return config_err!("aqe.{name} is pinned by the host and cannot be changed");
        }
        self.assign(name, value)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        self.list()
    }
}
