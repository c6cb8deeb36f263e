//! Drafts an inventory from the sessions that a sensor has seen.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4};

use sensor_core::report::{Names, Session, SourceName};
use sensor_core::words::{counted, list};
use serde::Deserialize;

use crate::plain_text::printable;

const MAX_NAME_CHARS: usize = 48;
const MAX_LISTED_TOPICS: usize = 5;

const INSTRUCTIONS: &str = r#"#
# It only gives names, so it changes no alert's severity. Correct the names, and add to each entry:
#
#   labels = { team = "market-data" }   who owns it
#   up = "always"                       when the source should run
#
# Then put this file's path under [inventory] in lbt-sensor.toml, and run `lbt-sensor check-config`.
# docs/configuration.md explains every key.
"#;

/// The fields of a session that a draft needs. Every release of the API has them, except `inventory`.
#[derive(Deserialize)]
pub struct SeenSession {
    source: SourceName,
    #[serde(default)]
    inventory: Names,
    topics: Vec<SeenTopic>,
    receivers: Vec<SeenReceiver>,
}

#[derive(Deserialize)]
struct SeenTopic {
    name: Option<String>,
}

#[derive(Deserialize)]
struct SeenReceiver {
    address: SocketAddrV4,
    #[serde(default)]
    inventory: Names,
}

impl From<&Session> for SeenSession {
    fn from(session: &Session) -> Self {
        let topics = session.topics.iter().map(|it| it.id.name.as_deref().map(str::to_owned));
        let receivers = session.receivers.iter();
        SeenSession {
            source: session.source,
            inventory: Names::clone(&session.inventory),
            topics: topics.map(|name| SeenTopic { name }).collect(),
            receivers: receivers
                .map(|it| SeenReceiver {
                    address: it.address,
                    inventory: Names::clone(&it.inventory),
                })
                .collect(),
        }
    }
}

/// A source's host, and its multicast group if that is known.
type Sender = (Ipv4Addr, Option<SocketAddrV4>);

#[derive(Default)]
struct SeenSource {
    topics: BTreeSet<String>,
    has_name: bool,
}

#[derive(Default)]
pub struct Draft {
    /// Each sender's sources, by their port for NAKs.
    senders: BTreeMap<Sender, BTreeMap<u16, SeenSource>>,
    /// Whether each host that sent a NAK has a name.
    receivers: BTreeMap<Ipv4Addr, bool>,
}

impl Draft {
    pub fn add(&mut self, session: SeenSession) {
        let SourceName { endpoint, group, .. } = session.source;
        // Packets can have any address, but the inventory refuses one of the wrong kind.
        if !endpoint.ip().is_multicast() {
            let sender = (*endpoint.ip(), Some(group).filter(|it| it.ip().is_multicast()));
            let source =
                self.senders.entry(sender).or_default().entry(endpoint.port()).or_default();
            source.topics.extend(session.topics.into_iter().filter_map(|topic| topic.name));
            source.has_name |= !session.inventory.names.is_empty();
        }
        for receiver in session.receivers.iter().filter(|it| !it.address.ip().is_multicast()) {
            self.receivers.insert(*receiver.address.ip(), !receiver.inventory.names.is_empty());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.senders.is_empty()
    }

    /// With `only_unnamed`, it leaves out what the present inventory has a name for.
    pub fn to_toml(&self, only_unnamed: bool) -> String {
        let mut names = UniqueNames::default();
        let mut sources = Vec::new();
        for (&sender, ports) in &self.senders {
            for (&port, source) in ports.iter().filter(|(_, it)| !(only_unnamed && it.has_name)) {
                // A restart may change the port. So the entry has it only if nothing else tells
                // this source from the host's others.
                let needs_port = ports.len() > 1 || sender.1.is_none();
                sources.push(source_entry(sender, (port, needs_port), source, &mut names));
            }
        }
        let hosts = self.receivers.iter().filter(|&(_, &has_name)| !(only_unnamed && has_name));
        let hosts = Vec::from_iter(hosts.map(|(host, _)| {
            let name = names.take(format!("host-{host}"));
            format!("\n# It has receivers.\n[[entries]]\nname = \"{name}\"\naddress = \"{host}\"\n")
        }));
        format!(
            "# A draft of an inventory, with {} and {}.\n\
             # It has only the receivers that sent a NAK. The map of the plant lists further subscribers.\n{INSTRUCTIONS}{}{}",
            counted(sources.len() as u64, "source"),
            counted(hosts.len() as u64, "receiver host"),
            sources.concat(),
            hosts.concat()
        )
    }
}

fn source_entry(
    (host, group): Sender,
    (port, needs_port): (u16, bool),
    source: &SeenSource,
    names: &mut UniqueNames,
) -> String {
    let topics = source.topics.iter().map(|topic| printable(topic));
    let topics = match source.topics.len() {
        0 => "No topic name was seen.".to_owned(),
        total => format!("Topics: {}", list(topics, total, MAX_LISTED_TOPICS)),
    };
    let name = names.take(name_for(&source.topics).unwrap_or_else(|| format!("source-{host}")));
    let address = if needs_port { format!("{host}:{port}") } else { host.to_string() };
    let group = group.map(|group| format!("group = \"{group}\"\n")).unwrap_or_default();
    format!(
        "\n# Source {host}:{port}. {topics}\n[[entries]]\nname = \"{name}\"\naddress = \"{address}\"\n{group}"
    )
}

/// The parts that all topics begin with, as `eq.nyse` for `eq.nyse.a` and `eq.nyse.b`. If they share
/// none, the first topic. The name has only characters that TOML and a shell take as they are.
fn name_for(topics: &BTreeSet<String>) -> Option<String> {
    let parts =
        |topic: &'_ String| Vec::from_iter(topic.split_inclusive(['.', '/']).map(str::to_owned));
    // The set is sorted, so all topics share what the first and the last share.
    let (first, last) = (topics.first()?, topics.last()?);
    let shared = parts(first).into_iter().zip(parts(last)).take_while(|(a, b)| a == b);
    let shared: String = shared.map(|(part, _)| part).collect();
    let is_plain = |c: char| c.is_alphanumeric() || "._/".contains(c);
    [&shared, first].into_iter().find_map(|text| {
        let words = text.split(|c| !is_plain(c)).filter(|word| !word.is_empty());
        let name: String = Vec::from_iter(words).join("-").chars().take(MAX_NAME_CHARS).collect();
        Some(name.trim_matches(|c: char| !c.is_alphanumeric()).to_owned())
            .filter(|it| !it.is_empty())
    })
}

/// Entries with `up` must have different names. For each name, this holds the last number tried.
#[derive(Default)]
struct UniqueNames(HashMap<String, u64>);

impl UniqueNames {
    /// `wanted`, or `wanted-2` and so on if that is taken.
    fn take(&mut self, wanted: String) -> String {
        let mut name = wanted.clone();
        while self.0.contains_key(&name) {
            let number = self.0.entry(wanted.clone()).or_default();
            *number += 1;
            name = format!("{wanted}-{number}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

#[cfg(test)]
mod tests {
    use sensor_core::inventory::Subject;
    use serde_json::json;

    use super::*;
    use crate::inventory::parse;

    fn session(source: &str, topics: &[String], receiver: &str) -> SeenSession {
        let topics = Vec::from_iter(topics.iter().map(|name| json!({ "name": name })));
        let seen =
            json!({ "source": source, "topics": topics, "receivers": [{ "address": receiver }] });
        serde_json::from_value(seen).unwrap()
    }

    #[test]
    fn a_source_is_named_after_what_its_topics_share() {
        for (topics, name) in [
            (&["eq.nyse.a", "eq.nyse.b"][..], Some("eq.nyse")),
            (&["eq.nasdaq", "eq.nyse"], Some("eq")),
            (&["/fx/spot", "/rates"], Some("fx/spot")),
            (&["prices \"EU\"\n"], Some("prices-EU")),
            (&["***"], None),
        ] {
            let topics = topics.iter().map(|&it| it.to_owned()).collect();
            assert_eq!(name_for(&topics).as_deref(), name);
        }
    }

    #[test]
    fn any_topics_give_a_draft_that_loads_and_has_a_name_for_each_source() {
        let pieces = [
            "a",
            "a",
            "-2",
            ".",
            "*",
            "\"",
            "'",
            "\\",
            "\n",
            "\r",
            "\0",
            "\x7f",
            "\x1b[2J",
            "#",
            "ü",
            "\u{202e}",
            "\u{fffd}",
            "\n[[entries]]\n",
            "host-10.2.0.1",
        ];
        let mut random = fastrand::Rng::with_seed(14);
        let mut topic = || {
            String::from_iter((0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]))
        };
        let sources =
            (0..600).map(|nth| format!("LBTRM:10.1.0.{}:{nth}:1:239.0.0.{}:1", nth % 250, nth % 4));
        let (sources, mut draft) = (Vec::from_iter(sources), Draft::default());
        for (nth, source) in sources.iter().enumerate() {
            draft.add(session(
                source,
                &Vec::from_iter((0..nth % 3).map(|_| topic())),
                "10.2.0.1:9",
            ));
        }
        let text = draft.to_toml(false);
        assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'));
        // With `up`, the inventory refuses two entries of one name.
        let inventory =
            parse(&text.replace("\n[[entries]]\n", "\n[[entries]]\nup = 'always'\n")).unwrap();
        for source in sources.iter().map(|it| it.parse::<SourceName>().unwrap()) {
            let subject = Subject::session(source.endpoint, source.group, Vec::new());
            assert_eq!(inventory.names_for(&subject).count(), 1, "{source}");
        }
    }

    #[test]
    fn addresses_of_the_wrong_kind_do_not_spoil_the_draft() {
        let mut draft = Draft::default();
        draft.add(session("LBTRM:239.0.0.9:1:1:239.0.0.1:1", &[], "239.0.0.8:9"));
        draft.add(session("LBTRM:10.1.0.1:7:1:0.0.0.0:0", &[], "10.2.0.1:9"));
        let text = draft.to_toml(false);
        parse(&text).unwrap();
        let addresses = text.lines().filter_map(|line| line.strip_prefix("address = "));
        assert_eq!(Vec::from_iter(addresses), ["\"10.1.0.1:7\"", "\"10.2.0.1\""]);
    }
}
