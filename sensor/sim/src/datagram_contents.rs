//! What each datagram of a session holds: messages, or a TSNI (topic sequence number information).

use super::packing::{DATA_HEADER, MessagePart, Packing, TSNI_HEADERS, TSNI_RECORD};

/// The length of a TSNI header has to fit in one byte.
pub const TOPICS_PER_TSNI: usize = 31;

pub struct DatagramContents {
    pub packing: Packing,
    /// For each TSNI sent so far: its datagram's number, and the first topic that it lists.
    tsnis: Vec<(u64, usize)>,
}

impl DatagramContents {
    pub fn new(packing: Packing) -> Self {
        Self { packing, tsnis: Vec::new() }
    }

    pub fn add_tsni(&mut self, datagram: u64, first_topic: usize) {
        self.tsnis.push((datagram, first_topic));
    }

    /// How many datagrams below this one hold messages.
    pub fn with_messages_below(&self, datagram: u64) -> u64 {
        datagram - self.tsnis.partition_point(|&(tsni, _)| tsni < datagram) as u64
    }

    fn first_topic_of_tsni(&self, datagram: u64) -> Option<usize> {
        let index = self.tsnis.binary_search_by_key(&datagram, |&(tsni, _)| tsni).ok()?;
        Some(self.tsnis[index].1)
    }

    pub fn holds_message(&self, datagram: u64) -> bool {
        self.first_topic_of_tsni(datagram).is_none()
    }

    /// The messages or fragments in a datagram. A TSNI has none.
    pub fn parts(&self, datagram: u64) -> impl Iterator<Item = MessagePart> + use<> {
        let parts = self.packing.parts(self.with_messages_below(datagram));
        self.holds_message(datagram).then_some(parts).into_iter().flatten()
    }

    /// Each topic of a TSNI with its last sequence number. Empty for any other datagram.
    pub fn tsni_records(&self, datagram: u64) -> Vec<(usize, u64)> {
        let Some(first) = self.first_topic_of_tsni(datagram) else { return Vec::new() };
        let sent = self.with_messages_below(datagram);
        let record =
            |topic| Some((topic, self.packing.next_topic_sqn(topic, sent).checked_sub(1)?));
        (first..self.packing.topics as usize).take(TOPICS_PER_TSNI).filter_map(record).collect()
    }

    /// The length of the datagram's UDP payload.
    pub fn datagram_bytes(&self, datagram: u64) -> u64 {
        match self.tsni_records(datagram).len() as u64 {
            0 => self.packing.datagram_bytes(self.with_messages_below(datagram)),
            records => DATA_HEADER + TSNI_HEADERS + records * TSNI_RECORD,
        }
    }
}
