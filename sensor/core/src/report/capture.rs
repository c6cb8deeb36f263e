//! The health of the capture: its frames, its drops and its warnings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Timestamps;
use crate::observation::{DropStage, Warning};
use crate::time::{Time, WallTime};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Capture {
    pub frames: u64,
    pub lbtrm_frames: u64,
    /// Copies made by the mirror, left out of every other count.
    pub duplicates: u64,
    pub malformed: u64,
    /// Frames that looked like LBT-RM, but whose session never proved real.
    pub unconfirmed_frames: u64,
    /// Originals that the mirror lost: the sensor did not see them, and no receiver lacked them.
    pub mirror_lost: u64,
    pub first_frame: Option<WallTime>,
    pub last_frame: Option<WallTime>,
    pub dropped: Dropped,
    /// Frames that the card received damaged. Receivers may have lost them too.
    #[serde(default)]
    #[schema(required)]
    pub crc_errors: u64,
    #[serde(default)]
    #[schema(required)]
    pub timestamps: Timestamps,
    /// The commonest header that the sensor cannot read, in words, and in how many frames.
    #[serde(skip)]
    pub not_understood: Option<(String, u64)>,
    /// Whether each live interface has a carrier.
    pub links: BTreeMap<String, bool>,
    pub warnings: Vec<Warning>,
    /// The time of the last frame, or of the sensor's start if none has come.
    #[serde(skip)]
    pub quiet_since: Time,
    #[serde(skip)]
    pub watching_since: Time,
    /// When `mirror_lost` last rose by originals that had left the source's window.
    #[serde(skip)]
    pub last_gap_beyond_window: Option<Time>,
}

/// The sensor's own losses.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Dropped {
    pub nic: u64,
    pub ring: u64,
    pub limits: u64,
}

impl Dropped {
    pub fn get(&self, stage: DropStage) -> u64 {
        [self.nic, self.ring, self.limits][stage as usize]
    }

    pub(crate) fn add(&mut self, stage: DropStage, count: u64) {
        *[&mut self.nic, &mut self.ring, &mut self.limits][stage as usize] += count;
    }
}

impl Capture {
    /// Names the commonest header that the sensor could not read.
    pub fn unread_header(&self) -> Option<String> {
        let (header, frames) = self.not_understood.as_ref()?;
        Some(format!(
            "the sensor cannot read {header}, seen in {}",
            crate::words::counted(*frames, "frame")
        ))
    }
}
