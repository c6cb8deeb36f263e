//! Each test makes frames at known true times, and compares the times that they get with those.

use super::*;

const MS: i64 = 1_000_000;
const START: i64 = 1_700_000_000 * SECOND + 123_456_700;

fn raw(parts: &[&[u8]], sender: u32) -> RawStamp {
    let mut raw = RawStamp { is_present: 1, erspan_sender: sender, ..RawStamp::default() };
    let bytes = parts.concat();
    raw.bytes[..bytes.len()].copy_from_slice(&bytes);
    raw
}

fn seconds_and_nanos(time: i64) -> Vec<u8> {
    [time / SECOND, time % SECOND].map(|part| (part as u32).to_be_bytes()).concat()
}

fn arista(time: i64) -> RawStamp {
    raw(&[&[0, 1, 0, 0x10], &seconds_and_nanos(time)], 0)
}

fn erspan(time: i64, sender: u32) -> RawStamp {
    raw(&[&[0x20, 0, 0, 0], &((time / 100) as u32).to_be_bytes(), &[0, 0, 0, 2]], sender)
}

fn metamako_with_fcs(time: i64) -> RawStamp {
    raw(&[&[0xee; 4], &seconds_and_nanos(time), &[1, 0, 0, 1], &[0xee; 4]], 0)
}

struct Watched {
    clock: SwitchClock,
    wall: WallOffset,
}

impl Watched {
    fn new(kind: StampKind) -> Self {
        Self { clock: SwitchClock::new(kind), wall: WallOffset(0) }
    }

    fn time(&mut self, host: i64, stamp: RawStamp) -> i64 {
        let time = self.clock.time(Time(host as u64), &stamp, true).unwrap();
        self.wall = self.clock.new_wall().unwrap_or(self.wall);
        time.0 as i64
    }

    fn counts(&self) -> [u64; 3] {
        let Timestamps { stamped, unstamped, steps, .. } = self.clock.report();
        [stamped, unstamped, steps]
    }
}

/// A congested switch releases its frames every 300 ms.
fn bunched(time: i64) -> i64 {
    (time - START + 299 * MS) / (300 * MS) * (300 * MS) + START
}

#[test]
fn differences_and_times_of_day_are_exact_on_any_scale() {
    for lead in [0, 37 * SECOND, 12_345 * MS, 5 * SECOND - START] {
        let mut watched = Watched::new(StampKind::Arista);
        let truth = Vec::from_iter((2..3_000).map(|nth| START + nth * 50 * MS));
        let times =
            Vec::from_iter(truth.iter().map(|&it| watched.time(bunched(it), arista(it + lead))));
        assert_eq!(Vec::from_iter(times.iter().map(|time| time + watched.wall.0)), truth, "{lead}");
        assert_eq!(watched.clock.report().offset_seconds, Some(lead as f64 / 1e9));
    }
}

#[test]
fn a_step_is_left_out_and_a_lone_wrong_stamp_is_no_step() {
    for step in [SECOND, -SECOND, 37 * SECOND, -4_000 * SECOND] {
        let mut watched = Watched::new(StampKind::Arista);
        for nth in 0..100 {
            let (time, is_off) = (START + nth * MS, nth == 20 || nth >= 50);
            let stamp = arista(time + if is_off { step } else { 0 });
            assert_eq!(watched.time(time, stamp) + watched.wall.0, time, "{step}");
        }
        assert_eq!(watched.counts(), [97, 3, 1]);
    }
}

#[test]
fn a_frame_without_a_stamp_is_as_late_as_the_one_before() {
    let mut watched = Watched::new(StampKind::Arista);
    watched.time(START, arista(START));
    watched.time(START + 300 * MS, arista(START + 100 * MS));
    assert_eq!(watched.time(START + 301 * MS, RawStamp::default()), START + 101 * MS);
    assert_eq!(watched.time(START + 9 * SECOND, RawStamp::default()), START + 9 * SECOND);
    assert_eq!(watched.counts(), [2, 2, 0]);
}

#[test]
fn free_running_counters_wrap_and_drift_but_stay_with_the_host_and_each_other() {
    let mut watched = Watched::new(StampKind::Erspan);
    let mut last = START;
    // In four hours the first clock gains 1.4 s, and wraps 33 times.
    for nth in 0..144_000 {
        let elapsed = nth * 100 * MS;
        let fast = watched.time(START + elapsed, erspan(777_700 + elapsed + elapsed / 10_000, 1));
        let slow = watched.time(START + elapsed, erspan(9 * SECOND + 100 + elapsed, 2));
        assert!((fast + watched.wall.0 - START - elapsed).abs() < 10 * MS, "{nth}");
        assert!(
            (fast - START - elapsed).abs() < 600 * MS && (fast - slow).abs() < 100 * MS,
            "{nth}"
        );
        assert!(nth == 0 || (fast - last - 100 * MS).abs() <= 110_000, "{nth}");
        last = fast;
    }
    assert_eq!(watched.counts(), [288_000, 0, 0]);
}

#[test]
fn a_new_check_sequence_is_settled_for_the_stream_even_far_from_the_hosts_clock() {
    let mut watched = Watched::new(StampKind::Metamako);
    let truth = (0..50).map(|nth| START + nth * 7 * MS);
    let times = Vec::from_iter(
        truth.map(|it| watched.time(bunched(it), metamako_with_fcs(it / 2 * 2 - 99_999 * SECOND))),
    );
    assert!(times[5..].windows(2).all(|pair| pair[1] - pair[0] == 7 * MS), "{times:?}");
}

#[test]
fn a_counter_of_zero_is_a_wrap_only_if_the_counter_runs() {
    let (mut running, mut off) = (Watched::new(StampKind::Erspan), Watched::new(StampKind::Erspan));
    for nth in 0..100 {
        let host = START + nth * 100 * MS;
        running.time(host, erspan((100 << 32) + (nth - 50) * 100 * MS, 1));
        assert_eq!(off.time(host, erspan(0, 1)), host);
    }
    assert_eq!([running.counts(), off.counts()], [[100, 0, 0], [0, 100, 0]]);
}

#[test]
fn stamps_that_have_stopped_do_not_stop_the_time() {
    let mut watched = Watched::new(StampKind::Arista);
    for nth in 0..1_000 {
        let host = START + nth * 100 * MS;
        assert!(host - watched.time(host, arista(START)) < 11 * SECOND, "{nth}");
    }
    assert!(watched.clock.report().steps > 0);
}

#[test]
fn no_stamp_and_no_time_panics_it_or_makes_it_grow() {
    let mut random = fastrand::Rng::with_seed(1);
    for kind in StampKind::ALL {
        let mut clock = SwitchClock::new(kind);
        for nth in 0..20_000 {
            let mut stamp = raw(&[], random.u32(..200));
            random.fill(&mut stamp.bytes);
            let at = [random.u64(..), START as u64 + nth, u64::MAX, 0][random.usize(..4)];
            clock.time(Time(at), &stamp, true);
            clock.new_wall();
        }
        let Timestamps { stamped, unstamped, bad_fcs, .. } = clock.report();
        assert!(stamped + unstamped + bad_fcs == 20_000 && clock.devices.len() <= MAX_DEVICES);
    }
}

/// A packet thread stops at the host's time for a sweep, and waits for its clock to get there.
#[test]
fn every_time_is_reached_after_the_last_frame() {
    let mut watched = Watched::new(StampKind::Arista);
    watched.time(START, arista(START));
    watched.time(START + 300 * MS, arista(START + 100 * MS));
    for millis in (100..3000).step_by(10) {
        let time = Time((START + millis * MS) as u64);
        let on_host = watched.clock.on_host(time);
        assert!(watched.clock.unstamped(on_host) >= time, "{millis}");
        assert!(watched.clock.unstamped(Time(on_host.0 - 1)) < time, "{millis}");
    }
    assert_eq!(watched.clock.on_host(Time::NEVER), Time::NEVER);
}
