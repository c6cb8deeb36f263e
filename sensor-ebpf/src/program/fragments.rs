//! Chooses the IP fragments that are sent to the daemon for reassembly.

use sensor_ebpf::maps::CpuState;

/// A first fragment of this length holds all the headers.
const ALL_HEADERS_LEN: usize = 256;

/// Only a first fragment shows the protocol. Each CPU remembers the last first fragment that was
/// not UM's, and ignores the rest of that datagram, so that other traffic does not fill the rings.
#[inline(always)]
pub fn is_wanted(cpu: &mut CpuState, has_record: bool) -> bool {
    let fragment = &cpu.scratch.fragment;
    let [source, destination, id] = fragment.datagram;
    let ignored = &mut cpu.ignored_datagram;
    let is_ignored = (ignored[0] ^ source) | (ignored[1] ^ destination) | (ignored[2] ^ id) == 0;
    if fragment.offset != 0 {
        return !is_ignored;
    }
    if !has_record && fragment.len >= ALL_HEADERS_LEN && !cpu.scratch.fragment_is_of_tunnel() {
        *ignored = [source, destination, id, 0];
        return false;
    }
    if is_ignored {
        ignored[2] = 0;
    }
    true
}
