//! Finds the profile of a session or a receiver, and shares equal profiles.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use sensor_core::config::Timers;
use sensor_core::inventory::{Inventory, Subject};
use sensor_core::profile::{Parties, Profile, Values};

use super::UmConfig;
use super::applications::{Applications, Matches};
use super::options::OPTIONS;
use crate::sync::lock;
use crate::um::Role;

/// The cache is emptied at this many keys, so that new topics cannot fill the memory.
const MAX_CACHED: usize = 4096;

#[derive(Debug)]
pub struct Profiles {
    applications: Applications,
    /// The profile with the values of all applications together.
    overall: Arc<Profile>,
    cache: Mutex<Cache>,
}

/// All that a profile depends on.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct ProfileKey {
    publisher: Option<usize>,
    subscriber: Option<usize>,
    matches: Matches,
}

#[derive(Debug, Default)]
struct Cache {
    by_key: HashMap<ProfileKey, Arc<Profile>>,
    distinct: HashSet<Arc<Profile>>,
}

impl Profiles {
    /// `timers` gives the values of the timers that the file does not set.
    pub fn new(file: UmConfig, timers: &Timers) -> Profiles {
        let options = options(&file.applications, &ProfileKey::default());
        let mut overall = Profile { timers: timers.clone(), options };
        overall.timers = timers.with_longest(&overall, &overall);
        Profiles {
            applications: file.applications,
            overall: overall.into(),
            cache: Mutex::default(),
        }
    }

    pub fn longest_timers(&self) -> &Timers {
        &self.overall.timers
    }

    pub fn has_application(&self, name: &str) -> bool {
        self.applications.number_of(name).is_some()
    }

    pub fn find(&self, parties: &Parties<'_>, inventory: Option<&Inventory>) -> Arc<Profile> {
        if inventory.is_none() && self.applications.topics.is_empty() {
            return self.overall.clone();
        }
        let key = self.key(parties, inventory);
        if key == ProfileKey::default() {
            return self.overall.clone();
        }
        let mut cache = lock(&self.cache);
        if let Some(profile) = cache.by_key.get(&key) {
            return profile.clone();
        }
        if cache.by_key.len() >= MAX_CACHED {
            *cache = Cache::default();
        }
        let profile = self.build(&key);
        let profile = cache.distinct.get(&profile).cloned().unwrap_or_else(|| profile.into());
        cache.distinct.insert(profile.clone());
        cache.by_key.insert(key, profile.clone());
        profile
    }

    fn key(&self, parties: &Parties<'_>, inventory: Option<&Inventory>) -> ProfileKey {
        let application =
            |subject: Subject| self.applications.number_of(inventory?.um_application(&subject)?);
        let Parties { source, group, topics, receiver } = *parties;
        ProfileKey {
            publisher: application(Subject::session(source, group, topics.to_vec())),
            subscriber: application(Subject { endpoint: receiver, ..Subject::default() }),
            matches: topics.iter().map(|topic| self.applications.topics.matching(topic)).collect(),
        }
    }

    fn build(&self, key: &ProfileKey) -> Profile {
        let mut profile =
            Profile { options: options(&self.applications, key), ..Profile::default() };
        let mut timers = self.overall.timers.with_longest(&profile, &self.overall);
        // The check that minimum <= maximum ran only on the overall timers, so enforce it here.
        timers.sm_maximum_interval = timers.sm_maximum_interval.max(timers.sm_minimum_interval);
        profile.timers = timers;
        profile
    }
}

fn options(applications: &Applications, key: &ProfileKey) -> BTreeMap<&'static str, Values> {
    let mut options = BTreeMap::new();
    for (role, application) in [(Role::Source, key.publisher), (Role::Receiver, key.subscriber)] {
        let matching = applications.matching(role, application, &key.matches);
        for option in OPTIONS.iter().filter(|option| option.role == role) {
            let given = || matching.iter().map(|settings| settings.get(option.name).copied());
            let mut values: BTreeSet<_> = given().map(|it| it.unwrap_or(option.default)).collect();
            if values.is_empty() {
                values.insert(option.default);
            }
            let is_set = given().any(|value| value.is_some());
            options.insert(option.name, Values { rising: values.into_iter().collect(), is_set });
        }
    }
    options
}
