//! What the source last did about each sequence number that was NAKed or resent.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;

use super::room::Bound;
use crate::time::Time;

#[derive(Clone, Copy, Default)]
pub struct Repair {
    pub resent: Option<Time>,
    pub refused: Option<Time>,
    touched: Time,
}

#[derive(Default)]
pub struct Repairs {
    by_sqn: HashMap<u64, Repair>,
    /// Each sequence number once, roughly by age.
    ages: VecDeque<(Time, u64)>,
}

impl Repairs {
    pub fn get(&self, sqn: u64) -> Repair {
        self.by_sqn.get(&sqn).copied().unwrap_or_default()
    }

    /// None if there is no room for a new one.
    pub fn touch(&mut self, sqn: u64, at: Time, room: &mut Bound) -> Option<&mut Repair> {
        let repair = match self.by_sqn.entry(sqn) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if room.take() => {
                self.ages.push_back((at, sqn));
                entry.insert(Repair::default())
            }
            Entry::Vacant(_) => return None,
        };
        repair.touched = at;
        Some(repair)
    }

    pub fn expire(&mut self, now: Time, keep: Duration, room: &mut Bound) {
        while let Some((_, sqn)) = self.ages.pop_front_if(|(at, _)| *at + keep < now) {
            let touched = self.get(sqn).touched;
            if touched + keep < now {
                self.by_sqn.remove(&sqn);
                room.release(1);
                if self.by_sqn.is_empty() {
                    *self = Self::default();
                }
            } else {
                self.ages.push_back((touched, sqn));
            }
        }
    }

    pub fn len(&self) -> usize {
        self.by_sqn.len()
    }
}
