//! A session's part of the report, made anew only when the session has changed.

use std::sync::Arc;

use sensor_ebpf::Kind;

use super::{Rest, Session};
use crate::diagnosis::timer_ranges;
use crate::engine::Shared;
use crate::engine::recovery::View;
use crate::report::{self, DataCounts, Evidence, LossCounts, LossReason, NakCounts, NcfCounts};
use crate::report::{Spacings, Tally, Traffic, WindowExtent};
use crate::time::Time;

impl Session {
    pub fn forget_report(&mut self) {
        self.changed = true;
        self.rest.pulse.timeline.outdate();
        self.rest.recovery.roster.all_mut().for_each(|receiver| receiver.report = None);
    }

    pub fn losses(&self) -> LossCounts {
        self.rest.recovery.roster.losses()
    }

    pub fn tally(&self, losses: LossCounts) -> Tally {
        let recovery = &self.rest.recovery;
        // Counts only grow. So if the sums and the receivers are the same, the counts by host are
        // too.
        let roster = &recovery.roster;
        let unchanged = self.rest.report.as_ref().filter(|it| {
            (it.losses, it.receivers.len(), it.receivers_omitted)
                == (losses, roster.len(), roster.omitted)
        });
        let hosts =
            unchanged.map_or_else(|| roster.by_host().into(), |it| Arc::clone(&it.tally.hosts));
        Tally {
            traffic: self.traffic(),
            recovery: recovery.histogram,
            hosts,
            of_past_hosts: roster.of_past_hosts,
        }
    }

    pub fn report(&mut self, now: Time, shared: &Shared) -> Arc<report::Session> {
        if let Some(report) = self.rest.report.as_ref().filter(|_| !self.changed) {
            return Arc::clone(report);
        }
        self.changed = false;
        let report = Arc::new(self.new_report(now, shared));
        Arc::clone(self.rest.report.insert(report))
    }

    fn new_report(&mut self, now: Time, shared: &Shared) -> report::Session {
        let (config, clock) = (&shared.config, shared.sight.clock);
        let losses = self.losses();
        let (tally, unseen) = (self.tally(losses), self.unseen());
        let (timers, evidence) = (self.spacings(), self.evidence());
        let Traffic { packets, nak_entries, ncf_entries, .. } = tally.traffic;
        let count = |kind: Kind| packets[kind as usize];
        let refused = ncf_entries.iter().sum();
        let Rest { vlan, recovery, pulse, fragmented, profile, found_absent, .. } = &mut *self.rest;
        let receivers =
            recovery.roster.reports(&View { stream: &self.stream, topics: &self.topics, clock });
        let lags = || receivers.iter().map(|receiver| receiver.lag_packets);
        // A lone receiver is compared with those that never NAK.
        let least_lag = lags().min().filter(|_| receivers.len() > 1);
        let topics = self.topics.report(config.limits.listed_topics);
        report::Session {
            source: self.name,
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
            recovery_seconds: recovery.roster.latency(),
            lag_spread_packets: lags().max().unwrap_or(0) - least_lag.unwrap_or(0),
            receivers,
            receivers_omitted: recovery.roster.omitted,
            worst_losses: recovery.traces.report(),
            timers,
            recent: recovery.window.sum(),
            um: None,
            tally,
            found_absent: *found_absent,
            heard: self.liveness.last_heard().zip(self.liveness.next_packet_due(&profile.timers)),
            timeline: pulse.timeline.report(now, clock),
            evidence,
        }
    }

    fn spacings(&self) -> Spacings {
        Spacings {
            naks: Arc::clone(&self.rest.recovery.habits.spacings),
            sms: self.liveness.sm_spacings(),
            window: WindowExtent {
                datagrams: self.stream.window(),
                turns_over: self.stream.full_window().is_some(),
                shortest_datagram: self.lengths.0,
                longest_datagram: self.lengths.1,
            },
            linger: self.liveness.linger(&self.rest.profile.timers),
            infer: timer_ranges::infer,
        }
    }

    fn evidence(&self) -> Evidence {
        let Rest { recovery, pulse, first_fragment_frame, profile, icmp, exit_taken_back, .. } =
            &*self.rest;
        Evidence {
            periods: recovery.periods.report(),
            profile: Arc::clone(profile),
            rejections: icmp.rejections(),
            exit_taken_back: *exit_taken_back,
            recovery_after_ncf: Arc::clone(&recovery.histogram_after_ncf),
            first_fragment_frame: *first_fragment_frame,
            peak_bytes_per_second: pulse.peak_bytes_per_second,
            peak_naks: pulse.peak_naks,
            storm: pulse.storm.clone(),
        }
    }
}
