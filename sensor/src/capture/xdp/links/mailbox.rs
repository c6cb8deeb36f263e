//! Carries the links thread's notes to one reader. Unread notes are added up, so a reader that is
//! stuck costs no more memory than one that keeps up.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use sensor_core::observation::{DropStage, Note, Sink, Traffic};
use sensor_core::time::{Time, WallOffset};
use sensor_ebpf::{NotUnderstood, SessionKey};

use crate::sync::lock;

/// What the links thread has found since the reader last looked.
#[derive(Default)]
pub struct Update {
    /// Whatever happened before this time is in this update, or in an earlier one.
    pub until: Time,
    /// Frames that gave no record, except those that a ring dropped.
    pub other_frames: u64,
    /// The count is 0 at every reader but one.
    pub dropped: BTreeMap<DropStage, u64>,
    /// When the counters of the drops had been read.
    pub dropped_before: Time,
    /// Frames that the card received damaged. It is 0 at every reader but one.
    pub crc_errors: u64,
    /// Whether frames have come with their headers cut off.
    pub is_truncated: bool,
    /// The commonest header that the program cannot read, and its frames so far.
    pub not_understood: Option<(NotUnderstood, u64)>,
    pub links: BTreeMap<String, LinkUpdate>,
    /// The AF_XDP queues whose interface is gone.
    pub closed_queues: Vec<Range<usize>>,
    pub wall_clock: Option<WallOffset>,
    pub missed: HashMap<SessionKey, Traffic>,
    /// When `missed` had been read.
    pub missed_before: Time,
}

#[derive(Clone, Copy, Default)]
pub struct LinkUpdate {
    pub went_down: bool,
    /// Whether the link came up after it last went down.
    pub came_up: bool,
}

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Option<Update>>>);

impl Mailbox {
    pub fn post(&self, change: impl FnOnce(&mut Update)) {
        change(lock(&self.0).get_or_insert_default());
    }

    /// Never waits. An update that is being written is left for the next call.
    pub fn take(&self) -> Option<Update> {
        self.0.try_lock().ok()?.take()
    }
}

/// The notes that a reader has taken from its mailbox, and that wait for its stream to catch up.
#[derive(Default)]
pub struct PendingNotes {
    /// The links that came up, each with the time by which it was up.
    came_up: BTreeMap<String, Time>,
    missed: HashMap<SessionKey, Traffic>,
    /// When `missed` was read from the kernel, and the latest point in the stream for its notes.
    /// `None` if they follow the next batch.
    missed_later: Option<(Time, Time)>,
}

impl PendingNotes {
    /// `reached` is the stream's position. The engine tolerates a silent source up to
    /// `covered_until`.
    pub fn add(
        &mut self,
        update: Update,
        reached: Time,
        covered_until: Time,
        sink: &mut impl Sink,
    ) {
        for (interface, link) in update.links {
            // Noted at once, because the link went down during the time that is still to be read.
            if link.went_down {
                self.came_up.remove(&interface);
                sink.note(reached, Note::Link { interface: interface.clone(), up: false });
            }
            if link.came_up {
                self.came_up.insert(interface, update.until);
            }
        }
        if let Some((header, frames)) = update.not_understood {
            sink.note(reached, Note::NotUnderstood(header, frames));
        }
        if update.crc_errors > 0 {
            sink.note(reached, Note::CrcErrors(update.crc_errors));
        }
        if let Some(offset) = update.wall_clock {
            sink.note(reached, Note::WallClock(offset));
        }
        // After a drop, the engine tolerates a silent source for one activity timeout. If the drops
        // last longer, it first needs the kernel's counts, which show who was still sending.
        if !update.missed.is_empty() && covered_until < update.missed_before {
            let due = self.missed_later.map_or(covered_until, |(_, due)| due);
            self.missed_later = Some((update.missed_before, due));
        }
        for (session, traffic) in update.missed {
            *self.missed.entry(session).or_default() += &traffic;
        }
    }

    /// The stream must not pass this time before the next [`Self::send_due`].
    pub fn limit(&self) -> Time {
        self.missed_later.map_or(Time::NEVER, |(_, due)| due)
    }

    pub fn send_due(&mut self, reached: Time, sink: &mut impl Sink) {
        for (interface, _) in self.came_up.extract_if(.., |_, up| *up <= reached) {
            sink.note(reached, Note::Link { interface, up: true });
        }
        if self.missed_later.is_none_or(|(_, due)| due <= reached) {
            let at = self.missed_later.take().map_or(reached, |(at, _)| at);
            for (session, traffic) in std::mem::take(&mut self.missed) {
                sink.note(at, Note::Missed { session, traffic });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sensor_core::engine::Engine;

    use super::*;
    use crate::config::Config;

    #[test]
    fn crc_errors_reach_the_report_and_are_no_drops() {
        let (mailbox, mut engine) =
            (Mailbox::default(), Engine::keeping_ended(&Config::default().core()));
        mailbox.post(|update| update.crc_errors += 3);
        PendingNotes::default().add(mailbox.take().unwrap(), Time(1), Time(2), &mut engine);
        engine.finish();
        let capture = serde_json::to_value(&engine.snapshot().capture).unwrap();
        assert_eq!([&capture["crc_errors"], &capture["dropped"]["nic"]], [3, 0]);
    }
}
