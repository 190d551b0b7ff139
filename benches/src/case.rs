//! A query to measure, and the session to measure it in.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, ParquetReadOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};
use datafusion_aqe::{AdaptiveExt, AdaptiveOptions, QueryEvent};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use url::Url;

use crate::slow_store::SlowStore;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    /// Statements that set the session up, and then the query.
    pub sql: String,
    /// Where its relative paths start.
    pub folder: PathBuf,
    /// Whether each folder in `folder` is a Parquet table.
    pub has_tables: bool,
    /// The TPC-H query whose published answer it must give.
    pub published_answer: Option<i32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub engine: Engine,
    /// Applied before the case's own statements, and again after them.
    pub options: Vec<Setting>,
    pub memory_limit: Option<usize>,
    pub fair_pool: bool,
    /// Whether to leave out a limit that the case sets itself.
    pub ignores_memory_limit: bool,
    pub store_latency: Option<Duration>,
    /// Megabytes a second, for each request.
    pub store_rate: Option<f64>,
    /// For each run of a query.
    pub time_limit: Option<Duration>,
    /// Whether a listener takes the verdict of each query.
    pub listens: bool,
    /// Shuffles the tables of each FROM list.
    pub from_list_seed: Option<u64>,
}

/// Who plans a query, and where it runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Engine {
    #[default]
    InProcess,
    #[cfg(feature = "cluster")]
    Cluster { scheduler: String, stage_store: String },
    /// Ballista's own client and planner.
    #[cfg(feature = "cluster")]
    Ballista { scheduler: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    pub value: String,
}

impl std::str::FromStr for Setting {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
        Ok(Self::new(name.trim(), value.trim().trim_matches('\'')))
    }
}

impl Setting {
    pub fn new(name: &str, value: impl ToString) -> Self {
        Self { name: name.to_owned(), value: value.to_string() }
    }
}

impl Settings {
    pub fn unlimited(&self) -> Self {
        Self { memory_limit: None, ignores_memory_limit: true, ..self.clone() }
    }

    pub fn with(mut self, options: impl IntoIterator<Item = Setting>) -> Self {
        self.options.extend(options);
        self
    }

    /// A session with nothing in it yet.
    pub async fn context(&self) -> Result<SessionContext> {
        let runtime = match self.memory_limit {
            Some(limit) if self.fair_pool => {
                RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(limit)))
            }
            Some(limit) => {
                RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(limit)))
            }
            None => RuntimeEnvBuilder::new(),
        };
        let listener = |_: &str, event: QueryEvent| {
            if let QueryEvent::Ended(report) = event {
                std::hint::black_box(report.verdict());
            }
        };
        let mut config = SessionConfig::new();
        if self.listens {
            config = config.with_option_extension(
                AdaptiveOptions::default().with_listener(Arc::new(listener)),
            );
        }
        let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?)
            .with_adaptive_execution();
        let ctx = match &self.engine {
            Engine::InProcess => ctx,
            #[cfg(feature = "cluster")]
            Engine::Cluster { scheduler, stage_store } => {
                datafusion_aqe_ballista::Connection::new(scheduler, stage_store).open(ctx).await?
            }
            #[cfg(feature = "cluster")]
            Engine::Ballista { scheduler } => {
                use ballista_core::extension::SessionStateExt;
                // The `aqe.*` options are only there to be accepted.
                let mut state =
                    datafusion::execution::SessionState::new_ballista_state(scheduler.clone())?;
                state.config_mut().options_mut().extensions.insert(AdaptiveOptions::default());
                state.into()
            }
        };
        self.apply(&ctx)?;
        Ok(ctx)
    }

    fn apply(&self, ctx: &SessionContext) -> Result<()> {
        let state = ctx.state_ref();
        let mut state = state.write();
        let config = state.config_mut().options_mut();
        let is_ballista = config.extensions.iter().any(|(prefix, _)| prefix == "ballista");
        let mut options =
            self.options.iter().filter(|o| is_ballista || !o.name.starts_with("ballista."));
        Ok(options.try_for_each(|o| config.set(&o.name, &o.value))?)
    }
}

/// A session in which a case's query can be run, any number of times.
pub struct Session {
    pub ctx: SessionContext,
    pub store: Option<Arc<SlowStore>>,
    query: Statement,
    has_parameter: bool,
    /// Where a measured `COPY` writes, so that clearing it removes nothing of the user's.
    output: Option<TempDir>,
}

struct Script {
    setup: Vec<Statement>,
    query: Statement,
}

impl Case {
    pub fn from_file(path: &Path, folder: PathBuf) -> Result<Self> {
        let sql =
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self::new(name, sql.trim_start_matches('\u{feff}'), folder))
    }

    pub fn new(name: String, sql: &str, folder: PathBuf) -> Self {
        Self { name, sql: sql.to_owned(), folder, has_tables: false, published_answer: None }
    }

    /// The query is a `COPY` at the very end, or else the last statement that is one.
    fn script(&self) -> Result<Script> {
        let mut setup = Vec::from(
            DFParser::parse_sql(&self.sql)
                .with_context(|| format!("cannot parse {}", self.name))?,
        );
        let is_query = |s: &Statement| matches!(s, Statement::Statement(s) if matches!(**s, ast::Statement::Query(_)));
        let ends_in_copy = matches!(setup.last(), Some(Statement::CopyTo(_)));
        let position = setup
            .iter()
            .rposition(|statement| ends_in_copy || is_query(statement))
            .ok_or_else(|| anyhow!("{} has no query", self.name))?;
        let query = setup.swap_remove(position);
        setup.truncate(position);
        Ok(Script { setup, query })
    }

    /// Runs the case's `COPY` statements, and whatever comes before them.
    pub async fn write_files(&self) -> Result<()> {
        let setup = self.script()?.setup;
        let count = setup
            .iter()
            .rposition(|s| matches!(s, Statement::CopyTo(_)))
            .map_or(0, |last| last + 1);
        std::env::set_current_dir(&self.folder)?;
        let (ctx, bar) = (SessionContext::new(), crate::data::progress_bar(count, &self.folder)?);
        for statement in setup.into_iter().take(count) {
            run(&ctx, statement).await.with_context(|| format!("cannot set up {}", self.name))?;
            bar.inc(1);
        }
        bar.finish_and_clear();
        Ok(())
    }

    /// If it writes files, it gets a temporary folder with links to the other entries of its own.
    pub fn move_to_scratch_folder(&mut self) -> Result<()> {
        let Script { setup, query } = self.script()?;
        let written = setup.iter().chain([&query]).filter_map(|statement| match statement {
            Statement::CopyTo(copy) => Path::new(&copy.target).iter().find(|it| *it != "."),
            _ => None,
        });
        let written: Vec<_> = written.collect();
        if written.is_empty() {
            return Ok(());
        }
        let scratch = tempfile::Builder::new().prefix("aqe-bench-").tempdir()?.keep();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if !written.contains(&&*entry.file_name()) {
                std::os::unix::fs::symlink(entry.path(), scratch.join(entry.file_name()))?;
            }
        }
        eprintln!("{} writes its files into {}", self.name, scratch.display());
        self.folder = scratch;
        Ok(())
    }

    /// Relative paths are taken from the current directory, which should be `self.folder`.
    pub async fn open(&self, settings: &Settings) -> Result<Session> {
        let ctx = settings.context().await?;
        let store = settings
            .store_latency
            .map(|latency| Arc::new(SlowStore::new(latency).with_rate(settings.store_rate)));
        if let Some(store) = &store {
            ctx.register_object_store(&Url::parse("slow://disk")?, Arc::clone(store) as _);
        }
        for entry in fs::read_dir(&self.folder)?.filter(|_| self.has_tables) {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if self.sql.to_lowercase().contains(&name) {
                #[cfg(feature = "delta")]
                if entry.path().join("_delta_log").exists() {
                    crate::delta::register(&ctx, &name, &entry.path(), store.clone()).await?;
                    continue;
                }
                let scheme = if store.is_some() { "slow://disk" } else { "" };
                let location = format!("{scheme}{}/", entry.path().display());
                ctx.register_parquet(name, location, ParquetReadOptions::default()).await?;
            }
        }
        let Script { setup, mut query } = self.script()?;
        for mut statement in setup {
            if let (Statement::CreateExternalTable(table), Some(_)) = (&mut statement, &store) {
                for location in &mut table.locations {
                    *location = format!("slow://disk{}", self.folder.join(&location).display());
                }
            }
            let sets_limit = statement
                .to_string()
                .to_lowercase()
                .starts_with("set datafusion.runtime.memory_limit");
            let is_overridden =
                sets_limit && (settings.ignores_memory_limit || settings.memory_limit.is_some());
            if !is_overridden && !matches!(statement, Statement::CopyTo(_)) {
                run(&ctx, statement).await?;
            }
        }
        settings.apply(&ctx)?;
        if let (Some(seed), Statement::Statement(query)) = (settings.from_list_seed, &mut query) {
            let _ = query.visit(&mut FromListShuffler(StdRng::seed_from_u64(seed)));
        }
        let mut output = None;
        if let Statement::CopyTo(copy) = &mut query {
            let folder = output.insert(tempfile::tempdir_in(&self.folder)?);
            // The name's extension gives the format, and a last slash asks for a folder.
            let name = Path::new(&copy.target).file_name().unwrap_or_default().to_string_lossy();
            let slash = if copy.target.ends_with('/') { "/" } else { "" };
            copy.target = format!("{}/{name}{slash}", folder.path().display());
        }
        Ok(Session { ctx, store, query, has_parameter: self.sql.contains("$1"), output })
    }
}

impl Session {
    /// Another case's query, over the same tables and pool. Its setup is run first.
    pub async fn also(&self, case: &Case) -> Result<Self> {
        let Script { setup, query } = case.script()?;
        for statement in setup {
            run(&self.ctx, statement).await?;
        }
        Ok(Self {
            ctx: self.ctx.clone(),
            store: self.store.clone(),
            query,
            has_parameter: case.sql.contains("$1"),
            output: None,
        })
    }

    /// Removes what earlier runs of the query wrote.
    pub fn clear_output(&self) -> Result<()> {
        if let Some(output) = &self.output {
            fs::remove_dir_all(output)?;
            fs::create_dir(output)?;
        }
        Ok(())
    }

    pub async fn query(&self) -> Result<DataFrame> {
        self.query_for(1).await
    }

    /// With this number for any `$1`.
    pub async fn query_for(&self, number: i64) -> Result<DataFrame> {
        let query = plan(&self.ctx, self.query.clone()).await?;
        match self.has_parameter {
            true => Ok(query.with_param_values(vec![ScalarValue::from(number)])?),
            false => Ok(query),
        }
    }
}

async fn plan(ctx: &SessionContext, statement: Statement) -> Result<DataFrame> {
    let plan = ctx.state().statement_to_plan(statement).await?;
    Ok(ctx.execute_logical_plan(plan).await?)
}

async fn run(ctx: &SessionContext, statement: Statement) -> Result<()> {
    plan(ctx, statement).await?.collect().await?;
    Ok(())
}

struct FromListShuffler(StdRng);

impl VisitorMut for FromListShuffler {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        if let ast::SetExpr::Select(select) = &mut *query.body {
            select.from.shuffle(&mut self.0);
        }
        ControlFlow::Continue(())
    }
}
