//! UM's timers, which no packet carries, as ranges that follow from the spacing of packets.
//!
//! The engine only gathers the spacings. The ranges are worked out when someone asks.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::words::{count, counted, duration};

/// A NAK takes along losses that are due this soon, and UM's timers are no finer.
const SLACK: Duration = Duration::from_millis(5);
const MAX_SAMPLES: usize = 64;

/// The latest samples of a wait, and the shortest of all.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    micros: Vec<u32>,
    pub count: u64,
    shortest: Duration,
}

impl Samples {
    pub fn add(&mut self, wait: Duration) {
        let micros = u32::try_from(wait.as_micros()).unwrap_or(u32::MAX);
        match self.micros.get_mut(self.count as usize % MAX_SAMPLES) {
            Some(oldest) => *oldest = micros,
            None => self.micros.push(micros),
        }
        self.shortest = if self.count == 0 { wait } else { self.shortest.min(wait) };
        self.count += 1;
    }

    /// Whether a wait can be a draw from 0.5 to 1.5 times the same interval as the shortest. One
    /// that cannot was put off by an NCF, or follows a NAK that was lost.
    pub fn is_plausible_draw(&self, wait: Duration) -> bool {
        self.count == 0 || wait <= (self.shortest + SLACK) * 3
    }

    fn sorted(&self, keep: impl Fn(Duration) -> bool) -> Vec<Duration> {
        let waits = self.micros.iter().map(|&micros| Duration::from_micros(micros.into()));
        let mut sorted: Vec<_> = waits.filter(|&wait| keep(wait)).collect();
        sorted.sort_unstable();
        sorted
    }

    /// From the shortest wait to the median.
    fn spread(&self) -> Duration {
        let draws = self.sorted(|wait| self.is_plausible_draw(wait));
        draws
            .get(draws.len() / 2)
            .map_or(Duration::ZERO, |median| median.saturating_sub(self.shortest + SLACK))
    }

    /// The range of an interval that is randomised from 0.5 to 1.5 times.
    fn randomised(&self) -> Option<(Duration, Duration)> {
        let draws = self.sorted(|wait| self.is_plausible_draw(wait));
        let typical = *draws.get(draws.len() / 4)?;
        Some((typical.saturating_sub(SLACK / 5) * 2 / 3, (self.shortest + SLACK) * 2))
    }
}

/// Spacings of NAKs, and of the answers to them.
#[derive(Clone, Debug, Default)]
pub struct NakSpacings {
    /// From when a gap could be noticed to its first NAK.
    pub first_naks: Samples,
    /// Between two NAKs for one loss, with no NCF between.
    pub repeats: Samples,
    /// From an NCF to the next NAK for the same loss.
    pub after_ncfs: Samples,
    /// From a retransmission to an NCF "ignored" for the same sequence number.
    pub longest_ignored: Option<Duration>,
    pub shortest_between_resends: Option<Duration>,
    /// From the first to the last NAK for one loss.
    pub longest_asking: Duration,
    /// From noticing to the last NAK, where a receiver asked in vain and then stopped.
    pub longest_before_giving_up: Option<Duration>,
}

/// Spacings of a source's SMs.
#[derive(Clone, Copy, Debug, Default)]
pub struct SmSpacings {
    /// The shortest from an original to an SM, and the shortest between the first two SMs.
    pub first: Option<Duration>,
    pub second: Option<Duration>,
    pub longest: Duration,
    /// An interval that was no longer than the one before it.
    pub plateau: Option<Duration>,
}

/// The source's window, as its last packet gave it.
#[derive(Clone, Copy, Debug, Default)]
pub struct WindowExtent {
    pub datagrams: u64,
    /// The trail has moved, so the window is full.
    pub turns_over: bool,
    pub shortest_datagram: u16,
    pub longest_datagram: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "TimerRanges")]
pub struct Spacings {
    /// A session from the history has no spacings, only the ranges that were stored.
    pub stored: Option<Arc<TimerRanges>>,
    pub naks: Arc<NakSpacings>,
    pub sms: SmSpacings,
    pub window: WindowExtent,
    /// From the last message to the earliest and the latest moment of the exit.
    pub linger: Option<(Duration, Duration)>,
}

/// In seconds; for the window, in bytes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Range {
    pub min: f64,
    /// Null if the wire sets no upper bound.
    pub max: Option<f64>,
    pub evidence: String,
}

impl Range {
    /// Bounds that contradict each other, as from receivers with different timers, change places.
    fn of(low: Duration, high: Option<Duration>, evidence: String) -> Range {
        let seconds = |time: Duration| time.as_micros() as f64 / 1e6;
        Range {
            min: seconds(high.map_or(low, |high| high.min(low))),
            max: high.map(|high| seconds(high.max(low))),
            evidence,
        }
    }

    pub fn contains(&self, value: f64) -> bool {
        self.min <= value && self.max.is_none_or(|max| value <= max)
    }

    /// The value in the range that is nearest to the configured one.
    pub fn nearest(&self, configured: Duration) -> Duration {
        let seconds = configured.as_secs_f64().min(self.max.unwrap_or(f64::MAX)).max(self.min);
        Duration::try_from_secs_f64(seconds).unwrap_or(configured)
    }

    pub fn in_words(&self, unit: impl Fn(f64) -> String) -> String {
        match self.max {
            Some(max) if unit(max) == unit(self.min) => unit(max),
            Some(max) => format!("{} to {}", unit(self.min), unit(max)),
            None => format!("at least {}", unit(self.min)),
        }
    }

    pub fn as_time(&self) -> String {
        self.in_words(|seconds| duration(Duration::try_from_secs_f64(seconds).unwrap_or_default()))
    }
}

/// Each is null where the wire has shown nothing of it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TimerRanges {
    pub nak_initial_backoff_interval: Option<Range>,
    pub nak_backoff_interval: Option<Range>,
    pub nak_suppress_interval: Option<Range>,
    pub ignore_interval: Option<Range>,
    pub nak_generation_interval: Option<Range>,
    pub sm_minimum_interval: Option<Range>,
    pub sm_maximum_interval: Option<Range>,
    pub transmission_window_size: Option<Range>,
    pub linger: Option<Range>,
}

impl TimerRanges {
    pub const WINDOW: &str = "transmission_window_size";

    /// Those that the wire has shown, each with its field's name.
    pub fn known(&self) -> impl Iterator<Item = (&'static str, &Range)> {
        [
            ("nak_initial_backoff_interval", &self.nak_initial_backoff_interval),
            ("nak_backoff_interval", &self.nak_backoff_interval),
            ("nak_suppress_interval", &self.nak_suppress_interval),
            ("ignore_interval", &self.ignore_interval),
            ("nak_generation_interval", &self.nak_generation_interval),
            ("sm_minimum_interval", &self.sm_minimum_interval),
            ("sm_maximum_interval", &self.sm_maximum_interval),
            (Self::WINDOW, &self.transmission_window_size),
            ("linger", &self.linger),
        ]
        .into_iter()
        .filter_map(|(name, range)| Some((name, range.as_ref()?)))
    }
}

impl From<TimerRanges> for Spacings {
    fn from(stored: TimerRanges) -> Self {
        Self { stored: Some(Arc::new(stored)), ..Self::default() }
    }
}

impl Serialize for Spacings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ranges().serialize(serializer)
    }
}

impl Spacings {
    pub fn ranges(&self) -> TimerRanges {
        if let Some(stored) = &self.stored {
            return TimerRanges::clone(stored);
        }
        let naks = &*self.naks;
        let randomised = |samples: &Samples, what: &str| {
            let (low, high) = samples.randomised()?;
            let (quickest, all) = (duration(samples.shortest), count(samples.count));
            Some(Range::of(
                low,
                Some(high),
                format!(
                    "The quickest of {all} {what} took {quickest}; UM waits 0.5 to 1.5 times the interval."
                ),
            ))
        };
        TimerRanges {
            // These waits include a round trip, so only their spread gives a lower bound.
            nak_initial_backoff_interval: randomised(&naks.first_naks, "first NAKs")
                .map(|range| Range { min: range.min.min(naks.first_naks.spread().as_secs_f64()), ..range }),
            nak_backoff_interval: randomised(&naks.repeats, "repeated NAKs"),
            nak_suppress_interval: naks.suppress(),
            ignore_interval: naks.ignore(),
            nak_generation_interval: naks.generation(),
            sm_minimum_interval: self.sms.minimum(),
            sm_maximum_interval: self.sms.maximum(),
            transmission_window_size: self.window.size(),
            linger: self.linger.map(|(low, high)| {
                Range::of(low, Some(high), "From the last message to the source's last packet, and to when it was certainly gone.".into())
            }),
        }
    }
}

impl NakSpacings {
    fn longest_backoff(&self) -> Option<Duration> {
        self.repeats.randomised().map(|(_, high)| high * 3 / 2)
    }

    /// The lower quartile and the median of the waits after an NCF. Those within a backoff are
    /// left out: that receiver missed the NCF.
    pub fn typical_suppression(&self) -> Option<(Duration, Duration)> {
        let backoff = self.longest_backoff().unwrap_or_default();
        let waits = self.after_ncfs.sorted(|wait| wait > backoff);
        (waits.len() >= 3).then(|| (waits[waits.len() / 4], waits[waits.len() / 2]))
    }

    fn suppress(&self) -> Option<Range> {
        let (quartile, median) = self.typical_suppression()?;
        let evidence = format!(
            "After an NCF, the next NAK typically took {} ({} seen).",
            duration(median),
            count(self.after_ncfs.count)
        );
        // The waits include a round trip, which is shorter than the quickest first NAK.
        Some(Range::of(
            quartile.saturating_sub(SLACK + self.first_naks.shortest),
            Some(median + SLACK),
            evidence,
        ))
    }

    fn ignore(&self) -> Option<Range> {
        let (ignored, resent) = (self.longest_ignored, self.shortest_between_resends);
        let facts = [
            ignored.map(|wait| {
                format!("A NAK was ignored {} after a retransmission.", duration(wait))
            }),
            resent.map(|wait| format!("One packet was resent twice within {}.", duration(wait))),
        ];
        let evidence = facts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let low = ignored.unwrap_or_default().saturating_sub(SLACK);
        ignored.or(resent).map(|_| Range::of(low, resent.map(|wait| wait + SLACK), evidence))
    }

    fn generation(&self) -> Option<Range> {
        if self.longest_asking.is_zero() {
            return None;
        }
        let mut evidence =
            format!("A receiver kept NAKing one loss for {}.", duration(self.longest_asking));
        let high =
            self.longest_before_giving_up.zip(self.longest_backoff()).map(|(age, backoff)| {
                evidence +=
                    &format!(" Left unanswered, receivers stopped within {}.", duration(age));
                age + backoff
            });
        Some(Range::of(self.longest_asking, high, evidence))
    }
}

impl SmSpacings {
    fn minimum(&self) -> Option<Range> {
        let first = self.first?;
        // The first SM is late by up to an interval, and the second comes after exactly two.
        let low = self.second.map_or(first / 2, |second| (second / 2).min(first));
        let evidence = format!("The first SM came {} after an original.", duration(first));
        Some(Range::of(low.saturating_sub(SLACK), Some(first + SLACK), evidence))
    }

    fn maximum(&self) -> Option<Range> {
        Some(match self.plateau {
            Some(plateau) => {
                let slack = SLACK + plateau / 50;
                Range::of(
                    plateau.saturating_sub(slack),
                    Some(plateau + slack),
                    format!("The SM interval stopped doubling at {}.", duration(plateau)),
                )
            }
            None if self.longest.is_zero() => return None,
            None => Range::of(
                self.longest.saturating_sub(SLACK),
                None,
                format!("The SM interval grew to {}.", duration(self.longest)),
            ),
        })
    }
}

impl WindowExtent {
    fn size(&self) -> Option<Range> {
        if self.datagrams == 0 || self.longest_datagram == 0 {
            return None;
        }
        let held = self.datagrams as f64;
        // Whether UM counts the 20-byte header against the window is not documented.
        let payload = self.shortest_datagram.saturating_sub(20);
        let fullness = if self.turns_over { "and is full" } else { "and has not yet been full" };
        Some(Range {
            min: held * f64::from(payload),
            max: self.turns_over.then(|| (held + 1.0) * f64::from(self.longest_datagram)),
            evidence: format!(
                "The window holds {}, {fullness}.",
                counted(self.datagrams, "datagram")
            ),
        })
    }
}
