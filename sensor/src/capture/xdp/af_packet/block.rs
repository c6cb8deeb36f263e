//! Reads the frames in one block of a `TPACKET_V3` ring.

use std::mem::offset_of;

use libc::{sockaddr_ll, tpacket_hdr_v1, tpacket_hdr_variant1, tpacket3_hdr};

use super::ring::{BLOCK_HEADER_AT, FRAMES_AT};

const FIRST_FRAME_AT: usize = BLOCK_HEADER_AT + offset_of!(tpacket_hdr_v1, offset_to_first_pkt);
const LAST_TIME_AT: usize = BLOCK_HEADER_AT + offset_of!(tpacket_hdr_v1, ts_last_pkt);
const VARIANT_AT: usize = offset_of!(tpacket3_hdr, hv1);
/// A `sockaddr_ll` follows each frame's header.
const PACKET_TYPE_AT: usize = size_of::<tpacket3_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT)
    + offset_of!(sockaddr_ll, sll_pkttype);
/// A VLAN tag follows the two addresses.
const TAG_AT: usize = 12;

/// The frames of a block that have not been read.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    at: usize,
    left: u32,
}

/// Where a frame's header is in its block.
#[derive(Clone, Copy)]
pub struct Frame(usize);

impl Cursor {
    pub fn new(block: &[u8]) -> Cursor {
        Cursor { at: u32_at(block, FIRST_FRAME_AT) as usize, left: u32_at(block, FRAMES_AT) }
    }

    /// Skips what the host sent, which XDP does not see either.
    #[inline]
    pub fn next(&mut self, block: &[u8]) -> Option<Frame> {
        while self.left > 0 {
            let at = self.at;
            self.at += u32_at(block, at + offset_of!(tpacket3_hdr, tp_next_offset)) as usize;
            self.left -= 1;
            if block[at + PACKET_TYPE_AT] != libc::PACKET_OUTGOING {
                return Some(Frame(at));
            }
        }
        None
    }
}

/// The wall clock's time of the block's last frame, in nanoseconds.
pub fn last_time(block: &[u8]) -> u64 {
    time_at(block, LAST_TIME_AT)
}

impl Frame {
    /// The wall clock's time, in nanoseconds.
    #[inline]
    pub fn time(self, block: &[u8]) -> u64 {
        time_at(block, self.0 + offset_of!(tpacket3_hdr, tp_sec))
    }

    /// The frame as it was on the wire, and its length there. The kernel takes out the first VLAN
    /// tag, so a tagged frame is put together again in `scratch`.
    #[inline]
    pub fn bytes<'a>(self, block: &'a [u8], scratch: &'a mut Vec<u8>) -> (&'a [u8], usize) {
        let header = &block[self.0..];
        let start = usize::from(u16_at(header, offset_of!(tpacket3_hdr, tp_mac)));
        let captured = u32_at(header, offset_of!(tpacket3_hdr, tp_snaplen)) as usize;
        let wire_len = u32_at(header, offset_of!(tpacket3_hdr, tp_len)) as usize;
        let status = u32_at(header, offset_of!(tpacket3_hdr, tp_status));
        let bytes = &header[start..][..captured];
        if status & libc::TP_STATUS_VLAN_VALID == 0 || captured < TAG_AT {
            return (bytes, wire_len);
        }
        let control = u32_at(header, VARIANT_AT + offset_of!(tpacket_hdr_variant1, tp_vlan_tci));
        let ethertype = match status & libc::TP_STATUS_VLAN_TPID_VALID {
            0 => libc::ETH_P_8021Q as u16,
            _ => u16_at(header, VARIANT_AT + offset_of!(tpacket_hdr_variant1, tp_vlan_tpid)),
        };
        let tag = [ethertype, control as u16].map(u16::to_be_bytes);
        scratch.clear();
        for part in [&bytes[..TAG_AT], tag.as_flattened(), &bytes[TAG_AT..]] {
            scratch.extend_from_slice(part);
        }
        (scratch, wire_len + size_of_val(&tag))
    }
}

/// Seconds, and then nanoseconds.
#[inline]
fn time_at(bytes: &[u8], at: usize) -> u64 {
    u64::from(u32_at(bytes, at)) * 1_000_000_000 + u64::from(u32_at(bytes, at + 4))
}

#[inline]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    bytemuck::pod_read_unaligned(&bytes[at..at + 4])
}

#[inline]
fn u16_at(bytes: &[u8], at: usize) -> u16 {
    bytemuck::pod_read_unaligned(&bytes[at..at + 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An entry of 128 bytes, laid out as in the kernel's `if_packet.h`.
    fn entry(packet_type: u8, status: u32, seconds: u32) -> Vec<u8> {
        let words: [u32; 9] = [128, seconds, 5, 14, 60, status, 0, 0, 0x2007];
        let mut entry = bytemuck::cast_slice(&words).to_vec();
        entry.resize(128, 0);
        entry[24..26].copy_from_slice(&82_u16.to_ne_bytes());
        entry[36..38].copy_from_slice(&0x88a8_u16.to_ne_bytes());
        entry[58] = packet_type;
        entry[82..96].copy_from_slice(b"dddddDsssssS\x08\x00");
        entry
    }

    #[test]
    fn outgoing_frames_are_skipped_and_tags_are_put_back() {
        let header: [u32; 12] = [2, 0, 1, 4, 48, 0, 0, 0, 0, 0, 4, 5];
        let entries = [entry(2, 1, 1), entry(4, 1, 2), entry(3, 0x51, 3), entry(0, 0x11, 4)];
        let block = [bytemuck::cast_slice(&header), &entries.concat()[..]].concat();
        let (mut cursor, mut scratch) = (Cursor::new(&block), Vec::new());
        let mut next = || {
            let frame = cursor.next(&block)?;
            let (bytes, wire_len) = frame.bytes(&block, &mut scratch);
            Some((frame.time(&block), bytes[11..].to_vec(), wire_len))
        };
        assert_eq!(next(), Some((1_000_000_005, b"S\x08\x00".to_vec(), 60)));
        assert_eq!(next(), Some((3_000_000_005, b"S\x88\xa8\x20\x07\x08\x00".to_vec(), 64)));
        assert_eq!(next(), Some((4_000_000_005, b"S\x81\x00\x20\x07\x08\x00".to_vec(), 64)));
        assert_eq!(next(), None);
        assert_eq!(last_time(&block), 4_000_000_005);
    }
}
