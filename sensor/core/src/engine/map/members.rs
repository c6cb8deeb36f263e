//! The members of each multicast group and the querier of each VLAN, by IGMP.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use super::log::Header;
use super::{Judging, Room};
use crate::report::{MapFault, MapFaultKind};
use crate::time::{Span, Time};
use crate::wire::igmp::{Change, Message, QueryTimers};

/// A host repeats a report of version 2 within this time, unasked.
const UNASKED_REPEATS: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Vlan {
    timers: QueryTimers,
    /// The last general query, and its sender.
    query: Option<(Time, Ipv4Addr)>,
    /// The last sign of a querier. A mirror may carry the answers and not the queries.
    asked: Option<Time>,
    /// The latest time without a querier that is over.
    outage: Option<Span>,
    /// Since then the querier has not been away.
    queried_since: Time,
}

#[derive(Clone, Copy, Default)]
struct Member {
    since: Time,
    /// `since` is the time of a join, and not of an answer.
    has_joined: bool,
    /// None if it is known only from before a restart.
    last_report: Option<Time>,
    left: Option<Time>,
    /// Before version 3, one member's report silences the others.
    is_old: bool,
    has_answered: bool,
}

#[derive(Default)]
struct Group {
    members: BTreeMap<Ipv4Addr, Member>,
    last_report: Time,
    last_leave: Time,
}

#[derive(Default)]
pub struct Members {
    vlans: BTreeMap<u16, Vlan>,
    /// By group and VLAN.
    groups: BTreeMap<(Ipv4Addr, u16), Group>,
    len: usize,
    unstored: BTreeSet<(Ipv4Addr, u16)>,
}

impl Vlan {
    fn ask(&mut self, at: Time, blind_until: Time) {
        let since = self.asked.replace(at).map(|it| it.max(blind_until));
        if since.is_none_or(|it| at.since(it) > self.timers.querier_timeout()) {
            self.outage = since
                .map(|it| Span::between(it + self.timers.querier_timeout(), at))
                .or(self.outage);
            self.queried_since = at;
        }
    }

    /// When a membership that was last reported then ran out, if it has, and queries went on.
    fn lapse(&self, last_report: Time, now: Time) -> Option<Time> {
        let end = last_report.max(self.queried_since - self.timers.interval)
            + self.timers.membership_timeout();
        let queried = self.asked?;
        (end <= now && queried + self.timers.querier_timeout() > end && queried > last_report)
            .then_some(end)
    }
}

impl Group {
    fn reported(&self, member: &Member) -> Option<Time> {
        member.last_report.map(|own| if member.is_old { self.last_report } else { own })
    }
}

impl Members {
    pub fn take(
        &mut self,
        &Header { at, from, vlan: id, .. }: &Header,
        message: Message,
        room: &mut Room,
    ) {
        let (vlan, host) = (self.vlans.entry(id).or_default(), *from.ip());
        let (group, change) = match message {
            Message::GeneralQuery(timers) => {
                vlan.ask(at, room.blind_until);
                (vlan.query, vlan.timers) = (Some((at, host)), timers);
                return;
            }
            Message::Group(group, change) => (group, change),
        };
        let Some(member) = self.member((group, id), host, room) else { return };
        let before = *member;
        let is_new = before.left.is_some() || before.last_report.is_none();
        let is_answer = match change {
            Change::Leave => {
                member.left.get_or_insert(at);
                false
            }
            _ => {
                if is_new {
                    (member.since, member.has_joined) = (at, change == Change::Join);
                }
                (member.last_report, member.left, member.is_old) =
                    (Some(at), None, change == Change::OldReport);
                change == Change::Answer || member.is_old && at > member.since + UNASKED_REPEATS
            }
        };
        member.has_answered |= is_answer;
        if room.is_stored && (is_new || change == Change::Leave) {
            self.unstored.insert((group, id));
        }
        if let Some(group) = self.groups.get_mut(&(group, id)) {
            *if change == Change::Leave { &mut group.last_leave } else { &mut group.last_report } =
                at;
        }
        self.vlans
            .get_mut(&id)
            .filter(|_| is_answer)
            .into_iter()
            .for_each(|it| it.ask(at, room.blind_until));
    }

    fn member(
        &mut self,
        key: (Ipv4Addr, u16),
        host: Ipv4Addr,
        room: &mut Room,
    ) -> Option<&mut Member> {
        let group = self.groups.get(&key);
        if group.is_none_or(|it| !it.members.contains_key(&host)) {
            let has_room = (group.is_some()
                || room.admits(self.groups.len(), room.limits.contexts))
                && room.admits(self.len, room.limits.subscriptions);
            has_room.then_some(())?;
            self.len += 1;
        }
        Some(self.groups.entry(key).or_default().members.entry(host).or_default())
    }

    pub fn restore(
        &mut self,
        key: (Ipv4Addr, u16),
        host: Ipv4Addr,
        left: Option<Time>,
        room: &mut Room,
    ) {
        self.member(key, host, room).into_iter().for_each(|member| member.left = left);
    }

    /// Each host with its record. A switch that reports for its hosts may use the address 0.
    fn of(&self, group: Ipv4Addr) -> impl Iterator<Item = (Ipv4Addr, &Member)> {
        let members =
            self.groups.range((group, 0)..=(group, u16::MAX)).flat_map(|it| &it.1.members);
        members.filter(|it| !it.0.is_unspecified()).map(|(&host, member)| (host, member))
    }

    /// The hosts that were members for all of that time, by their own word.
    pub fn during(&self, group: Ipv4Addr, span: Span) -> Vec<Ipv4Addr> {
        let is_in =
            |it: &Member| it.since <= span.first && it.left.is_none_or(|left| left >= span.last);
        self.of(group).filter(|it| is_in(it.1)).map(|it| it.0).collect()
    }

    pub fn joins(&self, group: Ipv4Addr, span: Span) -> impl Iterator<Item = (Ipv4Addr, Time)> {
        let joins = self.of(group).filter(|it| it.1.has_joined).map(|(host, it)| (host, it.since));
        joins.filter(move |&(_, at)| span.first < at && at <= span.last)
    }

    /// For each group: each of its hosts, and whether that is a member now.
    pub fn list(&self, now: Time) -> BTreeMap<Ipv4Addr, BTreeMap<Ipv4Addr, bool>> {
        let mut all = BTreeMap::<_, BTreeMap<_, bool>>::new();
        for (&(address, vlan), group) in &self.groups {
            let (hosts, vlan) = (all.entry(address).or_default(), self.vlans.get(&vlan));
            for (&host, member) in group.members.iter().filter(|it| !it.0.is_unspecified()) {
                let lapse =
                    vlan.and_then(|it| it.lapse(group.reported(member).unwrap_or_default(), now));
                *hosts.entry(host).or_default() |= member.left.is_none() && lapse.is_none();
            }
        }
        all
    }

    pub fn age(&mut self, oldest: Time, has_host: impl Fn(Ipv4Addr) -> bool) {
        self.groups.retain(|_, group| {
            group
                .members
                .retain(|&host, it| has_host(host) && it.left.is_none_or(|left| left >= oldest));
            !group.members.is_empty()
        });
        self.len = self.groups.values().map(|it| it.members.len()).sum();
        self.vlans.values_mut().for_each(|it| _ = it.outage.take_if(|it| it.last < oldest));
    }

    pub fn store_all(&mut self) {
        self.unstored = self.groups.keys().copied().collect();
    }

    /// Gives each group with its VLAN, and each of its hosts with whether that has left.
    pub fn take_unstored(
        &mut self,
    ) -> impl Iterator<Item = ((Ipv4Addr, u16), Vec<(Ipv4Addr, bool)>)> {
        std::mem::take(&mut self.unstored).into_iter().filter_map(|key| {
            Some((
                key,
                self.groups
                    .get(&key)?
                    .members
                    .iter()
                    .map(|(&host, it)| (host, it.left.is_some()))
                    .collect(),
            ))
        })
    }

    /// `is_um` picks the groups that matter. `last_um_packet` is a host's.
    pub fn faults(
        &self,
        is_um: impl Fn(Ipv4Addr) -> bool,
        last_um_packet: impl Fn(Ipv4Addr) -> Option<Time>,
        judging: &Judging<'_>,
    ) -> Vec<MapFault> {
        let (mut faults, mut waiting) =
            (Vec::new(), BTreeMap::<u16, (Time, BTreeSet<Ipv4Addr>)>::new());
        for (&(address, id), group) in self.groups.iter().filter(|it| is_um(it.0.0)) {
            let Some(vlan) = self.vlans.get(&id) else { continue };
            let is_proxy = |(&host, it): (&Ipv4Addr, &Member)| {
                it.has_answered && last_um_packet(host).is_none()
            };
            let has_proxy = group.members.iter().any(is_proxy);
            for (&host, member) in group.members.iter().filter(|it| it.1.left.is_none()) {
                let Some(reported) = group.reported(member) else { continue };
                let (earliest, hosts) = waiting.entry(id).or_insert((Time::NEVER, BTreeSet::new()));
                *earliest = member.since.min(*earliest);
                hosts.insert(host);
                let may_be_silent = member.is_old && group.last_leave > reported
                    || has_proxy && !member.has_answered;
                let lapse = vlan.lapse(reported, judging.now).filter(|_| {
                    vlan.query.is_some() && !may_be_silent && judging.blind_until < reported
                });
                if let Some((lapse, last)) =
                    lapse.zip(last_um_packet(host)).filter(|(lapse, last)| last >= lapse)
                {
                    let kind = MapFaultKind::Lapsed {
                        group: address,
                        last_report: judging.clock.wall(reported),
                    };
                    faults.push(judging.fault(Span::between(lapse, last), [host], kind));
                }
            }
        }
        for (id, (earliest, hosts)) in waiting {
            let (vlan, now) = (&self.vlans[&id], judging.now);
            let timeout = vlan.timers.querier_timeout();
            // If no query was ever seen, only a member that never answers shows that there is none.
            let missed = vlan
                .query
                .map_or(earliest, |it| it.0)
                .max(vlan.asked.unwrap_or_default())
                .max(judging.blind_until)
                + timeout;
            let outage = (missed <= now)
                .then(|| Span::between(missed, now))
                .or(vlan.outage.filter(|_| vlan.query.is_some()));
            let kind = MapFaultKind::NoQuerier {
                vlan: Some(id).filter(|&it| it != 0),
                querier: vlan.query.map(|it| it.1),
                timeout,
            };
            faults.extend(outage.map(|times| judging.fault(times, hosts, kind)));
        }
        faults
    }
}
