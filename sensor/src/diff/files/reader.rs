//! One file, read on a thread of its own into batches of small events.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result};
use foldhash::HashMap;
use sensor_core::engine::{Engine, Membership, Setup, digest};
use sensor_core::observation::{Note, Observation, Sink, endpoint, peer};
use sensor_core::report::{Report, SourceName};
use sensor_core::time::Time;
use sensor_core::words::counted;
use sensor_ebpf::{Kind, SessionKey};

use crate::capture::file::{Files, ReadProgress};
use crate::diff::{Options, config_for_files};

pub const BATCH_EVENTS: usize = 4096;
const FRAMES_PER_STEP: usize = 1024;
const BATCHES_AHEAD: usize = 4;
const MAX_HELD: usize = 1 << 16;
const MAX_HELD_PER_SESSION: usize = 64;

/// A packet, or one entry of a NAK.
#[derive(Clone, Copy)]
pub struct PacketEvent {
    pub at: Time,
    /// The session's index. Each file numbers its sessions in the order in which it confirms them.
    pub session: u32,
    pub sqn: u32,
    /// 0 unless the whole payload was captured.
    pub digest: u32,
    pub len: u16,
    pub kind: Kind,
    /// The file reports that the capture dropped frames since the session's last original or SM.
    pub follows_drop: bool,
}

pub struct EventBatch {
    /// The sessions that have been confirmed since the last batch.
    pub sessions: Vec<SessionKey>,
    pub events: Vec<PacketEvent>,
    /// The time of the last frame so far.
    pub until: Time,
    pub progress: ReadProgress,
    /// Only the last batch has this.
    pub summary: Option<Box<FileSummary>>,
}

pub struct FileSummary {
    pub began: Time,
    /// Used only to look up each session's topics.
    pub report: Report,
    pub names: HashMap<SessionKey, SourceName>,
    pub warnings: Vec<String>,
}

/// The thread ends at the end of the file, or when the receiver is dropped.
pub fn spawn(path: &Path, options: &Options) -> Result<Receiver<Result<EventBatch>>> {
    let mut files = Files::open(&[path.to_owned()])?.timed_by(options.config.capture.timestamps);
    let mut collector = EventCollector::new(options);
    let (sender, receiver) = sync_channel(BATCHES_AHEAD);
    let read = move || {
        loop {
            let batch = collector.next_batch(&mut files);
            let has_more = batch.as_ref().is_ok_and(|batch| batch.summary.is_none());
            if sender.send(batch).is_err() || !has_more {
                break;
            }
        }
    };
    std::thread::Builder::new().spawn(read).context("cannot start a thread")?;
    Ok(receiver)
}

struct ConfirmedSession {
    index: u32,
    group: Option<SocketAddrV4>,
    /// The value of [`EventCollector::dropped`] at the session's last original or SM.
    dropped: u64,
}

/// Turns the packets of real LBT-RM sessions into events. An engine confirms that a session is
/// real. To save time, the engine gets no more of its packets, unless topics are needed.
struct EventCollector {
    engine: Engine,
    needs_topics: bool,
    known: HashMap<SessionKey, ConfirmedSession>,
    max_sessions: usize,
    is_full: bool,
    /// Events of unconfirmed sessions. When the first map is full, it replaces the second.
    held: [HashMap<SessionKey, VecDeque<PacketEvent>>; 2],
    held_events: usize,
    sessions: Vec<SessionKey>,
    events: Vec<PacketEvent>,
    began: Option<Time>,
    now: Time,
    /// How many frames the capture dropped, as the file itself reports.
    dropped: u64,
    warnings: Vec<String>,
}

impl EventCollector {
    fn new(options: &Options) -> EventCollector {
        let mut config = config_for_files(options.config);
        config.limits.history_datagrams = MAX_HELD;
        config.limits.pending_losses = MAX_HELD;
        EventCollector {
            engine: Engine::with_one_shard(&Setup::for_daemon(&config.core()).with_membership()),
            needs_topics: options.filter.needs_topics(),
            known: HashMap::default(),
            max_sessions: config.limits.sessions,
            is_full: false,
            held: Default::default(),
            held_events: 0,
            sessions: Vec::new(),
            events: Vec::new(),
            began: None,
            now: Time::default(),
            dropped: 0,
            warnings: Vec::new(),
        }
    }

    fn next_batch(&mut self, files: &mut Files) -> Result<EventBatch> {
        if self.began.is_none() {
            self.began = files.next_time()?;
        }
        self.events.reserve(BATCH_EVENTS + FRAMES_PER_STEP);
        let mut has_more = true;
        while has_more && self.events.len() < BATCH_EVENTS {
            has_more = files.feed(self, FRAMES_PER_STEP)?;
        }
        self.engine.plant.take_events();
        self.engine.plant.take_ended();
        Ok(EventBatch {
            sessions: std::mem::take(&mut self.sessions),
            events: std::mem::take(&mut self.events),
            until: self.now,
            progress: files.progress(),
            summary: (!has_more).then(|| Box::new(self.summary())),
        })
    }

    fn summary(&mut self) -> FileSummary {
        let report = self.engine.snapshot();
        if self.is_full
            || report.capture.dropped.limits > 0 && self.known.len() >= self.max_sessions
        {
            self.warnings.push("Some sessions were left out: raise limits.sessions.".to_owned());
        }
        if self.dropped > 0 {
            self.warnings.push(format!(
                "The capture itself dropped {}. Where it does not say when, they show as missing.",
                counted(self.dropped, "frame")
            ));
        }
        let timestamps = report.capture.timestamps;
        self.warnings.extend(timestamps.missing().or_else(|| timestamps.hint()));
        if let Some(header) = report.capture.unread_header().filter(|_| self.known.is_empty()) {
            self.warnings
                .push(format!("It has no session, but {header}. So the network may be sound."));
        }
        let last_seen = self.known.iter().filter_map(|(&key, known)| {
            let endpoint = endpoint(key);
            Some((key, SourceName { endpoint, id: key.id, group: known.group? }))
        });
        let mut names: HashMap<_, _> = last_seen.collect();
        for source in report.sessions.iter().map(|session| session.source) {
            if !source.group.ip().is_unspecified() {
                names.insert(source.into(), source);
            }
        }
        let warnings = std::mem::take(&mut self.warnings);
        FileSummary { began: self.began.unwrap_or_default(), report, names, warnings }
    }

    #[cold]
    fn hold_until_confirmed(&mut self, observation: &Observation<'_>) {
        if self.held_events >= MAX_HELD {
            self.held = [HashMap::default(), std::mem::take(&mut self.held[0])];
            self.held_events = 0;
        }
        let key = observation.record.session;
        for_each_event(observation, 0, |event| {
            let held = self.held[0].entry(key).or_default();
            if held.len() == MAX_HELD_PER_SESSION {
                held.pop_front();
            }
            held.push_back(event);
            self.held_events += 1;
        });
        self.engine.observe(observation);
        for change in self.engine.shard().take_membership() {
            if let Membership::Confirmed(key) = change {
                self.confirm(key);
            }
        }
    }

    fn confirm(&mut self, key: SessionKey) {
        if self.known.len() >= self.max_sessions {
            return self.is_full = true;
        }
        let index = self.known.len() as u32;
        let known = self.known.entry(key).or_insert_with(|| {
            self.sessions.push(key);
            ConfirmedSession { index, group: None, dropped: self.dropped }
        });
        let held = self.held.iter_mut().rev().filter_map(|held| held.remove(&key)).flatten();
        self.events.extend(held.map(|event| PacketEvent { session: known.index, ..event }));
    }
}

#[inline]
fn for_each_event(observation: &Observation<'_>, session: u32, mut take: impl FnMut(PacketEvent)) {
    let Observation { at, record, body, body_len, .. } = *observation;
    let (kind, sqn, len) = (record.kind(), record.sqn, record.payload_len);
    let event = PacketEvent { at, session, sqn, digest: 0, len, kind, follows_drop: false };
    match kind {
        Kind::Original if body.len() == body_len => {
            take(PacketEvent { digest: digest(body), ..event })
        }
        Kind::Original | Kind::Retransmission | Kind::SessionMessage => take(event),
        Kind::Nak => observation.listed().for_each(|sqn| take(PacketEvent { sqn, ..event })),
        _ => {}
    }
}

impl Sink for EventCollector {
    #[inline]
    fn observe(&mut self, observation: &Observation<'_>) {
        self.now = observation.at;
        let record = observation.record;
        let known = self.known.get_mut(&record.session);
        let Some(known) = known.filter(|_| record.kind() != Kind::Resolution) else {
            return self.hold_until_confirmed(observation);
        };
        let mut follows_drop = false;
        if matches!(record.kind(), Kind::Original | Kind::SessionMessage) {
            known.group.get_or_insert_with(|| peer(record));
            follows_drop = std::mem::replace(&mut known.dropped, self.dropped) != self.dropped;
        }
        let take = |event| self.events.push(PacketEvent { follows_drop, ..event });
        for_each_event(observation, known.index, take);
        if self.needs_topics && record.kind() == Kind::Original {
            self.engine.observe(observation);
        }
    }

    fn other_frames(&mut self, at: Time, _: u64) {
        self.now = at;
    }

    fn note(&mut self, at: Time, note: Note) {
        match note {
            Note::Warning(warning) => self.warnings.push(warning.message),
            Note::Dropped { frames, .. } => self.dropped = self.dropped.saturating_add(frames),
            Note::Timestamps(_) | Note::NotUnderstood(..) => self.engine.note(at, note),
            _ => {}
        }
    }

    fn advance(&mut self, _: Time) {}
}
