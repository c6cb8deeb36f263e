//! The kernel's map of confirmed sessions, which counts their packets when a ring is full.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuHashMap};
use sensor_core::observation::Traffic;
use sensor_core::time::Time;
use sensor_ebpf::SessionKey;
use sensor_ebpf::maps::Missed;

use super::AyaPod;

/// Each read is a system call, and a long sweep would delay the next query of the links.
const READS_PER_POLL: usize = 2048;
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

type KernelMap = PerCpuHashMap<MapData, AyaPod<SessionKey>, AyaPod<Missed>>;

pub struct SessionMap {
    table: KernelMap,
    possible_cpus: usize,
    /// Each session's counts, as last reported.
    reported: HashMap<SessionKey, Missed>,
    /// The sessions that the current sweep has yet to read.
    unread: Vec<SessionKey>,
    /// Whether a ring has dropped since the last sweep began.
    stale: bool,
    next_sweep: Time,
    /// What has been read since the last poll.
    found: Vec<(SessionKey, Traffic)>,
    has_warned: bool,
}

impl SessionMap {
    pub fn new(table: KernelMap, possible_cpus: usize) -> SessionMap {
        SessionMap {
            table,
            possible_cpus,
            reported: HashMap::new(),
            unread: Vec::new(),
            stale: false,
            next_sweep: Time::default(),
            found: Vec::new(),
            has_warned: false,
        }
    }

    pub fn track(&mut self, key: SessionKey) {
        if !self.reported.contains_key(&key) {
            let outcome = self.insert(key);
            self.warn_once(outcome);
        }
    }

    pub fn forget(&mut self, key: SessionKey) {
        if self.reported.contains_key(&key) {
            let read = self.read(key);
            self.reported.remove(&key);
            let removed = self.table.remove(&AyaPod(key));
            self.warn_once(read.and(removed.map_err(Into::into)));
        }
    }

    /// After a ring has `dropped` packets, finds whose they were. Each call reads part of the map,
    /// or all of it after a stall.
    pub fn missed(
        &mut self,
        dropped: bool,
        has_stalled: bool,
        now: Time,
    ) -> Result<Vec<(SessionKey, Traffic)>> {
        self.stale |= dropped;
        if self.stale && (has_stalled || (self.unread.is_empty() && now >= self.next_sweep)) {
            self.unread = self.reported.keys().copied().collect();
            self.stale = false;
            self.next_sweep = now + SWEEP_INTERVAL;
        }
        let left = if has_stalled { 0 } else { self.unread.len().saturating_sub(READS_PER_POLL) };
        for key in self.unread.split_off(left) {
            self.read(key).context("cannot read the kernel's session table")?;
        }
        Ok(std::mem::take(&mut self.found))
    }

    fn insert(&mut self, key: SessionKey) -> Result<()> {
        let zeros = vec![AyaPod(Missed::default()); self.possible_cpus].try_into()?;
        self.table.insert(AyaPod(key), zeros, 0)?;
        self.reported.insert(key, Missed::default());
        Ok(())
    }

    fn read(&mut self, session: SessionKey) -> Result<()> {
        // The session may have been removed since the sweep began.
        let Some(reported) = self.reported.get_mut(&session) else { return Ok(()) };
        let mut total = Missed::default();
        for AyaPod(cpu) in self.table.get(&AyaPod(session), 0)?.iter() {
            total = combine(&total, cpu, u64::wrapping_add);
        }
        if total != *reported {
            let increase = combine(&total, reported, u64::wrapping_sub);
            self.found.push((session, traffic(&increase)));
            *reported = total;
        }
        Ok(())
    }

    pub fn warn_once(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "cannot update the kernel's session table ({error:#}): some sessions' counts \
                 will fall short if a ring overflows"
            );
        }
    }
}

/// Applies a wrapping `operation` to each pair of counters.
fn combine(a: &Missed, b: &Missed, operation: fn(u64, u64) -> u64) -> Missed {
    let narrow = |a: u32, b: u32| operation(a.into(), b.into()) as u32;
    Missed {
        bytes: std::array::from_fn(|i| operation(a.bytes[i], b.bytes[i])),
        packets: std::array::from_fn(|i| narrow(a.packets[i], b.packets[i])),
        ncf_entries: std::array::from_fn(|i| narrow(a.ncf_entries[i], b.ncf_entries[i])),
        nak_entries: narrow(a.nak_entries, b.nak_entries),
    }
}

fn traffic(missed: &Missed) -> Traffic {
    Traffic {
        packets: missed.packets.map(u64::from),
        bytes: missed.bytes,
        nak_entries: missed.nak_entries.into(),
        ncf_entries: missed.ncf_entries.map(u64::from),
    }
}
