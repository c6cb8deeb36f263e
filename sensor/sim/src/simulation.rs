//! The event loop: starts and retires sessions, and carries packets between their ends.

use std::net::SocketAddrV4;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;

use super::clock::{Interval, Micros, TimeQueue, micros};
use super::event::{Content, Context, Event, Multicast, Nak, Process, SessionNumber};
use super::frame::{self, IpStack, Vlan};
use super::icmp_limit::{IcmpLimiter, PORT_UNREACHABLE};
use super::loss::{LossyLink, SocketBuffer};
use super::mirror::{Frame, MirrorPort};
use super::receiver::Subscription;
use super::scenario::{Period, Querier, Receivers, Scenario, Sources, Subscribers};
use super::source::Source;
use super::truth::SessionTruth;
use super::truth_builder::{CaptureLog, GapLog};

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
    run_time: Range<Micros>,
}

/// The state of one receiver that is common to all its sessions.
struct Receiver {
    address: SocketAddrV4,
    group: usize,
    link: LossyLink,
    retransmission_link: LossyLink,
    buffer: SocketBuffer,
}

/// A running scenario. It yields the capture's frames in the order of their stamps.
pub struct Simulation {
    cx: Context,
    end: Micros,
    list_losses: bool,
    source_groups: Vec<Arc<Sources>>,
    receiver_groups: Vec<ReceiverGroup>,
    receivers: Vec<Receiver>,
    subscribers: Vec<Subscribers>,
    queriers: Vec<Querier>,
    sessions: HashMap<SessionNumber, Box<Session>>,
    sessions_started: SessionNumber,
    /// The session that listens on each open port.
    ports: HashMap<(Vlan, SocketAddrV4), SessionNumber>,
    icmp_limiter: IcmpLimiter,
    finished: Vec<SessionTruth>,
}

impl Simulation {
    /// The scenario must be valid.
    pub fn new(scenario: Scenario, seed: u64, list_losses: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut cx = Context {
            now: 0,
            mirror: MirrorPort::new(&scenario, rng.fork()),
            rng,
            ip: IpStack::default(),
            session: 0,
            events: TimeQueue::new(),
        };
        if micros(scenario.mirror.stp_interval) > 0 {
            cx.schedule(0, Event::SpanningTree);
        }
        for (group, sources) in scenario.sources.iter().enumerate() {
            for nth in 0..sources.count {
                let at =
                    micros(sources.start) + micros(Interval(sources.stagger.0.saturating_mul(nth)));
                cx.schedule(at, Event::Start(Box::new(Process { group, nth, restarts: 0 })));
            }
        }
        scenario.subscribers.iter().enumerate().for_each(|(nth, it)| it.begin(nth, &mut cx));
        for (nth, querier) in scenario.queriers.iter().enumerate() {
            cx.schedule(micros(querier.during.from), Event::GeneralQuery(nth));
        }
        let (mut receivers, mut receiver_groups) = (Vec::new(), Vec::new());
        for config in scenario.receivers.into_iter().map(Arc::new) {
            for (restarts, run_time) in config.run_times().into_iter().enumerate() {
                let first = receivers.len();
                receivers.extend((0..config.count).map(|nth| Receiver {
                    address: config.address(nth, restarts),
                    group: receiver_groups.len(),
                    link: LossyLink::new(&config.loss),
                    retransmission_link: LossyLink::new(&config.retransmission_loss),
                    buffer: SocketBuffer::default(),
                }));
                receiver_groups.push(ReceiverGroup {
                    shared_link: LossyLink::new(&config.shared_loss),
                    members: first..receivers.len(),
                    run_time,
                    config: Arc::clone(&config),
                });
            }
        }
        Self {
            cx,
            end: micros(scenario.duration),
            list_losses,
            source_groups: scenario.sources.into_iter().map(Arc::new).collect(),
            receiver_groups,
            receivers,
            subscribers: scenario.subscribers,
            queriers: scenario.queriers,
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
        let now = self.cx.now;
        let source = &self.sessions.get(&self.cx.session)?.source;
        let of_group = |group: usize| &self.receiver_groups[group].config.pause;
        let pauses = match *event {
            Event::SpanningTree | Event::Start(_) | Event::Retire => return None,
            Event::Arrival(group, _) => of_group(group),
            Event::NakTimer(receiver) => of_group(self.receivers[receiver].group),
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
            return self.cx.schedule(resumes, event);
        }
        let cx = &mut self.cx;
        let session = self.sessions.get_mut(&cx.session).map(Box::as_mut);
        match (event, session) {
            (Event::SpanningTree, _) => {
                cx.mirror.copy(cx.now, frame::spanning_tree());
                let next = cx.now + micros(cx.mirror.config.stp_interval);
                cx.schedule(next, Event::SpanningTree);
            }
            (Event::GeneralQuery(nth), _) => self.queriers[nth].query(nth, &self.subscribers, cx),
            (Event::Subscriber(nth, step), _) => {
                if self.subscribers[nth].step(nth, step, cx) {
                    self.answer_queries(nth);
                }
            }
            (Event::Start(process), _) => self.start(*process),
            (_, None) => {}
            (Event::Arrival(group, packet), Some(session)) => {
                let group = &mut self.receiver_groups[group];
                deliver(&packet, session, group, &mut self.receivers, cx);
            }
            (Event::NakTimer(receiver), Some(session)) => {
                let index = session.subscriptions.partition_point(|it| it.receiver < receiver);
                session.subscriptions[index].on_timer(&mut session.source, cx);
            }
            (Event::Retire, _) => self.retire(self.cx.session),
            (_, Some(session)) if session.source.exited.is_some() => {}
            (Event::Nak(nak) | Event::QueuedNak(nak), Some(session)) => {
                session.source.answer_nak(nak.receiver, &nak.datagrams, cx)
            }
            (Event::Tsni, Some(session)) => session.source.send_tsnis_if_due(cx),
            (Event::StraySessionMessage, Some(session)) => session.source.send_stray_sm(cx),
            (Event::Advertise, Some(session)) => session.source.advertise(cx),
            (Event::Original, Some(session)) => session.source.send_original(cx),
            (Event::SessionMessage, Some(session)) => session.source.send_sm_if_due(cx),
            (Event::Release, Some(session)) => session.source.release_retransmissions(cx),
            (Event::Exit, Some(Session { source, .. })) => {
                if source.config.final_advertisements {
                    source.send_advertisements(|_| true, (0, true), cx);
                }
                source.exited = Some(cx.now);
                self.ports.remove(&(source.config.vlan, source.identity.address));
                let groups = self.receiver_groups.iter().map(|group| &group.config);
                let timeouts =
                    groups.map(|group| micros(group.activity_timeout) + 2 * micros(group.delay));
                let forgotten = timeouts.max().unwrap_or(0) + micros(source.config.response_time);
                cx.schedule(cx.now + forgotten, Event::Retire);
                if let Some(at) = source.restarts_at() {
                    let process =
                        Process { restarts: source.process.restarts + 1, ..source.process };
                    cx.schedule(at, Event::Start(Box::new(process)));
                }
            }
        }
    }

    fn answer_queries(&mut self, nth: usize) {
        let (asking, now) = (&self.subscribers[nth], self.cx.now);
        let mut sessions = Vec::from_iter(self.sessions.iter_mut());
        sessions.sort_by_key(|it| *it.0);
        for source in sessions.into_iter().map(|it| &mut it.1.source) {
            let config = &source.config;
            let hears = config.advertise
                && config.resolver == asking.resolver
                && config.vlan == asking.vlan;
            if hears
                && source.exited.is_none()
                && Period::end_of_current(&config.pause, now).is_none()
            {
                let delay = micros(config.response_time);
                source.send_advertisements(|it| asking.wants(it), (delay, false), &mut self.cx);
            }
        }
    }

    fn start(&mut self, process: Process) {
        self.sessions_started += 1;
        self.cx.session = self.sessions_started;
        let config = Arc::clone(&self.source_groups[process.group]);
        let (mut subscribers, mut subscriptions) = (Vec::new(), Vec::new());
        for (number, group) in self.receiver_groups.iter().enumerate() {
            if group.members.is_empty() || !group.config.subscribe_to(&config) {
                continue;
            }
            subscribers.push((number, micros(group.config.delay)));
            for receiver in group.members.clone() {
                let (config, address) =
                    (Arc::clone(&group.config), self.receivers[receiver].address);
                let (exits, gap_log) = (group.run_time.end, GapLog::new(self.list_losses));
                subscriptions.push(Subscription::new(config, address, receiver, exits, gap_log));
            }
        }
        let log = CaptureLog::new(config.topics, self.list_losses);
        let source = Source::start(config, process, subscribers, log, &mut self.cx);
        self.ports.insert((source.config.vlan, source.identity.address), self.sessions_started);
        self.sessions.insert(self.sessions_started, Box::new(Session { source, subscriptions }));
    }

    /// False if the source is cut off or gone, or a firewall rejects the NAK. Sends any ICMP error.
    fn reaches_socket(&mut self, nak: &Nak) -> bool {
        let cx = &mut self.cx;
        let now = cx.now;
        let source = self.sessions.get_mut(&cx.session).map(|session| &mut session.source);
        let Some(source) = source.filter(|source| !source.is_cut_off(now)) else {
            return false;
        };
        let (vlan, address) = (source.config.vlan, source.identity.address);
        let to = *self.receivers[nak.receiver].address.ip();
        let mut error_is_captured = |from, code| {
            self.icmp_limiter.allows(vlan, from, to, now)
                && cx.mirror.copy(now, cx.ip.unreachable(vlan, from, to, code, &nak.frame))
        };
        if let Some(firewall) = source.config.firewall.iter().find(|it| it.during.contains(now)) {
            let from = firewall.address.unwrap_or(*address.ip());
            source.log.counts.firewall_errors += u64::from(error_is_captured(from, firewall.code));
            return false;
        }
        // If a new session has the same port, it drops the NAK and the host sends no error.
        let is_closed = !self.ports.contains_key(&(vlan, address));
        if is_closed && source.config.icmp && error_is_captured(*address.ip(), PORT_UNREACHABLE) {
            source.log.icmp_errors += 1;
            source.log.first_icmp_error.get_or_insert(now);
        }
        source.exited.is_none()
    }

    fn retire(&mut self, number: SessionNumber) {
        let Some(mut session) = self.sessions.remove(&number) else {
            return;
        };
        let source = &session.source;
        for subscription in &mut session.subscriptions {
            subscription.finish(source, self.cx.now);
        }
        self.finished.push(SessionTruth::new(source, session.subscriptions, self.end));
    }
}

impl Iterator for Simulation {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.cx.mirror.next_frame(self.cx.now) {
                return Some(frame);
            }
            let Some((at, (session, event))) = self.cx.events.take_due(self.end) else {
                break;
            };
            (self.cx.now, self.cx.session) = (at, session);
            self.handle(event);
        }
        self.cx.now = self.end;
        let mut remaining: Vec<_> = self.sessions.keys().copied().collect();
        remaining.sort_unstable();
        remaining.into_iter().for_each(|number| self.retire(number));
        self.cx.mirror.next_frame(self.end)
    }
}

fn deliver(
    packet: &Multicast,
    session: &mut Session,
    group: &mut ReceiverGroup,
    receivers: &mut [Receiver],
    cx: &mut Context,
) {
    let (now, config) = (cx.now, &group.config);
    // This is earlier than `now` if the packet has waited for a paused process.
    let arrived = packet.stamp + micros(config.delay);
    if arrived < group.run_time.start || now >= group.run_time.end {
        return;
    }
    let is_retransmission = matches!(packet.content, Content::Retransmission(_));
    let in_tail = matches!(packet.content,
        Content::Original { remaining, .. } if remaining < config.tail_loss.into());
    let lost_to_all = in_tail || group.shared_link.loses(packet.frames, arrived, &mut cx.rng);
    let first = session.subscriptions.partition_point(|other| other.receiver < group.members.start);
    for subscription in &mut session.subscriptions[first..][..group.members.len()] {
        let receiver = &mut receivers[subscription.receiver];
        let lost = lost_to_all
            || receiver.link.loses(packet.frames, arrived, &mut cx.rng)
            || is_retransmission
                && receiver.retransmission_link.loses(packet.frames, arrived, &mut cx.rng)
            || config.capacity.iter().any(|capacity| receiver.buffer.overflows(capacity, now));
        subscription.offer(packet, !lost, &session.source, cx);
    }
}
