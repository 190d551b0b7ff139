//! The results, as a table and as JSON.

use comfy_table::{CellAlignment, Table, presets};
use datafusion_aqe::ByteSize;
use itertools::Itertools;
use serde::Serialize;

use crate::compare::{Measurement, Outcome};

#[derive(Serialize)]
pub struct Summary {
    pub cores: usize,
    pub total_off_seconds: f64,
    pub total_on_seconds: f64,
    pub total_speed_up: f64,
    pub geometric_mean_speed_up: f64,
    pub queries: Vec<Outcome>,
}

impl Summary {
    pub fn new(queries: Vec<Outcome>) -> Self {
        let sum = |of: fn(&Outcome) -> f64| queries.iter().map(of).sum::<f64>();
        let (off, on) = (sum(|q| q.off.median_seconds), sum(|q| q.on.median_seconds));
        Self {
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            total_off_seconds: off,
            total_on_seconds: on,
            total_speed_up: off / on,
            geometric_mean_speed_up: (sum(|q| q.speed_up().ln()) / queries.len() as f64).exp(),
            queries,
        }
    }

    pub fn table(&self) -> Table {
        let mut table = plain_table(&[
            "query",
            "off ms",
            "on ms",
            "speed-up",
            "RSS off",
            "RSS on",
            "shuffled off",
            "shuffled on",
            "decisions",
        ]);
        let size = |bytes: u64| ByteSize::new(bytes as usize).rounded();
        let rss = |side: &Measurement| side.peak_rss.map(size).unwrap_or_default();
        for query in &self.queries {
            table.add_row([
                query.case.name.clone(),
                milliseconds(query.off.median_seconds),
                milliseconds(query.on.median_seconds),
                format!("{:.2}x", query.speed_up()),
                rss(&query.off),
                rss(&query.on),
                size(query.off.shuffled_bytes),
                size(query.on.shuffled_bytes),
                remarks(query),
            ]);
        }
        let (off, on) = (milliseconds(self.total_off_seconds), milliseconds(self.total_on_seconds));
        table.add_row(["total".to_owned(), off, on, format!("{:.2}x", self.total_speed_up)]);
        table.add_row(["geometric mean", "", "", &format!("{:.2}x", self.geometric_mean_speed_up)]);
        table
    }
}

/// The columns between the first and the last are numbers.
pub fn plain_table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table
        .column_iter_mut()
        .take(header.len() - 1)
        .skip(1)
        .for_each(|c| c.set_cell_alignment(CellAlignment::Right));
    table
}

pub fn milliseconds(seconds: f64) -> String {
    format!("{:.*}", if seconds < 0.01 { 2 } else { 1 }, seconds * 1000.0)
}

pub(crate) fn remarks(query: &Outcome) -> String {
    let Outcome { off, on, .. } = query;
    let decisions = on.decisions.iter().map(|(name, count)| format!("{name}:{count}"));
    let fetched = |side: &Measurement| {
        let bytes = ByteSize::new(side.store_bytes? as usize).rounded();
        Some(format!("{} requests for {bytes}", side.store_requests?))
    };
    let requests = fetched(off).zip(fetched(on)).map(|(off, on)| format!("[{off} off, {on} on]"));
    decisions
        .chain(on.straggler_ratio.map(|ratio| format!("[slowest task {ratio:.1}x median]")))
        .chain(requests)
        .chain(on.fell_back.then(|| "[fell back to stock]".to_owned()))
        .chain(
            query
                .off_failure
                .as_ref()
                .map(|_| "[off failed; timed without a memory limit]".to_owned()),
        )
        .join(" ")
}
