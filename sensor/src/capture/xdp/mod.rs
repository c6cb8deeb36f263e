//! Live capture through the XDP program.

mod af_xdp;
mod attach;
mod clock;
mod interface;
mod merge;
mod program;
mod ring;
mod session_map;
mod sleep;

use std::time::Duration;

use af_xdp::{RxQueue, SocketMaps};
use anyhow::{Context, Result, ensure};
use clock::Clock;
use interface::Interface;
use merge::Merge;
use program::{Program, Totals};
use ring::RingReader;
use sensor_core::observation::{DropStage, Note, Sink, Warning, WarningCode};
use sensor_core::time::Time;
use sensor_ebpf::SessionKey;
use session_map::SessionMap;
use sleep::SleepLimit;
use tracing::warn;

use super::{Decoder, capabilities};
use crate::config::Config;

/// Lets aya copy a type in and out of maps.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct AyaPod<T>(T);

#[allow(unsafe_code, reason = "maps are copied to and from the kernel")]
// SAFETY: bytemuck's `Pod` promises all that aya's does: no padding, and no invalid bits.
unsafe impl<T: bytemuck::Pod> aya::Pod for AyaPod<T> {}

/// The XDP program on some interfaces, until this is dropped or the process ends. They share the
/// rings, so their frames are merged by time like those of one interface's queues.
pub struct LiveCapture {
    interfaces: Vec<Interface>,
    program: Program,
    /// `None` with plain XDP.
    socket_maps: Option<SocketMaps>,
    sessions: SessionMap,
    merge: Merge,
    decoder: Decoder,
    clock: Clock,
    merge_delay: Duration,
    activity_timeout: Duration,
    /// The kernel's counters, as last reported to the sink.
    reported: Totals,
    has_warned_of_truncation: bool,
    has_warned_of_bypass: bool,
    has_warned_of_timestamps: bool,
    polled_at: Time,
    sleep: Duration,
    sleep_limit: SleepLimit,
}

impl LiveCapture {
    pub fn open(names: &[String], config: &Config) -> Result<LiveCapture> {
        LiveCapture::start(LiveCapture::find(names, config)?, &[], config)
    }

    /// Captures whole UM frames through AF_XDP. The host's network stack does not get them.
    pub fn open_af_xdp(names: &[String], config: &Config) -> Result<LiveCapture> {
        let interfaces = LiveCapture::find(names, config)?;
        let queue_counts = af_xdp::count_queues(&interfaces, &config.capture)?;
        LiveCapture::start(interfaces, &queue_counts, config)
    }

    pub fn has_whole_frames(&self) -> bool {
        self.socket_maps.is_some()
    }

    fn find(names: &[String], config: &Config) -> Result<Vec<Interface>> {
        let mut interfaces: Vec<Interface> = Vec::new();
        for name in names {
            let found = Interface::find(name, &config.capture)?;
            ensure!(
                interfaces.iter().all(|other| other.status.index != found.status.index),
                "{name} is given twice: name each interface once"
            );
            interfaces.push(found);
        }
        capabilities::check()?;
        Ok(interfaces)
    }

    fn start(
        mut interfaces: Vec<Interface>,
        queue_counts: &[u32],
        config: &Config,
    ) -> Result<LiveCapture> {
        let clock = Clock::start();
        let (mut program, rings, sessions) = program::load(config, queue_counts.iter().sum())?;
        let start = clock.now() - config.capture.merge_delay;
        for interface in &mut interfaces {
            interface.start(program.fd()?, &config.capture)?;
        }
        let sleep_limit = SleepLimit::new(rings.first().map_or(0, RingReader::capacity), start);
        let mut merge = Merge::new(rings, clock.origin, start);
        let mut socket_maps = None;
        if !queue_counts.is_empty() {
            let opened =
                SocketMaps::open(&mut program, &interfaces, queue_counts, &config.capture)?;
            (socket_maps, merge.queues) = (Some(opened.0), opened.1);
        }
        // Frames bypass the sockets until those are open, which needs no warning.
        let reported = Totals { bypassed: program.totals()?.bypassed, ..Totals::default() };
        Ok(LiveCapture {
            interfaces,
            program,
            socket_maps,
            sessions,
            merge,
            decoder: Decoder::new(&config.capture),
            polled_at: clock.now(),
            clock,
            merge_delay: config.capture.merge_delay,
            activity_timeout: config.timers.activity_timeout,
            reported,
            has_warned_of_truncation: false,
            has_warned_of_bypass: false,
            has_warned_of_timestamps: false,
            sleep: Duration::ZERO,
            sleep_limit,
        })
    }

    /// Sends a bounded batch to `sink` and advances its clock. Unless the last call left a backlog,
    /// it first sleeps for up to 20 ms.
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.sessions.add_waiting();
        self.wait();
        self.warn_of_truncation(sink);
        self.warn_of_timestamps();
        let sink = &mut self.decoder.after_kernel(sink);
        // The order matters. Reading `horizon`, the counters and then `now` ensures that the
        // counters include every drop before `horizon`, and none after `now`.
        let horizon = self.clock.now() - self.merge_delay;
        let totals = self.program.totals().context("cannot read the XDP program's counters")?;
        let queues = self.merge.queues.iter_mut();
        let queue_dropped = queues.map(RxQueue::newly_dropped).sum::<nix::Result<u64>>();
        let queue_dropped = queue_dropped.context("cannot read an AF_XDP socket's counters")?;
        let (mut nic_dropped, mut came_up) = (0, Vec::new());
        for (nth, interface) in self.interfaces.iter_mut().enumerate() {
            let changes = interface.changes(horizon, self.program.fd()?);
            if changes.was_lost
                && let Some(socket_maps) = &mut self.socket_maps
            {
                socket_maps.close(nth, &interface.name, &mut self.merge.queues)?;
            }
            let link = |up| Note::Link { interface: interface.name.clone(), up };
            // Noted before the drain, because the link went down during the time that it covers.
            if changes.went_down {
                sink.note(self.merge.reached, link(false));
            }
            came_up.extend(changes.came_up.then(|| link(true)));
            nic_dropped += changes.dropped;
        }
        let now = self.clock.now();

        let dropped = totals.dropped - self.reported.dropped;
        let unrecorded = totals.other - self.reported.other + dropped + queue_dropped;
        if totals.bypassed > self.reported.bypassed
            && !std::mem::replace(&mut self.has_warned_of_bypass, true)
        {
            warn!(
                "some frames are too long for AF_XDP, or come on a queue that has no socket: they \
                 count as with plain XDP, and are not recorded"
            );
        }
        self.reported = totals;
        self.merge.add_drops(DropStage::Ring, dropped + queue_dropped, now);
        self.merge.add_drops(DropStage::Nic, nic_dropped, now);
        // After a drop, the engine tolerates a silent source for one activity timeout. If the drops
        // last longer, it first needs the kernel's counts, which show who was still sending.
        let covered_until = self.merge.reached + self.activity_timeout;
        if dropped > 0 && covered_until < horizon {
            while self.merge.drain(covered_until, sink).backlog {}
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

        let limit = self.sleep_limit.after_batch(now, batch.is_empty());
        self.sleep = batch.max_sleep(now.since(self.polled_at)).min(limit);
        self.polled_at = now;
        Ok(())
    }

    /// Sends `sink` every packet that has arrived by now.
    pub fn drain(&mut self, sink: &mut impl Sink) -> Result<()> {
        let now = self.clock.now();
        while self.merge.reached < now {
            self.poll(sink)?;
        }
        Ok(())
    }

    /// Whether the rings fill so fast that the sleep between polls had to be shortened.
    pub fn is_behind(&self) -> bool {
        self.sleep < sleep::USUAL
    }

    fn wait(&self) {
        let queues = &self.merge.queues;
        if queues.is_empty() {
            std::thread::sleep(self.sleep);
        } else if queues.iter().any(RxQueue::is_busy) {
            std::thread::sleep(self.sleep.min(af_xdp::MAX_BUSY_SLEEP));
        } else {
            af_xdp::wait_for_frames(queues, self.sleep);
        }
    }

    fn warn_of_timestamps(&mut self) {
        if !self.has_warned_of_timestamps && self.merge.queues.iter().any(|it| it.lacks_timestamps)
        {
            self.has_warned_of_timestamps = true;
            warn!(
                "frames come without XDP metadata, so they are stamped as they are read: times \
                 are good to about 2 ms; --capture xdp has exact ones"
            );
        }
    }

    fn warn_of_truncation(&mut self, sink: &mut impl Sink) {
        let truncated =
            self.reported.truncated + self.decoder.truncated + self.decoder.truncated_lists;
        if truncated > 0 && !std::mem::replace(&mut self.has_warned_of_truncation, true) {
            let message = "frames arrive with their headers or NAK lists cut off, so packets or \
                           losses are missing: have the mirror send whole frames";
            let warning = Warning { code: WarningCode::ShortSnaplen, message: message.to_owned() };
            sink.note(self.merge.reached, Note::Warning(warning));
        }
    }

    /// Adds a session to the kernel's map, during one of the next polls. The kernel then counts the
    /// session's packets when a ring is full, and passes on its malformed packets.
    pub fn track(&mut self, key: SessionKey) {
        self.sessions.track(key);
    }

    pub fn forget(&mut self, key: SessionKey) {
        self.sessions.forget(key);
    }
}
