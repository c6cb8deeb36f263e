//! What follows from the number of receive queues: the packet threads, and the AF_XDP sockets.

use anyhow::{Result, ensure};
use sensor_core::observation::MAX_SHARDS;

use super::interface::Interface;
use crate::config::Config;

const MAX_DEFAULT_SHARDS: usize = 8;

#[derive(PartialEq)]
pub struct Plan {
    pub shards: usize,
    /// The AF_XDP sockets of each interface.
    pub sockets: Vec<u32>,
}

impl Plan {
    pub fn new(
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

    pub fn warn_of_fewer_threads(&self, wanted: Option<usize>) {
        if let Some(wanted) = wanted.filter(|&it| it > self.shards) {
            tracing::warn!("with the switch's timestamps there is one packet thread, not {wanted}");
        }
    }
}

/// A receive queue keeps at most one reader busy. Half of the CPUs are left for the queues.
pub fn default_shards(receive_queues: usize, cpus: usize) -> usize {
    receive_queues.min(cpus / 2).clamp(1, MAX_DEFAULT_SHARDS)
}
