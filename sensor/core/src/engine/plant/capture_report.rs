//! The capture's part of the report: the shards' counts added up, and the warnings that follow.

use std::time::Duration;

use sensor_ebpf::Layer;

use crate::config::Limits;
use crate::engine::capture_counts::{CaptureCounts, FrameCounts};
use crate::engine::quotas::{self, Refusals};
use crate::report::{Capture, Dropped, Warning, WarningCode};
use crate::time::Time;
use crate::words::counted;

const MAX_WARNINGS: usize = 64;

/// A table with a limit, and what it has turned away.
struct LimitedTable {
    /// The key under `[limits]`.
    key: &'static str,
    /// What it turns away, in the words of the warning.
    unit: &'static str,
    limit: usize,
    /// The count that the present warning is about.
    warned_of: u64,
    /// None if something was turned away since the last sweep.
    last_refusal: Option<Time>,
}

#[derive(Default)]
pub struct CaptureReport {
    /// Of all shards, as of the latest replies.
    pub counts: CaptureCounts,
    /// How long a warning outlasts its cause.
    pub warning_hold: Duration,
    /// In the order of [`Refusals`].
    tables: Vec<LimitedTable>,
    turned_away: u64,
    /// The count of duplicates at the last sweep, and when it last rose.
    last_duplicate: (u64, Time),
    /// The latest sweep that found the mirror quiet, and the count of LBT-RM frames then.
    last_quiet: (Time, u64),
    warnings: Vec<Warning>,
    finished: bool,
}

impl CaptureReport {
    pub fn new(limits: &Limits, warning_hold: Duration) -> Self {
        let table = |(key, unit, limit)| LimitedTable {
            key,
            unit,
            limit,
            warned_of: 0,
            last_refusal: None,
        };
        Self { tables: quotas::tables(limits).map(table).into(), warning_hold, ..Self::default() }
    }

    /// Call before adding each shard's reply. A shard's counts are totals since the start.
    pub fn begin_merge(&mut self, frames: FrameCounts) {
        self.counts = CaptureCounts { frames, ..CaptureCounts::default() };
    }

    pub fn add(&mut self, counts: &CaptureCounts, refusals: Refusals, warnings: Vec<Warning>) {
        self.counts += counts;
        for (table, count) in self.tables.iter_mut().zip(refusals).filter(|&(_, count)| count > 0) {
            (table.warned_of, table.last_refusal) = (table.warned_of + count, None);
            self.turned_away += count;
        }
        self.warnings.extend(warnings.into_iter().take(MAX_WARNINGS - self.warnings.len()));
    }

    pub fn sweep(&mut self, now: Time, was_quiet: bool) {
        if was_quiet {
            self.last_quiet = (now, self.counts.lbtrm_frames);
        }
        if self.counts.duplicates > self.last_duplicate.0 {
            self.last_duplicate = (self.counts.duplicates, now);
        }
        let last_frame = self.counts.frames.last;
        for table in &mut self.tables {
            if *table.last_refusal.get_or_insert(last_frame) + self.warning_hold < now {
                table.warned_of = 0;
            }
        }
    }

    /// Returns true if other frames came back after the mirror was last quiet, but no LBT-RM did.
    /// The sources had then gone, and the mirror was fine.
    pub fn finish(&mut self) -> bool {
        self.finished = true;
        let (quiet_at, lbtrm_frames) = self.last_quiet;
        self.counts.frames.last >= quiet_at && self.counts.lbtrm_frames == lbtrm_frames
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// The last time at which the sensor or the mirror lost frames, or the mirror was quiet.
    pub fn blind_until(&self) -> Time {
        self.counts
            .last_drop
            .unwrap_or_default()
            .max(self.counts.last_mirror_loss)
            .max(self.last_quiet.0)
    }

    /// A warning whose cause ended before `since` is left out.
    pub fn report(&self, since: Time) -> Capture {
        let (counts, frames) = (&self.counts, self.counts.frames);
        let seen = |time| (frames.all > 0).then(|| counts.clock.wall(time));
        let warnings = self.warnings.iter().cloned().chain(self.own_warnings(since));
        Capture {
            frames: frames.all.saturating_sub(counts.duplicates),
            lbtrm_frames: counts.lbtrm_frames,
            duplicates: counts.duplicates,
            malformed: counts.malformed,
            unconfirmed_frames: counts.unconfirmed_frames,
            mirror_lost: counts.mirror_lost,
            last_gap_beyond_window: counts.last_gap_beyond_window,
            watching_since: frames.watching_since.unwrap_or_default(),
            first_frame: seen(frames.first),
            last_frame: seen(frames.last),
            dropped: Dropped { limits: counts.dropped.limits + self.turned_away, ..counts.dropped },
            crc_errors: counts.crc_errors,
            timestamps: counts.timestamps,
            not_understood: self.not_understood(),
            links: counts.links.clone(),
            warnings: warnings.chain(self.limit_warnings()).collect(),
            quiet_since: frames.quiet_since(),
        }
    }

    fn not_understood(&self) -> Option<(String, u64)> {
        let (frames, header) = self.counts.not_understood;
        let header = match header.parts()? {
            (Layer::EtherType, number) => format!("EtherType {number:#06x}"),
            (Layer::IpProtocol, number) => format!("a tunnel with IP protocol {number}"),
            (Layer::GreProtocol, number) => format!("a GRE tunnel with protocol {number:#06x}"),
            (Layer::UdpPort, number) => format!("a tunnel to UDP port {number}"),
            (Layer::TooManyTunnels, most) => format!("a tunnel inside {most} others"),
        };
        Some((header, frames))
    }

    fn limit_warnings(&self) -> impl Iterator<Item = Warning> {
        let reached = self.tables.iter().filter(|table| table.warned_of > 0);
        reached.map(|LimitedTable { key, unit, limit, warned_of, .. }| Warning {
            code: WarningCode::LimitReached,
            message: format!("limits.{key} ({limit}) was reached, and {warned_of} {unit} were not followed: raise it"),
        })
    }

    fn own_warnings(&self, since: Time) -> Vec<Warning> {
        let (counts, mut warnings) = (&self.counts, Vec::new());
        let mut warn = |code, message| warnings.push(Warning { code, message });
        if counts.lbtrm_frames == 0 && (counts.frames.all > 0 || self.finished) {
            let frames = counts.frames.all;
            let check = "check that the mirror carries the UM network's multicast";
            let advice = match self.not_understood() {
                None => check.to_owned(),
                Some((header, count)) if count < frames / 2 => {
                    format!("{check}. The sensor cannot read {header}, which {count} of them have")
                }
                Some((header, count)) => format!(
                    "{count} of them have {header}, which the sensor cannot read: have the mirror send plain frames, or use ERSPAN, GRE, VXLAN (port 4789) or Geneve"
                ),
            };
            let message = format!("no LBT-RM session was found in {frames} frames: {advice}");
            warn(WarningCode::NoLbtrm, message);
        }
        if counts.duplicates > self.last_duplicate.0
            || counts.duplicates > 0 && self.last_duplicate.1 >= since
        {
            let duplicates = counted(counts.duplicates, "frame");
            let message = format!(
                "the mirror's copies of other frames are left out ({duplicates}): mirror each packet once, on ingress or on egress"
            );
            warn(WarningCode::Duplicates, message);
        }
        if counts.mirror_lost > 0 && counts.last_mirror_loss >= since {
            let lost = counted(counts.mirror_lost, "original");
            let message = match counts.lost_without_naks {
                0 if counts.last_gap_beyond_window >= Some(since) => format!(
                    "{lost} did not reach the sensor, in a gap longer than the source's window, so no receiver could ask for them: either the receivers lost them permanently, or the mirror lost them"
                ),
                0 => format!(
                    "the mirror or the capture lost {lost} that no receiver asked for, so it may have lost NAKs and retransmissions too: check whether the mirror port is oversubscribed. If receivers have transport_lbtrm_send_naks 0, they may lack those too"
                ),
                unasked => format!(
                    "{lost} did not reach the sensor, {unasked} of them on sessions whose receivers have transport_lbtrm_send_naks 0 and never ask: either those receivers lack them too, or the mirror lost them"
                ),
            };
            warn(WarningCode::MirrorLoss, message);
        }
        if let Some(message) = counts.timestamps.missing() {
            warn(WarningCode::TimestampsMissing, message);
        }
        let Dropped { nic, ring, .. } = counts.dropped;
        if nic + ring > 0 && counts.last_drop >= Some(since) {
            let message = format!(
                "the sensor itself lost frames ({nic} in the network card, {ring} in its rings), so losses from that time may be missing or uncertain"
            );
            warn(WarningCode::SensorDropped, message);
        }
        warnings
    }
}
