//! Runs an engine's shards on threads of their own, for one stream of frames such as a file.

mod batch;
mod worker;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use sensor_core::engine::{Engine, Order, Reply, Setup, Shard, Shards};
use sensor_core::observation::{MAX_SHARDS, Note, Observation};
use sensor_core::time::Time;
use sensor_ebpf::maps::Slot;
use worker::Worker;

/// One thread reads a file, and it cannot keep more shards than this busy.
const MAX_DEFAULT_SHARDS: usize = 8;

/// Parses `--threads`.
pub fn parser() -> RangedU64ValueParser<usize> {
    (0..=MAX_SHARDS as u64).into()
}

/// How many shards read a file, unless the user says.
pub fn default_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_SHARDS)
}

pub struct ShardThreads {
    workers: Vec<Worker>,
    keeps_payloads: bool,
}

impl ShardThreads {
    /// A single shard gets no thread.
    pub fn engine(setup: &Setup, count: usize) -> Result<Engine<ShardThreads>> {
        let (plant, shards) = setup.build(count);
        let start = |(number, shard)| Worker::start(shard, (count > 1).then_some(number));
        let workers = shards.into_iter().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Engine::with_shards(
            plant,
            ShardThreads { workers, keeps_payloads: setup.keeps_digests() },
        ))
    }

    /// Visits each shard, once it has done all that it was sent.
    pub fn for_each(&mut self, mut visit: impl FnMut(usize, &mut Shard)) {
        for (number, worker) in self.workers.iter_mut().enumerate() {
            visit(number, &mut worker.idle_shard());
        }
    }
}

impl Shards for ShardThreads {
    #[inline(always)]
    fn deliver(&mut self, observation: &Observation<'_>) {
        for shard in observation.shards(self.workers.len() as u32) {
            let worker = &mut self.workers[shard];
            worker.batch.add(observation, self.keeps_payloads);
            worker.send_if_full();
        }
    }

    fn deliver_slots(&mut self, slots: &[Slot], first_frame: u64) {
        let shards = self.workers.len() as u32;
        // Topic resolution never fits in a slot, so each packet has one shard.
        for (slot, frame) in slots.iter().zip(first_frame..) {
            self.workers[slot.record.session.shard(shards) as usize].batch.add_slot(slot, frame);
        }
        self.workers.iter_mut().for_each(Worker::send_if_full);
    }

    fn note(&mut self, at: Time, note: Note) {
        let shards = self.workers.len() as u32;
        for (worker, number) in self.workers.iter_mut().zip(0..) {
            let own = match note {
                // Every shard may have lost packets, but the frames count once.
                Note::Dropped { stage, .. } if number > 0 => Note::Dropped { stage, frames: 0 },
                Note::Warning(_) | Note::CrcErrors(_) if number > 0 => continue,
                Note::Missed { session, .. } if session.shard(shards) != number => continue,
                _ => note.clone(),
            };
            worker.batch.add_note(at, own);
            worker.send_if_full();
        }
    }

    fn give(&mut self, order: Order) {
        self.workers.iter_mut().for_each(|worker| worker.send(Some(order.clone())));
    }

    fn collect(&mut self, replies: &mut Vec<Reply>) {
        replies.extend(self.workers.iter_mut().map(Worker::reply));
    }
}
