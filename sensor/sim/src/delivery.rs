//! Counts what a receiver's application gets of one session, with UM's burst loss limit applied.

use std::ops::Range;

use super::datagram_contents::DatagramContents;

#[derive(Clone, Default)]
struct TopicState {
    /// The topic's highest sequence number so far, plus one.
    next: Option<u64>,
    /// Missing messages below this number were reported as burst loss. Their repairs are discarded.
    given_up_below: u64,
}

#[derive(Default)]
pub struct Delivery {
    topics: Vec<TopicState>,
    /// The datagrams that were sent to the receiver since it first joined.
    due: Option<Range<u64>>,
    /// Datagrams with messages that arrived, each counted once.
    arrived: u64,
    /// Datagrams that arrived after their messages were reported as burst loss.
    pub discarded: u64,
}

impl Delivery {
    /// Topics start afresh when a receiver joins again after its activity timeout.
    pub fn join(&mut self, first: u64) {
        self.topics.clear();
        self.due.get_or_insert(first..first);
    }

    /// Notes that all datagrams below `next` have been sent to the receiver.
    pub fn expect(&mut self, next: u64) {
        if let Some(due) = &mut self.due {
            due.end = due.end.max(next);
        }
    }

    /// Takes a datagram that is new to the receiver. True if a message in it is discarded.
    pub fn take(&mut self, datagram: u64, contents: &DatagramContents, burst_limit: u64) -> bool {
        for (topic, last) in contents.tsni_records(datagram) {
            self.topic(topic).learn(last + 1, last + 1, burst_limit);
        }
        let mut is_discarded = false;
        for part in contents.parts(datagram) {
            let topic = self.topic(part.topic);
            is_discarded |= part.topic_sqn < topic.given_up_below;
            topic.learn(part.topic_sqn, part.topic_sqn + 1, burst_limit);
        }
        self.arrived += u64::from(contents.holds_message(datagram));
        self.discarded += u64::from(is_discarded);
        is_discarded
    }

    fn topic(&mut self, topic: usize) -> &mut TopicState {
        self.topics.resize(self.topics.len().max(topic + 1), TopicState::default());
        &mut self.topics[topic]
    }

    /// Datagrams with messages that were sent to the receiver and have not arrived.
    pub fn missing(&self, contents: &DatagramContents) -> u64 {
        let below = |datagram| contents.with_messages_below(datagram);
        self.due.as_ref().map_or(0, |due| below(due.end) - below(due.start) - self.arrived)
    }
}

impl TopicState {
    /// A packet shows that all numbers below `known` exist, and that the next one will be `next`.
    fn learn(&mut self, known: u64, next: u64, burst_limit: u64) {
        if self.next.is_some_and(|expected| known.saturating_sub(expected) > burst_limit) {
            self.given_up_below = known;
        }
        self.next = self.next.max(Some(next));
    }
}
