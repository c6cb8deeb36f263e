//! The pages that find topics: their list, one topic, and the search.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::from_history::events;
use super::{ErrorPage, PageRequest, Views, span};
use crate::history::{RecordFilter, Table};
use crate::past::Only;
use crate::render::pages::search::{Search, Words};
use crate::render::pages::session_table::{SessionQuery, SessionTable};
use crate::render::pages::topic::TopicPage;
use crate::render::pages::topic_list;

const EVENT_ROWS: usize = 20;
const MAX_STORED_MATCHES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopicQuery {
    name: String,
    at: String,
    page: usize,
}

pub fn topic(page: &mut PageRequest) -> Views {
    let query: TopicQuery = page.query()?;
    let Some(name) = page.path.first().or(Some(&query.name)).filter(|it| !it.is_empty()).cloned()
    else {
        return list(page, query.page);
    };
    let (past, report) = (page.past()?, &page.snapshot.report);
    let ends = page.span.ends(&past.clocks)?;
    let stalls = past.topic(&name, past.watched_part(ends)).map_err(super::unreadable)?;
    let mut current = report.sessions.iter().flat_map(|it| &it.topics);
    if stalls.sources.is_empty()
        && report.topic(&name).is_none()
        && !current.any(|it| it.id.to_string() == name)
    {
        let why = "The sensor has seen no topic of that name. The search finds names by any part.";
        return Err(ErrorPage::not_found("No such topic", why));
    }
    let asked = match query.at.trim() {
        "" => None,
        at => Some((at, past.why(&name, &span::moment(at)?).map_err(super::unreadable)?)),
    };
    let filter =
        RecordFilter { topic: Some(name.clone()), limit: EVENT_ROWS, ..RecordFilter::during(ends) };
    let events = events(page.read_history(|history| history.page(Table::Events, &filter))?);
    page.layout.refreshes &= span::may_refresh(stalls.span) && asked.is_none();
    let topic = TopicPage {
        name: &name,
        report,
        past: stalls,
        threshold: past.threshold,
        asked,
        events,
        page: query.page,
    };
    Ok(vec![topic.view(&page.layout.links)])
}

fn list(page: &mut PageRequest, number: usize) -> Views {
    let (stalls, caveat) = match stall_counts(page)? {
        Ok(counts) => (counts, None),
        Err(error) => (BTreeMap::new(), Some(format!("Stalls cannot be counted: {}", error.why))),
    };
    let topics = topic_list::topics(&page.snapshot.report, stalls);
    Ok(vec![topic_list::view(&page.layout.links, &topics, number, caveat.as_deref())])
}

/// The outer error is of the address, and the inner one of the history.
fn stall_counts(page: &PageRequest) -> Result<Result<BTreeMap<String, u64>, ErrorPage>, ErrorPage> {
    Ok(match page.past() {
        Ok(past) => past
            .stall_counts(past.watched_part(page.span.ends(&past.clocks)?))
            .map_err(super::unreadable),
        Err(error) => Err(error),
    })
}

/// It finds what is current even if the history cannot be read.
pub fn search(page: &mut PageRequest, query: &SessionQuery) -> Views {
    let (figures, words) = (page.figures(Only::Plant)?, Words::of(&query.q));
    let mut stalls = stall_counts(page)?.unwrap_or_default();
    let names = page
        .read_history(|history| history.topics_like(words.longest(), MAX_STORED_MATCHES as u32));
    names.into_iter().flatten().for_each(|name| _ = stalls.entry(name).or_default());
    let filter = RecordFilter {
        source: Some(words.longest().to_owned()),
        limit: MAX_STORED_MATCHES,
        ..RecordFilter::default()
    };
    let ended = page.read_history(|history| history.page(Table::Sessions, &filter));
    let report = &page.snapshot.report;
    let search = Search {
        report,
        listing: SessionTable { query, has_ended: page.snapshot.is_last, figures: &figures },
        topics: topic_list::topics(report, stalls),
        ended: ended.into_iter().flat_map(|it| it.decoded()).map(|(_, session)| session).collect(),
    };
    page.layout.search = Some(query.q.clone());
    Ok(vec![search.view(&page.layout.links)])
}
