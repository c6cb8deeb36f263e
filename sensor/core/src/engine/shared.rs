//! The state that all of a shard's sessions share.

use std::time::Duration;

use super::capture_health::CaptureHealth;
use super::duplicates::DuplicateFilter;
use super::group_counts::GroupCounts;
use super::names::NameCache;
use super::orders::Totals;
use super::originals::OriginalStore;
use super::past_log::{PastLog, PastPart};
use super::quotas::Quotas;
use super::recovery::LossStore;
use super::topic_refs::TopicRefRing;
use super::{SWEEP_INTERVAL, Setup};
use crate::config::CoreConfig;
use crate::report::{Event, EventKind, LossRecord, SourceName};
use crate::time::{Time, WallOffset};

/// How far back a daemon's timelines reach, at least.
const TIMELINE_SPAN: Duration = Duration::from_secs(600);

pub struct Shared {
    pub config: CoreConfig,
    /// Rises with each reload.
    pub config_number: u32,
    pub originals: OriginalStore,
    pub topic_refs: TopicRefRing,
    /// Whether to store digests and repair flags with the originals, for comparing sensors.
    pub keeps_digests: bool,
    pub losses: LossStore,
    pub duplicates: DuplicateFilter,
    pub quotas: Quotas,
    pub health: CaptureHealth,
    pub groups: GroupCounts,
    pub names: NameCache,
    /// The counts of all shards, as of the sweep before the latest.
    pub plant: Totals,
    /// How far back a timeline must reach. None keeps a session's whole life.
    pub timeline_span: Option<Duration>,
    first_sweep: Option<Time>,
    /// The time of the sweep before the latest.
    pub previous_sweep: Time,
    /// From that sweep to the latest, if packets kept coming.
    pub sweep_interval: Duration,
    /// How much later than ordered the latest sweep began. Only a live shard is late.
    pub sweep_delay: Duration,
    /// Whether a receiver has aged out since the last sweep.
    pub receivers_have_gone: bool,
    /// Each is None if the caller has not asked for it.
    pub events: Option<Vec<Event>>,
    pub loss_records: Option<Vec<LossRecord>>,
    pub past: Option<Box<PastLog>>,
}

impl Shared {
    pub fn new(setup: &Setup, shards: u32, quotas: Quotas) -> Self {
        let (config, datagrams) = (&setup.config, setup.config.limits.history_datagrams);
        Self {
            config: config.clone(),
            config_number: 0,
            originals: OriginalStore::new(datagrams, shards),
            topic_refs: TopicRefRing::new(datagrams.div_ceil(shards as usize)),
            keeps_digests: setup.keeps_digests(),
            losses: LossStore::default(),
            duplicates: DuplicateFilter::new(config.engine.duplicate_window),
            quotas,
            health: CaptureHealth::default(),
            groups: GroupCounts::new(),
            names: NameCache::default(),
            plant: Totals::default(),
            timeline_span: setup.is_daemon.then_some(TIMELINE_SPAN),
            first_sweep: None,
            previous_sweep: Time::default(),
            sweep_interval: SWEEP_INTERVAL,
            sweep_delay: Duration::ZERO,
            receivers_have_gone: false,
            events: setup.keeps_events.then(Vec::new),
            loss_records: setup.keeps_loss_records.then(Vec::new),
            past: setup.keeps_past.then(|| Box::new(PastLog::new(&config.limits))),
        }
    }

    pub fn clock(&self) -> WallOffset {
        self.health.counts.clock
    }

    /// `now` is the time of the latest sweep.
    pub fn take_past(&mut self, now: Time, is_last: bool) -> PastPart {
        let clock = self.clock();
        let Some(log) = self.past.as_mut().filter(|_| now != Time::default()) else {
            return PastPart::default();
        };
        log.records.coverage.extend(self.health.take_new_coverage());
        log.take(clock.wall(*self.first_sweep.get_or_insert(now)), clock.wall(now), is_last)
    }

    /// Records an event. Returns it for the caller to complete, unless events are off or over their limit.
    pub fn record(
        &mut self,
        at: Time,
        kind: EventKind,
        source: &SourceName,
        message: impl FnOnce() -> String,
    ) -> Option<&mut Event> {
        let (time, events) = (self.clock().wall(at), self.events.as_mut()?);
        if !self.quotas.events.take() {
            self.quotas.events.turn_away(1);
            return None;
        }
        let (source, message) = (Some(*source), message());
        Some(events.push_mut(Event { time, kind, source, receiver: None, topic: None, message }))
    }
}
