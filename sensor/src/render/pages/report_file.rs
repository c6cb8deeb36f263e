//! The report of `analyze --html`: all pages in one file, kept small enough to send by mail.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use maud::html;
use sensor_core::report::{Event, Report, SourceName};
use sensor_core::words::count;

use super::overview::Overview;
use super::panels::events;
use super::session_table::{SessionQuery, SessionTable};
use super::topic::TopicPage;
use super::widgets::{left_out, panel};
use super::{Layout, PageLinks, View, links, loss, manual, plant, receiver, session, topic_list};
use crate::past::{Only, Past};

const MAX_SESSIONS: usize = 30;
const MAX_HOSTS: usize = 20;
const MAX_TOPICS: usize = 30;
const MAX_LADDERS: usize = 300;
const MAX_EVENTS: usize = 300;
const MAX_SESSION_EVENTS: usize = 30;

pub struct LatestEvents {
    /// For each session: its latest events, and how many events it had in all.
    kept: HashMap<Option<SourceName>, (VecDeque<Event>, u64)>,
    /// Events are kept for this many sessions. Those of further sessions are only counted.
    max_sessions: usize,
}

impl LatestEvents {
    pub fn new(max_sessions: usize) -> LatestEvents {
        LatestEvents { kept: HashMap::new(), max_sessions }
    }

    pub fn add(&mut self, event: Event) {
        if self.kept.len() >= self.max_sessions && !self.kept.contains_key(&event.source) {
            self.kept.entry(None).or_default().1 += 1;
            return;
        }
        let (latest, all) = self.kept.entry(event.source).or_default();
        if latest.len() == MAX_SESSION_EVENTS {
            latest.pop_front();
        }
        latest.push_back(event);
        *all += 1;
    }

    /// The events of one session, or of all, the newest first. Also returns how many are left out.
    fn of(&self, source: Option<SourceName>) -> (Vec<Event>, u64) {
        let chosen = || self.kept.iter().filter(|(of, _)| source.is_none() || **of == source);
        let mut events: Vec<_> =
            chosen().flat_map(|(_, (latest, _))| latest.iter().rev()).collect();
        events.sort_by_key(|event| Reverse((event.time, event.source)));
        events.truncate(MAX_EVENTS);
        let omitted = chosen().map(|(_, (_, all))| all).sum::<u64>() - events.len() as u64;
        (events.into_iter().cloned().collect(), omitted)
    }
}

/// `subject` names the captures.
pub fn render(
    report: &Report,
    past: &Past,
    events: &LatestEvents,
    subject: String,
) -> Result<String> {
    let figures = &past.figures([None; 2], Only::Plant)?;
    let listing = SessionTable { query: &SessionQuery::default(), has_ended: true, figures };
    let sessions =
        Vec::from_iter(listing.worst_first(report).iter().take(MAX_SESSIONS).map(|it| it.session));
    let losses = sessions
        .iter()
        .flat_map(|it| loss::linked(it, &report.findings).into_iter().map(move |loss| (it, loss)));
    let losses = Vec::from_iter(losses);
    let ladders = &losses[..losses.len().min(MAX_LADDERS)];
    let hosts = receiver::hosts(report, figures, false);
    let worst_hosts = &hosts[..hosts.len().min(MAX_HOSTS)];
    let topics = topic_list::topics(report, past.stall_counts(figures.span)?);
    let worst_topics = &topics[..topics.len().min(MAX_TOPICS)];

    let mut links = PageLinks::default();
    (["", "topics", "receivers", "plant", "history"].map(str::to_owned).into_iter())
        .chain(sessions.iter().map(|it| links::session(it.source)))
        .chain(ladders.iter().map(|&(it, loss)| links::loss(it.source, loss)))
        .chain(worst_hosts.iter().map(|host| links::receiver(host.address)))
        .chain(worst_topics.iter().map(|topic| links::topic(&topic.name)))
        .for_each(|path| links.include(path));
    let sections = manual::finding_sections(&mut links, &report.findings);

    let mut overview = Overview { report, alerts: None, alerts_omitted: 0, listing }.view(&links);
    let cuts = [
        (sessions.len(), report.sessions.len(), "sessions"),
        (worst_hosts.len(), hosts.len(), "receiver hosts"),
        (worst_topics.len(), topics.len(), "topics"),
        (ladders.len(), losses.len(), "losses that those sessions list"),
    ];
    overview.body = html! {
        // The search shows these, with the rows that match.
        div.found {
            (panel("Topics", "", topic_list::draw_table(&links, topics.iter().take(topic_list::PAGE_ROWS))))
            (panel("Receiver hosts", "", receiver::draw_table(&links, worst_hosts, figures)))
        }
        (overview.body)
        (size_note(&cuts))
    };

    let mut views = vec![overview];
    for shown in &sessions {
        let (events, events_omitted) = events.of(Some(shown.source));
        let details = session::SessionDetails {
            findings: &report.findings,
            events: Some(&events),
            events_omitted,
            now: report.capture.last_frame,
            report: Some(report),
            ..session::SessionDetails::default()
        };
        views.push(session::view(&links, shown, &details));
    }
    views.extend(ladders.iter().map(|&(session, it)| loss::named_view(&links, session, it)));
    views.push(topic_list::view(&links, &topics, 1, None));
    for topic in worst_topics {
        let (name, threshold, past) =
            (&*topic.name, past.threshold, past.topic(&topic.name, figures.span)?);
        views.push(
            TopicPage { name, report, past, threshold, asked: None, events: Vec::new(), page: 1 }
                .view(&links),
        );
    }
    views.push(receiver::list(&links, &hosts, figures, 1));
    views.extend(
        worst_hosts
            .iter()
            .map(|host| receiver::view(&links, report, (host, figures), (&[], &[]), 1)),
    );
    views.push(plant::view(&links, report, 1));
    views.push(history(&links, events));
    views.extend(sections);
    let (freshness, search) = ("Report of a capture".to_owned(), Some(String::new()));
    Ok(Layout { links, subject, freshness, search, ..Layout::default() }.document(&views))
}

/// Says what the file leaves out. Each entry is the number with a page, the total, and their name.
fn size_note(cuts: &[(usize, usize, &str)]) -> maud::Markup {
    let made = cuts.iter().filter(|(kept, all, _)| kept < all);
    let made: Vec<_> =
        made.map(|(kept, all, what)| format!("{kept} of {} {what}", count(*all as u64))).collect();
    html! {
        @if !made.is_empty() {
            p.callout {
                "To stay small, this file has pages for the worst " (sensor_core::words::list(&made, made.len(), made.len())) ". "
                code { "analyze --json" } " has every session, and " code { "--csv" } " every loss."
            }
        }
    }
}

fn history(links: &PageLinks, events: &LatestEvents) -> View {
    let (latest, omitted) = events.of(None);
    let rest = format!(
        "events; a session keeps its latest {MAX_SESSION_EVENTS}, and this list {MAX_EVENTS}"
    );
    let body = html! {
        div.title { h1 { "History" } p { "Alerts and recordings come from the daemon, and not from a capture." } }
        (events::list(links, &latest, true, left_out(omitted, &rest)))
    };
    View::new("history", "History", body)
}
