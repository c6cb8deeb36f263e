//! A model of one receiver on one session: its round trip to the mirror, its timers, and how often
//! it misses retransmissions. Each timer comes from its config, else from the wire, else from UM's
//! defaults.

use super::recent_waits::RecentWaits;
use crate::config::EngineConfig;
use crate::profile::Profile;
use crate::time::{Nanos, Time};

/// What was learned of a receiver is dropped when it has sent no NAK for this long.
pub const ESTIMATE_LIFETIME: Nanos = Nanos::from_secs(300);
/// A first NAK that took longer than this was delayed by something other than distance.
const MAX_ROUND_TRIP: Nanos = Nanos::from_secs(1);
/// Older retransmissions count half as much after each such time.
const MISS_HALF_LIFE: Nanos = Nanos::from_secs(15);
/// If a run of misses is less likely than this at the receiver's miss rate, it is not chance.
const MIN_CHANCE: f64 = 1e-6;

/// A receiver's timers and the engine's margins, as the config gives them.
#[derive(Default)]
pub struct Configured {
    initial_backoff: Nanos,
    longest_backoff: Nanos,
    suppress: Nanos,
    generation: Nanos,
    /// Of all the applications that the receiver may be.
    shortest_generation: Nanos,
    knows_generation: bool,
    crossing_window: Nanos,
    settle_margin: Nanos,
    answer_grace: Nanos,
    pub burst_limit: u64,
}

impl Configured {
    pub fn new(profile: &Profile, config: &EngineConfig) -> Self {
        let (timers, millisecond) = (&profile.timers, Nanos::from_micros(1_000));
        let generation = timers.nak_generation_interval.into();
        let shortest = profile.values("transport_lbtrm_nak_generation_interval").first();
        Self {
            initial_backoff: timers.nak_initial_backoff_interval.into(),
            longest_backoff: Nanos::from(timers.nak_backoff_interval) * 3 / 2,
            suppress: timers.nak_suppress_interval.into(),
            generation,
            shortest_generation: shortest.map_or(generation, |&millis| millisecond * millis),
            knows_generation: profile.knows_generation(),
            crossing_window: config.crossing_window.into(),
            settle_margin: config.settle_margin.into(),
            answer_grace: config.answer_grace.into(),
            burst_limit: profile.burst_limit(),
        }
    }
}

/// How many recent retransmissions a receiver needed, and how many of them its NAKs show it missed.
#[derive(Clone, Copy, Default)]
pub struct MissRate {
    answers: f32,
    missed: f32,
    halved: Time,
}

impl MissRate {
    #[inline]
    pub fn add(&mut self, now: Time, answers: u8, missed: u8) {
        if self.halved + MISS_HALF_LIFE <= now {
            let kept = (-(now.after(self.halved).0 as f32) / MISS_HALF_LIFE.0 as f32).exp2();
            *self = Self { answers: self.answers * kept, missed: self.missed * kept, halved: now };
        }
        self.answers += f32::from(answers);
        self.missed += f32::from(missed);
    }

    /// Whether it missed over half, not counting the one being judged. One miss is not enough.
    pub fn misses_most(self) -> bool {
        self.missed > 1.0 && 2.0 * self.missed > self.answers - 1.0
    }

    /// Whether chance can explain this many misses of one datagram.
    pub fn explains(self, misses: u8) -> bool {
        let rate = || f64::from(self.missed / self.answers.max(1.0));
        misses == 0 || rate().powi(misses.into()) >= MIN_CHANCE
    }
}

/// What the wire has shown of a receiver.
#[derive(Default)]
pub struct ReceiverEstimates {
    /// A lower and an upper bound for its longest backoff.
    backoff: Option<(Nanos, Nanos)>,
    longest_asking: Nanos,
    /// How long it NAKed without an answer before it stopped.
    gave_up_after: Option<Nanos>,
    pub miss_rate: MissRate,
    /// The time of the latest retransmission that it surely received.
    pub last_repair: Time,
    first_naks: RecentWaits<16>,
    repeats: RecentWaits<8>,
}

impl ReceiverEstimates {
    /// From when a gap could be noticed to its first NAK: a round trip and an initial backoff.
    #[inline]
    pub fn first_nak(&mut self, wait: Nanos) {
        self.first_naks.add(wait);
    }

    /// Between two NAKs for one loss, with no NCF between.
    #[inline]
    pub fn repeat(&mut self, wait: Nanos) {
        self.repeats.add(wait);
        // UM waits 0.5 to 1.5 times the interval. A longer wait follows a NAK that was lost.
        let at_most = self.repeats.nth_shortest(0).unwrap_or(wait) * 3;
        self.backoff = self.repeats.longest_up_to(at_most).map(|at_least| (at_least, at_most));
    }

    /// From the first to the latest NAK for one loss.
    pub fn asked_for(&mut self, time: Nanos) {
        self.longest_asking = self.longest_asking.max(time);
    }

    pub fn gave_up_after(&mut self, time: Nanos) {
        self.gave_up_after = self.gave_up_after.max(Some(time));
    }

    /// The best estimate. None for a receiver so near that its initial backoff hides the distance.
    pub fn round_trip(&self, configured: &Configured) -> Option<Nanos> {
        let backoff = configured.initial_backoff;
        (self.shortest_round_trip(backoff) > Nanos::ZERO).then(|| self.likely_round_trip(backoff))
    }

    #[inline(always)]
    fn likely_round_trip(&self, backoff: Nanos) -> Nanos {
        let quickest = self.first_naks.nth_shortest(0).unwrap_or_default().min(MAX_ROUND_TRIP);
        // The quickest of a few first NAKs probably took more than the shortest backoff.
        let above_shortest = backoff.min(backoff * 3 / (self.first_naks.len() as u64 + 1));
        quickest - (backoff / 2 + above_shortest)
    }

    #[inline(always)]
    fn shortest_round_trip(&self, backoff: Nanos) -> Nanos {
        let waits = &self.first_naks;
        match [0, 2, waits.len() / 2].map(|nth| waits.nth_shortest(nth)) {
            // Trust the waits only if they lie within one backoff of each other. Delayed NAKs do
            // not.
            [Some(quickest), Some(third), Some(median)]
                if third - quickest <= backoff && quickest < MAX_ROUND_TRIP =>
            {
                // The median shows an initial backoff that is longer than the config says.
                quickest - (backoff * 3 / 2).max((median - quickest) * 3)
            }
            _ => Nanos::ZERO,
        }
    }

    /// `observed_suppress` is the session's.
    #[inline(always)]
    pub fn model(&self, configured: &Configured, observed_suppress: Nanos) -> ReceiverModel {
        let &Configured { initial_backoff, crossing_window, generation, .. } = configured;
        let quickest = self.first_naks.nth_shortest(0).unwrap_or(MAX_ROUND_TRIP);
        let longest_round_trip = quickest.min(MAX_ROUND_TRIP).max(crossing_window);
        let backoff = configured.longest_backoff;
        let longest_backoff =
            self.backoff.map_or(backoff, |(low, high)| backoff.max(low).min(high));
        let (low, high) = match self.gave_up_after.filter(|_| !configured.knows_generation) {
            Some(time) => (time, time + longest_backoff + longest_round_trip),
            None => (configured.shortest_generation, generation),
        };
        let asks_longer = self.longest_asking > high;
        let shortest_round_trip = self.shortest_round_trip(initial_backoff);
        let suppress = configured.suppress.max(observed_suppress);
        ReceiverModel {
            is_far: shortest_round_trip > crossing_window,
            shortest_round_trip: shortest_round_trip.max(crossing_window),
            likely_round_trip: Some(self.likely_round_trip(initial_backoff))
                // A shorter round trip cannot be told from the random part of the initial backoff.
                .filter(|&time| time > initial_backoff / 5)
                .unwrap_or_default(),
            longest_round_trip,
            longest_initial_backoff: initial_backoff * 3 / 2,
            longest_backoff,
            suppress,
            configured_generation: generation,
            shortest_generation: low.min(high).max(self.longest_asking),
            longest_generation: match asks_longer {
                true => self.longest_asking + longest_backoff + longest_round_trip,
                false => high,
            },
            knows_generation: !asks_longer
                && (configured.knows_generation || self.gave_up_after.is_some()),
            miss_rate: self.miss_rate,
            last_repair: self.last_repair,
            settle_time: suppress.max(longest_backoff) + configured.settle_margin,
            answer_grace: configured.answer_grace,
            crossing_window,
        }
    }
}

/// A receiver's timers as ranges. Each rule uses the end of a range that makes its verdict safer.
pub struct ReceiverModel {
    /// Its round trip is known to be longer than the crossing window.
    pub is_far: bool,
    /// A NAK this soon after a retransmission left the receiver before that could reach it.
    pub shortest_round_trip: Nanos,
    pub likely_round_trip: Nanos,
    /// A NAK later than this after a retransmission shows that the receiver missed it.
    pub longest_round_trip: Nanos,
    pub longest_initial_backoff: Nanos,
    pub longest_backoff: Nanos,
    pub suppress: Nanos,
    pub configured_generation: Nanos,
    pub shortest_generation: Nanos,
    pub longest_generation: Nanos,
    /// False while the generation interval is only UM's default, or a lower bound.
    pub knows_generation: bool,
    pub miss_rate: MissRate,
    pub last_repair: Time,
    /// How long a receiver that still lacks a datagram may stay quiet about it.
    pub settle_time: Nanos,
    pub answer_grace: Nanos,
    pub crossing_window: Nanos,
}
