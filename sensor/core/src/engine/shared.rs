//! The state that all sessions share.

use std::time::Duration;

use super::SWEEP_INTERVAL;
use super::cargo::Hold;
use super::copies::Copies;
use super::groups::Groups;
use super::history::History;
use super::room::Room;
use super::sight::Sight;
use super::timeline::Allowance;
use crate::config::CoreConfig;
use crate::report::{Event, EventKind, LossRecord, SourceName};
use crate::time::Time;

/// How far back a daemon's timelines reach, at least.
const TIMELINE_SPAN: Duration = Duration::from_secs(600);

pub struct Shared {
    pub config: CoreConfig,
    pub history: History,
    pub hold: Hold,
    /// Whether to store digests and repair flags with the originals, for comparing sensors.
    pub keeps_ledger: bool,
    pub copies: Copies,
    pub room: Room,
    pub sight: Sight,
    pub groups: Groups,
    pub timelines: Allowance,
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
            history: History::new(config.limits.history_datagrams),
            copies: Copies::new(config.engine.duplicate_window),
            room: Room::new(&config.limits),
            sight: Sight::new(config.alerts.mirror_quiet),
            groups: Groups::new(),
            sweep_interval: SWEEP_INTERVAL,
            warning_hold: config.alerts.hold,
            timelines: Allowance::new(Some(TIMELINE_SPAN)),
            receivers_have_gone: false,
            events: Some(Vec::new()),
            loss_records: None,
            hold: Hold::new(config.limits.history_datagrams),
            keeps_ledger: true,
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
        if events.len() >= self.room.events.limit() {
            self.room.events.turn_away(1);
            return None;
        }
        let (time, source, message) = (self.sight.clock.wall(at), Some(*source), message());
        Some(events.push_mut(Event { time, kind, source, receiver: None, topic: None, message }))
    }
}
