//! When the sensor could not see: its drops, dead links, a quiet mirror, and loss at the mirror.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::capture_counts::CaptureCounts;
use super::intervals::Intervals;
use super::orders::Sweep;
use crate::past::{Coverage, View};
use crate::report::DropStage;
use crate::time::Time;

const MAX_INTERVALS: usize = 1_024;
/// A drop or a dead link is reported up to this long after it began.
const NOTE_DELAY: Duration = Duration::from_millis(100);
/// A dropped original shows as a gap with the session's next packet, within this time.
const DROP_TO_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct CaptureHealth {
    pub counts: CaptureCounts,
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
    /// Loss at the mirror counts only once the plant has passed it to every shard.
    pub new_mirror_losses: Vec<Time>,
}

impl CaptureHealth {
    pub fn dropped(&mut self, at: Time, stage: DropStage, frames: u64) {
        self.counts.dropped.add(stage, frames);
        self.counts.last_drop = Some(at);
        self.add_outage(at);
    }

    pub fn link(&mut self, at: Time, interface: String, up: bool) {
        let was_down = self.counts.links.insert(interface, up) == Some(false);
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

    /// The times in which the sensor could not see, as far as they are new since the last call.
    pub fn take_new_coverage(&mut self) -> impl Iterator<Item = Coverage> {
        let clock = self.counts.clock;
        let all = [
            (View::Dropping, &mut self.outages),
            (View::LinkDown, &mut self.link_outages),
            (View::MirrorQuiet, &mut self.quiet_times),
            (View::MirrorLoss, &mut self.mirror_losses),
        ];
        all.into_iter().flat_map(move |(view, intervals)| {
            let changed = intervals.take_changed();
            changed.map(move |it| Coverage {
                view,
                start: clock.wall(*it.start()),
                end: clock.wall(*it.end()),
            })
        })
    }

    pub fn add_mirror_losses(&mut self, times: &[Time]) {
        times.iter().for_each(|&at| self.mirror_losses.add(at, at));
    }

    /// Returns whether the mirror is quiet.
    pub fn sweep(&mut self, now: Time, sweep: &Sweep, quiet_after: Duration) -> bool {
        let quiet_since = sweep.quiet_since.max(self.counts.frames.quiet_since());
        let is_quiet = now >= quiet_since + quiet_after && !sweep.is_last;
        if is_quiet {
            self.last_quiet = now;
            self.quiet_times.add(quiet_since, now);
        } else if sweep.forgets_quiet {
            (self.last_quiet, self.quiet_times) = Default::default();
        }
        if self.counts.links.values().any(|up| !up) {
            self.link_outages.add(std::mem::replace(&mut self.last_link_down, now), now);
        }
        is_quiet
    }

    /// When to start counting a pause that began at `from`, of a source that was `last_heard` then.
    /// The sensor's own drops delay that by `max_delay` at most. Otherwise a sensor that always
    /// drops a little would never see an exit.
    pub fn silence_start(&self, last_heard: Time, from: Time, max_delay: Duration) -> Time {
        let dropped = self.counts.last_drop.unwrap_or_default().min(from + max_delay);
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
        if self.counts.last_drop.is_none_or(|at| at + DROP_TO_GAP < opened) {
            self.counts.mirror_lost += originals;
            self.counts.lost_without_naks += if may_not_nak { originals } else { 0 };
            self.new_mirror_losses.push(opened);
            self.counts.last_mirror_loss = now;
            self.counts.last_gap_beyond_window =
                outgrew_window.then_some(now).or(self.counts.last_gap_beyond_window);
        }
    }
}
