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
        LiveCapture::attach(LiveCapture::find(names, config)?, &[], config, shards)
    }

    /// Captures whole UM frames through AF_XDP. The host's network stack does not get them.
    pub fn open_af_xdp(
        names: &[String],
        config: &Config,
        shards: Option<usize>,
    ) -> Result<LiveCapture> {
        let interfaces = LiveCapture::find(names, config)?;
        let queue_counts = af_xdp::count_queues(&interfaces, &config.capture)?;
        LiveCapture::attach(interfaces, &queue_counts, config, shards)
    }

    pub fn has_whole_frames(&self) -> bool {
        self.has_whole_frames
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
        queue_counts: &[u32],
        config: &Config,
        shards: Option<usize>,
    ) -> Result<LiveCapture> {
        let shards = shards.unwrap_or_else(|| {
            let queues = interfaces.iter().map(|it| it.receive_queues() as usize).sum();
            default_shards(queues, std::thread::available_parallelism().map_or(1, usize::from))
        });
        let shards = match config.capture.timestamps {
            Some(_) if shards > 1 => {
                tracing::warn!(
                    "with the switch's timestamps there is one packet thread, not {shards}"
                );
                1
            }
            _ => shards,
        };
        ensure!((1..=MAX_SHARDS).contains(&shards), "live capture takes 1 to {MAX_SHARDS} threads");
        let (clock, capture) = (Clock::start(), &config.capture);
        let has_whole_frames = !queue_counts.is_empty();
        // With AF_XDP, reader 0 reads the rings too, to merge them with the sockets.
        let ring_shards = if has_whole_frames { 1 } else { shards };
        let program::Loaded { mut program, pool, free_chunks, wake_buffer, sessions } =
            program::load(config, queue_counts.iter().sum(), ring_shards)?;
        let start = clock.now() - capture.merge_delay;
        for interface in &mut interfaces {
            interface.start(program.fd()?, capture)?;
        }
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

/// A receive queue keeps at most one reader busy. Half of the CPUs are left for the queues.
fn default_shards(receive_queues: usize, cpus: usize) -> usize {
    receive_queues.min(cpus / 2).clamp(1, MAX_DEFAULT_SHARDS)
}
