//! The manual's pages. The build script embeds `docs/*.md` in the binary.

use std::collections::{BTreeSet, HashMap};

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use sensor_core::report::Finding;

use super::View;
use super::links::{self, FINDINGS_CHAPTER, PageLinks};
use crate::json_name::json_name;

/// Each file's name and text.
const CHAPTERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/chapters.rs"));

fn text_of(chapter: &str) -> Option<&'static str> {
    CHAPTERS.iter().find(|(name, _)| *name == chapter).map(|(_, text)| *text)
}

fn title_of(text: &str) -> String {
    text.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']).replace('`', "")
}

/// A chapter and the table of contents. Without a name, shows the chapter about these pages.
pub fn chapter(links: &PageLinks, name: Option<&str>) -> Option<View> {
    let name = name.unwrap_or("pages.md");
    let text = text_of(name)?;
    let body = html! {
        div.manual {
            nav aria-label="Chapters" {
                @for (other, text) in CHAPTERS {
                    a href=[links.live(&format!("docs/{other}"))] aria-current=[(*other == name).then_some("page")] { (title_of(text)) }
                }
            }
            article.text.panel { (render(events(links, name, text))) }
        }
    };
    Some(View::new(format!("docs/{name}"), title_of(text), body))
}

/// The text under one heading.
pub(super) fn section(links: &PageLinks, chapter: &str, heading: &str) -> Option<Markup> {
    let wanted = anchor(heading);
    let mut events = events(links, chapter, text_of(chapter)?).into_iter();
    events.find(
        |it| matches!(it, Event::Start(Tag::Heading { id: Some(id), .. }) if **id == wanted),
    )?;
    events.find(|it| matches!(it, Event::End(TagEnd::Heading(_))))?;
    let ends = |it: &Event| matches!(it, Event::Start(Tag::Heading { level, .. }) if *level <= HeadingLevel::H2);
    Some(render(events.take_while(|it| !ends(it))))
}

/// A file cannot link to the daemon's manual. So it gets a view for each section that explains one
/// of its findings. Adds these views to `links`.
pub(super) fn finding_sections(links: &mut PageLinks, found: &[Finding]) -> Vec<View> {
    if links.is_live() {
        return Vec::new();
    }
    let codes: BTreeSet<_> = found.iter().map(|finding| json_name(finding.code)).collect();
    let view = |code: &String| {
        let text = section(links, FINDINGS_CHAPTER, code)?;
        let path = links::manual(FINDINGS_CHAPTER, code);
        links.include(path.clone());
        let body = html! { article.text.panel { h1 { code { (code) } } (text) } };
        Some(View::new(path, code, body))
    };
    codes.iter().filter_map(view).collect()
}

fn render<'a>(events: impl IntoIterator<Item = Event<'a>>) -> Markup {
    let mut markup = String::new();
    pulldown_cmark::html::push_html(&mut markup, events.into_iter());
    PreEscaped(markup)
}

/// The anchor that GitHub gives a heading, so that the manual's links work in both places.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

/// Where a link in the manual leads. None if it names a file that is not in the binary.
fn destination(links: &PageLinks, chapter: &str, url: &str) -> Option<String> {
    match url.split('#').next() {
        _ if url.starts_with("https://") || url.starts_with("http://") => Some(url.to_owned()),
        Some("") => links.to(&format!("docs/{chapter}{url}")),
        name => text_of(name?).and_then(|_| links.to(&format!("docs/{url}"))),
    }
}

fn events(links: &PageLinks, chapter: &str, text: &'static str) -> Vec<Event<'static>> {
    let mut events = Vec::new();
    let (mut heading_start, mut is_linked) = (0, false);
    let (mut anchors, mut columns) = (HashMap::new(), Columns::default());
    for mut event in Parser::new_ext(text, Options::ENABLE_TABLES) {
        match &mut event {
            Event::Start(Tag::Heading { .. }) => heading_start = events.len(),
            Event::End(TagEnd::Heading(_)) => {
                name_heading(&mut events[heading_start..], &mut anchors)
            }
            Event::Start(Tag::Link { dest_url, .. }) => {
                let href = destination(links, chapter, dest_url);
                is_linked = href.is_some();
                let Some(href) = href else { continue };
                *dest_url = href.into();
            }
            Event::End(TagEnd::Link) if !is_linked => continue,
            // The content security policy forbids image files, and the inline styles that align
            // columns.
            Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => continue,
            Event::Start(Tag::Table(alignments)) => alignments.fill(Alignment::None),
            Event::Html(raw) | Event::InlineHtml(raw) if raw.starts_with("<!--") => continue,
            Event::Html(raw) | Event::InlineHtml(raw) => event = Event::Text(raw.clone()),
            _ => {}
        }
        events.push(columns.name_cell(event));
    }
    events
}

/// The headings of the table that is being read. A narrow screen shows each before its cell.
#[derive(Default)]
struct Columns {
    headings: Vec<String>,
    /// None within the table's head.
    next: Option<usize>,
}

impl Columns {
    fn name_cell<'a>(&mut self, event: Event<'a>) -> Event<'a> {
        match (&event, &mut self.next) {
            (Event::Start(Tag::TableHead), _) => *self = Columns::default(),
            (Event::Start(Tag::TableRow), next) => *next = Some(0),
            (Event::Start(Tag::TableCell), None) => self.headings.push(String::new()),
            (Event::Text(text) | Event::Code(text), None) => {
                self.headings.last_mut().into_iter().for_each(|it| it.push_str(text))
            }
            (Event::Start(Tag::TableCell), Some(next)) => {
                let name = self.headings.get(std::mem::replace(next, *next + 1));
                return Event::Html(html! { td data-name=[name]; }.0.into());
            }
            _ => {}
        }
        event
    }
}

/// Gives the heading its anchor. `uses` counts each anchor, because a repeated one gets a number.
fn name_heading(heading: &mut [Event], uses: &mut HashMap<String, usize>) {
    let words = heading.iter().filter_map(|event| match event {
        Event::Text(text) | Event::Code(text) => Some(&**text),
        _ => None,
    });
    let name = anchor(&words.collect::<String>());
    let earlier = *uses.entry(name.clone()).and_modify(|uses| *uses += 1).or_default();
    if let Some(Event::Start(Tag::Heading { id, .. })) = heading.first_mut() {
        *id = Some(if earlier == 0 { name } else { format!("{name}-{earlier}") }.into());
    }
}

#[cfg(test)]
mod tests {
    use sensor_core::diagnosis::alerts::AlertName;

    use super::*;

    #[test]
    fn anchors_are_those_of_github() {
        let text = "# A `b_c`, d-e?\n## Same\n## Same\n";
        let markup = render(events(&PageLinks::default(), "", text)).0;
        let ids: Vec<_> = markup.split('"').skip(1).step_by(2).collect();
        assert_eq!(ids, ["a-b_c-d-e", "same", "same-1"]);
    }

    #[test]
    fn every_alert_has_its_section() {
        for name in AlertName::ALL.map(AlertName::name) {
            let text = section(&PageLinks::default(), "alerts.md", name).expect(name).0;
            assert!(text.contains("<p>") && !text.contains("<h2"), "{name}: {text}");
        }
    }
}
