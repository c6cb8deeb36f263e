//! The state that all sessions share.

use std::time::Duration;

use super::SWEEP_INTERVAL;
use super::capture_health::CaptureHealth;
use super::duplicates::DuplicateFilter;
use super::group_peaks::GroupPeaks;
use super::names::NameCache;
use super::originals::OriginalStore;
use super::quotas::Quotas;
use super::timeline::SampleBudget;
use super::topic_refs::TopicRefRing;
use crate::config::CoreConfig;
use crate::report::{Event, EventKind, LossRecord, SourceName};
use crate::time::Time;

/// How far back a daemon's timelines reach, at least.
const TIMELINE_SPAN: Duration = Duration::from_secs(600);

pub struct Shared {
    pub config: CoreConfig,
    pub originals: OriginalStore,
    pub topic_refs: TopicRefRing,
    /// Whether to store digests and repair flags with the originals, for comparing sensors.
    pub keeps_digests: bool,
    pub duplicates: DuplicateFilter,
    pub quotas: Quotas,
    pub health: CaptureHealth,
    pub groups: GroupPeaks,
    pub names: NameCache,
    pub timelines: SampleBudget,
    /// From the last sweep to the next.
    pub sweep_interval: Duration,
    /// How long a warning outlasts its cause.
    pub warning_hold: Duration,
    /// Whether a receiver has aged out since the last check for hosts without receivers.
    pub receivers_have_gone: bool,
    /// Each is None if the caller has not asked for it.
    pub events: Option<Vec<Event>>,
    pub loss_records: Option<Vec<LossRecord>>,
}

impl Shared {
    pub fn new(config: &CoreConfig) -> Self {
        Self {
            config: config.clone(),
            originals: OriginalStore::new(config.limits.history_datagrams),
            duplicates: DuplicateFilter::new(config.engine.duplicate_window),
            quotas: Quotas::new(&config.limits),
            health: CaptureHealth::new(config.alerts.mirror_quiet),
            groups: GroupPeaks::new(),
            names: NameCache::default(),
            sweep_interval: SWEEP_INTERVAL,
            warning_hold: config.alerts.hold,
            timelines: SampleBudget::new(Some(TIMELINE_SPAN)),
            receivers_have_gone: false,
            events: Some(Vec::new()),
            loss_records: None,
            topic_refs: TopicRefRing::new(config.limits.history_datagrams),
            keeps_digests: true,
        }
    }

    /// Records an event. Returns it for the caller to complete, unless events are off or over their limit.
    pub fn record(
        &mut self,
        at: Time,
        kind: EventKind,
        source: &SourceName,
        message: impl FnOnce() -> String,
    ) -> Option<&mut Event> {
        let events = self.events.as_mut()?;
        if events.len() >= self.quotas.events.limit {
            self.quotas.events.turn_away(1);
            return None;
        }
        let (time, source, message) = (self.health.clock.wall(at), Some(*source), message());
        Some(events.push_mut(Event { time, kind, source, receiver: None, topic: None, message }))
    }
}
