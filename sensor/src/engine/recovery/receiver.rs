//! One receiver's losses on one session.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use foldhash::HashMap;

use super::View;
use super::latency::Latency;
use super::loss::{Loss, Mark};
use crate::engine::cargo::Piece;
use crate::engine::stream::Stream;
use crate::report::{self, Fading, LossCounts, LossReason, NakCounts, SlowSpell, UnrecoveredLoss};
use crate::time::Time;

const MOST_STRANDED_TOPICS: usize = 1_000;

pub struct Unrecovered {
    pub sqn: u64,
    pub reason: LossReason,
    pub uncertain: bool,
    pub first_nak: Mark,
    pub cargo: Box<[Piece]>,
}

#[derive(Default)]
pub struct Receiver {
    /// Pending losses, and those that settled lately. Boxed, since a small table is mostly empty.
    pub losses: HashMap<u64, Box<Loss>>,
    /// A NAK at or below this is for a loss that has been forgotten.
    pub forgotten_through: u64,
    pub counts: LossCounts,
    pub naks: NakCounts,
    pub late_naks: u64,
    pub last_nak: Time,
    pub first_nak_frame: u64,
    pub recent_naks: Fading,
    pub latency: Latency,
    /// Since when, and how badly, it has been far behind.
    pub behind: Option<(Time, SlowSpell)>,
    pub slow: Option<SlowSpell>,
    /// None after a change.
    pub report: Option<Arc<report::Receiver>>,
    unanswered: BTreeSet<u64>,
    max_lag: u64,
    unrecovered: VecDeque<Unrecovered>,
    last_unrecovered: Option<Time>,
    /// By topic slot: the earliest datagram that an exit left unrecovered, and its message's number.
    stranded: BTreeMap<u32, (u64, u32)>,
}

impl Receiver {
    pub fn lag(&self, stream: &Stream) -> u64 {
        stream
            .lead()
            .zip(self.unanswered.first())
            .map_or(0, |(lead, &oldest)| lead.saturating_sub(oldest))
    }

    pub fn headroom(&self, stream: &Stream) -> Option<u64> {
        stream
            .lead()
            .and(self.unanswered.first())
            .map(|oldest| oldest.saturating_sub(stream.trail()))
    }

    pub fn await_answer(&mut self, sqn: u64) {
        self.unanswered.insert(sqn);
    }

    /// The lag grows until a loss stops waiting, so this is where it peaks.
    pub fn stop_waiting(&mut self, sqn: u64, stream: &Stream) {
        self.max_lag = self.max_lag.max(self.lag(stream));
        self.unanswered.remove(&sqn);
        self.report = None;
    }

    pub fn give_up(&mut self, now: Time, loss: Unrecovered, most_listed: usize) {
        self.counts.unrecovered_by_reason[loss.reason as usize] += 1;
        if loss.uncertain {
            self.counts.uncertain_by_reason[loss.reason as usize] += 1;
        } else {
            self.last_unrecovered = Some(now);
        }
        self.unrecovered.push_back(loss);
        if self.unrecovered.len() > most_listed {
            self.unrecovered.pop_front();
        }
    }

    pub fn strand(&mut self, sqn: u64, cargo: &[Piece]) {
        for piece in cargo {
            if self.stranded.len() < MOST_STRANDED_TOPICS || self.stranded.contains_key(&piece.slot)
            {
                let first = self.stranded.entry(piece.slot).or_insert((sqn, piece.number));
                *first = (sqn, piece.number).min(*first);
            }
        }
    }

    /// The source is back, so the receiver will give up in time and deliver the rest.
    pub fn unstrand(&mut self) {
        self.stranded.clear();
        self.report = None;
    }

    pub fn report(&mut self, address: SocketAddrV4, view: &View<'_>) -> Arc<report::Receiver> {
        let View { stream, topics, clock } = *view;
        let (lag_packets, headroom_packets) = (self.lag(stream), self.headroom(stream));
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
            uncertain: loss.uncertain,
            first_nak: clock.wall(loss.first_nak.at),
            frame: Some(loss.first_nak.frame).filter(|&frame| frame != 0),
            topics: topics.names_in(&loss.cargo),
        });
        let stranded = self
            .stranded
            .iter()
            .map(|(&slot, &(sqn, number))| topics.stranded(Piece { slot, number }, sqn));
        let report = report::Receiver {
            address,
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
            last_unrecovered: self.last_unrecovered,
            first_nak_frame: self.first_nak_frame,
            recent_naks: self.recent_naks,
            slow: self.slow,
        };
        Arc::clone(self.report.insert(Arc::new(report)))
    }
}
