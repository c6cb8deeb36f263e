//! A model of one receiver on one session: its round trip to the mirror, its timers, and how often
//! it misses retransmissions. Each timer comes from its config, else from the wire, else from UM's
//! defaults.

use std::time::Duration;

use crate::config::EngineConfig;
use crate::profile::Profile;
use crate::time::Time;

/// What was learned of a receiver is dropped when it has sent no NAK for this long.
pub const ESTIMATE_LIFETIME: Duration = Duration::from_secs(300);
/// A first NAK that took longer than this was delayed by something other than distance.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(1);
/// Older retransmissions count half as much after each such time.
const MISS_HALF_LIFE: Duration = Duration::from_secs(15);
/// If a run of misses is less likely than this at the receiver's miss rate, it is not chance.
const MIN_CHANCE: f64 = 1e-6;

/// The latest waits of one kind, in microseconds.
#[derive(Default)]
struct RecentWaits<const N: usize> {
    latest: smallvec::SmallVec<[u32; 4]>,
    added: usize,
}

impl<const N: usize> RecentWaits<N> {
    /// Adds a wait, and returns all of them in rising order.
    fn add(&mut self, wait: Duration) -> smallvec::SmallVec<[u32; N]>
    where
        [u32; N]: smallvec::Array<Item = u32>,
    {
        let micros = u32::try_from(wait.as_micros()).unwrap_or(u32::MAX);
        match self.latest.get_mut(self.added % N) {
            Some(oldest) => *oldest = micros,
            None => self.latest.push(micros),
        }
        self.added += 1;
        let mut sorted = smallvec::SmallVec::from_slice(&self.latest);
        sorted.sort_unstable();
        sorted
    }
}

fn micros(count: u32) -> Duration {
    Duration::from_micros(count.into())
}

/// How many recent retransmissions a receiver needed, and how many of them its NAKs show it missed.
#[derive(Clone, Copy, Default)]
pub struct MissRate {
    answers: f32,
    missed: f32,
    halved: Time,
}

impl MissRate {
    pub fn add(&mut self, now: Time, answers: u8, missed: u8) {
        if self.halved + MISS_HALF_LIFE <= now {
            let kept = (-now.since(self.halved).div_duration_f32(MISS_HALF_LIFE)).exp2();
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
        let rate = f64::from(self.missed / self.answers.max(1.0));
        misses == 0 || rate.powi(misses.into()) >= MIN_CHANCE
    }
}

/// How long a receiver's recent first NAKs took.
#[derive(Clone, Copy)]
struct FirstNaks {
    quickest: Duration,
    /// From the quickest to the third quickest, and to the median. None with fewer than three.
    spread: Option<(Duration, Duration)>,
}

/// What the wire has shown of a receiver.
#[derive(Default)]
pub struct ReceiverEstimates {
    first_naks: RecentWaits<16>,
    first_nak_waits: Option<FirstNaks>,
    repeats: RecentWaits<8>,
    /// A lower and an upper bound for its longest backoff.
    backoff: Option<(Duration, Duration)>,
    longest_asking: Duration,
    /// How long it NAKed without an answer before it stopped.
    gave_up_after: Option<Duration>,
    pub miss_rate: MissRate,
    /// The time of the latest retransmission that it surely received.
    pub last_repair: Time,
}

impl ReceiverEstimates {
    /// From when a gap could be noticed to its first NAK: a round trip and an initial backoff.
    pub fn first_nak(&mut self, wait: Duration) {
        let waits = self.first_naks.add(wait);
        let above = |place: usize| Some(micros(waits.get(place)? - waits[0]));
        let spread = above(2).zip(above(waits.len() / 2));
        self.first_nak_waits = Some(FirstNaks { quickest: micros(waits[0]), spread });
    }

    /// Between two NAKs for one loss, with no NCF between.
    pub fn repeat(&mut self, wait: Duration) {
        // UM waits 0.5 to 1.5 times the interval. A longer wait follows a NAK that was lost.
        let waits = self.repeats.add(wait);
        let at_most = waits[0].saturating_mul(3);
        let at_least = waits[waits.partition_point(|&wait| wait <= at_most) - 1];
        self.backoff = Some((micros(at_least), micros(at_most)));
    }

    /// From the first to the latest NAK for one loss.
    pub fn asked_for(&mut self, time: Duration) {
        self.longest_asking = self.longest_asking.max(time);
    }

    pub fn gave_up_after(&mut self, time: Duration) {
        self.gave_up_after = self.gave_up_after.max(Some(time));
    }

    /// The best estimate. None for a receiver so near that its initial backoff hides the distance.
    pub fn round_trip(&self, profile: &Profile) -> Option<Duration> {
        self.likely_round_trip(profile).filter(|_| !self.shortest_round_trip(profile).is_zero())
    }

    fn likely_round_trip(&self, profile: &Profile) -> Option<Duration> {
        let quickest = self.first_nak_waits?.quickest.min(MAX_ROUND_TRIP);
        // The quickest of a few first NAKs probably took more than the shortest backoff.
        let backoffs = 0.5 + (3.0 / (self.first_naks.latest.len() + 1) as f64).min(1.0);
        Some(quickest.saturating_sub(profile.timers.nak_initial_backoff_interval.mul_f64(backoffs)))
    }

    fn shortest_round_trip(&self, profile: &Profile) -> Duration {
        let backoff = profile.timers.nak_initial_backoff_interval;
        match self.first_nak_waits {
            // Trust the waits only if they lie within one backoff of each other. Delayed NAKs do
            // not.
            Some(FirstNaks { quickest, spread: Some((third, median)) })
                if third <= backoff && quickest < MAX_ROUND_TRIP =>
            {
                // The median shows an initial backoff that is longer than the config says.
                quickest.saturating_sub((backoff * 3 / 2).max(median * 3))
            }
            _ => Duration::ZERO,
        }
    }

    /// `suppress` is the session's, as configured or seen.
    pub fn model(
        &self,
        profile: &Profile,
        suppress: Duration,
        config: &EngineConfig,
    ) -> ReceiverModel {
        let timers = &profile.timers;
        let longest_round_trip = self
            .first_nak_waits
            .map_or(MAX_ROUND_TRIP, |waits| waits.quickest.min(MAX_ROUND_TRIP))
            .max(config.crossing_window);
        let configured = timers.nak_backoff_interval * 3 / 2;
        let longest_backoff =
            self.backoff.map_or(configured, |(low, high)| configured.clamp(low, high));

        let configured_generation = timers.nak_generation_interval;
        let shortest = profile.values("transport_lbtrm_nak_generation_interval").first();
        let (low, high) = match self.gave_up_after.filter(|_| !profile.knows_generation()) {
            Some(time) => (time, time + longest_backoff + longest_round_trip),
            None => (
                shortest.map_or(configured_generation, |&millis| Duration::from_millis(millis)),
                configured_generation,
            ),
        };
        let asks_longer = self.longest_asking > high;
        let shortest_round_trip = self.shortest_round_trip(profile);
        ReceiverModel {
            is_far: shortest_round_trip > config.crossing_window,
            shortest_round_trip: shortest_round_trip.max(config.crossing_window),
            likely_round_trip: self
                .likely_round_trip(profile)
                // A shorter round trip cannot be told from the random part of the initial backoff.
                .filter(|&time| time > timers.nak_initial_backoff_interval / 5)
                .unwrap_or_default(),
            longest_round_trip,
            longest_initial_backoff: timers.nak_initial_backoff_interval * 3 / 2,
            longest_backoff,
            suppress,
            configured_generation,
            shortest_generation: low.min(high).max(self.longest_asking),
            longest_generation: match asks_longer {
                true => self.longest_asking + longest_backoff + longest_round_trip,
                false => high,
            },
            knows_generation: !asks_longer
                && (profile.knows_generation() || self.gave_up_after.is_some()),
            miss_rate: self.miss_rate,
            last_repair: self.last_repair,
            settle_time: suppress.max(longest_backoff).saturating_add(config.settle_margin),
            answer_grace: config.answer_grace,
        }
    }
}

/// A receiver's timers as ranges. Each rule uses the end of a range that makes its verdict safer.
pub struct ReceiverModel {
    /// Its round trip is known to be longer than the crossing window.
    pub is_far: bool,
    /// A NAK this soon after a retransmission left the receiver before that could reach it.
    pub shortest_round_trip: Duration,
    pub likely_round_trip: Duration,
    /// A NAK later than this after a retransmission shows that the receiver missed it.
    pub longest_round_trip: Duration,
    pub longest_initial_backoff: Duration,
    pub longest_backoff: Duration,
    pub suppress: Duration,
    pub configured_generation: Duration,
    pub shortest_generation: Duration,
    pub longest_generation: Duration,
    /// False while the generation interval is only UM's default, or a lower bound.
    pub knows_generation: bool,
    pub miss_rate: MissRate,
    pub last_repair: Time,
    /// How long a receiver that still lacks a datagram may stay quiet about it.
    pub settle_time: Duration,
    pub answer_grace: Duration,
}
