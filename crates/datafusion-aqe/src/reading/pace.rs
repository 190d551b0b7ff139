//! Each store's delay and rate, as its requests have shown them. They outlive the query.

use crate::common::*;
use crate::plan::source::is_remote;

pub(super) const MOST_REQUESTS: u32 = 64;
/// A store that answers sooner gains nothing from further requests. In seconds, as all times here.
const DELAY_OF_FAST_STORE: f64 = 0.001;
/// A request is throttled if it takes this many times as long as expected, and this much more.
const THROTTLED: (f64, f64) = (3.0, 0.1);
/// A smaller response says nothing of the rate.
const BYTES_TO_TIME: f64 = 256e3;

/// By the store's URL. It holds only times, so sessions can share it.
static PACES: LazyLock<Mutex<HashMap<String, Pace>>> = LazyLock::new(Mutex::default);

#[derive(Debug, Clone, Copy)]
pub(super) struct Pace {
    delay: f64,
    /// Bytes a second, of one request.
    rate: f64,
    requests: f64,
}

impl Default for Pace {
    /// About those of S3.
    fn default() -> Self {
        Self { delay: 0.03, rate: 80e6, requests: MOST_REQUESTS.into() }
    }
}

/// What one more request in turn would add to `scan`.
pub(crate) fn round_trip(scan: &FileScanConfig) -> Duration {
    let delay = is_remote(scan).then(|| Pace::of(scan.object_store_url.as_str()).delay);
    Duration::try_from_secs_f64(delay.unwrap_or(0.0)).unwrap_or_default()
}

impl Pace {
    pub fn of(store: &str) -> Self {
        PACES.lock().get(store).copied().unwrap_or_default()
    }

    pub fn record(store: &str, bytes: u64, time: Duration) {
        PACES.lock().entry(store.to_owned()).or_default().learn(bytes as f64, time.as_secs_f64());
    }

    fn learn(&mut self, bytes: f64, time: f64) {
        let expected = self.delay + bytes / self.rate;
        let is_throttled = time > THROTTLED.0 * expected + THROTTLED.1;
        let requests = if is_throttled { self.requests * 0.75 } else { self.requests + 0.25 };
        self.requests = requests.clamp(2.0, MOST_REQUESTS.into());
        // A busy runtime only ever adds to a time, so a short one is believed at once.
        let delay = (time - bytes / self.rate).clamp(0.0, 2.0 * self.delay + DELAY_OF_FAST_STORE);
        self.delay = time.min(self.delay + 0.05 * (delay - self.delay));
        if bytes >= BYTES_TO_TIME && !is_throttled {
            let rate = (bytes / (time - self.delay).max(1e-6)).min(2.0 * self.rate);
            self.rate = (self.rate + 0.1 * (rate - self.rate)).clamp(5e6, 5e9);
        }
    }

    pub fn is_fast(&self) -> bool {
        self.delay < DELAY_OF_FAST_STORE
    }

    /// How many one query may have on their way.
    pub fn requests(&self) -> u32 {
        self.requests as u32
    }

    /// A gap between two ranges that is cheaper to fetch than to ask twice.
    pub fn widest_gap(&self) -> u64 {
        ((self.delay * self.rate / 32.0) as u64).min(1 << 20)
    }

    /// The requests among which a range is divided. Each takes about a quarter of the delay to arrive.
    pub fn requests_for(&self, bytes: u64) -> u64 {
        let each = ((self.delay * self.rate / 4.0) as u64).clamp(512 << 10, 8 << 20);
        let most = if self.is_fast() { 1 } else { (self.requests() / 4).max(1) };
        bytes.div_ceil(each).clamp(1, most.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_throttles_gets_fewer_requests_until_it_recovers() {
        let mut pace = Pace::default();
        (0..20).for_each(|_| pace.learn(1e6, 2.0));
        assert_eq!((pace.requests(), pace.requests_for(100 << 20)), (2, 1));
        (0..300).for_each(|_| pace.learn(1e6, 0.04));
        assert_eq!((pace.requests(), pace.requests_for(100 << 20)), (64, 16));
    }

    #[test]
    fn a_fast_store_is_known_by_one_request_and_a_slow_one_by_a_few() {
        let mut pace = Pace::default();
        pace.learn(1e3, 0.0001);
        assert!(pace.is_fast() && pace.requests_for(100 << 20) == 1);
        (0..15).for_each(|_| pace.learn(1e3, 0.03));
        assert!(!pace.is_fast());
    }
}
