//! How far a reader's stream may run ahead of the links thread and of reader 0. While its rings
//! have room, a reader leaves newer packets in them. When they fill, it reads on if it can.

use std::time::Duration;

use sensor_core::time::Time;

use super::interface::STATUS_INTERVAL;

/// How late the next update of the links thread may be.
const LINKS_SLACK: Duration = Duration::from_millis(5);
/// A longer time between two polls means that the process or the thread may have been stopped.
pub const STALL: Duration = Duration::from_millis(200);
/// After a stall, the links thread gets this long to say what happened in the meantime.
const STALL_GRACE: Duration = Duration::from_millis(500);

/// The state of reader 0, as another reader sees it.
#[derive(Clone, Copy)]
pub struct Upstream {
    /// It has forwarded every packet older than this.
    pub until: Time,
    /// Whether it may have more than advertisements to forward. Those do no harm if they are late.
    pub has_session_packets: bool,
}

pub struct Hold {
    /// The time of the last update from the links thread.
    pub links_until: Time,
    last_poll: Time,
    /// The last stall's end.
    resumed: Time,
}

impl Hold {
    pub fn new(start: Time) -> Hold {
        Hold { links_until: start, last_poll: start, resumed: Time::default() }
    }

    /// The time up to which a poll may read, and whether the next poll must follow soon.
    pub fn limit(
        &mut self,
        present: Time,
        is_filling: bool,
        upstream: Option<Upstream>,
    ) -> (Time, bool) {
        if present.since(std::mem::replace(&mut self.last_poll, present)) > STALL {
            self.resumed = present;
        }
        let is_resuming = self.links_until < self.resumed && present < self.resumed + STALL_GRACE;
        let mut limit = present;
        if !is_filling || is_resuming {
            limit = limit.min(self.links_until + STATUS_INTERVAL + LINKS_SLACK);
        }
        let is_urgent = is_resuming && limit < present;
        if let Some(upstream) = upstream.filter(|it| !is_filling || it.has_session_packets) {
            limit = limit.min(upstream.until);
        }
        (limit, is_urgent || (is_filling && limit < present))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Time {
        Time(1_000_000_000 + millis * 1_000_000)
    }

    #[test]
    fn a_links_thread_that_is_stuck_holds_a_reader_only_while_its_rings_have_room() {
        let mut hold = Hold::new(ms(0));
        assert_eq!(hold.limit(ms(40), false, None), (ms(40), false));
        assert_eq!(hold.limit(ms(80), false, None), (ms(55), false));
        assert_eq!(hold.limit(ms(120), true, None), (ms(120), false));
    }

    #[test]
    fn after_a_stall_even_full_rings_wait_a_while_for_the_links_thread() {
        let mut hold = Hold::new(ms(0));
        for present in (9_000..9_500).step_by(50) {
            assert_eq!(hold.limit(ms(present), true, None), (ms(55), true));
        }
        assert_eq!(hold.limit(ms(9_500), true, None), (ms(9_500), false));

        assert_eq!(hold.limit(ms(20_000), true, None), (ms(55), true));
        hold.links_until = ms(20_000);
        assert_eq!(hold.limit(ms(20_001), true, None), (ms(20_001), false));
    }

    #[test]
    fn full_rings_pass_reader_0_only_if_it_has_no_packets_of_sessions() {
        let limit = |is_filling, has_session_packets| {
            let upstream = Upstream { until: ms(10), has_session_packets };
            Hold::new(ms(0)).limit(ms(30), is_filling, Some(upstream))
        };
        assert_eq!(limit(false, false), (ms(10), false));
        assert_eq!(limit(true, true), (ms(10), true));
        assert_eq!(limit(true, false), (ms(30), false));
    }
}
