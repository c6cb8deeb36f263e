//! How topics and messages are laid out on a session.

use std::net::Ipv4Addr;

use super::remedy::{at_least, at_most};
use super::{FindingContext, FindingText, RankedFinding};
use crate::report::{Fault, FindingCode, Severity};
use crate::words::{count, counted, frame, list, percent};

/// UM's default range has room for ten sessions in a context.
const MAX_SESSIONS: u64 = 10;

pub fn topics_share_session(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let session = ctx.session;
    let busy = || session.topics.iter().filter(|topic| topic.messages > 0);
    let topics = Some(busy().count() as u64).filter(|&topics| topics > 1)? + session.topics_omitted;
    let shares = busy().map(|topic| format!("{} has {}", topic.id, percent(topic.share)));
    let messages = count(session.messages);
    let mut evidence = format!("Of {messages} messages, {}.", list(shares, topics as usize, 3));
    for (subscriber, messages) in session.um.iter().flat_map(|um| um.uninteresting()).take(3) {
        evidence += &format!(
            " UM counts {} with an uninteresting topic at {subscriber}.",
            counted(messages, "message")
        );
    }
    let low = *session.source.group.ip();
    let high =
        Ipv4Addr::from_bits(low.to_bits().saturating_add(topics.min(MAX_SESSIONS) as u32 - 1));
    let high = high.min(Ipv4Addr::new(239, 255, 255, 255));
    let why = "UM then spreads the topics over these groups. Choose a range that is free.";
    let text = FindingText {
        summary: format!(
            "{} topics share the session of {}, so each subscriber must process them all.",
            count(topics),
            ctx.source
        ),
        evidence,
        remedy: ctx
            .remedy()
            .may_help(why, &[])
            .line("source transport_lbtrm_multicast_address 0.0.0.0")
            .line(format!("context transport_lbtrm_multicast_address_low {low}"))
            .line(format!("context transport_lbtrm_multicast_address_high {high}")),
    };
    // Sharing is normal. It matters where receivers are overloaded.
    let loss = ctx.notable_loss(|it| it.origins.seen, |it| matches!(it, Fault::LossAfterMirror(_)));
    let (severity, seen) =
        loss.map_or((Severity::Info, ctx.lifetime()), |it| (Severity::Warning, it));
    Some(ctx.finding(FindingCode::TopicsShareSession, severity, session.losses.lost, seen, text))
}

pub fn ip_fragmentation(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let session = ctx.session;
    let fragmented = Some(session.data.fragmented).filter(|&fragmented| fragmented > 0)?;
    let text = FindingText {
        summary: format!(
            "IP splits the datagrams of {} into fragments, and one lost fragment loses the whole datagram.",
            ctx.source
        ),
        evidence: format!(
            "{} of {} were fragmented, from the first{} on; the longest had {} bytes. Receivers lost {}.",
            count(fragmented),
            counted(session.data.originals, "original"),
            frame(session.evidence.first_fragment_frame),
            count(session.timers.window.longest_datagram.into()),
            count(session.losses.lost)
        ),
        remedy: ctx.remedy().cure(
            "for an MTU of 1500, at the sources only.",
            &[
                at_most("context", "transport_lbtrm_datagram_max_size", 1472),
                at_least("context", "dynamic_fragmentation_reduction", 1),
            ],
        ),
    };
    let is_loss = |it| matches!(it, Fault::LossBeforeMirror | Fault::LossAfterMirror(_));
    let loss = ctx.notable_loss(|it| it.origins.seen + it.origins.unseen, is_loss);
    let severity = if loss.is_some() { Severity::Warning } else { Severity::Info };
    let seen = loss.or(ctx.during(session.evidence.fragment_times));
    Some(ctx.finding(FindingCode::IpFragmentation, severity, fragmented, seen, text))
}
