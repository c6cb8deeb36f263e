//! The links thread: all work of live capture that is not reading packets. It follows the
//! interfaces, reads the kernel's counters and its log, and keeps the kernel's map of sessions.

mod kernel;
mod mailbox;
mod thread;

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow};
pub use kernel::{Kernel, Xdp};
use mailbox::Update;
pub use mailbox::{Mailbox, PendingNotes};
use sensor_core::observation::DropStage;
use sensor_core::time::Time;
use sensor_ebpf::SessionKey;
use thread::Flags;
pub use thread::{LinksThread, Request};
use tracing::warn;

use super::clock::Clock;
use super::hold::STALL;
use super::interface::{Interface, STATUS_INTERVAL};
use super::program::Totals;
use crate::capture::capabilities;

pub struct Links {
    interfaces: Vec<Interface>,
    kernel: Kernel,
    clock: Clock,
    /// By shard.
    pub mailboxes: Vec<Mailbox>,
    /// The kernel's counters at the last poll.
    reported: Totals,
    polled_at: Time,
    has_warned_of_bypass: bool,
    has_warned_of_timestamps: bool,
}

impl Links {
    pub fn new(
        interfaces: Vec<Interface>,
        mut kernel: Kernel,
        clock: Clock,
        shards: usize,
    ) -> Result<Links> {
        // Frames bypass the sockets until those are open, which needs no warning.
        let bypassed = totals(&mut kernel)?.bypassed;
        let reported = Totals { bypassed, ..Totals::default() };
        Ok(Links {
            interfaces,
            kernel,
            polled_at: clock.now(),
            clock,
            mailboxes: (0..shards).map(|_| Mailbox::default()).collect(),
            reported,
            has_warned_of_bypass: false,
            has_warned_of_timestamps: false,
        })
    }

    /// On some kernels, `kernel.unprivileged_bpf_disabled` also forbids using maps that are open.
    pub fn needs_cap_bpf(&self) -> bool {
        let Kernel::Xdp(xdp) = &self.kernel else { return false };
        !capabilities::works_without_bpf(|| xdp.program.totals().is_ok()).unwrap_or(false)
    }

    fn track(&mut self, session: SessionKey) {
        self.kernel.xdp().into_iter().for_each(|xdp| xdp.sessions.track(session));
    }

    fn forget(&mut self, session: SessionKey) {
        self.kernel.xdp().into_iter().for_each(|xdp| xdp.sessions.forget(session));
    }

    /// Posts an update to every reader. Returns the time up to which the updates are complete.
    fn poll(&mut self, flags: &Flags) -> Result<Time> {
        // The order matters. Reading `until`, the counters and then the clock again ensures that
        // the counters include every drop before `until`, and none after `dropped_before`.
        let until = self.clock.now();
        let totals = totals(&mut self.kernel)?;
        let before = std::mem::replace(&mut self.reported, totals);
        let (mut changes, mut closed_queues) = (Vec::new(), Vec::new());
        for (nth, interface) in self.interfaces.iter_mut().enumerate() {
            let changed = interface.changes(until, self.kernel.receiver(nth)?);
            if changed.was_lost
                && let Some(Xdp { socket_maps: Some(socket_maps), .. }) = self.kernel.xdp()
            {
                closed_queues.extend(socket_maps.close(nth, &interface.name)?);
            }
            changes.push(changed);
        }
        let dropped_before = self.clock.now();
        let has_stalled = until.since(std::mem::replace(&mut self.polled_at, until)) > STALL;
        let missed = match self.kernel.xdp() {
            Some(xdp) => {
                xdp.sessions.missed(totals.dropped > before.dropped, has_stalled, until)?
            }
            None => Vec::new(),
        };
        let missed_before = self.clock.now();
        let wall_clock = self.clock.step();
        self.log(totals.bypassed > before.bypassed, flags);

        let without_ring = totals.without_ring - before.without_ring;
        let lost = || changes.iter().map(|it| it.lost_by_card);
        let nic_dropped = lost().map(|it| it.overruns + it.wrong_length).sum();
        let shards = self.mailboxes.len() as u32;
        let write = |shard: u32, update: &mut Update| {
            update.until = until;
            update.wall_clock = wall_clock.or(update.wall_clock);
            for (stage, frames) in [(DropStage::Nic, nic_dropped), (DropStage::Ring, without_ring)]
            {
                if frames > 0 {
                    *update.dropped.entry(stage).or_default() +=
                        if shard == 0 { frames } else { 0 };
                    update.dropped_before = dropped_before;
                }
            }
            for (interface, changed) in self.interfaces.iter().zip(&changes) {
                if changed.went_down || changed.came_up {
                    let link = update.links.entry(interface.name.clone()).or_default();
                    link.went_down |= changed.went_down;
                    link.came_up = changed.came_up;
                }
            }
            for (session, traffic) in missed.iter().filter(|it| it.0.shard(shards) == shard) {
                *update.missed.entry(*session).or_default() += traffic;
                update.missed_before = missed_before;
            }
            if shard == 0 {
                update.other_frames += totals.other - before.other + without_ring;
                update.crc_errors += lost().map(|it| it.crc_errors).sum::<u64>();
                update.not_understood = totals.not_understood;
                update.is_truncated = totals.truncated > 0;
                update.closed_queues.extend_from_slice(&closed_queues);
            }
        };
        for (mailbox, shard) in self.mailboxes.iter().zip(0..) {
            mailbox.post(|update| write(shard, update));
        }
        Ok(until)
    }

    fn log(&mut self, has_bypassed: bool, flags: &Flags) {
        let Some(Xdp { program, sessions, .. }) = self.kernel.xdp() else { return };
        program.forward_logs();
        if has_bypassed && !std::mem::replace(&mut self.has_warned_of_bypass, true) {
            warn!(
                "some frames are too long for AF_XDP, or come on a queue that has no socket: they \
                 count as with plain XDP, and are not recorded"
            );
        }
        if flags.lacks_timestamps.load(Ordering::Relaxed)
            && !std::mem::replace(&mut self.has_warned_of_timestamps, true)
        {
            warn!(
                "frames come without XDP metadata, so they are stamped as they are read: times \
                 are good to about 2 ms; --capture xdp has exact ones"
            );
        }
        if flags.lost_request.swap(false, Ordering::Relaxed) {
            sessions.warn_once(Err(anyhow!("too many changes are waiting")));
        }
    }
}

/// With packet sockets every frame reaches reader 0, so the kernel counts none.
fn totals(kernel: &mut Kernel) -> Result<Totals> {
    let totals = kernel.xdp().map_or(Ok(Totals::default()), |xdp| xdp.program.totals());
    totals.context("cannot read the XDP program's counters")
}
