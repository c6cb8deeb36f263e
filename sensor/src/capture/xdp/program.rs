//! Loads the XDP program, and reads its counters and its log.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Error, Result, anyhow};
use aya::maps::{HashMap, Map, MapData, PerCpuArray, PerCpuValues, XskMap};
use aya::programs::{ProgramError, Xdp};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use bytemuck::Zeroable;
use sensor_ebpf::Kind;
use sensor_ebpf::maps::{CpuState, Settings, Slot, SocketRange, name};

use super::AyaPod;
use super::ring::RingReader;
use super::session_map::SessionMap;
use crate::config::{Config, Verdict};

/// Built from `sensor-ebpf` by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("program.o");

const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;

/// A ring must hold the longest NAK list.
const MIN_SLOTS: usize = Slot::span(Slot::MAX_CAPTURED).next_power_of_two();

pub type SocketRangeMap = HashMap<MapData, u32, AyaPod<SocketRange>>;

pub struct Program {
    object: Ebpf,
    name: &'static str,
    cpus: PerCpuArray<MapData, AyaPod<CpuState>>,
    logger: EbpfLogger<ToTracing>,
}

/// The frames that gave no record, on all CPUs since the load.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub other: u64,
    pub dropped: u64,
    /// Those of `other` whose headers were cut off.
    pub truncated: u64,
    /// Frames that no AF_XDP socket could take. They went to a ring, or are in `dropped`.
    pub bypassed: u64,
}

/// Loads the AF_XDP variant of the program if `sockets` is above 0.
pub fn load(config: &Config, sockets: u32) -> Result<(Program, Vec<RingReader>, SessionMap)> {
    let loaded = match try_load(config, sockets, true) {
        // Some kernels do not allow `bpf_xdp_adjust_meta`, so try again without timestamps.
        Err(error) if sockets > 0 && error.is::<ProgramError>() => try_load(config, sockets, false)
            .inspect(|_| tracing::info!("this kernel refuses a program that writes XDP metadata")),
        loaded => loaded,
    };
    loaded.map_err(explain)
}

fn try_load(
    config: &Config,
    sockets: u32,
    stamps: bool,
) -> Result<(Program, Vec<RingReader>, SessionMap)> {
    let chosen = if sockets == 0 { name::PROGRAM } else { name::AF_XDP_PROGRAM };
    let unreadable = |(path, error)| anyhow!("cannot read {path}: {error}");
    let online = aya::util::online_cpus().map_err(unreadable)?;
    let possible = aya::util::nr_cpus().map_err(unreadable)?;
    let slots = ring_slots(config.capture.ring_bytes, online.len());
    let verdict = match config.capture.verdict {
        Verdict::Pass => XDP_PASS,
        Verdict::Drop => XDP_DROP,
    };
    let settings = AyaPod(Settings { ring_slots: slots as u32, verdict });
    let filter = AyaPod(config.capture.filter());
    let stamps = u32::from(stamps);
    let mut object = EbpfLoader::new()
        // The program reads no kernel structure, so the kernel's types need not be parsed.
        .btf(None)
        .override_global(name::SETTINGS, &settings, true)
        .override_global(name::FILTER, &filter, true)
        .override_global(name::STAMPS, &stamps, true)
        .map_max_entries(name::CURSORS, online.len() as u32)
        .map_max_entries(name::SLOTS, (online.len() * slots) as u32)
        .map_max_entries(name::SESSIONS, config.limits.sessions as u32)
        .map_max_entries(name::PORTS, sockets.max(1))
        .map_max_entries(name::SOCKETS, sockets.max(1))
        .load(OBJECT)?;
    let program: &mut Xdp = object.program_mut(chosen).context("no program")?.try_into()?;
    program.load()?;

    let logger = EbpfLogger::init_with_logger(&mut object, ToTracing)?;
    let mut take = |name| object.take_map(name).with_context(|| format!("no map {name}"));
    let mut cpus = PerCpuArray::try_from(take(name::CPUS)?)?;
    cpus.set(0, assign_rings(&online, possible)?, 0)?;
    let (Map::Array(cursors), Map::Array(all_slots)) = (take(name::CURSORS)?, take(name::SLOTS)?)
    else {
        return Err(anyhow!("the rings are not arrays"));
    };
    let rings = RingReader::map(cursors.fd().as_fd(), all_slots.fd().as_fd(), online.len(), slots)?;
    let sessions = SessionMap::new(take(name::SESSIONS)?.try_into()?, possible);
    tracing::debug!("{} rings of {slots} records", rings.len());
    Ok((Program { object, name: chosen, cpus, logger }, rings, sessions))
}

/// The largest power of two that keeps `rings` rings within the budget.
fn ring_slots(budget: usize, rings: usize) -> usize {
    1 << (budget / rings / Slot::SIZE).max(MIN_SLOTS).ilog2()
}

fn assign_rings(online: &[u32], possible: usize) -> io::Result<PerCpuValues<AyaPod<CpuState>>> {
    let cpus = (0..possible as u32).map(|cpu| {
        let ring =
            online.iter().position(|&id| id == cpu).map_or(CpuState::NO_RING, |ring| ring as u64);
        AyaPod(CpuState { ring, ..CpuState::zeroed() })
    });
    cpus.collect::<Vec<_>>().try_into()
}

/// Returns the cause and the fix in one line. The verifier's log has thousands of lines.
fn explain(error: Error) -> Error {
    if let Some(ProgramError::LoadError { io_error, verifier_log }) = error.downcast_ref()
        && io_error.raw_os_error() != Some(libc::EPERM)
    {
        tracing::debug!("{verifier_log}");
        return anyhow!(
            "the kernel refused the XDP program ({io_error}): it needs Linux 5.19 or later; \
             RUST_LOG=debug shows the verifier's log"
        );
    }
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    match cause.and_then(io::Error::raw_os_error) {
        Some(libc::EPERM | libc::EACCES) => anyhow!(
            "not permitted to load the XDP program: run with the host's own privileges, outside \
             any user namespace, and allow the bpf system call"
        ),
        Some(libc::ENOMEM | libc::E2BIG) => anyhow!(
            "no memory for the XDP program's maps: lower capture.ring_bytes or limits.sessions"
        ),
        _ => error.context("cannot load the XDP program"),
    }
}

impl Program {
    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.object.program(self.name).context("no program")?.fd()?.as_fd())
    }

    pub fn totals(&self) -> Result<Totals> {
        let mut totals = Totals::default();
        for AyaPod(cpu) in self.cpus.get(&0, 0)?.iter() {
            totals.other += cpu.frames[Kind::Other as usize] + cpu.unknown_suspects;
            totals.dropped += cpu.dropped;
            totals.truncated += cpu.truncated;
            totals.bypassed += cpu.bypassed;
        }
        Ok(totals)
    }

    pub fn take_socket_maps(&mut self) -> Result<(SocketRangeMap, XskMap<MapData>)> {
        let mut take = |name| self.object.take_map(name).with_context(|| format!("no map {name}"));
        Ok((take(name::PORTS)?.try_into()?, take(name::SOCKETS)?.try_into()?))
    }

    pub fn forward_logs(&mut self) {
        self.logger.flush();
    }
}

struct ToTracing;

impl log::Log for ToTracing {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        match record.level() {
            log::Level::Error | log::Level::Warn => tracing::warn!("XDP: {}", record.args()),
            _ => tracing::debug!("XDP: {}", record.args()),
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_share_the_budget_but_always_hold_the_longest_list() {
        assert_eq!(ring_slots(8 << 20, 2), 65_536);
        assert_eq!(ring_slots(8 << 20, 6), 16_384);
        assert_eq!(ring_slots(64 << 10, 128), 512);
    }
}
