//! What the recovery code is told about the rest of its session.

use std::net::SocketAddrV4;
use std::sync::Arc;

use crate::engine::Shared;
use crate::engine::liveness::Liveness;
use crate::engine::mirror_gaps::MirrorGaps;
use crate::engine::sequence::Sequence;
use crate::engine::topics::Topics;
use crate::profile::Profile;
use crate::report::{Event, EventKind, Names, SourceName};
use crate::time::{Time, WallOffset};

/// A sequence number, and the receiver that lost it.
pub type LossKey = (u64, SocketAddrV4);

/// A packet's time, and its frame number if it has one.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub at: Time,
    pub frame: u64,
}

pub struct SessionContext<'a> {
    pub now: Time,
    /// The frame number of the packet being handled, or 0.
    pub frame: u64,
    /// The session's slot in its table.
    pub slot: u32,
    pub name: &'a SourceName,
    pub names: &'a Arc<Names>,
    pub sequence: &'a Sequence,
    pub topics: &'a Topics,
    pub liveness: &'a Liveness,
    pub gaps: &'a mut MirrorGaps,
    pub profile: &'a Profile,
    pub shared: &'a mut Shared,
}

impl SessionContext<'_> {
    pub fn stamp(&self) -> Stamp {
        Stamp { at: self.now, frame: self.frame }
    }

    /// As [`Shared::record`], for an event about one of the session's receivers.
    pub fn record(
        &mut self,
        at: Time,
        kind: EventKind,
        receiver: SocketAddrV4,
        message: impl FnOnce() -> String,
    ) -> Option<&mut Event> {
        let event = self.shared.record(at, kind, self.name, message)?;
        event.receiver = Some(receiver.to_string());
        Some(event)
    }
}

/// What a receiver's report needs of its session.
#[derive(Clone, Copy)]
pub struct ReportContext<'a> {
    pub sequence: &'a Sequence,
    pub topics: &'a Topics,
    pub clock: WallOffset,
}
