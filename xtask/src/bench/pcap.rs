//! Reads the frames of a simulated capture, and writes copies with malformed or extreme packets.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;

// Offsets in an untagged frame.
const IP_SOURCE: usize = 26;
const IP_DESTINATION: usize = 30;
const UDP_DESTINATION: usize = 36;
const LBTRM: usize = 42;
const SOURCE_PORT: usize = LBTRM + 2;
const SQN: usize = LBTRM + 8;
const TRAIL: usize = LBTRM + 12;
const NAK_COUNT: usize = LBTRM + 8;

pub struct Pcap(Vec<u8>);

impl Pcap {
    pub fn read(path: &Path) -> Result<Pcap> {
        Ok(Pcap(fs::read(path)?))
    }

    /// Each record's header, and its frame.
    fn records(&self) -> impl Iterator<Item = (&[u8; RECORD_HEADER], &[u8])> {
        let mut rest = &self.0[FILE_HEADER..];
        std::iter::from_fn(move || {
            let (header, after) = rest.split_first_chunk::<RECORD_HEADER>()?;
            let [.., a, b, c, d] = *header;
            let frame;
            (frame, rest) = after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
            Some((header, frame))
        })
    }

    pub fn frames(&self, max: usize) -> Vec<&[u8]> {
        self.records().map(|(_, frame)| frame).take(max).collect()
    }

    /// Writes a copy in which `change` replaces each frame with one or more frames of the same
    /// length. The capture must hold only DATA. Returns the number of frames written.
    pub fn rewrite(&self, to: &Path, change: fn(&[u8]) -> Vec<Vec<u8>>) -> Result<u64> {
        let mut out = BufWriter::new(File::create(to)?);
        out.write_all(&self.0[..FILE_HEADER])?;
        let mut frames = 0;
        for (header, frame) in self.records() {
            for changed in change(frame) {
                out.write_all(header)?;
                out.write_all(&changed)?;
                frames += 1;
            }
        }
        out.into_inner()?.sync_all()?;
        Ok(frames)
    }
}

fn word(frame: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([frame[at], frame[at + 1], frame[at + 2], frame[at + 3]])
}

/// The sequence number of a session jumps by two billion at every tenth packet.
pub fn with_jumps(data: &[u8]) -> Vec<Vec<u8>> {
    let mut frame = data.to_vec();
    let jumped = (word(data, SQN) / 10).wrapping_mul(2_000_000_000);
    for at in [SQN, TRAIL] {
        frame[at..at + 4].copy_from_slice(&word(data, at).wrapping_add(jumped).to_be_bytes());
    }
    vec![frame]
}

/// Every tenth packet of a session is followed by a NAK that claims 65,535 entries.
pub fn with_wrong_nak_counts(data: &[u8]) -> Vec<Vec<u8>> {
    const NAK: u8 = 3;
    if word(data, SQN) % 10 != 9 {
        return vec![data.to_vec()];
    }
    let mut nak = data.to_vec();
    nak.copy_within(IP_SOURCE..IP_SOURCE + 4, IP_DESTINATION);
    nak.copy_within(SOURCE_PORT..SOURCE_PORT + 2, UDP_DESTINATION);
    nak[IP_SOURCE..IP_SOURCE + 4].copy_from_slice(&[10, 2, 1, 10]);
    nak[LBTRM] = NAK;
    nak[NAK_COUNT..NAK_COUNT + 4].copy_from_slice(&[0xff, 0xff, 0, 0]);
    vec![data.to_vec(), nak]
}
