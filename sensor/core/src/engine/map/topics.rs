//! Each topic's sources, and the hosts that ask for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Room;
use crate::report::{MappedTopic, SourceName};
use crate::time::Time;

/// A publisher that restarts every day would otherwise add a source each time.
const MAX_SOURCES: usize = 16;
const MAX_RESOLVERS: usize = 8;

pub struct Topic {
    /// Reports share it, so a change copies it first.
    pub view: Arc<MappedTopic>,
    /// When each host of `view.queried_by` first asked.
    asked: SmallVec<[Time; 1]>,
    /// A bit for each of `view.sources` that has sent its final advertisement.
    deleted: u16,
    /// Where it was advertised, as [`domain`] gives it.
    pub resolvers: SmallVec<[SocketAddrV4; 2]>,
    pub last_seen: Time,
    is_unstored: bool,
}

/// Contexts use several `lbmrd` in turn, so all unicast resolvers count as one.
pub fn domain(resolver: SocketAddrV4) -> SocketAddrV4 {
    if resolver.ip().is_multicast() {
        resolver
    } else {
        SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)
    }
}

/// What an advertisement changed.
#[derive(Default)]
pub struct News {
    pub is_first: bool,
    pub is_new_resolver: bool,
    /// How the number of its session's topics that are not deleted has changed.
    pub live_topics: i64,
}

#[derive(Default)]
pub struct Topics {
    all: HashMap<Arc<str>, Topic>,
    names: BTreeSet<Arc<str>>,
    unstored: Vec<Arc<str>>,
    pub has_changed: bool,
}

impl Topics {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, name: &str) -> Option<&Topic> {
        self.all.get(name)
    }

    /// Runs `change` on the topic, which it adds if need be. `change` says whether the view changed.
    fn update<T>(
        &mut self,
        name: &str,
        at: Time,
        room: &mut Room,
        change: impl FnOnce(&mut Topic, &mut Room) -> (bool, T),
    ) -> Option<T> {
        let len = self.all.len();
        let topic = match self.all.get_mut(name) {
            Some(known) => known,
            None if !room.admits(len, room.limits.topics) => return None,
            None => {
                let name = Arc::<str>::from(name);
                let (sources, queried_by, asked, deleted, resolvers, is_unstored) =
                    Default::default();
                let view = Arc::new(MappedTopic {
                    name: name.clone(),
                    sources,
                    advertised: false,
                    queried_by,
                });
                self.has_changed |= self.names.insert(name.clone());
                self.all.entry(name).or_insert(Topic {
                    view,
                    asked,
                    deleted,
                    resolvers,
                    last_seen: at,
                    is_unstored,
                })
            }
        };
        topic.last_seen = topic.last_seen.max(at);
        let (has_changed, result) = change(topic, room);
        self.has_changed |= has_changed;
        if has_changed && room.is_stored && !std::mem::replace(&mut topic.is_unstored, true) {
            self.unstored.push(topic.view.name.clone());
        }
        Some(result)
    }

    pub fn advertise(
        &mut self,
        name: &str,
        (source, is_final): (Option<SourceName>, bool),
        (at, resolver): (Time, SocketAddrV4),
        room: &mut Room,
    ) -> Option<News> {
        self.update(name, at, room, |topic, _| {
            let mut news = News { is_first: !topic.view.advertised, ..News::default() };
            if !topic.resolvers.contains(&resolver) && topic.resolvers.len() < MAX_RESOLVERS {
                topic.resolvers.push(resolver);
                news.is_new_resolver = true;
            }
            let is_new_source = source.is_some_and(|it| !topic.view.sources.contains(&it));
            if news.is_first || is_new_source {
                let view = Arc::make_mut(&mut topic.view);
                view.advertised = true;
                if is_new_source && view.sources.len() == MAX_SOURCES {
                    view.sources.remove(0);
                    topic.deleted >>= 1;
                }
                view.sources.extend(source.filter(|_| is_new_source));
            }
            if let Some(place) = topic.view.sources.iter().position(|&it| Some(it) == source) {
                let was_live = !is_new_source && topic.deleted >> place & 1 == 0;
                topic.deleted = topic.deleted & !(1 << place) | u16::from(is_final) << place;
                news.live_topics = i64::from(!is_final) - i64::from(was_live);
            }
            (news.is_first || news.is_new_resolver || is_new_source, news)
        })
    }

    pub fn query(
        &mut self,
        name: &str,
        host: Ipv4Addr,
        at: Time,
        room: &mut Room,
    ) -> Option<&Topic> {
        self.update(name, at, room, |topic, room| (topic.add_host(host, at, room), ()))?;
        self.all.get(name)
    }

    /// The first topic with that prefix, after `cursor`.
    pub fn next_with(&self, prefix: &str, cursor: Option<&str>) -> Option<&Topic> {
        let from = cursor.map_or(Bound::Included(prefix), Bound::Excluded);
        let name = self.names.range::<str, _>((from, Bound::Unbounded)).next()?;
        self.all.get(name).filter(|_| name.starts_with(prefix))
    }

    pub fn add_hosts(&mut self, name: &str, hosts: &BTreeMap<Ipv4Addr, Time>, room: &mut Room) {
        self.update(name, Time::default(), room, |topic, room| {
            (hosts.iter().filter(|&(&host, &at)| topic.add_host(host, at, room)).count() > 0, ())
        });
    }

    pub fn restore(
        &mut self,
        view: &MappedTopic,
        resolvers: &[SocketAddrV4],
        seen: Time,
        room: &mut Room,
    ) {
        self.update(&view.name, seen, room, |topic, room| {
            topic.resolvers = resolvers.iter().copied().take(MAX_RESOLVERS).collect();
            let own = Arc::make_mut(&mut topic.view);
            (own.advertised, own.sources) =
                (view.advertised, view.sources.iter().copied().take(MAX_SOURCES).collect());
            view.queried_by.iter().for_each(|&host| _ = topic.add_host(host, Time::NEVER, room));
            (false, ())
        });
    }

    /// A topic with a running source stays, however long ago it was advertised. Returns how many
    /// pairs of a topic and a host are left.
    pub fn age(
        &mut self,
        (oldest, now): (Time, Time),
        is_running: impl Fn(SourceName) -> bool,
        has_host: impl Fn(Ipv4Addr) -> bool,
    ) -> usize {
        self.all.retain(|name, topic| {
            if topic.view.sources.iter().any(|&it| is_running(it)) {
                topic.last_seen = now;
            }
            while let Some(place) = topic.view.queried_by.iter().rposition(|&it| !has_host(it)) {
                Arc::make_mut(&mut topic.view).queried_by.remove(place);
                topic.asked.remove(place);
                self.has_changed = true;
            }
            self.has_changed |= topic.last_seen < oldest && self.names.remove(name);
            topic.last_seen >= oldest
        });
        self.all.values().map(|it| it.asked.len()).sum()
    }

    pub fn store_all(&mut self) {
        self.unstored = self.names.iter().cloned().collect();
    }

    pub fn take_unstored(&mut self, mut take: impl FnMut(&Topic)) {
        for name in self.unstored.drain(..) {
            if let Some(topic) = self.all.get_mut(&name) {
                topic.is_unstored = false;
                take(topic);
            }
        }
    }

    pub fn list(&self) -> Arc<[Arc<MappedTopic>]> {
        self.names.iter().filter_map(|name| Some(self.all.get(name)?.view.clone())).collect()
    }
}

impl Topic {
    /// Returns whether the host is new.
    fn add_host(&mut self, host: Ipv4Addr, at: Time, room: &mut Room) -> bool {
        let Err(place) = self.view.queried_by.binary_search(&host) else { return false };
        let is_added = room.take_subscription();
        if is_added {
            Arc::make_mut(&mut self.view).queried_by.insert(place, host);
            self.asked.insert(place, at);
        }
        is_added
    }

    pub fn first_asked(&self, host: Ipv4Addr) -> Option<Time> {
        Some(self.asked[self.view.queried_by.binary_search(&host).ok()?])
    }
}
