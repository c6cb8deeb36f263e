//! Tells the mirror's copies from packets that were really sent again.
//!
//! Originals need none of this: a source sends each of them once.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::capture::Observation;
use crate::time::Time;

const GENERATION_SIZE: usize = 1 << 15;

pub struct Copies {
    window: Duration,
    hasher: RandomState,
    /// Fingerprints and their times, in two generations of a window each.
    current: HashMap<u64, Time>,
    previous: HashMap<u64, Time>,
    current_since: Time,
}

impl Copies {
    pub fn new(window: Duration) -> Self {
        Self {
            window,
            hasher: RandomState::default(),
            current: HashMap::default(),
            previous: HashMap::default(),
            current_since: Time::default(),
        }
    }

    pub fn is_copy(&mut self, observation: &Observation<'_>) -> bool {
        let at = observation.at;
        if at > self.current_since + self.window || self.current.len() >= GENERATION_SIZE {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.clear();
            self.current_since = at;
        }
        let mut record = *observation.record;
        // A copy from the far side of a router is on another VLAN.
        record.vlan = 0;
        let fingerprint = self.hasher.hash_one((bytemuck::bytes_of(&record), observation.body));
        let earlier = self
            .current
            .insert(fingerprint, at)
            .or_else(|| self.previous.get(&fingerprint).copied());
        earlier.is_some_and(|earlier| at.since(earlier).max(earlier.since(at)) <= self.window)
    }
}
