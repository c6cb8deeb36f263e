//! The limits of the ring, with simulated time.

use std::time::Duration;

use sensor_core::time::{Time, WallOffset};

use super::ring::{FrameBlock, FrameRing};
use super::*;

fn second(count: u64) -> Time {
    Time(count * 1_000_000_000)
}

fn ring() -> FrameRing {
    FrameRing::new(&RecorderConfig {
        before: Duration::from_secs(5),
        after: Duration::from_secs(2),
        max_memory_bytes: 1 << 20,
        max_per_hour: 3,
        ..RecorderConfig::default()
    })
}

/// One frame of `bytes` in each of these seconds.
fn push_frames(ring: &mut FrameRing, seconds: std::ops::RangeInclusive<u64>, bytes: usize) {
    for at in seconds.map(second) {
        ring.push(FrameBlock { first: at, last: at, frames: 1, bytes: vec![0; bytes].into() });
        ring.advance(at, WallOffset::default());
    }
}

fn trigger(ring: &mut FrameRing) -> Result<String, TriggerError> {
    ring.trigger("test", |_| false).map(|recording| recording.id)
}

fn take(ring: &mut FrameRing) -> [u64; 3] {
    let Recording { from, until, frames, .. } = ring.finished.pop_front().unwrap().recording;
    [from.0 / second(1).0, until.0 / second(1).0, frames]
}

#[test]
fn a_recording_reaches_before_and_after_its_cause() {
    let mut ring = ring();
    push_frames(&mut ring, 1..=20, 100);
    assert_eq!(trigger(&mut ring).unwrap(), "19700101T000020Z");
    push_frames(&mut ring, 21..=30, 100);
    assert_eq!(take(&mut ring), [15, 22, 8]);
}

#[test]
fn memory_bounds_both_sides() {
    let mut ring = ring();
    push_frames(&mut ring, 1..=20, 500_000);
    trigger(&mut ring).unwrap();
    push_frames(&mut ring, 21..=30, 1_000_000);
    assert_eq!(take(&mut ring), [19, 21, 3]);
}

#[test]
fn further_causes_prolong_a_recording_but_not_for_ever() {
    let mut ring = ring();
    for at in 1..=11 {
        push_frames(&mut ring, at..=at, 100);
        let is_first = trigger(&mut ring).unwrap() == "19700101T000001Z";
        assert_eq!(is_first, at < 11);
    }
    assert_eq!(take(&mut ring), [1, 11, 11]);
}

#[test]
fn a_slow_disk_and_the_hourly_limit_refuse_until_there_is_room() {
    let mut ring = ring();
    push_frames(&mut ring, 1..=1, 100);
    ring.end();
    assert_eq!(trigger(&mut ring).unwrap(), "19700101T000001Z");
    assert_eq!(trigger(&mut ring).unwrap(), "19700101T000001Z-2");
    assert_eq!(trigger(&mut ring), Err(TriggerError::DiskBusy));
    ring.finished.clear();
    trigger(&mut ring).unwrap();
    push_frames(&mut ring, 3600..=3600, 100);
    assert_eq!(trigger(&mut ring), Err(TriggerError::TooOften { wait: Duration::from_secs(1) }));
    push_frames(&mut ring, 3601..=3601, 100);
    trigger(&mut ring).unwrap();
}
