//! The list of topics.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use sensor_core::report::{Report, Session};

use super::widgets::{
    count_cell, inventory_name, left_out, loss_cell, note, paged, pager, panel, session_link,
    table, topic_link,
};
use super::{PageLinks, View};

pub const PAGE_ROWS: usize = 100;
const MAX_FROM_MAP: usize = 100_000;
const NAME_CHARACTERS: usize = 80;

#[derive(Default)]
pub struct ListedTopic<'a> {
    /// Or its index.
    pub name: String,
    /// The current ones that carry it.
    sessions: Vec<&'a Session>,
    messages: u64,
    stalls: u64,
    subscribers: u64,
    is_unresolved: bool,
}

/// The report's topics, and those with a count of stalls. The most stalls first, and then by name.
pub fn topics(report: &Report, stalls: BTreeMap<String, u64>) -> Vec<ListedTopic<'_>> {
    let mut by_name = BTreeMap::from_iter(
        stalls
            .into_iter()
            .map(|(name, stalls)| (name, ListedTopic { stalls, ..Default::default() })),
    );
    for session in &report.sessions {
        for topic in &session.topics {
            let listed = by_name.entry(topic.id.to_string()).or_default();
            listed.sessions.push(session);
            listed.messages += topic.messages;
        }
    }
    for topic in report.topics.iter().filter(|it| !it.queried_by.is_empty()).take(MAX_FROM_MAP) {
        let listed = by_name.entry(topic.name.to_string()).or_default();
        (listed.subscribers, listed.is_unresolved) =
            (topic.queried_by.len() as u64, !topic.advertised);
    }
    let mut topics =
        Vec::from_iter(by_name.into_iter().map(|(name, it)| ListedTopic { name, ..it }));
    topics.sort_by(|a, b| {
        Reverse(a.stalls)
            .cmp(&Reverse(b.stalls))
            .then_with(|| alphanumeric_sort::compare_str(&a.name, &b.name))
    });
    topics
}

pub fn view(links: &PageLinks, topics: &[ListedTopic], page: usize, caveat: Option<&str>) -> View {
    let (page, shown) = paged(topics, page, PAGE_ROWS);
    let rows = html! {
        @if topics.is_empty() { (note("No message has been seen.")) } @else { (draw_table(links, shown.iter())) }
        @if links.is_live() { (pager(page, PAGE_ROWS, topics.len(), |page| links.query(&[("page", page)]))) }
        @else { (left_out((topics.len() - shown.len()) as u64, "topics with fewer stalls")) }
    };
    let body = html! {
        div.title { h1 { "Topics" } p { "A stall is a time in which a topic's subscribers were kept waiting." } }
        @if let Some(caveat) = caveat { p.callout { (caveat) } }
        (panel("Topics", "The most stalls in the span first. A session lists only its busiest topics; the search finds the others.", rows))
    };
    View::new("topics", "Topics", body)
}

pub(super) fn draw_table<'a>(
    links: &PageLinks,
    topics: impl Iterator<Item = &'a ListedTopic<'a>>,
) -> Markup {
    let rows = html! {
        @for topic in topics {
            tr data-key=(topic.name) data-text=[(!links.is_live()).then(|| topic.name.to_lowercase())] {
                td.prose { (topic_link(links, &topic.name, NAME_CHARACTERS)) }
                (loss_cell(topic.stalls))
                (count_cell(topic.messages))
                (count_cell(topic.subscribers))
                td {
                    @if topic.is_unresolved { "not advertised" }
                    @if let Some(it) = topic.sessions.iter().max_by_key(|it| it.last_packet) { (session_link(links, it.source)) (inventory_name(&it.inventory)) }
                    @if topic.sessions.len() > 1 { " " small { "+" (topic.sessions.len() - 1) } }
                }
            }
        }
    };
    table(&["Topic", ">Stalls", ">Messages", ">Hosts seen to ask", "Session"], rows)
}
