//! Losses, counted by their outcome.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

type ByCertainty = [u64; Certainty::COUNT];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "LossFields", from = "StoredLosses")]
pub struct LossCounts {
    pub lost: u64,
    pub recovered: u64,
    /// By [`LossReason`].
    pub unrecovered: [ByCertainty; LossReason::ALL.len()],
    /// Losses judged by their receiver's miss rate, because no further NAK was due to prove them.
    pub unproven_recovered: u64,
    pub unproven_unrecovered: u64,
    /// Verdicts that were undone because an exit proved false, and how many reopened ones were
    /// uncertain.
    pub taken_back: u64,
    pub uncertain_taken_back: u64,
}

impl LossCounts {
    pub fn unrecovered(&self) -> u64 {
        self.unrecovered.as_flattened().iter().sum()
    }

    pub fn unrecovered_by_reason(&self) -> [u64; LossReason::ALL.len()] {
        self.unrecovered.map(|counts| counts.iter().sum())
    }

    pub fn with(&self, certainty: Certainty) -> u64 {
        self.unrecovered.iter().map(|counts| counts[certainty as usize]).sum()
    }

    pub fn uncertain(&self) -> u64 {
        self.with(Certainty::Uncertain)
    }

    pub fn unproven(&self) -> u64 {
        self.unproven_recovered + self.unproven_unrecovered
    }

    pub fn pending(&self) -> u64 {
        self.lost - self.recovered - self.unrecovered()
    }

    /// Datagrams with messages that are unrecovered for `reason`, beyond doubt.
    pub fn certain(&self, reason: LossReason) -> u64 {
        self.unrecovered[reason as usize][Certainty::Certain as usize]
    }

    /// Undoes a false exit. The `reopened` losses are pending again. Returns the rest, now expired.
    pub fn take_back_exit(&mut self, reopened: ByCertainty) -> ByCertainty {
        let left = std::mem::take(&mut self.unrecovered[LossReason::SourceExit as usize]);
        let expired = std::array::from_fn(|certainty| left[certainty] - reopened[certainty]);
        add_each(&mut self.unrecovered[LossReason::NakExpired as usize], &expired);
        self.taken_back += left.iter().sum::<u64>();
        self.uncertain_taken_back += reopened[Certainty::Uncertain as usize];
        expired
    }
}

impl AddAssign for LossCounts {
    fn add_assign(&mut self, other: Self) {
        self.lost += other.lost;
        self.recovered += other.recovered;
        for (sums, more) in self.unrecovered.iter_mut().zip(&other.unrecovered) {
            add_each(sums, more);
        }
        self.unproven_recovered += other.unproven_recovered;
        self.unproven_unrecovered += other.unproven_unrecovered;
        self.taken_back += other.taken_back;
        self.uncertain_taken_back += other.uncertain_taken_back;
    }
}

/// [`LossCounts`], as the report shows them.
#[derive(Serialize, ToSchema)]
pub(super) struct LossFields {
    lost: u64,
    recovered: u64,
    unrecovered: u64,
    pending: u64,
    uncertain: u64,
    unproven: u64,
    no_message: u64,
    unrecovered_by_reason: BTreeMap<&'static str, u64>,
}

impl From<LossCounts> for LossFields {
    fn from(counts: LossCounts) -> Self {
        let reasons = LossReason::ALL.map(LossReason::name).into_iter();
        Self {
            lost: counts.lost,
            recovered: counts.recovered,
            unrecovered: counts.unrecovered(),
            pending: counts.pending(),
            uncertain: counts.uncertain(),
            unproven: counts.unproven(),
            no_message: counts.with(Certainty::NoMessage),
            unrecovered_by_reason: reasons.zip(counts.unrecovered_by_reason()).collect(),
        }
    }
}

/// [`LossFields`], as any release stored them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredLosses {
    lost: u64,
    recovered: u64,
    unrecovered: u64,
    uncertain: u64,
    unproven: u64,
    no_message: u64,
    unrecovered_by_reason: BTreeMap<String, u64>,
}

/// Every stored total comes back. How reasons and certainties combine was not stored.
impl From<StoredLosses> for LossCounts {
    fn from(stored: StoredLosses) -> Self {
        let StoredLosses { recovered, mut unrecovered, mut uncertain, mut no_message, .. } = stored;
        let take = |from: &mut u64, wanted: u64| {
            let taken = wanted.min(*from);
            *from -= taken;
            taken
        };
        let lost = stored.lost.max(recovered.saturating_add(unrecovered));
        let unrecovered = LossReason::ALL.map(|reason| {
            // The last reason also takes the losses whose reason this release does not know.
            let known = stored.unrecovered_by_reason.get(reason.name()).copied().unwrap_or(0);
            let is_last = LossReason::ALL.last() == Some(&reason);
            let mut certain = take(&mut unrecovered, if is_last { u64::MAX } else { known });
            let uncertain = take(&mut uncertain, certain);
            let no_message = take(&mut no_message, certain - uncertain);
            certain -= uncertain + no_message;
            [certain, uncertain, no_message]
        });
        Self {
            lost,
            recovered,
            unrecovered,
            unproven_recovered: stored.unproven,
            ..Self::default()
        }
    }
}

/// Whether an unrecovered loss cost the receiver messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Certain,
    /// It may have been repaired after all.
    Uncertain,
    /// The datagram held only control messages, such as a TSNI.
    NoMessage,
}

impl Certainty {
    pub const COUNT: usize = 3;
}

/// Why no retransmission repaired a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum LossCause {
    #[default]
    NotAnswered,
    /// The receiver's NAKs show that it missed the retransmissions.
    MissedAnswers,
    /// No further NAK was due after the last retransmission, and the receiver misses most.
    ProbablyMissedLast,
    AnsweredTooLate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LossReason {
    SourceExit,
    WindowAdvance,
    NakExpired,
}

names!(LossReason:
    SourceExit = "source_exit", WindowAdvance = "window_advance", NakExpired = "nak_expired");

impl LossReason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::SourceExit => "the source exited",
            Self::WindowAdvance => "the source's window moved past it",
            Self::NakExpired => "the receiver gave up",
        }
    }
}

pub(super) fn add_each<const N: usize>(sums: &mut [u64; N], terms: &[u64; N]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}
