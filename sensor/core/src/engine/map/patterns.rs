//! Matches wildcard receivers' patterns with the advertised topics.
//!
//! Both come from the wire. A match takes linear time, and each byte of topic resolution pays for a
//! fixed amount of matching. So the whole work grows only with the input. What is not paid for waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::HashMap;
use regex_lite::{Regex, RegexBuilder};

use super::Room;
use super::topics::Topics;
use crate::report::Pattern;
use crate::time::Time;

const MAX_COMPILED_BYTES: usize = 16 << 10;
/// Work is counted in bytes of a name, times the size of the pattern. A unit takes about 20 ns.
const FIRST_CREDIT: i64 = 50_000_000;
const MAX_CREDIT: i64 = 4 * FIRST_CREDIT;
const CREDIT_PER_BYTE: i64 = 16;
const WORK_PER_SWEEP: i64 = 1_000_000;
const MAX_TOPICS_FOLLOWED: usize = 16;
const STEP_COST: i64 = 16;

struct Compiled {
    /// None if it cannot be compiled.
    regex: Option<Regex>,
    /// What every match begins with.
    prefix: String,
    cost_per_byte: i64,
    /// With the time of each one's first query.
    hosts: BTreeMap<Ipv4Addr, Time>,
    /// Its first matches. A query for it also tells whether their sources still answer.
    topics: BTreeSet<Arc<str>>,
    /// A job for it waits, and has not begun.
    is_queued: bool,
}

enum Job {
    /// With the last topic that has been tried.
    Pattern(Arc<str>, Option<Arc<str>>),
    /// With the length of the prefix that is being tried, and how many of its patterns have been.
    Topic(Arc<str>, usize, usize),
}

#[derive(Default)]
pub struct Patterns {
    all: BTreeMap<Arc<str>, Compiled>,
    /// By the text that each match must begin with.
    by_prefix: HashMap<String, Vec<Arc<str>>>,
    prefix_lengths: BTreeSet<usize>,
    jobs: VecDeque<Job>,
    /// Against [`FIRST_CREDIT`].
    credit: i64,
    unstored: BTreeSet<Arc<str>>,
    pub has_changed: bool,
}

impl Patterns {
    pub fn earn(&mut self, bytes: usize) {
        self.credit = (self.credit + bytes as i64 * CREDIT_PER_BYTE).min(MAX_CREDIT);
    }

    pub fn waiting(&self) -> usize {
        self.jobs.len()
    }

    pub fn query(&mut self, text: &str, host: Ipv4Addr, at: Time, room: &mut Room) {
        if self.all.get(text).is_some_and(|it| it.hosts.contains_key(&host))
            || !self.all.contains_key(text) && !room.admits(self.all.len(), room.limits.patterns)
            || !room.take_subscription()
        {
            return;
        }
        let text = self.all.get_key_value(text).map_or_else(|| text.into(), |it| it.0.clone());
        if !self.all.contains_key(&text) {
            let regex = RegexBuilder::new(&text).size_limit(MAX_COMPILED_BYTES).build().ok();
            // A counted repetition makes a short pattern large.
            let size = if text.contains('{') { 512 } else { text.len() };
            let (hosts, cost_per_byte) = (BTreeMap::new(), 1 + size as i64 / 16);
            self.all.insert(
                text.clone(),
                Compiled {
                    regex,
                    prefix: literal_prefix(&text),
                    cost_per_byte,
                    hosts,
                    topics: BTreeSet::new(),
                    is_queued: false,
                },
            );
            self.index(&text);
        }
        let Some(pattern) = self.all.get_mut(&text) else { return };
        pattern.hosts.insert(host, at);
        if pattern.regex.is_some() && !std::mem::replace(&mut pattern.is_queued, true) {
            self.jobs.push_back(Job::Pattern(text.clone(), None));
        }
        self.unstored.extend(room.is_stored.then_some(text));
        self.has_changed = true;
    }

    fn index(&mut self, text: &Arc<str>) {
        let prefix = self.all[text].prefix.clone();
        self.prefix_lengths.insert(prefix.len());
        self.by_prefix.entry(prefix).or_default().push(text.clone());
    }

    /// The topic has been advertised for the first time.
    pub fn offer(&mut self, topic: &Arc<str>, room: &mut Room) {
        if !self.all.is_empty()
            && room.admits(self.jobs.len(), room.limits.topics + room.limits.patterns)
        {
            self.jobs.push_back(Job::Topic(topic.clone(), 0, 0));
        }
    }

    /// Works for one sweep's time. With `is_last`, works until the credit is spent.
    pub fn work(&mut self, topics: &mut Topics, room: &mut Room, is_last: bool) {
        let floor =
            if is_last { -FIRST_CREDIT } else { (self.credit - WORK_PER_SWEEP).max(-FIRST_CREDIT) };
        while self.credit > floor
            && let Some(job) = self.jobs.pop_front()
        {
            self.credit -= STEP_COST;
            if let Some(rest) = self.step(job, topics, room) {
                self.jobs.push_front(rest);
            }
        }
    }

    /// Tries one pair. Returns what is left of the job.
    fn step(&mut self, job: Job, topics: &mut Topics, room: &mut Room) -> Option<Job> {
        match job {
            Job::Pattern(text, cursor) => {
                let pattern = self.all.get_mut(&text)?;
                pattern.is_queued &= cursor.is_some();
                let topic = topics.next_with(&pattern.prefix, cursor.as_deref())?.view.clone();
                let (name, is_advertised) = (topic.name.clone(), topic.advertised);
                drop(topic);
                if is_advertised {
                    self.try_pair(&text, &name, topics, room);
                }
                Some(Job::Pattern(text, Some(name)))
            }
            Job::Topic(name, len, tried) => {
                let len =
                    *self.prefix_lengths.range(len..).next().filter(|&&it| it <= name.len())?;
                topics.get(&name)?;
                let alike = name.get(..len).and_then(|prefix| self.by_prefix.get(prefix));
                let Some(text) = alike.and_then(|it| it.get(tried)).cloned() else {
                    return Some(Job::Topic(name, len + 1, 0));
                };
                self.try_pair(&text, &name, topics, room);
                Some(Job::Topic(name, len, tried + 1))
            }
        }
    }

    fn try_pair(&mut self, text: &str, name: &Arc<str>, topics: &mut Topics, room: &mut Room) {
        let Some(pattern) = self.all.get_mut(text) else { return };
        self.credit -= name.len() as i64 * pattern.cost_per_byte;
        if pattern.regex.as_ref().is_some_and(|it| it.is_match(name)) {
            self.credit -= pattern.hosts.len() as i64;
            topics.add_hosts(name, &pattern.hosts, room);
            pattern
                .topics
                .extend((pattern.topics.len() < MAX_TOPICS_FOLLOWED).then(|| name.clone()));
        }
    }

    pub fn first_matches(&self, text: &str) -> impl Iterator<Item = &Arc<str>> {
        self.all.get(text).into_iter().flat_map(|it| &it.topics)
    }

    /// Returns how many pairs of a pattern and a host are left.
    pub fn age(&mut self, has_host: impl Fn(Ipv4Addr) -> bool) -> usize {
        self.all.retain(|_, pattern| {
            pattern.hosts.retain(|&host, _| has_host(host));
            !pattern.hosts.is_empty()
        });
        self.by_prefix.retain(|_, texts| {
            texts.retain(|text| self.all.contains_key(text));
            !texts.is_empty()
        });
        self.has_changed = true;
        self.all.values().map(|it| it.hosts.len()).sum()
    }

    pub fn store_all(&mut self) {
        self.unstored = self.all.keys().cloned().collect();
    }

    pub fn take_unstored(&mut self) -> impl Iterator<Item = Pattern> {
        std::mem::take(&mut self.unstored)
            .into_iter()
            .filter_map(|it| self.all.get_key_value(&it).map(view))
    }

    pub fn list(&self) -> Arc<[Pattern]> {
        self.all.iter().map(view).collect()
    }
}

fn view((text, it): (&Arc<str>, &Compiled)) -> Pattern {
    Pattern {
        pattern: text.clone(),
        compiled: it.regex.is_some(),
        queried_by: it.hosts.keys().copied().collect(),
    }
}

/// What every match begins with. It may be shorter than it could be.
fn literal_prefix(pattern: &str) -> String {
    let mut depth = 0_i32;
    // A bracket in a class or after a backslash would upset the count of groups.
    let may_have_two_starts = pattern.contains('|')
        && (pattern.contains(['[', '#'])
            || pattern.contains("\\(")
            || pattern.chars().any(|it| {
                depth += i32::from(it == '(') - i32::from(it == ')');
                it == '|' && depth <= 0
            }));
    let Some(rest) = pattern.strip_prefix('^').filter(|_| !may_have_two_starts) else {
        return String::new();
    };
    let (mut prefix, mut rest) = (String::new(), rest.chars());
    loop {
        match rest.next() {
            Some('\\') => match rest.next().filter(|it| "./-_".contains(*it)) {
                Some(escaped) => prefix.push(escaped),
                None => return prefix,
            },
            Some(plain) if plain.is_ascii_alphanumeric() || "/-_:".contains(plain) => {
                prefix.push(plain)
            }
            // A repetition, perhaps of a repetition, can make the last character optional.
            Some('*' | '?' | '{' | '+') => return without_last(prefix),
            // So can one that follows a flag, as in `a(?i)*`.
            Some('(') if rest.as_str().starts_with('?') => return without_last(prefix),
            _ => return prefix,
        }
    }
}

fn without_last(mut text: String) -> String {
    text.pop();
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_match_begins_with_the_prefix() {
        assert_eq!(literal_prefix(r"^EQ\.US\.(A|B).*$"), "EQ.US.");
        let pieces = [
            "a", "b", r"\.", ".", "*", "?", "+", "{0}", "|", "(", ")", "[(]", r"\(", r"\)", "(?i)",
            "$", r"\d",
        ];
        let (mut random, mut with_prefix) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..20_000 {
            let text = format!(
                "^{}",
                String::from_iter(
                    (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())])
                )
            );
            let (Ok(regex), prefix) = (Regex::new(&text), literal_prefix(&text)) else { continue };
            for _ in 0..20 {
                let name = String::from_iter(
                    (0..random.usize(..4)).filter_map(|_| random.choice(['a', 'b', 'A', '.', '('])),
                );
                with_prefix += u32::from(regex.is_match(&name) && !prefix.is_empty());
                assert!(!regex.is_match(&name) || name.starts_with(&prefix), "{text} {name}");
            }
        }
        assert!(with_prefix > 1_000);
    }
}
