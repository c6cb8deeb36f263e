//! The confirmed sessions: finding them, sweeping them, and retiring those that have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;
use sensor_ebpf::{Kind, Record, SessionKey};
use smallvec::SmallVec;

use super::Shared;
use super::session::SessionState;
use crate::observation::Observation;
use crate::prefetch;
use crate::report::{self, Retired};
use crate::time::Time;

/// When the table is full, one of this many oldest ended sessions is retired. One with no
/// unrecovered loss is preferred.
const RETIREMENT_CANDIDATES: usize = 64;

const HOST_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// How much of a slot an original touches.
const HOT_BYTES: usize = 192;

/// What an original touches comes first, so that it takes few cache lines.
#[repr(C, align(64))]
struct Slot {
    /// Whether its DATA or an SM has shown that it holds its address and port.
    owns_endpoint: bool,
    /// The session has ended, so sweeps skip it.
    is_inactive: bool,
    session: SessionState,
    inactive_since: Time,
}

/// A cache from session id to slot. `expect` fills it, and `deliver` checks what it finds there.
struct Hints([u32; 1 << 10]);

impl Default for Hints {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Hints {
    #[inline(always)]
    fn of(&mut self, key: SessionKey) -> &mut u32 {
        &mut self.0[key.id as usize % self.0.len()]
    }
}

/// The session that uses an address and port, with its first DATA or SM.
#[derive(Clone, Copy)]
struct PortOwner {
    key: SessionKey,
    vlan: u16,
    at: Time,
    frame: u64,
}

fn endpoint(key: SessionKey) -> SocketAddrV4 {
    SocketAddrV4::new(key.address.into(), key.port)
}

#[derive(Default)]
pub struct SessionTable {
    /// A free slot holds a blank session, which nothing refers to.
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// Indexes into `slots`. The keys are not stored here, so that this table fits in the CPU
    /// cache.
    by_key: HashTable<u32>,
    hasher: RandomState,
    by_name: BTreeMap<(SocketAddrV4, u32), usize>,
    /// The session that last began on each address and port, in each VLAN.
    owners: HashMap<SocketAddrV4, SmallVec<[PortOwner; 1]>>,
    hints: Hints,
    active: Vec<usize>,
    inactive: BTreeSet<(Time, usize)>,
    pub retired: Arc<Retired>,
    pub omitted: u64,
    next_host_check: Time,
    /// The final reports of ended sessions. None if the caller has not asked for them.
    ended: Option<Vec<Arc<report::Session>>>,
}

impl SessionTable {
    pub fn new(keeps_ended_reports: bool) -> Self {
        Self { ended: keeps_ended_reports.then(Vec::new), ..Self::default() }
    }

    pub fn take_ended(&mut self) -> Vec<Arc<report::Session>> {
        self.ended.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn insert(&mut self, key: SessionKey, at: Time, shared: &mut Shared) -> &mut SessionState {
        shared.quotas.sessions.force_take();
        let mut session = SessionState::new(key, at);
        session.look_up_profiles(at, shared);
        let endpoint = session.name.endpoint;
        let slot = Slot { session, owns_endpoint: false, is_inactive: false, inactive_since: at };
        let index = self.free.pop().unwrap_or(self.slots.len());
        match self.slots.get_mut(index) {
            Some(free) => *free = slot,
            None => self.slots.push(slot),
        }
        let hash_of = |&index: &u32| self.hasher.hash_one(self.slots[index as usize].session.key);
        self.by_key.insert_unique(self.hasher.hash_one(key), index as u32, hash_of);
        self.by_name.insert((endpoint, key.id), index);
        self.active.push(index);
        &mut self.slots[index].session
    }

    /// Prefetches the session of a record that will be delivered soon.
    #[inline(always)]
    pub fn expect(&mut self, record: &Record) {
        // Comparing keys would wait for the slot to load. A wrong guess costs only time.
        let Some(&index) = self.by_key.find(self.hasher.hash_one(record.session), |_| true) else {
            return;
        };
        *self.hints.of(record.session) = index;
        let slot = &self.slots[index as usize];
        prefetch::start(slot, HOT_BYTES);
        if record.kind() != Kind::Original {
            slot.session.prefetch_cold();
        }
    }

    /// False if the session is not in the table.
    #[inline(always)]
    pub fn deliver(&mut self, observation: &Observation<'_>, shared: &mut Shared) -> bool {
        let Some(slot) = self.activate_slot(observation.record.session) else { return false };
        slot.session.observe(observation, shared);
        if !slot.owns_endpoint
            && matches!(observation.record.kind(), Kind::Original | Kind::SessionMessage)
        {
            slot.owns_endpoint = true;
            self.take_endpoint(observation, shared);
        }
        true
    }

    #[cold]
    fn take_endpoint(&mut self, observation: &Observation<'_>, shared: &Shared) {
        let Observation { at, frame, record, .. } = *observation;
        let new_owner = PortOwner { key: record.session, vlan: record.vlan, at, frame };
        let owners = self.owners.entry(endpoint(new_owner.key)).or_default();
        let Some(owner) = owners.iter_mut().find(|owner| owner.vlan == new_owner.vlan) else {
            return owners.push(new_owner);
        };
        // A packet that waited as a candidate may be older than the present owner's first packet.
        let (older, newer) =
            if owner.at <= new_owner.at { (*owner, new_owner) } else { (new_owner, *owner) };
        *owner = newer;
        if let Some(session) = self.activate(older.key) {
            session.restart(newer.at, newer.frame, shared);
        }
    }

    #[inline(never)]
    fn index_of(&self, key: SessionKey) -> Option<usize> {
        let has_key = |&index: &u32| self.slots[index as usize].session.key == key;
        self.by_key.find(self.hasher.hash_one(key), has_key).map(|&index| index as usize)
    }

    pub fn active(&self) -> usize {
        self.active.len()
    }

    #[inline(always)]
    fn activate_slot(&mut self, key: SessionKey) -> Option<&mut Slot> {
        let mut index = *self.hints.of(key) as usize;
        // A free slot has the id 0.
        if key.id == 0 || self.slots.get(index).is_none_or(|slot| slot.session.key != key) {
            index = self.index_of(key)?;
        }
        let slot = &mut self.slots[index];
        if slot.is_inactive {
            reactivate(slot, index, &mut self.inactive, &mut self.active);
        }
        Some(slot)
    }

    /// Finds the session, and makes sweeps visit it again if it had ended.
    pub fn activate(&mut self, key: SessionKey) -> Option<&mut SessionState> {
        Some(&mut self.activate_slot(key)?.session)
    }

    pub fn get(&self, key: SessionKey) -> Option<&SessionState> {
        Some(&self.slots[self.index_of(key)?].session)
    }

    pub fn in_order(&self) -> impl Iterator<Item = &SessionState> {
        self.by_name.values().map(|&index| &self.slots[index].session)
    }

    /// Includes ended sessions and the blank ones in free slots.
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut SessionState> {
        self.slots.iter_mut().map(|slot| &mut slot.session)
    }

    pub fn get_mut(&mut self, key: SessionKey) -> Option<&mut SessionState> {
        let index = self.index_of(key)?;
        Some(&mut self.slots[index].session)
    }

    /// The session that last began on the packet's address and port, in the packet's VLAN.
    fn owner(&self, record: &Record) -> Option<PortOwner> {
        let owners = self.owners.get(&endpoint(record.session))?;
        owners.iter().find(|owner| owner.vlan == record.vlan).copied()
    }

    pub fn has_older_at_endpoint(&self, packet: &Observation<'_>) -> bool {
        self.owner(packet.record).is_some_and(|owner| owner.at <= packet.at)
    }

    pub fn has_live_at_endpoint(&self, record: &Record) -> bool {
        self.owner(record).and_then(|it| self.get(it.key)).is_some_and(|it| !it.has_exited())
    }

    /// For an ICMP error, which may be mirrored in another VLAN than the multicast.
    pub fn newest_at_endpoint(&mut self, record: &Record) -> Option<&mut SessionState> {
        let only = || self.owners.get(&endpoint(record.session)).filter(|all| all.len() == 1);
        let owner = self.owner(record).or_else(|| Some(only()?[0]))?;
        self.activate(owner.key)
    }

    /// Removes hosts that have no receiver left from all sessions at once. If sessions dropped a
    /// host one by one, that host's counter in the metrics would fall.
    pub fn drop_past_hosts(&mut self, now: Time, shared: &mut Shared) {
        if now < self.next_host_check || !std::mem::take(&mut shared.receivers_have_gone) {
            return;
        }
        self.next_host_check = now + HOST_CHECK_INTERVAL;
        let present: HashSet<_> = self.slots.iter().flat_map(|slot| slot.session.hosts()).collect();
        self.slots.iter_mut().for_each(|slot| slot.session.keep_hosts(&present));
        let Retired { all, by_labels } = Arc::make_mut(&mut self.retired);
        for tally in by_labels.values_mut().chain([all]) {
            report::keep_hosts(Arc::make_mut(&mut tally.hosts), &mut tally.of_past_hosts, &present);
        }
    }

    pub fn sweep(&mut self, now: Time, shared: &mut Shared) {
        self.active.retain(|&index| {
            // Sessions mostly stay in the order in which they were given their slots.
            prefetch_in_turn(&self.slots, |ahead| Some(index + ahead));
            let slot = &mut self.slots[index];
            slot.session.sweep(now, false, shared);
            if slot.session.has_ended(now) {
                (slot.is_inactive, slot.inactive_since) = (true, now);
                self.inactive.insert((now, index));
                if let Some(ended) =
                    self.ended.as_mut().filter(|ended| ended.len() < shared.quotas.sessions.limit)
                {
                    slot.session.forget_report();
                    ended.push(slot.session.report(now, shared));
                }
            }
            !slot.is_inactive
        });
    }

    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        self.by_name.values().for_each(|&index| self.slots[index].session.finish(now, shared));
    }

    /// Retires one session that ended before that time.
    pub fn retire_ended(&mut self, before: Time, shared: &mut Shared) -> Option<SessionKey> {
        let &(_, index) = self.inactive.first().filter(|(since, _)| *since < before)?;
        Some(self.retire(index, shared))
    }

    pub fn retire_for_room(&mut self, shared: &mut Shared) -> Option<SessionKey> {
        let unrecovered = |&index: &usize| self.slots[index].session.losses().unrecovered();
        let mut oldest = self.inactive.iter().take(RETIREMENT_CANDIDATES).map(|&(_, index)| index);
        let index =
            oldest.clone().find(|index| unrecovered(index) == 0).or_else(|| oldest.next())?;
        Some(self.retire(index, shared))
    }

    fn retire(&mut self, index: usize, shared: &mut Shared) -> SessionKey {
        let inactive_since = self.slots[index].inactive_since;
        let blank = SessionState::new(SessionKey::default(), Time::default());
        let mut session = std::mem::replace(&mut self.slots[index].session, blank);
        let report::SourceName { endpoint, id, group } = session.name;
        self.inactive.remove(&(inactive_since, index));
        self.free.push(index);
        let hash = self.hasher.hash_one(session.key);
        if let Ok(entry) = self.by_key.find_entry(hash, |&other| other as usize == index) {
            entry.remove();
        }
        self.by_name.remove(&(endpoint, id));
        if let Some(owners) = self.owners.get_mut(&endpoint) {
            owners.retain(|owner| owner.key != session.key);
            if owners.is_empty() {
                self.owners.remove(&endpoint);
            }
        }
        self.omitted += 1;
        session.release(shared);

        let mut same_endpoint = self.by_name.range((endpoint, 0)..=(endpoint, u32::MAX));
        let labels_in_use =
            same_endpoint.any(|(_, &other)| self.slots[other].session.name.group == group);
        let tally = session.tally(session.losses());
        let retired = Arc::make_mut(&mut self.retired);
        retired.all += &tally;
        if labels_in_use {
            *retired.by_labels.entry((endpoint, group)).or_default() += &tally;
        } else {
            retired.by_labels.remove(&(endpoint, group));
        }
        let hosts = Arc::make_mut(&mut retired.all.hosts);
        while hosts.len() > shared.quotas.receivers.limit
            && let Some((_, losses)) = hosts.pop_last()
        {
            retired.all.of_past_hosts += *losses;
        }
        session.key
    }

    pub fn reports(&mut self, now: Time, shared: &Shared) -> Vec<Arc<report::Session>> {
        let slots = &mut self.slots;
        let order: Vec<usize> = self.by_name.values().copied().collect();
        let report = |(nth, &index): (usize, &usize)| {
            prefetch_in_turn(slots, |ahead| order.get(nth + ahead).copied());
            slots[index].session.report(now, shared)
        };
        order.iter().enumerate().map(report).collect()
    }
}

/// Prefetches for a loop over sessions, in three stages. Each follows pointers that the last
/// loaded.
fn prefetch_in_turn(slots: &[Slot], index_ahead: impl Fn(usize) -> Option<usize>) {
    let session = |ahead| Some(&slots.get(index_ahead(ahead)?)?.session);
    session(3).into_iter().for_each(prefetch::whole);
    session(2).into_iter().for_each(SessionState::prefetch_cold);
    session(1).into_iter().for_each(SessionState::prefetch_recovery);
}

#[cold]
fn reactivate(
    slot: &mut Slot,
    index: usize,
    inactive: &mut BTreeSet<(Time, usize)>,
    active: &mut Vec<usize>,
) {
    slot.is_inactive = false;
    inactive.remove(&(slot.inactive_since, index));
    active.push(index);
}
