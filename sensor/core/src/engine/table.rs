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
use super::session::Session;
use crate::observation::Observation;
use crate::prefetch;
use crate::report::{self, Retired};
use crate::time::Time;

/// When the table is full, one of this many oldest ended sessions is retired. One with no
/// unrecovered loss is preferred.
const RETIREMENT_CHOICE: usize = 64;

const HOST_CHECK: Duration = Duration::from_secs(10);

/// How much of a slot an original touches.
const BUSY_BYTES: usize = 192;

/// What an original touches comes first, so that it takes few cache lines.
#[repr(C, align(64))]
struct Slot {
    /// Whether its DATA or an SM has shown that it holds its address and port.
    holds_endpoint: bool,
    /// The session has ended, so sweeps skip it.
    is_resting: bool,
    session: Session,
    resting_since: Time,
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
struct Claim {
    key: SessionKey,
    vlan: u16,
    at: Time,
    frame: u64,
}

fn endpoint(key: SessionKey) -> SocketAddrV4 {
    SocketAddrV4::new(key.address.into(), key.port)
}

#[derive(Default)]
pub struct Table {
    /// A free slot holds a blank session, which nothing refers to.
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// Indexes into `slots`. The keys are not stored here, so that this table fits in the CPU
    /// cache.
    by_key: HashTable<u32>,
    hasher: RandomState,
    by_name: BTreeMap<(SocketAddrV4, u32), usize>,
    /// The session that last began on each address and port, in each VLAN.
    holders: HashMap<SocketAddrV4, SmallVec<[Claim; 1]>>,
    hints: Hints,
    awake: Vec<usize>,
    resting: BTreeSet<(Time, usize)>,
    retired: Arc<Retired>,
    omitted: u64,
    next_host_check: Time,
    /// The final reports of ended sessions. None if the caller has not asked for them.
    ended: Option<Vec<Arc<report::Session>>>,
}

impl Table {
    pub fn new(hands_out_ended: bool) -> Self {
        Self { ended: hands_out_ended.then(Vec::new), ..Self::default() }
    }

    pub fn take_ended(&mut self) -> Vec<Arc<report::Session>> {
        self.ended.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn insert(&mut self, key: SessionKey, at: Time, shared: &mut Shared) -> &mut Session {
        shared.room.sessions.force();
        let mut session = Session::new(key, at);
        session.look_up_profiles(at, shared);
        let endpoint = session.name.endpoint;
        let slot = Slot { session, holds_endpoint: false, is_resting: false, resting_since: at };
        let index = self.free.pop().unwrap_or(self.slots.len());
        match self.slots.get_mut(index) {
            Some(free) => *free = slot,
            None => self.slots.push(slot),
        }
        let hash_of = |&index: &u32| self.hasher.hash_one(self.slots[index as usize].session.key);
        self.by_key.insert_unique(self.hasher.hash_one(key), index as u32, hash_of);
        self.by_name.insert((endpoint, key.id), index);
        self.awake.push(index);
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
        prefetch::start(slot, BUSY_BYTES);
        if record.kind() != Kind::Original {
            slot.session.prefetch_rest();
        }
    }

    /// False if the session is not in the table.
    #[inline(always)]
    pub fn deliver(&mut self, observation: &Observation<'_>, shared: &mut Shared) -> bool {
        let Some(slot) = self.wake_slot(observation.record.session) else { return false };
        slot.session.observe(observation, shared);
        if !slot.holds_endpoint
            && matches!(observation.record.kind(), Kind::Original | Kind::SessionMessage)
        {
            slot.holds_endpoint = true;
            self.take_endpoint(observation, shared);
        }
        true
    }

    #[cold]
    fn take_endpoint(&mut self, observation: &Observation<'_>, shared: &Shared) {
        let Observation { at, frame, record, .. } = *observation;
        let claim = Claim { key: record.session, vlan: record.vlan, at, frame };
        let holders = self.holders.entry(endpoint(claim.key)).or_default();
        let Some(holder) = holders.iter_mut().find(|holder| holder.vlan == claim.vlan) else {
            return holders.push(claim);
        };
        // A packet that waited as a candidate may be older than the present owner's first packet.
        let (older, newer) =
            if holder.at <= claim.at { (*holder, claim) } else { (claim, *holder) };
        *holder = newer;
        if let Some(session) = self.wake(older.key) {
            session.restart(newer.at, newer.frame, shared);
        }
    }

    #[inline(never)]
    fn index_of(&self, key: SessionKey) -> Option<usize> {
        let has_key = |&index: &u32| self.slots[index as usize].session.key == key;
        self.by_key.find(self.hasher.hash_one(key), has_key).map(|&index| index as usize)
    }

    pub fn awake(&self) -> usize {
        self.awake.len()
    }

    #[inline(always)]
    fn wake_slot(&mut self, key: SessionKey) -> Option<&mut Slot> {
        let mut index = *self.hints.of(key) as usize;
        // A free slot has the id 0.
        if key.id == 0 || self.slots.get(index).is_none_or(|slot| slot.session.key != key) {
            index = self.index_of(key)?;
        }
        let slot = &mut self.slots[index];
        if slot.is_resting {
            rouse(slot, index, &mut self.resting, &mut self.awake);
        }
        Some(slot)
    }

    /// Finds the session, and makes sweeps visit it again if it had ended.
    pub fn wake(&mut self, key: SessionKey) -> Option<&mut Session> {
        Some(&mut self.wake_slot(key)?.session)
    }

    pub fn get(&self, key: SessionKey) -> Option<&Session> {
        Some(&self.slots[self.index_of(key)?].session)
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Session> {
        self.by_name.values().map(|&index| &self.slots[index].session)
    }

    /// Includes ended sessions and the blank ones in free slots.
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.slots.iter_mut().map(|slot| &mut slot.session)
    }

    pub fn get_mut(&mut self, key: SessionKey) -> Option<&mut Session> {
        let index = self.index_of(key)?;
        Some(&mut self.slots[index].session)
    }

    /// The session that last began on the packet's address and port, in the packet's VLAN.
    fn holder(&self, record: &Record) -> Option<Claim> {
        let holders = self.holders.get(&endpoint(record.session))?;
        holders.iter().find(|holder| holder.vlan == record.vlan).copied()
    }

    pub fn has_older_at_endpoint(&self, packet: &Observation<'_>) -> bool {
        self.holder(packet.record).is_some_and(|holder| holder.at <= packet.at)
    }

    pub fn has_live_at_endpoint(&self, record: &Record) -> bool {
        self.holder(record).and_then(|it| self.get(it.key)).is_some_and(|it| !it.has_exited())
    }

    /// For an ICMP error, which may be mirrored in another VLAN than the multicast.
    pub fn newest_at_endpoint(&mut self, record: &Record) -> Option<&mut Session> {
        let only = || self.holders.get(&endpoint(record.session)).filter(|all| all.len() == 1);
        let holder = self.holder(record).or_else(|| Some(only()?[0]))?;
        self.wake(holder.key)
    }

    /// Removes hosts that have no receiver left from all sessions at once. If sessions dropped a
    /// host one by one, that host's counter in the metrics would fall.
    pub fn drop_past_hosts(&mut self, now: Time, shared: &mut Shared) {
        if now < self.next_host_check || !std::mem::take(&mut shared.receivers_have_gone) {
            return;
        }
        self.next_host_check = now + HOST_CHECK;
        let present: HashSet<_> = self.slots.iter().flat_map(|slot| slot.session.hosts()).collect();
        self.slots.iter_mut().for_each(|slot| slot.session.keep_hosts(&present));
        let Retired { all, by_labels } = Arc::make_mut(&mut self.retired);
        for tally in by_labels.values_mut().chain([all]) {
            report::keep_hosts(Arc::make_mut(&mut tally.hosts), &mut tally.of_past_hosts, &present);
        }
    }

    pub fn sweep(&mut self, now: Time, shared: &mut Shared) {
        self.awake.retain(|&index| {
            // Sessions mostly stay in the order in which they were given their slots.
            prefetch_in_turn(&self.slots, |ahead| Some(index + ahead));
            let slot = &mut self.slots[index];
            slot.session.sweep(now, false, shared);
            if slot.session.is_at_rest(now) {
                (slot.is_resting, slot.resting_since) = (true, now);
                self.resting.insert((now, index));
                if let Some(ended) =
                    self.ended.as_mut().filter(|ended| ended.len() < shared.room.sessions.limit())
                {
                    slot.session.forget_report();
                    ended.push(slot.session.report(now, shared));
                }
            }
            !slot.is_resting
        });
    }

    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        self.by_name.values().for_each(|&index| self.slots[index].session.finish(now, shared));
    }

    /// Retires one session that ended before that time.
    pub fn retire_ended(&mut self, before: Time, shared: &mut Shared) -> Option<SessionKey> {
        let &(_, index) = self.resting.first().filter(|(since, _)| *since < before)?;
        Some(self.retire(index, shared))
    }

    pub fn retire_for_room(&mut self, shared: &mut Shared) -> Option<SessionKey> {
        let unrecovered = |&index: &usize| self.slots[index].session.losses().unrecovered();
        let mut oldest = self.resting.iter().take(RETIREMENT_CHOICE).map(|&(_, index)| index);
        let index =
            oldest.clone().find(|index| unrecovered(index) == 0).or_else(|| oldest.next())?;
        Some(self.retire(index, shared))
    }

    fn retire(&mut self, index: usize, shared: &mut Shared) -> SessionKey {
        let resting_since = self.slots[index].resting_since;
        let blank = Session::new(SessionKey::default(), Time::default());
        let mut session = std::mem::replace(&mut self.slots[index].session, blank);
        let report::SourceName { endpoint, id, group } = session.name;
        self.resting.remove(&(resting_since, index));
        self.free.push(index);
        let hash = self.hasher.hash_one(session.key);
        if let Ok(entry) = self.by_key.find_entry(hash, |&other| other as usize == index) {
            entry.remove();
        }
        self.by_name.remove(&(endpoint, id));
        if let Some(holders) = self.holders.get_mut(&endpoint) {
            holders.retain(|holder| holder.key != session.key);
            if holders.is_empty() {
                self.holders.remove(&endpoint);
            }
        }
        self.omitted += 1;
        session.release(shared);

        let mut same_endpoint = self.by_name.range((endpoint, 0)..=(endpoint, u32::MAX));
        let labels_live_on =
            same_endpoint.any(|(_, &other)| self.slots[other].session.name.group == group);
        let tally = session.tally(session.losses());
        let retired = Arc::make_mut(&mut self.retired);
        retired.all += &tally;
        if labels_live_on {
            *retired.by_labels.entry((endpoint, group)).or_default() += &tally;
        } else {
            retired.by_labels.remove(&(endpoint, group));
        }
        let hosts = Arc::make_mut(&mut retired.all.hosts);
        while hosts.len() > shared.room.receivers.limit()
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

    pub fn retired(&self) -> Arc<Retired> {
        Arc::clone(&self.retired)
    }

    pub fn omitted(&self) -> u64 {
        self.omitted
    }
}

/// Prefetches for a loop over sessions, in three stages. Each follows pointers that the last
/// loaded.
fn prefetch_in_turn(slots: &[Slot], index_ahead: impl Fn(usize) -> Option<usize>) {
    let session = |ahead| Some(&slots.get(index_ahead(ahead)?)?.session);
    session(3).into_iter().for_each(prefetch::whole);
    session(2).into_iter().for_each(Session::prefetch_rest);
    session(1).into_iter().for_each(Session::prefetch_recovery);
}

#[cold]
fn rouse(
    slot: &mut Slot,
    index: usize,
    resting: &mut BTreeSet<(Time, usize)>,
    awake: &mut Vec<usize>,
) {
    slot.is_resting = false;
    resting.remove(&(slot.resting_since, index));
    awake.push(index);
}
