//! Counts how full each limited table is, and how much it has turned away.

use std::time::Duration;

use crate::config::Limits;
use crate::report::{Warning, WarningCode};
use crate::time::Time;

pub struct Quota {
    /// The key under `[limits]`.
    key: &'static str,
    /// What `turned_away` counts, in the words of the warning.
    unit: &'static str,
    pub limit: usize,
    pub used: usize,
    turned_away: u64,
    /// The part of that count which the present warning is about.
    warned_of: u64,
    /// None if something was turned away since the last sweep.
    last_turned_away: Option<Time>,
}

impl Quota {
    fn new(key: &'static str, unit: &'static str, limit: usize) -> Self {
        Self { key, unit, limit, used: 0, turned_away: 0, warned_of: 0, last_turned_away: None }
    }

    pub fn is_full(&self) -> bool {
        self.used >= self.limit
    }

    /// Takes one place if there is one.
    pub fn take(&mut self) -> bool {
        let free = !self.is_full();
        self.used += usize::from(free);
        free
    }

    /// Takes a place even if the table is full. The caller frees places as soon as it can.
    pub fn force_take(&mut self) {
        self.used += 1;
    }

    pub fn release(&mut self, places: usize) {
        self.used -= places;
    }

    pub fn turn_away(&mut self, count: u64) {
        if count > 0 {
            self.turned_away += count;
            self.warned_of += count;
            self.last_turned_away = None;
        }
    }
}

pub struct Quotas {
    pub sessions: Quota,
    pub receivers: Quota,
    /// Only its limit is used here: each session counts its own receivers.
    pub receivers_per_session: Quota,
    pub pending_losses: Quota,
    pub topics: Quota,
    /// How many topics are idle, and so can be dropped to make room.
    pub idle_topics: usize,
    /// Events that the daemon has not yet taken. Every topic can raise one at the same moment.
    pub events: Quota,
    /// Settled losses and `Repair` entries. When this is full, they are forgotten early.
    pub remembered: Quota,
}

impl Quotas {
    pub fn new(limits: &Limits) -> Self {
        let &Limits { receivers_per_session: per_session, pending_losses, .. } = limits;
        Self {
            sessions: Quota::new("sessions", "packets", limits.sessions),
            receivers: Quota::new("receivers", "NAKs", limits.receivers),
            receivers_per_session: Quota::new("receivers_per_session", "NAKs", per_session),
            pending_losses: Quota::new("pending_losses", "NAKed sequence numbers", pending_losses),
            topics: Quota::new("topics", "messages and advertisements", limits.topics),
            idle_topics: 0,
            events: Quota::new("topics", "events", limits.topics.max(1 << 18)),
            remembered: Quota::new("pending_losses", "", pending_losses.saturating_mul(2)),
        }
    }

    /// Also checks `remembered`: losses that settle at once would else fill that without bound.
    pub fn take_loss(&mut self) -> bool {
        let is_backlogged =
            self.remembered.used >= self.remembered.limit + self.pending_losses.limit;
        let taken = !is_backlogged && self.pending_losses.take();
        self.pending_losses.turn_away(u64::from(!taken));
        taken
    }

    /// In a full table a new topic takes the place of an idle one, which goes at the next sweep.
    pub fn take_topic(&mut self) -> bool {
        let taken = self.topics.used < self.topics.limit.saturating_add(self.idle_topics);
        self.topics.used += usize::from(taken);
        self.topics.turn_away(u64::from(!taken));
        taken
    }

    /// Ends the warning of each table that has turned nothing away since `hold` before `now`.
    pub fn sweep(&mut self, last_packet: Time, now: Time, hold: Duration) {
        for quota in self.with_warnings() {
            if *quota.last_turned_away.get_or_insert(last_packet) + hold < now {
                quota.warned_of = 0;
            }
        }
    }

    fn with_warnings(&mut self) -> [&mut Quota; 6] {
        let Self { sessions, receivers, pending_losses, topics, events, .. } = self;
        [sessions, receivers, &mut self.receivers_per_session, pending_losses, topics, events]
    }

    pub fn turned_away(&mut self) -> u64 {
        self.with_warnings().iter().map(|quota| quota.turned_away).sum()
    }

    pub fn warnings(&mut self) -> impl Iterator<Item = Warning> {
        let reached = self.with_warnings().into_iter().filter(|quota| quota.warned_of > 0);
        reached.map(|Quota { key, unit, limit, warned_of, .. }| Warning {
            code: WarningCode::LimitReached,
            message: format!("limits.{key} ({limit}) was reached, and {warned_of} {unit} were not followed: raise it"),
        })
    }
}
