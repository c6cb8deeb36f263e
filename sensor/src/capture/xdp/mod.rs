//! Live capture through the XDP program.

mod af_xdp;
mod attach;
mod clock;
mod forward;
mod hold;
mod interface;
mod links;
mod merge;
mod pool;
mod program;
mod reader;
mod ring;
mod session_map;
mod sleep;
#[cfg(test)]
mod tests;
mod wake;

use std::sync::Arc;

use af_xdp::SocketMaps;
use anyhow::{Result, ensure};
use clock::Clock;
use interface::Interface;
use links::{Links, LinksThread};
use merge::Merge;
use pool::Pool;
pub use reader::PacketReader;
use reader::{Parts, Shared};
use ring::RingReader;
use sensor_core::observation::MAX_SHARDS;
pub use wake::Waker;
use wake::Wakeups;

use super::capabilities;
use crate::config::Config;

const MAX_DEFAULT_SHARDS: usize = 8;

/// Lets aya copy a type in and out of maps.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct AyaPod<T>(T);

#[allow(unsafe_code, reason = "maps are copied to and from the kernel")]
// SAFETY: bytemuck's `Pod` promises all that aya's does: no padding, and no invalid bits.
unsafe impl<T: bytemuck::Pod> aya::Pod for AyaPod<T> {}

/// The XDP program on some interfaces, until this or the last of its readers is dropped. The
/// interfaces share the rings, so their frames are merged by time like those of one interface.
pub struct LiveCapture {
    links: Links,
    /// By shard.
    readers: Vec<Parts>,
    pool: Arc<Pool>,
    wakeups: Wakeups,
    clock: Clock,
    has_whole_frames: bool,
    config: Config,
}

impl LiveCapture {
    /// Starts no thread. Without `shards`, their number follows the machine and the interfaces.
    pub fn open(names: &[String], config: &Config, shards: Option<usize>) -> Result<LiveCapture> {
        LiveCapture::attach(LiveCapture::find(names, config)?, false, config, shards)
    }

    /// Captures whole UM frames through AF_XDP. The host's network stack does not get them.
    pub fn open_af_xdp(
        names: &[String],
        config: &Config,
        shards: Option<usize>,
    ) -> Result<LiveCapture> {
        let interfaces = LiveCapture::find(names, config)?;
        af_xdp::check_unused(&interfaces, &config.capture)?;
        LiveCapture::attach(interfaces, true, config, shards)
    }

    pub fn has_whole_frames(&self) -> bool {
        self.has_whole_frames
    }

    pub fn needs_cap_bpf(&self) -> bool {
        self.links.needs_cap_bpf()
    }

    /// Starts the links thread, and returns the reader of each shard. The thread inherits the
    /// caller's capabilities and CPUs.
    pub fn start(self) -> Result<Vec<PacketReader>> {
        let LiveCapture { links, readers, pool, wakeups, clock, has_whole_frames, config } = self;
        let shared = Arc::new(Shared {
            pool,
            wakeups,
            links: LinksThread::start(links)?,
            clock,
            has_whole_frames,
            has_warned_of_truncation: false.into(),
        });
        let reader = |(shard, parts)| PacketReader::new(shard, parts, shared.clone(), &config);
        Ok(readers.into_iter().enumerate().map(reader).collect())
    }

    fn find(names: &[String], config: &Config) -> Result<Vec<Interface>> {
        let mut interfaces: Vec<Interface> = Vec::new();
        for name in names {
            let found = Interface::find(name, &config.capture)?;
            ensure!(
                interfaces.iter().all(|other| other.status.index != found.status.index),
                "{name} is given twice: name each interface once"
            );
            interfaces.push(found);
        }
        capabilities::check()?;
        Ok(interfaces)
    }

    fn attach(
        mut interfaces: Vec<Interface>,
        has_whole_frames: bool,
        config: &Config,
        shards: Option<usize>,
    ) -> Result<LiveCapture> {
        let (clock, capture) = (Clock::start(), &config.capture);
        let start = clock.now() - capture.merge_delay;
        let load_and_attach = |interfaces: &mut [Interface], plan: &Plan| {
            // With AF_XDP, reader 0 reads the rings too, to merge them with the sockets.
            let ring_shards = if has_whole_frames { 1 } else { plan.shards };
            let loaded = program::load(config, plan.sockets.iter().sum(), ring_shards)?;
            for interface in interfaces {
                interface.start(loaded.program.receiver()?, capture)?;
            }
            anyhow::Ok(loaded)
        };
        let first = Plan::new(&interfaces, has_whole_frames, config, shards)?;
        let mut loaded = load_and_attach(&mut interfaces, &first)?;
        // The maps' sizes follow the queues, and some drivers change those for XDP.
        let plan = Plan::new(&interfaces, has_whole_frames, config, shards)?;
        if plan != first {
            interfaces.iter_mut().for_each(Interface::detach);
            drop(loaded);
            loaded = load_and_attach(&mut interfaces, &plan)?;
        }
        plan.warn_of_fewer_threads(shards);
        let program::Loaded { mut program, pool, free_chunks, wake_buffer, sessions } = loaded;
        let (shards, queue_counts) = (plan.shards, &plan.sockets);
        let open_sockets = || SocketMaps::open(&mut program, &interfaces, queue_counts, capture);
        let (socket_maps, queues) = has_whole_frames.then(open_sockets).transpose()?.unzip();
        let links = Links::new(interfaces, program, socket_maps, sessions, clock.clone(), shards)?;

        let (pool, wakeups) = (Arc::new(pool), Wakeups::new(wake_buffer, shards)?);
        let parts = |shard| {
            let rings = pool.size.rings_of(shard).map(|it| RingReader::new(pool.clone(), it));
            Ok(Parts {
                merge: Merge::new(rings.collect(), clock.origin, start),
                outbox: None,
                mailbox: links.mailboxes[shard].clone(),
                free_chunks: program::open_free_chunks(&free_chunks)?,
            })
        };
        let mut readers = (0..shards).map(parts).collect::<Result<Vec<_>>>()?;
        readers[0].merge.queues = queues.unwrap_or_default();
        if shards > 1 {
            let budget = if has_whole_frames { capture.umem_bytes } else { capture.ring_bytes };
            let (outbox, inboxes) = forward::queues(&wakeups.wakers, budget, clock.origin, start);
            readers[0].outbox = Some(outbox);
            for (reader, inbox) in readers[1..].iter_mut().zip(inboxes) {
                reader.merge.inbox = Some(inbox);
            }
        }
        let config = config.clone();
        Ok(LiveCapture { links, readers, pool, wakeups, clock, has_whole_frames, config })
    }
}

/// What depends on the number of receive queues.
#[derive(PartialEq)]
struct Plan {
    shards: usize,
    /// The AF_XDP sockets of each interface.
    sockets: Vec<u32>,
}

impl Plan {
    fn new(
        interfaces: &[Interface],
        has_sockets: bool,
        config: &Config,
        shards: Option<usize>,
    ) -> Result<Plan> {
        let queues: Vec<_> = interfaces.iter().map(Interface::receive_queues).collect();
        let shards = shards.unwrap_or_else(|| {
            let cpus = std::thread::available_parallelism().map_or(1, usize::from);
            default_shards(queues.iter().sum::<u32>() as usize, cpus)
        });
        let shards = if config.capture.timestamps.is_some() { shards.min(1) } else { shards };
        ensure!((1..=MAX_SHARDS).contains(&shards), "live capture takes 1 to {MAX_SHARDS} threads");
        Ok(Plan { shards, sockets: if has_sockets { queues } else { Vec::new() } })
    }

    fn warn_of_fewer_threads(&self, wanted: Option<usize>) {
        if let Some(wanted) = wanted.filter(|&it| it > self.shards) {
            tracing::warn!("with the switch's timestamps there is one packet thread, not {wanted}");
        }
    }
}

/// A receive queue keeps at most one reader busy. Half of the CPUs are left for the queues.
fn default_shards(receive_queues: usize, cpus: usize) -> usize {
    receive_queues.min(cpus / 2).clamp(1, MAX_DEFAULT_SHARDS)
}
