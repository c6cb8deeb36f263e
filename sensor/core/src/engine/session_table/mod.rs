//! A shard's confirmed sessions: finding them, and giving them their packets and their sweeps.

mod owners;
mod retirement;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use owners::PortOwners;
use sensor_ebpf::maps::Slot;
use sensor_ebpf::{Kind, Record, SessionKey};

use super::Shared;
use super::orders::Reports;
use super::session::{PlainRun, SessionState};
use crate::observation::{Observation, SLOTS_AT_ONCE};
use crate::prefetch;
use crate::report::{self, Retired, SessionId};
use crate::time::Time;

/// Up to this many sessions stay in the CPU's cache, so prefetching them only costs time.
const FEW_SESSIONS: usize = 200;

#[repr(C, align(64))]
struct Entry {
    /// Since when sweeps skip the session, because it has ended.
    ended: Option<Time>,
    /// Whether its DATA or an SM has shown that it holds its address and port.
    owns_endpoint: bool,
    session: SessionState,
}

/// Most packets never call the function, and so do not read the entry.
#[inline(always)]
fn session_in<'a>(
    entries: &'a mut [Option<Box<Entry>>],
    slot: u32,
) -> impl FnOnce() -> &'a mut SessionState {
    move || &mut { entries }[slot as usize].as_mut().expect("an open run has its entry").session
}

#[derive(Default)]
pub struct SessionTable {
    /// These three are by slot. Most packets and most skipped sweeps read no entry.
    runs: Vec<PlainRun>,
    next_sweeps: Vec<Time>,
    entries: Vec<Option<Box<Entry>>>,
    free: Vec<u32>,
    /// The keys are not stored here, so that this table fits in the CPU's cache.
    by_key: HashTable<u32>,
    hasher: RandomState,
    by_name: BTreeMap<SessionId, u32>,
    pub owners: PortOwners,
    /// The slots of the sessions that have not ended.
    active: BTreeSet<u32>,
    ended: BTreeSet<(Time, u32)>,
    retired: Arc<Retired>,
    omitted: u64,
    /// By slot: the reports that have been made for the present order.
    reports: Vec<Option<(SessionId, Arc<report::Session>)>>,
}

impl SessionTable {
    /// The caller has taken a place in the quota.
    pub fn insert(&mut self, key: SessionKey, at: Time, shared: &mut Shared) -> &mut SessionState {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.runs.push(PlainRun::default());
            self.next_sweeps.push(Time::default());
            self.entries.push(None);
            self.entries.len() as u32 - 1
        });
        let session = SessionState::new(key, slot, at, shared);
        self.runs[slot as usize] = PlainRun::closed(key);
        self.next_sweeps[slot as usize] = Time::default();
        let hash_of = |&slot: &u32| self.hasher.hash_one(self.runs[slot as usize].key);
        self.by_key.insert_unique(self.hasher.hash_one(key), slot, hash_of);
        self.by_name.insert(session.name.session_id(), slot);
        self.active.insert(slot);
        let entry = Box::new(Entry { ended: None, owns_endpoint: false, session });
        &mut self.entries[slot as usize].insert(entry).session
    }

    #[inline(always)]
    fn find(&self, key: SessionKey) -> Option<u32> {
        let has_key = |&slot: &u32| self.runs[slot as usize].has_key(&key);
        self.by_key.find(self.hasher.hash_one(key), has_key).copied()
    }

    /// Prefetches the record's session, and returns its likely slot. Comparing keys would wait for
    /// the session to load.
    #[inline(always)]
    fn guess(&self, record: &Record) -> u32 {
        let slot =
            self.by_key.find(self.hasher.hash_one(record.session), |_| true).map_or(0, |it| *it);
        prefetch::line(self.runs.as_ptr().wrapping_add(slot as usize));
        if record.kind() != Kind::Original && self.is_large() {
            self.prefetch(slot);
        }
        slot
    }

    /// Returns how many of the packets are not originals.
    #[inline(never)]
    pub fn guess_all(&self, packets: &[Slot], guesses: &mut [u32]) -> usize {
        let mut others = 0;
        for (packet, guess) in packets.iter().zip(guesses) {
            *guess = self.guess(&packet.record);
            others += usize::from(packet.record.kind() != Kind::Original);
        }
        others
    }

    /// Prefetches the repairs and the losses that the packets are about. Each pass follows pointers
    /// that the pass before has loaded.
    #[inline(never)]
    pub fn prefetch_losses(&self, packets: &[Slot], guesses: &[u32], shared: &Shared) {
        let mut repairs = [None; SLOTS_AT_ONCE];
        for ((packet, &slot), repair) in packets.iter().zip(guesses).zip(&mut repairs) {
            if packet.record.kind() != Kind::Original {
                let packet = Observation::of_slot(packet, 0);
                *repair = self.at(slot).and_then(|it| it.prefetch_repair(&packet, shared));
            }
        }
        repairs.into_iter().flatten().for_each(|repair| shared.losses.prefetch_losses_of(repair));
    }

    /// Takes packets as long as each continues the run that was guessed for it. Returns how many.
    /// It leaves a packet whose whole body is in its slot, since that one may need a digest.
    #[inline(never)]
    pub fn take_plain(&mut self, packets: &[Slot], guesses: &[u32], shared: &mut Shared) -> usize {
        let (runs, entries) = (&mut self.runs[..], &mut self.entries[..]);
        let is_taken = |&(packet, &slot): &(&Slot, &u32)| {
            let Some(run) = runs.get_mut(slot as usize) else { return false };
            let is_cut =
                usize::from(packet.captured) == Slot::BODY && packet.body_len > packet.captured;
            if !run.has_key(&packet.record.session) || !is_cut {
                return false;
            }
            let observation = Observation { body: &packet.body, ..Observation::of_slot(packet, 0) };
            run.take(&observation, session_in(entries, slot), shared)
        };
        let taken = packets.iter().zip(guesses).take_while(is_taken).count();
        shared.health.counts.lbtrm_frames += taken as u64;
        taken
    }

    /// As [`Self::deliver`], for a packet that [`Self::take_plain`] has left.
    #[inline]
    pub fn deliver_guessed(
        &mut self,
        guess: u32,
        observation: &Observation<'_>,
        shared: &mut Shared,
    ) -> bool {
        let key = observation.record.session;
        // A free slot has the default key, as has a packet that names no session.
        let is_right =
            key.id != 0 && self.runs.get(guess as usize).is_some_and(|run| run.has_key(&key));
        if is_right && observation.record.kind() != Kind::Original {
            self.deliver_to_session(guess, observation, shared);
            return true;
        }
        self.deliver(observation, shared)
    }

    #[inline(never)]
    pub fn prefetch(&self, slot: u32) {
        if let Some(Some(entry)) = self.entries.get(slot as usize) {
            prefetch::whole(&**entry);
        }
    }

    /// Whether the sessions are so many that loops over them should prefetch.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        self.runs.len() > FEW_SESSIONS
    }

    /// False if the session is not in the table.
    #[inline(always)]
    pub fn deliver(&mut self, observation: &Observation<'_>, shared: &mut Shared) -> bool {
        let Some(slot) = self.find(observation.record.session) else { return false };
        let session = session_in(&mut self.entries, slot);
        let run = &mut self.runs[slot as usize];
        if run.take(observation, session, shared) {
            run.add_digest(observation, shared);
            shared.health.counts.lbtrm_frames += 1;
        } else {
            self.deliver_to_session(slot, observation, shared);
        }
        true
    }

    #[inline(never)]
    fn deliver_to_session(
        &mut self,
        slot: u32,
        observation: &Observation<'_>,
        shared: &mut Shared,
    ) {
        let (kind, is_large) = (observation.record.kind(), self.is_large());
        let Some((entry, run)) = self.wake(slot, shared) else { return };
        let is_repair = matches!(kind, Kind::Nak | Kind::Retransmission | Kind::Ncf);
        if is_large && is_repair {
            entry.session.prefetch_recovery();
            entry.session.sequence.index.prefetch(&shared.originals);
        }
        entry.session.observe(observation, shared);
        if is_repair {
            return run.follow_trail(&entry.session);
        }
        run.open(&entry.session, shared);
        if matches!(kind, Kind::Original | Kind::SessionMessage)
            && !std::mem::replace(&mut entry.owns_endpoint, true)
            && let Some((older, newer)) = self.owners.add(observation)
            && let Some(session) = self.activate(older.key, shared)
        {
            session.restart(newer.at, newer.frame, shared);
        }
    }

    /// The entry with its run flushed. The next sweep will visit it, even if it had ended.
    #[inline(always)]
    fn wake(&mut self, slot: u32, shared: &mut Shared) -> Option<(&mut Entry, &mut PlainRun)> {
        let entry = self.entries[slot as usize].as_mut()?;
        if let Some(since) = entry.ended.take() {
            self.ended.remove(&(since, slot));
            self.active.insert(slot);
            shared.quotas.ended_sessions.release(1);
        }
        self.next_sweeps[slot as usize] = Time::default();
        let run = &mut self.runs[slot as usize];
        run.flush(&mut entry.session);
        Some((entry, run))
    }

    /// Finds the session, and makes sweeps visit it again if it had ended.
    pub fn activate(&mut self, key: SessionKey, shared: &mut Shared) -> Option<&mut SessionState> {
        let (entry, run) = self.wake(self.find(key)?, shared)?;
        run.close();
        Some(&mut entry.session)
    }

    /// For a change that does not concern the run: names, or a loss's timer.
    #[inline(always)]
    pub fn at_mut(&mut self, slot: u32) -> Option<&mut SessionState> {
        let entry = self.entries[slot as usize].as_mut()?;
        self.runs[slot as usize].flush(&mut entry.session);
        Some(&mut entry.session)
    }

    /// As [`Self::at_mut`]. The next sweep will visit the session, unless it has ended.
    pub fn get_mut(&mut self, key: SessionKey) -> Option<&mut SessionState> {
        let slot = self.find(key)?;
        self.next_sweeps[slot as usize] = Time::default();
        self.at_mut(slot)
    }

    /// The session may lack the originals of its run.
    #[inline(always)]
    pub fn at(&self, slot: u32) -> Option<&SessionState> {
        Some(&self.entries.get(slot as usize)?.as_ref()?.session)
    }

    pub fn get(&self, key: SessionKey) -> Option<&SessionState> {
        self.at(self.find(key)?)
    }

    pub fn all(&self) -> impl Iterator<Item = &SessionState> {
        self.entries.iter().flatten().map(|entry| &entry.session)
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn active(&self) -> usize {
        self.active.len()
    }

    /// Includes ended sessions and free slots.
    pub fn slots(&self) -> impl Iterator<Item = u32> + use<> {
        0..self.entries.len() as u32
    }

    /// The slots of the sessions that need a sweep at that time.
    pub fn due(&self, now: Time) -> impl Iterator<Item = u32> {
        self.active.iter().copied().filter(move |&slot| self.next_sweeps[slot as usize] <= now)
    }

    /// Returns the session, and whether it has just ended. None if it had ended before.
    pub fn sweep(
        &mut self,
        slot: u32,
        now: Time,
        at_end: bool,
        shared: &mut Shared,
    ) -> Option<(&mut SessionState, bool)> {
        let entry = self.entries[slot as usize].as_mut().filter(|entry| entry.ended.is_none())?;
        let (session, run) = (&mut entry.session, &mut self.runs[slot as usize]);
        run.flush(session);
        session.sweep(now, at_end, shared);
        let (has_ended, next_sweep) =
            (!at_end && session.has_ended(now), session.next_sweep(shared));
        if has_ended {
            entry.ended = Some(now);
            self.ended.insert((now, slot));
            self.active.remove(&slot);
            shared.quotas.ended_sessions.force_take();
        }
        self.next_sweeps[slot as usize] = next_sweep.unwrap_or_default();
        match has_ended || next_sweep.is_some() {
            // The next packet must wake the session, so it must not go to the run.
            true => run.close(),
            false => _ = run.open(session, shared),
        }
        Some((session, has_ended))
    }

    /// Call after a flush and a change of the session's topics, which the run may refer to.
    pub fn close_run(&mut self, slot: u32) {
        self.runs[slot as usize].close();
    }

    /// Makes one session's report for [`Self::take_reports`]. Returns whether it is a new one.
    pub fn report(&mut self, slot: u32, now: Time, shared: &Shared) -> bool {
        self.reports.resize(self.entries.len(), None);
        let Some(session) = self.at_mut(slot) else { return false };
        let has_changed = session.has_changed();
        self.reports[slot as usize] =
            Some((session.name.session_id(), session.report(now, shared)));
        has_changed
    }

    pub fn take_reports(&mut self) -> Reports {
        let sessions = self.reports.drain(..).flatten().collect();
        Reports { sessions, omitted: self.omitted, retired: Arc::clone(&self.retired) }
    }
}
