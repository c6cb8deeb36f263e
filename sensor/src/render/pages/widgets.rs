//! The small pieces of a page: formatted values, links, cells, tables and paging.

use std::fmt::Display;
use std::time::Duration;

use maud::{Markup, Render, html};
use sensor_core::report::{Exit, Names, SourceName, Stranded};
use sensor_core::time::{Span, WallTime};
use sensor_core::words::{self, count, counted};

use super::links::{self, PageLinks};

pub const NONE: &str = "–";

const MAX_STRANDED: usize = 3;
const MAX_NAMES: usize = 5;
pub const TOPIC_CHARACTERS: usize = 40;

pub fn duration(value: impl Into<Option<Duration>>) -> String {
    value.into().map_or(NONE.to_owned(), |value| words::duration(value).replace("us", "µs"))
}

pub fn time(time: impl Into<Option<WallTime>>, format: &str) -> String {
    time.into().map_or(NONE.to_owned(), |time| format!("{} UTC", time.timestamp().strftime(format)))
}

pub fn date_time(at: impl Into<Option<WallTime>>) -> String {
    time(at, "%F %T")
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        0.05..9.95 => format!("{per_second:.1}"),
        _ => count(per_second.round() as u64),
    }
}

/// `source_exit` as "source exit".
pub fn spaced(code: &str) -> String {
    code.replace('_', " ")
}

pub fn describe_exit(exit: &Exit) -> String {
    let (evidence, frame) =
        (exit.evidence.describe(), words::frame(exit.frame.unwrap_or_default()));
    let [after, before] = [exit.after, exit.before].map(|it| time(it, "%T%.3f"));
    format!("The source exited between {after} and {before}: {evidence}{frame}.")
}

pub fn clipped(text: &str, max: usize) -> String {
    text.char_indices().nth(max).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// The group is unknown until a multicast packet shows it.
pub fn group_of(source: SourceName) -> String {
    if source.group.ip().is_unspecified() { NONE.to_owned() } else { source.group.to_string() }
}

/// A link, or plain text if there is no `href`.
pub fn link(href: Option<String>, text: impl Render) -> Markup {
    html! { @if let Some(href) = href { a href=(href) { (text) } } @else { (text) } }
}

pub fn session_link(links: &PageLinks, source: SourceName) -> Markup {
    let (endpoint, id) = (source.endpoint.to_string(), format!("{:08x}", source.id));
    html! { span.address { (link(links.to(&links::session(source)), endpoint)) " " small { (id) } } }
}

pub fn receiver_link(links: &PageLinks, address: impl Display) -> Markup {
    html! { span.address { (link(links.to(&links::receiver(&address)), address.to_string())) } }
}

pub fn topic_link(links: &PageLinks, topic: impl Display, max_characters: usize) -> Markup {
    let name = topic.to_string();
    link(links.to(&links::topic(&name)), clipped(&name, max_characters))
}

/// The topics of one datagram.
pub fn topic_links(links: &PageLinks, topics: &[String]) -> Markup {
    html! {
        @for (nth, topic) in topics.iter().take(MAX_STRANDED).enumerate() {
            @if nth > 0 { ", " } (topic_link(links, topic, TOPIC_CHARACTERS))
        }
        @if topics.len() > MAX_STRANDED { " " small { "+" (topics.len() - MAX_STRANDED) } }
    }
}

/// Which time a page's figures cover.
pub fn covered(span: Span<WallTime>) -> String {
    match span.last {
        WallTime(0) => String::new(),
        _ => format!(
            "Figures cover {} from {}",
            duration(span.last.since(span.first)),
            date_time(span.first)
        ),
    }
}

/// Leads to this page without a limit in time. Nothing in a file, or if it has none already.
pub fn all_time_link(links: &PageLinks, parameters: &[(&str, &str)]) -> Markup {
    let href = links::query(&[parameters, &[("since", super::ALL_TIME)]].concat());
    html! { @if links.is_live() && links.span != [super::ALL_TIME, ""] { " " a href=(href) { "Show all time" } } }
}

/// All that the inventory says of a source or a host. Each part starts with a space.
pub fn inventory_names(found: &Names) -> Markup {
    html! {
        @for name in found.names.iter().take(MAX_NAMES) { " " b.label { (name) } }
        @if found.names.len() > MAX_NAMES { " " small { "+" (found.names.len() - MAX_NAMES) } }
        @for label in found.label_pairs() { " " span.label { (label) } }
    }
}

/// The inventory's name, to follow an address in a table. The labels show on hovering.
pub fn inventory_name(found: &Names) -> Markup {
    html! {
        @if let Some(name) = found.short() {
            " " span.label title=(Vec::from_iter(found.label_pairs()).join(" ")) { (clipped(&name, TOPIC_CHARACTERS)) }
        }
    }
}

/// Shows a severity or a state as a word and a shape, so that it can be read without colour.
pub fn badge(word: &str) -> Markup {
    html! { span.badge data-is=(word) { (word) } }
}

/// A cell for a count. Zero is shown in grey.
pub fn count_cell(number: u64) -> Markup {
    html! { td.n.zero[number == 0] { (count(number)) } }
}

/// A cell for a count of losses. Anything above zero is shown in red.
pub fn loss_cell(number: u64) -> Markup {
    html! { td.n.zero[number == 0].bad[number > 0] { (count(number)) } }
}

pub fn text_cell(text: String) -> Markup {
    html! { td.n.zero[text == NONE] { (text) } }
}

pub fn stranded_cell(links: &PageLinks, topics: &[Stranded]) -> Markup {
    html! {
        td.zero[topics.is_empty()] {
            @if topics.is_empty() { (NONE) }
            @for it in topics.iter().take(MAX_STRANDED) {
                div { b.bad { @if it.lower_bound { "≥ " } (count(it.messages)) } " of " (topic_link(links, &it.topic, TOPIC_CHARACTERS)) }
            }
            @if topics.len() > MAX_STRANDED { small { "and " (counted((topics.len() - MAX_STRANDED) as u64, "more topic")) } }
        }
    }
}

pub fn tile(name: &str, value: impl Render, detail: impl Render, is_bad: bool) -> Markup {
    html! { div { dt { (name) } dd.value.bad[is_bad] { (value) } dd { (detail) } } }
}

pub fn panel(title: &str, aside: impl Render, body: Markup) -> Markup {
    html! { section.panel data-key=(title) { div.head { h2 { (title) } div.aside { (aside) } } (body) } }
}

/// Start a heading with `>` to align it to the right, for a column of numbers.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr {
                    @for heading in headings {
                        th.n[heading.starts_with('>')] scope="col" { (heading.trim_start_matches('>')) }
                    }
                } }
                tbody { (rows) }
            }
        }
    }
}

pub fn note(text: impl Render) -> Markup {
    html! { p.note { (text) } }
}

/// Says how many rows a list lacks, if any.
pub fn left_out(number: u64, rest: &str) -> Markup {
    html! { @if number > 0 { (note(format!("Left out: {} {rest}.", count(number)))) } }
}

/// Links to the pages before and after `page`, which counts from 1.
pub fn pager(page: usize, size: usize, total: usize, href: impl Fn(&str) -> String) -> Markup {
    let (first, last) = ((page - 1) * size + 1, total.min(page * size));
    html! {
        @if total > size {
            nav.pager aria-label="More rows" {
                span { (count(first as u64)) " to " (count(last as u64)) " of " (count(total as u64)) }
                (link((page > 1).then(|| href(&(page - 1).to_string())), html! { span { "Previous" } }))
                (link((last < total).then(|| href(&(page + 1).to_string())), html! { span { "Next" } }))
            }
        }
    }
}

/// Returns the page number, limited to the pages that exist, and the rows of that page.
pub fn paged<T>(rows: &[T], wanted: usize, size: usize) -> (usize, &[T]) {
    let page = wanted.clamp(1, rows.len().div_ceil(size).max(1));
    (page, rows.chunks(size).nth(page - 1).unwrap_or_default())
}
