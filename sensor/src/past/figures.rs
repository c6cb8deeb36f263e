//! What the pages show of a span of time.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::Result;
use sensor_core::past::Coverage;
use sensor_core::report::{
    LatencySummary, LossCounts, Names, Report, Session, SessionId, SourceName,
};
use sensor_core::time::{Span, WallTime};
use sensor_ebpf::Kind;

use super::sums::Sums;
use super::{Incident, Only, Past, Series, Totals};

pub struct Figures {
    /// The span that was asked for, as far as the sensor has watched it.
    pub span: Span<WallTime>,
    /// The same, widened to whole minutes. All but the series cover this.
    pub covered: Span<WallTime>,
    /// The span reaches the last frame.
    pub is_up_to_now: bool,
    pub totals: Totals,
    pub sessions: BTreeMap<SessionId, (SourceName, Names, Totals)>,
    /// Only those with a loss.
    pub hosts: BTreeMap<Ipv4Addr, HostFigures>,
    /// None if the history could not be read.
    pub series: Option<Series>,
    pub incidents: Vec<Incident>,
    pub blind: Vec<Coverage>,
    /// Why the figures are not those of the whole span.
    pub caveat: Option<String>,
}

#[derive(Default)]
pub struct HostFigures {
    pub names: Names,
    pub totals: Totals,
    pub sessions: BTreeMap<SessionId, Totals>,
}

impl Past<'_> {
    /// An end that is None, or is outside the watch, is that end of the watch.
    pub fn watched_part(&self, [since, until]: [Option<WallTime>; 2]) -> Span<WallTime> {
        let known = self.clocks.known;
        let asked = Span::between(
            since.unwrap_or(known.first.min(until.unwrap_or(known.first))),
            until.unwrap_or(known.last.max(since.unwrap_or(known.last))),
        );
        match asked.gap_to(known).is_zero() {
            true => Span::between(asked.first.max(known.first), asked.last.min(known.last)),
            false => asked,
        }
    }

    pub fn figures(&self, ends: [Option<WallTime>; 2], only: Only) -> Result<Figures> {
        let (span, known) = (self.watched_part(ends), self.clocks.known);
        // The end is left out, unless it is the last frame's time.
        let last = if span.last == known.last {
            span.last
        } else {
            WallTime(span.last.0.saturating_sub(1))
        };
        let minutes = span.first.minute()..last.max(span.first).minute() + 1;
        let covered =
            self.watched_part([minutes.start, minutes.end].map(|it| Some(WallTime::of_minute(it))));
        let added = self.add_up(minutes, span, only)?;

        let mut sessions = BTreeMap::<SessionId, (SourceName, &Names, Sums)>::new();
        let mut hosts = BTreeMap::<Ipv4Addr, (&Names, Sums, BTreeMap<SessionId, Sums>)>::new();
        for (source, host, part) in added.parts() {
            let source =
                source.and_then(|it| Some((it.address.parse::<SourceName>().ok()?, &it.names)));
            let Some((source, names)) = source else { continue };
            let session =
                sessions.entry(source.session_id()).or_insert((source, names, Sums::default()));
            session.0 = session.0.max(source);
            session.2.add(part);
            if let Some((host, names)) =
                host.flatten().and_then(|it| Some((it.address.parse().ok()?, &it.names)))
            {
                let (_, all, by_session) =
                    hosts.entry(host).or_insert((names, Sums::default(), BTreeMap::new()));
                all.add(part);
                by_session.entry(source.session_id()).or_default().add(part);
            }
        }
        let sessions = sessions
            .into_iter()
            .map(|(id, (source, names, sums))| (id, (source, names.clone(), sums.totals())));
        let hosts = hosts.into_iter().map(|(host, (names, all, sessions))| {
            let sessions = sessions.into_iter().map(|(id, sums)| (id, sums.totals())).collect();
            (host, HostFigures { names: names.clone(), totals: all.totals(), sessions })
        });
        let [_, deleted] = self.history.deleted_through()?;
        let caveat = (deleted > span.first).then(|| {
            format!(
                "Minutes up to {} UTC are no longer kept.",
                deleted.timestamp().strftime("%F %R")
            )
        });
        Ok(Figures {
            span,
            covered,
            is_up_to_now: span.last >= known.last,
            totals: added.totals(),
            sessions: sessions.collect(),
            hosts: hosts.collect(),
            incidents: self.incidents(
                Span::between(span.first, WallTime(last.0.saturating_add(1_000))),
                added.totals().lost > 0,
            )?,
            blind: self.blind_in(&added, span)?,
            series: Some(added.series),
            caveat,
        })
    }
}

impl Figures {
    /// All that the sensor has seen since it started, for when the history cannot be read.
    pub fn of_report(report: &Report, why: &str) -> Figures {
        let now = report.clock.wall(report.now);
        let span = Span::between(report.capture.first_frame.unwrap_or(now), now);
        let names = report.host_names();
        let mut hosts =
            BTreeMap::from_iter(report.losses_by_host().into_iter().map(|(host, losses)| {
                let names = names.get(&host).map(|&it| Names::clone(it)).unwrap_or_default();
                (
                    host,
                    HostFigures {
                        names,
                        totals: totals(0, &losses, None),
                        ..HostFigures::default()
                    },
                )
            }));
        for session in &report.sessions {
            for (host, losses) in &*session.tally.hosts {
                let sessions = &mut hosts.entry(*host).or_default().sessions;
                sessions.insert(session.source.session_id(), totals(0, losses, None));
            }
        }
        let of_session = |it: &Session| {
            (it.source.session_id(), (it.source, Names::clone(&it.inventory), whole_life(it)))
        };
        Figures {
            span,
            covered: span,
            is_up_to_now: true,
            totals: totals(
                report.traffic().packets[Kind::Original as usize],
                &report.losses(),
                None,
            ),
            sessions: report.sessions.iter().map(|it| of_session(it)).collect(),
            hosts,
            series: None,
            incidents: Vec::new(),
            blind: Vec::new(),
            caveat: Some(format!(
                "These figures are those since the sensor started, because the history cannot be read: {why}"
            )),
        }
    }

    /// If the span has all of a session's recoveries, its own percentiles are more exact.
    pub fn of_session(&self, session: &Session) -> Totals {
        let totals = self
            .sessions
            .get(&session.source.session_id())
            .map(|it| it.2.clone())
            .unwrap_or_default();
        match totals
            .recovery_seconds
            .as_ref()
            .is_some_and(|it| it.count == session.recovery_seconds.count)
        {
            true => Totals { recovery_seconds: Some(session.recovery_seconds), ..totals },
            false => totals,
        }
    }

    /// Whether something that was seen then belongs to the span.
    pub fn overlap(&self, seen: Span<WallTime>) -> bool {
        seen.gap_to(self.covered).is_zero()
    }
}

fn whole_life(session: &Session) -> Totals {
    totals(session.data.originals, &session.losses, Some(session.recovery_seconds))
}

fn totals(originals: u64, losses: &LossCounts, recovery_seconds: Option<LatencySummary>) -> Totals {
    let (lost, recovered, unrecovered) = (losses.lost, losses.recovered, losses.unrecovered());
    let (uncertain, pending) = (losses.uncertain(), losses.pending());
    Totals {
        originals,
        bytes: 0,
        lost,
        recovered,
        unrecovered,
        uncertain,
        pending,
        recovery_seconds,
    }
}
