//! One transport session at its source.

use std::net::SocketAddrV4;
use std::sync::Arc;

use fastrand::Rng;

use super::clock::{MILLISECOND, Micros, NEVER, SECOND, Timer, micros};
use super::datagram_contents::{DatagramContents, TOPICS_PER_TSNI};
use super::event::{Content, Context, Event, Multicast, Process};
use super::loss::LossyLink;
use super::packet::{Identity, MAX_LIST_LEN};
use super::packing::Packing;
use super::retransmit::{NakResponse, Request, Retransmitter};
use super::scenario::{Period, Sources};
use super::truth_builder::CaptureLog;

pub struct Source {
    pub config: Arc<Sources>,
    pub process: Process,
    pub identity: Identity,
    pub log: CaptureLog,
    pub started: Micros,
    pub exited: Option<Micros>,
    /// How many originals were sent. This is also the number of the next one.
    pub sent: u64,
    /// The index and the delay of each group of receivers that subscribes to this session.
    subscribers: Vec<(usize, Micros)>,
    /// Multicast leaves from an ephemeral port, not from the one in its header.
    sends_from: SocketAddrV4,
    upstream: LossyLink,
    window: u64,
    /// When the next original is due. Fractions of a microsecond keep high rates exact.
    next_original: f64,
    stops: Micros,
    sm_timer: Timer,
    sm_due: Micros,
    sm_interval: Micros,
    sm_sqn: u32,
    tsni_timer: Timer,
    last_message: Micros,
    advertising_interval: Micros,
    retransmitter: Retransmitter,
    release_timer: Timer,
}

impl Source {
    pub fn start(
        config: Arc<Sources>,
        process: Process,
        subscribers: Vec<(usize, Micros)>,
        log: CaptureLog,
        cx: &mut Context,
    ) -> Self {
        let (now, rng) = (cx.now, &mut cx.rng);
        let identity = identify(&config, process, rng);
        let source = Self {
            process,
            log,
            started: now,
            exited: None,
            sent: 0,
            subscribers,
            sends_from: SocketAddrV4::new(*identity.address.ip(), rng.u16(32768..61000)),
            upstream: LossyLink::new(&config.upstream_loss),
            window: (config.window_bytes / identity.contents.datagram_bytes(0)).max(1),
            // A random start keeps the sources of a group from all sending at the same moment.
            next_original: now as f64 + rng.f64() * SECOND as f64 / config.rate,
            stops: config.send_for.map_or(NEVER, |span| now + micros(span)),
            sm_timer: Timer::default(),
            sm_due: NEVER,
            sm_interval: 0,
            sm_sqn: 0,
            tsni_timer: Timer::default(),
            last_message: 0,
            advertising_interval: 10 * MILLISECOND,
            retransmitter: Retransmitter::new(&config),
            release_timer: Timer::default(),
            identity,
            config,
        };
        if source.config.advertise {
            cx.schedule(now, Event::Advertise);
        }
        source.schedule_original(cx);
        for at in source.config.stray_sm.iter().map(|at| micros(*at)).filter(|&at| at >= now) {
            cx.schedule(at, Event::StraySessionMessage);
        }
        let restart = source.config.restart.as_ref();
        let stays = restart.is_some_and(|it| it.then_stay && it.times == Some(process.restarts));
        if let Some(linger) = source.config.linger.filter(|_| !stays) {
            cx.schedule(source.stops.saturating_add(micros(linger)), Event::Exit);
        }
        source
    }

    pub fn topic_name(&self, topic: usize) -> String {
        format!("{}.{}.{topic}", self.config.name, self.process.nth)
    }

    pub fn is_cut_off(&self, now: Micros) -> bool {
        self.config.cut_off.as_ref().is_some_and(|period| period.contains(now))
    }

    /// When the next session starts, if this one has exited and has a successor.
    pub fn restarts_at(&self) -> Option<Micros> {
        let restart = self.config.restart.as_ref()?;
        let may_restart = restart.times.is_none_or(|times| self.process.restarts < times);
        self.exited.filter(|_| may_restart).map(|exit| exit + micros(restart.after))
    }

    fn trail(&self) -> u64 {
        self.sent.saturating_sub(self.window)
    }

    fn schedule_original(&self, cx: &mut Context) {
        if (self.next_original as Micros) < self.stops {
            cx.schedule(self.next_original as Micros, Event::Original);
        }
    }

    pub fn send_original(&mut self, cx: &mut Context) {
        let now = cx.now;
        if let Some(end) = Period::end_of_current(&self.config.idle, now) {
            self.next_original = end as f64;
            return self.schedule_original(cx);
        }
        // After a pause, the source does not send faster to catch up.
        self.next_original = self.next_original.max(now as f64);
        let bursts = self.config.bursts.as_ref();
        let burst = bursts.filter(|bursts| bursts.during.contains(now));
        let spacing = SECOND as f64 / burst.map_or(self.config.rate, |burst| burst.rate);
        let next_burst = bursts.map_or(NEVER, |bursts| bursts.during.next_start_after(now));
        self.next_original = (self.next_original + spacing).min(next_burst as f64);
        let remaining = ((self.stops as f64 - self.next_original) / spacing).ceil() as u64;

        self.send_next_datagram(remaining, cx);
        self.schedule_original(cx);
        self.restart_sm_timer(cx);
        self.last_message = now;
        if let Some(tsni) = &self.config.tsni {
            cx.set_timer(&mut self.tsni_timer, now + micros(tsni.interval), Event::Tsni);
        }
    }

    fn send_next_datagram(&mut self, remaining: u64, cx: &mut Context) {
        let datagram = self.sent;
        self.sent += 1;
        self.multicast(Content::Original { datagram, remaining }, cx);
    }

    fn restart_sm_timer(&mut self, cx: &mut Context) {
        self.sm_interval = micros(self.config.sm_minimum_interval);
        self.sm_due = cx.now + self.sm_interval;
        cx.set_timer(&mut self.sm_timer, self.sm_due, Event::SessionMessage);
    }

    pub fn send_tsnis_if_due(&mut self, cx: &mut Context) {
        let now = cx.now;
        let Some(tsni) = self.config.tsni.clone().filter(|_| self.tsni_timer.fires(now)) else {
            return;
        };
        let mut due = self.last_message + micros(tsni.interval);
        if due <= now {
            let contents = &self.identity.contents;
            let (packing, sent) = (contents.packing, contents.with_messages_below(self.sent));
            let topics = (0..usize::from(self.config.topics)).step_by(TOPICS_PER_TSNI);
            for first_topic in topics.filter(|&topic| packing.next_topic_sqn(topic, sent) > 0) {
                self.identity.contents.add_tsni(self.sent, first_topic);
                self.send_next_datagram(u64::MAX, cx);
            }
            self.restart_sm_timer(cx);
            due = now + micros(tsni.interval);
        }
        if due <= self.last_message + micros(tsni.active_threshold) {
            cx.set_timer(&mut self.tsni_timer, due, Event::Tsni);
        }
    }

    /// Sends an SM with another session id. No receiver has joined that id, so none is sent the SM.
    pub fn send_stray_sm(&mut self, cx: &mut Context) {
        let payload = identify(&self.config, self.process, &mut cx.rng).session_message(0, 0, 0);
        let frames = self.send(self.identity.group, &payload, cx);
        cx.mirror.copy_datagram(cx.now, frames);
    }

    pub fn send_sm_if_due(&mut self, cx: &mut Context) {
        if !self.sm_timer.fires(cx.now) {
            return;
        }
        if self.sm_due <= cx.now {
            self.multicast(Content::SessionMessage { lead: self.sent - 1 }, cx);
            self.sm_sqn = self.sm_sqn.wrapping_add(1);
            self.sm_interval = micros(self.config.sm_maximum_interval).min(2 * self.sm_interval);
            self.sm_due = cx.now + self.sm_interval;
        }
        cx.set_timer(&mut self.sm_timer, self.sm_due, Event::SessionMessage);
    }

    /// The interval doubles up to 0.5 s. When the session is 5 s old it becomes 1 s, for a minute.
    pub fn advertise(&mut self, cx: &mut Context) {
        self.send_advertisements(|_| true, (0, false), cx);
        let age = cx.now - self.started;
        if age < 5 * SECOND {
            cx.schedule(cx.now + self.advertising_interval, Event::Advertise);
            self.advertising_interval = (2 * self.advertising_interval).min(SECOND / 2);
        } else if age < 65 * SECOND {
            cx.schedule(cx.now + SECOND, Event::Advertise);
        }
    }

    pub fn send_advertisements(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
        (delay, is_final): (Micros, bool),
        cx: &mut Context,
    ) {
        for topic in 0..usize::from(self.config.topics) {
            let name = self.topic_name(topic);
            if is_wanted(&name) {
                let frames = self.send(
                    self.config.resolver,
                    &self.identity.advertisement(topic, &name, is_final),
                    cx,
                );
                cx.mirror.copy_datagram(cx.now + delay, frames);
            }
        }
    }

    pub fn answer_nak(&mut self, receiver: usize, datagrams: &[u64], cx: &mut Context) {
        let trail = self.trail();
        let mut ncfs = Vec::new();
        for &datagram in datagrams.iter().filter(|&&datagram| datagram >= trail) {
            let bytes = self.identity.contents.datagram_bytes(datagram);
            let request = Request { datagram, bytes, receiver };
            match self.retransmitter.respond(request, cx.now) {
                NakResponse::Resend => self.multicast(Content::Retransmission(request), cx),
                NakResponse::Ncf(reason) => ncfs.push((reason, datagram)),
                NakResponse::Nothing => {}
            }
        }
        ncfs.sort_by_key(|&(reason, _)| reason as u8);
        for alike in ncfs.chunk_by(|a, b| a.0 == b.0).flat_map(|all| all.chunks(MAX_LIST_LEN)) {
            let list = alike.iter().map(|&(_, datagram)| datagram).collect();
            self.multicast(Content::Ncf(alike[0].0, list), cx);
        }
        self.schedule_release(cx);
    }

    pub fn release_retransmissions(&mut self, cx: &mut Context) {
        if !self.release_timer.fires(cx.now) {
            return;
        }
        while let Some(request) = self.retransmitter.release(cx.now) {
            if request.datagram >= self.trail() {
                self.multicast(Content::Retransmission(request), cx);
            }
        }
        self.schedule_release(cx);
    }

    fn schedule_release(&mut self, cx: &mut Context) {
        if let Some(at) = self.retransmitter.next_release() {
            cx.set_timer(&mut self.release_timer, at, Event::Release);
        }
    }

    fn multicast(&mut self, content: Content, cx: &mut Context) {
        let (identity, trail) = (&self.identity, self.trail());
        let payload = match &content {
            Content::Original { datagram, .. } => identity.data(*datagram, trail, false),
            Content::Retransmission(request) => identity.data(request.datagram, trail, true),
            Content::SessionMessage { lead } => identity.session_message(self.sm_sqn, *lead, trail),
            Content::Ncf(reason, datagrams) => identity.ncf(*reason, datagrams, trail),
        };
        let frames = self.send(self.identity.group, &payload, cx);
        if frames.is_empty() {
            return;
        }
        let is_original = matches!(content, Content::Original { .. });
        let late = if is_original { cx.mirror.delay_of_original() } else { 0 };
        let packet = Multicast { content, trail, stamp: cx.now, frames: frames.len() };
        if cx.mirror.copy_datagram(cx.now + late, frames) {
            self.log.multicast(&packet, &self.identity.contents);
        }
        for &(group, delay) in &self.subscribers {
            cx.schedule(cx.now + delay, Event::Arrival(group, Box::new(packet.clone())));
        }
    }

    /// Sends a datagram. Gives its frames, or none if it is lost before the mirror.
    fn send(&mut self, to: SocketAddrV4, payload: &[u8], cx: &mut Context) -> Vec<Vec<u8>> {
        let frames = cx.ip.udp(self.config.vlan, self.sends_from, to, payload, self.config.mtu);
        let lost =
            self.is_cut_off(cx.now) || self.upstream.loses(frames.len(), cx.now, &mut cx.rng);
        let is_pruned = to == self.identity.group
            && self.config.pruned.as_ref().is_some_and(|it| it.contains(cx.now));
        if lost || is_pruned { Vec::new() } else { frames }
    }
}

fn identify(config: &Sources, process: Process, rng: &mut Rng) -> Identity {
    Identity {
        address: config.address(process.nth, process.restarts),
        // No leading zero, since it is not known whether UM prints one.
        session_id: rng.u32(0x1000_0000..),
        group: config.group(process.nth),
        first_sqn: config.first_sqn,
        first_topic_index: rng.u32(1..1 << 31),
        contents: DatagramContents::new(Packing::new(config)),
    }
}
