//! Sources that go silent or exit.

use std::ops::Range;
use std::time::Duration;

use super::awaited::{self, Awaited};
use super::missing::MissingRule;
use super::outages::Outages;
use super::stops::{Restarts, SILENCE_ALERT_DELAY, Stop, hosts, should_be_up, went_silent};
use super::{AlertName, Cause, RuleContext, Standing, feeds, sensor};
use crate::diagnosis::pairs::OtherLegs;
use crate::report::{Session, Severity, SourceState};
use crate::time::Time;
use crate::words::duration;

/// A source's silence may be the mirror's if its next packet was due this close to the mirror's last.
const MIRROR_MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SourceRules {
    /// At the last snapshot.
    lbtrm_frames: u64,
    quiet_since: Time,
    /// The latest outage of the mirror: a time without frames, after which LBT-RM came back.
    mirror_outage: Range<Time>,
    restarts: Restarts,
    outages: Outages,
    missing: MissingRule,
    pub awaited: Awaited,
}

impl SourceRules {
    pub(super) fn causes<'a>(&mut self, ctx: RuleContext<'a, '_>) -> Vec<Cause<'a>> {
        self.note_mirror_outage(ctx);
        let is_blind = sensor::is_blind(ctx);
        let (excused, stops): (Vec<_>, Vec<_>) =
            (self.restarts.stops(ctx).into_iter()).partition(|it| {
                went_silent(it.session) && (is_blind || self.mirror_explains(ctx, it.session))
            });
        let (mut causes, covers) = self.outages.causes(ctx, &stops);
        // With too few hosts for `LbtSourcesUnreachable`, a silence alert need not wait.
        let has_many_hosts =
            hosts(ctx.sessions()).nth(ctx.config.alerts.unreachable_hosts - 1).is_some();
        for stop in &stops {
            let cover = covers.get(&stop.session.source.session_id());
            let is_due =
                !has_many_hosts || stop.session.found_absent + SILENCE_ALERT_DELAY <= ctx.now;
            causes.extend(
                of_stop(ctx, stop, is_due).map(|it| cover.iter().fold(it, |it, by| it.under(by))),
            );
        }
        let quiet =
            (Cause::new(AlertName::MirrorQuiet, Severity::Info, ctx.now).key(), Severity::Critical);
        causes.extend(
            excused.iter().flat_map(|it| of_stop(ctx, it, true)).map(|it| it.under(&quiet)),
        );
        for session in ctx.sessions() {
            let at = session.evidence.exit_taken_back.filter(|&at| at >= ctx.since);
            causes.extend(at.map(|at| Cause::taken_back(AlertName::SourceExited, at).of(session)));
        }
        causes.extend(self.missing.causes(ctx, is_blind, &stops));
        if self.missing.has_seen_all(ctx) {
            causes.extend(feeds::missing_legs(ctx, &stops, &excused));
            causes.extend(self.awaited.causes(ctx));
        }
        causes
    }

    fn note_mirror_outage(&mut self, ctx: RuleContext<'_, '_>) {
        let capture = &ctx.report.capture;
        let before = std::mem::replace(&mut self.quiet_since, capture.quiet_since);
        let has_lbtrm =
            capture.lbtrm_frames > std::mem::replace(&mut self.lbtrm_frames, capture.lbtrm_frames);
        if has_lbtrm && ctx.now.since(before) > ctx.config.engine.silence_margin {
            self.mirror_outage = before..ctx.now;
        }
    }

    /// Whether the source may seem silent only because the mirror is down, or has just come back.
    fn mirror_explains(&self, ctx: RuleContext<'_, '_>, session: &Session) -> bool {
        let Some((heard, due)) = session.heard.filter(|_| session.state == SourceState::Silent)
        else {
            return false;
        };
        let RuleContext { report, config, now, .. } = ctx;
        let has_other_hosts = || hosts(ctx.sessions()).nth(1).is_some();
        let wait = config.timers.sm_maximum_interval.saturating_add(config.engine.silence_margin);
        let Range { start, end } = self.mirror_outage;
        let is_awaited = heard < end && due + MIRROR_MARGIN >= start && now < end + wait;
        (report.capture.quiet_since <= due + MIRROR_MARGIN || is_awaited) && has_other_hosts()
    }
}

/// An exit takes over from the silence before it.
fn of_stop<'a>(
    ctx: RuleContext<'a, '_>,
    stop: &Stop<'a>,
    is_due: bool,
) -> impl Iterator<Item = Cause<'a>> + use<'a> {
    let exit = exited(ctx, stop);
    let silence = match &exit {
        Some(exit) => {
            let standing = Standing::CoveredBy(Box::new(exit.key()));
            let mut cause =
                Cause::new(AlertName::SourceSilent, Severity::Info, exit.at).of(stop.session);
            cause.standing = standing;
            Some(cause)
        }
        None => silent(ctx, stop).filter(|_| is_due),
    };
    exit.into_iter().chain(silence)
}

fn exited<'a>(ctx: RuleContext<'a, '_>, stop: &Stop<'a>) -> Option<Cause<'a>> {
    let session = stop.session;
    let exit = session.exit?;
    // Receivers may show what they lack only after the exit.
    let last_loss = session.receivers.iter().filter_map(|receiver| receiver.last_unrecovered);
    let at = Some(last_loss.fold(stop.noticed(), Time::max)).filter(|&at| at >= ctx.since)?;
    let is_missed = || !stop.is_planned && should_be_up(ctx, session, ctx.wall(stop.noticed()));
    let (severity, outcome) = match exit.losses_left {
        0 if is_missed() => (Severity::Critical, "exited while it should be up".to_owned()),
        0 if stop.back_at.is_some() => (Severity::Info, "exited, and is back".to_owned()),
        0 => (Severity::Info, "exited".to_owned()),
        1 => (Severity::Critical, "exited and left a loss unrecovered".to_owned()),
        left => (Severity::Critical, format!("exited and left {left} losses unrecovered")),
    };
    let summary = format!("Source {} {outcome}", session.named());
    let (after, before, proof) = (exit.after, exit.before, exit.evidence.describe());
    let mut description =
        format!("It ended between {after} and {before}: {proof}.{}", restart_note(ctx, stop));
    let note = session.evidence.profile.other_recovery_note().filter(|_| exit.losses_left > 0);
    description.extend(note.map(|note| format!(" {note}.")));
    let mut cause = Cause::new(AlertName::SourceExited, severity, at).saying(summary, description);
    cause.back_by = awaited::back_by(ctx, stop);
    let late =
        stop.missed_deadline().filter(|_| exit.losses_left == 0 && severity > Severity::Info);
    Some(
        cause
            .on_pairs(other_legs(ctx, session, severity))
            .of(session)
            .since(late.map_or(exit.before, |deadline| exit.before.max(ctx.wall(deadline))))
            .weighing(exit.losses_left),
    )
}

fn silent<'a>(ctx: RuleContext<'a, '_>, stop: &Stop<'a>) -> Option<Cause<'a>> {
    let session = stop.session;
    let is_restarted = stop.is_planned && stop.back_at.is_some();
    let last_packet = session.last_packet.filter(|_| session.exit.is_none() && !is_restarted)?;
    let (severity, outcome) =
        match !stop.is_planned && should_be_up(ctx, session, ctx.wall(ctx.now)) {
            true => (Severity::Critical, " while it should be up"),
            false => (Severity::Info, ""),
        };
    let summary = format!("Source {} is silent{outcome}", session.named());
    let description = format!(
        "Its last packet passed at {last_packet}, and its next session message is overdue.{}",
        restart_note(ctx, stop)
    );
    let mut cause =
        Cause::new(AlertName::SourceSilent, severity, ctx.now).saying(summary, description);
    cause.back_by = awaited::back_by(ctx, stop);
    Some(cause.on_pairs(other_legs(ctx, session, severity)).of(session))
}

/// At the close both legs stop, and that is no news.
fn other_legs(
    ctx: RuleContext<'_, '_>,
    session: &Session,
    severity: Severity,
) -> Option<OtherLegs> {
    ctx.pairs.at_stop(session).filter(|it| severity > Severity::Info || !it.are_in_trouble)
}

fn restart_note(ctx: RuleContext<'_, '_>, stop: &Stop<'_>) -> String {
    let back = stop.back_at.map(|at| format!(" Its next session began at {}.", ctx.wall(at)));
    let grace = stop.session.evidence.expectations.restart_grace.map(|grace| {
        let verdict = if stop.is_planned { "within" } else { "beyond" };
        format!(" Its absence is {verdict} its restart grace of {}.", duration(grace))
    });
    back.into_iter().chain(grace).collect()
}
