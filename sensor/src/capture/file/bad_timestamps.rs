//! Tells a wrong timestamp from a pause in the traffic, or from a step of the clock.

use std::time::Duration;

use sensor_core::time::Time;

/// How many later frames a suspicious timestamp is compared with.
pub const FRAMES_COMPARED: usize = 4;
/// At the start or end of a file, a smaller jump forward is taken for a pause in the traffic.
const IMPLAUSIBLE_GAP: Duration = Duration::from_secs(24 * 3600);

/// The time to give in place of `at`, if that is wrong. `reached` is the time of the frames before
/// it, and `later` has the times of those after it.
pub fn correction(
    reached: Option<Time>,
    at: Time,
    later: &[Time],
    tolerance: Duration,
) -> Option<Time> {
    let Some(reached) = reached else {
        let &next = later.first()?;
        let apart = |&time: &Time| at.since(time) > tolerance || time.since(at) > IMPLAUSIBLE_GAP;
        return (later.len() > 1 && later.iter().all(apart)).then_some(next);
    };
    let continues = |time: Time| time + tolerance >= reached;
    let is_bad = if at < reached {
        later.is_empty() || later.iter().any(|&time| continues(time))
    } else if later.is_empty() {
        at.since(reached) > IMPLAUSIBLE_GAP
    } else {
        let comes_back = |time: Time| at.since(time) > time.since(reached).max(tolerance);
        later.iter().any(|&time| continues(time) && comes_back(time))
    };
    is_bad.then_some(reached)
}
