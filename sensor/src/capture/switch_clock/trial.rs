//! Decides whether trailers that are far from the host's clock hold a time at all. Padding or
//! another maker's trailer can look like one, but does not run with the host's clock.

use super::device::{self, HostTime, MAX_CHANGE, SECOND};
use super::formats::Stamp;

/// A misread time runs many times too fast, so it leaves the host's clock within this span.
const HOST_SPAN: i64 = SECOND / 10;
/// Padding stands still.
const MIN_ADVANCE: i64 = SECOND / 100;
const MIN_FRAMES: u8 = 3;

/// For each reading, the frames in a row that ran with the host's clock.
#[derive(Default)]
pub struct Trial([Option<Run>; 2]);

#[derive(Clone, Copy)]
struct Run {
    /// The first frame's time on the host, and its stamp.
    began: i64,
    first: Stamp,
    frames: u8,
}

impl Trial {
    /// The reading that has proved to be a time, and how much later this frame is than the first
    /// of its run.
    pub fn add(&mut self, host: HostTime, readings: &[Option<Stamp>; 2]) -> Option<(usize, i64)> {
        for (reading, (place, stamp)) in self.0.iter_mut().zip(readings).enumerate() {
            let Some(stamp) = *stamp else { continue };
            let new = Run { began: host.steady, first: stamp, frames: 0 };
            let run = place.get_or_insert(new);
            let elapsed = host.steady.saturating_sub(run.began);
            let advance = device::after(stamp.nanos as i64, &run.first);
            if elapsed.abs_diff(advance) > MAX_CHANGE as u64 {
                *run = Run { frames: 1, ..new };
                continue;
            }
            run.frames = run.frames.saturating_add(1);
            if run.frames >= MIN_FRAMES && elapsed >= HOST_SPAN && advance >= MIN_ADVANCE {
                return Some((reading, elapsed - advance));
            }
        }
        None
    }
}
