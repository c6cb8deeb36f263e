//! The health of the capture: frame counts, drops, dead links, a quiet mirror, and their warnings.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::intervals::Intervals;
use super::quotas::Quotas;
use crate::report::{Capture, DropStage, Dropped, Warning, WarningCode};
use crate::time::{Time, WallOffset};
use crate::words::counted;

const MAX_WARNINGS: usize = 64;
const MAX_INTERVALS: usize = 1_024;
/// A drop or a dead link is reported up to this long after it began.
const NOTE_DELAY: Duration = Duration::from_millis(100);
/// A dropped original shows as a gap with the session's next packet, within this time.
const DROP_TO_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct CaptureHealth {
    frames: u64,
    pub lbtrm_frames: u64,
    pub duplicates: u64,
    pub malformed: u64,
    pub clock: WallOffset,
    pub quiet_after: Duration,
    watching_since: Option<Time>,
    first_frame: Time,
    last_frame: Time,
    dropped: Dropped,
    last_drop: Option<Time>,
    last_gap_beyond_window: Option<Time>,
    links: BTreeMap<String, bool>,
    /// When a link last went down, and the latest moment at which one was down.
    link_went_down: Time,
    last_link_down: Time,
    /// The times when the sensor dropped frames, or a link went down or came back.
    outages: Intervals<MAX_INTERVALS>,
    link_outages: Intervals<MAX_INTERVALS>,
    quiet_times: Intervals<MAX_INTERVALS>,
    mirror_losses: Intervals<MAX_INTERVALS>,
    /// The latest moment at which no frame had come for `quiet_after`.
    pub last_quiet: Time,
    lbtrm_frames_when_quiet: u64,
    mirror_lost: u64,
    /// Of those, the ones on sessions whose receivers are set not to NAK.
    lost_without_naks: u64,
    last_mirror_loss: Time,
    /// The count of duplicates at the last sweep, and when it last rose.
    last_duplicate: (u64, Time),
    warnings: Vec<Warning>,
    finished: bool,
}

impl CaptureHealth {
    pub fn new(quiet_after: Duration) -> Self {
        Self { quiet_after, ..Self::default() }
    }

    pub fn begin(&mut self, now: Time) {
        self.watching_since.get_or_insert(now);
    }

    #[inline]
    pub fn count_frames(&mut self, now: Time, count: u64) {
        if count > 0 {
            if self.frames == 0 {
                self.first_frame = now;
            }
            self.frames += count;
            self.last_frame = now;
        }
    }

    pub fn dropped(&mut self, at: Time, stage: DropStage, frames: u64) {
        self.dropped.add(stage, frames);
        self.last_drop = Some(at);
        self.add_outage(at);
    }

    pub fn link(&mut self, at: Time, interface: String, up: bool) {
        let was_down = self.links.insert(interface, up) == Some(false);
        if was_down == up {
            self.link_went_down = if up { self.link_went_down } else { at };
            self.last_link_down = at;
            self.add_outage(at);
        }
    }

    fn add_outage(&mut self, at: Time) {
        self.outages.add(at - NOTE_DELAY, at);
    }

    /// Whether the sensor dropped frames or had no link at any time in `span`.
    pub fn was_dropping(&self, span: RangeInclusive<Time>) -> bool {
        self.outages.overlap(&span) || self.link_outages.overlap(&span)
    }

    /// Whether the sensor may have missed packets in `span` of a source that it last heard then.
    pub fn could_not_see(&self, last_heard: Time, span: &RangeInclusive<Time>) -> bool {
        self.outages.overlap(span)
            || self.quiet_times.overlap(span)
            || self.may_be_on_dead_link(last_heard) && self.link_outages.overlap(span)
    }

    /// A source that was heard after a link went down is on another link.
    fn may_be_on_dead_link(&self, last_heard: Time) -> bool {
        last_heard <= self.link_went_down + NOTE_DELAY
    }

    /// Whether the mirror lost originals of any session in `span`.
    pub fn mirror_lost_in(&self, span: &RangeInclusive<Time>) -> bool {
        self.mirror_losses.overlap(span)
    }

    pub fn warn(&mut self, warning: Warning) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning);
        }
    }

    fn quiet_since(&self) -> Time {
        self.last_frame.max(self.watching_since.unwrap_or_default())
    }

    pub fn quiet_from(&self) -> Time {
        self.quiet_since() + self.quiet_after
    }

    pub fn sweep(&mut self, now: Time) {
        if now >= self.quiet_from() {
            self.last_quiet = now;
            self.quiet_times.add(self.quiet_since(), now);
            self.lbtrm_frames_when_quiet = self.lbtrm_frames;
        }
        if self.links.values().any(|up| !up) {
            self.link_outages.add(std::mem::replace(&mut self.last_link_down, now), now);
        }
        if self.duplicates > self.last_duplicate.0 {
            self.last_duplicate = (self.duplicates, now);
        }
    }

    pub fn finish(&mut self) {
        self.finished = true;
        // If other frames came back but no LBT-RM did, the sources had gone and the mirror was
        // fine.
        if self.last_frame >= self.last_quiet && self.lbtrm_frames == self.lbtrm_frames_when_quiet {
            (self.last_quiet, self.quiet_times) = Default::default();
        }
    }

    /// When to start counting a pause that began at `from`, of a source that was `last_heard` then.
    /// The sensor's own drops delay that by `max_delay` at most. Otherwise a sensor that always
    /// drops a little would never see an exit.
    pub fn silence_start(&self, last_heard: Time, from: Time, max_delay: Duration) -> Time {
        let dropped = self.last_drop.unwrap_or_default().min(from + max_delay);
        let link_down = self.may_be_on_dead_link(last_heard).then_some(self.last_link_down);
        from.max(dropped).max(link_down.unwrap_or_default())
    }

    /// Originals that nobody asked for were found missing at `opened`. Unless the sensor was
    /// dropping frames then, the mirror lost them.
    pub fn unexplained_gap(
        &mut self,
        now: Time,
        opened: Time,
        originals: u64,
        may_not_nak: bool,
        outgrew_window: bool,
    ) {
        if self.last_drop.is_none_or(|at| at + DROP_TO_GAP < opened) {
            self.mirror_lost += originals;
            self.lost_without_naks += if may_not_nak { originals } else { 0 };
            self.mirror_losses.add(opened, opened);
            self.last_mirror_loss = now;
            self.last_gap_beyond_window =
                outgrew_window.then_some(now).or(self.last_gap_beyond_window);
        }
    }

    /// A warning whose cause ended before `since` is left out.
    pub fn report(&self, quotas: &mut Quotas, unconfirmed_frames: u64, since: Time) -> Capture {
        let seen = |time| (self.frames > 0).then(|| self.clock.wall(time));
        let warnings = self.warnings.iter().cloned().chain(self.own_warnings(since));
        Capture {
            frames: self.frames.saturating_sub(self.duplicates),
            lbtrm_frames: self.lbtrm_frames,
            duplicates: self.duplicates,
            malformed: self.malformed,
            unconfirmed_frames,
            mirror_lost: self.mirror_lost,
            last_gap_beyond_window: self.last_gap_beyond_window,
            watching_since: self.watching_since.unwrap_or_default(),
            first_frame: seen(self.first_frame),
            last_frame: seen(self.last_frame),
            dropped: Dropped { limits: self.dropped.limits + quotas.turned_away(), ..self.dropped },
            links: self.links.clone(),
            warnings: warnings.chain(quotas.warnings()).collect(),
            quiet_since: self.quiet_since(),
        }
    }

    fn own_warnings(&self, since: Time) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |code, message| warnings.push(Warning { code, message });
        if self.lbtrm_frames == 0 && (self.frames > 0 || self.finished) {
            let frames = self.frames;
            let message = format!(
                "no LBT-RM session was found in {frames} frames: check that the mirror carries the UM network's multicast"
            );
            warn(WarningCode::NoLbtrm, message);
        }
        if self.duplicates > self.last_duplicate.0
            || self.duplicates > 0 && self.last_duplicate.1 >= since
        {
            let duplicates = counted(self.duplicates, "frame");
            let message = format!(
                "the mirror's copies of other frames are left out ({duplicates}): mirror each packet once, on ingress or on egress"
            );
            warn(WarningCode::Duplicates, message);
        }
        if self.mirror_lost > 0 && self.last_mirror_loss >= since {
            let lost = counted(self.mirror_lost, "original");
            let message = match self.lost_without_naks {
                0 if self.last_gap_beyond_window >= Some(since) => format!(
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
        let Dropped { nic, ring, .. } = self.dropped;
        if nic + ring > 0 && self.last_drop >= Some(since) {
            let message = format!(
                "the sensor itself lost frames ({nic} in the network card, {ring} in its rings), so losses from that time may be missing or uncertain"
            );
            warn(WarningCode::SensorDropped, message);
        }
        warnings
    }
}
