//! A session's part of the report, made anew only when the session has changed.

use std::sync::Arc;

use sensor_ebpf::Kind;

use super::SessionState;
use crate::diagnosis::timer_ranges;
use crate::engine::Shared;
use crate::engine::recovery::ReportContext;
use crate::report::{self, DataCounts, Evidence, LossCounts, LossReason, NakCounts, NcfCounts};
use crate::report::{Spacings, Tally, Traffic, WindowExtent};
use crate::time::Time;

impl SessionState {
    pub fn forget_report(&mut self) {
        self.changed = true;
        self.rates.timeline.outdate();
        self.recovery.receivers.all_mut().for_each(|receiver| receiver.report = None);
    }

    pub fn has_changed(&self) -> bool {
        self.changed
    }

    pub fn losses(&self) -> LossCounts {
        self.recovery.receivers.losses()
    }

    pub fn tally(&self, losses: LossCounts) -> Tally {
        let recovery = &self.recovery;
        // Counts only grow. So if the sums and the receivers are the same, the counts by host are
        // too.
        let receivers = &recovery.receivers;
        let unchanged = self.report.as_ref().map(|(it, _)| it).filter(|it| {
            (it.losses, it.receivers.len(), it.receivers_omitted)
                == (losses, receivers.len(), receivers.omitted)
        });
        let hosts =
            unchanged.map_or_else(|| receivers.by_host().into(), |it| Arc::clone(&it.tally.hosts));
        Tally {
            traffic: self.traffic,
            recovery: recovery.histogram,
            hosts,
            of_past_hosts: receivers.of_past_hosts.clone(),
        }
    }

    pub fn report(&mut self, now: Time, shared: &Shared) -> Arc<report::Session> {
        match &self.report {
            Some((_, clock)) if *clock != shared.clock() => self.forget_report(),
            Some((report, _)) if !self.changed => return Arc::clone(report),
            _ => {}
        }
        self.changed = false;
        let report = Arc::new(self.new_report(now, shared));
        Arc::clone(&self.report.insert((report, shared.clock())).0)
    }

    fn new_report(&mut self, now: Time, shared: &Shared) -> report::Session {
        let (config, clock) = (&shared.config, shared.clock());
        let losses = self.losses();
        let (tally, unseen) = (self.tally(losses), self.unseen());
        let (timers, evidence) = (self.spacings(), self.evidence());
        let Traffic { packets, nak_entries, ncf_entries, .. } = tally.traffic;
        let count = |kind: Kind| packets[kind as usize];
        let inventory = Arc::clone(&self.names);
        let refused = ncf_entries.iter().sum();
        let Self { vlan, recovery, rates, fragmented, profile, found_absent, .. } = self;
        let receivers = recovery.receivers.reports(&ReportContext {
            sequence: &self.sequence,
            topics: &self.topics,
            clock,
        });
        let lags = || receivers.iter().map(|receiver| receiver.lag_packets);
        // A lone receiver is compared with those that never NAK.
        let least_lag = lags().min().filter(|_| receivers.len() > 1);
        let topics = self.topics.report(config.limits.listed_topics);
        report::Session {
            source: self.name,
            inventory,
            state: self.liveness.state(),
            exit: self.liveness.exit(losses.certain(LossReason::SourceExit), clock),
            first_packet: clock.wall(self.liveness.began()),
            last_packet: self.liveness.last_heard().map(|at| clock.wall(at)),
            vlan: Some(*vlan).filter(|&vlan| vlan != 0),
            data: DataCounts {
                originals: count(Kind::Original),
                retransmissions: count(Kind::Retransmission),
                unseen,
                fragmented: *fragmented,
            },
            session_messages: count(Kind::SessionMessage),
            naks: NakCounts { packets: count(Kind::Nak), sequence_numbers: nak_entries },
            ncfs: NcfCounts {
                packets: count(Kind::Ncf),
                sequence_numbers: refused,
                by_reason: ncf_entries,
            },
            ncf_ratio: (nak_entries > 0).then(|| refused as f64 / nak_entries as f64),
            messages: self.topics.messages(),
            topics_omitted: (self.topics.len() - topics.len()) as u64,
            topics,
            other_recovery: profile.other_recovery(),
            losses,
            recovery_seconds: recovery.receivers.latency(),
            lag_spread_packets: lags().max().unwrap_or(0) - least_lag.unwrap_or(0),
            receivers,
            receivers_omitted: recovery.receivers.omitted,
            worst_losses: recovery.traces.report(),
            timers,
            recent: recovery.window.sum,
            load: self.microbursts.load(self.capacity, shared.clock()),
            um: None,
            tally,
            found_absent: *found_absent,
            heard: self.liveness.last_heard().zip(self.liveness.next_packet_due(&profile.timers)),
            timeline: rates.timeline.report(now, clock),
            evidence,
        }
    }

    fn spacings(&self) -> Spacings {
        Spacings {
            naks: Arc::clone(&self.recovery.timers.spacings),
            sms: self.liveness.sm_spacings(),
            window: WindowExtent {
                datagrams: self.sequence.window(),
                turns_over: self.sequence.full_window().is_some(),
                shortest_datagram: self.lengths.0,
                longest_datagram: self.lengths.1,
            },
            linger: self.liveness.linger(&self.profile.timers),
            ranges: crate::report::Ranges::Inferred(timer_ranges::infer),
        }
    }

    fn evidence(&self) -> Evidence {
        let Self { recovery, rates, first_fragment_frame, profile, icmp, exit_taken_back, .. } =
            self;
        Evidence {
            periods: self.periods.all.to_vec(),
            profile: Arc::clone(profile),
            rejections: icmp.rejections().map(Box::new),
            exit_taken_back: *exit_taken_back,
            recovery_after_ncf: Arc::clone(&recovery.histogram_after_ncf),
            first_fragment_frame: *first_fragment_frame,
            fragment_times: self.fragment_times,
            peak_bytes_per_second: rates.peak_bytes_per_second,
            peak_naks: rates.peak_naks,
            storm: rates.storm.clone(),
            in_microbursts: self.microbursts.originals,
            began_at_zero: self.sequence.began_at_zero(),
            last_message: self.liveness.last_message(),
            last_ncf: recovery.window.last_ncf,
            last_slow_recovery: recovery.window.last_slow_recovery,
            expectations: self.expectations.clone(),
            idleness: self.idle.as_ref().map(|idle| idle.report(&self.topics)),
        }
    }
}
