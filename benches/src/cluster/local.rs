//! A scheduler and executors as separate processes on loopback.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;
use url::Url;

use crate::harness::eventually;

/// Makes the command that starts a server with these flags.
pub type Launcher = Box<dyn Fn(&[String]) -> Command + Send + Sync>;

/// Its processes are killed with it.
pub struct LocalCluster {
    pub scheduler: Server,
    pub executors: Vec<Server>,
    port: u16,
    launch_executor: Launcher,
    folder: TempDir,
}

pub struct Server {
    pub process: Child,
    log: BufReader<File>,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A task as its executor saw it, whichever planner made it.
pub struct LoggedTask {
    pub job: String,
    pub seconds: f64,
}

impl LocalCluster {
    /// It has no executor yet.
    pub async fn start(scheduler: Launcher, executor: Launcher, flags: &[&str]) -> Result<Self> {
        let (folder, [port]) = (tempfile::tempdir()?, free_ports()?);
        let flags = flags.iter().map(ToString::to_string).chain([format!("--port={port}")]);
        let scheduler = Server::start(scheduler(&flags.collect::<Vec<_>>()), &folder)?;
        eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        Ok(Self { scheduler, executors: Vec::new(), port, launch_executor: executor, folder })
    }

    /// Starts an executor with one core, and waits until the scheduler knows it.
    pub async fn add_executor(&mut self, flags: &[&str]) -> Result<()> {
        let [port, grpc_port] = free_ports()?;
        let own = format!(
            "--scheduler-port={} --port={port} --grpc-port={grpc_port} --cores=1",
            self.port
        );
        let flags: Vec<_> = own.split(' ').chain(flags.iter().copied()).map(Into::into).collect();
        let mut executor = Server::start((self.launch_executor)(&flags), &self.folder)?;
        let mut log = String::new();
        while !log.contains("Executor registration succeed") {
            if executor.log.read_line(&mut log)? == 0 {
                anyhow::ensure!(executor.process.try_wait()?.is_none(), "an executor ended: {log}");
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        self.executors.push(executor);
        Ok(())
    }

    pub fn scheduler_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn stage_folder(&self) -> PathBuf {
        self.folder.path().join("stages")
    }

    pub fn stage_store(&self) -> Result<String> {
        let url = Url::from_directory_path(self.stage_folder());
        Ok(url.map_err(|()| anyhow!("the temporary folder has no URL"))?.into())
    }

    /// The tasks that have ended since the last call.
    pub fn take_tasks(&mut self) -> Result<Vec<LoggedTask>> {
        let mut tasks = Vec::new();
        for line in self.executors.iter_mut().flat_map(|executor| (&mut executor.log).lines()) {
            if let Some((_, task)) = line?.split_once("Finished task : [") {
                tasks.push(parse_task(task).with_context(|| format!("cannot parse {task}"))?);
            }
        }
        Ok(tasks)
    }
}

/// From `TID job/stage/task] in 1.5ms`.
fn parse_task(text: &str) -> Option<LoggedTask> {
    let (job, duration) = (text.split_once('/')?.0, text.split_once("] in ")?.1);
    let (number, unit) = duration.split_at(duration.find(char::is_alphabetic)?);
    let power = ["s", "ms", "µs", "ns"].iter().position(|known| *known == unit)?;
    let seconds = number.parse::<f64>().ok()? / 1000f64.powi(power as i32);
    Some(LoggedTask { job: job.to_owned(), seconds })
}

impl Server {
    fn start(mut command: Command, folder: &TempDir) -> Result<Self> {
        let (file, path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
        command
            .env("RUST_LOG", "warn,ballista_executor::executor_server=info")
            // A killed executor leaves its own files behind.
            .env("TMPDIR", folder.path())
            .stdout(Stdio::null())
            .stderr(file);
        Ok(Self { process: command.spawn()?, log: BufReader::new(File::open(path)?) })
    }
}

fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}
