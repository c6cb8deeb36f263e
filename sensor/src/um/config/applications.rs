//! Which settings a publisher or a subscriber of a topic may have. Equal settings are kept once.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::options::{OPTIONS, OptionValues};
use super::topics::{Matcher, TopicMatchers};
use crate::um::Role;

/// For each topic of a session, the config's topic names and patterns that match it.
pub type Matches = BTreeSet<Vec<Matcher>>;

/// An index into `Applications::settings`.
type ValuesId = usize;

/// An index into `Applications::exceptions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExceptionId(usize);

/// A set of topics that an application may publish, or may subscribe to.
#[derive(Clone, Copy)]
pub struct Rule {
    pub role: Role,
    /// None for every topic.
    pub topics: Option<Matcher>,
    pub except: Option<ExceptionId>,
}

#[derive(Debug, Default)]
pub struct Applications {
    pub topics: TopicMatchers,
    settings: IndexSet<OptionValues>,
    exceptions: IndexSet<BTreeSet<Matcher>>,
    /// The rules of all applications together, for each role.
    all: [Rules; 2],
    named: IndexMap<String, [Rules; 2]>,
}

/// One flat set, because nested maps would take ten times the memory for each topic.
#[derive(Debug, Default)]
struct Rules(BTreeSet<(Option<Matcher>, ValuesId, Option<ExceptionId>)>);

impl Applications {
    /// Gives the application's number. Applications with the same name share one.
    pub fn add_name(&mut self, name: &str) -> usize {
        let entry = self.named.entry(name.to_owned());
        let number = entry.index();
        entry.or_default();
        number
    }

    pub fn number_of(&self, name: &str) -> Option<usize> {
        self.named.get_index_of(name)
    }

    pub fn except(&mut self, topics: BTreeSet<Matcher>) -> Option<ExceptionId> {
        (!topics.is_empty()).then(|| ExceptionId(self.exceptions.insert_full(topics).0))
    }

    pub fn add(&mut self, application: Option<usize>, rule: Rule, settings: &OptionValues) {
        let of_role = OPTIONS.iter().filter(|option| option.role == rule.role);
        let settings =
            of_role.filter_map(|option| Some((option.name, *settings.get(option.name)?)));
        let (id, _) = self.settings.insert_full(settings.collect());
        let own = application.map(|number| &mut self.named[number]);
        for roles in own.into_iter().chain([&mut self.all]) {
            roles[rule.role as usize].0.insert((rule.topics, id, rule.except));
        }
    }

    /// Adds an application that may publish and subscribe to every topic.
    pub fn add_unrestricted(&mut self, application: Option<usize>, settings: &OptionValues) {
        for role in [Role::Source, Role::Receiver] {
            self.add(application, Rule { role, topics: None, except: None }, settings);
        }
    }

    /// Gives the first of these sets that is not empty: the settings of `application` for these
    /// topics, of any application for these topics, of `application` for any topic, and of all
    /// applications.
    pub fn matching(
        &self,
        role: Role,
        application: Option<usize>,
        matches: &Matches,
    ) -> Vec<&OptionValues> {
        let own = application.map(|number| &self.named[number]);
        let candidates = own.into_iter().chain([&self.all]).map(|roles| &roles[role as usize]);
        let by_topic = candidates.clone().map(|rules| self.for_topics(rules, matches));
        let whole = candidates.map(|rules| rules.0.iter().map(|&(_, id, _)| id).collect());
        let ids = by_topic.chain(whole).find(|ids| !ids.is_empty()).unwrap_or_default();
        ids.into_iter().map(|id| &self.settings[id]).collect()
    }

    fn for_topics(&self, rules: &Rules, matches: &Matches) -> BTreeSet<ValuesId> {
        let mut ids = BTreeSet::new();
        for matchers in matches {
            let allows = |except: &Option<ExceptionId>| {
                except.is_none_or(|ExceptionId(index)| {
                    !matchers.iter().any(|matcher| self.exceptions[index].contains(matcher))
                })
            };
            let keys = matchers.iter().copied().map(Some).chain([None]);
            let of_key = |key| rules.0.range((key, 0, None)..).take_while(move |it| it.0 == key);
            for &(_, id, except) in keys.flat_map(of_key) {
                if !ids.contains(&id) && allows(&except) {
                    ids.insert(id);
                }
            }
        }
        ids
    }
}
