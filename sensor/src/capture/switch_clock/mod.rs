//! Takes the frames' times from the switch's timestamps, and keeps them near the host's clock.

mod device;
mod formats;
#[cfg(test)]
mod tests;
mod trial;
mod unused;

use device::{Device, HostTime, SECOND};
use formats::Stamp;
pub use formats::place;
use sensor_core::report::{StampKind, Timestamps};
use sensor_core::time::{Time, WallOffset};
use sensor_ebpf::{RawStamp, StampPlace};
use trial::Trial;
pub use unused::UnusedStamps;

/// Each sender of ERSPAN has a clock of its own.
const MAX_DEVICES: usize = 64;
/// The last frame's delay says how late the next will be for this long.
const DELAY_LIFETIME: i64 = SECOND;
/// A trailer this near the host's clock is no chance.
const PLAUSIBLE: i64 = 100 * SECOND;
/// After the first frames, times of day move only by this much or more.
const MIN_WALL_CHANGE: u64 = 5_000_000;
const FIRST_FRAMES: u64 = 10_000;

pub struct SwitchClock {
    pub kind: StampKind,
    /// By [`Stamp::counter_of`]. The first gives the times of day.
    devices: Vec<(Option<u32>, Device)>,
    /// The host's time of the last stamped frame, and its delay.
    last: (i64, i64),
    /// The host's wall clock against its steady one.
    pub host_wall: WallOffset,
    wall: WallOffset,
    counts: Timestamps,
    trial: Trial,
}

impl SwitchClock {
    pub fn new(kind: StampKind) -> Self {
        let (devices, last, host_wall, wall, counts, trial) = Default::default();
        Self { kind, devices, last, host_wall, wall, counts, trial }
    }

    /// The time of a frame that the host saw at `at`. None if the switch received it damaged.
    /// Only a frame that `may_be_um` is counted, or can make the clock start anew.
    pub fn time(&mut self, at: Time, raw: &RawStamp, may_be_um: bool) -> Option<Time> {
        let (readings, counted) = (formats::readings(self.kind, raw), u64::from(may_be_um));
        let Some((delay, is_damaged)) = self.delay(self.host_time(at), &readings, may_be_um) else {
            self.counts.unstamped += counted;
            return Some(self.unstamped(at));
        };
        self.last = (at.0 as i64, delay);
        *if is_damaged { &mut self.counts.bad_fcs } else { &mut self.counts.stamped } += counted;
        (!is_damaged).then_some(Time(at.0.saturating_add_signed(-delay)))
    }

    /// The time for something that has only the host's. It is taken to be as late as the last frame.
    pub fn unstamped(&self, at: Time) -> Time {
        Time(at.0.saturating_add_signed(-self.expected_delay(at)))
    }

    /// The first time on the host at which [`Self::unstamped`] reaches `time`.
    pub fn on_host(&self, time: Time) -> Time {
        let expiry = Time((self.last.0 as u64).saturating_add(DELAY_LIFETIME as u64 + 1));
        let after = |delay| Time(time.0.saturating_add_signed(delay));
        match after(self.last.1) {
            soon if soon < expiry => soon,
            _ => after(self.expected_delay(expiry)).max(expiry),
        }
    }

    fn expected_delay(&self, at: Time) -> i64 {
        match self.devices.first() {
            Some((_, main)) if (at.0 as i64).saturating_sub(self.last.0) > DELAY_LIFETIME => {
                main.least_delay()
            }
            _ => self.last.1,
        }
    }

    fn host_time(&self, at: Time) -> HostTime {
        HostTime { steady: at.0 as i64, wall: self.host_wall.wall(at).0 as i64 }
    }

    /// The frame's delay, and whether it was damaged. None if it has no stamp that can be used.
    fn delay(
        &mut self,
        host: HostTime,
        readings: &[Option<Stamp>; 2],
        may_be_um: bool,
    ) -> Option<(i64, bool)> {
        let clock = readings.iter().flatten().next()?.counter_of;
        let expected = self.expected_delay(Time(host.steady as u64));
        let Some(mut place) = self.devices.iter().position(|(it, _)| *it == clock) else {
            return self.add_device(host, readings, expected, may_be_um);
        };
        if place > 0 && self.devices[0].1.is_silent(host) {
            self.devices.swap(0, std::mem::take(&mut place));
        }
        let target = (place > 0).then(|| self.devices[0].1.least_delay());
        let device = &mut self.devices[place].1;
        if let Some((stamp, delay)) = device.follow(host, readings, expected, target) {
            return Some((delay, stamp.is_damaged));
        }
        let delay = may_be_um.then(|| device.step(host, readings, expected))??;
        self.counts.steps += 1;
        Some((delay, false))
    }

    fn add_device(
        &mut self,
        host: HostTime,
        readings: &[Option<Stamp>; 2],
        expected: i64,
        may_be_um: bool,
    ) -> Option<(i64, bool)> {
        let present = readings.iter().enumerate().filter_map(|(nth, it)| Some((nth, it.as_ref()?)));
        let distance = |(_, stamp): &(usize, &Stamp)| device::after(host.wall, stamp).abs();
        let near = present.clone().min_by_key(distance).filter(|it| distance(it) < PLAUSIBLE);
        let (reading, expected) = match (place(self.kind), near) {
            (StampPlace::Trailer, Some(near)) => (near, expected),
            (StampPlace::Trailer, None) => {
                let (nth, later) = may_be_um.then(|| self.trial.add(host, readings))??;
                self.counts.before_proof = self.counts.unstamped;
                ((nth, readings[nth].as_ref()?), later)
            }
            _ => (present.clone().find(|(_, stamp)| !stamp.may_be_off())?, expected),
        };
        self.devices.retain(|(_, device)| !device.is_silent(host));
        let (delay, least) = match self.devices.first() {
            _ if self.devices.len() == MAX_DEVICES => return None,
            Some((_, main)) => (expected, main.least_delay()),
            // Stamps in UTC or TAI then are the sensor's times as they stand.
            None => match device::lateness(host, reading.1) {
                Some(late) => (late, late),
                // The first frame of a trial had no delay.
                None => (expected, expected.min(0)),
            },
        };
        self.devices.push((reading.1.counter_of, Device::new(host, reading, delay, least)));
        Some((delay, reading.1.is_damaged))
    }

    /// From the sensor's times to times of day, if that has changed since the last call.
    pub fn new_wall(&mut self) -> Option<WallOffset> {
        let by_host = |device: &Device| self.host_wall.0.saturating_add(device.least_delay());
        let main = self.devices.first().map(|(_, it)| it.exact_wall.unwrap_or_else(|| by_host(it)));
        let wall = WallOffset(main.unwrap_or(self.host_wall.0));
        let min_change = if self.counts.stamped < FIRST_FRAMES { 1 } else { MIN_WALL_CHANGE };
        (wall.0.abs_diff(self.wall.0) >= min_change).then(|| {
            self.wall = wall;
            wall
        })
    }

    pub fn report(&self) -> Timestamps {
        let offset_seconds = self.devices.first().map(|(_, main)| main.lead as f64 / 1e9);
        Timestamps { kind: Some(self.kind), offset_seconds, ..self.counts }
    }
}
