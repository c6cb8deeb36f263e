//! Topic resolution (LBMR). Only its header is tested here; the daemon reads the records.

use crate::frame::{Frame, be16};
use crate::network::Udp;

const HEADER_LEN: usize = 4;
/// In the first byte: versions 0 and 1, packet options or none, and the two types with records.
const VARIABLE_BITS: u8 = 0x19;
/// A name of one byte, and its NUL.
const MIN_QUERY_LEN: usize = 2;
/// The shortest name, the fixed fields, and the shortest transport block.
const MIN_ADVERTISEMENT_LEN: usize = 2 + 8 + 6;

/// Whether the header announces records, and the datagram is long enough for them.
#[inline(always)]
pub fn has_records(frame: &impl Frame, udp: &Udp) -> bool {
    let Some(start) = frame.read::<{ HEADER_LEN + 1 }>(udp.payload_at) else { return false };
    let (queries, advertisements) = (usize::from(start[1]), usize::from(be16::<2, _>(start)));
    let shortest = HEADER_LEN + queries * MIN_QUERY_LEN + advertisements * MIN_ADVERTISEMENT_LEN;
    start[0] & !VARIABLE_BITS == 0
        && queries + advertisements > 0
        && shortest <= udp.payload_len
        && start[HEADER_LEN] != 0
}
