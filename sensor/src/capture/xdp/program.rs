//! Loads the XDP program, and reads its counters and its log.

use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Error, Result, anyhow};
use aya::maps::{HashMap, Map, MapData, PerCpuArray, PerCpuValues, RingBuf, Stack, XskMap};
use aya::programs::{ProgramError, Xdp};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use bytemuck::Zeroable;
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use sensor_ebpf::maps::{CpuState, Settings, SocketRange, name};
use sensor_ebpf::{Kind, NotUnderstood, NotUnderstoodCounts};

use super::AyaPod;
use super::interface::Receiver;
use super::pool::{Pool, PoolSize};
use super::session_map::SessionMap;
use crate::capture::switch_clock;
use crate::config::{Config, Verdict};

/// Built from `sensor-ebpf` by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("program.o");
/// For a kernel without the helpers for frames in several buffers. It relies on x86's order of
/// stores.
static OBJECT_NO_FRAGS: &[u8] = aya::include_bytes_aligned!("program-no-frags.o");

const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;

pub type FreeChunks = Stack<MapData, u32>;
pub type SocketRangeMap = HashMap<MapData, u32, AyaPod<SocketRange>>;

pub struct Loaded {
    pub program: Program,
    pub pool: Pool,
    /// For [`open_free_chunks`].
    pub free_chunks: MapData,
    pub wake_buffer: RingBuf<MapData>,
    pub sessions: SessionMap,
}

pub struct Program {
    object: Ebpf,
    name: &'static str,
    /// Whether it reads frames that are in several buffers.
    has_frags: bool,
    cpus: PerCpuArray<MapData, AyaPod<CpuState>>,
    logger: EbpfLogger<ToTracing>,
}

/// The frames that gave no record, on all CPUs since the load.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub other: u64,
    pub dropped: u64,
    /// Those of `dropped` that came on a CPU without rings.
    pub without_ring: u64,
    /// Those of `other` whose headers were cut off.
    pub truncated: u64,
    /// Frames that no AF_XDP socket could take. They went to a ring, or are in `dropped`.
    pub bypassed: u64,
    pub not_understood: Option<(NotUnderstood, u64)>,
}

/// What the program asks of the kernel.
#[derive(Clone, Copy)]
struct Features {
    frags: bool,
    /// Whether it writes the time into an AF_XDP frame's metadata.
    metadata: bool,
}

/// Loads the AF_XDP variant of the program if `sockets` is above 0. A kernel's version does not say
/// what it has, since distributions add features. So this asks for less each time it is refused.
pub fn load(config: &Config, sockets: u32, shards: usize) -> Result<Loaded> {
    // Before Linux 5.11, maps count as locked memory. Without the right to lift the limit, the load
    // may still succeed, and says so if it does not.
    setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY).ok();
    let all = [(true, true), (true, false), (false, true), (false, false)];
    let all = all.map(|(frags, metadata)| Features { frags, metadata }).into_iter();
    let mut refusal = None;
    for features in
        all.filter(|it| (it.metadata || sockets > 0) && (it.frags || cfg!(target_arch = "x86_64")))
    {
        match try_load(config, sockets, shards, features) {
            Ok(loaded) => {
                if !features.frags {
                    tracing::info!(
                        "this kernel lacks XDP frags: driver mode takes no frame longer than a page"
                    );
                }
                if !features.metadata {
                    tracing::info!("this kernel refuses a program that writes XDP metadata");
                }
                return Ok(loaded);
            }
            Err(error) if error.is::<ProgramError>() => refusal = Some(explain(error)),
            Err(error) => return Err(explain(error)),
        }
    }
    Err(refusal.unwrap_or_else(|| anyhow!("no XDP program for this machine")))
}

fn try_load(config: &Config, sockets: u32, shards: usize, features: Features) -> Result<Loaded> {
    let chosen = if sockets == 0 { name::PROGRAM } else { name::AF_XDP_PROGRAM };
    let unreadable = |(path, error)| anyhow!("cannot read {path}: {error}");
    let online = aya::util::online_cpus().map_err(unreadable)?;
    let possible = aya::util::nr_cpus().map_err(unreadable)?;
    let size = PoolSize::new(config.capture.ring_bytes, online.len(), shards);
    let verdict = match config.capture.verdict {
        Verdict::Pass => XDP_PASS,
        Verdict::Drop => XDP_DROP,
    };
    let settings = AyaPod(Settings { shards: shards as u32, verdict });
    let limits = AyaPod(size.limits);
    let filter = AyaPod(config.capture.filter());
    let stamps = u32::from(features.metadata);
    let stamp_place = config.capture.timestamps.map_or(0, |kind| switch_clock::place(kind) as u32);
    let mut object = EbpfLoader::new()
        // The program reads no kernel structure, so the kernel's types need not be parsed.
        .btf(None)
        .override_global(name::SETTINGS, &settings, true)
        .override_global(name::POOL_LIMITS, &limits, true)
        .override_global(name::FILTER, &filter, true)
        .override_global(name::STAMPS, &stamps, true)
        .override_global(name::STAMP_PLACE, &stamp_place, true)
        .map_max_entries(name::CURSORS, size.rings() as u32)
        .map_max_entries(name::SLOTS, size.slots() as u32)
        .map_max_entries(name::FREE_CHUNKS, size.limits.total)
        // A session that has ended may stay until the next sweep, beside the one in its place.
        .map_max_entries(name::SESSIONS, config.limits.sessions as u32 * shards.min(2) as u32)
        .map_max_entries(name::PORTS, sockets.max(1))
        .map_max_entries(name::SOCKETS, sockets.max(1))
        .load(if features.frags { OBJECT } else { OBJECT_NO_FRAGS })?;
    let program: &mut Xdp = object.program_mut(chosen).context("no program")?.try_into()?;
    program.load()?;

    let logger = EbpfLogger::init_with_logger(&mut object, ToTracing)?;
    let mut take = |name| object.take_map(name).with_context(|| format!("no map {name}"));
    let mut cpus = PerCpuArray::try_from(take(name::CPUS)?)?;
    cpus.set(0, assign_rings(&online, possible)?, 0)?;
    let (Map::Array(cursors), Map::Array(counters), Map::Array(slots), Map::Stack(free_chunks)) =
        (take(name::CURSORS)?, take(name::POOL)?, take(name::SLOTS)?, take(name::FREE_CHUNKS)?)
    else {
        return Err(anyhow!("the maps of the rings have the wrong types"));
    };
    let pool = Pool::map(size, [&cursors, &counters, &slots].map(|map| map.fd().as_fd()))?;
    let mut stack = open_free_chunks(&free_chunks)?;
    size.free_chunks().try_for_each(|chunk| stack.push(chunk, 0))?;
    let wake_buffer = take(name::WAKE)?.try_into()?;
    let sessions = SessionMap::new(take(name::SESSIONS)?.try_into()?, possible);
    tracing::debug!("{} rings share {} chunks", size.rings(), size.limits.total);
    let program = Program { object, name: chosen, has_frags: features.frags, cpus, logger };
    Ok(Loaded { program, pool, free_chunks, wake_buffer, sessions })
}

/// Each reader has its own handle to the kernel's stack, so that readers share no lock.
pub fn open_free_chunks(map: &MapData) -> Result<FreeChunks> {
    Ok(Map::Stack(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?).try_into()?)
}

fn assign_rings(online: &[u32], possible: usize) -> io::Result<PerCpuValues<AyaPod<CpuState>>> {
    let cpus = (0..possible as u32).map(|cpu| {
        let place =
            online.iter().position(|&id| id == cpu).map_or(CpuState::NO_RING, |it| it as u64);
        AyaPod(CpuState { place, ..CpuState::zeroed() })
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
            "the kernel refused the XDP program ({io_error}): use --capture af-packet; \
             RUST_LOG=debug shows the verifier's log"
        );
    }
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    match cause.and_then(io::Error::raw_os_error) {
        Some(libc::EPERM | libc::EACCES) => anyhow!(
            "not permitted to load the XDP program: run with the host's own privileges, outside \
             any user namespace, and allow the bpf system call; before Linux 5.11 also raise \
             ulimit -l; or use --capture af-packet"
        ),
        Some(libc::ENOMEM | libc::E2BIG) => anyhow!(
            "no memory for the XDP program's maps: lower capture.ring_bytes or limits.sessions"
        ),
        _ => error.context("cannot load the XDP program"),
    }
}

impl Program {
    pub fn receiver(&self) -> Result<Receiver<'_>> {
        let fd = self.object.program(self.name).context("no program")?.fd()?.as_fd();
        Ok(Receiver::Program { fd, has_frags: self.has_frags })
    }

    pub fn totals(&self) -> Result<Totals> {
        let cpus = self.cpus.get(&0, 0)?;
        let not_understood =
            NotUnderstoodCounts::commonest(cpus.iter().map(|it| &it.0.not_understood));
        let mut totals = Totals { not_understood, ..Totals::default() };
        for AyaPod(cpu) in cpus.iter() {
            totals.other += cpu.frames[Kind::Other as usize] + cpu.unknown_suspects;
            totals.dropped += cpu.dropped;
            totals.without_ring += if cpu.place == CpuState::NO_RING { cpu.dropped } else { 0 };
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
