//! The event loop: starts and retires sessions, and carries packets between their ends.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;

use super::books::{Ledger, Tally};
use super::clock::{Agenda, Alarm, Micros, SECOND, micros};
use super::frame::{self, Hosts};
use super::loss::{Buffer, LossyLink};
use super::mirror::{Frame, MirrorPort};
use super::receiver::Subscription;
use super::scenario::{Receivers, Scenario, Sources};
use super::source::{Content, Life, Multicast, Source};
use super::truth::SessionTruth;

/// Sessions are numbered from 1 in the order in which they start.
type SessionNumber = u64;

/// Like Linux, a host sends a peer this many ICMP errors at once, and then one a second.
const ICMP_BURST: u64 = 6;

pub enum Event {
    SpanningTree,
    Start(Box<Life>),
    Advertise,
    Original,
    SessionMessage,
    Release,
    /// A multicast packet gets to this group of receivers.
    Arrival(usize, Box<Multicast>),
    /// For the subscription in this place.
    NakTimer(usize),
    /// A NAK gets to the source's host.
    Nak(Box<Nak>),
    Exit,
    /// Every receiver has forgotten the session.
    Retire,
}

pub struct Nak {
    pub receiver: usize,
    pub datagrams: Vec<u64>,
    pub frame: Vec<u8>,
}

/// What a source or a receiver can reach while it handles an event.
pub struct Surroundings {
    pub now: Micros,
    pub rng: Rng,
    pub hosts: Hosts,
    pub mirror: MirrorPort,
    pub nak_stamp_delay: Micros,
    session: SessionNumber,
    events: Agenda<(SessionNumber, Event)>,
}

impl Surroundings {
    /// Adds an event for the session that is being handled.
    pub fn schedule(&mut self, at: Micros, event: Event) {
        self.events.add(at, (self.session, event));
    }

    pub fn set_alarm(&mut self, alarm: &mut Alarm, at: Micros, event: Event) {
        if alarm.set(at) {
            self.schedule(at, event);
        }
    }
}

struct Session {
    source: Source,
    /// In the order of their receivers.
    subscriptions: Vec<Subscription>,
}

struct ReceiverGroup {
    config: Arc<Receivers>,
    shared_link: LossyLink,
    members: Range<usize>,
}

/// What a receiver's subscriptions share.
struct Receiver {
    address: SocketAddrV4,
    link: LossyLink,
    buffer: Buffer,
}

/// A running scenario. It yields the capture's frames in the order of their stamps.
pub struct World {
    around: Surroundings,
    end: Micros,
    stp_interval: Micros,
    list_losses: bool,
    source_groups: Vec<Arc<Sources>>,
    receiver_groups: Vec<ReceiverGroup>,
    receivers: Vec<Receiver>,
    sessions: HashMap<SessionNumber, Box<Session>>,
    sessions_started: SessionNumber,
    /// The session that listens on each open port.
    ports: HashMap<SocketAddrV4, SessionNumber>,
    /// When each host has its whole burst of ICMP errors to a peer again.
    icmp_rested: HashMap<(Ipv4Addr, Ipv4Addr), Micros>,
    finished: Vec<SessionTruth>,
}

impl World {
    /// The scenario must be valid.
    pub fn new(scenario: Scenario, seed: u64, list_losses: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut around = Surroundings {
            now: 0,
            mirror: MirrorPort::new(&scenario, rng.fork()),
            rng,
            hosts: Hosts::default(),
            nak_stamp_delay: micros(scenario.mirror.nak_stamp_delay),
            session: 0,
            events: Agenda::new(),
        };
        let stp_interval = micros(scenario.mirror.stp_interval);
        if stp_interval > 0 {
            around.schedule(0, Event::SpanningTree);
        }
        for (group, sources) in scenario.sources.iter().enumerate() {
            for nth in 0..sources.count {
                let at = micros(sources.start) + micros(sources.stagger.saturating_mul(nth));
                around.schedule(at, Event::Start(Box::new(Life { group, nth, restarts: 0 })));
            }
        }
        let (mut receivers, mut receiver_groups) = (Vec::new(), Vec::new());
        for config in scenario.receivers {
            let first = receivers.len();
            receivers.extend((0..config.count).map(|nth| Receiver {
                address: config.address(nth),
                link: LossyLink::new(&config.loss),
                buffer: Buffer::default(),
            }));
            receiver_groups.push(ReceiverGroup {
                shared_link: LossyLink::new(&config.shared_loss),
                members: first..receivers.len(),
                config: Arc::new(config),
            });
        }
        Self {
            around,
            end: micros(scenario.duration),
            stp_interval,
            list_losses,
            source_groups: scenario.sources.into_iter().map(Arc::new).collect(),
            receiver_groups,
            receivers,
            sessions: HashMap::default(),
            sessions_started: 0,
            ports: HashMap::default(),
            icmp_rested: HashMap::default(),
            finished: Vec::new(),
        }
    }

    /// The truth of sessions that are over. After the last frame, that is all of them.
    pub fn take_finished(&mut self) -> Vec<SessionTruth> {
        std::mem::take(&mut self.finished)
    }

    fn handle(&mut self, event: Event) {
        let around = &mut self.around;
        let session = self.sessions.get_mut(&around.session).map(Box::as_mut);
        match (event, session) {
            (Event::SpanningTree, _) => {
                around.mirror.copy(around.now, frame::spanning_tree());
                around.schedule(around.now + self.stp_interval, Event::SpanningTree);
            }
            (Event::Start(life), _) => self.start(*life),
            (_, None) => {}
            (Event::Arrival(group, packet), Some(session)) => {
                let group = &mut self.receiver_groups[group];
                deliver(&packet, session, group, &mut self.receivers, around);
            }
            (Event::NakTimer(place), Some(session)) => {
                session.subscriptions[place].on_timer(&mut session.source, around);
            }
            (Event::Nak(_), Some(session)) if session.source.is_cut_off(around.now) => {}
            (Event::Nak(nak), Some(Session { source, .. })) => match source.exited {
                None => source.answer_nak(nak.receiver, &nak.datagrams, around),
                Some(_) => self.refuse(&nak),
            },
            (Event::Retire, _) => self.retire(self.around.session),
            (_, Some(session)) if session.source.exited.is_some() => {}
            (Event::Advertise, Some(session)) => session.source.advertise(around),
            (Event::Original, Some(session)) => session.source.send_original(around),
            (Event::SessionMessage, Some(session)) => {
                session.source.send_session_message_if_due(around)
            }
            (Event::Release, Some(session)) => session.source.release_retransmissions(around),
            (Event::Exit, Some(Session { source, .. })) => {
                source.exited = Some(around.now);
                self.ports.remove(&source.identity.address);
                let groups = self.receiver_groups.iter().map(|group| &group.config);
                let memory =
                    groups.map(|group| micros(group.activity_timeout) + 2 * micros(group.delay));
                let forgotten = memory.max().unwrap_or(0) + micros(source.config.response_time);
                around.schedule(around.now + forgotten, Event::Retire);
                if let Some(at) = source.restarts_at() {
                    let life = Life { restarts: source.life.restarts + 1, ..source.life };
                    around.schedule(at, Event::Start(Box::new(life)));
                }
            }
        }
    }

    fn start(&mut self, life: Life) {
        self.sessions_started += 1;
        self.around.session = self.sessions_started;
        let config = Arc::clone(&self.source_groups[life.group]);
        let (mut audience, mut subscriptions) = (Vec::new(), Vec::new());
        for (number, group) in self.receiver_groups.iter().enumerate() {
            if group.members.is_empty() || !group.config.take(&config) {
                continue;
            }
            audience.push((number, micros(group.config.delay)));
            for receiver in group.members.clone() {
                subscriptions.push(Subscription::new(
                    Arc::clone(&group.config),
                    self.receivers[receiver].address,
                    receiver,
                    subscriptions.len(),
                    Ledger::new(self.list_losses),
                ));
            }
        }
        let tally = Tally::new(config.topics, self.list_losses);
        let source = Source::start(config, life, audience, tally, &mut self.around);
        self.ports.insert(source.identity.address, self.sessions_started);
        self.sessions.insert(self.sessions_started, Box::new(Session { source, subscriptions }));
    }

    /// A NAK for a session that has exited. A successor on its port drops it without a word.
    fn refuse(&mut self, nak: &Nak) {
        let around = &mut self.around;
        let Some(Session { source, .. }) = self.sessions.get_mut(&around.session).map(Box::as_mut)
        else {
            return;
        };
        if !source.config.icmp || self.ports.contains_key(&source.identity.address) {
            return;
        }
        let (from, to) =
            (*source.identity.address.ip(), *self.receivers[nak.receiver].address.ip());
        let rested = self.icmp_rested.entry((from, to)).or_default();
        if *rested <= around.now + (ICMP_BURST - 1) * SECOND {
            *rested = around.now.max(*rested) + SECOND;
            let error = around.hosts.port_unreachable(from, to, &nak.frame);
            if around.mirror.copy(around.now, error) {
                source.tally.icmp_error(around.now);
            }
        }
    }

    fn retire(&mut self, number: SessionNumber) {
        let Some(mut session) = self.sessions.remove(&number) else {
            return;
        };
        let source = &session.source;
        for subscription in &mut session.subscriptions {
            subscription.finish(source, self.around.now);
        }
        self.finished.push(SessionTruth::new(source, session.subscriptions, self.end));
    }
}

impl Iterator for World {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.around.mirror.next_frame(self.around.now) {
                return Some(frame);
            }
            let Some((at, (session, event))) = self.around.events.take_due(self.end) else {
                break;
            };
            (self.around.now, self.around.session) = (at, session);
            self.handle(event);
        }
        self.around.now = self.end;
        let mut remaining: Vec<_> = self.sessions.keys().copied().collect();
        remaining.sort_unstable();
        remaining.into_iter().for_each(|number| self.retire(number));
        self.around.mirror.next_frame(self.end)
    }
}

fn deliver(
    packet: &Multicast,
    session: &mut Session,
    group: &mut ReceiverGroup,
    receivers: &mut [Receiver],
    around: &mut Surroundings,
) {
    let (now, config) = (around.now, &group.config);
    let in_tail = matches!(packet.content,
        Content::Original { still_to_come, .. } if still_to_come < config.tail_loss.into());
    let lost_to_all = in_tail || group.shared_link.loses(packet.frames, now, &mut around.rng);
    let first = session.subscriptions.partition_point(|other| other.receiver < group.members.start);
    for subscription in &mut session.subscriptions[first..][..group.members.len()] {
        let receiver = &mut receivers[subscription.receiver];
        let lost = lost_to_all
            || receiver.link.loses(packet.frames, now, &mut around.rng)
            || config
                .capacity
                .as_ref()
                .is_some_and(|capacity| receiver.buffer.overflows(capacity, now));
        subscription.offer(packet, !lost, &session.source, around);
    }
}
