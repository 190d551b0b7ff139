//! Draws a case from its seed: a session with random settings, its tables and a statement.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_aqe::{DescribedTable, FragmentRule};
use datafusion_aqe_examples::RemoteTable;
use itertools::Itertools;
use rand::prelude::*;
use tempfile::TempDir;

use super::columns::{ExtraColumns, Payload};
use super::progress::Scarcity;
use super::queries::{Family, Generator, Relation, Setting, volatile_aggregate};
use super::statement::Statement;
use super::tables::{self, TableShape};
use super::{Kind, Place, Repertoire};
use crate::harness::{MODES, THRESHOLD_DIVISOR, pool, session_on, set};
use crate::mock_cluster::on_mock_cluster;
use crate::order_check::CheckEveryOrder;
use crate::slow_store::SlowStore;

const MANY_CORES: &str = " aqe.parallelism=64 execution.target_partitions=64";
const ROW_FILTERS_ALLOWED: &str = " aqe.mode=auto execution.parquet.pushdown_filters=false";

pub struct Case {
    pub ctx: SessionContext,
    pub place: Place,
    pub memory_limit: Option<usize>,
    pub statement: Statement,
    pub kinds: BTreeSet<Kind>,
    /// Of `t0`, `t1` and so on.
    pub rows: Vec<RecordBatch>,
    pub scarcity: Option<Scarcity>,
    pub cache_size: Option<&'static str>,
    options: String,
    shape: TableShape,
    _folder: Option<TempDir>,
}

fn random_options(rng: &mut StdRng) -> String {
    let choices: &[(&str, &[&str])] = &[
        ("aqe.mode", &MODES),
        ("aqe.small_plan_rows", &["0"]),
        ("aqe.parallelism", &["1", "2", "4", "64"]),
        ("aqe.broadcast_threshold", &["0", "0", "1000", "256MB"]),
        ("aqe.lookahead_budget", &["0", "2000", "512MB", "512MB"]),
        ("aqe.advisory_partition_size", &["500", "4000", "64MB"]),
        ("aqe.min_partition_size", &["1", "1", "1MB"]),
        ("aqe.skew_threshold", &["1"]),
        ("aqe.skew_factor", &["1", "2"]),
        ("aqe.initial_partitions", &["0", "0", "0", "1", "13"]),
        ("aqe.stage_memory_limit", &["0", "3000", "2GB", "2GB", "2GB"]),
        ("aqe.enable_key_statistics", &["true", "true", "true", "true", "false"]),
        ("aqe.enable_join_reordering", &["true", "true", "true", "true", "false"]),
        ("execution.target_partitions", &["1", "2", "3", "4", "7"]),
        ("execution.batch_size", &["3", "16", "64", "8192"]),
        ("execution.parquet.pushdown_filters", &["true", "false"]),
        ("execution.sort_spill_reservation_bytes", &["10000"]),
        ("optimizer.prefer_hash_join", &["true", "true", "true", "false"]),
    ];
    choices.iter().map(|(name, values)| format!("{name}={}", values.choose(rng).unwrap())).join(" ")
}

/// What a case has beyond plain joins. It is drawn from a stream of its own, so that adding to it
/// leaves the cases of [`Repertoire::PlainJoins`] as they are.
struct Variation {
    family: Family,
    extra_columns: Option<ExtraColumns>,
    allows_memory_limit: bool,
    wants_parquet: bool,
    threshold_divisor: u32,
    checks_inner_orders: bool,
    has_many_cores: bool,
}

impl Variation {
    const NONE: Self = Self {
        family: Family::PlainJoins,
        extra_columns: None,
        allows_memory_limit: true,
        wants_parquet: false,
        threshold_divisor: 1,
        checks_inner_orders: false,
        has_many_cores: false,
    };

    fn draw(seed: u64, family: Option<Family>) -> Self {
        let rng = &mut StdRng::seed_from_u64(!seed);
        let family = family.unwrap_or_else(|| Family::draw(rng));
        let divisors = if matches!(
            family,
            Family::Grouped | Family::Pairs | Family::Scans | Family::Meaning
        ) {
            [1, 30_000, 100_000, 100_000, 1_000_000]
        } else {
            [1, 1, 1_000, 10_000, 10_000]
        };
        let is_joins = matches!(family, Family::PlainJoins | Family::JoinsWithExpressions);
        let extra_columns = ExtraColumns {
            declares_order: family == Family::Ordered || rng.random_bool(0.2),
            ids_descend: rng.random_bool(0.3),
            payload: (family == Family::Payload).then(|| Payload::draw(rng)),
        };
        Self {
            family,
            extra_columns: (!is_joins).then_some(extra_columns),
            allows_memory_limit: is_joins || rng.random_bool(0.3),
            wants_parquet: !is_joins && rng.random_bool(0.3) || family == Family::Scans,
            threshold_divisor: *divisors.choose(rng).unwrap(),
            checks_inner_orders: rng.random_bool(0.3),
            has_many_cores: rng.random_bool(0.05),
        }
    }
}

impl Case {
    pub async fn draw(seed: u64, place: Place, repertoire: Repertoire) -> Result<Self> {
        let variation = match repertoire {
            Repertoire::All if seed % 5 == 4 => Variation::draw(seed, Some(Family::Grouped)),
            Repertoire::All if seed % 20 == 16 => Variation::draw(seed, Some(Family::Scans)),
            Repertoire::All if seed % 10 == 2 => Variation::draw(seed, Some(Family::Meaning)),
            Repertoire::Meaning => Variation::draw(seed, Some(Family::Meaning)),
            Repertoire::Scans => Variation::draw(seed, Some(Family::Scans)),
            Repertoire::All => Variation::draw(seed, (seed % 10 == 7).then_some(Family::Pairs)),
            Repertoire::Grouped => Variation::draw(seed, Some(Family::Grouped)),
            Repertoire::Pairs => Variation::draw(seed, Some(Family::Pairs)),
            Repertoire::Ordered => Variation::draw(seed, Some(Family::Ordered)),
            Repertoire::PlainJoins => Variation::NONE,
        };
        let rng = &mut StdRng::seed_from_u64(seed);
        let memory_limit = rng.random_bool(0.35).then(|| rng.random_range(100_000..400_000));
        let memory_limit = memory_limit.filter(|_| variation.allows_memory_limit);
        // Stock's own plan hangs now and then if it spills into files of more than one batch.
        let options = format!(
            "{}{}{} aqe.enable_fall_back={} execution.max_spill_file_size_bytes=1 {THRESHOLD_DIVISOR}={}",
            random_options(rng),
            if variation.has_many_cores { MANY_CORES } else { "" },
            if variation.family == Family::Scans && !seed.is_multiple_of(3) {
                ROW_FILTERS_ALLOWED
            } else {
                ""
            },
            memory_limit.is_some(),
            variation.threshold_divisor
        );
        let runtime = match memory_limit.filter(|_| place == Place::InProcess) {
            Some(limit) => pool(limit, rng.random()),
            None => RuntimeEnvBuilder::new(),
        };
        let mut ctx = session_on(runtime, &options);
        ctx.register_udaf(volatile_aggregate());

        let extra_columns = variation.extra_columns;
        let payload = extra_columns.and_then(|columns| columns.payload);
        let is_parquet = (rng.random_bool(0.25) || variation.wants_parquet)
            && payload.is_none_or(Payload::fits_parquet);
        let folder = is_parquet.then(tempfile::tempdir).transpose()?;
        let is_pinned = repertoire == Repertoire::PlainJoins;
        let is_remote = is_parquet && !is_pinned && place == Place::InProcess && seed % 13 < 5;
        if is_remote {
            let store = SlowStore::new(Duration::from_millis(3));
            ctx.register_object_store(&tables::REMOTE.parse()?, Arc::new(store));
        }
        let shape = TableShape {
            is_remote,
            key_types: tables::key_types(rng),
            text_width: if memory_limit.is_some() { 3000 } else { 10 },
            extra_columns,
            varies_files: variation.family == Family::Scans,
            folder: folder.as_ref().map(|folder| folder.path().to_owned()),
        };
        let is_described =
            repertoire == Repertoire::All && place == Place::InProcess && seed % 7 == 3;
        let (mut tables, mut rows) = (Vec::new(), Vec::new());
        for number in 0..if extra_columns.is_some() { 3 } else { rng.random_range(2..=8) } {
            let name = format!("t{number}");
            let (bound, batch) = tables::register(&ctx, &name, &shape, rng).await;
            rows.push(batch);
            if is_described {
                put_behind_provider(&ctx, &name, (seed / 7 + number) % 3).await?;
            }
            tables.push(Relation { bound, sql: name });
        }
        let setting = Setting { place, is_parquet, is_wide: memory_limit.is_some(), extra_columns };
        let mut generator = Generator::new(rng, variation.family, setting, tables);
        let statement = generator.statement();

        let mut kinds = generator.kinds;
        kinds.extend(memory_limit.map(|_| Kind::MemoryLimit));
        kinds.extend((variation.threshold_divisor > 1).then_some(Kind::SmallThresholds));
        kinds.extend(variation.has_many_cores.then_some(Kind::ManyCores));
        kinds.extend(is_described.then_some(Kind::DescribedTables));
        set(
            &ctx,
            &format!("aqe.target_file_size={}", ["128MB", "1500", "1"][seed as usize / 5 % 3]),
        );
        kinds.extend(is_remote.then_some(Kind::RemoteFiles));
        if !is_pinned && seed % 9 == 5 {
            kinds.insert(Kind::SmallPlan);
            set(&ctx, "aqe.mode=auto aqe.small_plan_rows=1000000000");
        }
        let may_be_scarce = !is_pinned
            && place == Place::InProcess
            && memory_limit.is_none()
            && statement.write.is_none();
        let scarcity = (may_be_scarce && seed % 11 < 2).then(|| Scarcity::draw(rng));
        kinds.extend(scarcity.map(|_| Kind::FewConnections));
        let is_cached = may_be_scarce && is_parquet && scarcity.is_none() && seed % 11 < 7;
        let cache_size = is_cached.then(|| ["10MB", "10MB", "8KB"][seed as usize / 11 % 3]);
        kinds.extend(cache_size.map(|_| Kind::ColumnCache));
        if kinds.contains(&Kind::Lambda) {
            set(&ctx, "sql_parser.dialect=duckdb");
        }
        if place == Place::MockCluster {
            set(&ctx, &format!("aqe.client_stage_rows={}", [0, 0, 50][seed as usize % 3]));
            ctx = on_mock_cluster(ctx, memory_limit).await?;
        } else if variation.checks_inner_orders {
            kinds.insert(Kind::InnerOrdersChecked);
            let state = SessionStateBuilder::from(ctx.state());
            let rule = FragmentRule::new(Arc::new(CheckEveryOrder));
            ctx = state.with_physical_optimizer_rule(Arc::new(rule)).build().into();
        }
        Ok(Self {
            ctx,
            place,
            memory_limit,
            statement,
            kinds,
            rows,
            scarcity,
            cache_size,
            options,
            shape,
            _folder: folder,
        })
    }

    pub fn payload(&self) -> Option<Payload> {
        self.shape.extra_columns?.payload
    }

    /// Of its tables, if they are files.
    pub fn folder(&self) -> Option<&Path> {
        self.shape.folder.as_deref()
    }
}

/// Makes the table remote, and describes it in one of three ways.
async fn put_behind_provider(ctx: &SessionContext, name: &str, way: u64) -> Result<()> {
    let table = ctx.deregister_table(name)?.context("no such table")?;
    let columns = table.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
    let stores = Arc::clone(&ctx.runtime_env().object_store_registry);
    let runtime = RuntimeEnvBuilder::new().with_object_store_registry(stores).build_arc()?;
    let config = SessionConfig::new().with_target_partitions(1);
    let database = SessionContext::new_with_config_rt(config, runtime);
    let remote = DescribedTable::new(Arc::new(RemoteTable::new(database.read_table(table)?)));
    let described = match way {
        0 => remote.repeatable(),
        1 => remote.with_key_filters(columns)?,
        _ => remote.repeatable().with_key_filters(columns)?,
    };
    ctx.register_table(name, Arc::new(described))?;
    Ok(())
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kinds, memory_limit, scarcity, shape, options, statement, .. } = self;
        write!(f, "{kinds:?} pool={memory_limit:?} {scarcity:?} {shape:?} {options}\n{statement}\n")
    }
}
