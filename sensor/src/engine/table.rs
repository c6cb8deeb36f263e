//! The confirmed sessions: finding them, sweeping them, and retiring those that have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use foldhash::HashMap;
use sensor_ebpf::{Kind, SessionKey};

use super::Shared;
use super::session::Session;
use crate::capture::Observation;
use crate::report::{self, Retired};
use crate::time::Time;

/// When room is needed, one of this many longest-ended sessions goes, an untroubled one if possible.
const RETIREMENT_CHOICE: usize = 64;

struct Slot {
    session: Session,
    /// Whether its DATA or an SM has shown that it holds its address and port.
    holds_endpoint: bool,
    /// Since when it has been left out of sweeps.
    resting_since: Option<Time>,
}

/// A session's first DATA or SM.
#[derive(Clone, Copy)]
struct Claim {
    key: SessionKey,
    at: Time,
    frame: u64,
}

#[derive(Default)]
pub struct Table {
    slots: Vec<Option<Slot>>,
    free: Vec<usize>,
    by_key: HashMap<SessionKey, usize>,
    by_name: BTreeMap<(SocketAddrV4, u32), usize>,
    /// The session that last began on each address and port.
    holders: HashMap<SocketAddrV4, Claim>,
    awake: Vec<usize>,
    resting: BTreeSet<(Time, usize)>,
    retired: Arc<Retired>,
    omitted: u64,
    /// The reports of sessions that have come to rest. None if nobody takes them.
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
        let session = Session::new(key, at);
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.by_key.insert(key, index);
        self.by_name.insert((session.name.endpoint, key.id), index);
        self.awake.push(index);
        &mut self.slots[index]
            .insert(Slot { session, holds_endpoint: false, resting_since: None })
            .session
    }

    /// False if the session is not in the table.
    #[inline]
    pub fn deliver(&mut self, observation: &Observation<'_>, shared: &mut Shared) -> bool {
        let Some(slot) = self.wake_slot(observation.record.session) else { return false };
        slot.session.observe(observation, shared);
        if !slot.holds_endpoint
            && matches!(observation.record.kind(), Kind::Original | Kind::SessionMessage)
        {
            slot.holds_endpoint = true;
            let endpoint = slot.session.name.endpoint;
            self.take_endpoint(endpoint, observation, shared);
        }
        true
    }

    #[cold]
    fn take_endpoint(
        &mut self,
        endpoint: SocketAddrV4,
        observation: &Observation<'_>,
        shared: &mut Shared,
    ) {
        let claim =
            Claim { key: observation.record.session, at: observation.at, frame: observation.frame };
        let Some(holder) = self.holders.insert(endpoint, claim) else { return };
        // A packet that was held back as a candidate's may be older than the holder.
        let (older, newer) = if holder.at <= claim.at { (holder, claim) } else { (claim, holder) };
        self.holders.insert(endpoint, newer);
        if let Some(session) = self.wake(older.key) {
            session.restart(newer.at, newer.frame, shared);
        }
    }

    #[inline]
    fn wake_slot(&mut self, key: SessionKey) -> Option<&mut Slot> {
        let index = *self.by_key.get(&key)?;
        let slot = self.slots[index].as_mut()?;
        if let Some(since) = slot.resting_since {
            slot.resting_since = None;
            self.resting.remove(&(since, index));
            self.awake.push(index);
        }
        Some(slot)
    }

    /// The session, which sweeps will visit again.
    pub fn wake(&mut self, key: SessionKey) -> Option<&mut Session> {
        Some(&mut self.wake_slot(key)?.session)
    }

    pub fn get(&self, key: SessionKey) -> Option<&Session> {
        Some(&self.slots[*self.by_key.get(&key)?].as_ref()?.session)
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Session> {
        self.by_name.values().filter_map(|&index| Some(&self.slots[index].as_ref()?.session))
    }

    pub fn get_mut(&mut self, key: SessionKey) -> Option<&mut Session> {
        Some(&mut self.slots[*self.by_key.get(&key)?].as_mut()?.session)
    }

    pub fn has_older_at_endpoint(&self, key: SessionKey, than: Time) -> bool {
        self.holders
            .get(&SocketAddrV4::new(key.address.into(), key.port))
            .is_some_and(|holder| holder.at <= than)
    }

    pub fn newest_at_endpoint(&mut self, key: SessionKey) -> Option<&mut Session> {
        let holder = *self.holders.get(&SocketAddrV4::new(key.address.into(), key.port))?;
        self.wake(holder.key)
    }

    pub fn sweep(&mut self, now: Time, shared: &mut Shared) {
        self.awake.retain(|&index| {
            let Some(slot) = &mut self.slots[index] else { return false };
            slot.session.sweep(now, shared);
            if slot.session.is_at_rest(now, &shared.config) {
                slot.resting_since = Some(now);
                self.resting.insert((now, index));
                if let Some(ended) =
                    self.ended.as_mut().filter(|ended| ended.len() < shared.room.sessions.limit())
                {
                    slot.session.forget_report();
                    ended.push(slot.session.report(now, shared));
                }
            }
            slot.resting_since.is_none()
        });
    }

    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        self.sessions().for_each(|session| session.finish(now, shared));
    }

    /// Retires one session that came to rest before that time.
    pub fn retire_ended(&mut self, before: Time, shared: &mut Shared) -> Option<SessionKey> {
        let &(_, index) = self.resting.first().filter(|(since, _)| *since < before)?;
        self.retire(index, shared)
    }

    pub fn retire_for_room(&mut self, shared: &mut Shared) -> Option<SessionKey> {
        let unrecovered = |&index: &usize| {
            let hosts =
                self.slots[index].iter().flat_map(|slot| slot.session.tally().hosts.into_values());
            hosts.map(|losses| losses.unrecovered()).sum::<u64>()
        };
        let mut oldest = self.resting.iter().take(RETIREMENT_CHOICE).map(|&(_, index)| index);
        let index =
            oldest.clone().find(|index| unrecovered(index) == 0).or_else(|| oldest.next())?;
        self.retire(index, shared)
    }

    fn retire(&mut self, index: usize, shared: &mut Shared) -> Option<SessionKey> {
        let Slot { mut session, resting_since, .. } = self.slots[index].take()?;
        let report::SourceName { endpoint, id, group } = session.name;
        self.resting.remove(&(resting_since.unwrap_or_default(), index));
        self.free.push(index);
        self.by_key.remove(&session.key);
        self.by_name.remove(&(endpoint, id));
        if self.holders.get(&endpoint).is_some_and(|holder| holder.key == session.key) {
            self.holders.remove(&endpoint);
        }
        self.omitted += 1;
        session.release(shared);

        let same_endpoint = self.by_name.range((endpoint, 0)..=(endpoint, u32::MAX));
        let labels_live_on = same_endpoint
            .filter_map(|(_, &other)| self.slots[other].as_ref())
            .any(|other| other.session.name.group == group);
        let tally = session.tally();
        let retired = Arc::make_mut(&mut self.retired);
        retired.all += &tally;
        if labels_live_on {
            *retired.by_labels.entry((endpoint, group)).or_default() += &tally;
        } else {
            retired.by_labels.remove(&(endpoint, group));
        }
        // Past as many hosts as there may be receivers, the rest are summed under the unspecified address.
        while retired.all.hosts.len() > shared.room.receivers.limit().max(2) {
            let Some((_, losses)) = retired.all.hosts.pop_last() else { break };
            *retired.all.hosts.entry(Ipv4Addr::UNSPECIFIED).or_default() += losses;
        }
        Some(session.key)
    }

    fn sessions(&mut self) -> impl Iterator<Item = &mut Session> {
        self.slots.iter_mut().flatten().map(|slot| &mut slot.session)
    }

    pub fn forget_reports(&mut self) {
        self.sessions().for_each(Session::forget_report);
    }

    pub fn reports(&mut self, now: Time, shared: &Shared) -> Vec<Arc<report::Session>> {
        let slots = &mut self.slots;
        self.by_name
            .values()
            .filter_map(|&index| Some(slots[index].as_mut()?.session.report(now, shared)))
            .collect()
    }

    pub fn retired(&self) -> Arc<Retired> {
        Arc::clone(&self.retired)
    }

    pub fn omitted(&self) -> u64 {
        self.omitted
    }
}
