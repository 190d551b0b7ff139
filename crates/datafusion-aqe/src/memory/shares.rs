//! What part of a bounded pool each use may take. They overlap, since not all are at their peak at once.

#[derive(Debug, Clone, Copy)]
pub(crate) struct Share(f64);

impl Share {
    pub fn of(self, pool_size: usize) -> usize {
        (pool_size as f64 * self.0) as usize
    }
}

/// All hash tables that are alive together, in all queries. DataFusion cannot spill them.
pub(crate) const HASH_TABLES: Share = Share(0.55);
/// A table this small is not held to that share: partitioning it would cost more than it frees.
pub(crate) const NEGLIGIBLE_TABLE: Share = Share(1.0 / 256.0);
/// A join's task may take this much from a full pool.
pub(crate) const SMALLEST_TASK: Share = Share(1.0 / 32.0);
/// One table that serves every partition.
pub(crate) const BROADCAST: Share = Share(0.2);
/// The tables of a join's tasks that run at once, as guessed before its inputs are shuffled.
pub(crate) const JOIN_TASKS: Share = Share(1.0 / 3.0);
/// The tasks of an aggregate or window that run at once.
pub(crate) const GROUPING_TASKS: Share = Share(0.25);
/// The stages of all queries that stay in memory.
pub(crate) const STAGES: Share = Share(0.3);
/// The buffers of one stage's writers.
pub(crate) const WRITE_BUFFERS: Share = Share(0.075);
/// What one query buffers on a guess.
pub(crate) const LOOK_AHEAD: Share = Share(0.25);
/// The partitions of one sort.
pub(crate) const SORTS: Share = Share(0.5);
/// One open file of a write, which holds a row group. The pool may be overdrawn by two of these.
pub(crate) const FILE_WRITER: Share = Share(0.25);
/// What one query keeps of the bytes that it has fetched, and what one scan reads ahead.
#[cfg(feature = "parquet")]
pub(crate) const FETCHED: Share = Share(0.125);
#[cfg(feature = "parquet")]
pub(crate) const READ_AHEAD: Share = Share(0.125);
/// Queries take it back when they need it.
#[cfg(feature = "parquet")]
pub(crate) const COLUMN_CACHE: Share = Share(0.75);
/// The lane in which small queries are admitted. Each takes at most half of it.
pub(crate) const SMALL_QUERIES: Share = Share(0.375);

/// The fetched bytes that a query keeps after a scan has read them, in case another wants them too.
pub(crate) const KEPT_AFTER_READING: usize = 24 << 20;
