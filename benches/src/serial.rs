//! The share of a query's work that no second core could take, measured on any number of cores.
//!
//! The query is planned for many cores, and runs on as many worker threads. A worker stays awake for
//! as long as it has a task, whether or not the system has a core for it. So the CPU time that passes
//! while at most one is awake is work that nothing could have run beside.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;

use crate::case::{Case, Setting, Settings};
use crate::summary::{milliseconds, plain_table};
use crate::worker::cpu_seconds;

#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct CpuSeconds {
    pub all: f64,
    pub serial: f64,
}

#[derive(Default)]
struct Meter {
    awake: usize,
    /// The process's CPU time when at most one worker was left awake.
    alone_since: f64,
    serial: f64,
}

impl Meter {
    fn wake(&mut self) {
        self.awake += 1;
        if self.awake == 2 {
            self.serial += cpu_seconds().unwrap_or(self.alone_since) - self.alone_since;
        }
    }

    fn sleep(&mut self) {
        self.awake -= 1;
        if self.awake == 1 {
            self.alone_since = cpu_seconds().unwrap_or(self.alone_since);
        }
    }

    fn read(&self) -> Result<CpuSeconds> {
        let all = cpu_seconds()?;
        Ok(CpuSeconds {
            all,
            serial: self.serial + if self.awake < 2 { all - self.alone_since } else { 0.0 },
        })
    }
}

/// Blocks, so it must not be called on a runtime's own thread.
pub fn measure(case: &Case, settings: &Settings, cores: usize) -> Result<CpuSeconds> {
    let meter = Arc::new(Mutex::new(Meter { awake: cores, ..Meter::default() }));
    let hook = |change: fn(&mut Meter)| {
        let meter = Arc::clone(&meter);
        move || change(&mut meter.lock().unwrap())
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores)
        .on_thread_unpark(hook(Meter::wake))
        .on_thread_park(hook(Meter::sleep))
        .enable_all()
        .build()?;
    let options = ["aqe.parallelism", "datafusion.execution.target_partitions"];
    let settings = settings.clone().with(options.map(|name| Setting::new(name, cores)));
    let session = runtime.block_on(case.open(&settings))?;
    // Reads the files' footers.
    runtime.block_on(async { anyhow::Ok(session.query().await?.create_physical_plan().await?) })?;
    let before = meter.lock().unwrap().read()?;
    runtime.block_on(
        runtime.spawn(async move { anyhow::Ok(session.query().await?.collect().await?) }),
    )??;
    let after = meter.lock().unwrap().read()?;
    Ok(CpuSeconds { all: after.all - before.all, serial: after.serial - before.serial })
}

pub fn print(outcomes: &[(String, CpuSeconds)]) {
    let sum = |of: fn(&CpuSeconds) -> f64| outcomes.iter().map(|(_, cpu)| of(cpu)).sum();
    let total =
        ("total".to_owned(), CpuSeconds { all: sum(|cpu| cpu.all), serial: sum(|cpu| cpu.serial) });
    let mut table = plain_table(&["query", "CPU ms", "serial ms", "serial share"]);
    for (name, CpuSeconds { all, serial }) in outcomes.iter().chain([&total]) {
        table.add_row([
            name.clone(),
            milliseconds(*all),
            milliseconds(*serial),
            format!("{:.1}%", 100.0 * serial / all),
        ]);
    }
    println!("{}", table.trim_fmt());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_with_at_most_one_worker_awake_is_serial() {
        let work = || {
            let start = cpu_seconds().unwrap();
            while cpu_seconds().unwrap() < start + 0.02 {}
        };
        let mut meter = Meter { awake: 2, ..Meter::default() };
        work();
        assert_eq!(meter.read().unwrap().serial, 0.0);
        meter.sleep();
        work();
        meter.wake();
        let serial = meter.read().unwrap().serial;
        work();
        assert!(serial >= 0.02 && meter.read().unwrap().serial == serial);
    }
}
