//! Events about loss. Losses are grouped, so that a thousand of them do not make a thousand events.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use super::{LossKey, SessionContext};
use crate::report::{EventKind, LossReason};
use crate::time::{Nanos, Time};
use crate::words::counted;

const SECOND: Nanos = Nanos::from_secs(1);
/// A burst has this many times the losses of the second before it.
const BURST_RISE: u64 = 4;

struct UnrecoveredBatch {
    at: Time,
    first_sqn: u64,
    topic_index: Option<u32>,
    losses: u64,
    reason: LossReason,
}

#[derive(Default)]
pub struct LossEvents {
    /// The start of the current second, its new losses, and those of the second before.
    second_began: Time,
    losses: u64,
    losses_before: u64,
    /// Since the last sweep, by receiver, reason and uncertainty.
    unrecovered: BTreeMap<(SocketAddrV4, u8, bool), UnrecoveredBatch>,
}

impl LossEvents {
    #[inline]
    pub fn new_loss(&mut self, ctx: &mut SessionContext<'_>, receiver: SocketAddrV4) {
        let elapsed = ctx.now.after(self.second_began);
        if elapsed >= SECOND {
            self.losses_before = if elapsed < SECOND * 2 { self.losses } else { 0 };
            (self.second_began, self.losses) = (ctx.now, 0);
        }
        self.losses += 1;
        let losses = self.losses;
        if losses != ctx.shared.config.alerts.loss_burst.max(self.losses_before * BURST_RISE) {
            return;
        }
        // The plant adds the group's peak, which spans shards.
        let endpoint = ctx.name.endpoint;
        let message = || format!("A burst of at least {losses} losses from {endpoint}");
        ctx.record(ctx.now, EventKind::LossBurst, receiver, message);
    }

    pub fn unrecovered(
        &mut self,
        at: Time,
        (sqn, receiver): LossKey,
        (reason, uncertain): (LossReason, bool),
        topic_index: Option<u32>,
    ) {
        let first = UnrecoveredBatch { at, first_sqn: sqn, topic_index, losses: 0, reason };
        self.unrecovered.entry((receiver, reason as u8, uncertain)).or_insert(first).losses += 1;
    }

    pub fn take_back_exit(&mut self) {
        self.unrecovered.retain(|_, it| it.reason != LossReason::SourceExit);
    }

    pub fn publish(&mut self, ctx: &mut SessionContext<'_>) {
        while let Some(((receiver, _, uncertain), it)) = self.unrecovered.pop_first() {
            let source = ctx.name;
            let profile = ctx.profile;
            let message = || {
                let note = profile.other_recovery_note().map(|note| format!(". {note}"));
                let other_recovery = note.unwrap_or_default();
                let verb = if uncertain { "may have lost" } else { "lost" };
                let (losses, first, why) =
                    (counted(it.losses, "datagram"), it.first_sqn as u32, it.reason.describe());
                format!(
                    "{receiver} {verb} {losses} of {} permanently, from sequence number {first}: {why}{other_recovery}",
                    source.endpoint
                )
            };
            let topics = ctx.topics;
            if let Some(event) = ctx.record(it.at, EventKind::UnrecoveredLoss, receiver, message) {
                event.topic = it.topic_index.map(|index| topics.id(index));
            }
        }
    }
}
