//! What really happened: kept while a session runs, and written out when it is over.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::clock::{Micros, SECOND};
use super::layout::Packing;
use super::packet::Refusal;
use super::receiver::Subscription;
use super::source::{Content, Multicast, Source};

/// What the capture holds of one session.
#[derive(Default)]
pub struct Tally {
    originals: u64,
    retransmissions: u64,
    session_messages: u64,
    naks: Lists,
    ncfs: Ncfs,
    pub icmp_errors: u64,
    /// The first and last datagram that the capture shows to have been sent while it ran.
    shown: Option<(u64, u64)>,
    messages_by_topic: Vec<u64>,
    last_packet: Option<Micros>,
    /// Kept only along with the list of losses.
    retransmitted: Option<HashMap<u64, Vec<Micros>>>,
}

impl Tally {
    pub fn new(topics: u16, list_losses: bool) -> Self {
        Self {
            messages_by_topic: vec![0; topics.into()],
            retransmitted: list_losses.then(HashMap::default),
            ..Self::default()
        }
    }

    pub fn multicast(&mut self, packet: &Multicast, packing: Packing) {
        self.last_packet = Some(packet.stamp);
        match &packet.content {
            &Content::Original { datagram, .. } => {
                self.originals += 1;
                self.shown.get_or_insert((datagram, datagram)).1 = datagram;
                for piece in packing.pieces(datagram).filter(|piece| piece.fragment == 0) {
                    self.messages_by_topic[piece.topic] += 1;
                }
            }
            Content::Retransmission(request) => {
                self.retransmissions += 1;
                if let Some(stamps) = &mut self.retransmitted {
                    stamps.entry(request.datagram).or_default().push(packet.stamp);
                }
            }
            &Content::SessionMessage { lead } => {
                self.session_messages += 1;
                self.shown.get_or_insert((lead + 1, lead)).1 = lead;
            }
            Content::Ncf(refusal, datagrams) => {
                self.ncfs.all.count(datagrams.len());
                *match refusal {
                    Refusal::Ignored => &mut self.ncfs.ignored,
                    Refusal::RxDelay => &mut self.ncfs.rx_delay,
                    Refusal::Shed => &mut self.ncfs.shed,
                } += datagrams.len() as u64;
            }
        }
    }

    pub fn nak(&mut self, entries: usize) {
        self.naks.count(entries);
    }
}

/// The life of one gap at one receiver.
pub struct History {
    datagram: u64,
    revealed: Micros,
    pub noticed: Micros,
    /// The stamps of its NAKs that are in the capture.
    naks: Vec<Micros>,
    last_nak_lost: bool,
}

impl History {
    pub fn new(datagram: u64, revealed: Micros, noticed: Micros) -> Self {
        Self { datagram, revealed, noticed, naks: Vec::new(), last_nak_lost: false }
    }

    pub fn naked(&mut self, stamp: Option<Micros>) {
        self.naks.extend(stamp);
        self.last_nak_lost = stamp.is_none();
    }
}

#[derive(Clone, Copy)]
pub enum End {
    /// By the retransmission with this stamp, which it `asked` for or another receiver did.
    Repaired {
        stamp: Micros,
        asked: bool,
    },
    GaveUp(Micros, Reason),
    Pending,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    SourceExit,
    WindowAdvance,
    NakExpired,
}

/// One receiver's closed gaps on one session.
#[derive(Default)]
pub struct Ledger {
    recovered: u64,
    unrecovered: u64,
    pending: u64,
    pub repaired_before_nak: u64,
    never_shown: u64,
    left_by_exit: Vec<u64>,
    losses: Option<Vec<(History, End)>>,
}

impl Ledger {
    pub fn new(list_losses: bool) -> Self {
        Self { losses: list_losses.then(Vec::new), ..Self::default() }
    }

    pub fn close(&mut self, history: History, end: End) {
        if history.naks.is_empty() {
            match end {
                End::Repaired { .. } if !history.last_nak_lost => self.repaired_before_nak += 1,
                _ => self.never_shown += 1,
            }
            return;
        }
        match end {
            End::Repaired { .. } => self.recovered += 1,
            End::GaveUp(..) => self.unrecovered += 1,
            End::Pending => self.pending += 1,
        }
        if let End::GaveUp(_, Reason::SourceExit) = end {
            self.left_by_exit.push(history.datagram);
        }
        if let Some(losses) = &mut self.losses {
            losses.push((history, end));
        }
    }
}

/// Written as seconds.
#[derive(Clone, Copy)]
struct Time(Micros);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0 as f64 / SECOND as f64)
    }
}

#[derive(Clone, Copy, Default, Serialize)]
struct Lists {
    packets: u64,
    sequence_numbers: u64,
}

impl Lists {
    fn count(&mut self, entries: usize) {
        self.packets += 1;
        self.sequence_numbers += entries as u64;
    }
}

#[derive(Clone, Copy, Default, Serialize)]
struct Ncfs {
    #[serde(flatten)]
    all: Lists,
    ignored: u64,
    rx_delay: u64,
    shed: u64,
}

#[derive(Serialize)]
pub struct SessionTruth {
    source: String,
    started: Time,
    last_packet: Option<Time>,
    exit: Option<Exit>,
    data: Data,
    session_messages: u64,
    naks: Lists,
    ncfs: Ncfs,
    topics: Vec<Topic>,
    /// Those that noticed a gap.
    receivers: Vec<ReceiverTruth>,
}

#[derive(Serialize)]
struct Exit {
    at: Time,
    /// The first sign of it: `icmp`, `restart`, or only `silence`.
    kind: &'static str,
    icmp_errors: u64,
}

#[derive(Serialize)]
struct Data {
    sent: u64,
    originals: u64,
    retransmissions: u64,
    unseen: u64,
}

#[derive(Serialize)]
struct Topic {
    name: String,
    index: u32,
    messages: u64,
}

#[derive(Serialize)]
struct ReceiverTruth {
    address: SocketAddrV4,
    lost: u64,
    recovered: u64,
    unrecovered: u64,
    pending: u64,
    repaired_before_nak: u64,
    never_shown: u64,
    stranded: Vec<Stranded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    losses: Option<Vec<LossTruth>>,
}

#[derive(Serialize)]
struct Stranded {
    topic: String,
    messages: u64,
}

#[derive(Serialize)]
struct LossTruth {
    sqn: u32,
    outcome: &'static str,
    reason: Option<Reason>,
    /// From `revealed` to `ended`, if it was recovered.
    latency: Option<Time>,
    /// When the first packet that tells of the gap passed the mirror.
    revealed: Time,
    /// When the receiver got such a packet.
    noticed: Time,
    /// When the repair passed the mirror, or the receiver gave up.
    ended: Option<Time>,
    /// The stamps of this receiver's NAKs and of all retransmissions, as far as they were captured.
    naks: Vec<Time>,
    retransmissions: Vec<Time>,
    last_nak_lost: bool,
    /// A retransmission followed its last captured NAK, but did not repair it.
    missed_answer: bool,
    took_anothers_retransmission: bool,
}

impl SessionTruth {
    /// `replaced` says that a new session has started on the same address and port.
    pub fn new(source: &Source, subscriptions: Vec<Subscription>, replaced: bool) -> Self {
        let tally = &source.tally;
        let kind = match (tally.icmp_errors, replaced) {
            (1.., _) => "icmp",
            (0, true) => "restart",
            (0, false) => "silence",
        };
        let topic = |(topic, &messages)| Topic {
            name: source.topic_name(topic),
            index: source.identity.topic_index(topic),
            messages,
        };
        Self {
            source: source.identity.source_string(),
            started: Time(source.started),
            last_packet: tally.last_packet.map(Time),
            exit: source.exited.map(|at| Exit {
                at: Time(at),
                kind,
                icmp_errors: tally.icmp_errors,
            }),
            data: Data {
                sent: source.sent,
                originals: tally.originals,
                retransmissions: tally.retransmissions,
                unseen: tally.shown.map_or(0, |(first, last)| last + 1 - first - tally.originals),
            },
            session_messages: tally.session_messages,
            naks: tally.naks,
            ncfs: tally.ncfs,
            topics: tally.messages_by_topic.iter().enumerate().map(topic).collect(),
            receivers: subscriptions
                .into_iter()
                .map(|subscription| ReceiverTruth::new(subscription, source))
                .filter(|truth| truth.lost + truth.repaired_before_nak + truth.never_shown > 0)
                .collect(),
        }
    }
}

impl ReceiverTruth {
    fn new(subscription: Subscription, source: &Source) -> Self {
        let ledger = subscription.ledger;
        Self {
            address: subscription.address,
            lost: ledger.recovered + ledger.unrecovered + ledger.pending,
            recovered: ledger.recovered,
            unrecovered: ledger.unrecovered,
            pending: ledger.pending,
            repaired_before_nak: ledger.repaired_before_nak,
            never_shown: ledger.never_shown,
            stranded: stranded(&ledger.left_by_exit, source),
            losses: ledger.losses.map(|mut losses| {
                losses.sort_by_key(|(history, _)| history.datagram);
                losses
                    .into_iter()
                    .map(|(history, end)| LossTruth::new(history, end, source))
                    .collect()
            }),
        }
    }
}

/// Each topic's first message that the exit left unrecovered, and all behind it.
fn stranded(left_by_exit: &[u64], source: &Source) -> Vec<Stranded> {
    let packing = source.identity.packing;
    let mut by_topic = BTreeMap::new();
    for &datagram in left_by_exit {
        for piece in packing.pieces(datagram) {
            let most = by_topic.entry(piece.topic).or_insert(0);
            *most = packing.messages_from(piece.topic, datagram, source.sent).max(*most);
        }
    }
    let named = |(topic, messages)| Stranded { topic: source.topic_name(topic), messages };
    by_topic.into_iter().map(named).collect()
}

impl LossTruth {
    fn new(history: History, end: End, source: &Source) -> Self {
        let (outcome, reason, ended, repair) = match end {
            End::Repaired { stamp, .. } => ("recovered", None, Some(stamp), Some(stamp)),
            End::GaveUp(at, reason) => ("unrecovered", Some(reason), Some(at), None),
            End::Pending => ("pending", None, None, None),
        };
        let all = source.tally.retransmitted.as_ref();
        let retransmissions =
            all.and_then(|all| all.get(&history.datagram)).map_or(&[][..], Vec::as_slice);
        let answer = retransmissions.iter().find(|&stamp| Some(stamp) >= history.naks.last());
        let times = |stamps: &[Micros]| stamps.iter().copied().map(Time).collect();
        Self {
            sqn: source.identity.sqn(history.datagram),
            outcome,
            reason,
            latency: repair.map(|stamp| Time(stamp - history.revealed)),
            revealed: Time(history.revealed),
            noticed: Time(history.noticed),
            ended: ended.map(Time),
            naks: times(&history.naks),
            retransmissions: times(retransmissions),
            last_nak_lost: history.last_nak_lost,
            missed_answer: answer
                .is_some_and(|&answer| repair.is_none_or(|repair| answer < repair)),
            took_anothers_retransmission: matches!(end, End::Repaired { asked: false, .. }),
        }
    }
}
