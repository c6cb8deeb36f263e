//! One receiver on one session: noticing gaps, NAKing them and giving up.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use fastrand::Rng;

use super::clock::{Interval, MILLISECOND, Micros, NEVER, Timer, micros};
use super::delivery::Delivery;
use super::event::{Content, Context, Event, Multicast, Nak};
use super::packet::MAX_LIST_LEN;
use super::scenario::Receivers;
use super::source::Source;
use super::truth_builder::GiveUpReason::{NakExpired, ReceiverExit, SourceExit, WindowAdvance};
use super::truth_builder::{GapEnd, GapLog, GapTimes};

/// A NAK also lists the gaps whose own NAK is due within this time. In real captures, a first NAK
/// comes up to 3 ms before the shortest initial backoff ends.
const SHARING_WINDOW: Micros = 3 * MILLISECOND;

struct OpenGap {
    nak_due: Micros,
    /// An NCF has pushed `nak_due` back.
    suppressed: bool,
    times: GapTimes,
}

pub struct Subscription {
    pub address: SocketAddrV4,
    pub gap_log: GapLog,
    /// The receiver's index among all receivers.
    pub receiver: usize,
    config: Arc<Receivers>,
    /// When the receiver's process exits.
    exits: Micros,
    delivery: Delivery,
    /// The next original that the receiver expects. None until it has joined the session.
    expected: Option<u64>,
    last_heard: Micros,
    gaps: BTreeMap<u64, OpenGap>,
    /// For the ground truth only: packets that passed the mirror and would reveal a gap. Each entry
    /// is a number below which all datagrams exist, and the packet's capture time.
    gap_evidence: VecDeque<(u64, Micros)>,
    timer: Timer,
}

impl Subscription {
    pub fn new(
        config: Arc<Receivers>,
        address: SocketAddrV4,
        receiver: usize,
        exits: Micros,
        gap_log: GapLog,
    ) -> Self {
        Self {
            address,
            gap_log,
            receiver,
            config,
            exits,
            delivery: Delivery::default(),
            expected: None,
            last_heard: 0,
            gaps: BTreeMap::new(),
            gap_evidence: VecDeque::new(),
            timer: Timer::default(),
        }
    }

    /// Call this for lost packets too, with `arrives` false, so that the ground truth sees them.
    pub fn offer(&mut self, packet: &Multicast, arrives: bool, source: &Source, cx: &mut Context) {
        let now = cx.now;
        self.end_session_if_inactive(source, now);
        // The packet shows that all datagrams below `known` exist, and that `next` follows it.
        let (known, next) = match packet.content {
            Content::Original { datagram, .. } => (datagram, datagram + 1),
            Content::Retransmission(request) => (request.datagram, request.datagram + 1),
            Content::SessionMessage { lead } => (lead + 1, lead + 1),
            Content::Ncf(..) => (0, 0),
        };
        let revealed = self.gap_evidence.back().map(|&(below, _)| below).or(self.expected);
        if revealed.is_some_and(|revealed| known > revealed) {
            self.gap_evidence.push_back((known, packet.stamp));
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
            self.open_gaps(expected..known, cx);
        }
        self.expected = Some(expected.max(next));
        while self.gap_evidence.pop_front_if(|(below, _)| *below <= next).is_some() {}

        if !matches!(packet.content, Content::Ncf(..)) {
            self.last_heard = now;
        }
        let mut deliver = |datagram| {
            self.delivery.take(datagram, &source.identity.contents, self.config.maximum_burst_loss)
        };
        match &packet.content {
            Content::Ncf(_, datagrams) => self.suppress(datagrams, now),
            Content::Retransmission(request) => {
                if let Some(gap) = self.gaps.remove(&request.datagram) {
                    let asked = request.receiver == self.receiver;
                    let discarded = deliver(request.datagram);
                    let end = GapEnd::Repaired { stamp: packet.stamp, asked, discarded };
                    self.gap_log.close(gap.times, end);
                } else if request.datagram >= expected {
                    deliver(request.datagram);
                    self.gap_log.counts.repaired_before_nak += 1;
                }
            }
            &Content::Original { datagram, .. } if datagram >= expected => _ = deliver(datagram),
            Content::Original { .. } | Content::SessionMessage { .. } => {}
        }
        while let Some(gap) = self.gaps.first_entry().filter(|gap| *gap.key() < packet.trail) {
            self.gap_log.close(gap.remove().times, GapEnd::GaveUp(now, WindowAdvance));
        }
    }

    fn open_gaps(&mut self, datagrams: std::ops::Range<u64>, cx: &mut Context) {
        // In real captures, a new gap joins the NAK timer of an older gap that an NCF has delayed.
        let held = self.gaps.values().next_back().filter(|newest| newest.suppressed);
        let suppressed = held.is_some();
        let backoff = randomised(self.config.nak_initial_backoff_interval, &mut cx.rng);
        let nak_due = held.map_or(0, |newest| newest.nak_due).max(cx.now + backoff);
        let nak_due = if self.config.send_naks { nak_due } else { NEVER };
        for datagram in datagrams {
            while self.gap_evidence.pop_front_if(|(below, _)| *below <= datagram).is_some() {}
            let revealed = self.gap_evidence.front().map_or(cx.now, |&(_, stamp)| stamp);
            let times = GapTimes { datagram, revealed, noticed: cx.now, ..GapTimes::default() };
            self.gaps.insert(datagram, OpenGap { nak_due, suppressed, times });
        }
        let wake = nak_due.min(cx.now + micros(self.config.nak_generation_interval));
        cx.set_timer(&mut self.timer, wake, Event::NakTimer(self.receiver));
    }

    fn suppress(&mut self, datagrams: &[u64], now: Micros) {
        for datagram in datagrams {
            if let Some(gap) = self.gaps.get_mut(datagram) {
                gap.nak_due = gap.nak_due.max(now + micros(self.config.nak_suppress_interval));
                gap.suppressed = true;
            }
        }
    }

    pub fn on_timer(&mut self, source: &mut Source, cx: &mut Context) {
        let now = cx.now;
        if !self.timer.fires(now) {
            return;
        }
        self.end_session_if_inactive(source, now);
        let generation = micros(self.config.nak_generation_interval);
        let expired = |gap: &OpenGap| gap.times.noticed + generation <= now;
        while let Some(gap) = self.gaps.first_entry().filter(|gap| expired(gap.get())) {
            self.gap_log.close(gap.remove().times, giving_up(source, now));
        }

        if self.gaps.values().any(|gap| gap.nak_due <= now) {
            let due = self.gaps.iter().filter(|(_, gap)| gap.nak_due <= now + SHARING_WINDOW);
            let due: Vec<u64> = due.map(|(&datagram, _)| datagram).collect();
            for datagrams in due.chunks(MAX_LIST_LEN) {
                self.send_nak(datagrams, source, cx);
            }
        }
        let deadline = |gap: &OpenGap| gap.nak_due.min(gap.times.noticed + generation);
        let wake = self.gaps.values().map(deadline).min().unwrap_or(NEVER);
        cx.set_timer(&mut self.timer, wake, Event::NakTimer(self.receiver));
    }

    fn send_nak(&mut self, datagrams: &[u64], source: &mut Source, cx: &mut Context) {
        let payload = source.identity.nak(datagrams);
        let (vlan, to) = (source.config.vlan, source.identity.address);
        let frame = cx.ip.udp(vlan, self.address, to, &payload, u16::MAX).remove(0);
        let at_mirror = cx.now + micros(self.config.delay);
        let stamp = at_mirror + micros(cx.mirror.config.nak_stamp_delay);
        let reaches_mirror = cx.rng.f64() >= self.config.nak_loss_before_mirror;
        let captured = reaches_mirror && cx.mirror.copy(stamp, frame.clone());
        if captured {
            source.log.counts.naks.count(datagrams.len());
        }
        if reaches_mirror && cx.rng.f64() >= self.config.nak_loss_after_mirror {
            let nak = Nak { receiver: self.receiver, datagrams: datagrams.to_vec(), frame };
            let arrives = at_mirror + micros(source.config.response_time);
            cx.schedule(arrives, Event::Nak(Box::new(nak)));
        }
        for datagram in datagrams {
            let gap = self.gaps.get_mut(datagram).expect("only gaps are NAKed");
            gap.nak_due = cx.now + randomised(self.config.nak_backoff_interval, &mut cx.rng);
            gap.suppressed = false;
            gap.times.naks.extend(captured.then_some(stamp));
            gap.times.last_nak_lost = !captured;
        }
    }

    /// Forgets the session if the receiver has exited, or its activity timeout has passed. After a
    /// timeout, the next packet makes the receiver join again.
    fn end_session_if_inactive(&mut self, source: &Source, now: Micros) {
        let timeout = self.last_heard + micros(self.config.activity_timeout);
        if self.expected.is_some() && timeout.min(self.exits) <= now {
            self.expected = None;
            self.gap_evidence.clear();
            let exit = GapEnd::GaveUp(self.exits, ReceiverExit);
            self.close_gaps(if self.exits < timeout { exit } else { giving_up(source, timeout) });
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
        let contents = &source.identity.contents;
        let pending = self.gaps.keys().filter(|&&datagram| contents.holds_message(datagram));
        self.gap_log.counts.never_got = self.delivery.missing(contents) - pending.count() as u64;
        self.gap_log.counts.discarded = self.delivery.discarded;
        self.close_gaps(GapEnd::Pending);
    }

    fn close_gaps(&mut self, end: GapEnd) {
        for gap in std::mem::take(&mut self.gaps).into_values() {
            self.gap_log.close(gap.times, end);
        }
    }
}

fn giving_up(source: &Source, at: Micros) -> GapEnd {
    let exited = source.exited.is_some_and(|exit| exit <= at);
    GapEnd::GaveUp(at, if exited { SourceExit } else { NakExpired })
}

/// A random time from 0.5 to 1.5 times the interval, as UM picks its backoffs.
fn randomised(interval: Interval, rng: &mut Rng) -> Micros {
    micros(interval) / 2 + rng.u64(..=micros(interval))
}
