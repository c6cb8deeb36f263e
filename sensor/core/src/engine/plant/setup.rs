//! What an engine keeps, and the making of its plant and its shards.

use std::time::Duration;

use super::{CaptureReport, GroupPeaks, HostAgeing, Plant};
use crate::config::CoreConfig;
use crate::engine::map::PlantMap;
use crate::engine::quotas::Quotas;
use crate::engine::{SWEEP_INTERVAL, Shard};

#[derive(Clone)]
pub struct Setup {
    pub(in crate::engine) config: CoreConfig,
    /// Timelines have a limited span, warnings end, and the originals are kept for `diff`.
    pub(in crate::engine) is_daemon: bool,
    /// The caller must then call [`Plant::take_events`] regularly.
    pub keeps_events: bool,
    /// The caller must then call [`Plant::take_loss_records`] regularly.
    pub keeps_loss_records: bool,
    /// The caller must then call [`Shard::take_membership`] regularly.
    pub keeps_membership: bool,
    /// The caller must then call [`Plant::take_past`] regularly.
    pub keeps_past: bool,
}

impl Setup {
    /// Ended sessions, idle receivers and idle topics age out.
    pub fn for_daemon(config: &CoreConfig) -> Self {
        let (keeps_loss_records, keeps_membership, keeps_past) = (false, false, false);
        let config = config.clone();
        Self {
            config,
            is_daemon: true,
            keeps_events: true,
            keeps_loss_records,
            keeps_membership,
            keeps_past,
        }
    }

    /// For a report on whole files: ended sessions stay until the session limit is reached.
    pub fn for_files(config: &CoreConfig) -> Self {
        let mut setup = Self { is_daemon: false, keeps_events: false, ..Self::for_daemon(config) };
        let engine = &mut setup.config.engine;
        engine.session_retention = Duration::MAX;
        engine.receiver_retention = Duration::MAX;
        engine.topic_retention = Duration::MAX;
        setup
    }

    pub fn with_loss_records(self) -> Self {
        Self { keeps_loss_records: true, ..self }
    }

    pub fn with_membership(self) -> Self {
        Self { keeps_membership: true, ..self }
    }

    pub fn with_past(self) -> Self {
        Self { keeps_past: true, ..self }
    }

    /// Whether the shards need the whole payload of each original, for its digest.
    pub fn keeps_digests(&self) -> bool {
        self.is_daemon
    }

    /// `shards` must be from 1 to [`MAX_SHARDS`](crate::observation::MAX_SHARDS).
    pub fn build(&self, shards: usize) -> (Plant, Vec<Shard>) {
        let (config, quotas) = (&self.config, Quotas::new(&self.config.limits, shards));
        let warning_hold = if self.is_daemon { config.alerts.hold } else { Duration::MAX };
        let (now, frames, totals, mirror_losses, reports, events, loss_records, ended) =
            Default::default();
        let plant = Plant {
            config: config.clone(),
            is_reconfigured: false,
            keeps_digests: self.keeps_digests(),
            now,
            frames,
            frames_at_order: frames,
            capture: CaptureReport::new(&config.limits, warning_hold),
            groups: GroupPeaks::new(shards),
            map: PlantMap::new(&config.limits, self.is_daemon && self.keeps_past),
            hosts: HostAgeing::new(config.engine.receiver_retention != Duration::MAX),
            interval: SWEEP_INTERVAL,
            totals,
            blocks: vec![0; shards],
            mirror_losses,
            reports,
            events,
            event_quota: quotas.events.clone(),
            loss_records,
            ended,
            past: Default::default(),
        };
        let shard = |number| Shard::new(self, (number, shards as u32), quotas.clone());
        (plant, (0..shards as u32).map(shard).collect())
    }
}
