//! Gives one run's rows out through several partitions, which may be read side by side or in turn.

use std::task::Poll;

use futures::Stream;

use crate::common::*;
use crate::operators::SharedStream;

#[derive(Default)]
pub(super) struct Outlets(Mutex<Run>);

#[derive(Default)]
struct Run {
    started: HashSet<usize>,
    /// It ends with its last reader. A partition that starts after that has no rows.
    rows: Weak<SharedStream>,
}

impl Outlets {
    pub fn has_started(&self) -> bool {
        !self.0.lock().started.is_empty()
    }

    /// A partition that comes again begins another run, and `start` is then told so.
    pub fn open<F: FnOnce(bool) -> SendableRecordBatchStream>(
        &self,
        partition: usize,
        start: F,
    ) -> impl Stream<Item = Result<RecordBatch>> + use<F> {
        let mut run = self.0.lock();
        let is_first = run.started.is_empty();
        let rows = if is_first || !run.started.insert(partition) {
            let rows = Arc::new(SharedStream::running(start(!is_first)));
            *run = Run { started: HashSet::from([partition]), rows: Arc::downgrade(&rows) };
            Some(rows)
        } else {
            run.rows.upgrade()
        };
        stream::poll_fn(move |cx| match &rows {
            Some(rows) => rows.poll(cx, || None).unwrap_or(Poll::Pending),
            None => Poll::Ready(None),
        })
    }
}
