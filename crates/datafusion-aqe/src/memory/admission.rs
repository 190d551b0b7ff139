//! Lets the queries of a bounded pool start in turn, as many as fit.
//!
//! Small and large ones have a lane each, so that neither waits behind the other. A query that waits
//! holds nothing. One that is admitted keeps its place only while it gets on: if its caller stops
//! reading, or its whole lane stands still, as when it runs a query inside itself, it gives that place
//! up and goes on without. So no wait is for ever.

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::shares;
use crate::common::*;

/// The parts into which a pool is divided.
const PARTS: usize = 1024;
/// How often the places are looked over while a query waits.
const ROUND: Duration = Duration::from_millis(50);
const ROUNDS_WITH_CALLER: usize = 2;
const ROUNDS_AT_A_STANDSTILL: usize = 5;

#[derive(Debug)]
pub(crate) struct Admission {
    pool_size: usize,
    /// For the small, and for the large.
    lanes: [Lane; 2],
    /// Oldest first, with those that have given their place up.
    running: Mutex<Vec<Weak<Place>>>,
    /// The queries that wait. While there are any, a thread looks over the places.
    waiting: Mutex<Waiting>,
}

#[derive(Debug, Default)]
struct Waiting {
    queries: usize,
    is_watched: bool,
}

#[derive(Debug)]
struct Lane {
    parts: usize,
    free: Arc<Semaphore>,
}

/// A query's place, until it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Place {
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    /// Set whenever the query takes or frees memory, or gives a batch.
    has_moved: Arc<AtomicBool>,
    is_with_caller: AtomicBool,
    still_rounds: AtomicUsize,
    has_had_company: AtomicBool,
}

impl Place {
    /// Whether another query has run beside it.
    pub fn has_had_company(&self) -> bool {
        self.has_had_company.load(Relaxed)
    }

    /// From when it gives a batch until it is asked for the next.
    pub fn set_with_caller(&self, is_with_caller: bool) {
        self.is_with_caller.store(is_with_caller, Relaxed);
        self.has_moved.store(true, Relaxed);
    }
}

impl Lane {
    fn new(parts: usize) -> Self {
        Self { parts, free: Arc::new(Semaphore::new(parts)) }
    }

    fn holds(&self, place: &Place) -> bool {
        place.permit.lock().as_ref().is_some_and(|it| Arc::ptr_eq(it.semaphore(), &self.free))
    }

    fn look_over(&self, running: &[Weak<Place>]) {
        let places =
            running.iter().filter_map(Weak::upgrade).filter(|it| self.holds(it)).collect_vec();
        let mut least_still = usize::MAX;
        for place in &places {
            let has_moved = place.has_moved.swap(false, Relaxed);
            let still = if has_moved { 0 } else { place.still_rounds.load(Relaxed) + 1 };
            place.still_rounds.store(still, Relaxed);
            least_still = least_still.min(still);
            if still >= ROUNDS_WITH_CALLER && place.is_with_caller.load(Relaxed) {
                place.permit.lock().take();
            }
        }
        if least_still >= ROUNDS_AT_A_STANDSTILL {
            places.first().map(|oldest| oldest.permit.lock().take());
        }
    }
}

struct InLine(Arc<Admission>);

impl Drop for InLine {
    fn drop(&mut self) {
        self.0.waiting.lock().queries -= 1;
    }
}

impl Admission {
    pub(super) fn new(pool_size: usize) -> Self {
        let small = shares::SMALL_QUERIES.of(PARTS);
        Self {
            pool_size,
            lanes: [small, PARTS - small].map(Lane::new),
            running: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    /// Whether so many `queries` could run at once, if each had this `need`.
    pub fn lets_in(&self, queries: usize, need: usize) -> bool {
        let [_, large] = &self.lanes;
        need.saturating_mul(queries) <= self.pool_size / PARTS * large.parts
    }

    /// Waits until `need` bytes fit, or until it has the large lane to itself.
    pub async fn admit(self: &Arc<Self>, need: usize, has_moved: Arc<AtomicBool>) -> Arc<Place> {
        let parts = (need as f64 / self.pool_size.max(1) as f64 * PARTS as f64).ceil() as usize;
        let [small, large] = &self.lanes;
        let own = if 2 * parts.min(PARTS) <= small.parts { small } else { large };
        let parts = parts.clamp(1, own.parts) as u32;
        let at_once = |lane: &Lane| Arc::clone(&lane.free).try_acquire_many_owned(parts).ok();
        let mut permit = at_once(own).or_else(|| at_once(large));
        if permit.is_none()
            && let Some(_in_line) = self.line_up()
        {
            permit = Arc::clone(&own.free).acquire_many_owned(parts).await.ok();
        }
        let place = Arc::new(Place { permit: Mutex::new(permit), has_moved, ..Place::default() });
        let mut running = self.running.lock();
        running.retain(|it| it.strong_count() > 0);
        // Of more than two, the older ones know already.
        for other in running.last().and_then(Weak::upgrade).iter().flat_map(|it| [it, &place]) {
            other.has_had_company.store(true, Relaxed);
        }
        running.push(Arc::downgrade(&place));
        place
    }

    /// `None` if no thread can be had. The host's runtime may have no timer, or no worker to spare.
    fn line_up(self: &Arc<Self>) -> Option<InLine> {
        let mut waiting = self.waiting.lock();
        if !waiting.is_watched {
            let own = Arc::clone(self);
            std::thread::Builder::new()
                .name("aqe-admission".to_owned())
                .spawn(move || own.watch())
                .ok()?;
        }
        *waiting = Waiting { queries: waiting.queries + 1, is_watched: true };
        Some(InLine(Arc::clone(self)))
    }

    fn watch(&self) {
        loop {
            std::thread::sleep(ROUND);
            {
                let mut waiting = self.waiting.lock();
                waiting.is_watched = waiting.queries > 0;
                if !waiting.is_watched {
                    return;
                }
            }
            self.lanes.iter().for_each(|lane| lane.look_over(&self.running.lock()));
        }
    }
}
