//! Computes which messages a datagram holds, so a source needs no copy of what it may resend.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use super::clock::{Micros, NEVER, micros};
use super::scenario::{Receivers, Sources};

pub const DATA_HEADER: u64 = 20;
const MESSAGE_HEADER: u64 = 12;
pub const FRAGMENT_HEADER: u64 = 16;
/// The control message's own header, and the start of the TSNI header.
pub const TSNI_HEADERS: u64 = 8;
pub const TSNI_RECORD: u64 = 8;

fn host(first: Ipv4Addr, hosts_per_subnet: u8, nth: u32) -> Ipv4Addr {
    let per_subnet = u32::from(hosts_per_subnet);
    let offset = ((nth / per_subnet) << 8).wrapping_add(nth % per_subnet);
    Ipv4Addr::from_bits(first.to_bits().wrapping_add(offset))
}

fn port(first: u16, nth: u64) -> u16 {
    first + (nth % (0x1_0000 - u64::from(first))) as u16
}

impl Sources {
    /// The address at which the group's `nth` source listens for NAKs.
    pub(crate) fn address(&self, nth: u32, restarts: u32) -> SocketAddrV4 {
        let per_host = u32::from(self.per_host);
        let moves =
            self.restart.as_ref().filter(|restart| restart.new_port).map_or(0, |_| restarts);
        let nth_port = u64::from(nth % per_host) + u64::from(moves) * u64::from(per_host);
        SocketAddrV4::new(
            host(self.first_host, self.hosts_per_subnet, nth / per_host),
            port(self.first_port, nth_port),
        )
    }

    pub(crate) fn group(&self, nth: u32) -> SocketAddrV4 {
        let group = self.first_group.to_bits().wrapping_add(nth % u32::from(self.groups));
        SocketAddrV4::new(Ipv4Addr::from_bits(group), self.destination_port)
    }
}

impl Receivers {
    /// When the group's processes run: one period, or two if they restart.
    pub(crate) fn lives(&self) -> Vec<Range<Micros>> {
        let restart = self.restart.as_ref();
        let first = 0..restart.map_or(NEVER, |it| micros(it.at));
        let second = restart.map(|it| first.end + micros(it.after)..NEVER);
        std::iter::once(first).chain(second).collect()
    }

    pub(crate) fn address(&self, nth: u32, restarts: usize) -> SocketAddrV4 {
        let per_host = u32::from(self.per_host);
        SocketAddrV4::new(
            host(self.first_host, self.hosts_per_subnet, nth / per_host),
            port(self.first_port, u64::from(nth % per_host + restarts as u32 * per_host)),
        )
    }
}

/// How messages fill datagrams: small ones are batched, and large ones are fragmented. Datagram
/// numbers here do not count TSNIs.
#[derive(Clone, Copy)]
pub struct Packing {
    pub message_bytes: u64,
    batch: u64,
    pub topics: u64,
    /// Datagrams that one message takes.
    pub fragments: u64,
    fragment_bytes: u64,
}

/// A message, or a fragment of one.
pub struct Piece {
    pub topic: usize,
    pub topic_sqn: u64,
    pub fragment: u64,
    /// Which bytes of the message this part holds.
    pub bytes: Range<u64>,
}

impl Packing {
    pub fn new(sources: &Sources) -> Self {
        let message_bytes = u64::from(sources.message_bytes);
        let room = u64::from(sources.datagram_max_size) - DATA_HEADER - MESSAGE_HEADER;
        let fragment_bytes = if message_bytes <= room { room } else { room - FRAGMENT_HEADER };
        Self {
            message_bytes,
            batch: sources.batch.into(),
            topics: sources.topics.into(),
            fragments: message_bytes.div_ceil(fragment_bytes).max(1),
            fragment_bytes,
        }
    }

    fn messages_in(&self, datagram: u64) -> Range<u64> {
        let first = datagram / self.fragments * self.batch;
        first..first + self.batch
    }

    pub fn pieces(self, datagram: u64) -> impl Iterator<Item = Piece> {
        let fragment = datagram % self.fragments;
        let offset = fragment * self.fragment_bytes;
        self.messages_in(datagram).map(move |message| Piece {
            topic: (message % self.topics) as usize,
            topic_sqn: message / self.topics * self.fragments + fragment,
            fragment,
            bytes: offset..self.message_bytes.min(offset + self.fragment_bytes),
        })
    }

    pub fn piece_header_bytes(&self) -> u64 {
        MESSAGE_HEADER + if self.fragments > 1 { FRAGMENT_HEADER } else { 0 }
    }

    /// The length of the datagram's UDP payload.
    pub fn datagram_bytes(&self, datagram: u64) -> u64 {
        let offset = datagram % self.fragments * self.fragment_bytes;
        let body = self.fragment_bytes.min(self.message_bytes - offset);
        DATA_HEADER + self.batch * (self.piece_header_bytes() + body)
    }

    /// How many of the messages below this number belong to the topic.
    fn messages_before(&self, topic: usize, message: u64) -> u64 {
        (message + self.topics - 1 - topic as u64) / self.topics
    }

    /// Counts a topic's messages from `datagram` to the last of the `sent` datagrams.
    pub fn messages_from(&self, topic: usize, datagram: u64, sent: u64) -> u64 {
        self.messages_before(topic, self.messages_in(sent - 1).end)
            - self.messages_before(topic, self.messages_in(datagram).start)
    }

    /// The topic's next sequence number, in a session that has sent `sent` datagrams.
    pub fn next_topic_sqn(&self, topic: usize, sent: u64) -> u64 {
        let message = self.messages_in(sent).start;
        let is_begun = message % self.topics == topic as u64;
        self.messages_before(topic, message) * self.fragments
            + if is_begun { sent % self.fragments } else { 0 }
    }
}
