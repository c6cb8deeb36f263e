//! The reel's bounds, on a clock of the test's own.

use std::time::Duration;

use sensor_core::time::{Time, WallOffset};

use super::reel::{Block, Reel};
use super::*;

fn second(count: u64) -> Time {
    Time(count * 1_000_000_000)
}

fn reel() -> Reel {
    Reel::new(&RecorderConfig {
        before: Duration::from_secs(5),
        after: Duration::from_secs(2),
        max_memory_bytes: 1 << 20,
        max_per_hour: 3,
        ..RecorderConfig::default()
    })
}

/// One frame of `bytes` in each of these seconds.
fn play(reel: &mut Reel, seconds: std::ops::RangeInclusive<u64>, bytes: usize) {
    for at in seconds.map(second) {
        reel.push(Block { first: at, last: at, frames: 1, bytes: vec![0; bytes].into() });
        reel.advance(at, WallOffset::default());
    }
}

fn freeze(reel: &mut Reel) -> Result<String, Refusal> {
    reel.freeze("test", |_| false).map(|recording| recording.id)
}

fn take(reel: &mut Reel) -> [u64; 3] {
    let Recording { from, until, frames, .. } = reel.finished.pop_front().unwrap().recording;
    [from.0 / second(1).0, until.0 / second(1).0, frames]
}

#[test]
fn a_recording_reaches_before_and_after_its_cause() {
    let mut reel = reel();
    play(&mut reel, 1..=20, 100);
    assert_eq!(freeze(&mut reel).unwrap(), "19700101T000020Z");
    play(&mut reel, 21..=30, 100);
    assert_eq!(take(&mut reel), [15, 22, 8]);
}

#[test]
fn memory_bounds_both_sides() {
    let mut reel = reel();
    play(&mut reel, 1..=20, 500_000);
    freeze(&mut reel).unwrap();
    play(&mut reel, 21..=30, 1_000_000);
    assert_eq!(take(&mut reel), [19, 21, 3]);
}

#[test]
fn further_causes_prolong_a_recording_but_not_for_ever() {
    let mut reel = reel();
    for at in 1..=11 {
        play(&mut reel, at..=at, 100);
        let is_first = freeze(&mut reel).unwrap() == "19700101T000001Z";
        assert_eq!(is_first, at < 11);
    }
    assert_eq!(take(&mut reel), [1, 11, 11]);
}

#[test]
fn a_slow_disk_and_the_hourly_limit_refuse_until_there_is_room() {
    let mut reel = reel();
    play(&mut reel, 1..=1, 100);
    reel.end();
    assert_eq!(freeze(&mut reel).unwrap(), "19700101T000001Z");
    assert_eq!(freeze(&mut reel).unwrap(), "19700101T000001Z-2");
    assert_eq!(freeze(&mut reel), Err(Refusal::DiskBusy));
    reel.finished.clear();
    freeze(&mut reel).unwrap();
    play(&mut reel, 3600..=3600, 100);
    assert_eq!(freeze(&mut reel), Err(Refusal::TooOften { wait: Duration::from_secs(1) }));
    play(&mut reel, 3601..=3601, 100);
    freeze(&mut reel).unwrap();
}
