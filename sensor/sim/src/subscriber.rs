//! What subscribing hosts and IGMP queriers send: topic queries, joins, reports and general queries.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use super::clock::{Interval, MILLISECOND, Micros, NEVER, SECOND, micros, secs};
use super::event::{Context, Event};
use super::packet::RESOLVER;
use super::scenario::Period;

const ALL_HOSTS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
const ALL_ROUTERS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 2);
const IGMP_ROUTERS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 22);

/// Hosts with one context each. They lose nothing: `receivers` are for that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Subscribers {
    pub count: u32,
    pub first_host: Ipv4Addr,
    pub vlan: Option<u16>,
    pub version: [u8; 2],
    pub resolver: SocketAddrV4,
    pub topics: Vec<String>,
    /// Each is sent as a pattern that matches the topics which begin with it.
    pub prefixes: Vec<String>,
    pub start: Interval,
    /// Queries end this long after the start.
    pub query_for: Interval,
    /// The gap between queries after the first 5 s.
    pub query_interval: Interval,
    pub groups: Vec<Ipv4Addr>,
    pub join_after: Interval,
    /// 2 or 3.
    pub igmp_version: u8,
    /// The hosts do not answer IGMP queries then.
    pub ignore_queries: Option<Period>,
    /// The process ends, and leaves its groups.
    pub exit: Option<Interval>,
    /// The hosts go off without a word.
    pub power_off: Option<Interval>,
}

impl Default for Subscribers {
    fn default() -> Self {
        Self {
            count: 1,
            first_host: Ipv4Addr::new(10, 2, 1, 10),
            vlan: None,
            version: [6, 17],
            resolver: RESOLVER,
            topics: Vec::new(),
            prefixes: Vec::new(),
            start: secs(0),
            query_for: secs(65),
            query_interval: secs(1),
            groups: Vec::new(),
            join_after: secs(0),
            igmp_version: 3,
            ignore_queries: None,
            exit: None,
            power_off: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Querier {
    pub address: Ipv4Addr,
    pub vlan: Option<u16>,
    /// Whole seconds, up to 127.
    pub interval: Interval,
    pub during: Period,
    /// False if the mirror carries only the answers.
    pub mirrored: bool,
}

impl Default for Querier {
    fn default() -> Self {
        let address = Ipv4Addr::new(10, 2, 1, 1);
        Self { address, vlan: None, interval: secs(125), during: Period::default(), mirrored: true }
    }
}

#[derive(Clone, Copy)]
pub enum Step {
    Query,
    Join,
    Answer,
    Leave,
}

impl Subscribers {
    fn ends(&self) -> Micros {
        self.exit.into_iter().chain(self.power_off).map(micros).min().unwrap_or(NEVER)
    }

    pub(crate) fn begin(&self, nth: usize, cx: &mut Context) {
        let (joins, leaves) =
            (micros(self.start) + micros(self.join_after), self.exit.map_or(NEVER, micros));
        cx.schedule(micros(self.start), Event::Subscriber(nth, Step::Query));
        // A host sends each change twice.
        for delay in [0, 300 * MILLISECOND] {
            cx.schedule(joins + delay, Event::Subscriber(nth, Step::Join));
            cx.schedule(leaves.saturating_add(delay), Event::Subscriber(nth, Step::Leave));
        }
    }

    pub(crate) fn wants(&self, topic: &str) -> bool {
        self.topics.iter().any(|it| it == topic)
            || self.prefixes.iter().any(|it| topic.starts_with(it))
    }

    /// Returns whether the hosts have sent topic queries.
    pub(crate) fn step(&self, nth: usize, step: Step, cx: &mut Context) -> bool {
        let (now, hosts) =
            (cx.now, (0..self.count).map(|it| Ipv4Addr::from_bits(self.first_host.to_bits() + it)));
        let is_deaf = self.ignore_queries.as_ref().is_some_and(|it| it.contains(now))
            || now < micros(self.start) + micros(self.join_after);
        match step {
            Step::Leave if self.power_off.is_some_and(|it| micros(it) <= now) => {}
            Step::Query | Step::Join | Step::Answer if now >= self.ends() => {}
            Step::Answer if is_deaf => {}
            Step::Query => {
                hosts.for_each(|host| self.query(host, nth, cx));
                let age = now - micros(self.start);
                let gap = if age < 5 * SECOND {
                    (age + 20 * MILLISECOND).min(200 * MILLISECOND)
                } else {
                    micros(self.query_interval)
                };
                if age + gap < micros(self.query_for) {
                    cx.schedule(now + gap, Event::Subscriber(nth, Step::Query));
                }
                return true;
            }
            // Before version 3, the first answer silences the other members.
            Step::Answer if self.igmp_version == 2 => {
                hosts.take(1).for_each(|host| self.report(host, step, cx))
            }
            _ => hosts.for_each(|host| self.report(host, step, cx)),
        }
        false
    }

    fn query(&self, host: Ipv4Addr, nth: usize, cx: &mut Context) {
        const NAMES: u8 = 0x18;
        const PATTERNS: u8 = 0x19;
        const PCRE: char = '\u{1}';
        let patterns = self
            .prefixes
            .iter()
            .map(|it| (PATTERNS, format!("{PCRE}^{}.*", it.replace('.', "\\."))));
        for (kind, text) in self.topics.iter().map(|it| (NAMES, it.clone())).chain(patterns) {
            let id = (nth as u64 + 1) << 32 | u64::from(host.to_bits());
            let payload = [
                &[kind, 1, 0, 0][..],
                text.as_bytes(),
                &[0, 0x81, 12, 0x80, 0],
                &id.to_be_bytes(),
                &[0x82, 4, 0x80, 0],
                &[0x83, 8, 0x80, 1, self.version[0], self.version[1], 0, 0],
                &[0x80, 4, 0, 28],
            ];
            let from = SocketAddrV4::new(host, 35000 + nth as u16 % 20000);
            let frames = cx.ip.udp(self.vlan, from, self.resolver, &payload.concat(), 1500);
            cx.mirror.copy_datagram(cx.now, frames);
        }
    }

    fn report(&self, host: Ipv4Addr, step: Step, cx: &mut Context) {
        for &group in &self.groups {
            let record = |kind| (IGMP_ROUTERS, vec![0x22, 0, 0, 0, 0, 0, 0, 1, kind, 0, 0, 0]);
            let (to, mut message) = match (self.igmp_version, step) {
                (2, Step::Leave) => (ALL_ROUTERS, vec![0x17, 0, 0, 0]),
                (2, _) => (group, vec![0x16, 0, 0, 0]),
                (_, Step::Leave) => record(3),
                (_, Step::Answer) => record(2),
                _ => record(4),
            };
            message.extend(group.octets());
            cx.mirror.copy(cx.now, cx.ip.igmp(self.vlan, host, to, message));
        }
    }
}

impl Querier {
    pub(crate) fn query(&self, nth: usize, subscribers: &[Subscribers], cx: &mut Context) {
        cx.schedule(cx.now + micros(self.interval), Event::GeneralQuery(nth));
        if !self.during.contains(cx.now) {
            return;
        }
        let interval = self.interval.0.as_secs() as u8;
        let response = (u32::from(interval) * 5).min(100);
        if self.mirrored {
            let message = vec![0x11, response as u8, 0, 0, 0, 0, 0, 0, 2, interval, 0, 0];
            cx.mirror.copy(cx.now, cx.ip.igmp(self.vlan, self.address, ALL_HOSTS, message));
        }
        for (nth, _) in subscribers.iter().enumerate().filter(|it| it.1.vlan == self.vlan) {
            let delay = cx.rng.u64(1..u64::from(response) * 100 * MILLISECOND);
            cx.schedule(cx.now + delay, Event::Subscriber(nth, Step::Answer));
        }
    }
}
