//! Removes sessions that have ended. Their counts stay, so that no counter falls.

use std::hash::BuildHasher;
use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::HashSet;
use sensor_ebpf::SessionKey;

use super::SessionTable;
use crate::engine::Shared;
use crate::engine::session::PlainRun;
use crate::report::{self, Retired, SourceName};
use crate::time::Time;

/// When the table is full, one of this many oldest ended sessions is retired. One with no
/// unrecovered loss is preferred.
const CANDIDATES: usize = 64;

impl SessionTable {
    /// Retires one session that ended before that time.
    pub fn retire_ended(&mut self, before: Time, shared: &mut Shared) -> Option<SessionKey> {
        let &(_, slot) = self.ended.first().filter(|(since, _)| *since < before)?;
        self.retire(slot, shared)
    }

    pub fn retire_for_room(&mut self, shared: &mut Shared) -> Option<SessionKey> {
        let is_clean = |&slot: &u32| self.at(slot).is_some_and(|it| it.losses().unrecovered() == 0);
        let mut oldest = self.ended.iter().take(CANDIDATES).map(|&(_, slot)| slot);
        let slot = oldest.clone().find(is_clean).or_else(|| oldest.next())?;
        self.retire(slot, shared)
    }

    fn retire(&mut self, slot: u32, shared: &mut Shared) -> Option<SessionKey> {
        let mut entry = self.entries[slot as usize].take()?;
        let (session, ended) = (&mut entry.session, entry.ended?);
        let SourceName { endpoint, id, group } = session.name;
        self.ended.remove(&(ended, slot));
        self.runs[slot as usize] = PlainRun::default();
        self.reports.get_mut(slot as usize).into_iter().for_each(|report| *report = None);
        self.free.push(slot);
        if let Ok(found) =
            self.by_key.find_entry(self.hasher.hash_one(session.key), |&it| it == slot)
        {
            found.remove();
        }
        self.by_name.remove(&(endpoint, id));
        self.owners.remove(session.key);
        self.omitted += 1;
        shared.quotas.ended_sessions.release(1);
        session.release(shared);

        let mut same_endpoint = self.by_name.range((endpoint, 0)..=(endpoint, u32::MAX));
        let labels_in_use = same_endpoint
            .any(|(_, &other)| self.at(other).is_some_and(|it| it.name.group == group));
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
        Some(session.key)
    }

    /// Merges the retired sessions' losses on hosts that are not `present`.
    pub fn keep_retired_hosts(&mut self, present: &HashSet<Ipv4Addr>) {
        let Retired { all, by_labels } = Arc::make_mut(&mut self.retired);
        for tally in by_labels.values_mut().chain([all]) {
            report::keep_hosts(Arc::make_mut(&mut tally.hosts), &mut tally.of_past_hosts, present);
        }
    }
}
