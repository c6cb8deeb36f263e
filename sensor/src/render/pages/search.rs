//! The search: which topics, hosts and sessions match, and by what.

use std::collections::BTreeSet;

use maud::{Markup, html};
use sensor_core::report::{Report, Session};

use super::session_table::SessionTable;
use super::topic_list::{self, ListedTopic};
use super::widgets::{
    TOPIC_CHARACTERS, badge, clipped, count_cell, date_time, left_out, loss_cell, note, panel,
    session_link, table,
};
use super::{PageLinks, View, receiver};
use crate::um::parse_source;

const MAX_ROWS: usize = 20;
const MAX_WORDS: usize = 16;

/// Something that can be searched for: what kind it is, and its text.
pub type Field = (&'static str, String);

/// In lower case. A row matches if each is in one of its fields.
pub struct Words(Vec<String>);

impl Words {
    /// Text with a source string in it, such as a line of a log, stands for that session.
    pub fn of(text: &str) -> Words {
        let text = text.to_lowercase();
        let ends = |it: char| !(it.is_ascii_alphanumeric() || ".:".contains(it));
        let pasted = text.split(ends).find_map(|it| parse_source(it.trim_end_matches(['.', ':'])));
        Words(match pasted {
            Some(source) => vec![format!("{}:{:08x}", source.endpoint, source.id)],
            None => text.split_whitespace().take(MAX_WORDS).map(str::to_owned).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The word that rules out the most.
    pub fn longest(&self) -> &str {
        self.0.iter().max_by_key(|it| it.len()).map_or("", String::as_str)
    }

    /// For each word, the first field that has it. None unless all have one.
    pub fn matched<'f>(&self, fields: &'f [Field]) -> Option<BTreeSet<&'f Field>> {
        self.0
            .iter()
            .map(|word| fields.iter().find(|it| it.1.to_lowercase().contains(word)))
            .collect()
    }

    pub(super) fn show_match(&self, fields: &[Field]) -> Markup {
        html! {
            @for (kind, text) in self.matched(fields).unwrap_or_default() {
                small.matched { (kind) " " mark { (clipped(text, 2 * TOPIC_CHARACTERS)) } }
            }
        }
    }
}

/// A file cuts this list short, so the names come before the many topics.
pub fn fields_of(session: &Session) -> Vec<Field> {
    let of_hosts =
        BTreeSet::from_iter(session.receivers.iter().flat_map(|it| it.inventory.words()));
    [("session", session.source.to_string()), ("state", session.state.name().to_owned())]
        .into_iter()
        .chain(session.inventory.words().map(|it| ("name", it)))
        .chain(of_hosts.into_iter().map(|it| ("receiver", it)))
        .chain(session.topics.iter().map(|it| ("topic", it.id.to_string())))
        .chain(session.receivers.iter().map(|it| ("receiver", it.address.to_string())))
        .collect()
}

/// For the search in a file, which `script.js` does.
pub fn text_of(fields: &[Field]) -> String {
    Vec::from_iter(fields.iter().map(|it| &*it.1)).join(" ").to_lowercase()
}

pub struct Search<'a> {
    pub report: &'a Report,
    pub listing: SessionTable<'a>,
    /// All that are known. The view picks those that match.
    pub topics: Vec<ListedTopic<'a>>,
    /// From the history.
    pub ended: Vec<Session>,
}

impl Search<'_> {
    pub fn view(mut self, links: &PageLinks) -> View {
        let (report, text) = (self.report, self.listing.query.q.trim());
        let words = Words::of(text);
        self.topics.retain(|it| words.matched(&[("topic", it.name.clone())]).is_some());
        self.topics.sort_by_key(|it| !it.name.eq_ignore_ascii_case(text));
        let mut hosts = receiver::hosts(report, self.listing.figures, true);
        hosts.retain(|it| words.matched(&it.fields()).is_some());
        self.ended.retain(|it| {
            report.session(it.source.session_id()).is_none()
                && words.matched(&fields_of(it)).is_some()
        });
        let has_sessions = report.sessions.iter().any(|it| words.matched(&fields_of(it)).is_some());
        let more = |all: usize| {
            left_out(all.saturating_sub(MAX_ROWS) as u64, "more; add a word to the search")
        };
        let body = html! {
            div.title { h1 { "Search" } p { (clipped(text, 200)) } }
            @if !self.topics.is_empty() {
                (panel("Topics", "", html! { (topic_list::draw_table(links, self.topics.iter().take(MAX_ROWS))) (more(self.topics.len())) }))
            }
            @if !hosts.is_empty() {
                (panel("Receiver hosts", "", html! { (receiver::draw_table(links, &hosts[..hosts.len().min(MAX_ROWS)], self.listing.figures)) (more(hosts.len())) }))
            }
            @if has_sessions { (self.listing.panel(links, report)) }
            @if !self.ended.is_empty() { (panel("Ended sessions", "From the history, the latest first.", ended(links, &self.ended, &words))) }
            @if !has_sessions && self.topics.is_empty() && hosts.is_empty() && self.ended.is_empty() {
                (panel("Nothing matches", "", note("No session matches the search, and no topic or host. A receiver shows only once it has NAKed, and a topic has a name only if its advertisement passed the mirror.")))
            }
        };
        View::new("", "Search", body)
    }
}

fn ended(links: &PageLinks, sessions: &[Session], words: &Words) -> Markup {
    let rows = html! {
        @for it in sessions.iter().take(MAX_ROWS) {
            tr {
                td { (session_link(links, it.source)) (words.show_match(&fields_of(it))) }
                td { (badge(it.state.name())) }
                (count_cell(it.losses.lost)) (loss_cell(it.losses.unrecovered()))
                td { (date_time(it.last_packet)) }
            }
        }
    };
    table(&["Session", "State", ">Lost", ">Unrecovered", "Last packet"], rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pasted_line_stands_for_its_session() {
        for text in [
            "LBTRM:10.1.1.10:14390:00ab12cd:224.10.10.10:14400",
            "BOS [EQ.A][LBTRM:10.1.1.10:14390:AB12CD:224.10.10.10:14400[1539853954]], at 14:30",
            "source=\"lbtrm:10.1.1.10:14390:0xab12cd:224.10.10.10:14400\".",
        ] {
            assert_eq!(Words::of(text).0, ["10.1.1.10:14390:00ab12cd"], "{text}");
        }
    }
}
