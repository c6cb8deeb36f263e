//! Follows one device's clock against the host's. All spans are signed nanoseconds.
//!
//! A frame's *delay* is the host's time for it, minus the time that the sensor gives it. The offset
//! between the clocks is fixed at the first frame, so that the stamps' differences stay exact.

use super::formats::Stamp;

pub const SECOND: i64 = 1_000_000_000;
/// A delay that changes by more from one frame to the next is no congestion. This is below a second,
/// so that it catches a leap second, and a stamp whose seconds were read late.
pub const MAX_CHANGE: i64 = SECOND * 9 / 10;
/// No switch holds a frame this long, so the stamps have stopped.
const MAX_QUEUEING: i64 = 5 * SECOND;
/// This many frames in a row must agree on a step.
const FRAMES_FOR_A_STEP: u8 = 3;
/// The least delay is that of the last one or two such spans.
const WINDOW: i64 = 30 * SECOND;
/// Beyond this least delay, the offset is changed gradually, by one part in `SLEW_ONE_IN`.
const MAX_DRIFT: i64 = SECOND / 2;
const SLEW_ONE_IN: i64 = 1000;
/// TAI's lead over UTC.
const TAI: i64 = 37 * SECOND;

pub struct Device {
    /// Which of a frame's readings is the stamp.
    reading: usize,
    offset: i64,
    /// In the last window and in this one.
    least_delays: [i64; 2],
    window_end: i64,
    to_slew: i64,
    /// The host's time of its last stamp.
    heard: i64,
    /// For each reading: the delay of the last frame that did not fit, and how many agreed in a row.
    steps: [(i64, u8); 2],
    /// From the sensor's times to the wall clock, while the stamps are UTC or TAI.
    pub exact_wall: Option<i64>,
    /// How far its stamps are ahead of the host's wall clock.
    pub lead: i64,
}

/// When the host saw a frame.
#[derive(Clone, Copy)]
pub struct HostTime {
    pub steady: i64,
    pub wall: i64,
}

/// How far `time` is after the stamp. Of the times that a stamp can mean, it takes the nearest.
pub fn after(time: i64, stamp: &Stamp) -> i64 {
    let (span, half) = (time.wrapping_sub(stamp.nanos as i64), stamp.period as i64 / 2);
    match (-half..half).contains(&span) {
        true => span,
        false => span.wrapping_add(half).rem_euclid(2 * half) - half,
    }
}

/// How late the frame reached the host, if its stamp is UTC or TAI and the host's clock agrees.
pub fn lateness(host: HostTime, stamp: &Stamp) -> Option<i64> {
    let by_scale = [0, TAI].map(|lead| after(host.wall.wrapping_add(lead), stamp));
    by_scale.into_iter().find(|late| stamp.counter_of.is_none() && late.abs() < MAX_DRIFT)
}

impl Device {
    /// A device whose frame has this delay, when no frame has less than `least_delay`.
    pub fn new(
        host: HostTime,
        (reading, stamp): (usize, &Stamp),
        delay: i64,
        least_delay: i64,
    ) -> Self {
        let time = host.steady.wrapping_sub(delay);
        Device {
            reading,
            offset: after(time, stamp),
            least_delays: [least_delay.min(delay); 2],
            window_end: host.steady.saturating_add(WINDOW),
            to_slew: 0,
            heard: host.steady,
            steps: Default::default(),
            exact_wall: lateness(host, stamp)
                .map(|late| host.wall.wrapping_sub(late).wrapping_sub(time)),
            lead: -after(host.wall, stamp),
        }
    }

    pub fn least_delay(&self) -> i64 {
        self.least_delays[0].min(self.least_delays[1])
    }

    pub fn is_silent(&self, host: HostTime) -> bool {
        host.steady.saturating_sub(self.heard) > 2 * WINDOW
    }

    fn delay(&self, host: HostTime, stamp: &Stamp) -> i64 {
        after(host.steady.wrapping_sub(self.offset), stamp)
    }

    /// The frame's stamp and its delay, if that is near `expected`. `target` is the least delay that
    /// a free-running clock must keep to, so that its frames line up with another's.
    pub fn follow(
        &mut self,
        host: HostTime,
        readings: &[Option<Stamp>; 2],
        expected: i64,
        target: Option<i64>,
    ) -> Option<(Stamp, i64)> {
        let stamp = readings[self.reading]?;
        let delay = self.delay(host, &stamp);
        if (delay - expected).abs() > MAX_CHANGE || delay - self.least_delay() > MAX_QUEUEING {
            return None;
        }
        if delay < self.least_delays[1] {
            self.least_delays[1] = delay;
            self.lead = -after(host.wall.wrapping_sub(delay - self.least_delay()), &stamp);
        }
        self.steps = Default::default();
        self.slew(host, target);
        Some((stamp, delay))
    }

    fn slew(&mut self, host: HostTime, target: Option<i64>) {
        let elapsed = host.steady.saturating_sub(self.heard).max(0);
        self.heard += elapsed;
        if self.to_slew != 0 {
            // Counted in whole steps of the host's time, since frames may be under a microsecond apart.
            let most = self.heard / SLEW_ONE_IN - (self.heard - elapsed) / SLEW_ONE_IN;
            let step = self.to_slew.clamp(-most, most);
            (self.offset, self.to_slew) = (self.offset + step, self.to_slew - step);
            self.least_delays.iter_mut().for_each(|delay| *delay = delay.saturating_sub(step));
        }
        if host.steady >= self.window_end {
            let least = self.least_delay();
            if target.is_some() || least.abs() > MAX_DRIFT {
                (self.to_slew, self.exact_wall) = (least - target.unwrap_or(0), None);
            }
            self.least_delays = [self.least_delays[1], i64::MAX / 2];
            self.window_end = host.steady.saturating_add(WINDOW);
        }
    }

    /// Call for a frame that [`Self::follow`] refused. If enough frames agree that the clock has
    /// stepped, or that the other reading is right, starts anew and returns the frame's delay.
    pub fn step(
        &mut self,
        host: HostTime,
        readings: &[Option<Stamp>; 2],
        expected: i64,
    ) -> Option<i64> {
        for (reading, stamp) in readings.iter().enumerate() {
            let Some(stamp) = stamp.as_ref().filter(|it| !it.may_be_off()) else { continue };
            let (delay, (last, frames)) = (self.delay(host, stamp), self.steps[reading]);
            let frames = if (delay - last).abs() <= MAX_CHANGE { frames + 1 } else { 1 };
            self.steps[reading] = (delay, frames);
            if frames == FRAMES_FOR_A_STEP {
                let least = self.least_delay();
                let delay = if expected - least > MAX_CHANGE { least } else { expected };
                *self = Device::new(host, (reading, stamp), delay, least);
                return Some(delay);
            }
        }
        None
    }
}
