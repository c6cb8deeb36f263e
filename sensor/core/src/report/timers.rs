//! The measured times between packets, and the ranges of UM's timers that follow from them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::time::Nanos;
use crate::words::duration;

const MAX_SAMPLES: usize = 64;

/// The latest samples of a wait, and the shortest of all.
#[derive(Clone, Debug, Default)]
pub struct WaitSamples {
    pub(crate) micros: Vec<u32>,
    pub count: u64,
    pub(crate) shortest: Nanos,
}

impl WaitSamples {
    #[inline]
    pub fn add(&mut self, wait: Nanos) {
        let micros = wait.micros();
        match self.micros.get_mut(self.count as usize % MAX_SAMPLES) {
            Some(oldest) => *oldest = micros,
            None => self.micros.push(micros),
        }
        self.shortest = if self.count == 0 { wait } else { self.shortest.min(wait) };
        self.count += 1;
    }
}

/// Spacings of NAKs, and of the answers to them.
#[derive(Clone, Debug, Default)]
pub struct NakSpacings {
    /// From when a gap could be noticed to its first NAK.
    pub first_naks: WaitSamples,
    /// Between two NAKs for one loss, with no NCF between.
    pub repeats: WaitSamples,
    /// From an NCF to the next NAK for the same loss.
    pub after_ncfs: WaitSamples,
    /// From a retransmission to an NCF "ignored" for the same sequence number.
    pub longest_ignored: Option<Duration>,
    pub shortest_between_resends: Option<Duration>,
    /// From the first to the last NAK for one loss.
    pub longest_asking: Duration,
    /// From noticing a gap to the last NAK, for losses that a receiver gave up on unanswered.
    pub longest_before_giving_up: Option<Duration>,
}

/// Spacings of a source's SMs.
#[derive(Clone, Copy, Debug, Default)]
pub struct SmSpacings {
    /// The shortest from an original to an SM, and the shortest between the first two SMs.
    pub first: Option<Duration>,
    pub second: Option<Duration>,
    pub longest: Duration,
    /// The interval at which the doubling stopped.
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

/// What the engine has measured of a session. It is serialized as its [`TimerRanges`].
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "TimerRanges")]
pub struct Spacings {
    pub naks: Arc<NakSpacings>,
    pub sms: SmSpacings,
    pub window: WindowExtent,
    /// From the last message to the earliest and the latest moment of the exit.
    pub linger: Option<(Duration, Duration)>,
    pub(crate) ranges: Ranges,
}

#[derive(Clone, Debug)]
pub(crate) enum Ranges {
    /// Diagnosis infers them on demand. That is too slow to do for every session in every snapshot.
    Inferred(fn(&Spacings) -> TimerRanges),
    /// A session from the history has no spacings, only the ranges that were stored.
    Stored(Arc<TimerRanges>),
}

impl Spacings {
    pub fn ranges(&self) -> TimerRanges {
        match &self.ranges {
            Ranges::Inferred(infer) => infer(self),
            Ranges::Stored(stored) => TimerRanges::clone(stored),
        }
    }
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
        let (naks, sms, window) = Default::default();
        Self { naks, sms, window, linger: None, ranges: Ranges::Stored(Arc::new(stored)) }
    }
}

impl Serialize for Spacings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ranges().serialize(serializer)
    }
}
