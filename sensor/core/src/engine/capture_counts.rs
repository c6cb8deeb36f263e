//! What a shard counts of the capture as a whole. The plant adds these up.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use sensor_ebpf::NotUnderstood;

use crate::report::{DropStage, Dropped, Timestamps};
use crate::time::{Time, WallOffset};

#[derive(Clone, Copy, Default)]
pub struct FrameCounts {
    pub all: u64,
    pub first: Time,
    pub last: Time,
    pub watching_since: Option<Time>,
}

impl FrameCounts {
    pub fn begin(&mut self, now: Time) {
        self.watching_since.get_or_insert(now);
    }

    #[inline(always)]
    pub fn count(&mut self, now: Time, count: u64) {
        if count > 0 {
            if self.all == 0 {
                self.first = now;
            }
            self.all += count;
            self.last = now;
        }
    }

    /// The time of the last frame, or of the start if none has come.
    pub fn quiet_since(&self) -> Time {
        self.last.max(self.watching_since.unwrap_or_default())
    }
}

impl AddAssign for FrameCounts {
    fn add_assign(&mut self, other: Self) {
        if other.all > 0 {
            self.first = if self.all == 0 { other.first } else { self.first.min(other.first) };
        }
        (self.all, self.last) = (self.all + other.all, self.last.max(other.last));
        self.watching_since = self.watching_since.into_iter().chain(other.watching_since).min();
    }
}

#[derive(Clone, Default)]
pub struct CaptureCounts {
    pub frames: FrameCounts,
    pub lbtrm_frames: u64,
    pub duplicates: u64,
    pub malformed: u64,
    pub unconfirmed_frames: u64,
    pub dropped: Dropped,
    pub last_drop: Option<Time>,
    pub crc_errors: u64,
    /// The commonest header that could not be read, after its count of frames.
    pub not_understood: (u64, NotUnderstood),
    /// With the switch's timestamps, one thread reads all frames.
    pub timestamps: Timestamps,
    pub mirror_lost: u64,
    /// Of those, the ones on sessions whose receivers are set not to NAK.
    pub lost_without_naks: u64,
    pub last_mirror_loss: Time,
    pub last_gap_beyond_window: Option<Time>,
    /// Every shard is told of the links and of the clock.
    pub links: BTreeMap<String, bool>,
    pub clock: WallOffset,
}

impl AddAssign<&CaptureCounts> for CaptureCounts {
    fn add_assign(&mut self, other: &CaptureCounts) {
        self.frames += other.frames;
        self.lbtrm_frames += other.lbtrm_frames;
        self.duplicates += other.duplicates;
        self.malformed += other.malformed;
        self.unconfirmed_frames += other.unconfirmed_frames;
        DropStage::ALL.into_iter().for_each(|it| self.dropped.add(it, other.dropped.get(it)));
        self.last_drop = self.last_drop.max(other.last_drop);
        self.crc_errors += other.crc_errors;
        self.not_understood = self.not_understood.max(other.not_understood);
        if other.timestamps != Timestamps::default() {
            self.timestamps = other.timestamps;
        }
        self.mirror_lost += other.mirror_lost;
        self.lost_without_naks += other.lost_without_naks;
        self.last_mirror_loss = self.last_mirror_loss.max(other.last_mirror_loss);
        self.last_gap_beyond_window = self.last_gap_beyond_window.max(other.last_gap_beyond_window);
        self.links.clone_from(&other.links);
        self.clock = other.clock;
    }
}
