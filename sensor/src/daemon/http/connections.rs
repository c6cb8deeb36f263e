//! The open connections. At their limit, a new client takes the place of the least active one. So
//! clients that stall cannot lock out a probe or a scrape.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::sync::lock;

/// A connection keeps its place for at least this long, so that it can send its request.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
/// A scrape whose client takes no byte for this long is a stalled connection like any other.
const SCRAPE_STALL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// What has happened on one connection. Each of its requests carries this as an extension.
pub struct Activity {
    opened: Instant,
    last_write: Mutex<Instant>,
    last_scrape: Mutex<Option<Instant>>,
}

impl Activity {
    pub fn new() -> Activity {
        let opened = Instant::now();
        Activity { opened, last_write: Mutex::new(opened), last_scrape: Mutex::default() }
    }

    pub fn note_write(&self) {
        *lock(&self.last_write) = Instant::now();
    }

    pub fn note_scrape(&self) {
        *lock(&self.last_scrape) = Some(Instant::now());
    }

    /// When the client last took a byte, or else when it connected. What it sends does not count,
    /// since a request that trickles in would keep its place for ever.
    pub fn last_write(&self) -> Instant {
        *lock(&self.last_write)
    }

    fn is_new(&self) -> bool {
        self.opened.elapsed() < MIN_LIFETIME
    }

    /// The connection with the lowest rank is closed first.
    fn rank(&self) -> impl Ord + use<> {
        let last_write = self.last_write();
        let is_scraping = lock(&self.last_scrape)
            .is_some_and(|asked| last_write <= asked || last_write.elapsed() < SCRAPE_STALL);
        (is_scraping, self.is_new(), last_write)
    }
}

pub struct Connections {
    max: usize,
    open: Vec<(Arc<Activity>, JoinHandle<()>)>,
}

impl Connections {
    pub fn new(max: usize) -> Connections {
        Connections { max, open: Vec::new() }
    }

    /// Waits until one more connection fits. Returns true if it had to close one for that.
    pub async fn make_room(&mut self) -> bool {
        while self.open.len() >= self.max {
            self.open.retain(|(_, task)| !task.is_finished());
            let least_active = (0..self.open.len()).min_by_key(|&nth| self.open[nth].0.rank());
            let Some(nth) = least_active.filter(|_| self.open.len() >= self.max) else { break };
            if !self.open[nth].0.is_new() {
                self.open.swap_remove(nth).1.abort();
                return true;
            }
            sleep(RETRY_INTERVAL).await;
        }
        false
    }

    pub fn add(&mut self, activity: Arc<Activity>, task: JoinHandle<()>) {
        self.open.push((activity, task));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_connections_go_first_and_scrapes_last() {
        let now = Instant::now() + Duration::from_secs(3600);
        // Times are seconds before the present. 0 is far ahead, so that the test never ages it.
        let at = |ago| if ago == 0 { now } else { Instant::now() - Duration::from_secs(ago) };
        let activity = |opened, last_write, scrape: Option<u64>| Activity {
            opened: at(opened),
            last_write: Mutex::new(at(last_write)),
            last_scrape: Mutex::new(scrape.map(at)),
        };
        let in_order_of_closing = [
            ("an unread scrape", activity(9, 7, Some(8))),
            ("a request that stalls", activity(5, 5, None)),
            ("a download", activity(9, 0, None)),
            ("a new connection", activity(0, 0, None)),
            ("a scrape that is being rendered", activity(9, 9, Some(8))),
            ("a scrape that is being read", activity(9, 0, Some(8))),
        ];
        for pair in in_order_of_closing.windows(2) {
            assert!(pair[0].1.rank() < pair[1].1.rank(), "{}, {}", pair[0].0, pair[1].0);
        }
    }
}
