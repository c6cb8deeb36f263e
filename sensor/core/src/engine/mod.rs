//! Sessions, recovery and liveness. No I/O and no clock: observations and the time go in,
//! snapshots come out.
//!
//! A packet does only the work that it alone can do. Whatever happens by the passing of time
//! happens in a sweep over the live sessions, up to ten times a second.

mod admission;
mod candidates;
mod capture_health;
mod comparison;
mod duplicates;
mod group_peaks;
mod icmp;
mod idle;
mod intervals;
mod lazy_array;
mod liveness;
mod mirror_gaps;
mod names;
mod one_way_mirror;
mod originals;
mod profiles;
mod quotas;
mod rates;
mod recovery;
mod sequence;
mod session;
mod session_table;
mod shared;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod timeline;
mod topic_refs;
mod topics;
#[cfg(test)]
mod verdict_tests;
mod waiting_naks;

use std::sync::Arc;
use std::time::Duration;

use candidates::Candidates;
pub use comparison::{OriginalStatus, Watched, digest};
use duplicates::DuplicateFilter;
use sensor_ebpf::{Record, SessionKey};
use session_table::SessionTable;
use shared::Shared;
use timeline::SampleBudget;
use topics::AdvertisedTopics;
pub use waiting_naks::WaitingNaks;

use crate::config::CoreConfig;
use crate::observation::{Note, Observation, Sink};
use crate::report::{Event, LossRecord, Report, Session};
use crate::time::Time;

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// The sweep interval doubles at each of these session counts, as each session costs cache misses.
const SWEEP_SLOWDOWNS: [usize; 2] = [300, 900];

/// A change in the set of confirmed sessions, which the kernel's session map follows.
#[derive(Clone, Copy, Debug)]
pub enum Membership {
    Confirmed(SessionKey),
    Retired(SessionKey),
}

pub struct Engine {
    now: Time,
    next_sweep: Time,
    /// None before the first sweep.
    next_topic_check: Option<Time>,
    table: SessionTable,
    candidates: Candidates,
    advertised: AdvertisedTopics,
    shared: Shared,
    /// None when reading files, where there is no kernel map to update.
    membership: Option<Vec<Membership>>,
}

impl Engine {
    /// For a daemon: ended sessions, idle receivers and idle topics age out.
    pub fn new(config: &CoreConfig) -> Self {
        Self {
            now: Time::default(),
            next_sweep: Time::default(),
            next_topic_check: None,
            table: SessionTable::new(true),
            advertised: AdvertisedTopics::new(config.limits.topics),
            candidates: Candidates::new(config.limits.candidates),
            shared: Shared::new(config),
            membership: Some(Vec::new()),
        }
    }

    /// For a report on whole files: ended sessions stay until the session limit is reached.
    pub fn keeping_ended(config: &CoreConfig) -> Self {
        let mut config = config.clone();
        config.engine.session_retention = Duration::MAX;
        config.engine.receiver_retention = Duration::MAX;
        config.engine.topic_retention = Duration::MAX;
        let mut engine =
            Self { membership: None, table: SessionTable::new(false), ..Self::new(&config) };
        engine.shared.timelines = SampleBudget::new(None);
        engine.shared.warning_hold = Duration::MAX;
        engine.shared.events = None;
        engine.shared.keeps_digests = false;
        engine
    }

    pub fn with_events(mut self) -> Self {
        self.shared.events.get_or_insert_default();
        self
    }

    /// The caller must then call [`Engine::take_loss_records`] regularly.
    pub fn with_loss_records(mut self) -> Self {
        self.shared.loss_records.get_or_insert_default();
        self
    }

    /// The losses that have settled since the last call; after `finish`, the pending ones too.
    pub fn take_loss_records(&mut self) -> Vec<LossRecord> {
        self.shared.loss_records.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Takes new timers and thresholds. The limits stay as they are.
    pub fn reconfigure(&mut self, config: &CoreConfig) {
        let Shared { config: current, duplicates, health, .. } = &mut self.shared;
        *current = CoreConfig { limits: current.limits.clone(), ..config.clone() };
        *duplicates = DuplicateFilter::new(config.engine.duplicate_window);
        health.quiet_after = config.alerts.mirror_quiet;
        self.shared.warning_hold = config.alerts.hold;
        self.table.all_mut().for_each(|session| session.outdate_profiles());
    }

    /// The capture has ended: answered losses are recovered.
    pub fn finish(&mut self) {
        self.shared.health.finish();
        self.table.finish(self.now, &mut self.shared);
    }

    /// Cheap for sessions that have not changed. `diagnosis::diagnose` adds the findings.
    pub fn snapshot(&mut self) -> Report {
        let sessions = self.table.reports(self.now, &self.shared);
        let Shared { health, quotas, groups, warning_hold, .. } = &mut self.shared;
        let since = self.now - *warning_hold;
        let mut capture = health.report(quotas, self.candidates.unconfirmed_frames, since);
        capture.warnings.extend(one_way_mirror::warnings(&sessions, since));
        capture.warnings.extend(idle::warning(&sessions));
        Report {
            capture,
            sessions,
            groups: groups.report(health.clock),
            sessions_omitted: self.table.omitted,
            retired: Arc::clone(&self.table.retired),
            now: self.now,
            clock: health.clock,
            ..Report::default()
        }
    }

    /// The time between sweeps. Snapshots that are taken more often show little that is new.
    pub fn sweep_interval(&self) -> Duration {
        self.shared.sweep_interval
    }

    /// The changes since the last call. A daemon must call this regularly.
    pub fn take_membership(&mut self) -> Vec<Membership> {
        self.membership.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The events since the last call, nearly in time order. A daemon must call this regularly.
    pub fn take_events(&mut self) -> Vec<Event> {
        let mut events = self.shared.events.as_mut().map(std::mem::take).unwrap_or_default();
        events.sort_by_key(|event| event.time);
        events
    }

    /// The final reports of sessions that have ended since the last call. A session that gets a
    /// late packet is returned again. A daemon must call this regularly.
    pub fn take_ended(&mut self) -> Vec<Arc<Session>> {
        self.table.take_ended()
    }

    /// For the fuzzer. Panics unless each quota counts what the sessions hold, and is in bounds.
    pub fn assert_quotas(&mut self) {
        let held = self.table.all_mut().map(|session| session.quota_use());
        let held = held.fold([0; 4], |sum, more| std::array::from_fn(|nth| sum[nth] + more[nth]));
        let (quotas, limits) = (&self.shared.quotas, &self.shared.config.limits);
        let counted =
            [&quotas.topics, &quotas.receivers, &quotas.pending_losses, &quotas.remembered];
        assert_eq!(counted.map(|quota| quota.used), held);
        assert_eq!(quotas.sessions.used, self.table.in_order().count());
        let [topics, receivers, pending, remembered] = held;
        assert!(quotas.sessions.used <= limits.sessions && receivers <= limits.receivers);
        // These two pass their limits until the next sweep, by as much as `take_topic` and
        // `take_loss` allow.
        assert!(topics <= 2 * limits.topics && pending + remembered <= 4 * limits.pending_losses);
    }

    #[cold]
    fn sweep_up_to(&mut self, now: Time) {
        self.shared.health.begin(now);
        // A file has no sweeps between its frames, as a live sensor has. To get the same result,
        // sweep once just before the mirror would count as quiet.
        let before_quiet = self.shared.health.quiet_from() - Duration::from_nanos(1);
        if self.next_sweep < before_quiet && before_quiet < now {
            self.sweep(before_quiet);
        }
        self.sweep(now);
        let interval = SWEEP_INTERVAL
            * (1 << SWEEP_SLOWDOWNS.partition_point(|&sessions| sessions <= self.table.active()));
        self.next_sweep = Time(now.0 - now.0 % interval.as_nanos() as u64) + interval;
        self.shared.sweep_interval = interval;
    }

    fn sweep(&mut self, now: Time) {
        self.shared.health.sweep(now);
        self.shared.groups.sweep(now, self.shared.config.engine.window);
        self.shared.quotas.sweep(self.now, now, self.shared.warning_hold);
        self.shared.timelines.begin_sweep();
        self.table.sweep(now, &mut self.shared);
        self.age_topics(now);
        self.candidates.expire(now - self.shared.config.timers.activity_timeout);
        let ended_before = now - self.shared.config.engine.session_retention;
        while let Some(key) = self.table.retire_ended(ended_before, &mut self.shared) {
            self.announce(Membership::Retired(key));
        }
        if self.shared.config.engine.receiver_retention != Duration::MAX {
            self.table.drop_past_hosts(now, &mut self.shared);
        }
    }

    fn announce(&mut self, change: Membership) {
        if let Some(changes) = &mut self.membership {
            changes.push(change);
        }
    }
}

impl Sink for Engine {
    #[inline(always)]
    fn expect(&mut self, record: &Record) {
        self.table.expect(record);
    }

    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        self.other_frames(observation.at, 1);
        if !self.table.deliver(observation, &mut self.shared) {
            self.observe_unknown(observation);
        }
    }

    #[inline(always)]
    fn other_frames(&mut self, at: Time, count: u64) {
        self.advance(at);
        self.shared.health.count_frames(self.now, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        // Do not advance the clock here: a sweep must know of a drop before it judges that time.
        let at = at.max(self.now);
        let health = &mut self.shared.health;
        match note {
            Note::Dropped { stage, frames } => health.dropped(at, stage, frames),
            Note::Link { interface, up } => health.link(at, interface, up),
            Note::Warning(warning) => health.warn(warning),
            Note::WallClock(offset) => {
                health.clock = offset;
                self.table.all_mut().for_each(|session| session.forget_report());
            }
            Note::Missed { session, traffic } => {
                if let Some(session) = self.table.activate(session) {
                    session.missed(at, &traffic, &mut self.shared);
                }
            }
        }
    }

    #[inline(always)]
    fn advance(&mut self, now: Time) {
        if now >= self.next_sweep && now > self.now {
            self.sweep_up_to(now);
        }
        self.now = self.now.max(now);
    }
}
