//! The kernel's table of confirmed sessions, which counts what the rings had no room for.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuHashMap};
use sensor_core::observation::{Note, Sink, Traffic};
use sensor_core::time::Time;
use sensor_ebpf::SessionKey;
use sensor_ebpf::maps::Missed;

use super::Plain;

// Reading or adding a session takes a system call, just when the reader is short of time.
const READS_PER_POLL: usize = 128;
const ADDITIONS_PER_POLL: usize = 128;
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

type KernelTable = PerCpuHashMap<MapData, Plain<SessionKey>, Plain<Missed>>;

pub struct Sessions {
    table: KernelTable,
    possible_cpus: usize,
    /// Each session's counts, as far as they have been reported.
    reported: HashMap<SessionKey, Missed>,
    /// Confirmed, and not yet in the table.
    waiting: BTreeSet<SessionKey>,
    /// What the running sweep has yet to read.
    unread: Vec<SessionKey>,
    /// Whether a ring has dropped since the last sweep began.
    stale: bool,
    next_sweep: Time,
    /// Notes that wait for the next poll.
    notes: Vec<Note>,
    has_warned: bool,
}

impl Sessions {
    pub fn new(table: KernelTable, possible_cpus: usize) -> Sessions {
        Sessions {
            table,
            possible_cpus,
            reported: HashMap::new(),
            waiting: BTreeSet::new(),
            unread: Vec::new(),
            stale: false,
            next_sweep: Time::default(),
            notes: Vec::new(),
            has_warned: false,
        }
    }

    pub fn track(&mut self, key: SessionKey) {
        if !self.reported.contains_key(&key) {
            self.waiting.insert(key);
        }
    }

    /// A few at a time, since a start finds thousands at once.
    pub fn add_waiting(&mut self) {
        for _ in 0..ADDITIONS_PER_POLL {
            let Some(key) = self.waiting.pop_first() else { return };
            let outcome = self.insert(key);
            self.warn_once(outcome);
        }
    }

    pub fn forget(&mut self, key: SessionKey) {
        self.waiting.remove(&key);
        if self.reported.contains_key(&key) {
            let read = self.read(key);
            self.reported.remove(&key);
            let removed = self.table.remove(&Plain(key));
            self.warn_once(read.and(removed.map_err(Into::into)));
        }
    }

    /// Sweeps the table for increases, a part at each call, whenever a ring has `dropped`.
    pub fn report_missed(&mut self, dropped: bool, at: Time, sink: &mut impl Sink) -> Result<()> {
        self.stale |= dropped;
        if self.stale && self.unread.is_empty() && at >= self.next_sweep {
            self.unread.extend(self.reported.keys());
            self.stale = false;
            self.next_sweep = at + SWEEP_INTERVAL;
        }
        for key in self.unread.split_off(self.unread.len().saturating_sub(READS_PER_POLL)) {
            self.read(key).context("cannot read the kernel's session table")?;
        }
        self.notes.drain(..).for_each(|note| sink.note(at, note));
        Ok(())
    }

    /// Sweeps all of the table at once.
    pub fn report_all_missed(&mut self, at: Time, sink: &mut impl Sink) -> Result<()> {
        self.unread = self.reported.keys().copied().collect();
        while !self.unread.is_empty() {
            self.report_missed(false, at, sink)?;
        }
        Ok(())
    }

    fn insert(&mut self, key: SessionKey) -> Result<()> {
        let zeros = vec![Plain(Missed::default()); self.possible_cpus].try_into()?;
        self.table.insert(Plain(key), zeros, 0)?;
        self.reported.insert(key, Missed::default());
        Ok(())
    }

    fn read(&mut self, session: SessionKey) -> Result<()> {
        // It may have been forgotten since the sweep began.
        let Some(reported) = self.reported.get_mut(&session) else { return Ok(()) };
        let mut total = Missed::default();
        for Plain(cpu) in self.table.get(&Plain(session), 0)?.iter() {
            total = combine(&total, cpu, u64::wrapping_add);
        }
        if total != *reported {
            let increase = combine(&total, reported, u64::wrapping_sub);
            self.notes.push(Note::Missed { session, traffic: traffic(&increase) });
            *reported = total;
        }
        Ok(())
    }

    fn warn_once(&mut self, outcome: Result<()>) {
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
