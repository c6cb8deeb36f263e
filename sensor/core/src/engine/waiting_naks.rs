//! Matches each answer to the NAK that caused it. An NCF or a retransmission names no receiver, so
//! the match uses order and timing: a source answers NAKs in order, and ignores some.

use std::net::SocketAddrV4;
use std::time::Duration;

use smallvec::SmallVec;

use crate::time::Time;

const MAX_NAKS: usize = 16;

/// The NAKs for one sequence number that have no answer yet, oldest first.
#[derive(Default)]
pub struct WaitingNaks(SmallVec<[(Time, SocketAddrV4); 1]>);

impl WaitingNaks {
    #[inline]
    pub fn add(&mut self, at: Time, receiver: SocketAddrV4) {
        if self.0.len() == MAX_NAKS {
            self.0.remove(0);
        }
        self.0.push((at, receiver));
    }

    #[inline]
    pub fn drop_older(&mut self, than: Time) {
        if self.0.iter().any(|&(at, _)| at < than) {
            self.0.retain(|(at, _)| *at >= than);
        }
    }

    /// The receiver that an answer at `now` is for. If the answer only promises a retransmission,
    /// its NAK goes on waiting.
    #[inline]
    pub fn answer(
        &mut self,
        now: Time,
        is_promise: bool,
        crossing_window: Duration,
    ) -> Option<SocketAddrV4> {
        let &(latest, _) = self.0.last()?;
        // The answer to an earlier NAK would have passed ahead of the latest NAK.
        self.drop_older(latest - now.after(latest).max(crossing_window.into()));
        let (_, receiver) = self.0[0];
        match (is_promise, self.0.len()) {
            (true, _) => {}
            (false, 1) => self.0.clear(),
            (false, _) => drop(self.0.remove(0)),
        }
        Some(receiver)
    }
}
