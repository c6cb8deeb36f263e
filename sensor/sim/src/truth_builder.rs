//! Collects counts and times while a session runs. The ground truth is written from them.

use foldhash::HashMap;
use serde::Serialize;

use super::clock::Micros;
use super::datagram_contents::DatagramContents;
use super::event::{Content, Multicast};
use super::packet::NcfReason;

/// What the capture holds of one session.
#[derive(Default)]
pub struct CaptureLog {
    pub counts: PacketCounts,
    pub icmp_errors: u64,
    pub first_icmp_error: Option<Micros>,
    /// The first and the last datagram that the capture proves were sent while it ran.
    pub shown: Option<(u64, u64)>,
    pub messages_by_topic: Vec<u64>,
    pub last_packet: Option<Micros>,
    pub details: Option<LossDetails>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct PacketCounts {
    pub data: DataCounts,
    session_messages: u64,
    pub naks: ListCounts,
    ncfs: NcfCounts,
    /// ICMP errors with which a firewall rejected the session's NAKs.
    pub firewall_errors: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct DataCounts {
    pub sent: u64,
    pub originals: u64,
    /// The originals that hold a TSNI and no message.
    tsnis: u64,
    retransmissions: u64,
    pub unseen: u64,
}

/// Kept only if the ground truth lists each loss, because it grows with the losses.
#[derive(Default)]
pub struct LossDetails {
    retransmitted: HashMap<u64, Vec<Micros>>,
    /// Each new trail (the oldest datagram that can be resent), and when a packet first showed it.
    trails: Vec<(u64, Micros)>,
}

impl LossDetails {
    pub fn retransmissions_of(&self, datagram: u64) -> &[Micros] {
        self.retransmitted.get(&datagram).map_or(&[], Vec::as_slice)
    }

    pub fn trail_passed(&self, datagram: u64) -> Option<Micros> {
        let first_past = self.trails.partition_point(|&(trail, _)| trail <= datagram);
        self.trails.get(first_past).map(|&(_, stamp)| stamp)
    }
}

impl CaptureLog {
    pub fn new(topics: u16, list_losses: bool) -> Self {
        Self {
            messages_by_topic: vec![0; topics.into()],
            details: list_losses.then(LossDetails::default),
            ..Self::default()
        }
    }

    pub fn multicast(&mut self, packet: &Multicast, contents: &DatagramContents) {
        self.last_packet = Some(packet.stamp);
        if let Some(LossDetails { trails, .. }) = &mut self.details
            && packet.trail > trails.last().map_or(0, |&(trail, _)| trail)
        {
            trails.push((packet.trail, packet.stamp));
        }
        match &packet.content {
            &Content::Original { datagram, .. } => {
                self.counts.data.originals += 1;
                self.counts.data.tsnis += u64::from(!contents.holds_message(datagram));
                self.shown.get_or_insert((datagram, datagram)).1 = datagram;
                for part in contents.parts(datagram).filter(|part| part.fragment == 0) {
                    self.messages_by_topic[part.topic] += 1;
                }
            }
            Content::Retransmission(request) => {
                self.counts.data.retransmissions += 1;
                if let Some(details) = &mut self.details {
                    details.retransmitted.entry(request.datagram).or_default().push(packet.stamp);
                }
            }
            &Content::SessionMessage { lead } => {
                self.counts.session_messages += 1;
                self.shown.get_or_insert((lead + 1, lead)).1 = lead;
            }
            Content::Ncf(reason, datagrams) => {
                self.counts.ncfs.all.count(datagrams.len());
                *match reason {
                    NcfReason::Ignored => &mut self.counts.ncfs.ignored,
                    NcfReason::RxDelay => &mut self.counts.ncfs.rx_delay,
                    NcfReason::Shed => &mut self.counts.ncfs.shed,
                } += datagrams.len() as u64;
            }
        }
    }
}

/// The times of one gap at one receiver. [`crate::truth`] explains the fields.
#[derive(Default)]
pub struct GapTimes {
    pub datagram: u64,
    pub revealed: Micros,
    pub noticed: Micros,
    /// The capture times of the receiver's NAKs for this gap.
    pub naks: Vec<Micros>,
    pub last_nak_lost: bool,
}

#[derive(Clone, Copy)]
pub enum GapEnd {
    /// `stamp` is the retransmission's capture time. `asked` is false if another receiver NAKed it.
    Repaired {
        stamp: Micros,
        asked: bool,
        /// The repair came too late: the receiver had already reported the message as burst loss.
        discarded: bool,
    },
    GaveUp(Micros, GiveUpReason),
    Pending,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GiveUpReason {
    SourceExit,
    WindowAdvance,
    NakExpired,
    ReceiverExit,
}

/// One receiver's closed gaps on one session.
#[derive(Default)]
pub struct GapLog {
    pub counts: GapCounts,
    pub left_by_exit: Vec<u64>,
    pub losses: Option<Vec<(GapTimes, GapEnd)>>,
}

#[derive(Default, PartialEq, Serialize)]
pub struct GapCounts {
    /// Gaps with a NAK in the capture: the sum of the next three counts.
    lost: u64,
    recovered: u64,
    unrecovered: u64,
    pending: u64,
    pub repaired_before_nak: u64,
    never_shown: u64,
    /// Datagrams with messages that the receiver lost permanently, even if it never noticed.
    pub never_got: u64,
    /// Datagrams that were repaired, and then discarded as burst loss.
    pub discarded: u64,
}

impl GapLog {
    pub fn new(list_losses: bool) -> Self {
        Self { losses: list_losses.then(Vec::new), ..Self::default() }
    }

    pub fn close(&mut self, times: GapTimes, end: GapEnd) {
        if times.naks.is_empty() {
            match end {
                GapEnd::Repaired { .. } if !times.last_nak_lost => {
                    self.counts.repaired_before_nak += 1
                }
                _ => self.counts.never_shown += 1,
            }
            return;
        }
        self.counts.lost += 1;
        match end {
            GapEnd::Repaired { .. } => self.counts.recovered += 1,
            GapEnd::GaveUp(..) => self.counts.unrecovered += 1,
            GapEnd::Pending => self.counts.pending += 1,
        }
        if let GapEnd::GaveUp(_, GiveUpReason::SourceExit) = end {
            self.left_by_exit.push(times.datagram);
        }
        if let Some(losses) = &mut self.losses {
            losses.push((times, end));
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct ListCounts {
    packets: u64,
    sequence_numbers: u64,
}

impl ListCounts {
    pub fn count(&mut self, entries: usize) {
        self.packets += 1;
        self.sequence_numbers += entries as u64;
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct NcfCounts {
    #[serde(flatten)]
    all: ListCounts,
    ignored: u64,
    rx_delay: u64,
    shed: u64,
}
