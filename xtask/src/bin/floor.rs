//! The floor of `analyze` in the benchmark: only the work that every loss monitor must do.
//!
//! For each original, this program finds the session, checks the sequence number, and stores the
//! time and the topic. It reads a little-endian pcap file of untagged frames, as the simulator
//! writes them. It has no dependencies, because the benchmark compiles it with `rustc` alone.

use std::fs::File;
use std::io::{self, Read};

const PCAP_MAGIC: u32 = 0xa1b2_c3d4;
const FILE_HEADER: usize = 24;
const BUFFER_BYTES: usize = 256 << 10;

// Offsets in a pcap record.
const SECONDS: usize = 0;
const MICROSECONDS: usize = 4;
const CAPTURED_LENGTH: usize = 8;
const FRAME: usize = 16;
const ETHER_TYPE: usize = FRAME + 12;
const IP_PROTOCOL: usize = FRAME + 23;
const IP_SOURCE: usize = FRAME + 26;
const LBTRM: usize = FRAME + 42;
const SOURCE_PORT: usize = LBTRM + 2;
const SESSION_ID: usize = LBTRM + 4;
const SQN: usize = LBTRM + 8;
const FLAGS: usize = LBTRM + 16;
const TOPIC: usize = LBTRM + 24;
const HEADERS_END: usize = TOPIC + 4;

const IPV4: [u8; 2] = [8, 0];
const UDP: u8 = 17;
const DATA: u8 = 0;
const RETRANSMISSION: u8 = 0x20;

const SESSION_BITS: u32 = 15;
const SESSIONS: usize = 1 << SESSION_BITS;
const HISTORY: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Session {
    /// Zero in a free slot.
    key: u64,
    next_sqn: u32,
}

struct Monitor {
    /// A hash table with linear probing.
    sessions: Box<[Session; SESSIONS]>,
    /// The newest originals: the time, and then the sequence number and the topic in one word.
    history: Box<[[u64; 2]; HISTORY]>,
    session_count: usize,
    originals: usize,
    gaps: u64,
}

impl Monitor {
    fn count(&mut self, record: &[u8]) {
        let Some(record) = record.first_chunk::<HEADERS_END>() else { return };
        let is_udp = bytes(record, ETHER_TYPE) == IPV4 && record[IP_PROTOCOL] == UDP;
        if !is_udp || record[LBTRM] != DATA || record[FLAGS] & RETRANSMISSION != 0 {
            return;
        }
        let field = |at| u64::from(u32::from_le_bytes(bytes(record, at)));
        let port = u64::from(u16::from_le_bytes(bytes(record, SOURCE_PORT)));
        let sqn = u32::from_be_bytes(bytes(record, SQN));
        self.follow((field(SESSION_ID) << 32 | field(IP_SOURCE)) ^ port << 32, sqn);
        let time = field(SECONDS) * 1_000_000 + field(MICROSECONDS);
        self.history[self.originals % HISTORY] = [time, u64::from(sqn) << 32 | field(TOPIC)];
        self.originals += 1;
    }

    fn follow(&mut self, key: u64, sqn: u32) {
        let mut slot = (key.wrapping_mul(0x517c_c1b7_2722_0a95) >> (64 - SESSION_BITS)) as usize;
        while self.sessions[slot].key != key {
            if self.sessions[slot].key == 0 {
                self.sessions[slot] = Session { key, next_sqn: sqn };
                self.session_count += 1;
                assert!(self.session_count < SESSIONS, "the table of sessions is full");
                break;
            }
            slot = (slot + 1) % SESSIONS;
        }
        let session = &mut self.sessions[slot];
        self.gaps += u64::from(session.next_sqn != sqn);
        session.next_sqn = sqn.wrapping_add(1);
    }

    /// Counts the whole records at the start of `input`, and returns the bytes after them.
    fn count_records<'a>(&mut self, mut input: &'a [u8]) -> &'a [u8] {
        while input.len() >= FRAME {
            let length = FRAME + u32::from_le_bytes(bytes(input, CAPTURED_LENGTH)) as usize;
            let Some((record, rest)) = input.split_at_checked(length) else { break };
            self.count(record);
            input = rest;
        }
        input
    }
}

fn bytes<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    record[at..at + N].try_into().expect("the slice has N bytes")
}

fn table<T: Clone + Default, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].try_into().ok().expect("the vector has N entries")
}

fn main() -> io::Result<()> {
    let path = std::env::args_os().nth(1).ok_or(io::Error::other("name a pcap file"))?;
    let mut file = File::open(path)?;
    let mut buffer = vec![0; BUFFER_BYTES];
    file.read_exact(&mut buffer[..FILE_HEADER])?;
    if bytes(&buffer, 0) != PCAP_MAGIC.to_le_bytes() {
        return Err(io::Error::other("not a little-endian pcap file with microseconds"));
    }
    let mut monitor =
        Monitor { sessions: table(), history: table(), session_count: 0, originals: 0, gaps: 0 };
    let mut unread = 0;
    while let added @ 1.. = file.read(&mut buffer[unread..])? {
        let end = unread + added;
        unread = monitor.count_records(&buffer[..end]).len();
        buffer.copy_within(end - unread..end, 0);
    }
    // Nothing reads the history, so the compiler could otherwise leave out the writes.
    std::hint::black_box(&monitor.history);
    let Monitor { session_count, originals, gaps, .. } = monitor;
    println!(r#"{{"sessions": {session_count}, "originals": {originals}, "gaps": {gaps}}}"#);
    Ok(())
}
