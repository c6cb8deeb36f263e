//! One receiver on one session: noticing gaps, NAKing them and giving up.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use fastrand::Rng;

use super::books::{End, History, Ledger, Reason};
use super::clock::{Alarm, Interval, MILLISECOND, Micros, NEVER, micros};
use super::delivery::Delivery;
use super::event::{Content, Event, Multicast, Nak, Surroundings};
use super::packet::LONGEST_LIST;
use super::scenario::Receivers;
use super::source::Source;

/// A NAK also lists the gaps whose own NAK is due within this time. In real captures, a first NAK
/// comes up to 3 ms before the shortest initial backoff ends.
const SHARING_WINDOW: Micros = 3 * MILLISECOND;

struct Gap {
    nak_due: Micros,
    /// An NCF has pushed `nak_due` back.
    suppressed: bool,
    history: History,
}

pub struct Subscription {
    pub address: SocketAddrV4,
    pub ledger: Ledger,
    /// The receiver's index among all receivers. The next field is the index within the session.
    pub receiver: usize,
    place: usize,
    config: Arc<Receivers>,
    /// When the receiver's process exits.
    exits: Micros,
    delivery: Delivery,
    /// The next original that the receiver expects. None until it has joined the session.
    expected: Option<u64>,
    last_heard: Micros,
    gaps: BTreeMap<u64, Gap>,
    /// For the ground truth only: packets that passed the mirror and would reveal a gap. Each entry
    /// is a number below which all datagrams exist, and the packet's capture time.
    revelations: VecDeque<(u64, Micros)>,
    alarm: Alarm,
}

impl Subscription {
    pub fn new(
        config: Arc<Receivers>,
        address: SocketAddrV4,
        receiver: usize,
        place: usize,
        exits: Micros,
        ledger: Ledger,
    ) -> Self {
        Self {
            address,
            ledger,
            receiver,
            place,
            config,
            exits,
            delivery: Delivery::default(),
            expected: None,
            last_heard: 0,
            gaps: BTreeMap::new(),
            revelations: VecDeque::new(),
            alarm: Alarm::default(),
        }
    }

    /// Call this for lost packets too, with `arrives` false, so that the ground truth sees them.
    pub fn offer(
        &mut self,
        packet: &Multicast,
        arrives: bool,
        source: &Source,
        around: &mut Surroundings,
    ) {
        let now = around.now;
        self.end_session_if_inactive(source, now);
        // The packet shows that all datagrams below `known` exist, and that `next` follows it.
        let (known, next) = match packet.content {
            Content::Original { datagram, .. } => (datagram, datagram + 1),
            Content::Retransmission(request) => (request.datagram, request.datagram + 1),
            Content::SessionMessage { lead } => (lead + 1, lead + 1),
            Content::Ncf(..) => (0, 0),
        };
        let revealed = self.revelations.back().map(|&(below, _)| below).or(self.expected);
        if revealed.is_some_and(|revealed| known > revealed) {
            self.revelations.push_back((known, packet.stamp));
        }
        let may_join =
            matches!(packet.content, Content::Original { .. } | Content::SessionMessage { .. });
        if arrives && may_join && self.expected.is_none() {
            self.expected = Some(known);
            self.delivery.join(known);
        }
        self.delivery.expect(next);
        let Some(expected) = self.expected.filter(|_| arrives) else {
            return;
        };
        if expected < known {
            self.open_gaps(expected..known, around);
        }
        self.expected = Some(expected.max(next));
        while self.revelations.pop_front_if(|(below, _)| *below <= next).is_some() {}

        if !matches!(packet.content, Content::Ncf(..)) {
            self.last_heard = now;
        }
        let mut deliver = |datagram| {
            self.delivery.take(datagram, &source.identity.numbering, self.config.maximum_burst_loss)
        };
        match &packet.content {
            Content::Ncf(_, datagrams) => self.suppress(datagrams, now),
            Content::Retransmission(request) => {
                if let Some(gap) = self.gaps.remove(&request.datagram) {
                    let asked = request.receiver == self.receiver;
                    let discarded = deliver(request.datagram);
                    let end = End::Repaired { stamp: packet.stamp, asked, discarded };
                    self.ledger.close(gap.history, end);
                } else if request.datagram >= expected {
                    deliver(request.datagram);
                    self.ledger.counts.repaired_before_nak += 1;
                }
            }
            &Content::Original { datagram, .. } if datagram >= expected => _ = deliver(datagram),
            Content::Original { .. } | Content::SessionMessage { .. } => {}
        }
        while let Some(gap) = self.gaps.first_entry().filter(|gap| *gap.key() < packet.trail) {
            self.ledger.close(gap.remove().history, End::GaveUp(now, Reason::WindowAdvance));
        }
    }

    fn open_gaps(&mut self, datagrams: std::ops::Range<u64>, around: &mut Surroundings) {
        // In real captures, a new gap joins the NAK timer of an older gap that an NCF has delayed.
        let held = self.gaps.values().next_back().filter(|newest| newest.suppressed);
        let suppressed = held.is_some();
        let backoff = randomised(self.config.nak_initial_backoff_interval, &mut around.rng);
        let nak_due = held.map_or(0, |newest| newest.nak_due).max(around.now + backoff);
        let nak_due = if self.config.send_naks { nak_due } else { NEVER };
        for datagram in datagrams {
            while self.revelations.pop_front_if(|(below, _)| *below <= datagram).is_some() {}
            let revealed = self.revelations.front().map_or(around.now, |&(_, stamp)| stamp);
            let history = History { datagram, revealed, noticed: around.now, ..History::default() };
            self.gaps.insert(datagram, Gap { nak_due, suppressed, history });
        }
        let wake = nak_due.min(around.now + micros(self.config.nak_generation_interval));
        around.set_alarm(&mut self.alarm, wake, Event::NakTimer(self.place));
    }

    fn suppress(&mut self, datagrams: &[u64], now: Micros) {
        for datagram in datagrams {
            if let Some(gap) = self.gaps.get_mut(datagram) {
                gap.nak_due = gap.nak_due.max(now + micros(self.config.nak_suppress_interval));
                gap.suppressed = true;
            }
        }
    }

    pub fn on_timer(&mut self, source: &mut Source, around: &mut Surroundings) {
        let now = around.now;
        if !self.alarm.rings(now) {
            return;
        }
        self.end_session_if_inactive(source, now);
        let generation = micros(self.config.nak_generation_interval);
        let expired = |gap: &Gap| gap.history.noticed + generation <= now;
        while let Some(gap) = self.gaps.first_entry().filter(|gap| expired(gap.get())) {
            self.ledger.close(gap.remove().history, giving_up(source, now));
        }

        if self.gaps.values().any(|gap| gap.nak_due <= now) {
            let due = self.gaps.iter().filter(|(_, gap)| gap.nak_due <= now + SHARING_WINDOW);
            let due: Vec<u64> = due.map(|(&datagram, _)| datagram).collect();
            for datagrams in due.chunks(LONGEST_LIST) {
                self.send_nak(datagrams, source, around);
            }
        }
        let deadlines =
            self.gaps.values().map(|gap| gap.nak_due.min(gap.history.noticed + generation));
        let wake = deadlines.min().unwrap_or(NEVER);
        around.set_alarm(&mut self.alarm, wake, Event::NakTimer(self.place));
    }

    fn send_nak(&mut self, datagrams: &[u64], source: &mut Source, around: &mut Surroundings) {
        let payload = source.identity.nak(datagrams);
        let (vlan, to) = (source.config.vlan, source.identity.address);
        let frame = around.hosts.udp(vlan, self.address, to, &payload, u16::MAX).remove(0);
        let at_mirror = around.now + micros(self.config.delay);
        let stamp = at_mirror + micros(around.mirror.config.nak_stamp_delay);
        let reaches_mirror = around.rng.f64() >= self.config.nak_loss_before_mirror;
        let captured = reaches_mirror && around.mirror.copy(stamp, frame.clone());
        if captured {
            source.tally.counts.naks.count(datagrams.len());
        }
        if reaches_mirror && around.rng.f64() >= self.config.nak_loss_after_mirror {
            let nak = Nak { receiver: self.receiver, datagrams: datagrams.to_vec(), frame };
            let arrives = at_mirror + micros(source.config.response_time);
            around.schedule(arrives, Event::Nak(Box::new(nak)));
        }
        for datagram in datagrams {
            let gap = self.gaps.get_mut(datagram).expect("only gaps are NAKed");
            gap.nak_due =
                around.now + randomised(self.config.nak_backoff_interval, &mut around.rng);
            gap.suppressed = false;
            gap.history.naks.extend(captured.then_some(stamp));
            gap.history.last_nak_lost = !captured;
        }
    }

    /// Forgets the session if the receiver has exited, or its activity timeout has passed. After a
    /// timeout, the next packet makes the receiver join again.
    fn end_session_if_inactive(&mut self, source: &Source, now: Micros) {
        let timeout = self.last_heard + micros(self.config.activity_timeout);
        if self.expected.is_some() && timeout.min(self.exits) <= now {
            self.expected = None;
            self.revelations.clear();
            self.close_gaps(if self.exits < timeout {
                End::GaveUp(self.exits, Reason::ReceiverExit)
            } else {
                giving_up(source, timeout)
            });
        }
    }

    /// Completes the counts when the capture or the session is over.
    pub fn finish(&mut self, source: &Source, now: Micros) {
        self.end_session_if_inactive(source, now);
        if source.exited.is_some_and(|exit| exit < self.exits) {
            // The last datagrams may have been lost upstream, with nothing after them to tell.
            self.delivery.expect(source.sent);
        }
        if source.exited.is_some() {
            self.close_gaps(giving_up(source, now));
        }
        let numbering = &source.identity.numbering;
        let pending = self.gaps.keys().filter(|&&datagram| numbering.holds_message(datagram));
        self.ledger.counts.never_got = self.delivery.missing(numbering) - pending.count() as u64;
        self.ledger.counts.discarded = self.delivery.discarded;
        self.close_gaps(End::Pending);
    }

    fn close_gaps(&mut self, end: End) {
        for gap in std::mem::take(&mut self.gaps).into_values() {
            self.ledger.close(gap.history, end);
        }
    }
}

fn giving_up(source: &Source, at: Micros) -> End {
    let exited = source.exited.is_some_and(|exit| exit <= at);
    End::GaveUp(at, if exited { Reason::SourceExit } else { Reason::NakExpired })
}

/// A random time from 0.5 to 1.5 times the interval, as UM picks its backoffs.
fn randomised(interval: Interval, rng: &mut Rng) -> Micros {
    micros(interval) / 2 + rng.u64(..=micros(interval))
}
