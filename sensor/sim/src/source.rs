//! One transport session at its source.

use std::net::SocketAddrV4;
use std::sync::Arc;

use fastrand::Rng;

use super::books::Tally;
use super::clock::{Alarm, MILLISECOND, Micros, NEVER, SECOND, micros};
use super::event::{Content, Event, Life, Multicast, Surroundings};
use super::layout::Packing;
use super::loss::LossyLink;
use super::numbering::{Numbering, TOPICS_PER_TSNI};
use super::packet::{Identity, LONGEST_LIST, RESOLVER};
use super::repair::{Repairs, Request, Verdict};
use super::scenario::{Period, Sources};

pub struct Source {
    pub config: Arc<Sources>,
    pub life: Life,
    pub identity: Identity,
    pub tally: Tally,
    pub started: Micros,
    pub exited: Option<Micros>,
    /// How many originals were sent. This is also the number of the next one.
    pub sent: u64,
    /// The index and the delay of each group of receivers that subscribes to this session.
    audience: Vec<(usize, Micros)>,
    /// Multicast leaves from an ephemeral port, not from the one in its header.
    sends_from: SocketAddrV4,
    upstream: LossyLink,
    window: u64,
    /// When the next original is due. Fractions of a microsecond keep high rates exact.
    next_original: f64,
    stops: Micros,
    sm_alarm: Alarm,
    sm_due: Micros,
    sm_interval: Micros,
    sm_sqn: u32,
    tsni_alarm: Alarm,
    last_message: Micros,
    advertising_interval: Micros,
    repairs: Repairs,
    release_alarm: Alarm,
}

impl Source {
    pub fn start(
        config: Arc<Sources>,
        life: Life,
        audience: Vec<(usize, Micros)>,
        tally: Tally,
        around: &mut Surroundings,
    ) -> Self {
        let (now, rng) = (around.now, &mut around.rng);
        let identity = identify(&config, life, rng);
        let source = Self {
            life,
            tally,
            started: now,
            exited: None,
            sent: 0,
            audience,
            sends_from: SocketAddrV4::new(*identity.address.ip(), rng.u16(32768..61000)),
            upstream: LossyLink::new(&config.upstream_loss),
            window: (config.window_bytes / identity.numbering.datagram_bytes(0)).max(1),
            // A random start keeps the sources of a group from all sending at the same moment.
            next_original: now as f64 + rng.f64() * SECOND as f64 / config.rate,
            stops: config.send_for.map_or(NEVER, |span| now + micros(span)),
            sm_alarm: Alarm::default(),
            sm_due: NEVER,
            sm_interval: 0,
            sm_sqn: 0,
            tsni_alarm: Alarm::default(),
            last_message: 0,
            advertising_interval: 10 * MILLISECOND,
            repairs: Repairs::new(&config),
            release_alarm: Alarm::default(),
            identity,
            config,
        };
        if source.config.advertise {
            around.schedule(now, Event::Advertise);
        }
        source.schedule_original(around);
        for at in source.config.stray_sm.iter().map(|at| micros(*at)).filter(|&at| at >= now) {
            around.schedule(at, Event::StraySessionMessage);
        }
        let restart = source.config.restart.as_ref();
        let stays = restart.is_some_and(|it| it.then_stay && it.times == Some(life.restarts));
        if let Some(linger) = source.config.linger.filter(|_| !stays) {
            around.schedule(source.stops.saturating_add(micros(linger)), Event::Exit);
        }
        source
    }

    pub fn topic_name(&self, topic: usize) -> String {
        format!("{}.{}.{topic}", self.config.name, self.life.nth)
    }

    pub fn is_cut_off(&self, now: Micros) -> bool {
        self.config.cut_off.as_ref().is_some_and(|period| period.contains(now))
    }

    /// When the next session starts, if this one has exited and has a successor.
    pub fn restarts_at(&self) -> Option<Micros> {
        let restart = self.config.restart.as_ref()?;
        let has_lives_left = restart.times.is_none_or(|times| self.life.restarts < times);
        self.exited.filter(|_| has_lives_left).map(|exit| exit + micros(restart.after))
    }

    fn trail(&self) -> u64 {
        self.sent.saturating_sub(self.window)
    }

    fn schedule_original(&self, around: &mut Surroundings) {
        if (self.next_original as Micros) < self.stops {
            around.schedule(self.next_original as Micros, Event::Original);
        }
    }

    pub fn send_original(&mut self, around: &mut Surroundings) {
        let now = around.now;
        if let Some(end) = Period::end_of_current(&self.config.idle, now) {
            self.next_original = end as f64;
            return self.schedule_original(around);
        }
        // After a pause, the source does not send faster to catch up.
        self.next_original = self.next_original.max(now as f64);
        let bursts = self.config.bursts.as_ref();
        let burst = bursts.filter(|bursts| bursts.during.contains(now));
        let spacing = SECOND as f64 / burst.map_or(self.config.rate, |burst| burst.rate);
        let next_burst = bursts.map_or(NEVER, |bursts| bursts.during.next_start_after(now));
        self.next_original = (self.next_original + spacing).min(next_burst as f64);
        let still_to_come = ((self.stops as f64 - self.next_original) / spacing).ceil() as u64;

        self.send_next_datagram(still_to_come, around);
        self.schedule_original(around);
        self.restart_sm_timer(around);
        self.last_message = now;
        if let Some(tsni) = &self.config.tsni {
            around.set_alarm(&mut self.tsni_alarm, now + micros(tsni.interval), Event::Tsni);
        }
    }

    fn send_next_datagram(&mut self, still_to_come: u64, around: &mut Surroundings) {
        let datagram = self.sent;
        self.sent += 1;
        self.multicast(Content::Original { datagram, still_to_come }, around);
    }

    fn restart_sm_timer(&mut self, around: &mut Surroundings) {
        self.sm_interval = micros(self.config.sm_minimum_interval);
        self.sm_due = around.now + self.sm_interval;
        around.set_alarm(&mut self.sm_alarm, self.sm_due, Event::SessionMessage);
    }

    pub fn send_tsnis_if_due(&mut self, around: &mut Surroundings) {
        let now = around.now;
        let Some(tsni) = self.config.tsni.clone().filter(|_| self.tsni_alarm.rings(now)) else {
            return;
        };
        let mut due = self.last_message + micros(tsni.interval);
        if due <= now {
            let numbering = &self.identity.numbering;
            let (packing, sent) = (numbering.packing, numbering.with_messages_below(self.sent));
            let topics = (0..usize::from(self.config.topics)).step_by(TOPICS_PER_TSNI);
            for first_topic in topics.filter(|&topic| packing.next_topic_sqn(topic, sent) > 0) {
                self.identity.numbering.add_tsni(self.sent, first_topic);
                self.send_next_datagram(u64::MAX, around);
            }
            self.restart_sm_timer(around);
            due = now + micros(tsni.interval);
        }
        if due <= self.last_message + micros(tsni.active_threshold) {
            around.set_alarm(&mut self.tsni_alarm, due, Event::Tsni);
        }
    }

    /// Sends an SM with another session id. No receiver has joined that id, so only the mirror gets
    /// it.
    pub fn send_stray_sm(&mut self, around: &mut Surroundings) {
        let payload = identify(&self.config, self.life, &mut around.rng).session_message(0, 0, 0);
        let frames = self.frames_to_mirror(self.identity.group, &payload, around);
        around.mirror.copy_datagram(around.now, frames.unwrap_or_default());
    }

    pub fn send_sm_if_due(&mut self, around: &mut Surroundings) {
        if !self.sm_alarm.rings(around.now) {
            return;
        }
        if self.sm_due <= around.now {
            self.multicast(Content::SessionMessage { lead: self.sent - 1 }, around);
            self.sm_sqn = self.sm_sqn.wrapping_add(1);
            self.sm_interval = micros(self.config.sm_maximum_interval).min(2 * self.sm_interval);
            self.sm_due = around.now + self.sm_interval;
        }
        around.set_alarm(&mut self.sm_alarm, self.sm_due, Event::SessionMessage);
    }

    /// The interval doubles up to 0.5 s. From an age of 5 s it is 1 s, and at 65 s advertising
    /// ends.
    pub fn advertise(&mut self, around: &mut Surroundings) {
        for topic in 0..usize::from(self.config.topics) {
            let payload = self.identity.advertisement(topic, &self.topic_name(topic));
            let frames = self.frames_to_mirror(RESOLVER, &payload, around);
            around.mirror.copy_datagram(around.now, frames.unwrap_or_default());
        }
        let age = around.now - self.started;
        if age < 5 * SECOND {
            around.schedule(around.now + self.advertising_interval, Event::Advertise);
            self.advertising_interval = (2 * self.advertising_interval).min(SECOND / 2);
        } else if age < 65 * SECOND {
            around.schedule(around.now + SECOND, Event::Advertise);
        }
    }

    pub fn answer_nak(&mut self, receiver: usize, datagrams: &[u64], around: &mut Surroundings) {
        let trail = self.trail();
        let mut refusals = Vec::new();
        for &datagram in datagrams.iter().filter(|&&datagram| datagram >= trail) {
            let bytes = self.identity.numbering.datagram_bytes(datagram);
            let request = Request { datagram, bytes, receiver };
            match self.repairs.judge(request, around.now) {
                Verdict::Resend => self.multicast(Content::Retransmission(request), around),
                Verdict::Refuse(refusal) => refusals.push((refusal, datagram)),
                Verdict::Silence => {}
            }
        }
        refusals.sort_by_key(|&(refusal, _)| refusal as u8);
        for alike in refusals.chunk_by(|a, b| a.0 == b.0).flat_map(|all| all.chunks(LONGEST_LIST)) {
            let list = alike.iter().map(|&(_, datagram)| datagram).collect();
            self.multicast(Content::Ncf(alike[0].0, list), around);
        }
        self.schedule_release(around);
    }

    pub fn release_retransmissions(&mut self, around: &mut Surroundings) {
        if !self.release_alarm.rings(around.now) {
            return;
        }
        while let Some(request) = self.repairs.release(around.now) {
            if request.datagram >= self.trail() {
                self.multicast(Content::Retransmission(request), around);
            }
        }
        self.schedule_release(around);
    }

    fn schedule_release(&mut self, around: &mut Surroundings) {
        if let Some(at) = self.repairs.next_release() {
            around.set_alarm(&mut self.release_alarm, at, Event::Release);
        }
    }

    fn multicast(&mut self, content: Content, around: &mut Surroundings) {
        let (identity, trail) = (&self.identity, self.trail());
        let payload = match &content {
            Content::Original { datagram, .. } => identity.data(*datagram, trail, false),
            Content::Retransmission(request) => identity.data(request.datagram, trail, true),
            Content::SessionMessage { lead } => identity.session_message(self.sm_sqn, *lead, trail),
            Content::Ncf(refusal, datagrams) => identity.ncf(*refusal, datagrams, trail),
        };
        let Some(frames) = self.frames_to_mirror(self.identity.group, &payload, around) else {
            return;
        };
        let is_original = matches!(content, Content::Original { .. });
        let late = if is_original { around.mirror.delay_of_original() } else { 0 };
        let packet = Multicast { content, trail, stamp: around.now, frames: frames.len() };
        if around.mirror.copy_datagram(around.now + late, frames) {
            self.tally.multicast(&packet, &self.identity.numbering);
        }
        for &(group, delay) in &self.audience {
            around.schedule(around.now + delay, Event::Arrival(group, Box::new(packet.clone())));
        }
    }

    /// Sends a datagram, and gives its frames if they get as far as the mirror.
    fn frames_to_mirror(
        &mut self,
        to: SocketAddrV4,
        payload: &[u8],
        around: &mut Surroundings,
    ) -> Option<Vec<Vec<u8>>> {
        let frames =
            around.hosts.udp(self.config.vlan, self.sends_from, to, payload, self.config.mtu);
        let lost = self.is_cut_off(around.now)
            || self.upstream.loses(frames.len(), around.now, &mut around.rng);
        (!lost).then_some(frames)
    }
}

fn identify(config: &Sources, life: Life, rng: &mut Rng) -> Identity {
    Identity {
        address: config.address(life.nth, life.restarts),
        // No leading zero, since it is not known whether UM prints one.
        session_id: rng.u32(0x1000_0000..),
        group: config.group(life.nth),
        first_sqn: config.first_sqn,
        first_topic_index: rng.u32(1..1 << 31),
        numbering: Numbering::new(Packing::new(config)),
    }
}
