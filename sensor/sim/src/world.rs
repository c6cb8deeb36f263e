//! The event loop: starts and retires sessions, and carries packets between their ends.

use std::net::SocketAddrV4;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;

use super::books::{Ledger, Tally};
use super::clock::{Agenda, Interval, Micros, micros};
use super::event::{Content, Event, Life, Multicast, Nak, SessionNumber, Surroundings};
use super::frame::{self, Hosts, Vlan};
use super::icmp::{IcmpLimiter, PORT_UNREACHABLE};
use super::loss::{Buffer, LossyLink};
use super::mirror::{Frame, MirrorPort};
use super::receiver::Subscription;
use super::scenario::{Period, Receivers, Scenario, Sources};
use super::source::Source;
use super::truth::SessionTruth;

struct Session {
    source: Source,
    /// Sorted by the receiver's index.
    subscriptions: Vec<Subscription>,
}

struct ReceiverGroup {
    config: Arc<Receivers>,
    shared_link: LossyLink,
    members: Range<usize>,
    /// When the processes run. Receivers that restart come back as another group.
    life: Range<Micros>,
}

/// The state of one receiver that is common to all its sessions.
struct Receiver {
    address: SocketAddrV4,
    group: usize,
    link: LossyLink,
    retransmission_link: LossyLink,
    buffer: Buffer,
}

/// A running scenario. It yields the capture's frames in the order of their stamps.
pub struct World {
    around: Surroundings,
    end: Micros,
    list_losses: bool,
    source_groups: Vec<Arc<Sources>>,
    receiver_groups: Vec<ReceiverGroup>,
    receivers: Vec<Receiver>,
    sessions: HashMap<SessionNumber, Box<Session>>,
    sessions_started: SessionNumber,
    /// The session that listens on each open port.
    ports: HashMap<(Vlan, SocketAddrV4), SessionNumber>,
    icmp_limiter: IcmpLimiter,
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
            session: 0,
            events: Agenda::new(),
        };
        if micros(scenario.mirror.stp_interval) > 0 {
            around.schedule(0, Event::SpanningTree);
        }
        for (group, sources) in scenario.sources.iter().enumerate() {
            for nth in 0..sources.count {
                let at =
                    micros(sources.start) + micros(Interval(sources.stagger.0.saturating_mul(nth)));
                around.schedule(at, Event::Start(Box::new(Life { group, nth, restarts: 0 })));
            }
        }
        let (mut receivers, mut receiver_groups) = (Vec::new(), Vec::new());
        for config in scenario.receivers.into_iter().map(Arc::new) {
            for (restarts, life) in config.lives().into_iter().enumerate() {
                let first = receivers.len();
                receivers.extend((0..config.count).map(|nth| Receiver {
                    address: config.address(nth, restarts),
                    group: receiver_groups.len(),
                    link: LossyLink::new(&config.loss),
                    retransmission_link: LossyLink::new(&config.retransmission_loss),
                    buffer: Buffer::default(),
                }));
                receiver_groups.push(ReceiverGroup {
                    shared_link: LossyLink::new(&config.shared_loss),
                    members: first..receivers.len(),
                    life,
                    config: Arc::clone(&config),
                });
            }
        }
        Self {
            around,
            end: micros(scenario.duration),
            list_losses,
            source_groups: scenario.sources.into_iter().map(Arc::new).collect(),
            receiver_groups,
            receivers,
            sessions: HashMap::default(),
            sessions_started: 0,
            ports: HashMap::default(),
            icmp_limiter: IcmpLimiter::default(),
            finished: Vec::new(),
        }
    }

    /// The ground truth of the sessions that have ended. All sessions end with the last frame.
    pub fn take_finished(&mut self) -> Vec<SessionTruth> {
        std::mem::take(&mut self.finished)
    }

    /// If the process that must handle this event is paused, the time at which it resumes.
    fn paused_until(&self, event: &Event) -> Option<Micros> {
        let now = self.around.now;
        let Session { source, subscriptions } = self.sessions.get(&self.around.session)?.as_ref();
        let of_group = |group: usize| &self.receiver_groups[group].config.pause;
        let pauses = match *event {
            Event::SpanningTree | Event::Start(_) | Event::Retire => return None,
            Event::Arrival(group, _) => of_group(group),
            Event::NakTimer(place) => of_group(self.receivers[subscriptions[place].receiver].group),
            _ if source.exited.is_some() => return None,
            _ => &source.config.pause,
        };
        Period::end_of_current(pauses, now)
    }

    fn handle(&mut self, event: Event) {
        if let Event::Nak(nak) = &event
            && !self.reaches_socket(nak)
        {
            return;
        }
        if let Some(resumes) = self.paused_until(&event) {
            let event = if let Event::Nak(nak) = event { Event::QueuedNak(nak) } else { event };
            return self.around.schedule(resumes, event);
        }
        let around = &mut self.around;
        let session = self.sessions.get_mut(&around.session).map(Box::as_mut);
        match (event, session) {
            (Event::SpanningTree, _) => {
                around.mirror.copy(around.now, frame::spanning_tree());
                let next = around.now + micros(around.mirror.config.stp_interval);
                around.schedule(next, Event::SpanningTree);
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
            (Event::Retire, _) => self.retire(self.around.session),
            (_, Some(session)) if session.source.exited.is_some() => {}
            (Event::Nak(nak) | Event::QueuedNak(nak), Some(session)) => {
                session.source.answer_nak(nak.receiver, &nak.datagrams, around)
            }
            (Event::Tsni, Some(session)) => session.source.send_tsnis_if_due(around),
            (Event::StraySessionMessage, Some(session)) => session.source.send_stray_sm(around),
            (Event::Advertise, Some(session)) => session.source.advertise(around),
            (Event::Original, Some(session)) => session.source.send_original(around),
            (Event::SessionMessage, Some(session)) => session.source.send_sm_if_due(around),
            (Event::Release, Some(session)) => session.source.release_retransmissions(around),
            (Event::Exit, Some(Session { source, .. })) => {
                source.exited = Some(around.now);
                self.ports.remove(&(source.config.vlan, source.identity.address));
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
                    group.life.end,
                    Ledger::new(self.list_losses),
                ));
            }
        }
        let tally = Tally::new(config.topics, self.list_losses);
        let source = Source::start(config, life, audience, tally, &mut self.around);
        self.ports.insert((source.config.vlan, source.identity.address), self.sessions_started);
        self.sessions.insert(self.sessions_started, Box::new(Session { source, subscriptions }));
    }

    /// False if the source is cut off or gone, or a firewall rejects the NAK. Also sends any ICMP
    /// error.
    fn reaches_socket(&mut self, nak: &Nak) -> bool {
        let around = &mut self.around;
        let now = around.now;
        let source = self.sessions.get_mut(&around.session).map(|session| &mut session.source);
        let Some(source) = source.filter(|source| !source.is_cut_off(now)) else {
            return false;
        };
        let (vlan, address) = (source.config.vlan, source.identity.address);
        let to = *self.receivers[nak.receiver].address.ip();
        let mut error_is_captured = |from, code| {
            self.icmp_limiter.allows(vlan, from, to, now)
                && around
                    .mirror
                    .copy(now, around.hosts.unreachable(vlan, from, to, code, &nak.frame))
        };
        if let Some(firewall) = source.config.firewall.iter().find(|it| it.during.contains(now)) {
            let from = firewall.address.unwrap_or(*address.ip());
            source.tally.counts.firewall_errors +=
                u64::from(error_is_captured(from, firewall.code));
            return false;
        }
        // If a new session has the same port, it drops the NAK and the host sends no error.
        let is_closed = !self.ports.contains_key(&(vlan, address));
        if is_closed && source.config.icmp && error_is_captured(*address.ip(), PORT_UNREACHABLE) {
            source.tally.icmp_errors += 1;
            source.tally.first_icmp_error.get_or_insert(now);
        }
        source.exited.is_none()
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
    // This is earlier than `now` if the packet has waited for a paused process.
    let arrived = packet.stamp + micros(config.delay);
    if arrived < group.life.start || now >= group.life.end {
        return;
    }
    let is_retransmission = matches!(packet.content, Content::Retransmission(_));
    let in_tail = matches!(packet.content,
        Content::Original { still_to_come, .. } if still_to_come < config.tail_loss.into());
    let lost_to_all = in_tail || group.shared_link.loses(packet.frames, arrived, &mut around.rng);
    let first = session.subscriptions.partition_point(|other| other.receiver < group.members.start);
    for subscription in &mut session.subscriptions[first..][..group.members.len()] {
        let receiver = &mut receivers[subscription.receiver];
        let lost = lost_to_all
            || receiver.link.loses(packet.frames, arrived, &mut around.rng)
            || is_retransmission
                && receiver.retransmission_link.loses(packet.frames, arrived, &mut around.rng)
            || config
                .capacity
                .as_ref()
                .is_some_and(|capacity| receiver.buffer.overflows(capacity, now));
        subscription.offer(packet, !lost, &session.source, around);
    }
}
