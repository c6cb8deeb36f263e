//! Renders a comparison as text.

use std::time::Duration;

use sensor_core::words::{count, counted, duration};

use super::result::{Diff, LocatedLosses, Location, Ranges, SessionDiff};

const MAX_RANGES_SHOWN: usize = 4;

pub fn render(diff: &Diff) -> String {
    // A line for each sentence.
    let mut lines = vec![diff.conclusion.replace(". ", ".\n"), String::new()];
    lines.extend([format!("A  {}", diff.a), format!("B  {}", diff.b)]);
    let (eventful, quiet): (Vec<_>, Vec<_>) = diff.sessions.iter().partition(|it| is_eventful(it));
    let (shown, counted_only) =
        if diff.sessions.len() <= 10 { (quiet, Vec::new()) } else { (Vec::new(), quiet) };
    for session in eventful.into_iter().chain(shown) {
        lines.extend([String::new(), session.source.to_string()]);
        lines.extend(rows(session).iter().map(|(label, text)| format!("  {label:<16}{text}")));
    }
    lines.push(String::new());
    if !counted_only.is_empty() {
        let sessions = counted(counted_only.len() as u64, "session");
        lines.push(format!("Left out: {sessions} with no difference and no loss; see --json."));
    }
    let notes = diff.warnings.iter().map(|text| text.replace(char::is_control, " "));
    lines.extend(notes.map(|text| format!("Note: {text}")));
    lines.push(if diff.differ { "The sides differ." } else { "No differences." }.to_owned());
    lines.join("\n") + "\n"
}

fn is_eventful(session: &SessionDiff) -> bool {
    let totals = &session.totals;
    session.differs() || totals.counts.unknown > 0 || totals.losses.iter().any(|it| it.count > 0)
}

fn rows(session: &SessionDiff) -> Vec<(&'static str, String)> {
    if let Some(side) = session.only_at {
        let why = match session.outside_watch {
            true => format!("; {} was not watching while it ran", side.other().name()),
            false => String::new(),
        };
        return vec![("Seen", format!("only at {}{why}", side.name()))];
    }
    let (totals, counts) = (&session.totals, session.totals.counts);
    let compared = totals.range.map_or("nothing".to_owned(), |[first, last]| {
        let by = if totals.payloads_compared { "length and payload" } else { "length" };
        format!("{} ({first} to {last}), by {by}", count(totals.compared))
    });
    let mut rows = vec![("Compared", compared)];
    let cut_off =
        |side: super::Side| format!("{} has seen no more, though it went on", side.name());
    rows.extend(session.cut_off_at.map(|side| ("Cut off", cut_off(side))));
    for (label, number, ranges) in [
        ("Missing from A", counts.missing_from_a, &totals.missing_from_a),
        ("Missing from B", counts.missing_from_b, &totals.missing_from_b),
        ("Mismatched", counts.mismatched, &totals.mismatched),
        ("Unknown", counts.unknown, &totals.unknown),
    ] {
        rows.extend((number > 0).then(|| (label, listed(number, ranges))));
    }
    for (location, losses) in
        Location::ALL.into_iter().zip(&totals.losses).filter(|it| it.1.count > 0)
    {
        rows.extend([(label(location), listed(losses.count, &losses.sqns)), ("", repairs(losses))]);
    }
    if let Some(transit) = &session.transit {
        let [mean, most] = [transit.mean_excess_seconds, transit.max_excess_seconds]
            .map(|seconds| duration(Duration::from_secs_f64(seconds.max(0.0))));
        let slowest = transit.slowest_sqn;
        let varied = format!("{mean} over the fastest on average, {most} at most ({slowest})");
        let is_constant = transit.max_excess_seconds <= 0.0;
        rows.push(("Transit", if is_constant { "constant".to_owned() } else { varied }));
    }
    rows
}

fn label(location: Location) -> &'static str {
    match location {
        Location::BeforeA => "Lost before A",
        Location::Between => "Lost between",
        Location::AfterB => "Lost after B",
        Location::Elsewhere => "Lost elsewhere",
        Location::Unknown => "Lost, unplaced",
    }
}

fn repairs(losses: &LocatedLosses) -> String {
    if losses.naked + losses.resent == 0 {
        return "none NAKed or resent".to_owned();
    }
    let [naked, resent, to_b] = [losses.naked, losses.resent, losses.resent_to_b].map(count);
    format!("{naked} NAKed, {resent} resent, {to_b} of those got through to B")
}

fn listed(number: u64, Ranges(ranges): &Ranges) -> String {
    let shown = ranges.iter().take(MAX_RANGES_SHOWN).map(|&[first, last]| match first == last {
        true => first.to_string(),
        false => format!("{first}-{last}"),
    });
    let more = (ranges.len() > MAX_RANGES_SHOWN).then(|| "...".to_owned());
    format!("{} ({})", count(number), shown.chain(more).collect::<Vec<_>>().join(", "))
}
