//! Computes which messages a datagram holds, so a source needs no copy of what it may resend.

use std::ops::Range;

use super::scenario::Sources;

pub const DATA_HEADER: u64 = 20;
const MESSAGE_HEADER: u64 = 12;
pub const FRAGMENT_HEADER: u64 = 16;
/// The control message's own header, and the start of the TSNI header.
pub const TSNI_HEADERS: u64 = 8;
pub const TSNI_RECORD: u64 = 8;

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
pub struct MessagePart {
    pub topic: usize,
    pub topic_sqn: u64,
    pub fragment: u64,
    /// Which bytes of the message this part holds.
    pub bytes: Range<u64>,
}

impl Packing {
    pub fn new(sources: &Sources) -> Self {
        let message_bytes = u64::from(sources.message_bytes);
        let max_body = u64::from(sources.datagram_max_size) - DATA_HEADER - MESSAGE_HEADER;
        let fragment_bytes =
            if message_bytes <= max_body { max_body } else { max_body - FRAGMENT_HEADER };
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

    pub fn parts(self, datagram: u64) -> impl Iterator<Item = MessagePart> {
        let fragment = datagram % self.fragments;
        let offset = fragment * self.fragment_bytes;
        self.messages_in(datagram).map(move |message| MessagePart {
            topic: (message % self.topics) as usize,
            topic_sqn: message / self.topics * self.fragments + fragment,
            fragment,
            bytes: offset..self.message_bytes.min(offset + self.fragment_bytes),
        })
    }

    pub fn part_header_bytes(&self) -> u64 {
        MESSAGE_HEADER + if self.fragments > 1 { FRAGMENT_HEADER } else { 0 }
    }

    /// The length of the datagram's UDP payload.
    pub fn datagram_bytes(&self, datagram: u64) -> u64 {
        let offset = datagram % self.fragments * self.fragment_bytes;
        let body = self.fragment_bytes.min(self.message_bytes - offset);
        DATA_HEADER + self.batch * (self.part_header_bytes() + body)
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
