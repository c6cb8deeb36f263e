//! Detects packets that the mirror delivered twice, as opposed to packets that were sent twice.
//!
//! Originals do not come here. A source sends each once, so a repeated number is a duplicate.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::observation::Observation;
use crate::time::Time;

const GENERATION_SIZE: usize = 1 << 15;

#[derive(Default)]
pub struct DuplicateFilter {
    window: Duration,
    hasher: RandomState,
    /// Time and IP id by packet hash. Each map covers one `window`, and the older is dropped whole.
    current: HashMap<u64, (Time, u16)>,
    previous: HashMap<u64, (Time, u16)>,
    current_since: Time,
}

impl DuplicateFilter {
    pub fn new(window: Duration) -> Self {
        Self { window, ..Self::default() }
    }

    /// A firewall can give a copy a new IP id. So within `any_id_within`, the id is not compared.
    pub fn is_duplicate(&mut self, observation: &Observation<'_>, any_id_within: Duration) -> bool {
        let at = observation.at;
        if at > self.current_since + self.window || self.current.len() >= GENERATION_SIZE {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.clear();
            self.current_since = at;
        }
        let mut record = *observation.record;
        // A copy from the far side of a router is on another VLAN.
        record.vlan = 0;
        let ip_id = std::mem::take(&mut record.ip_id);
        let fingerprint = self.hasher.hash_one((bytemuck::bytes_of(&record), observation.body));
        let earlier = self
            .current
            .insert(fingerprint, (at, ip_id))
            .or_else(|| self.previous.get(&fingerprint).copied());
        earlier.is_some_and(|(earlier, earlier_id)| {
            let apart = at.since(earlier).max(earlier.since(at));
            apart <= self.window && (earlier_id == ip_id || apart < any_id_within)
        })
    }
}
