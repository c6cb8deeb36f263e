//! Live capture through the XDP program.

mod attach;
mod clock;
mod interface;
mod merge;
mod netlink;
mod privileges;
mod program;
mod ring;
mod sessions;

use std::time::Duration;

use anyhow::{Context, Result};
use sensor_ebpf::SessionKey;

use super::{Decoder, DropStage, Note, Sink};
use crate::config::Config;
use crate::time::Time;
use clock::Clock;
use interface::Interface;
use merge::Merge;
use program::{Program, Totals};
use sessions::Sessions;

/// Each wake-up costs CPU time, and each sleep needs room in the rings.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// The XDP program on an interface, until this is dropped or the process ends.
pub struct Live {
    interface: Interface,
    program: Program,
    sessions: Sessions,
    merge: Merge,
    decoder: Decoder,
    clock: Clock,
    merge_delay: Duration,
    /// The kernel's counts, as far as the sink has been told of them.
    reported: Totals,
    polled_at: Time,
    sleep: Duration,
}

impl Live {
    pub fn open(interface: &str, config: &Config) -> Result<Live> {
        let mut interface = Interface::find(interface)?;
        privileges::check()?;
        let clock = Clock::start();
        let (program, rings, sessions) = program::load(config)?;
        interface.attach(program.fd()?, &config.capture)?;
        Ok(Live {
            interface,
            program,
            sessions,
            merge: Merge::new(rings, clock.origin()),
            decoder: Decoder::new(&config.capture),
            polled_at: clock.now(),
            clock,
            merge_delay: config.capture.merge_delay,
            reported: Totals::default(),
            sleep: Duration::ZERO,
        })
    }

    /// Hands a bounded batch to `sink` and advances its clock. Unless the last call left a
    /// backlog, it first sleeps for up to 10 ms.
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<()> {
        std::thread::sleep(self.sleep);
        let sink = &mut self.decoder.after_kernel(sink);
        // In this order, every drop before the horizon is in the totals, and all those in the
        // totals are before `now`.
        let horizon = self.clock.now() - self.merge_delay;
        let totals = self.program.totals().context("cannot read the XDP program's counters")?;
        let status = self.interface.changes(horizon)?;
        let now = self.clock.now();

        let dropped = totals.dropped - self.reported.dropped;
        let unrecorded = totals.other - self.reported.other + dropped;
        self.reported = totals;
        self.merge.dropped(DropStage::Ring, dropped, now);
        self.merge.dropped(DropStage::Nic, status.dropped, now);
        let batch = self.merge.drain(horizon, sink);

        let at = batch.reached;
        if unrecorded > 0 {
            sink.other_frames(at, unrecorded);
        }
        if let Some(up) = status.link {
            sink.note(at, Note::Link { interface: self.interface.name().to_owned(), up });
        }
        if let Some(offset) = self.clock.step() {
            sink.note(at, Note::WallClock(offset));
        }
        self.sessions.report_missed(dropped > 0, at, sink)?;
        sink.advance(at);
        self.program.forward_logs();

        self.sleep = batch.affordable_sleep(now.since(self.polled_at)).min(LONGEST_SLEEP);
        self.polled_at = now;
        Ok(())
    }

    /// From now on the kernel counts the session's packets when a ring is full, and hands up
    /// its malformed ones.
    pub fn track(&mut self, key: SessionKey) {
        self.sessions.track(key);
    }

    pub fn forget(&mut self, key: SessionKey) {
        self.sessions.forget(key);
    }
}
