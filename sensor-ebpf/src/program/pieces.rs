//! Which IP fragments go up to be put together.

use sensor_ebpf::maps::Cpu;

/// A first fragment of this length holds all the headers.
const TELLING_LEN: usize = 256;

/// A later fragment does not say what it is of. So that other unicast traffic in large datagrams
/// does not fill the rings, each CPU remembers the last first fragment that was of no interest.
#[inline(always)]
pub fn is_wanted(cpu: &mut Cpu, has_record: bool) -> bool {
    let piece = &cpu.scratch.piece;
    let [source, destination, id] = piece.datagram;
    let ignored = &mut cpu.ignored_datagram;
    let is_ignored = (ignored[0] ^ source) | (ignored[1] ^ destination) | (ignored[2] ^ id) == 0;
    if piece.offset != 0 {
        return !is_ignored;
    }
    if !has_record && piece.len >= TELLING_LEN && !cpu.scratch.piece_is_tunnel() {
        *ignored = [source, destination, id, 0];
        return false;
    }
    if is_ignored {
        ignored[2] = 0;
    }
    true
}
