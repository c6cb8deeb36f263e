//! The message headers (LBMC) inside a DATA datagram.

use super::View;

/// Every message begins with this header.
type BaseHeader<'a> = View<'a, BASE_LEN>;
const BASE_LEN: usize = 4;
const TYPE_AT: usize = 0;
const NEXT_HEADER_AT: usize = 1;
const MESSAGE_LEN_AT: usize = 2;

/// The header of a topic's message. It begins with the base header.
type DataHeader<'a> = View<'a, DATA_LEN>;
const DATA_LEN: usize = 12;
const TOPIC_INDEX_AT: usize = 4;
const TOPIC_SQN_AT: usize = 8;
/// Version 0 and one of the types that carry a topic's message.
const DATA_TYPES: [u8; 3] = [0, 2, 10];

/// The start of an optional header. A chain of these may follow the data header.
type OptionHeader<'a> = View<'a, 2>;
const NEXT_OPTION_AT: usize = 0;
const OPTION_LEN_AT: usize = 1;
const NO_MORE_HEADERS: [u8; 2] = [0, 255];

/// The optional header of a fragment, up to the fragment's offset in its message.
type FragmentHeader<'a> = View<'a, FRAGMENT_LEN>;
const FRAGMENT_LEN: usize = 12;
const FRAGMENT_OFFSET_AT: usize = 8;
const FRAGMENT_HEADER: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub topic_index: u32,
    /// One for each message, or for each fragment of one.
    pub topic_sqn: u32,
    pub len: u16,
    /// False for a later fragment, and for one whose place was not captured.
    pub begins: bool,
}

/// How much of a datagram could be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    Partial,
    Malformed,
}

impl Message {
    #[inline]
    fn new(header: DataHeader<'_>, begins: bool) -> Self {
        let (topic_index, topic_sqn) =
            (header.u32::<TOPIC_INDEX_AT>(), header.u32::<TOPIC_SQN_AT>());
        Self { topic_index, topic_sqn, len: header.u16::<MESSAGE_LEN_AT>(), begins }
    }
}

/// Whether the body begins with a plain message whose length fits.
pub fn starts_with_message(captured: &[u8], whole_len: usize) -> bool {
    BaseHeader::at(captured, 0).is_some_and(|header| {
        let len = header.u16::<MESSAGE_LEN_AT>().into();
        header.u8::<TYPE_AT>() == 0 && (DATA_LEN..=whole_len).contains(&len)
    })
}

/// The commonest datagram: one message with no optional header.
#[inline]
pub fn single(captured: &[u8], whole_len: usize) -> Option<Message> {
    let header = DataHeader::at(captured, 0)?;
    // The type and the next header must be 0, so one comparison of the first word checks all three.
    let is_single = header.u32::<TYPE_AT>() as usize == whole_len && whole_len >= DATA_LEN;
    is_single.then(|| Message::new(header, true))
}

/// Visits the topic messages in the `captured` start of a body of `whole_len` bytes.
pub fn walk(captured: &[u8], whole_len: usize, mut visit: impl FnMut(Message)) -> Extent {
    let (mut at, mut extent) = (0, Extent::Whole);
    while at + BASE_LEN <= whole_len {
        let rest = captured.get(at..).unwrap_or_default();
        let Some(base) = BaseHeader::at(rest, 0) else { return Extent::Partial };
        let len = base.u16::<MESSAGE_LEN_AT>();
        let is_data = DATA_TYPES.contains(&base.u8::<TYPE_AT>());
        at += usize::from(len);
        if usize::from(len) < if is_data { DATA_LEN } else { BASE_LEN } || at > whole_len {
            return Extent::Malformed;
        }
        if is_data {
            let Some(header) = DataHeader::at(rest, 0) else { return Extent::Partial };
            let begins = match begins_message(rest, len.into(), base.u8::<NEXT_HEADER_AT>()) {
                Ok(begins) => begins,
                Err(Extent::Malformed) => return Extent::Malformed,
                Err(_) => {
                    extent = Extent::Partial;
                    false
                }
            };
            visit(Message::new(header, begins));
        }
    }
    extent
}

/// Follows the optional headers in search of a fragment's.
fn begins_message(captured: &[u8], len: usize, mut kind: u8) -> Result<bool, Extent> {
    let mut at = DATA_LEN;
    while !NO_MORE_HEADERS.contains(&kind) {
        if at + BASE_LEN > len {
            return Err(Extent::Malformed);
        }
        let Some(option) = OptionHeader::at(captured, at) else {
            // Few messages with another header first are fragments.
            return if kind == FRAGMENT_HEADER { Err(Extent::Partial) } else { Ok(true) };
        };
        let header_len = usize::from(option.u8::<OPTION_LEN_AT>());
        let least = if kind == FRAGMENT_HEADER { FRAGMENT_LEN } else { BASE_LEN };
        if header_len < least || at + header_len > len {
            return Err(Extent::Malformed);
        }
        if kind == FRAGMENT_HEADER {
            let fragment = FragmentHeader::at(captured, at).ok_or(Extent::Partial)?;
            return Ok(fragment.u32::<FRAGMENT_OFFSET_AT>() == 0);
        }
        (kind, at) = (option.u8::<NEXT_OPTION_AT>(), at + header_len);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_be_bytes()).collect()
    }

    fn read(body: &[u8], captured: usize) -> (Vec<(u32, u32, bool)>, Extent) {
        let mut found = Vec::new();
        let extent = walk(&body[..captured], body.len(), |it| {
            found.push((it.topic_index, it.topic_sqn, it.begins))
        });
        (found, extent)
    }

    /// A message, a control message, and a later fragment behind a batch header.
    fn batch() -> Vec<u8> {
        let (message, control) = ([16, 7, 100, 0], [0x0800_0008, 0]);
        let fragment = [0x0002_0020, 8, 5, 0x0104_0000, 0x0010_0000, 4, 8000, 9000];
        [words(&message), words(&control), words(&fragment)].concat()
    }

    #[test]
    fn a_batch_is_walked_as_far_as_it_was_captured() {
        assert_eq!(read(&batch(), 56), (vec![(7, 100, true), (8, 5, false)], Extent::Whole));
        assert_eq!(read(&batch(), 12), (vec![(7, 100, true)], Extent::Partial));
        assert_eq!(single(&batch(), 56), None);
    }

    #[test]
    fn a_length_that_lies_is_malformed() {
        for first_word in [0, 11, 17, 0x0001_0010] {
            assert_eq!(
                read(&words(&[first_word, 7, 100, 0]), 16),
                (vec![], Extent::Malformed),
                "{first_word:x}"
            );
        }
    }

    #[test]
    fn the_short_cut_agrees_with_the_walk_on_any_bytes() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut singles = 0;
        for _ in 0..20_000 {
            let mut body = if random.bool() { batch() } else { words(&[16, 7, 100, 0]) };
            let at = random.usize(..body.len());
            body[at] = random.u8(..);
            let captured = &body[..random.usize(..=body.len())];
            let mut walked = Vec::new();
            let extent = walk(captured, body.len(), |message| walked.push(message));
            if let Some(message) = single(captured, body.len()) {
                assert_eq!((walked, extent), (vec![message], Extent::Whole));
                singles += 1;
            }
        }
        assert!(singles > 1_000);
    }
}
