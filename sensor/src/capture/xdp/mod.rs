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

use anyhow::{Context, Result, ensure};
use sensor_ebpf::SessionKey;

use super::{Decoder, DropStage, Note, Sink};
use crate::config::Config;
use crate::report::{Warning, WarningCode};
use crate::time::Time;
use clock::Clock;
use interface::Interface;
use merge::Merge;
use program::{Program, Totals};
use sessions::Sessions;

/// Each wake-up costs CPU time, and each sleep needs room in the rings.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// One name, or several.
pub trait Names {
    fn names(&self) -> Vec<&str>;
}

impl Names for str {
    fn names(&self) -> Vec<&str> {
        vec![self]
    }
}

impl Names for String {
    fn names(&self) -> Vec<&str> {
        vec![self]
    }
}

impl Names for [String] {
    fn names(&self) -> Vec<&str> {
        self.iter().map(String::as_str).collect()
    }
}

impl Names for Vec<String> {
    fn names(&self) -> Vec<&str> {
        self[..].names()
    }
}

/// The XDP program on some interfaces, until this is dropped or the process ends. They share the
/// rings, so their frames are merged by time like those of one interface's queues.
pub struct Live {
    interfaces: Vec<Interface>,
    program: Program,
    sessions: Sessions,
    merge: Merge,
    decoder: Decoder,
    clock: Clock,
    merge_delay: Duration,
    activity_timeout: Duration,
    /// The kernel's counts, as far as the sink has been told of them.
    reported: Totals,
    has_warned_of_cuts: bool,
    polled_at: Time,
    sleep: Duration,
}

impl Live {
    /// What it needs once it is open. Its descriptors carry the right to use the maps, to attach
    /// again and to hold promiscuous mode.
    pub const CAPABILITIES_KEPT: &[caps::Capability] = &[];

    pub fn open(names: &(impl Names + ?Sized), config: &Config) -> Result<Live> {
        let mut interfaces: Vec<Interface> = Vec::new();
        for name in names.names() {
            let found = Interface::find(name, &config.capture)?;
            ensure!(
                interfaces.iter().all(|other| other.index() != found.index()),
                "{name} is given twice: name each interface once"
            );
            interfaces.push(found);
        }
        privileges::check()?;
        let clock = Clock::start();
        let (program, rings, sessions) = program::load(config)?;
        let start = clock.now() - config.capture.merge_delay;
        for interface in &mut interfaces {
            interface.start(program.fd()?, &config.capture)?;
        }
        let mut merge = Merge::new(rings, clock.origin());
        merge.start_at(start);
        Ok(Live {
            interfaces,
            program,
            sessions,
            merge,
            decoder: Decoder::new(&config.capture),
            polled_at: clock.now(),
            clock,
            merge_delay: config.capture.merge_delay,
            activity_timeout: config.timers.activity_timeout,
            reported: Totals::default(),
            has_warned_of_cuts: false,
            sleep: Duration::ZERO,
        })
    }

    /// Hands a bounded batch to `sink` and advances its clock. Unless the last call left a
    /// backlog, it first sleeps for up to 10 ms.
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<()> {
        std::thread::sleep(self.sleep);
        self.warn_of_cuts(sink);
        let sink = &mut self.decoder.after_kernel(sink);
        // In this order, every drop before the horizon is in the totals, and all those in the
        // totals are before `now`.
        let horizon = self.clock.now() - self.merge_delay;
        let totals = self.program.totals().context("cannot read the XDP program's counters")?;
        let (mut nic_dropped, mut came_up) = (0, Vec::new());
        for interface in &mut self.interfaces {
            let changes = interface.changes(horizon, self.program.fd()?)?;
            let link = |up| Note::Link { interface: interface.name().to_owned(), up };
            // The stream is about to cross the time in which that happened.
            if changes.went_down {
                sink.note(self.merge.reached(), link(false));
            }
            came_up.extend(changes.came_up.then(|| link(true)));
            nic_dropped += changes.dropped;
        }
        let now = self.clock.now();

        let dropped = totals.dropped - self.reported.dropped;
        let unrecorded = totals.other - self.reported.other + dropped;
        self.reported = totals;
        self.merge.dropped(DropStage::Ring, dropped, now);
        self.merge.dropped(DropStage::Nic, nic_dropped, now);
        // A hole excuses a source's silence for one activity timeout. Before the stream goes
        // further into a longer one, the sink must know which sources were heard in it.
        let excused_until = self.merge.reached() + self.activity_timeout;
        if dropped > 0 && excused_until < horizon {
            while self.merge.drain(excused_until, sink).backlog {}
            self.sessions.report_all_missed(horizon, sink)?;
        }
        let batch = self.merge.drain(horizon, sink);

        let at = batch.reached;
        came_up.into_iter().for_each(|note| sink.note(at, note));
        if let Some(offset) = self.clock.step() {
            sink.note(at, Note::WallClock(offset));
        }
        self.sessions.report_missed(dropped > 0, at, sink)?;
        if unrecorded > 0 {
            sink.other_frames(at, unrecorded);
        }
        sink.advance(at);
        self.program.forward_logs();

        self.sleep = batch.affordable_sleep(now.since(self.polled_at)).min(LONGEST_SLEEP);
        self.polled_at = now;
        Ok(())
    }

    fn warn_of_cuts(&mut self, sink: &mut impl Sink) {
        let cuts = self.reported.cut_short + self.decoder.cut_short() + self.decoder.cut_lists();
        if cuts > 0 && !std::mem::replace(&mut self.has_warned_of_cuts, true) {
            let message = "frames arrive with their headers or NAK lists cut off, so packets or \
                           losses are missing: have the mirror send whole frames";
            let warning = Warning { code: WarningCode::ShortSnaplen, message: message.to_owned() };
            sink.note(self.merge.reached(), Note::Warning(warning));
        }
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
