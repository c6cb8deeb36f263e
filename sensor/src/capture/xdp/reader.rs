//! Reads one shard's packets, on that shard's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use sensor_core::observation::{DropStage, Note, Sink, Warning, WarningCode};
use sensor_core::time::Time;
use sensor_ebpf::SessionKey;

use super::clock::Clock;
use super::forward::{ForwardingDrops, Inbox, Outbox, Router};
use super::hold::{Hold, Upstream};
use super::links::{LinksThread, Mailbox, PendingNotes, Request};
use super::merge::Merge;
use super::pool::Pool;
use super::program::FreeChunks;
use super::sleep::{self, Pace};
use super::wake::{Waker, Wakeups};
use crate::capture::Decoder;
use crate::config::Config;

/// The sleep of a reader that needs another thread to catch up soon.
const HELD_SLEEP: Duration = Duration::from_millis(1);
/// At a stop, a reader waits this long for the links thread and for reader 0.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// A socket holds whole frames, so its queue fills far sooner than a ring of records does.
const MAX_BUSY_SLEEP: Duration = Duration::from_millis(2);
/// A socket's queue should be read when this share of it is in use.
const QUEUE_FILL: f64 = 0.25;

/// What all readers of a capture use.
pub(super) struct Shared {
    /// `None` without an XDP program.
    pub pool: Option<Arc<Pool>>,
    pub wakeups: Wakeups,
    pub links: LinksThread,
    pub clock: Clock,
    pub has_whole_frames: bool,
    pub has_warned_of_truncation: AtomicBool,
}

/// What one reader has for itself.
pub(super) struct Parts {
    pub merge: Merge,
    /// Only reader 0 has one, and only if there are other readers.
    pub outbox: Option<Outbox>,
    pub mailbox: Mailbox,
    pub free_chunks: Option<FreeChunks>,
}

/// The totals that a reader has passed on as notes.
#[derive(Clone, Copy, Default)]
struct Drops {
    own_rings: u64,
    own_sockets: u64,
    /// In the rings of reader 0, which may have held this shard's packets.
    upstream_rings: u64,
    forwarding: ForwardingDrops,
}

/// One shard's stream. Call [`Self::wait`] and [`Self::poll`] in turn. Reader 0 forwards packets to
/// the others, so it must be polled too.
pub struct PacketReader {
    shard: usize,
    merge: Merge,
    outbox: Option<Outbox>,
    decoder: Decoder,
    mailbox: Mailbox,
    notes: PendingNotes,
    free_chunks: Option<FreeChunks>,
    /// The chunks that this reader has ever put back.
    freed: u64,
    drops: Drops,
    hold: Hold,
    pace: Pace,
    /// The longest sleep that the last poll allows.
    max_sleep: Duration,
    polled_at: Time,
    merge_delay: Duration,
    activity_timeout: Duration,
    pub(super) shared: Arc<Shared>,
}

impl PacketReader {
    pub(super) fn new(shard: usize, parts: Parts, shared: Arc<Shared>, config: &Config) -> Self {
        let Parts { merge, outbox, mailbox, free_chunks } = parts;
        let (now, mut decoder) = (shared.clock.now(), Decoder::new(&config.capture));
        if outbox.is_some() {
            decoder.filter_only_first_shard(shared.wakeups.wakers.len() as u32);
        }
        PacketReader {
            shard,
            hold: Hold::new(merge.reached),
            merge,
            outbox,
            decoder,
            mailbox,
            notes: PendingNotes::default(),
            free_chunks,
            freed: 0,
            drops: Drops::default(),
            pace: Pace::new(shared.pool.as_ref().map_or(1, |it| it.size.limits.wake_at), now),
            max_sleep: Duration::ZERO,
            polled_at: now,
            merge_delay: config.capture.merge_delay,
            activity_timeout: config.timers.activity_timeout,
            shared,
        }
    }

    pub fn waker(&self) -> Waker {
        self.shared.wakeups.wakers[self.shard].clone()
    }

    /// The time up to which the sink has had every packet and every note.
    pub fn known_until(&self) -> Time {
        self.merge.reached.min(self.hold.links_until)
    }

    /// Has the links thread add a session to the kernel's map. The kernel then counts the session's
    /// packets when the rings are full, and passes on its malformed packets.
    pub fn track(&mut self, key: SessionKey) {
        self.shared.links.request(Request::Track(key));
    }

    pub fn forget(&mut self, key: SessionKey) {
        self.shared.links.request(Request::Forget(key));
    }

    /// Sleeps until the next poll is due, until the reader is woken, or for `at_most`.
    pub fn wait(&mut self, at_most: Duration) {
        let mut timeout = at_most.min(self.max_sleep);
        if timeout.is_zero() {
            return;
        }
        let Shared { pool, wakeups, clock, .. } = &*self.shared;
        let filled = self.freed + pool.as_ref().map_or(0, |it| it.full_chunks(self.shard));
        timeout = timeout.min(self.pace.next_sleep(clock.now(), filled));
        let is_busy = self.merge.queues.iter().any(|queue| queue.is_busy());
        if is_busy {
            timeout = timeout.min(MAX_BUSY_SLEEP);
        }
        let sockets = self.merge.queues.iter().filter(|_| !is_busy).filter_map(|it| it.open_fd());
        wakeups.sleep(self.shard, sockets, timeout);
    }

    /// Sends a bounded batch to `sink`, and advances its clock. It never sleeps.
    /// The stream stops at `until`.
    pub fn poll(&mut self, until: Time, sink: &mut impl Sink) -> Result<()> {
        self.poll_holding(true, until, sink)
    }

    /// Sends `sink` every packet that has arrived by now. Drain all readers at the same time, or
    /// reader 0 first. Do not poll a reader after this.
    pub fn drain(&mut self, sink: &mut impl Sink) -> Result<()> {
        let stop = self.shared.clock.now();
        let may_hold = |reader: &Self| reader.shared.clock.now() < stop + DRAIN_TIMEOUT;
        while self.merge.reached < stop || (self.known_until() < stop && may_hold(self)) {
            self.wait(HELD_SLEEP);
            self.poll_holding(may_hold(self), Time::NEVER, sink)?;
        }
        self.outbox.iter().for_each(Outbox::close);
        Ok(())
    }

    fn poll_holding(&mut self, may_hold: bool, until: Time, sink: &mut impl Sink) -> Result<()> {
        self.shared.links.check()?;
        let mut unrecorded = self.read_mailbox(sink);
        // The order matters. Reading the horizon, the counters and then the clock again ensures
        // that the counters include every drop before the horizon, and none after `now`.
        let present = self.shared.clock.now() - self.merge_delay;
        let (limit, is_urgent) = self.hold.limit(present, self.is_filling(), self.upstream());
        let limit = if may_hold { limit } else { present };
        let horizon = limit.min(self.notes.limit()).min(self.decoder.host_time(until));
        let drops = self.read_drops()?;
        let now = self.shared.clock.now();
        unrecorded += self.note_drops(drops, now);

        let mut router = Router { outbox: self.outbox.as_mut(), sink };
        let batch = self.merge.drain(horizon, present, &mut self.decoder.after_kernel(&mut router));
        let at = batch.reached;
        self.free_chunks()?;
        self.notes.send_due(at, &mut self.decoder.after_kernel(sink));
        if self.decoder.truncated + self.decoder.truncated_lists > 0 {
            self.warn_of_truncation(sink);
        }
        let mut router = Router { outbox: self.outbox.as_mut(), sink };
        if unrecorded > 0 {
            self.decoder.after_kernel(&mut router).other_frames(at, unrecorded);
        }
        self.decoder.after_kernel(&mut router).advance(at);
        if let Some(outbox) = &mut self.outbox {
            outbox.publish(at, self.decoder.raw_fragments, drops.own_sockets);
        }
        if self.merge.queues.iter().any(|queue| queue.lacks_timestamps()) {
            self.shared.links.flags.lacks_timestamps.store(true, Ordering::Relaxed);
        }

        if batch.had_packets {
            self.pace.saw_packets(now);
        }
        let elapsed = now.since(std::mem::replace(&mut self.polled_at, now));
        self.max_sleep = if batch.backlog || (horizon < limit && !batch.is_waiting) {
            Duration::ZERO
        } else if is_urgent {
            // Reader 0 may be the one that holds this reader, and it may be asleep.
            self.merge.inbox.iter().for_each(|_| self.shared.wakeups.wakers[0].wake());
            HELD_SLEEP
        } else {
            sleep::time_to_fill(QUEUE_FILL, batch.queue_fill, elapsed)
        };
        Ok(())
    }

    /// Returns the frames that gave no record.
    fn read_mailbox(&mut self, sink: &mut impl Sink) -> u64 {
        let Some(update) = self.mailbox.take() else { return 0 };
        self.hold.links_until = update.until;
        for (&stage, &frames) in &update.dropped {
            self.merge.add_drops(stage, frames, update.dropped_before);
        }
        for range in &update.closed_queues {
            self.merge.queues[range.clone()].iter_mut().for_each(|queue| queue.close());
        }
        if update.is_truncated {
            self.warn_of_truncation(sink);
        }
        let (other_frames, reached) = (update.other_frames, self.merge.reached);
        let sink = &mut self.decoder.after_kernel(sink);
        self.notes.add(update, reached, reached + self.activity_timeout, sink);
        other_frames
    }

    /// Whether so many packets wait that a delay could soon cause drops.
    fn is_filling(&self) -> bool {
        self.shared.pool.as_ref().is_some_and(|pool| pool.is_filling(self.shard))
            || self.merge.inbox.as_ref().is_some_and(Inbox::is_filling)
            || self.merge.queues.iter().any(|queue| queue.fill() >= QUEUE_FILL)
    }

    fn upstream(&self) -> Option<Upstream> {
        let inbox = self.merge.inbox.as_ref()?;
        let has_fragments =
            self.shared.pool.as_ref().is_some_and(|it| it.fragments() > inbox.fragments());
        let has_session_packets = self.shared.has_whole_frames || has_fragments;
        Some(Upstream { until: inbox.forwarded_until(), has_session_packets })
    }

    fn read_drops(&mut self) -> Result<Drops> {
        let sockets = self.merge.queues.iter_mut().map(|queue| queue.newly_dropped());
        let sockets = sockets.sum::<nix::Result<u64>>();
        let (pool, inbox) = (&self.shared.pool, self.merge.inbox.as_ref());
        let in_rings = |shard| pool.as_ref().map_or(0, |pool| pool.dropped(shard));
        Ok(Drops {
            own_rings: in_rings(self.shard),
            own_sockets: self.drops.own_sockets
                + sockets.context("cannot read a socket's counters")?,
            upstream_rings: inbox.map_or(0, |_| in_rings(0)),
            forwarding: inbox.map(Inbox::drops).unwrap_or_default(),
        })
    }

    /// Returns how many of the new drops this reader counts as frames.
    fn note_drops(&mut self, drops: Drops, now: Time) -> u64 {
        let before = std::mem::replace(&mut self.drops, drops);
        let new = |total: fn(&Drops) -> u64| total(&drops) - total(&before);
        let in_kernel = new(|it| it.own_rings + it.own_sockets);
        let own = in_kernel + new(|it| it.forwarding.dropped);
        if own + new(|it| it.upstream_rings + it.forwarding.socket_dropped) > 0 {
            self.merge.add_drops(DropStage::Ring, own, now);
        }
        in_kernel + new(|it| it.forwarding.uncounted)
    }

    fn free_chunks(&mut self) -> Result<()> {
        let (Some(pool), Some(free_chunks)) = (&self.shared.pool, &mut self.free_chunks) else {
            return Ok(());
        };
        let before = self.freed;
        for chunk in self.merge.finished_chunks() {
            free_chunks.push(chunk, 0).context("cannot give memory back to the rings")?;
            self.freed += 1;
        }
        if self.freed > before {
            pool.count_freed(self.shard, self.freed - before);
        }
        Ok(())
    }

    fn warn_of_truncation(&mut self, sink: &mut impl Sink) {
        if !self.shared.has_warned_of_truncation.swap(true, Ordering::Relaxed) {
            let message = "frames arrive with their headers or NAK lists cut off, so packets or \
                           losses are missing: have the mirror send whole frames";
            let warning = Warning { code: WarningCode::ShortSnaplen, message: message.to_owned() };
            self.decoder.note(sink, self.merge.reached, Note::Warning(warning));
        }
    }
}
