//! Finds the hosts that have no receiver left. All sessions drop such a host in one sweep. If they
//! dropped it one by one, that host's counter in the metrics would fall.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use crate::time::Time;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub struct HostAgeing {
    next_check: Time,
    receivers_have_gone: bool,
    present: Option<HashSet<Ipv4Addr>>,
}

impl HostAgeing {
    pub fn new(is_on: bool) -> Self {
        let next_check = if is_on { Time::default() } else { Time::NEVER };
        Self { next_check, receivers_have_gone: false, present: None }
    }

    /// Whether the sweep at that time is to list the hosts.
    pub fn wants_list(&mut self, at: Time) -> bool {
        let is_due = at >= self.next_check && std::mem::take(&mut self.receivers_have_gone);
        if is_due {
            self.next_check = at + CHECK_INTERVAL;
        }
        is_due
    }

    pub fn sweep(&mut self, receivers_have_gone: bool, listed: Option<HashSet<Ipv4Addr>>) {
        self.receivers_have_gone |= receivers_have_gone;
        self.present = listed;
    }

    /// The hosts that the last sweep listed.
    pub fn take_present(&mut self) -> Option<Arc<HashSet<Ipv4Addr>>> {
        self.present.take().map(Arc::new)
    }
}
