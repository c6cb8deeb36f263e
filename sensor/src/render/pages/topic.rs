//! One topic: its stalls, the sessions that carry it, and the answer of `why` for a moment.

use std::time::Duration;

use maud::{Markup, html};
use sensor_core::past::{Stall, StallCause};
use sensor_core::report::{Event, NamedLoss, Report, SourceName};
use sensor_core::time::{Span, WallTime};
use sensor_core::words::{count, counted, percent};

use super::charts::{self, Mark, TimeChart};
use super::panels::{events, map};
use super::widgets::{
    NONE, all_time_link, badge, clipped, covered, date_time, duration, group_of, inventory_name,
    left_out, link, paged, pager, panel, receiver_link, session_link, table, time,
};
use super::{PageLinks, View, links};
use crate::past::TopicPast;
use crate::past::why::Why;

const PAGE_ROWS: usize = 25;
const CHART_RESOLUTION: u32 = 250;
const MAX_SESSIONS: usize = 20;

pub struct TopicPage<'a> {
    pub name: &'a str,
    pub report: &'a Report,
    pub past: TopicPast,
    pub threshold: Duration,
    /// The moment as it was typed, and the answer for it.
    pub asked: Option<(&'a str, Why)>,
    pub events: Vec<Event>,
    pub page: usize,
}

impl TopicPage<'_> {
    pub fn view(&self, links: &PageLinks) -> View {
        let (level, headline) = self.verdict();
        let past = &self.past;
        let of = |is_everyone| self.marks(links, is_everyone);
        let lanes = vec![
            ("Every subscriber waited", of(true)),
            ("One receiver waited", of(false)),
            charts::blind_lane(&past.blind),
        ];
        let has_marks = lanes.iter().any(|it| !it.1.is_empty());
        let chart = TimeChart {
            shown: past.span,
            start: past.span.first,
            step: Duration::from_secs(1),
            strips: Vec::new(),
            lanes,
            exit: None,
        };
        let body = html! {
            div.title { h1 { "Topic " (self.name) } }
            div.verdict data-is=(level) {
                (badge(level))
                h2 { (headline) @if past.stalls.is_empty() { small { (all_time_link(links, &[("name", self.name)])) } } }
                p { (covered(past.span)) }
            }
            @if let Some(deleted) = past.deleted_through { p.callout { "Stalls up to " (date_time(deleted)) " are no longer kept." } }
            @if links.is_live() { (self.why(links)) }
            @if has_marks { (panel("Over time", if links.is_live() { "Drag to zoom." } else { "" }, chart.draw())) }
            @if !past.stalls.is_empty() { (self.stalls(links)) }
            (map::of_topic(links, self.report, self.name))
            (self.sessions(links))
            @if !self.events.is_empty() { (events::list(links, &self.events, true, html! {})) }
        };
        View::new(links::topic(self.name), format!("Topic {}", clipped(self.name, 60)), body)
    }

    /// Stalls that are too near to tell apart on the chart are one mark, which leads to the longest.
    fn marks(&self, links: &PageLinks, is_everyone: bool) -> Vec<Mark> {
        let near = self.past.span.last.since(self.past.span.first) / CHART_RESOLUTION;
        let mut runs = Vec::<(Span<WallTime>, u64, &Stall)>::new();
        for stall in self.past.stalls.iter().rev().filter(|it| it.receiver.is_none() == is_everyone)
        {
            let span = Span::between(stall.start, stall.end());
            match runs.last_mut().filter(|run| run.0.gap_to(span) <= near) {
                Some((run, count, longest)) => {
                    (run.last, *count) = (run.last.max(span.last), *count + stall.stalls);
                    *longest = std::cmp::max_by_key(*longest, stall, |it| it.seconds);
                }
                None => runs.push((span, stall.stalls, stall)),
            }
        }
        let mark = |(span, count, it): (_, u64, &Stall)| Mark {
            span,
            level: if is_everyone { "critical" } else { "warning" },
            text: format!(
                "{}, for up to {}: {}",
                counted(count, "stall"),
                duration(it.seconds),
                cause(it)
            ),
            href: self.why_link(links, it),
        };
        runs.into_iter().map(mark).collect()
    }

    fn verdict(&self) -> (&'static str, String) {
        let TopicPast { stalls, blind, deleted_through, .. } = &self.past;
        let all = counted(stalls.iter().map(|it| it.stalls).sum(), "stall");
        let none =
            format!("No subscriber was seen to wait for more than {}", duration(self.threshold));
        match (stalls.iter().find(|it| it.ongoing), stalls.iter().map(|it| it.seconds).max()) {
            (None, None) if self.report.topic(self.name).is_some_and(|it| !it.advertised) => {
                ("warning", "It is asked for, but no advertisement has been seen".to_owned())
            }
            (Some(it), _) => {
                ("critical", format!("Stalled since {}: {}", date_time(it.start), cause(it)))
            }
            (None, Some(longest)) => {
                ("warning", format!("{all}, the longest of {}", duration(longest)))
            }
            (None, None) if blind.is_empty() && deleted_through.is_none() => ("ok", none),
            (None, None) => {
                ("info", format!("{none}, but the sensor does not know all of that time"))
            }
        }
    }

    /// Asks about the middle of the stall.
    fn why_link(&self, links: &PageLinks, stall: &Stall) -> Option<String> {
        let middle = WallTime(stall.start.0.midpoint(stall.end().0));
        links.is_live().then(|| links.query(&[("name", self.name), ("at", &middle.to_string())]))
    }

    fn why(&self, links: &PageLinks) -> Markup {
        let form = html! {
            form.search autocomplete="off" {
                input type="hidden" name="name" value=(self.name);
                input #at name="at" value=[self.asked.as_ref().map(|it| it.0)] aria-label="The moment" placeholder="14:32:07 UTC or -2h" required;
                (links.span_inputs())
                button { "Ask" }
            }
        };
        let answer = html! {
            @if let Some((_, why)) = &self.asked { div #answer .text { @for paragraph in &why.conclusion { p { (paragraph) } } } }
        };
        panel("Why was it stale at…", form, answer)
    }

    fn stalls(&self, links: &PageLinks) -> Markup {
        let stalls = &self.past.stalls;
        let (page, shown) = paged(stalls, self.page, PAGE_ROWS);
        let rows = html! {
            @for it in shown {
                tr {
                    td { (link(self.why_link(links, it), time(it.start, "%F %T%.3f"))) }
                    td.n { (duration(it.seconds)) @if it.ongoing { " so far" } }
                    td { @if let Some(receiver) = it.receiver { (receiver_link(links, receiver)) } @else { "every subscriber" } }
                    td.prose.wide {
                        (cause(it))
                        @if let Some(loss) = it.loss {
                            ": " (link(links.to_loss(it.source, NamedLoss { sqn: loss.sqn, receiver: it.receiver }), loss.sqn))
                        }
                        @if it.stalls > 1 { " " small { (count(it.stalls)) " stalls, merged" } }
                    }
                    td { (session_link(links, it.source)) }
                }
            }
        };
        let body = html! {
            (table(&["From", ">For", "Who waited", "Why", "Session"], rows))
            @if links.is_live() { (pager(page, PAGE_ROWS, stalls.len(), |page| links.query(&[("name", self.name), ("page", page)]))) }
            @else { (left_out((stalls.len() - shown.len()) as u64, "earlier stalls")) }
        };
        panel(
            "Stalls",
            "The latest first. A receiver waited only if it subscribes to this topic.",
            body,
        )
    }

    fn sessions(&self, links: &PageLinks) -> Markup {
        let current = self
            .report
            .sessions
            .iter()
            .filter(|it| it.topics.iter().any(|it| it.id.to_string() == self.name));
        let mut sources: Vec<SourceName> =
            current.map(|it| it.source).chain(self.past.sources.iter().copied()).collect();
        let last_packet =
            |it: &SourceName| self.report.session(it.session_id()).and_then(|it| it.last_packet);
        sources.sort_by_key(|it| (std::cmp::Reverse(last_packet(it)), *it));
        sources.dedup();
        let rows = html! {
            @for &source in sources.iter().take(MAX_SESSIONS) {
                @let session = self.report.session(source.session_id());
                @let topic = session.and_then(|it| it.topics.iter().find(|it| it.id.to_string() == self.name));
                tr data-key=(source) {
                    td { (session_link(links, source)) @if let Some(it) = session { (inventory_name(&it.inventory)) } }
                    td { (badge(session.map_or("ended", |it| it.state.name()))) }
                    td { (group_of(source)) }
                    td.n { @if let Some(it) = topic { @if it.lower_bound { "≥ " } (count(it.messages)) } @else { (NONE) } }
                    td.n { (topic.map_or(NONE.to_owned(), |it| percent(it.share))) }
                    td { (date_time(last_packet(&source))) }
                }
            }
        };
        let body = html! {
            (table(&["Session", "State", "Group", ">Messages", ">Share of the session", "Last packet"], rows))
            (left_out(sources.len().saturating_sub(MAX_SESSIONS) as u64, "earlier sessions"))
        };
        panel("Sessions that carry it", "Counts are since each session's first packet.", body)
    }
}

fn cause(stall: &Stall) -> &'static str {
    match (stall.cause, stall.loss) {
        (StallCause::SourceGone, _) => "the source exited or fell silent",
        (StallCause::SourceIdle, _) => "the source sent no message",
        (StallCause::Loss, Some(loss)) if loss.recovered => "a loss that was repaired late",
        (StallCause::Loss, Some(loss)) if loss.reason.is_some() && !loss.uncertain => {
            "a loss that was never repaired"
        }
        (StallCause::Loss, None) => "all that the source sent was lost before the mirror",
        (StallCause::Loss, _) => "a loss whose repair was not seen",
    }
}
