//! Findings: what is wrong, the evidence, and what to change.

use maud::{Markup, html};
use sensor_core::diagnosis::alike;
use sensor_core::report::Finding;
use sensor_core::time::{Span, WallTime};
use sensor_core::words::count;

use crate::json_name::json_name;
use crate::render::pages::links::{self, FINDINGS_CHAPTER, PageLinks};
use crate::render::pages::widgets::{
    badge, inventory_names, link, panel, receiver_link, session_link,
};
use crate::render::times::times;

const MAX_ALIKE: usize = 5;

/// One panel. It begins with `lead`, unfolded, and then has the active problems. Without `lead`, the
/// first is unfolded. Draws nothing without findings.
pub fn list<'a>(
    links: &PageLinks,
    findings: impl IntoIterator<Item = &'a Finding>,
    lead: Option<&Finding>,
) -> Markup {
    let mut findings = Vec::from_iter(findings);
    findings.sort_by_key(|it| !it.needs_a_look_now());
    let lead = lead.or(findings.first().copied());
    titled(links, ("Findings", "Causes and remedies. Times are UTC."), findings, lead)
}

/// A panel of the active findings, and one of the others. The one with `lead` comes first,
/// unless an active finding needs a look.
pub fn active_and_earlier(
    links: &PageLinks,
    findings: Vec<&Finding>,
    lead: Option<&Finding>,
) -> [Markup; 2] {
    let is_calm = !findings.iter().any(|it| it.needs_a_look_now());
    let (active, earlier) = findings.into_iter().partition(|it| it.active);
    let active =
        titled(links, ("Active findings", "Causes and remedies. Times are UTC."), active, lead);
    let earlier = titled(
        links,
        ("Earlier findings", "No longer seen on the wire. Times are UTC."),
        earlier,
        lead,
    );
    if is_calm && lead.is_some_and(|it| !it.active) { [earlier, active] } else { [active, earlier] }
}

/// Each entry shows its first finding, and lists the others when it is unfolded.
fn titled(
    links: &PageLinks,
    (title, aside): (&str, &str),
    mut findings: Vec<&Finding>,
    lead: Option<&Finding>,
) -> Markup {
    let is_lead = |it: &Finding| lead.is_some_and(|lead| std::ptr::eq(lead, it));
    findings.sort_by_key(|it| !is_lead(it));
    let kinds = alike::entries(findings);
    let entries = html! { @for alike in &kinds { (entry(links, alike, is_lead(alike[0]))) } };
    html! { @if !kinds.is_empty() { (panel(title, aside, entries)) } }
}

/// Draws nothing for a finding without times. The date is always shown.
fn when(seen: Option<Span<WallTime>>, is_active: bool) -> Markup {
    html! {
        @if let Some(seen) = seen {
            small.when { "Seen " (times(seen, WallTime(0))) " · " @if is_active { b { "active" } } @else { "ended" } }
        }
    }
}

fn entry(links: &PageLinks, alike: &[&Finding], unfolded: bool) -> Markup {
    let (finding, others) = (alike[0], &alike[1..]);
    let code = json_name(finding.code);
    html! {
        details.finding data-key=(code) open[unfolded] {
            summary {
                (badge(finding.severity.name()))
                span {
                    (finding.summary)
                    @if !others.is_empty() { " " small { "+" (count(others.len() as u64)) " like it" } }
                    " " (when(finding.seen(), finding.active))
                }
            }
            div.unfolded {
                div {
                    p { (finding.evidence) }
                    p.related {
                        @if let Some(source) = finding.source { span { "Session " (session_link(links, source)) (inventory_names(&finding.source_inventory)) } }
                        @if let Some(address) = &finding.receiver { span { "Receiver " (receiver_link(links, address)) (inventory_names(&finding.receiver_inventory)) } }
                        @if let Some(source) = finding.source.filter(|_| !finding.losses.is_empty()) {
                            span.losses {
                                "Sequence numbers"
                                @for &loss in &finding.losses { " " (link(links.to_loss(source, loss), loss.sqn)) }
                            }
                        }
                        span { "Manual " (link(links.to(&links::manual(FINDINGS_CHAPTER, &code)), &code)) }
                    }
                }
                @if !finding.remedy.is_empty() {
                    div.remedy {
                        button.copy type="button" { "Copy" }
                        pre aria-label="Remedy" {
                            @for line in finding.remedy.lines() {
                                span.comment[line.starts_with('#')] { (line) } "\n"
                            }
                        }
                    }
                }
                @if !others.is_empty() {
                    ul {
                        @for other in others.iter().take(MAX_ALIKE) {
                            li { (link(other.source.and_then(|it| links.to(&links::session(it))), &other.summary)) " " (when(other.seen(), other.active)) }
                        }
                        @if others.len() > MAX_ALIKE {
                            li { "And " (count((others.len() - MAX_ALIKE) as u64)) " more, each on its session's page." }
                        }
                    }
                }
            }
        }
    }
}
