//! One receiver's losses on one session.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use foldhash::HashMap;

use super::latency::Latency;
use super::loss::Loss;
use crate::report::{self, LossCounts, LossReason, NakCounts, UnrecoveredLoss};
use crate::time::{Time, WallOffset};

struct Unrecovered {
    sqn: u64,
    reason: LossReason,
    uncertain: bool,
    first_nak: Time,
}

#[derive(Default)]
pub struct Receiver {
    /// Pending losses, and those that settled lately.
    pub losses: HashMap<u64, Loss>,
    /// A NAK at or below this is for a loss that has been forgotten.
    pub forgotten_through: u64,
    pub counts: LossCounts,
    pub naks: NakCounts,
    pub late_naks: u64,
    pub last_nak: Time,
    pub latency: Latency,
    /// None after a change.
    pub report: Option<Arc<report::Receiver>>,
    unanswered: BTreeSet<u64>,
    max_lag: u64,
    unrecovered: VecDeque<Unrecovered>,
    last_unrecovered: Option<Time>,
}

impl Receiver {
    fn lag(&self, lead: Option<u64>) -> u64 {
        lead.zip(self.unanswered.first()).map_or(0, |(lead, &oldest)| lead.saturating_sub(oldest))
    }

    pub fn await_answer(&mut self, sqn: u64) {
        self.unanswered.insert(sqn);
    }

    /// The lag grows until a loss stops waiting, so this is where it peaks.
    pub fn stop_waiting(&mut self, sqn: u64, lead: Option<u64>) {
        self.max_lag = self.max_lag.max(self.lag(lead));
        self.unanswered.remove(&sqn);
        self.report = None;
    }

    pub fn give_up(
        &mut self,
        now: Time,
        sqn: u64,
        reason: LossReason,
        uncertain: bool,
        most_listed: usize,
    ) {
        self.counts.unrecovered_by_reason[reason as usize] += 1;
        if uncertain {
            self.counts.uncertain_by_reason[reason as usize] += 1;
        } else {
            self.last_unrecovered = Some(now);
        }
        let first_nak = self.losses[&sqn].first_nak;
        self.unrecovered.push_back(Unrecovered { sqn, reason, uncertain, first_nak });
        if self.unrecovered.len() > most_listed {
            self.unrecovered.pop_front();
        }
    }

    pub fn report(
        &mut self,
        address: SocketAddrV4,
        lead: Option<u64>,
        clock: WallOffset,
    ) -> Arc<report::Receiver> {
        let lag_packets = self.lag(lead);
        if let Some(report) =
            self.report.as_ref().filter(|report| report.lag_packets == lag_packets)
        {
            return Arc::clone(report);
        }
        let mut unrecovered: Vec<_> = self.unrecovered.iter().collect();
        unrecovered.sort_unstable_by_key(|loss| loss.sqn);
        let listed = unrecovered.into_iter().map(|loss| UnrecoveredLoss {
            sqn: loss.sqn as u32,
            reason: loss.reason,
            uncertain: loss.uncertain,
            first_nak: clock.wall(loss.first_nak),
        });
        let report = report::Receiver {
            address,
            losses: self.counts,
            naks: self.naks,
            late_naks: self.late_naks,
            unrecovered_losses: listed.collect(),
            recovery_seconds: self.latency.summary(),
            lag_packets,
            max_lag_packets: self.max_lag.max(lag_packets),
            last_nak: clock.wall(self.last_nak),
            last_unrecovered: self.last_unrecovered,
        };
        Arc::clone(self.report.insert(Arc::new(report)))
    }
}
