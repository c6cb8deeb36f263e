//! The timestamps that switches put in frames. They are written from the specifications, and share
//! no code with the sensor's parsers.

use std::time::Duration;

use super::forms::{MIN_FRAME_LEN, checksum, padded, with_fcs, with_ip_id};
use super::frames::{self, tagged};
use super::headers::inserted;
use super::pcap::Frame;

pub const TAI_LEAD: Duration = Duration::from_secs(37);
/// How long a congested switch holds a frame at most.
pub const CONGESTION: Duration = Duration::from_millis(300);

/// Puts a reading of the switch's clock in an Ethernet frame.
pub type Stamper = fn(&[u8], Duration) -> Vec<u8>;

/// One way in which a switch stamps frames.
#[derive(Clone, Copy)]
pub struct Stamping {
    pub name: &'static str,
    /// The value for `--timestamps`.
    pub kind: &'static str,
    /// How far the switch's clock is ahead of UTC.
    pub lead: Duration,
    /// The stamps wrap at each multiple of this, if that is within a lifetime.
    pub period: Option<Duration>,
    pub stamper: Stamper,
}

impl Stamping {
    const fn utc(name: &'static str, kind: &'static str, stamper: Stamper) -> Stamping {
        Stamping { name, kind, lead: Duration::ZERO, period: None, stamper }
    }

    const fn tai(name: &'static str, kind: &'static str, stamper: Stamper) -> Stamping {
        Stamping { lead: TAI_LEAD, ..Stamping::utc(name, kind, stamper) }
    }

    /// Whether the stamps say nothing about the time of day.
    pub fn is_free_running(&self) -> bool {
        ![Duration::ZERO, TAI_LEAD].contains(&self.lead)
    }

    /// Stamps each frame with its own time, which it keeps.
    pub fn stamp(&self, frames: &[Frame]) -> Vec<Frame> {
        let stamp = |&Frame { time, ref bytes }| Frame {
            time,
            bytes: (self.stamper)(bytes, time + self.lead),
        };
        frames.iter().map(stamp).collect()
    }
}

const ARISTA_48_PERIOD: Option<Duration> = Some(Duration::from_secs(1 << 16));

pub const ARISTA: Stamping =
    Stamping::utc("arista_64_utc", "arista", |frame, time| arista(frame, UTC, BITS_64, time));
pub const METAMAKO: Stamping = Stamping::utc("metamako", "metamako", metamako);
pub const HPT: Stamping = Stamping::utc("hpt", "hpt", hpt);
pub const ERSPAN_TICKS: Stamping = Stamping {
    lead: Duration::new(1234, 567_890_100),
    period: Some(Duration::from_nanos(100 << 32)),
    ..Stamping::utc("erspan_100_ns", "erspan", erspan_100_ns)
};

pub const STAMPINGS: &[Stamping] = &[
    ARISTA,
    Stamping::tai("arista_64_tai_before_vlan", "arista", |frame, time| {
        arista(&tagged(frame, 0x8100, 100), TAI, BITS_64, time)
    }),
    // Real switches have been seen to do this.
    Stamping::utc("arista_64_utc_marked_as_tai", "arista", |frame, time| {
        arista(frame, TAI, BITS_64, time)
    }),
    Stamping {
        period: ARISTA_48_PERIOD,
        ..Stamping::utc("arista_48_utc", "arista", |frame, time| arista(frame, UTC, BITS_48, time))
    },
    Stamping {
        period: ARISTA_48_PERIOD,
        ..Stamping::tai("arista_48_tai", "arista", |frame, time| arista(frame, TAI, BITS_48, time))
    },
    METAMAKO,
    Stamping::tai("metamako_tai", "metamako", metamako),
    Stamping::utc("metamako_extensions_and_fcs", "metamako", |frame, time| {
        with_fcs(&metamako_with_extensions(frame, time))
    }),
    HPT,
    Stamping::utc("hpt_and_fcs", "hpt", |frame, time| with_fcs(&hpt(frame, time))),
    ERSPAN_TICKS,
    Stamping::tai("erspan_1588", "erspan", erspan_1588),
];

/// The frames as a host records them behind a congested switch. In each second the switch twice
/// holds all frames back and then sends them in a bunch. Every frame is at least `least` late.
pub fn congested(frames: &[Frame], least: Duration) -> Vec<Frame> {
    // The first frame is late too, and by no round number.
    let start = frames[0].time - Duration::from_micros(43_217);
    let mut link_is_free = Duration::ZERO;
    let record = |frame: &Frame| {
        let second = start + Duration::from_secs((frame.time - start).as_secs());
        let releases = [second + CONGESTION, second + 2 * CONGESTION];
        let release = releases.into_iter().find(|&it| frame.time < it).unwrap_or(frame.time);
        let time = release.max(link_is_free);
        link_is_free = time + Duration::from_nanos(100);
        Frame { time: time + least, bytes: frame.bytes.clone() }
    };
    frames.iter().map(record).collect()
}

pub fn seconds_and_nanos(time: Duration) -> Vec<u8> {
    [time.as_secs() as u32, time.subsec_nanos()].map(u32::to_be_bytes).concat()
}

pub const TAI: u8 = 0;
pub const UTC: u8 = 1;
pub const BITS_64: u8 = 0x10;
pub const BITS_48: u8 = 0x20;

/// The low four bits of `format` name the hardware.
pub fn arista(frame: &[u8], scale: u8, format: u8, time: Duration) -> Vec<u8> {
    let left_out = if format & 0xf0 == BITS_48 { 2 } else { 0 };
    let header = [&[0, 1, scale, format], &seconds_and_nanos(time)[left_out..]].concat();
    inserted(frame, 0xd28b, &header)
}

const FCS_WAS_GOOD: u8 = 0x01;
const HAS_EXTENSIONS: u8 = 0x02;

fn metamako_trailer(time: Duration, flags: u8) -> Vec<u8> {
    [&seconds_and_nanos(time)[..], &[flags, 0x12, 0x34, 7]].concat()
}

pub fn metamako(frame: &[u8], time: Duration) -> Vec<u8> {
    [with_fcs(frame), metamako_trailer(time, FCS_WAS_GOOD)].concat()
}

/// The switch received this frame with a wrong check sequence.
pub fn metamako_damaged(frame: &[u8], time: Duration) -> Vec<u8> {
    let mut frame = with_fcs(frame);
    *frame.last_mut().unwrap() ^= 0xff;
    [frame, metamako_trailer(time, 0)].concat()
}

/// Extensions are read from the end. They are a fraction of a nanosecond, and then a sequence
/// number that is marked as the last.
fn metamako_with_extensions(frame: &[u8], time: Duration) -> Vec<u8> {
    let extensions = vec![0, 0, 9, 0x20, 0x40, 0, 0, 0x01];
    [with_fcs(frame), extensions, metamako_trailer(time, FCS_WAS_GOOD | HAS_EXTENSIONS)].concat()
}

pub fn hpt(frame: &[u8], time: Duration) -> Vec<u8> {
    let fraction = (u128::from(time.subsec_nanos()) << 40).div_ceil(1_000_000_000);
    let seconds = (time.as_secs() as u32).to_be_bytes();
    [&with_fcs(frame)[..], &[3, 7], &seconds, &fraction.to_be_bytes()[11..], &[0]].concat()
}

fn erspan_3(frame: &[u8], ticks: u32, unit: u8, subheader: &[u8]) -> Vec<u8> {
    let gre = [[0x10, 0, 0x22, 0xeb], ticks.to_be_bytes()];
    let flags = unit << 1 | u8::from(!subheader.is_empty());
    let erspan = [[0x20, 0, 0, 1], ticks.to_be_bytes(), [0, 0, 0, flags]];
    let header = [gre.as_flattened(), erspan.as_flattened(), subheader].concat();
    with_ip_id(&frames::gre(&header, frame), ticks / 10)
}

pub fn erspan_100_ns(frame: &[u8], time: Duration) -> Vec<u8> {
    erspan_3(frame, (time.as_nanos() / 100) as u32, 1, &[])
}

/// The subheader of platform 5 holds a switch, a port and the seconds.
pub fn erspan_1588(frame: &[u8], time: Duration) -> Vec<u8> {
    let subheader = [[5 << 2, 1, 0, 7], (time.as_secs() as u32).to_be_bytes()];
    erspan_3(frame, time.subsec_nanos(), 2, subheader.as_flattened())
}

pub fn ixia(frame: &[u8], time: Duration) -> Vec<u8> {
    let trailer = [&[5, 8], &seconds_and_nanos(time)[..], &[10, 0xaf, 0x12]].concat();
    [&padded(frame, MIN_FRAME_LEN)[..], &trailer, &checksum(&trailer).to_be_bytes()].concat()
}

/// `port` has up to two bytes.
pub fn vss(frame: &[u8], time: Duration, port: &[u8]) -> Vec<u8> {
    let mut stamp = seconds_and_nanos(time);
    // The clock is GPS.
    stamp[4] |= 0x80;
    [&padded(frame, MIN_FRAME_LEN)[..], &stamp, port].concat()
}
