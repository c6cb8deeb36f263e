//! The outcomes that the sensor may report for one loss: the true one, and any other that would
//! have put the same packets on the wire. docs/simulator.md lists these cases.

use super::truth::{Loss, Micros, Reason, Session, micros};

/// A retransmission up to this long before a NAK may have crossed that NAK on the wire.
const CROSSING: Micros = 1_000;
/// How long the sensor waits for another NAK after a retransmission: the suppress interval plus 2
/// s.
const SETTLE_TIME: Micros = 3_000_000;

#[derive(Debug)]
pub struct Allowed {
    /// The lowest and the highest latency, if the sensor may report the loss as recovered.
    pub recovered: Option<(Micros, Micros)>,
    pub unrecovered: Vec<Reason>,
    pub pending: bool,
}

impl Allowed {
    pub fn new(loss: &Loss, session: &Session, generation: Micros) -> Self {
        let revealed = micros(loss.revealed);
        let naks: Vec<_> = loss.naks.iter().copied().map(micros).collect();
        let last_nak = *naks.last().expect("the truth lists losses whose NAK was captured");
        let ended = loss.ended.map_or(Micros::MAX, micros);
        let last_packet = micros(session.last_packet);

        // A retransmission looks like a recovery if no NAK follows it within the settle time. But
        // the receiver may have missed it, and then got a later one, given up, or lost its NAKs.
        let apparent_recoveries = naks.iter().enumerate().filter_map(|(nth, &nak)| {
            let mut resent = loss.retransmissions.iter().copied().map(micros);
            let answer = resent.find(|&at| at >= nak - CROSSING)?;
            let quiet = naks.get(nth + 1).is_none_or(|&next| next >= answer.max(nak) + SETTLE_TIME);
            quiet.then_some(answer - revealed)
        });
        let latencies: Vec<_> =
            loss.latency.map(micros).into_iter().chain(apparent_recoveries).collect();

        let mut unrecovered = Vec::from_iter(loss.reason);
        let mut allow = |reason, possible| {
            if possible && !unrecovered.contains(&reason) {
                unrecovered.push(reason);
            }
        };
        // The sensor starts the NAK generation interval at the packet that revealed the gap. A
        // receiver that missed that packet too starts later, so the sensor may see it expire early.
        let expiry = revealed + generation;
        let nak_before_expiry = naks.iter().rfind(|&&nak| nak <= expiry).unwrap_or(&naks[0]);
        allow(
            Reason::NakExpired,
            expiry <= ended && loss.ended.is_some() && last_packet > *nak_before_expiry,
        );
        // The receiver may also have missed the packets that said the datagram had left the window.
        let left_window = loss.left_window.is_some_and(|at| micros(at) <= ended);
        allow(Reason::WindowAdvance, left_window && loss.latency.is_none());
        // If the source sent nothing after the last NAK, it may have exited before that NAK.
        let never_heard_again = session.exit.is_some() && last_packet <= last_nak;
        allow(Reason::SourceExit, never_heard_again && loss.reason.is_some());

        Self {
            recovered: latencies.iter().copied().min().zip(latencies.iter().copied().max()),
            unrecovered,
            pending: loss.ended.is_none(),
        }
    }

    /// Whether exactly one outcome is allowed.
    pub fn is_exact(&self) -> bool {
        let latencies = self.recovered.map_or(0, |(least, most)| if least == most { 1 } else { 2 });
        latencies + self.unrecovered.len() + usize::from(self.pending) == 1
    }
}
