//! One sequence number that one receiver has NAKed.

use std::time::Duration;

use crate::config::Config;
use crate::report::LossReason;
use crate::time::Time;

const MOST_REPEATS: usize = 24;

/// A packet's time, and its frame number if it has one.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub at: Time,
    pub frame: u64,
}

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

/// What led up to the last NAK.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    Plain,
    /// The NAK before was answered at once, and the receiver missed that.
    MissedAnswer,
    /// The same, and the source has ignored this NAK as too soon.
    TooSoon,
}

#[derive(Clone)]
pub struct Loss {
    pub stage: Stage,
    /// When the receiver could first notice the gap, if the sensor saw that.
    pub noticeable: Option<Time>,
    pub first_nak: Mark,
    pub last_nak: Mark,
    /// The earliest NAKs between the first and the last.
    pub middle_naks: Vec<Mark>,
    pub naks: u32,
    /// NAKs in a row that got no answer at all.
    pub naks_in_vain: u8,
    pub repeat: Repeat,
    /// The last NAK was refused, or repeated one that got no answer. Either shows that the
    /// receiver went without, which a retransmission missing from the mirror does not.
    pub shown_unanswered: bool,
    /// A retransmission came so shortly before the last NAK that a far receiver may have got it after.
    pub may_have_crossed: bool,
}

impl Loss {
    pub fn new(nak: Mark, noticeable: Option<Time>) -> Self {
        Self {
            stage: Stage::Unanswered,
            noticeable,
            first_nak: nak,
            last_nak: nak,
            middle_naks: Vec::new(),
            naks: 1,
            naks_in_vain: 0,
            repeat: Repeat::Plain,
            shown_unanswered: false,
            may_have_crossed: false,
        }
    }

    pub fn nak_again(&mut self, nak: Mark) {
        if self.naks > 1 && self.stage != Stage::Settled && self.middle_naks.len() < MOST_REPEATS {
            self.middle_naks.push(self.last_nak);
        }
        self.naks = self.naks.saturating_add(1);
        self.last_nak = nak;
    }

    pub fn latency(&self) -> Option<Duration> {
        let Stage::Answered(at) = self.stage else { return None };
        Some(at.since(self.noticeable?))
    }

    /// When the receiver gives up.
    pub fn expiry(&self, config: &Config) -> Time {
        self.noticeable.unwrap_or(self.first_nak.at) + config.timers.nak_generation_interval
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
            && last_heard > self.last_nak.at
            && self.last_nak.at + patience < now.min(self.expiry(config))
    }
}
