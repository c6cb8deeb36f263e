//! One receiver's losses on one session.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use foldhash::HashSet;

use super::burst_loss::{Burst, LossRun};
use super::context::{ReportContext, Stamp};
use super::latency::Latency;
use super::loss::{Loss, Stage};
use super::receiver_model::{Configured, ReceiverEstimates};
use crate::config::EngineConfig;
use crate::diagnosis::slow_receiver::{LagDetector, LagRule};
use crate::engine::containers::SqnSet;
use crate::engine::sequence::Sequence;
use crate::engine::topic_refs::TopicRef;
use crate::profile::Profile;
use crate::report::{self, BurstLoss, Certainty, DecayingCount, LossCause, LossCounts, LossReason};
use crate::report::{LossTimes, NakCounts, Names, SlowPeriod, UnrecoveredLoss};
use crate::time::{Span, Time, WallOffset};

const MAX_STRANDED_TOPICS: usize = 1_000;

pub struct ListedLoss {
    pub sqn: u64,
    pub reason: LossReason,
    pub cause: LossCause,
    pub certainty: Certainty,
    pub first_nak: Stamp,
    pub last_nak: Time,
    pub topic_refs: Box<[TopicRef]>,
}

/// The fields that each loss needs come first.
#[repr(C)]
pub struct ReceiverState {
    pub address: SocketAddrV4,
    /// How many of its losses are pending, or have settled lately.
    pub losses: u32,
    pub unanswered: SqnSet,
    /// A NAK at or below this is for a loss that has been forgotten.
    pub forgotten_through: u64,
    max_lag: u64,
    pub naks: NakCounts,
    pub last_nak: Time,
    pub recent_naks: DecayingCount,
    /// The cached report. None after a change.
    pub report: Option<Arc<report::Receiver>>,
    pub configured: Configured,
    pub estimates: ReceiverEstimates,
    pub run: LossRun,
    pub latency: Latency,
    pub counts: LossCounts,
    /// Losses that stay pending in `counts` for ever, because their source could not be heard.
    pub undecided: u64,
    pub profile: Arc<Profile>,
    pub names: Arc<Names>,
    pub first_nak_frame: u64,
    late_naks: u64,
    /// None for a receiver that has had only timely and proven recoveries.
    trouble: Option<Box<Trouble>>,
}

#[derive(Default)]
struct Trouble {
    lag_detector: LagDetector,
    slow: Option<SlowPeriod>,
    unrecovered: VecDeque<ListedLoss>,
    /// By [`LossReason`]: the time of the last certain unrecovered loss, and of the last uncertain
    /// one.
    last_unrecovered: [[Option<Time>; 2]; LossReason::ALL.len()],
    last_unproven: Option<Time>,
    loss_times: Option<Box<LossTimes>>,
    /// The latest burst loss, and when it last grew.
    burst: Option<Box<(Burst, Time)>>,
    /// By topic index: the earliest datagram that an exit left unrecovered, and its message's number.
    stranded: BTreeMap<u32, (u64, u32)>,
}

impl ReceiverState {
    /// Call [`Self::configure`] next.
    pub fn new(
        address: SocketAddrV4,
        profile: Arc<Profile>,
        names: Arc<Names>,
        frame: u64,
    ) -> Self {
        let (losses, unanswered, naks, last_nak, recent_naks) = Default::default();
        let (configured, estimates, run, latency, counts) = Default::default();
        Self {
            address,
            losses,
            unanswered,
            forgotten_through: 0,
            max_lag: 0,
            naks,
            last_nak,
            recent_naks,
            report: None,
            configured,
            estimates,
            run,
            latency,
            counts,
            undecided: 0,
            profile,
            names,
            first_nak_frame: frame,
            late_naks: 0,
            trouble: None,
        }
    }

    /// Call when the profile or the config has changed.
    pub fn configure(&mut self, config: &EngineConfig) {
        (self.configured, self.report) = (Configured::new(&self.profile, config), None);
    }

    /// `lags` are its own and that of the other receivers.
    pub fn watch_lag(
        &mut self,
        rule: &LagRule,
        now: (Time, WallOffset),
        lags: (u64, u64),
        headroom: Option<u64>,
    ) {
        if (self.trouble.is_some() || lags.0 >= rule.min_lag)
            && let Some(slow) = self.trouble().lag_detector.update(rule, now, lags, headroom)
        {
            (self.trouble().slow, self.report) = (Some(slow), None);
        }
    }

    fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    #[inline(always)]
    pub fn lag(&self, sequence: &Sequence) -> u64 {
        let Some(oldest) = self.unanswered.lowest() else { return 0 };
        sequence.lead().map_or(0, |lead| lead.saturating_sub(oldest))
    }

    pub fn headroom(&self, sequence: &Sequence) -> Option<u64> {
        sequence.lead().and(Some(self.unanswered.lowest()?.saturating_sub(sequence.trail())))
    }

    /// Counts a NAK for a settled loss. If that was a proven recovery, it becomes unproven.
    pub fn late_nak(&mut self, stage: Option<&mut Stage>, now: Time) {
        self.late_naks += 1;
        if let Some(Stage::Settled { proven: proven @ true }) = stage {
            *proven = false;
            self.count_unproven(now, now);
        }
    }

    #[inline]
    pub fn add_to_run(&mut self, now: Time, sqn: u64, refs: &[TopicRef]) {
        if let Some(burst) = self.run.add(sqn, refs, self.configured.burst_limit) {
            self.trouble().burst = Some(Box::new((burst, now)));
        }
    }

    pub fn recovered(&mut self, now: Time, answer: Time, unproven: bool) {
        self.counts.recovered += 1;
        if unproven {
            self.count_unproven(now, answer);
        } else {
            self.estimates.last_repair = self.estimates.last_repair.max(answer);
        }
    }

    /// `packet` is the time of the loss's latest packet.
    fn count_unproven(&mut self, now: Time, packet: Time) {
        self.counts.unproven_recovered += 1;
        let trouble = self.trouble();
        Span::at(packet).add_to(&mut trouble.loss_times.get_or_insert_default().unproven);
        trouble.last_unproven = Some(now);
    }

    /// Call before a loss stops waiting. The lag grows until then, so that is where it peaks.
    #[inline(always)]
    pub fn note_lag(&mut self, sequence: &Sequence) {
        self.max_lag = self.max_lag.max(self.lag(sequence));
        self.report = None;
    }

    pub fn add_unrecovered(&mut self, now: Time, loss: ListedLoss, max_listed: usize) {
        self.counts.unrecovered[loss.reason as usize][loss.certainty as usize] += 1;
        let trouble = self.trouble();
        // There is no slot for `Certainty::NoMessage`, because such a loss raises no alert.
        let last = trouble.last_unrecovered[loss.reason as usize].get_mut(loss.certainty as usize);
        last.into_iter().for_each(|last| *last = Some(now));
        let LossTimes { certain, uncertain, .. } =
            &mut **trouble.loss_times.get_or_insert_default();
        if let Some(times) = [certain, uncertain].get_mut(loss.certainty as usize) {
            Span::between(loss.first_nak.at, loss.last_nak)
                .add_to(&mut times[loss.reason as usize]);
        }
        trouble.unrecovered.push_back(loss);
        if trouble.unrecovered.len() > max_listed {
            trouble.unrecovered.pop_front();
        }
    }

    pub fn add_stranded(&mut self, sqn: u64, topic_refs: &[TopicRef]) {
        let trouble = self.trouble();
        for topic_ref in topic_refs {
            if trouble.stranded.len() < MAX_STRANDED_TOPICS
                || trouble.stranded.contains_key(&topic_ref.index)
            {
                let first =
                    trouble.stranded.entry(topic_ref.index).or_insert((sqn, topic_ref.number));
                *first = (sqn, topic_ref.number).min(*first);
            }
        }
    }

    /// Undoes the verdicts of a false exit. `reopened` are the losses that are pending again.
    pub fn take_back_exit(&mut self, reopened: &[&Loss]) {
        let Some(trouble) = &mut self.trouble else { return };
        let mut counts = [0; Certainty::COUNT];
        for loss in reopened {
            if let Stage::LeftByExit(certainty) = loss.stage {
                counts[certainty as usize] += 1;
            }
        }
        let expired = self.counts.take_back_exit(counts);
        let times = std::mem::take(&mut trouble.last_unrecovered[LossReason::SourceExit as usize]);
        let of_expired = trouble.last_unrecovered[LossReason::NakExpired as usize].iter_mut();
        for ((last, at), _) in of_expired.zip(times).zip(expired).filter(|&(_, count)| count > 0) {
            *last = at.max(*last);
        }
        let by_certainty =
            trouble.loss_times.iter_mut().flat_map(|it| [&mut it.certain, &mut it.uncertain]);
        for (times, expired) in by_certainty.zip(expired) {
            if let Some(left) =
                times[LossReason::SourceExit as usize].take().filter(|_| expired > 0)
            {
                left.add_to(&mut times[LossReason::NakExpired as usize]);
            }
        }
        let sqns = HashSet::from_iter(reopened.iter().map(|loss| loss.sqn));
        trouble.unrecovered.retain(|loss| !sqns.contains(&loss.sqn));
        let left = trouble.unrecovered.iter_mut().filter(|it| it.reason == LossReason::SourceExit);
        left.for_each(|loss| loss.reason = LossReason::NakExpired);
        // With the source sending again, UM will report the loss and deliver the messages behind
        // it.
        trouble.stranded.clear();
        self.report = None;
    }

    pub fn report(&mut self, view: &ReportContext<'_>) -> Arc<report::Receiver> {
        let ReportContext { sequence, topics, clock } = *view;
        let (lag_packets, headroom_packets) = (self.lag(sequence), self.headroom(sequence));
        let is_current = |it: &&Arc<report::Receiver>| {
            (it.lag_packets, it.headroom_packets) == (lag_packets, headroom_packets)
        };
        if let Some(report) = self.report.as_ref().filter(is_current) {
            return Arc::clone(report);
        }
        let none = Trouble::default();
        let trouble = self.trouble.as_deref().unwrap_or(&none);
        let mut unrecovered: Vec<_> = trouble.unrecovered.iter().collect();
        unrecovered.sort_unstable_by_key(|loss| loss.sqn);
        let listed = unrecovered.into_iter().map(|loss| UnrecoveredLoss {
            sqn: loss.sqn as u32,
            reason: loss.reason,
            uncertain: loss.certainty == Certainty::Uncertain,
            no_message: loss.certainty == Certainty::NoMessage,
            cause: loss.cause,
            first_nak: clock.wall(loss.first_nak.at),
            frame: Some(loss.first_nak.frame).filter(|&frame| frame != 0),
            topics: topics.names_in(&loss.topic_refs),
        });
        let stranded = trouble
            .stranded
            .iter()
            .map(|(&index, &(sqn, number))| topics.stranded(TopicRef { index, number }, sqn));
        let burst = trouble.burst.as_deref().map(|(burst, last_seen)| BurstLoss {
            topic: topics.id(burst.topic_index).to_string(),
            messages: burst.messages,
            sqns: (*burst.sqns.start() as u32, *burst.sqns.end() as u32),
            first_nak: clock.wall(burst.first_nak.at),
            frame: burst.first_nak.frame,
            last_seen: *last_seen,
        });
        let last = |certainty: Certainty| {
            trouble.last_unrecovered.iter().filter_map(|it| it[certainty as usize]).max()
        };
        let report = report::Receiver {
            address: self.address,
            inventory: Arc::clone(&self.names),
            losses: self.counts,
            naks: self.naks,
            late_naks: self.late_naks,
            unrecovered_losses: listed.collect(),
            recovery_seconds: self.latency.summary(),
            stranded: stranded.collect(),
            lag_packets,
            max_lag_packets: self.max_lag.max(lag_packets),
            headroom_packets,
            last_nak: clock.wall(self.last_nak),
            round_trip_seconds: self.estimates.round_trip(&self.configured).map(Into::into),
            last_unrecovered: last(Certainty::Certain),
            last_in_doubt: last(Certainty::Uncertain).max(trouble.last_unproven),
            burst: burst.map(Box::new),
            profile: Arc::clone(&self.profile),
            first_nak_frame: self.first_nak_frame,
            recent_naks: self.recent_naks,
            slow: trouble.slow,
            loss_times: trouble.loss_times.clone(),
        };
        Arc::clone(self.report.insert(Arc::new(report)))
    }
}
