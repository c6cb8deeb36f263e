//! Runs a scenario into a pcap and a ground-truth document, both written as it goes.

use std::io::{self, Write};

use super::clock::SECOND;
use super::mirror::Frame;
use super::scenario::Scenario;
use super::simulation::Simulation;

/// Every capture starts at this fixed moment, so that a seed always gives the same bytes.
const START: &str = "2026-01-05T14:30:00.000000Z";
const START_UNIX_SECONDS: u64 = 1_767_623_400;

#[derive(Default)]
pub struct Totals {
    pub frames: u64,
    pub sessions: u64,
}

/// The scenario must be valid. With `list_losses`, memory grows with the number of losses.
pub fn record(
    scenario: Scenario,
    seed: u64,
    list_losses: bool,
    mut capture: impl Write,
    mut truth: impl Write,
) -> io::Result<Totals> {
    write_pcap_header(&mut capture)?;
    write!(truth, r#"{{"seed":{seed},"start":"{START}","scenario":"#)?;
    serde_json::to_writer(&mut truth, &scenario)?;
    write!(truth, r#","sessions":["#)?;

    let mut simulation = Simulation::new(scenario, seed, list_losses);
    let mut totals = Totals::default();
    loop {
        let frame = simulation.next();
        for session in simulation.take_finished() {
            writeln!(truth, "{}", if totals.sessions == 0 { "" } else { "," })?;
            serde_json::to_writer(&mut truth, &session)?;
            totals.sessions += 1;
        }
        let Some(frame) = frame else { break };
        write_pcap_record(&mut capture, &frame)?;
        totals.frames += 1;
    }
    writeln!(truth, "\n],\"frames\":{}}}", totals.frames)?;
    capture.flush()?;
    truth.flush()?;
    Ok(totals)
}

fn write_pcap_header(out: &mut impl Write) -> io::Result<()> {
    const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
    const VERSION_2_4: u32 = 2 | 4 << 16;
    const SNAP_LENGTH: u32 = 262_144;
    const ETHERNET: u32 = 1;
    let fields = [MICROSECOND_MAGIC, VERSION_2_4, 0, 0, SNAP_LENGTH, ETHERNET];
    out.write_all(fields.map(u32::to_le_bytes).as_flattened())
}

fn write_pcap_record(out: &mut impl Write, frame: &Frame) -> io::Result<()> {
    let length = frame.bytes.len() as u64;
    let fields = [START_UNIX_SECONDS + frame.stamp / SECOND, frame.stamp % SECOND, length, length];
    out.write_all(fields.map(|field| (field as u32).to_le_bytes()).as_flattened())?;
    out.write_all(&frame.bytes)
}
