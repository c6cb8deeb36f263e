//! What passes between the plant and its shards.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::capture_counts::CaptureCounts;
use super::group_counts::GroupLog;
use super::map::ControlLog;
use super::past_log::PastPart;
use super::quotas::Refusals;
use crate::config::CoreConfig;
use crate::report::{Event, LossRecord, Retired, Session, SessionId, Warning};
use crate::time::Time;

/// Every shard gets the same order, and gives one [`Reply`].
#[derive(Clone, Default)]
pub struct Order {
    /// It is due when the shard's packets reach this time.
    pub at: Time,
    pub(super) config: Option<Arc<CoreConfig>>,
    pub(super) sweep: Option<Sweep>,
    /// The capture has ended, so every pending loss is judged.
    pub(super) checks_all: bool,
    pub(super) wants_reports: bool,
    pub(super) ends_minute: bool,
    /// When any shard found loss at the mirror, since the last order.
    pub(super) mirror_losses: Vec<Time>,
}

#[derive(Clone, Default)]
pub(super) struct Sweep {
    /// The time since the sweep before, if packets kept coming.
    pub interval: Duration,
    pub is_last: bool,
    /// The time of the last frame on any shard.
    pub quiet_since: Time,
    /// The mirror was not at fault when it was last quiet.
    pub forgets_quiet: bool,
    pub totals: Totals,
    /// How many blocks of originals a shard may hold.
    pub max_blocks: u64,
    pub wants_hosts: bool,
    /// The hosts that have a receiver on any shard. The others' losses are merged.
    pub present_hosts: Option<Arc<HashSet<Ipv4Addr>>>,
}

/// Counts at the end of a sweep: of one shard in a reply, and of all shards in an order.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub sessions: usize,
    /// The sessions that have not ended: without and with recent NAKs.
    pub active: [usize; 2],
}

#[derive(Default)]
pub struct Reply {
    /// The shard's time when it began the order.
    pub(super) at: Time,
    pub(super) counts: CaptureCounts,
    /// These are all new since the last reply.
    pub(super) refusals: Refusals,
    pub(super) warnings: Vec<Warning>,
    pub(super) groups: GroupLog,
    pub(super) control: ControlLog,
    pub(super) events: Vec<Event>,
    pub(super) loss_records: Vec<LossRecord>,
    pub(super) ended: Vec<Arc<Session>>,
    pub(super) past: PastPart,
    pub(super) mirror_losses: Vec<Time>,
    pub(super) swept: Option<Swept>,
    pub(super) reports: Option<Reports>,
}

#[derive(Default)]
pub(super) struct Swept {
    pub totals: Totals,
    pub blocks: u64,
    pub was_quiet: bool,
    pub receivers_have_gone: bool,
    pub hosts: Option<HashSet<Ipv4Addr>>,
}

pub(super) struct Reports {
    /// In no order. The id is repeated, so that sorting reads no report.
    pub sessions: Vec<(SessionId, Arc<Session>)>,
    pub omitted: u64,
    pub retired: Arc<Retired>,
}
