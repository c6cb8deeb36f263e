//! The map across a restart. Queries stop after a minute, so the wire would not give it again.

use std::sync::Arc;

use super::PlantMap;
use crate::past::MapRecord;
use crate::time::Time;

impl PlantMap {
    /// Call before the first packet.
    pub fn restore(&mut self, records: Vec<MapRecord>) {
        let is_stored = std::mem::take(&mut self.room.is_stored);
        for record in records {
            let (seen, hosts) = match record {
                MapRecord::Context(context) => {
                    self.contexts.restore(context, &mut self.room);
                    continue;
                }
                MapRecord::Topic { topic, resolvers, seen } => {
                    self.topics.restore(&topic, &resolvers, Time(seen.0), &mut self.room);
                    (seen, topic.queried_by.clone())
                }
                MapRecord::Pattern { pattern, seen } => {
                    for &host in &pattern.queried_by {
                        self.patterns.query(&pattern.pattern, host, Time::NEVER, &mut self.room);
                    }
                    (seen, pattern.queried_by)
                }
                MapRecord::Members { group, vlan, hosts, seen } => {
                    for &(host, has_left) in &hosts {
                        let left = has_left.then_some(Time(seen.0));
                        self.members.restore((group, vlan), host, left, &mut self.room);
                    }
                    (seen, hosts.into_iter().map(|it| it.0).collect())
                }
            };
            hosts.into_iter().for_each(|host| _ = self.hear(host, Time(seen.0)));
        }
        self.room.is_stored = is_stored;
    }

    /// Makes the next records hold everything, so that the history does not delete it as old.
    pub(super) fn store_all(&mut self) {
        self.contexts.store_all();
        self.topics.store_all();
        self.patterns.store_all();
        self.members.store_all();
    }

    /// What has changed since the last call.
    pub fn take_records(&mut self, now: Time) -> Vec<MapRecord> {
        let (clock, hosts) = (self.room.clock, &self.hosts);
        let last_heard = |named: &mut dyn Iterator<Item = _>| {
            clock.wall(named.filter_map(|host| hosts.get(&host).copied()).max().unwrap_or(now))
        };
        let mut records =
            Vec::from_iter(self.contexts.take_unstored(clock).map(MapRecord::Context));
        self.topics.take_unstored(|it| {
            let (topic, resolvers) = (Arc::clone(&it.view), it.resolvers.to_vec());
            records.push(MapRecord::Topic { topic, resolvers, seen: clock.wall(it.last_seen) });
        });
        records.extend(self.patterns.take_unstored().map(|pattern| MapRecord::Pattern {
            seen: last_heard(&mut pattern.queried_by.iter().copied()),
            pattern,
        }));
        records.extend(self.members.take_unstored().map(|((group, vlan), hosts)| {
            MapRecord::Members {
                seen: last_heard(&mut hosts.iter().map(|it| it.0)),
                group,
                vlan,
                hosts,
            }
        }));
        records
    }
}
