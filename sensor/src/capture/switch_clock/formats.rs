//! The layouts of the switches' timestamps.

use sensor_core::report::StampKind;
use sensor_ebpf::{RawStamp, StampPlace};

const SECOND: u64 = 1_000_000_000;
const FCS_LEN: usize = 4;

const METAMAKO_FCS_WAS_GOOD: u8 = 0x01;
/// The platforms whose ERSPAN subheader ends with the stamp's seconds.
const ERSPAN_WITH_SECONDS: [u8; 2] = [5, 6];

#[derive(Clone, Copy)]
pub struct Stamp {
    pub nanos: u64,
    /// The stamp wraps after this many nanoseconds.
    pub period: u64,
    /// The device whose free-running clock this is. None if it may be a time of day.
    pub counter_of: Option<u32>,
    /// The switch received the frame with a wrong check sequence.
    pub is_damaged: bool,
}

impl Stamp {
    /// A counter is 0 when it wraps, but also when the switch does not stamp.
    pub fn may_be_off(&self) -> bool {
        self.nanos == 0
    }
}

pub fn place(kind: StampKind) -> StampPlace {
    match kind {
        StampKind::Arista => StampPlace::AristaHeader,
        StampKind::Erspan => StampPlace::ErspanHeader,
        StampKind::Metamako | StampKind::Hpt => StampPlace::Trailer,
    }
}

/// The stamp if the frame ends with the trailer, and if a new check sequence follows the trailer.
/// Nothing in a frame says which is so. A header has only the first reading.
pub fn readings(kind: StampKind, raw: &RawStamp) -> [Option<Stamp>; 2] {
    let bytes = &raw.bytes;
    let ends = [&bytes[..], &bytes[..bytes.len() - FCS_LEN]];
    match kind {
        _ if raw.is_present == 0 => [None; 2],
        StampKind::Arista => [arista(bytes), None],
        StampKind::Erspan => [erspan(bytes, raw.erspan_sender), None],
        StampKind::Metamako => ends.map(|end| metamako(end.last_chunk()?)),
        StampKind::Hpt => ends.map(|end| hpt(end.last_chunk()?)),
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// None for all zeros, which is padding or a clock that is off.
fn time_of_day(seconds: &[u8], nanos: u64) -> Option<Stamp> {
    let stamp = Stamp {
        nanos: number(seconds) * SECOND + nanos,
        period: SECOND << (8 * seconds.len()),
        counter_of: None,
        is_damaged: false,
    };
    (nanos < SECOND && stamp.nanos > 0).then_some(stamp)
}

/// Subtype, scale, format, seconds and nanoseconds. The scale is not trusted.
fn arista(header: &[u8; RawStamp::LEN]) -> Option<Stamp> {
    let (seconds, rest) = header[4..].split_at(if header[3] >> 4 == 1 { 4 } else { 2 });
    time_of_day(seconds, number(&rest[..4]))
}

/// Seconds, nanoseconds, flags, device and port.
fn metamako(trailer: &[u8; 12]) -> Option<Stamp> {
    let is_damaged = trailer[8] & METAMAKO_FCS_WAS_GOOD == 0;
    time_of_day(&trailer[..4], number(&trailer[4..8])).map(|stamp| Stamp { is_damaged, ..stamp })
}

/// Seconds, a binary fraction of 40 bits, and a spare byte.
fn hpt(trailer: &[u8; 10]) -> Option<Stamp> {
    let nanos = (u128::from(number(&trailer[4..9])) * u128::from(SECOND)) >> 40;
    time_of_day(&trailer[..4], nanos as u64)
}

/// None if the header does not say how long a tick is, or lacks the seconds of an IEEE 1588 time.
fn erspan(header: &[u8; RawStamp::LEN], sender: u32) -> Option<Stamp> {
    let (ticks, flags, platform) = (number(&header[4..8]), header[11], header[12] >> 2);
    let tick = match flags >> 1 & 3 {
        0 => 100_000,
        1 => 100,
        2 if flags & 1 == 1 && ERSPAN_WITH_SECONDS.contains(&platform) => {
            return time_of_day(&header[16..], ticks);
        }
        _ => return None,
    };
    let (nanos, period) = (ticks * tick, tick << 32);
    Some(Stamp { nanos, period, counter_of: Some(sender), is_damaged: false })
}
