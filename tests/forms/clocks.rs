//! Timestamps that go wrong.

use std::time::Duration;

use super::Clean;
use crate::support::sample::{report, take_warning};
use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// The capture with one frame of other traffic added in the middle, and that frame's index.
fn with_filler(clean: &Clean) -> (Vec<Frame>, usize) {
    let (mut frames, middle) = (clean.frames.clone(), clean.frames.len() / 2);
    frames.insert(middle, Frame { time: frames[middle - 1].time, bytes: vec![0xff; 60] });
    (frames, middle)
}

/// The capturing host's clock runs ahead for half of the capture, and is then set back.
pub fn a_step_back(clean: &Clean) {
    let (frames, middle) = with_filler(clean);
    let expected = report(&frames);
    for step in [Duration::from_millis(700), HOUR] {
        let mut frames = frames.clone();
        frames[..middle].iter_mut().for_each(|frame| frame.time += step);
        let mut found = report(&frames);
        let message = take_warning(&mut found, "time_went_back");
        let facts = [format!("by {:.3} s", step.as_secs_f64()), format!("frame {} ", middle + 1)];
        assert!(facts.iter().all(|fact| message.contains(fact)), "{message}");
        assert_eq!(found, expected);
    }
}

pub fn a_wrong_timestamp(clean: &Clean) {
    let (mut frames, middle) = with_filler(clean);
    let (expected, right) = (report(&frames), frames[middle].time);
    for wrong in [right + HOUR / 360, right + HOUR * 24 * 365, right - HOUR, Duration::ZERO] {
        frames[middle].time = wrong;
        let mut found = report(&frames);
        let message = take_warning(&mut found, "time_went_back");
        assert!(message.contains(&format!("frame {} ", middle + 1)), "{message}");
        assert_eq!(found, expected);
    }
}
