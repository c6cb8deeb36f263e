//! One sequence number that one receiver has NAKed.

use std::time::Duration;

use crate::config::Config;
use crate::report::LossReason;
use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unanswered,
    /// By the retransmission at that time. It may have been lost too.
    Answered(Time),
    /// Remembered for a while, so that a late NAK makes no new loss.
    Settled,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Recovered,
    Unrecovered(LossReason),
    /// The source cannot be heard, so it stays pending in the counts.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Loss {
    pub stage: Stage,
    /// When the receiver could first notice the gap, if the sensor saw that.
    pub noticeable: Option<Time>,
    pub first_nak: Time,
    pub last_nak: Time,
    /// The last NAK was refused, or repeated one that got no answer. Either shows that the
    /// receiver went without, which a retransmission missing from the mirror does not.
    pub shown_unanswered: bool,
    /// A retransmission came so shortly before the last NAK that a far receiver may have got it after.
    pub may_have_crossed: bool,
}

impl Loss {
    pub fn new(at: Time, noticeable: Option<Time>) -> Self {
        Self {
            stage: Stage::Unanswered,
            noticeable,
            first_nak: at,
            last_nak: at,
            shown_unanswered: false,
            may_have_crossed: false,
        }
    }

    pub fn latency(&self) -> Option<Duration> {
        let Stage::Answered(at) = self.stage else { return None };
        Some(at.since(self.noticeable?))
    }

    /// When the receiver gives up.
    pub fn expiry(&self, config: &Config) -> Time {
        self.noticeable.unwrap_or(self.first_nak) + config.timers.nak_generation_interval
    }

    /// Whether the receiver stopped asking, long before it had to, a source that could answer. It
    /// then most likely got a retransmission that the sensor did not.
    pub fn ceased_early(
        &self,
        now: Time,
        last_heard: Time,
        patience: Duration,
        config: &Config,
    ) -> bool {
        (!self.shown_unanswered || self.may_have_crossed)
            && last_heard > self.last_nak
            && self.last_nak + patience < now.min(self.expiry(config))
    }
}
