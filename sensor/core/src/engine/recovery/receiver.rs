//! One receiver's losses on one session.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use foldhash::HashMap;

use super::burst_loss::{Burst, LossRun};
use super::context::{ReportContext, Stamp};
use super::latency::Latency;
use super::loss::{Loss, Stage};
use super::receiver_model::ReceiverEstimates;
use crate::diagnosis::slow_receiver::LagDetector;
use crate::engine::sequence::Sequence;
use crate::engine::topic_refs::TopicRef;
use crate::profile::Profile;
use crate::report::{self, BurstLoss, Certainty, DecayingCount, LossCause, LossCounts, LossReason};
use crate::report::{LossTimes, NakCounts, Names, SlowPeriod, UnrecoveredLoss};
use crate::time::{Span, Time};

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

#[derive(Default)]
pub struct ReceiverState {
    /// Pending losses, and those that settled lately. Boxed, since a small table is mostly empty.
    pub losses: HashMap<u64, Box<Loss>>,
    /// A NAK at or below this is for a loss that has been forgotten.
    pub forgotten_through: u64,
    pub profile: Arc<Profile>,
    pub names: Arc<Names>,
    pub estimates: ReceiverEstimates,
    pub run: LossRun,
    pub counts: LossCounts,
    /// Losses that stay pending in `counts` for ever, because their source could not be heard.
    pub undecided: u64,
    pub naks: NakCounts,
    pub last_nak: Time,
    pub first_nak_frame: u64,
    pub recent_naks: DecayingCount,
    pub latency: Latency,
    pub lag_detector: LagDetector,
    pub slow: Option<SlowPeriod>,
    /// The cached report. None after a change.
    pub report: Option<Arc<report::Receiver>>,
    unanswered: BTreeSet<u64>,
    max_lag: u64,
    unrecovered: VecDeque<ListedLoss>,
    late_naks: u64,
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
    pub fn new(profile: Arc<Profile>, names: Arc<Names>, first_nak_frame: u64) -> Self {
        Self { profile, names, first_nak_frame, ..Self::default() }
    }

    pub fn lag(&self, sequence: &Sequence) -> u64 {
        let Some(&oldest) = self.unanswered.first() else { return 0 };
        sequence.lead().map_or(0, |lead| lead.saturating_sub(oldest))
    }

    pub fn headroom(&self, sequence: &Sequence) -> Option<u64> {
        sequence.lead().and(Some(self.unanswered.first()?.saturating_sub(sequence.trail())))
    }

    pub fn await_answer(&mut self, sqn: u64) {
        self.unanswered.insert(sqn);
        self.losses.entry(sqn).and_modify(|loss| loss.stage = Stage::Unanswered);
    }

    /// Counts a NAK for a settled loss. If that was a proven recovery, it becomes unproven.
    pub fn late_nak(&mut self, sqn: u64, now: Time) {
        self.late_naks += 1;
        let stage = self.losses.get_mut(&sqn).map(|loss| &mut loss.stage);
        if let Some(Stage::Settled { proven: proven @ true }) = stage {
            *proven = false;
            self.count_unproven(now, now);
        }
    }

    pub fn add_to_run(&mut self, now: Time, sqn: u64, refs: &[TopicRef]) {
        if let Some(burst) = self.run.add(sqn, refs, self.profile.burst_limit()) {
            self.burst = Some(Box::new((burst, now)));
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
        Span::at(packet).add_to(&mut self.loss_times.get_or_insert_default().unproven);
        self.counts.unproven_recovered += 1;
        self.last_unproven = Some(now);
    }

    /// The lag grows until a loss stops waiting, so this is where it peaks.
    pub fn stop_waiting(&mut self, sqn: u64, sequence: &Sequence) {
        self.max_lag = self.max_lag.max(self.lag(sequence));
        self.unanswered.remove(&sqn);
        self.report = None;
    }

    pub fn add_unrecovered(&mut self, now: Time, loss: ListedLoss, max_listed: usize) {
        self.counts.unrecovered[loss.reason as usize][loss.certainty as usize] += 1;
        // There is no slot for `Certainty::NoMessage`, because such a loss raises no alert.
        let last = self.last_unrecovered[loss.reason as usize].get_mut(loss.certainty as usize);
        last.into_iter().for_each(|last| *last = Some(now));
        let LossTimes { certain, uncertain, .. } = &mut **self.loss_times.get_or_insert_default();
        if let Some(times) = [certain, uncertain].get_mut(loss.certainty as usize) {
            Span::between(loss.first_nak.at, loss.last_nak)
                .add_to(&mut times[loss.reason as usize]);
        }
        self.unrecovered.push_back(loss);
        if self.unrecovered.len() > max_listed {
            self.unrecovered.pop_front();
        }
    }

    pub fn add_stranded(&mut self, sqn: u64, topic_refs: &[TopicRef]) {
        for topic_ref in topic_refs {
            if self.stranded.len() < MAX_STRANDED_TOPICS
                || self.stranded.contains_key(&topic_ref.index)
            {
                let first = self.stranded.entry(topic_ref.index).or_insert((sqn, topic_ref.number));
                *first = (sqn, topic_ref.number).min(*first);
            }
        }
    }

    /// Undoes the verdicts of a false exit. Returns the losses that are pending again.
    pub fn take_back_exit(&mut self) -> Vec<u64> {
        let (mut reopened, mut counts) = (Vec::new(), [0; Certainty::COUNT]);
        for (&sqn, loss) in &mut self.losses {
            if let Stage::LeftByExit(certainty) = loss.stage {
                counts[certainty as usize] += 1;
                loss.stage = Stage::Unanswered;
                reopened.push(sqn);
            }
        }
        let expired = self.counts.take_back_exit(counts);
        let times = std::mem::take(&mut self.last_unrecovered[LossReason::SourceExit as usize]);
        let of_expired = self.last_unrecovered[LossReason::NakExpired as usize].iter_mut();
        for ((last, at), _) in of_expired.zip(times).zip(expired).filter(|&(_, count)| count > 0) {
            *last = at.max(*last);
        }
        let by_certainty =
            self.loss_times.iter_mut().flat_map(|it| [&mut it.certain, &mut it.uncertain]);
        for (times, expired) in by_certainty.zip(expired) {
            if let Some(left) =
                times[LossReason::SourceExit as usize].take().filter(|_| expired > 0)
            {
                left.add_to(&mut times[LossReason::NakExpired as usize]);
            }
        }
        self.unanswered.extend(&reopened);
        self.unrecovered.retain(|loss| !self.unanswered.contains(&loss.sqn));
        let left = self.unrecovered.iter_mut().filter(|it| it.reason == LossReason::SourceExit);
        left.for_each(|loss| loss.reason = LossReason::NakExpired);
        // With the source sending again, UM will report the loss and deliver the messages behind
        // it.
        self.stranded.clear();
        self.report = None;
        reopened
    }

    pub fn report(
        &mut self,
        address: SocketAddrV4,
        view: &ReportContext<'_>,
    ) -> Arc<report::Receiver> {
        let ReportContext { sequence, topics, clock } = *view;
        let (lag_packets, headroom_packets) = (self.lag(sequence), self.headroom(sequence));
        let is_current = |it: &&Arc<report::Receiver>| {
            (it.lag_packets, it.headroom_packets) == (lag_packets, headroom_packets)
        };
        if let Some(report) = self.report.as_ref().filter(is_current) {
            return Arc::clone(report);
        }
        let mut unrecovered: Vec<_> = self.unrecovered.iter().collect();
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
        let stranded = self
            .stranded
            .iter()
            .map(|(&index, &(sqn, number))| topics.stranded(TopicRef { index, number }, sqn));
        let burst = self.burst.as_deref().map(|(burst, last_seen)| BurstLoss {
            topic: topics.id(burst.topic_index).to_string(),
            messages: burst.messages,
            sqns: (*burst.sqns.start() as u32, *burst.sqns.end() as u32),
            first_nak: clock.wall(burst.first_nak.at),
            frame: burst.first_nak.frame,
            last_seen: *last_seen,
        });
        let last = |certainty: Certainty| {
            self.last_unrecovered.iter().filter_map(|it| it[certainty as usize]).max()
        };
        let report = report::Receiver {
            address,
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
            round_trip_seconds: self.estimates.round_trip(&self.profile),
            last_unrecovered: last(Certainty::Certain),
            last_in_doubt: last(Certainty::Uncertain).max(self.last_unproven),
            burst: burst.map(Box::new),
            profile: Arc::clone(&self.profile),
            first_nak_frame: self.first_nak_frame,
            recent_naks: self.recent_naks,
            slow: self.slow,
            loss_times: self.loss_times.clone(),
        };
        Arc::clone(self.report.insert(Arc::new(report)))
    }
}
