//! Queries that no advertisement answers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use super::log::Header;
use super::topics::{Topics, domain};
use super::{Judging, MAX_HOSTS_NAMED};
use crate::report::{MapFault, MapFaultKind};
use crate::time::{Span, Time};

const UNRESOLVED_AFTER: Duration = Duration::from_secs(10);
const MIN_QUERIES: u64 = 5;
/// After a longer pause, queries are another run of a receiver.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_FOLLOWED: usize = 16_384;

struct Asking {
    times: Span,
    queries: u64,
    resolver: SocketAddrV4,
    hosts: BTreeSet<Ipv4Addr>,
}

impl Asking {
    fn is_long(&self) -> bool {
        self.queries >= MIN_QUERIES && self.times.last.since(self.times.first) >= UNRESOLVED_AFTER
    }
}

/// By the topic and its [`domain`].
#[derive(Default)]
pub struct Unanswered(BTreeMap<(Arc<str>, SocketAddrV4), Asking>);

impl Unanswered {
    /// The sensor may have missed an answer up to `blind_until`.
    pub fn query(
        &mut self,
        topic: &Arc<str>,
        &Header { at, from, to, .. }: &Header,
        blind_until: Time,
    ) {
        let key = (topic.clone(), domain(to));
        if self.0.len() >= MAX_FOLLOWED && !self.0.contains_key(&key) {
            return;
        }
        let new =
            || Asking { times: Span::at(at), queries: 0, resolver: to, hosts: BTreeSet::new() };
        let asking = self.0.entry(key).or_insert_with(new);
        if !asking.is_long()
            && (asking.times.last + MAX_PAUSE < at || asking.times.first < blind_until)
        {
            *asking = new();
        }
        (asking.times.last, asking.queries) = (at, asking.queries + 1);
        asking.hosts.extend((asking.hosts.len() < MAX_HOSTS_NAMED).then_some(*from.ip()));
    }

    pub fn answer(&mut self, topic: &Arc<str>, domain: SocketAddrV4) {
        self.0.remove(&(topic.clone(), domain));
    }

    pub fn age(&mut self, oldest: Time, now: Time) {
        self.0.retain(|_, it| it.times.last >= if it.is_long() { oldest } else { now - MAX_PAUSE });
    }

    pub fn faults<'a>(
        &'a self,
        topics: &'a Topics,
        judging: &'a Judging<'_>,
    ) -> impl Iterator<Item = MapFault> {
        self.0.iter().filter(|(_, it)| it.is_long()).filter_map(|((name, _), asking)| {
            let topic = topics.get(name)?;
            let sources = &topic.view.sources;
            let has_exited = |&source| judging.session(source).is_some_and(|it| it.exit.is_some());
            (sources.is_empty() || !sources.iter().all(has_exited)).then_some(())?;
            let kind = MapFaultKind::Unresolved {
                topic: name.clone(),
                queries: asking.queries,
                resolver: asking.resolver,
                advertised_on: topic.resolvers.first().copied(),
            };
            Some(judging.fault(asking.times, asking.hosts.iter().copied(), kind))
        })
    }
}
