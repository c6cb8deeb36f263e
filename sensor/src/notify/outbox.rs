//! What one target has been told, and what it is owed. It reads no clock.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::report::Severity;

pub enum News {
    Fresh(Arc<Alert>),
    /// It fired before the sensor restarted, and must not page again.
    EndOnly(Arc<Alert>),
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub min_severity: Severity,
    /// How often a firing alert is sent again.
    pub repeat: Duration,
    /// How many times its end is.
    pub end_repeats: u32,
    /// An alert that arrives late still fires at the target for as long as it did here, up to this.
    pub hold: Duration,
    /// How many resolved alerts are kept.
    pub backlog: usize,
}

/// One alert to send.
#[derive(Clone)]
pub struct Letter {
    pub alert: Arc<Alert>,
    /// Also for an alert that has ended, if the target never heard of it.
    pub firing: bool,
}

#[derive(Default)]
pub struct Outbox {
    slots: HashMap<Labels, Slot>,
}

struct Slot {
    alert: Arc<Alert>,
    told: Told,
    /// When it was last sent, or else when it came.
    touched: Instant,
    /// Failures since then. One that the target chokes on must not block the rest.
    failures: u32,
}

#[derive(Clone, Copy)]
enum Told {
    Nothing,
    /// No `since` if an earlier run told it.
    Firing {
        since: Option<Instant>,
    },
    End {
        times: u32,
    },
}

impl Slot {
    fn due(&self, policy: &Policy) -> (Instant, bool) {
        let repeat = self.touched + policy.repeat;
        match (self.told, self.alert.ends_at) {
            (Told::Nothing, _) => (self.touched, true),
            (Told::Firing { .. }, None) => (repeat, true),
            (Told::Firing { since }, Some(end)) => {
                let hold = end.since(self.alert.starts_at).min(policy.hold);
                let release = since.map_or(self.touched, |since| since + hold);
                if release <= repeat { (release, false) } else { (repeat, true) }
            }
            (Told::End { .. }, _) => (repeat, false),
        }
    }

    fn is_owed(&self) -> bool {
        match self.told {
            Told::Nothing => true,
            Told::Firing { .. } => self.alert.ends_at.is_some(),
            Told::End { .. } => false,
        }
    }
}

impl Outbox {
    /// Returns how many alerts were lost for want of room.
    pub fn post(&mut self, news: &[News], policy: &Policy, now: Instant) -> u64 {
        for news in news {
            let (alert, told) = match news {
                News::Fresh(alert) => (alert, Told::Nothing),
                News::EndOnly(alert) => (alert, Told::Firing { since: None }),
            };
            let slot = Slot { alert: alert.clone(), told, touched: now, failures: 0 };
            match self.slots.get_mut(&alert.labels) {
                Some(old) if is_same_firing(&old.alert, alert) => old.alert = slot.alert,
                Some(old) => *old = slot,
                None if alert.labels.severity < policy.min_severity => {}
                None => drop(self.slots.insert(alert.labels.clone(), slot)),
            }
        }
        self.trim(policy.backlog)
    }

    /// Firing alerts stay: `limits.alerts` bounds them. Of the rest the least severe go first, and
    /// of those the oldest.
    fn trim(&mut self, backlog: usize) -> u64 {
        if self.slots.len() <= backlog {
            return 0;
        }
        let mut ended: Vec<_> =
            self.slots.values().filter(|slot| slot.alert.ends_at.is_some()).collect();
        let excess = ended.len().saturating_sub(backlog);
        ended.sort_by_key(|slot| (slot.is_owed(), slot.alert.labels.severity, slot.alert.ends_at));
        let lost = ended[..excess].iter().filter(|slot| slot.is_owed()).count();
        let evicted: Vec<_> = ended[..excess].iter().map(|slot| slot.alert.clone()).collect();
        evicted.iter().for_each(|alert| drop(self.slots.remove(&alert.labels)));
        lost as u64
    }

    pub fn next_due(&self, policy: &Policy) -> Option<Instant> {
        self.slots.values().map(|slot| slot.due(policy).0).min()
    }

    /// At most `limit` of those that are due: news before repeats, the most severe first.
    pub fn due(&self, policy: &Policy, now: Instant, limit: usize) -> Vec<Letter> {
        let mut due: Vec<_> =
            self.slots.values().filter(|slot| slot.due(policy).0 <= now).collect();
        due.sort_by_key(|slot| {
            let alert = &slot.alert;
            (slot.failures, !slot.is_owed(), Reverse(alert.labels.severity), alert.starts_at)
        });
        let letter = |slot: &Slot| Letter { alert: slot.alert.clone(), firing: slot.due(policy).1 };
        due.into_iter().take(limit).map(letter).collect()
    }

    /// The target has taken the letter, or refused it for good.
    pub fn settle(&mut self, letter: &Letter, policy: &Policy, now: Instant) {
        let Some(slot) = self.slots.get_mut(&letter.alert.labels) else { return };
        if !is_same_firing(&letter.alert, &slot.alert) {
            return;
        }
        (slot.touched, slot.failures) = (now, 0);
        slot.told = match (slot.told, letter.firing) {
            (Told::Firing { since }, true) => Told::Firing { since },
            (_, true) => Told::Firing { since: Some(now) },
            (Told::End { times }, false) => Told::End { times: times + 1 },
            (_, false) => Told::End { times: 1 },
        };
        if matches!(slot.told, Told::End { times } if times > policy.end_repeats) {
            self.slots.remove(&letter.alert.labels);
        }
    }

    pub fn fail(&mut self, letter: &Letter) {
        if let Some(slot) = self.slots.get_mut(&letter.alert.labels) {
            slot.failures = slot.failures.saturating_add(1);
        }
    }

    pub fn owed(&self) -> u64 {
        self.slots.values().filter(|slot| slot.is_owed()).count() as u64
    }
}

/// Whether `later` goes on from `earlier`, rather than firing anew.
fn is_same_firing(earlier: &Alert, later: &Alert) -> bool {
    earlier.starts_at == later.starts_at && (earlier.ends_at.is_none() || later.ends_at.is_some())
}
