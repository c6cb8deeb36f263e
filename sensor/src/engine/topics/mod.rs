//! A session's topics: their names, their messages, and which datagram carried which.

pub mod advertisements;
mod directory;
mod messages;

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

pub use directory::Directory;

use super::Shared;
use super::cargo::{Cargo, Piece};
use crate::capture::Observation;
use crate::report::{self, EventKind, SourceName, Stranded, TopicName};
use crate::time::Time;
use messages::{Extent, Message};

/// Up to here, a search is quicker than a hash.
const FEW_TOPICS: usize = 8;

#[derive(Default)]
struct Topic {
    index: u32,
    /// Later fragments use up topic sequence numbers too. Less these, those number the messages.
    later_fragments: u32,
    /// The number of its newest message.
    newest: u32,
    /// The batch that it was last seen in.
    batch: u32,
    messages: u64,
    bytes: u64,
}

impl Topic {
    /// Gives the message's number.
    #[inline(always)]
    fn count(&mut self, message: Message) -> u32 {
        self.later_fragments = self.later_fragments.wrapping_add(u32::from(!message.begins));
        let number = message.topic_sqn.wrapping_sub(self.later_fragments);
        if self.bytes == 0 || number.wrapping_sub(self.newest) as i32 > 0 {
            self.newest = number;
        }
        self.messages += u64::from(message.begins);
        self.bytes += u64::from(message.len);
        number
    }
}

#[derive(Default)]
pub struct Topics {
    /// A topic's place here is its slot. A lone one lies among the session's other busy fields.
    topics: SmallVec<[Topic; 1]>,
    rest: Box<Rest>,
}

/// What a datagram with one message does not touch, in a session with few topics.
#[derive(Default)]
struct Rest {
    /// By slot.
    names: Vec<Option<Arc<str>>>,
    batches: u32,
    /// Whether some datagram was not read to its end.
    partial: bool,
    /// Kept only for more than a few.
    slots: HashMap<u32, u32>,
}

impl Topics {
    pub fn len(&self) -> usize {
        self.topics.len()
    }

    /// Counts an original's messages.
    #[inline(always)]
    pub fn unload(
        &mut self,
        datagram: &Observation<'_>,
        source: &SourceName,
        shared: &mut Shared,
    ) -> Cargo {
        if let Some(message) = messages::single(datagram.body, datagram.body_len)
            && let Some((slot, topic)) = self.find(message.topic_index)
        {
            return Cargo::one(Piece { slot, number: topic.count(message) });
        }
        self.unload_any(datagram, source, shared)
    }

    #[inline(never)]
    fn unload_any(
        &mut self,
        datagram: &Observation<'_>,
        source: &SourceName,
        shared: &mut Shared,
    ) -> Cargo {
        self.rest.batches = self.rest.batches.wrapping_add(1).max(1);
        let mut cargo = Cargo::default();
        let extent = messages::walk(datagram.body, datagram.body_len, |message| {
            let index = message.topic_index;
            let Some(slot) =
                self.slot(index).or_else(|| self.add(datagram.at, index, None, source, shared))
            else {
                return;
            };
            let topic = &mut self.topics[slot as usize];
            let number = topic.count(message);
            // What a loss strands begins with a topic's first message in the datagram.
            if std::mem::replace(&mut topic.batch, self.rest.batches) != self.rest.batches {
                cargo = shared.hold.load(cargo, Piece { slot, number });
            }
        });
        self.rest.partial |= extent == Extent::Partial;
        shared.sight.malformed += u64::from(extent == Extent::Malformed);
        cargo
    }

    #[inline(always)]
    fn find(&mut self, index: u32) -> Option<(u32, &mut Topic)> {
        if self.topics.len() > FEW_TOPICS {
            return self
                .rest
                .slots
                .get(&index)
                .map(|&slot| (slot, &mut self.topics[slot as usize]));
        }
        (0..).zip(&mut self.topics).find(|(_, topic)| topic.index == index)
    }

    fn slot(&mut self, index: u32) -> Option<u32> {
        self.find(index).map(|(slot, _)| slot)
    }

    fn add(
        &mut self,
        at: Time,
        index: u32,
        name: Option<Arc<str>>,
        source: &SourceName,
        shared: &mut Shared,
    ) -> Option<u32> {
        if !shared.room.topics.take() {
            shared.room.topics.turn_away(1);
            return None;
        }
        self.topics.push(Topic { index, ..Topic::default() });
        self.rest.names.push(name);
        if self.topics.len() > FEW_TOPICS {
            let slots = &mut self.rest.slots;
            let unhashed = self.topics.iter().zip(0..).skip(slots.len());
            slots.extend(unhashed.map(|(topic, slot)| (topic.index, slot)));
        }
        let slot = self.topics.len() as u32 - 1;
        self.announce(at, slot, source, shared);
        Some(slot)
    }

    /// Whether that is news.
    pub fn name(
        &mut self,
        at: Time,
        index: u32,
        name: &str,
        source: &SourceName,
        shared: &mut Shared,
    ) -> bool {
        let Some(slot) = self.slot(index) else {
            return self.add(at, index, Some(name.into()), source, shared).is_some();
        };
        let known = &mut self.rest.names[slot as usize];
        let is_news = known.is_none();
        if is_news {
            *known = Some(name.into());
            self.announce(at, slot, source, shared);
        }
        is_news
    }

    fn announce(&self, at: Time, slot: u32, source: &SourceName, shared: &mut Shared) {
        let id = self.id(slot);
        let message = || format!("Topic {id} is on {}", source.endpoint);
        if let Some(event) = shared.record(at, EventKind::NewTopic, source, message) {
            event.topic = Some(id);
        }
    }

    pub fn id(&self, slot: u32) -> TopicName {
        let slot = slot as usize;
        TopicName { name: self.rest.names[slot].clone(), index: self.topics[slot].index }
    }

    pub fn names_in(&self, pieces: &[Piece]) -> Vec<String> {
        pieces.iter().take(FEW_TOPICS).map(|piece| self.id(piece.slot).to_string()).collect()
    }

    /// A topic's messages from `first`, which is in datagram `sqn`, to its newest.
    pub fn stranded(&self, first: Piece, sqn: u64) -> Stranded {
        let topic = &self.topics[first.slot as usize];
        Stranded {
            topic: self.id(first.slot).to_string(),
            messages: u64::from(topic.newest.wrapping_sub(first.number)) + 1,
            sqn: sqn as u32,
            lower_bound: self.rest.partial,
        }
    }

    /// The busiest first.
    pub fn report(&self, most: usize) -> Vec<report::Topic> {
        let all_messages: u64 = self.topics.iter().map(|topic| topic.messages).sum();
        let rank = |(_, topic): &(u32, &Topic)| (Reverse(topic.messages), topic.index);
        let mut listed: SmallVec<[_; FEW_TOPICS]> = (0..).zip(&self.topics).collect();
        if listed.len() > most {
            listed.select_nth_unstable_by_key(most, rank);
            listed.truncate(most);
        }
        listed.sort_unstable_by_key(rank);
        let report = |(slot, topic): (u32, &Topic)| report::Topic {
            id: self.id(slot),
            messages: topic.messages,
            bytes: topic.bytes,
            share: topic.messages as f64 / all_messages.max(1) as f64,
            lower_bound: self.rest.partial,
        };
        // Unlike the list itself, a slice collects into no more room than it needs.
        listed.iter().copied().map(report).collect()
    }
}
