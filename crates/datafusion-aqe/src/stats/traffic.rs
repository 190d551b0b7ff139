//! What one query has asked of object stores and of the column cache.

use std::time::Instant;

use parking_lot::Mutex;

use crate::report::Reading;

#[derive(Debug, Default)]
pub(crate) struct Traffic {
    totals: Mutex<Reading>,
    /// How many scans wait, and since when any has.
    waiting: Mutex<Option<(usize, Instant)>>,
}

/// A scan's wait for its store, until it is dropped.
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) struct Wait<'a>(&'a Traffic);

#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
impl Traffic {
    pub fn totals(&self) -> Reading {
        *self.totals.lock()
    }

    pub fn add(&self, change: impl FnOnce(&mut Reading)) {
        change(&mut self.totals.lock());
    }

    pub fn wait(&self) -> Wait<'_> {
        self.waiting.lock().get_or_insert_with(|| (0, Instant::now())).0 += 1;
        Wait(self)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let last = self.0.waiting.lock().take_if(|(scans, _)| {
            *scans -= 1;
            *scans == 0
        });
        last.inspect(|(_, since)| self.0.add(|totals| totals.waiting += since.elapsed()));
    }
}
