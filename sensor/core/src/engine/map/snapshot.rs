//! The map's part of a report, and the ageing that needs the report's sessions.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::{Judging, PlantMap, sources};
use crate::config::CoreConfig;
use crate::inventory::Subject;
use crate::report::{
    Departure, Group, GroupName, Load, MapFault, MapStatus, MappedTopic, Pattern, Report,
    Subscriber, UmContext,
};
use crate::time::Time;

const SECOND: Duration = Duration::from_secs(1);
/// Making the lists takes time in proportion to their size, so large ones are made less often.
const ENTRIES_PER_SECOND: u32 = 10_000;
const AGEING_INTERVAL: Duration = Duration::from_secs(600);
const STORING_INTERVAL: Duration = Duration::from_hours(6);
/// A full table of topics keeps only those that were heard of within this time, or have a running source.
const KEPT_WHEN_FULL: Duration = Duration::from_secs(600);
const MAX_FAULTS_OF_A_KIND: usize = 200;
const LOWER_BOUNDS: &[&str] = &["contexts", "topics", "patterns", "subscribers", "groups"];

/// For each group: each of its hosts, and whether that is a member now.
type MemberList = BTreeMap<Ipv4Addr, BTreeMap<Ipv4Addr, bool>>;

#[derive(Default)]
pub struct Snapshot {
    pub is_final: bool,
    next: Time,
    next_members: Time,
    next_ageing: Time,
    next_storing: Option<Time>,
    contexts: Arc<[UmContext]>,
    topics: Arc<[Arc<MappedTopic>]>,
    patterns: Arc<[Pattern]>,
    subscribers: Arc<[Subscriber]>,
    /// The hosts in `topics` and `patterns`.
    askers: BTreeSet<Ipv4Addr>,
    resolvers: BTreeSet<SocketAddrV4>,
    members: MemberList,
    departures: Vec<Departure>,
    faults: Vec<MapFault>,
}

impl Snapshot {
    pub fn may_list_members(&mut self, now: Time) -> bool {
        let is_due = now >= self.next_members;
        self.next_members =
            if is_due { now.rounded_down(SECOND) + SECOND } else { self.next_members };
        is_due
    }
}

/// A host that has left all its groups is listed with none.
pub fn groups_of_hosts(members: &MemberList) -> BTreeMap<Ipv4Addr, Vec<Ipv4Addr>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for (&group, members) in members {
        for (&host, is_member) in members {
            hosts.entry(host).or_default().extend(is_member.then_some(group));
        }
    }
    hosts
}

impl PlantMap {
    /// `report` has its sessions, and the groups that they send to. `loads` gives the hosts' loads.
    pub fn fill_in(
        &mut self,
        report: &mut Report,
        config: &CoreConfig,
        loads: impl FnOnce() -> BTreeMap<Ipv4Addr, Load>,
    ) {
        let now = report.now;
        if now >= self.snapshot.next || self.snapshot.is_final {
            let size = self.topics.len() + self.snapshot.contexts.len() + report.sessions.len();
            self.snapshot.next = now + SECOND * size as u32 / ENTRIES_PER_SECOND;
            let has_all = !config.is_filtered && report.sessions.len() < config.limits.sessions;
            let judging = Judging {
                now,
                clock: report.clock,
                blind_until: self.room.blind_until,
                sessions: &report.sessions,
                sessions_kept_from: if has_all {
                    now - config.engine.session_retention
                } else {
                    Time::NEVER
                },
            };
            if now >= self.snapshot.next_ageing {
                self.age(&judging, config);
            }
            self.make_lists(now, loads());
            self.find_faults(&judging, config);
        }
        let Snapshot { contexts, topics, patterns, subscribers, departures, faults, .. } =
            &self.snapshot;
        (report.contexts, report.topics) = (contexts.clone(), topics.clone());
        (report.patterns, report.subscribers) = (patterns.clone(), subscribers.clone());
        report.departures.clone_from(departures);
        self.omissions.note(self.unread, self.room.omitted, now);
        let (omitted, unmatched) =
            (self.unread + self.room.omitted, self.patterns.waiting() as u64);
        report.map = MapStatus {
            lower_bounds: LOWER_BOUNDS,
            omitted,
            unmatched,
            faults: faults.clone(),
            ..self.status
        };
        self.add_members(&mut report.groups, config);
    }

    fn make_lists(&mut self, now: Time, loads: BTreeMap<Ipv4Addr, Load>) {
        let snapshot = &mut self.snapshot;
        snapshot.contexts = self.contexts.list(self.room.clock).into();
        let resolvers = snapshot.contexts.iter().map(|it| it.resolver);
        snapshot.resolvers = resolvers.filter(|it| it.ip().is_multicast()).collect();
        if std::mem::take(&mut self.topics.has_changed)
            | std::mem::take(&mut self.patterns.has_changed)
        {
            (snapshot.topics, snapshot.patterns) = (self.topics.list(), self.patterns.list());
            let of_patterns = snapshot.patterns.iter().flat_map(|it| &it.queried_by);
            snapshot.askers.clear();
            snapshot
                .askers
                .extend(snapshot.topics.iter().flat_map(|it| &it.queried_by).chain(of_patterns));
        }
        snapshot.members = self.members.list(now);
        let mut hosts = groups_of_hosts(&snapshot.members);
        snapshot.askers.iter().for_each(|&host| _ = hosts.entry(host).or_default());
        let subscriber =
            |(host, groups)| Subscriber { host, groups, load: loads.get(&host).copied() };
        snapshot.subscribers = hosts.into_iter().map(subscriber).collect();
    }

    fn add_members(&self, groups: &mut Vec<Group>, config: &CoreConfig) {
        let Snapshot { members, resolvers, .. } = &self.snapshot;
        let mut known = BTreeSet::from_iter(groups.iter().map(|it| it.group.ip));
        // A resolver's group is listed only with its members, since it carries no session.
        let resolvers = resolvers
            .iter()
            .filter(|it| members.contains_key(it.ip()))
            .map(|&it| GroupName::from(it));
        let others = resolvers.chain(members.keys().map(|&ip| GroupName { ip, port: None }));
        groups.extend(
            others
                .filter(|it| known.insert(it.ip))
                .map(|group| Group { group, ..Group::default() }),
        );
        groups.sort_by_key(Group::place);
        for group in groups {
            let hosts = || members.get(&group.group.ip).into_iter().flatten();
            group.members = hosts().map(|it| *it.0).collect();
            group.current_members = hosts().filter(|it| *it.1).map(|it| *it.0).collect();
            let address = SocketAddrV4::new(group.group.ip, group.group.port.unwrap_or(0));
            let capacity = config.inventory.capacity(&Subject::group(address));
            (group.load.link_speed, group.load.rate_limit) =
                (capacity.link_speed, capacity.rate_limit);
        }
    }

    fn find_faults(&mut self, judging: &Judging<'_>, config: &CoreConfig) {
        let mut kinds = vec![self.storms.faults(judging)];
        // A mirror without advertisements shows nothing by their absence.
        if self.status.advertisements > 0 {
            kinds.push(self.unanswered.faults(&self.topics, judging).collect());
        }
        if !self.snapshot.members.is_empty() {
            let sessions = || judging.sessions.iter();
            kinds.push(self.sources.without_data(&self.members, judging));
            kinds.push(
                sessions()
                    .filter_map(|it| sources::head_loss(it, &self.topics, &self.members, judging))
                    .collect(),
            );
            let groups =
                sessions().map(|it| it.source.group).chain(self.snapshot.resolvers.iter().copied());
            let (groups, senders) =
                (BTreeSet::from_iter(groups.map(|it| *it.ip())), self.last_um_packets(judging));
            kinds.push(self.members.faults(
                |it| groups.contains(&it),
                |it| senders.get(&it).copied(),
                judging,
            ));
        }
        let oldest = judging.clock.wall(judging.now - config.engine.receiver_retention);
        for faults in &mut kinds {
            faults.retain(|it| it.seen.last >= oldest);
            faults.sort_by_key(|it| std::cmp::Reverse(it.seen.last));
            faults.truncate(MAX_FAULTS_OF_A_KIND);
        }
        (self.snapshot.faults, self.snapshot.departures) =
            (kinds.concat(), self.sources.departures(judging));
    }

    /// When each host last sent topic resolution, a session's packet or a NAK.
    fn last_um_packets(&self, judging: &Judging<'_>) -> HashMap<Ipv4Addr, Time> {
        let steady =
            |wall: crate::time::WallTime| judging.now - judging.clock.wall(judging.now).since(wall);
        let of_contexts =
            self.snapshot.contexts.iter().map(|it| (*it.address.ip(), steady(it.last_seen)));
        let of_sessions = judging.sessions.iter().flat_map(|session| {
            let naks = session.receivers.iter().map(|it| (*it.address.ip(), steady(it.last_nak)));
            session.heard.map(|it| (*session.source.endpoint.ip(), it.0)).into_iter().chain(naks)
        });
        let mut hosts = HashMap::<_, Time>::default();
        for (host, at) in of_contexts.chain(of_sessions) {
            let last = hosts.entry(host).or_default();
            *last = at.max(*last);
        }
        hosts
    }

    fn age(&mut self, judging: &Judging<'_>, config: &CoreConfig) {
        let (now, limits) = (judging.now, &self.room.limits);
        let oldest = now - config.engine.topic_retention;
        self.snapshot.next_ageing = now + AGEING_INTERVAL;
        // The first report comes before the sessions are known.
        let Some(next_storing) = self.snapshot.next_storing else {
            self.snapshot.next_storing = Some(now);
            return;
        };
        for (host, at) in self.last_um_packets(judging) {
            self.hosts.entry(host).and_modify(|heard| *heard = at.max(*heard));
        }
        self.hosts.retain(|_, heard| *heard >= oldest);
        let has_host = |host| self.hosts.contains_key(&host);
        let is_running = |source| judging.session(source).is_some_and(|it| it.exit.is_none());
        let oldest_topic =
            if self.topics.len() < limits.topics { oldest } else { now - KEPT_WHEN_FULL };
        self.contexts.age(oldest, limits.contexts);
        self.room.subscriptions = self.topics.age((oldest_topic, now), is_running, has_host)
            + self.patterns.age(has_host);
        self.members.age(oldest, has_host);
        self.sources.age(now - config.engine.session_retention, judging);
        self.unanswered.age(now - config.engine.receiver_retention, now);
        self.storms.age(now - config.engine.receiver_retention, now);
        if self.room.is_stored && now >= next_storing {
            self.snapshot.next_storing = Some(now + STORING_INTERVAL);
            self.store_all();
        }
    }
}
