//! Signs that the mirror carries only one direction.

use std::sync::Arc;

use crate::report::{Session, Warning, WarningCode};
use crate::time::Time;
use crate::words::{count, counted};

/// If other sessions have NAKs, a session needs this many answers without a NAK to get a warning.
const MANY_ANSWERS: u64 = 10;

/// A session with no NAK and no answer since `since` is left out.
pub fn warnings(
    sessions: &[Arc<Session>],
    since: Time,
    unread_header: Option<String>,
) -> impl Iterator<Item = Warning> {
    // Each is a count of sessions and a count of their packets.
    let [mut unasked, mut often_unasked, mut unheard] = [(0, 0); 3];
    let mut any_naks = false;
    for session in sessions {
        let Some(latest) = session.evidence.periods.last().filter(|it| it.last_packet >= since)
        else {
            continue;
        };
        let naks = session.naks.packets;
        let answers = match naks {
            0 => session.data.retransmissions + session.ncfs.packets,
            _ if latest.counts.naks == 0 => latest.answers,
            _ => 0,
        };
        for (totals, applies, packets) in [
            (&mut unasked, naks == 0 && answers > 0 || answers >= MANY_ANSWERS, answers),
            (&mut often_unasked, answers >= MANY_ANSWERS, answers),
            (&mut unheard, naks > 0 && session.last_packet.is_none(), naks),
        ] {
            if applies {
                *totals = (totals.0 + 1, totals.1 + packets);
            }
        }
        any_naks |= latest.counts.naks > 0;
    }
    let warning = |code, (sessions, packets): (u64, u64), what: &str, advice: &str| {
        let also = unread_header.as_ref().map(|it| format!(". Another possible cause: {it}"));
        let message = || {
            let (packets, sessions) = (count(packets), counted(sessions, "session"));
            format!("{packets} {what} on {sessions}: {advice}{}", also.unwrap_or_default())
        };
        (sessions > 0).then(|| Warning { code, message: message() })
    };
    let no_naks = warning(
        WarningCode::NoNaksVisible,
        if any_naks { often_unasked } else { unasked },
        "retransmissions and NCFs but no NAK were seen",
        "receivers are losing packets, but the mirror lacks their unicast, so losses cannot be counted",
    );
    let no_data = warning(
        WarningCode::NoDataVisible,
        unheard,
        "NAKs but nothing from the source were seen",
        "the mirror lacks the multicast, or the source is gone, so recovery cannot be judged",
    );
    no_naks.into_iter().chain(no_data)
}
