//! Passes packets from reader 0 to the reader of their shard: advertisements, reassembled
//! datagrams, and with sockets all frames. They travel in batches, laid out as in a ring.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use sensor_core::observation::{Note, Observation, Sink, observe_each};
use sensor_core::time::Time;
use sensor_ebpf::maps::Slot;
use sensor_ebpf::{Kind, Link};

use super::wake::Waker;

/// A batch is sent when it has this many slots, and at the end of each poll.
const BATCH_SLOTS: usize = 1024;

/// What reader 0 tells all other readers.
struct Progress {
    /// Every packet older than this has been forwarded.
    until: AtomicU64,
    /// The IP fragments that it has read from its rings.
    fragments: AtomicU64,
    /// The frames that its sockets have dropped.
    socket_dropped: AtomicU64,
    /// By shard.
    queues: Vec<QueueCounters>,
    /// A shard may always queue its even share of this, and more while all shards have less.
    budget_slots: usize,
}

#[derive(Default)]
#[repr(align(64))]
struct QueueCounters {
    slots: AtomicUsize,
    /// The packets that did not fit.
    dropped: AtomicU64,
    /// Those of `dropped` that no other shard has counted as frames.
    uncounted: AtomicU64,
}

impl Progress {
    fn queued(&self, shard: usize) -> usize {
        self.queues[shard].slots.load(Ordering::Relaxed)
    }

    fn share(&self) -> usize {
        self.budget_slots / self.queues.len()
    }

    fn has_room(&self, shard: usize) -> bool {
        let all = || (0..self.queues.len()).map(|it| self.queued(it)).sum::<usize>();
        self.queued(shard) < self.share() || all() < self.budget_slots
    }

    fn is_filling(&self, shard: usize) -> bool {
        self.queued(shard) > self.share() / 8
    }
}

/// Returns reader 0's end, and the ends of the readers from 1 on. Nothing is older than `start`.
pub fn queues(wakers: &[Waker], budget: usize, origin: Time, start: Time) -> (Outbox, Vec<Inbox>) {
    let progress = Arc::new(Progress {
        until: start.0.into(),
        fragments: 0.into(),
        socket_dropped: 0.into(),
        queues: wakers.iter().map(|_| QueueCounters::default()).collect(),
        budget_slots: (budget / Slot::SIZE).max(wakers.len() * BATCH_SLOTS),
    });
    let ends = |(shard, waker): (usize, &Waker)| {
        let (sender, receiver) = channel();
        let (progress, batches) = (progress.clone(), VecDeque::new());
        let route = Route { sender, waker: waker.clone(), batch: vec![], packets: 0, copies: 0 };
        (route, Inbox { shard, progress, receiver, batches, read: 0 })
    };
    let (routes, inboxes) = wakers.iter().enumerate().skip(1).map(ends).unzip();
    (Outbox { routes, progress, origin }, inboxes)
}

pub struct Outbox {
    /// To the readers from 1 on.
    routes: Vec<Route>,
    progress: Arc<Progress>,
    /// The time at which the kernel's timestamps were 0.
    origin: Time,
}

struct Route {
    sender: Sender<Vec<Slot>>,
    waker: Waker,
    batch: Vec<Slot>,
    packets: u64,
    /// Those of `packets` that shard 0 has too.
    copies: u64,
}

impl Outbox {
    /// Forwards the packet to the other shards that need it. Returns whether shard 0 needs it.
    #[inline]
    fn route(&mut self, observation: &Observation<'_>) -> bool {
        let mut is_own = false;
        for shard in observation.shards(self.routes.len() as u32 + 1) {
            if shard == 0 {
                is_own = true;
            } else {
                self.push(shard, observation);
            }
        }
        is_own
    }

    #[inline(never)]
    fn push(&mut self, shard: usize, observation: &Observation<'_>) {
        let Observation { at, record, body, .. } = *observation;
        let route = &mut self.routes[shard - 1];
        let first = route.batch.len();
        route.batch.resize(first + Slot::span(body.len()), Slot::default());
        route.batch[first] =
            Slot { at: at.after(self.origin).0, ..observation.slot_without_body() };
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut route.batch[first..]);
        bytes[offset_of!(Slot, body)..][..body.len()].copy_from_slice(body);
        route.packets += 1;
        route.copies += u64::from(record.kind() == Kind::Resolution);
        if route.batch.len() >= BATCH_SLOTS {
            self.send(shard);
        }
    }

    fn send(&mut self, shard: usize) {
        let (route, counters) = (&mut self.routes[shard - 1], &self.progress.queues[shard]);
        if route.batch.is_empty() {
            return;
        }
        if self.progress.has_room(shard) {
            // The copy has no spare capacity, so the count of slots bounds the memory.
            let batch = route.batch.clone();
            counters.slots.fetch_add(batch.len(), Ordering::Relaxed);
            // This fails only if the reader has stopped.
            let _ = route.sender.send(batch);
        } else {
            counters.uncounted.fetch_add(route.packets - route.copies, Ordering::Relaxed);
            counters.dropped.fetch_add(route.packets, Ordering::Relaxed);
        }
        route.batch.clear();
        (route.packets, route.copies) = (0, 0);
    }

    /// Sends what waits, and lets the other readers go on to `until`. The counts are totals.
    pub fn publish(&mut self, until: Time, fragments: u64, socket_dropped: u64) {
        (1..=self.routes.len()).for_each(|shard| self.send(shard));
        self.progress.socket_dropped.store(socket_dropped, Ordering::Relaxed);
        self.progress.until.store(until.0, Ordering::Release);
        self.progress.fragments.store(fragments, Ordering::Release);
        for (route, shard) in self.routes.iter().zip(1..) {
            if self.progress.is_filling(shard) {
                route.waker.wake();
            }
        }
    }

    /// Tells the other readers that nothing more will come.
    pub fn close(&self) {
        self.progress.until.store(Time::NEVER.0, Ordering::Release);
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.close();
    }
}

pub struct Inbox {
    shard: usize,
    progress: Arc<Progress>,
    receiver: Receiver<Vec<Slot>>,
    batches: VecDeque<Vec<Slot>>,
    /// The slots of the first batch that have been read.
    read: usize,
}

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ForwardingDrops {
    /// This shard's packets that did not fit in its queue.
    pub dropped: u64,
    /// Those of `dropped` that no other shard has counted as frames.
    pub uncounted: u64,
    /// Frames of any shard that reader 0's sockets dropped.
    pub socket_dropped: u64,
}

impl Inbox {
    /// Every packet older than this is in the queue, or counted in [`Self::drops`].
    pub fn forwarded_until(&self) -> Time {
        Time(self.progress.until.load(Ordering::Acquire))
    }

    /// The IP fragments that reader 0 has read, and whose complete datagrams it has forwarded.
    pub fn fragments(&self) -> u64 {
        self.progress.fragments.load(Ordering::Acquire)
    }

    pub fn drops(&self) -> ForwardingDrops {
        let counters = &self.progress.queues[self.shard];
        ForwardingDrops {
            dropped: counters.dropped.load(Ordering::Relaxed),
            uncounted: counters.uncounted.load(Ordering::Relaxed),
            socket_dropped: self.progress.socket_dropped.load(Ordering::Relaxed),
        }
    }

    pub fn is_filling(&self) -> bool {
        self.progress.is_filling(self.shard)
    }

    pub fn refresh(&mut self) {
        self.batches.extend(self.receiver.try_iter());
    }

    /// The next packets, up to the end of their batch.
    #[inline]
    pub fn unread(&self) -> &[Slot] {
        self.batches.front().map_or(&[], |batch| &batch[self.read..])
    }

    #[inline]
    pub fn consume(&mut self, slots: usize) {
        self.read += slots;
        if self.batches.front().is_some_and(|batch| batch.len() == self.read) {
            self.batches.pop_front();
            let read = std::mem::take(&mut self.read);
            self.progress.queues[self.shard].slots.fetch_sub(read, Ordering::Relaxed);
        }
    }
}

/// Gives `sink` the packets of its own shard, and forwards the others if there is an outbox.
pub struct Router<'a, S> {
    pub outbox: Option<&'a mut Outbox>,
    pub sink: &'a mut S,
}

impl<S: Sink> Sink for Router<'_, S> {
    #[inline]
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        self.sink.frame(at, link, bytes, wire_len);
    }

    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        if self.outbox.as_mut().is_none_or(|outbox| outbox.route(observation)) {
            self.sink.observe(observation);
        }
    }

    #[inline]
    fn observe_slots(&mut self, slots: &[Slot], first_frame: u64) {
        match self.outbox {
            Some(_) => observe_each(self, slots, first_frame),
            None => self.sink.observe_slots(slots, first_frame),
        }
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        self.sink.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        self.sink.note(at, note);
    }

    fn advance(&mut self, now: Time) {
        self.sink.advance(now);
    }
}

#[cfg(test)]
mod tests {
    use sensor_ebpf::{Record, SessionKey};

    use super::*;

    #[test]
    fn a_full_queue_counts_what_it_drops_and_leaves_room_for_the_others() {
        let wakers = [(); 3].map(|()| Waker::new().unwrap());
        let (mut outbox, mut inboxes) = queues(&wakers, 0, Time(0), Time(0));
        let mut send = |shard, packets| {
            let mut record = Record::default();
            let mut keys = (1..).map(|port| SessionKey::new(1, port, 1));
            record.session = keys.find(|key| key.shard(3) == shard).unwrap();
            let packet =
                Observation { at: Time(1), frame: 0, record: &record, body: &[], body_len: 0 };
            assert!((0..packets).all(|_| !outbox.route(&packet)));
            outbox.publish(Time(2), 0, 0);
        };
        let read = |inbox: &mut Inbox| {
            inbox.refresh();
            let mut packets = 0;
            while let len @ 1.. = inbox.unread().len() {
                inbox.consume(len);
                packets += len;
            }
            (packets, inbox.drops().dropped, inbox.drops().uncounted)
        };
        send(1, 3 * BATCH_SLOTS + 70);
        send(2, 500);
        assert_eq!(read(&mut inboxes[0]), (3 * BATCH_SLOTS, 70, 70));
        assert_eq!(read(&mut inboxes[1]), (500, 0, 0));
        send(1, 9);
        assert_eq!(read(&mut inboxes[0]), (9, 70, 70));

        assert_eq!(inboxes[0].forwarded_until(), Time(2));
        drop(outbox);
        assert_eq!(inboxes[0].forwarded_until(), Time::NEVER);
    }
}
