//! Messages that a receiver never got, or may not have got, though the source was there.

use super::remedy::{Remedy, at_least};
use super::{FindingContext, FindingText, RankedFinding, worst_receivers};
use crate::report::{FindingCode, LossCause, LossReason, Receiver, Severity, UnrecoveredLoss};
use crate::time::{Span, WallTime};
use crate::words::{count, counted, duration, frame, list, time_of_day};

const MAX_LISTED: usize = 6;

impl FindingContext<'_> {
    /// Whether no other finding reports the losses with this reason.
    fn is_unexplained(&self, reason: LossReason) -> bool {
        match reason {
            LossReason::SourceExit => !self.exited_too_soon(),
            LossReason::WindowAdvance => !self.window_is_too_small(),
            LossReason::NakExpired => true,
        }
    }

    fn unexplained(&self, receiver: &Receiver) -> u64 {
        let certain = LossReason::ALL.map(|reason| (reason, receiver.losses.certain(reason)));
        let unexplained =
            certain.iter().filter(|&&(reason, losses)| losses > 0 && self.is_unexplained(reason));
        unexplained.map(|(_, losses)| losses).sum()
    }

    /// When the receiver NAKed the losses that its finding counts.
    fn loss_times(&self, receiver: &Receiver, is_certain: bool) -> Option<Span<WallTime>> {
        let times = receiver.loss_times.as_ref()?;
        if !is_certain {
            return self.during(times.uncertain.into_iter().flatten().chain(times.unproven));
        }
        let unexplained =
            |it: LossReason| times.certain[it as usize].filter(|_| self.is_unexplained(it));
        self.during(LossReason::ALL.into_iter().filter_map(unexplained))
    }

    /// What the wire shows of the cause, and what to do about it.
    fn cause(&self, receiver: &Receiver, loss: &UnrecoveredLoss) -> (String, Remedy<'_>) {
        let (host, source) = (receiver.address.ip(), self.session.source.endpoint);
        let rejections = self.session.evidence.rejections.as_deref();
        let firewall = rejections.filter(|it| self.report.clock.wall(it.last) >= loss.first_nak);
        let remedy = self.remedy();
        match (loss.cause, firewall) {
            (LossCause::NotAnswered, Some(it)) => (
                format!("A firewall at {} rejected its NAKs.", it.by),
                remedy.check(&format!("the firewall at {}: it must pass UDP to {source}.", it.by)),
            ),
            (LossCause::NotAnswered, None) if loss.uncertain => (
                "No retransmission was seen, but the mirror or the sensor may have dropped it.".into(),
                remedy.check("whether the application reported loss, and whether the mirror port drops frames."),
            ),
            (LossCause::NotAnswered, None) => (
                "Its NAKs passed the mirror, and no retransmission followed the last.".into(),
                remedy.check(&format!(
                    "that UDP from {host} reaches {source}: routes and firewalls.\n\
                     Then check that the publisher is not paused or overloaded."
                )),
            ),
            (LossCause::AnsweredTooLate, _) => (
                format!(
                    "The source answered only after the NAK generation interval of {}.",
                    duration(self.generation())
                ),
                remedy.check(&format!("why the publisher on {} stalled: swapping, lack of CPU, or a pause.", source.ip())),
            ),
            (LossCause::MissedAnswers | LossCause::ProbablyMissedLast, _) => (
                match loss.cause {
                    LossCause::MissedAnswers => "The source resent them, but later NAKs show that the receiver missed them again.",
                    _ => "The receiver missed most retransmissions, so it probably missed the last ones too.",
                }
                .into(),
                remedy.check(&format!("that multicast reaches {host}: IGMP, its switch port and its firewall.")),
            ),
        }
    }
}

pub fn unrecovered_loss(ctx: &FindingContext<'_>) -> Vec<RankedFinding> {
    worst_receivers(ctx.session.receivers.iter().filter_map(|receiver| of_receiver(ctx, receiver)))
}

fn of_receiver(ctx: &FindingContext<'_>, receiver: &Receiver) -> Option<RankedFinding> {
    let (source, losses) = (&ctx.source, receiver.losses);
    let (certain, in_doubt) =
        (ctx.unexplained(receiver), losses.uncertain() + losses.unproven_recovered);
    let (severity, amount, summary) = match (certain, in_doubt) {
        (0, 0) => return None,
        (0, 1) => (Severity::Warning, 1, "may have lost"),
        (0, _) => (Severity::Warning, in_doubt, "may have lost up to"),
        _ => (Severity::Critical, certain, "lost"),
    };
    let summary = format!(
        "Receiver {} {summary} {} of {source} permanently.{}",
        receiver.named(),
        counted(amount, "datagram"),
        ctx.other_recovery()
    );
    let listed = receiver.unrecovered_losses.iter().filter(|loss| match certain {
        0 => loss.uncertain,
        _ => loss.is_certain() && ctx.is_unexplained(loss.reason),
    });
    let sqns = listed.clone().map(|loss| loss.sqn).take(MAX_LISTED);
    let (mut evidence, mut remedy) = (String::new(), ctx.remedy());
    if let Some(latest) = listed.clone().max_by_key(|loss| loss.first_nak) {
        let first = listed.clone().min_by_key(|loss| loss.first_nak).unwrap_or(latest);
        let total = if certain > 0 { certain } else { losses.uncertain() };
        let cause;
        (cause, remedy) = ctx.cause(receiver, latest);
        evidence = format!(
            "From {}{} it NAKed {}. {cause} ",
            time_of_day(first.first_nak),
            frame(first.frame.unwrap_or(0)),
            list(sqns.clone(), total as usize, MAX_LISTED)
        );
        if matches!(latest.cause, LossCause::MissedAnswers | LossCause::ProbablyMissedLast) {
            remedy = remedy.with_socket_buffer();
        }
    }
    if certain == 0 && losses.unproven_recovered > 0 {
        evidence += &format!(
            "For {}, counted as recovered, the wire does not prove that the retransmission arrived: \
             the receiver may have given up before another NAK was due.",
            counted(losses.unproven_recovered, "datagram")
        );
        remedy = remedy.check("whether the application reported loss.");
        if ctx.window_is_too_small() {
            let (why, settings) = ctx.larger_window();
            remedy = remedy.may_help(&why, &settings);
        }
    }
    let text = FindingText { summary, evidence: evidence.trim_end().to_owned(), remedy };
    let seen = ctx.loss_times(receiver, certain > 0);
    let finding = ctx.finding(FindingCode::UnrecoveredLoss, severity, amount, seen, text);
    Some(finding.about(receiver).naming(sqns, Some(receiver)))
}

pub fn naks_rejected(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let it = ctx.session.evidence.rejections.as_deref()?;
    let (by, source) = (it.by, ctx.session.source.endpoint);
    let (error, why) = match it.code {
        sensor_ebpf::PORT_UNREACHABLE if by == *source.ip() => {
            ("port unreachable", " The source went on sending, so its port was not closed.")
        }
        sensor_ebpf::PORT_UNREACHABLE => ("port unreachable", ""),
        _ => ("administratively prohibited", ""),
    };
    let text = FindingText {
        summary: format!(
            "A firewall at {by} rejects NAKs to {}, so the source does not get them.",
            ctx.source
        ),
        evidence: format!(
            "From {}{} it sent {} ({error}), the last to {}.{why}",
            time_of_day(ctx.report.clock.wall(it.first)),
            frame(it.first_frame),
            counted(it.errors, "ICMP error"),
            it.receiver
        ),
        remedy: ctx.remedy().check(&format!(
            "the rules at {by}. They must pass UDP from the receivers to {source},\n\
             and to every port from transport_lbtrm_source_port_low to _high."
        )),
    };
    let seen = ctx.during([Span::between(it.first, it.last)]);
    Some(ctx.finding(FindingCode::NaksRejected, Severity::Warning, it.errors, seen, text))
}

pub fn burst_loss(ctx: &FindingContext<'_>) -> Vec<RankedFinding> {
    const OPTION: &str = "delivery_control_maximum_burst_loss";
    let bursts = ctx.session.receivers.iter().filter_map(|it| Some((it, it.burst.as_ref()?)));
    worst_receivers(bursts.map(|(receiver, burst)| {
        let text = FindingText {
            summary: format!(
                "If it subscribes to {}, {} discarded {} in a row, repaired or not: the gap is over {OPTION} ({}).",
                burst.topic,
                receiver.named(),
                counted(burst.messages, "message"),
                count(receiver.profile.burst_limit())
            ),
            evidence: format!(
                "From {}{} it NAKed datagrams {} to {} of {}. UM reports such a gap as one burst loss.",
                time_of_day(burst.first_nak),
                frame(burst.frame),
                burst.sqns.0,
                burst.sqns.1,
                ctx.source
            ),
            remedy: Remedy::new(&receiver.profile).cure_if(
                // The wire does not show the limit, so without the config it may be raised already.
                !receiver.profile.values(OPTION).is_empty(),
                "UM then waits for the repairs.",
                &[at_least("receiver", OPTION, 1_000_000_000)],
            ),
        };
        let seen = Span::between(burst.first_nak, ctx.report.clock.wall(burst.last_seen));
        ctx.finding(FindingCode::BurstLoss, Severity::Warning, burst.messages, seen, text)
            .about(receiver)
            .naming([burst.sqns.0, burst.sqns.1], Some(receiver))
    }))
}
