//! Sources that go silent, exit, or never start.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use super::{AlertName, Cause, RuleContext};
use crate::diagnosis::common_subnet;
use crate::inventory::{Expected, Subject};
use crate::report::{ExitEvidence, LossReason, Session, Severity, SourceName, SourceState};
use crate::time::{Time, WallTime};
use crate::words::{count, counted, list};

/// A silence alert waits this long, in case other hosts go silent too and one alert covers all.
const SILENCE_ALERT_DELAY: Duration = Duration::from_secs(3);
/// Sources count as going silent together if their times differ by up to this, beyond SM timing.
const SAME_TIME_MARGIN: Duration = Duration::from_secs(1);
const MISSING_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SourceRules {
    /// At the last snapshot.
    lbtrm_frames: u64,
    quiet_since: Time,
    /// The latest outage of the mirror: a time without frames, after which LBT-RM came back.
    outage: Range<Time>,
    missing: Vec<Cause<'static>>,
    next_missing_check: Time,
}

impl SourceRules {
    pub(super) fn causes<'a>(
        &mut self,
        ctx: RuleContext<'a>,
        is_mirror_quiet: bool,
    ) -> Vec<Cause<'a>> {
        self.note_outage(ctx);
        let sessions = || ctx.report.sessions.iter().map(AsRef::as_ref);
        // Exits before this time are too old to matter to any alert.
        let long_ago = ctx.since - ctx.config.timers.activity_timeout;
        let (excused, gone): (Vec<_>, Vec<_>) = sessions()
            .filter(|it| went_silent(it) && (it.exit.is_none() || it.found_absent >= long_ago))
            .partition(|it| is_mirror_quiet || self.mirror_explains(ctx, it));
        let cut_off = cut_off_together(gone, ctx.config.alerts.unreachable_hosts);
        let covered: BTreeSet<SourceName> =
            excused.iter().chain(&cut_off).map(|it| it.source).collect();
        // With too few hosts for `LbtSourcesUnreachable`, a silence alert need not wait.
        let has_many_hosts =
            hosts(sessions()).nth(ctx.config.alerts.unreachable_hosts - 1).is_some();

        let mut causes: Vec<Cause<'a>> = self.missing(ctx, is_mirror_quiet);
        causes.extend(unreachable(ctx, &cut_off));
        for session in sessions() {
            let taken_back = session.evidence.exit_taken_back.filter(|&at| at >= ctx.since);
            causes.extend(
                taken_back.map(|at| Cause::withdrawal(AlertName::SourceExited, at).of(session)),
            );
            let is_due = !has_many_hosts || session.found_absent + SILENCE_ALERT_DELAY <= ctx.now;
            let cause =
                exited(ctx, session).or_else(|| is_due.then(|| silent(ctx, session)).flatten());
            causes.extend(
                cause.map(|cause| Cause { covered: covered.contains(&session.source), ..cause }),
            );
        }
        causes
    }

    fn note_outage(&mut self, ctx: RuleContext<'_>) {
        let capture = &ctx.report.capture;
        let before = std::mem::replace(&mut self.quiet_since, capture.quiet_since);
        let has_lbtrm =
            capture.lbtrm_frames > std::mem::replace(&mut self.lbtrm_frames, capture.lbtrm_frames);
        if has_lbtrm && ctx.now.since(before) > ctx.config.engine.silence_margin {
            self.outage = before..ctx.now;
        }
    }

    /// Whether the source may seem silent only because the mirror is down, or has just come back.
    fn mirror_explains(&self, ctx: RuleContext<'_>, session: &Session) -> bool {
        let Some((heard, due)) = session.heard.filter(|_| session.state == SourceState::Silent)
        else {
            return false;
        };
        let RuleContext { report, config, now, .. } = ctx;
        let has_other_hosts = || hosts(report.sessions.iter().map(AsRef::as_ref)).nth(1).is_some();
        let wait = config.timers.sm_maximum_interval.saturating_add(config.engine.silence_margin);
        let Range { start, end } = self.outage;
        let is_awaited = heard < end && due + SAME_TIME_MARGIN >= start && now < end + wait;
        (report.capture.quiet_since <= due + SAME_TIME_MARGIN || is_awaited) && has_other_hosts()
    }

    fn missing(&mut self, ctx: RuleContext<'_>, is_mirror_quiet: bool) -> Vec<Cause<'static>> {
        let RuleContext { report, config, now, .. } = ctx;
        // An idle source shows only with its next SM.
        let start_delay = config.timers.sm_maximum_interval.saturating_mul(2);
        if is_mirror_quiet {
            self.missing.clear();
            self.next_missing_check = Time::NEVER;
        } else if self.next_missing_check == Time::NEVER {
            self.next_missing_check = now + start_delay;
        } else if now >= self.next_missing_check.max(report.capture.watching_since + start_delay) {
            self.next_missing_check = now + MISSING_CHECK_INTERVAL;
            // A source whose exit alert still fires is not reported as missing yet.
            let is_accounted_for = |it: &&Session| {
                let has_paged = it.found_absent >= ctx.since
                    && should_be_up(ctx, it, ctx.wall(it.found_absent));
                it.heard.is_some() && (it.exit.is_none() || has_paged)
            };
            let sessions = report.sessions.iter().map(AsRef::as_ref);
            let present = sessions.filter(is_accounted_for).map(Subject::source);
            let missing = ctx.inventory.missing(ctx.wall(now), present);
            self.missing = missing.iter().map(|expected| source_missing(now, expected)).collect();
        }
        self.missing.iter().map(|cause| Cause { at: now, ..cause.clone() }).collect()
    }
}

/// Whether the source should be up at `time`, and also when it was last heard. So a source that
/// left at Friday's close raises no exit alert on Monday. `LbtSourceMissing` covers that.
fn should_be_up(ctx: RuleContext<'_>, session: &Session, time: WallTime) -> bool {
    let subject = Subject::source(session);
    [time, session.last_packet.unwrap_or(time)]
        .into_iter()
        .all(|time| ctx.inventory.should_be_up(&subject, time))
}

/// Each host once, of sessions that are in the report's order.
fn hosts<'a>(sessions: impl Iterator<Item = &'a Session>) -> impl Iterator<Item = Ipv4Addr> {
    let mut last = None;
    sessions
        .map(|session| *session.source.endpoint.ip())
        .filter(move |&host| last.replace(host) != Some(host))
}

/// Whether the source stopped sending with no ICMP error and no restart.
fn went_silent(session: &Session) -> bool {
    let by_silence = session.exit.is_some_and(|exit| exit.evidence == ExitEvidence::Silence);
    session.heard.is_some() && (session.state == SourceState::Silent || by_silence)
}

/// Each source stopped between its last packet and the time its next was due. Returns the sources
/// for which these spans overlap on at least `min_hosts` hosts.
fn cut_off_together(gone: Vec<&Session>, min_hosts: usize) -> Vec<&Session> {
    let span = |session: &Session| {
        session.heard.map_or(Time::NEVER..Time::NEVER, |(heard, due)| heard..due + SAME_TIME_MARGIN)
    };
    let edges = gone.iter().flat_map(|it| {
        [(span(it).start, true), (span(it).end, false)]
            .map(|(at, opens)| (at, opens, *it.source.endpoint.ip()))
    });
    let mut edges: Vec<_> = edges.collect();
    edges.sort_unstable();
    let (mut open, mut moments) = (BTreeMap::<Ipv4Addr, usize>::new(), Vec::new());
    for (at, opens, host) in edges {
        let sessions = open.entry(host).or_default();
        *sessions = if opens { *sessions + 1 } else { sessions.saturating_sub(1) };
        if *sessions == 0 {
            open.remove(&host);
        }
        if opens && open.len() >= min_hosts {
            moments.push(at);
        }
    }
    let overlaps = |session: &&Session| {
        let span = span(session);
        moments
            .get(moments.partition_point(|&at| at < span.start))
            .is_some_and(|at| span.contains(at))
    };
    gone.into_iter().filter(overlaps).collect()
}

fn unreachable(ctx: RuleContext<'_>, cut_off: &[&Session]) -> Option<Cause<'static>> {
    let cause_time = |it: &Session| if it.exit.is_some() { it.found_absent } else { ctx.now };
    let sessions: Vec<&Session> =
        cut_off.iter().copied().filter(|it| cause_time(it) >= ctx.since).collect();
    let at = sessions.iter().map(|it| cause_time(it)).max()?;
    let last_packet = sessions.iter().filter_map(|it| it.last_packet).max()?;
    let hosts: Vec<_> = hosts(sessions.iter().copied()).collect();
    let first = sessions[0];
    let same_vlan = sessions.iter().all(|it| it.vlan == first.vlan);
    let same_group = sessions.iter().all(|it| it.source.group == first.source.group);
    let shared = [
        common_subnet(hosts.iter().copied()).map(|subnet| format!("subnet {subnet}")),
        first.vlan.filter(|_| same_vlan).map(|vlan| format!("VLAN {vlan}")),
        same_group.then(|| format!("group {}", first.source.group)),
    ];
    let shared: Vec<_> = shared.into_iter().flatten().collect();
    let all_in = if shared.is_empty() { "" } else { ", all in " };
    let shared = list(&shared, shared.len(), 3);
    let (sources, on_hosts) =
        (counted(sessions.len() as u64, "source"), counted(hosts.len() as u64, "host"));
    let summary = format!("{sources} on {on_hosts} went silent together{all_in}{shared}");
    let mut description = format!(
        "The last packet from any of them came at {last_packet}, and the mirror still carries other frames. Hosts: {}.",
        list(&hosts, hosts.len(), 10)
    );
    let left: u64 = sessions.iter().map(|it| it.losses.certain(LossReason::SourceExit)).sum();
    if left > 0 {
        description += &format!(" They left {} losses unrecovered.", count(left));
    }
    // Publishers that leave at the close go together too.
    let is_expected = |it: &&Session| should_be_up(ctx, it, ctx.wall(at));
    let is_closed = |time| ctx.inventory.plant_is_closed(time);
    let is_harmless =
        (is_closed(last_packet) || is_closed(ctx.wall(at))) && !sessions.iter().any(is_expected);
    let severity = if is_harmless { Severity::Info } else { Severity::Critical };
    let mut cause =
        Cause::new(AlertName::SourcesUnreachable, severity, at).saying(summary, description);
    // Where they all belong to one team, so does the alert.
    let labels = sessions.iter().map(|session| ctx.inventory.labels_for(&Subject::source(session)));
    cause.labels.inventory = labels.reduce(|mut common, other| {
        common.retain(|name, value| other.get(name) == Some(value));
        common
    })?;
    Some(cause.since(last_packet))
}

fn exited<'a>(ctx: RuleContext<'_>, session: &'a Session) -> Option<Cause<'a>> {
    let exit = session.exit?;
    // Receivers may show what they lack only after the exit.
    let last_loss = session.receivers.iter().filter_map(|receiver| receiver.last_unrecovered).max();
    let at = [session.found_absent].into_iter().chain(last_loss).find(|&at| at >= ctx.since)?;
    let source = session.source.endpoint;
    let (severity, outcome) = match exit.losses_left {
        0 if should_be_up(ctx, session, exit.before) => {
            (Severity::Critical, " while it should be up".to_owned())
        }
        0 => (Severity::Info, String::new()),
        1 => (Severity::Critical, " and left a loss unrecovered".to_owned()),
        left => (Severity::Critical, format!(" and left {left} losses unrecovered")),
    };
    let summary = format!("Source {source} exited{outcome}");
    let (after, before, proof) = (exit.after, exit.before, exit.evidence.describe());
    let mut description = format!("It ended between {after} and {before}: {proof}.");
    let note = session.evidence.profile.other_recovery_note().filter(|_| exit.losses_left > 0);
    description.extend(note.map(|note| format!(" {note}.")));
    let cause = Cause::new(AlertName::SourceExited, severity, at);
    Some(cause.saying(summary, description).of(session).since(exit.before))
}

fn silent<'a>(ctx: RuleContext<'_>, session: &'a Session) -> Option<Cause<'a>> {
    let last_packet = session.last_packet.filter(|_| session.state == SourceState::Silent)?;
    let source = session.source.endpoint;
    let (severity, summary) = match should_be_up(ctx, session, ctx.wall(ctx.now)) {
        true => (Severity::Critical, format!("Source {source} is silent while it should be up")),
        false => (Severity::Info, format!("Source {source} is silent")),
    };
    let description = format!(
        "Its last packet passed at {last_packet}, and its next session message is overdue."
    );
    let cause = Cause::new(AlertName::SourceSilent, severity, ctx.now);
    Some(cause.saying(summary, description).of(session))
}

fn source_missing(now: Time, expected: &Expected<'_>) -> Cause<'static> {
    let summary = format!("Source {} should be up, and is not", expected.name);
    let hours = match expected.since {
        WallTime(0) => "at all times".to_owned(),
        since => format!("since {since}"),
    };
    let description = format!("The inventory expects it {hours}, and no live session matches it.");
    let mut cause = Cause::new(AlertName::SourceMissing, Severity::Critical, now);
    cause.labels.entry = Some(expected.name.to_owned());
    cause.labels.inventory = expected.labels.clone();
    cause.saying(summary, description)
}
