//! Looks up what the inventory says of sources and receivers.

use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::HashSet;

use super::Shared;
use super::topics::Topics;
use crate::inventory::Subject;
use crate::report::{Names, SourceName};

/// One copy of each answer, since a host's receivers on thousands of sessions all get the same.
#[derive(Default)]
pub struct NameCache(HashSet<Arc<Names>>);

impl NameCache {
    fn share(&mut self, names: Names) -> Arc<Names> {
        if let Some(known) = self.0.get(&names) {
            return Arc::clone(known);
        }
        // Unused answers go before the table grows, so the sessions and receivers bound its size.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|names| Arc::strong_count(names) > 1);
            self.0.reserve(self.0.len());
        }
        let names = Arc::new(names);
        self.0.insert(Arc::clone(&names));
        names
    }
}

pub fn of_source(name: &SourceName, topics: &Topics, shared: &mut Shared) -> Arc<Names> {
    let topics = topics.names().take(shared.config.limits.listed_topics).collect();
    let subject = Subject::session(name.endpoint, name.group, topics);
    shared.names.share(Names::of(&subject, &shared.config.inventory))
}

pub fn of_host(host: Ipv4Addr, shared: &mut Shared) -> Arc<Names> {
    shared.names.share(Names::of(&Subject::host(host), &shared.config.inventory))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_shared_while_in_use_and_then_dropped() {
        let named = |number: u32| Names { names: vec![number.to_string()], ..Names::default() };
        let mut cache = NameCache::default();
        let in_use = cache.share(named(0));
        (1..10_000).for_each(|number| drop(cache.share(named(number))));
        assert!(cache.0.len() < 100, "{}", cache.0.len());
        assert!(Arc::ptr_eq(&in_use, &cache.share(named(0))));
    }
}
