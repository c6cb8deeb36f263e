//! Live capture through the XDP program, or through packet sockets.

mod af_packet;
mod af_xdp;
mod attach;
mod clock;
mod forward;
mod frame_queue;
mod hold;
mod interface;
mod links;
mod merge;
mod plan;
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

pub use af_packet::try_packet_ring;
use af_xdp::SocketMaps;
use anyhow::{Result, ensure};
use caps::Capability;
use clock::Clock;
use frame_queue::FrameQueue;
use interface::Interface;
use links::{Kernel, Links, LinksThread, Xdp};
use merge::Merge;
use plan::Plan;
use pool::Pool;
pub use reader::PacketReader;
use reader::{Parts, Shared};
use ring::RingReader;
use sensor_core::time::Time;
pub use wake::Waker;
use wake::Wakeups;

use super::capabilities;
use crate::config::Config;

/// Lets aya copy a type in and out of maps.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct AyaPod<T>(T);

#[allow(unsafe_code, reason = "maps are copied to and from the kernel")]
// SAFETY: bytemuck's `Pod` promises all that aya's does: no padding, and no invalid bits.
unsafe impl<T: bytemuck::Pod> aya::Pod for AyaPod<T> {}

/// A capture on some interfaces, until this or the last of its readers is dropped. Their frames are
/// merged by time like those of one interface.
pub struct LiveCapture {
    links: Links,
    /// By shard.
    readers: Vec<Parts>,
    pool: Option<Arc<Pool>>,
    wakeups: Wakeups,
    clock: Clock,
    has_whole_frames: bool,
    config: Config,
}

impl LiveCapture {
    /// Starts no thread. Without `shards`, their number follows the machine and the interfaces.
    pub fn open(names: &[String], config: &Config, shards: Option<usize>) -> Result<LiveCapture> {
        LiveCapture::attach(
            LiveCapture::find(names, config, capabilities::FOR_XDP)?,
            false,
            config,
            shards,
        )
    }

    /// Captures whole UM frames through AF_XDP. The host's network stack does not get them.
    pub fn open_af_xdp(
        names: &[String],
        config: &Config,
        shards: Option<usize>,
    ) -> Result<LiveCapture> {
        let interfaces = LiveCapture::find(names, config, capabilities::FOR_XDP)?;
        af_xdp::check_unused(&interfaces, &config.capture)?;
        LiveCapture::attach(interfaces, true, config, shards)
    }

    /// Captures a copy of every frame through packet sockets, with no BPF program.
    pub fn open_af_packet(
        names: &[String],
        config: &Config,
        shards: Option<usize>,
    ) -> Result<LiveCapture> {
        let mut interfaces = LiveCapture::find(names, config, capabilities::FOR_AF_PACKET)?;
        let plan = Plan::new(&interfaces, false, config, shards)?;
        plan.warn_of_fewer_threads(shards);
        let (clock, capture) = (Clock::start(), &config.capture);
        let start = clock.now() - capture.merge_delay;
        let (sockets, queues) = af_packet::open(names.len(), capture, &clock)?.into_iter().unzip();
        let kernel = Kernel::PacketSockets(sockets);
        for (nth, interface) in interfaces.iter_mut().enumerate() {
            interface.start(kernel.receiver(nth)?, capture)?;
        }
        let links = Links::new(interfaces, kernel, clock.clone(), plan.shards)?;
        let merges =
            (0..plan.shards).map(|_| Merge::new(Vec::new(), clock.origin, start)).collect();
        LiveCapture::connect(links, merges, queues, capture.ring_bytes, (clock, start), config)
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

    fn find(names: &[String], config: &Config, needs: &[Capability]) -> Result<Vec<Interface>> {
        let mut interfaces: Vec<Interface> = Vec::new();
        for name in names {
            let found = Interface::find(name, &config.capture)?;
            ensure!(
                interfaces.iter().all(|other| other.status.index != found.status.index),
                "{name} is given twice: name each interface once"
            );
            interfaces.push(found);
        }
        capabilities::check(needs)?;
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
        let kernel = Kernel::Xdp(Box::new(Xdp { program, socket_maps, sessions }));
        let links = Links::new(interfaces, kernel, clock.clone(), shards)?;

        let pool = Arc::new(pool);
        let merge = |shard| {
            let rings = pool.size.rings_of(shard).map(|it| RingReader::new(pool.clone(), it));
            Merge::new(rings.collect(), clock.origin, start)
        };
        let (merges, queues) = ((0..shards).map(merge).collect(), queues.unwrap_or_default());
        let budget = if has_whole_frames { capture.umem_bytes } else { capture.ring_bytes };
        let mut live = LiveCapture::connect(links, merges, queues, budget, (clock, start), config)?;
        for reader in &mut live.readers {
            reader.free_chunks = Some(program::open_free_chunks(&free_chunks)?);
        }
        live.wakeups.listen_to(wake_buffer, pool.clone())?;
        Ok(LiveCapture { pool: Some(pool), ..live })
    }

    /// Makes a reader of each merge. Reader 0 gets the `queues`, and `budget` bytes for what it
    /// forwards to the others. No packet is older than `start`.
    fn connect(
        links: Links,
        merges: Vec<Merge>,
        queues: Vec<Box<dyn FrameQueue>>,
        budget: usize,
        (clock, start): (Clock, Time),
        config: &Config,
    ) -> Result<LiveCapture> {
        let (wakeups, has_whole_frames) = (Wakeups::new(merges.len())?, !queues.is_empty());
        let parts = |(merge, mailbox)| Parts { merge, outbox: None, mailbox, free_chunks: None };
        let mut readers: Vec<_> =
            merges.into_iter().zip(links.mailboxes.clone()).map(parts).collect();
        readers[0].merge.queues = queues;
        if readers.len() > 1 {
            let (outbox, inboxes) = forward::queues(&wakeups.wakers, budget, clock.origin, start);
            readers[0].outbox = Some(outbox);
            for (reader, inbox) in readers[1..].iter_mut().zip(inboxes) {
                reader.merge.inbox = Some(inbox);
            }
        }
        let config = config.clone();
        Ok(LiveCapture { links, readers, pool: None, wakeups, clock, has_whole_frames, config })
    }
}
