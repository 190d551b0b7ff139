//! A stream that several readers take turns at. Each batch goes to one of them.

use std::task::{Context, Poll, Wake, Waker};

use crate::common::*;

#[derive(Default)]
pub(crate) struct SharedStream {
    /// Locked for one poll at a time, so that a reader that stops polling blocks no one.
    stream: Mutex<Progress>,
    waiting: Arc<Waiting>,
}

#[derive(Default)]
enum Progress {
    #[default]
    Unstarted,
    Running(SendableRecordBatchStream),
    Ended,
}

#[derive(Default)]
struct Waiting(Mutex<Vec<Waker>>);

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let waiting = std::mem::take(&mut *self.0.lock());
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl SharedStream {
    pub fn running(stream: SendableRecordBatchStream) -> Self {
        Self { stream: Mutex::new(Progress::Running(stream)), waiting: Arc::default() }
    }

    /// Each batch wakes all who wait, since waking only one that has stopped polling would strand
    /// the rest. So only a few should wait.
    pub fn is_crowded(&self, waker: &Waker) -> bool {
        const MOST_WAITING: usize = 6;
        let waiting = self.waiting.0.lock();
        waiting.iter().filter(|other| !other.will_wake(waker)).count() >= MOST_WAITING
    }

    /// `None` if another reader is polling it, and will wake this one.
    pub fn poll(
        &self,
        cx: &Context,
        start: impl FnOnce() -> Option<SendableRecordBatchStream>,
    ) -> Option<Poll<Option<Result<RecordBatch>>>> {
        // Before the lock is tried, or its holder could leave between the two and wake no one.
        let mut waiting = self.waiting.0.lock();
        if !waiting.iter().any(|other| other.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        drop(waiting);
        let mut progress = self.stream.try_lock()?;
        if matches!(*progress, Progress::Unstarted) {
            *progress = start().map_or(Progress::Ended, Progress::Running);
        }
        let waker = Waker::from(Arc::clone(&self.waiting));
        let poll = match &mut *progress {
            Progress::Running(stream) => stream.poll_next_unpin(&mut Context::from_waker(&waker)),
            _ => Poll::Ready(None),
        };
        if matches!(poll, Poll::Ready(None)) {
            *progress = Progress::Ended;
        }
        drop(progress);
        // Others may have been woken meanwhile, and found the lock taken.
        let was_woken = !self.waiting.0.lock().iter().any(|other| other.will_wake(cx.waker()));
        if poll.is_ready() || was_woken {
            self.waiting.0.lock().retain(|other| !other.will_wake(cx.waker()));
            waker.wake();
        }
        Some(poll)
    }

    /// Drops the stream. Its readers find it at its end.
    pub fn end(&self) {
        *self.stream.lock() = Progress::Ended;
        self.waiting.wake_by_ref();
    }
}
