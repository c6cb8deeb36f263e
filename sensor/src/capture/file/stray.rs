//! Telling a wrong timestamp from a gap in the traffic, or from a step of the clock.

use std::time::Duration;

use sensor_core::time::Time;

/// How many later frames are asked.
pub const WITNESSES: usize = 4;
/// With frames on one side only, no lesser jump ahead can be told from a gap.
const IMPLAUSIBLE_GAP: Duration = Duration::from_secs(24 * 3600);

/// The time to give in place of `at`, if that is wrong. `reached` is the time of the frames before
/// it, and `later` has the times of those after it.
pub fn correction(
    reached: Option<Time>,
    at: Time,
    later: &[Time],
    disorder: Duration,
) -> Option<Time> {
    let Some(reached) = reached else {
        let &next = later.first()?;
        let apart = |&time: &Time| at.since(time) > disorder || time.since(at) > IMPLAUSIBLE_GAP;
        return (later.len() > 1 && later.iter().all(apart)).then_some(next);
    };
    let goes_on = |time: Time| time + disorder >= reached;
    let stray = if at < reached {
        later.is_empty() || later.iter().any(|&time| goes_on(time))
    } else if later.is_empty() {
        at.since(reached) > IMPLAUSIBLE_GAP
    } else {
        let comes_back = |time: Time| at.since(time) > time.since(reached).max(disorder);
        later.iter().any(|&time| goes_on(time) && comes_back(time))
    };
    stray.then_some(reached)
}
