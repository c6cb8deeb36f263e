//! Sessions, recovery and liveness. No I/O and no clock: observations and the time go in,
//! snapshots come out.
//!
//! A packet does only the work that it alone can do. Whatever happens by the passing of time
//! happens in a sweep over the live sessions, ten times a second.

mod candidates;
mod copies;
mod history;
mod latency;
mod liveness;
mod loss;
mod receiver;
mod recovery;
mod repairs;
mod room;
mod session;
mod sight;
mod stream;
mod table;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod window;

use std::time::Duration;

use sensor_ebpf::{Kind, SessionKey};

use crate::capture::{Note, Observation, Sink};
use crate::config::Config;
use crate::report::Report;
use crate::time::Time;
use candidates::Candidates;
use copies::Copies;
use history::History;
use room::Room;
use sight::Sight;
use table::Table;

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// A change in the set of confirmed sessions, which the kernel's session map follows.
#[derive(Clone, Copy, Debug)]
pub enum Membership {
    Confirmed(SessionKey),
    Retired(SessionKey),
}

/// What all sessions share.
struct Shared {
    config: Config,
    history: History,
    copies: Copies,
    room: Room,
    sight: Sight,
}

pub struct Engine {
    now: Time,
    next_sweep: Time,
    table: Table,
    candidates: Candidates,
    shared: Shared,
    /// None where no kernel map follows.
    membership: Option<Vec<Membership>>,
}

impl Engine {
    /// For a daemon: ended sessions and idle receivers age out.
    pub fn new(config: &Config) -> Self {
        Self {
            now: Time::default(),
            next_sweep: Time::default(),
            table: Table::default(),
            candidates: Candidates::new(config.limits.candidates),
            shared: Shared {
                config: config.clone(),
                history: History::new(config.limits.history_datagrams),
                copies: Copies::new(config.engine.duplicate_window),
                room: Room::new(&config.limits),
                sight: Sight::new(config.alerts.mirror_quiet),
            },
            membership: Some(Vec::new()),
        }
    }

    /// For a report on whole files: ended sessions stay until their room is needed.
    pub fn keeping_ended(config: &Config) -> Self {
        let mut config = config.clone();
        config.engine.session_retention = Duration::MAX;
        config.engine.receiver_retention = Duration::MAX;
        Self { membership: None, ..Self::new(&config) }
    }

    /// The capture has ended: answered losses are recovered.
    pub fn finish(&mut self) {
        self.shared.sight.finish();
        self.table.finish(self.now, &mut self.shared);
    }

    /// Cheap for sessions that have not changed. `findings` is left to the diagnosis.
    pub fn snapshot(&mut self) -> Report {
        let Shared { sight, room, .. } = &self.shared;
        Report {
            capture: sight.report(room, self.candidates.unconfirmed_frames()),
            sessions: self.table.reports(sight.clock),
            sessions_omitted: self.table.omitted(),
            findings: Vec::new(),
            retired: self.table.retired(),
            now: self.now,
            clock: sight.clock,
        }
    }

    /// The changes since the last call. A daemon must call this regularly.
    pub fn take_membership(&mut self) -> Vec<Membership> {
        self.membership.as_mut().map(std::mem::take).unwrap_or_default()
    }

    #[cold]
    fn sweep_up_to(&mut self, now: Time) {
        self.shared.sight.begin(now);
        // A file skips the moments in which a live sensor would have swept. The one that counts is
        // the last before the mirror is known to be quiet.
        let last_sighted = self.shared.sight.quiet_from() - Duration::from_nanos(1);
        if self.next_sweep < last_sighted && last_sighted < now {
            self.sweep(last_sighted);
        }
        self.sweep(now);
        let interval = SWEEP_INTERVAL.as_nanos() as u64;
        self.next_sweep = Time(now.0 - now.0 % interval) + SWEEP_INTERVAL;
    }

    fn sweep(&mut self, now: Time) {
        self.shared.sight.sweep(now);
        self.table.sweep(now, &mut self.shared);
        self.candidates.expire(now - self.shared.config.timers.activity_timeout);
        let ended_before = now - self.shared.config.engine.session_retention;
        while let Some(key) = self.table.retire_ended(ended_before, &mut self.shared) {
            self.announce(Membership::Retired(key));
        }
    }

    fn announce(&mut self, change: Membership) {
        if let Some(changes) = &mut self.membership {
            changes.push(change);
        }
    }

    /// A packet of no known session.
    #[cold]
    fn consider(&mut self, observation: &Observation<'_>) {
        let key = observation.record.session;
        match observation.record.kind() {
            Kind::Unreachable => {
                if let Some(session) = self.table.newest_at_endpoint(key) {
                    session.observe(observation, &mut self.shared);
                }
            }
            Kind::Resolution | Kind::Suspect | Kind::Other => {}
            _ => {
                let Some(packets) = self.candidates.offer(observation) else { return };
                if !self.admit(key, packets[0].at()) {
                    return self.shared.room.sessions.turn_away(packets.len() as u64);
                }
                for packet in &packets {
                    self.deliver(&packet.observation());
                }
            }
        }
    }

    fn admit(&mut self, key: SessionKey, at: Time) -> bool {
        if self.shared.room.sessions.is_full() {
            let Some(ended) = self.table.retire_for_room(&mut self.shared) else { return false };
            self.announce(Membership::Retired(ended));
        }
        self.table.insert(key, at, &mut self.shared);
        self.announce(Membership::Confirmed(key));
        true
    }

    /// False if the session is not known.
    #[inline]
    fn deliver(&mut self, observation: &Observation<'_>) -> bool {
        self.table.deliver(observation, &mut self.shared)
    }
}

impl Sink for Engine {
    #[inline]
    fn observe(&mut self, observation: &Observation<'_>) {
        self.other_frames(observation.at, 1);
        if !self.deliver(observation) {
            self.consider(observation);
        }
    }

    #[inline]
    fn other_frames(&mut self, at: Time, count: u64) {
        self.advance(at);
        self.shared.sight.count_frames(self.now, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        // The clock stays where it is: what the note says must be known before time passes.
        let at = at.max(self.now);
        let sight = &mut self.shared.sight;
        match note {
            Note::Dropped { stage, frames } => sight.dropped(at, stage, frames),
            Note::Link { interface, up } => sight.link(at, interface, up),
            Note::Warning(warning) => sight.warn(warning),
            Note::WallClock(offset) => {
                sight.clock = offset;
                self.table.forget_reports();
            }
            Note::Missed { session, traffic } => {
                if let Some(session) = self.table.wake(session) {
                    sight.lbtrm_frames += traffic.packets.iter().sum::<u64>();
                    session.missed(at, &traffic);
                }
            }
        }
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        if now >= self.next_sweep && now > self.now {
            self.sweep_up_to(now);
        }
        self.now = self.now.max(now);
    }
}
