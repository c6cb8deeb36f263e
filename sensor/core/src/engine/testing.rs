//! A scripted wire for tests, which own the clock. Times are in milliseconds.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use sensor_ebpf::{Kind, Record, SessionKey};

use super::Engine;
use crate::config::CoreConfig;
use crate::observation::{Observation, Sink};
use crate::profile::Profile;
use crate::report::Report;
use crate::time::Time;

pub const SOURCE: SessionKey = SessionKey::new(0x0a00_0001, 14390, 0xabcd);
pub const RECEIVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 1, 1), 40000);
const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 1, 1, 1), 14400);

/// From the text of a config file.
pub fn config(text: &str) -> CoreConfig {
    let config: CoreConfig = toml::from_str(text).unwrap();
    CoreConfig { profiles: Arc::new(Profile::of_timers(config.timers.clone())), ..config }
}

pub fn at(millis: f64) -> Time {
    Time(1_700_000_000_000_000_000 + (millis * 1e6) as u64)
}

pub struct Wire {
    pub engine: Engine,
    pub session: SessionKey,
    pub receiver: SocketAddrV4,
    pub trail: u32,
    pub vlan: u16,
    pub icmp_code: u8,
    pub frames: u64,
    now: f64,
}

impl Wire {
    pub fn new(config: &CoreConfig) -> Self {
        Self {
            engine: Engine::new(config),
            session: SOURCE,
            receiver: RECEIVER,
            trail: 0,
            vlan: 0,
            icmp_code: sensor_ebpf::PORT_UNREACHABLE,
            frames: 0,
            now: 0.0,
        }
    }

    /// Lets time pass on a mirror that carries other traffic.
    pub fn until(&mut self, millis: f64) -> &mut Self {
        while self.now + 100.0 < millis {
            self.now += 100.0;
            self.engine.other_frames(at(self.now), 1);
        }
        self.skip_to(millis)
    }

    /// Lets time pass with no frame at all.
    pub fn skip_to(&mut self, millis: f64) -> &mut Self {
        self.now = millis;
        self.engine.advance(at(millis));
        self
    }

    pub fn send(&mut self, kind: Kind, sqn: u32, body: &[u8]) -> &mut Self {
        self.frames += 1;
        let peer =
            if matches!(kind, Kind::Nak | Kind::Unreachable) { self.receiver } else { GROUP };
        let mut record = Record::default();
        record.set_kind(kind);
        record.session = self.session;
        (record.peer_address, record.peer_port) = (peer.ip().to_bits(), peer.port());
        (record.sqn, record.trail, record.reason) = (sqn, self.trail, 1);
        if kind == Kind::Unreachable {
            record.reason = self.icmp_code;
        }
        record.vlan = self.vlan;
        record.ip_id = self.frames as u16;
        if matches!(kind, Kind::Nak | Kind::Ncf) {
            record.entries = body.len() as u16 / 4;
        }
        self.engine.observe(&Observation {
            at: at(self.now),
            frame: self.frames,
            record: &record,
            body,
            body_len: body.len(),
        });
        self
    }

    /// A message of topic 7, whose own sequence number is the datagram's.
    fn data(&mut self, kind: Kind, sqn: u32) -> &mut Self {
        self.send(kind, sqn, [12, 7, sqn].map(u32::to_be_bytes).as_flattened())
    }

    /// Sends one original for each sequence number, and advances the clock 1 ms after each.
    pub fn originals(&mut self, sqns: impl IntoIterator<Item = u32>) -> &mut Self {
        for sqn in sqns {
            let next = self.now + 1.0;
            self.data(Kind::Original, sqn).skip_to(next);
        }
        self
    }

    pub fn resend(&mut self, sqn: u32) -> &mut Self {
        self.data(Kind::Retransmission, sqn)
    }

    pub fn sm(&mut self, lead: u32) -> &mut Self {
        self.send(Kind::SessionMessage, lead, &[])
    }

    fn list(&mut self, kind: Kind, sqns: impl IntoIterator<Item = u32>) -> &mut Self {
        self.send(kind, 0, &sqns.into_iter().flat_map(u32::to_be_bytes).collect::<Vec<_>>())
    }

    pub fn nak(&mut self, sqns: impl IntoIterator<Item = u32>) -> &mut Self {
        self.list(Kind::Nak, sqns)
    }

    pub fn ncf(&mut self, sqns: impl IntoIterator<Item = u32>) -> &mut Self {
        self.list(Kind::Ncf, sqns)
    }

    pub fn icmp(&mut self) -> &mut Self {
        self.send(Kind::Unreachable, self.session.address, &[])
    }

    pub fn report(&mut self) -> Report {
        self.engine.snapshot()
    }
}
