//! What the sensor has seen as a whole, and when it could not see.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::room::Room;
use crate::capture::DropStage;
use crate::report::{Capture, Dropped, Warning, WarningCode};
use crate::time::{Time, WallOffset};

const MOST_WARNINGS: usize = 64;
const MOST_BLIND_SPELLS: usize = 1_024;
/// A capture notes a drop or a dead link up to this much later.
const NOTE_DELAY: Duration = Duration::from_millis(100);
/// A dropped original shows as a gap with the session's next packet, within this time.
const DROP_TO_GAP: Duration = Duration::from_secs(1);

pub struct Sight {
    frames: u64,
    pub lbtrm_frames: u64,
    pub duplicates: u64,
    pub malformed: u64,
    pub clock: WallOffset,
    pub quiet_after: Duration,
    watching_since: Option<Time>,
    first_frame: Time,
    last_frame: Time,
    dropped: Dropped,
    last_drop: Option<Time>,
    links: BTreeMap<String, bool>,
    last_link_down: Time,
    /// When it dropped frames or had no link, oldest first.
    blind_spells: VecDeque<RangeInclusive<Time>>,
    /// The latest moment at which no frame had come for `quiet_after`.
    last_quiet: Time,
    lbtrm_frames_when_quiet: u64,
    mirror_lost: u64,
    last_mirror_loss: Time,
    warnings: Vec<Warning>,
    finished: bool,
}

impl Sight {
    pub fn new(quiet_after: Duration) -> Self {
        Self {
            frames: 0,
            lbtrm_frames: 0,
            duplicates: 0,
            malformed: 0,
            clock: WallOffset::default(),
            quiet_after,
            watching_since: None,
            first_frame: Time::NEVER,
            last_frame: Time::default(),
            dropped: Dropped::default(),
            last_drop: None,
            links: BTreeMap::new(),
            last_link_down: Time::default(),
            blind_spells: VecDeque::new(),
            last_quiet: Time::default(),
            lbtrm_frames_when_quiet: 0,
            mirror_lost: 0,
            last_mirror_loss: Time::default(),
            warnings: Vec::new(),
            finished: false,
        }
    }

    pub fn begin(&mut self, now: Time) {
        self.watching_since.get_or_insert(now);
    }

    #[inline]
    pub fn count_frames(&mut self, now: Time, count: u64) {
        if count > 0 {
            if self.frames == 0 {
                self.first_frame = now;
            }
            self.frames += count;
            self.last_frame = now;
        }
    }

    pub fn dropped(&mut self, at: Time, stage: DropStage, frames: u64) {
        self.dropped.add(stage, frames);
        self.last_drop = Some(at);
        self.blind_at(at);
    }

    pub fn link(&mut self, at: Time, interface: String, up: bool) {
        if self.links.insert(interface, up) == Some(false) || !up {
            self.last_link_down = at;
            self.blind_at(at);
        }
    }

    fn blind_at(&mut self, at: Time) {
        let continued = self.blind_spells.pop_back_if(|spell| at <= *spell.end() + NOTE_DELAY * 2);
        let (start, end) = continued.map_or((at - NOTE_DELAY, at), RangeInclusive::into_inner);
        self.blind_spells.push_back(start..=end.max(at));
        // The two oldest become one, which errs on the side of not knowing.
        if self.blind_spells.len() > MOST_BLIND_SPELLS
            && let Some(oldest) = self.blind_spells.pop_front()
        {
            self.blind_spells[0] = *oldest.start()..=*self.blind_spells[0].end();
        }
    }

    /// Whether it dropped frames or had no link at any time in `span`.
    pub fn was_blind(&self, span: RangeInclusive<Time>) -> bool {
        let next = self.blind_spells.partition_point(|spell| spell.end() < span.start());
        self.blind_spells.get(next).is_some_and(|spell| spell.start() <= span.end())
    }

    pub fn warn(&mut self, warning: Warning) {
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(warning);
        }
    }

    fn quiet_since(&self) -> Time {
        self.last_frame.max(self.watching_since.unwrap_or_default())
    }

    pub fn quiet_from(&self) -> Time {
        self.quiet_since() + self.quiet_after
    }

    pub fn sweep(&mut self, now: Time) {
        if now >= self.quiet_from() {
            self.last_quiet = now;
            self.lbtrm_frames_when_quiet = self.lbtrm_frames;
        }
        if self.links.values().any(|up| !up) {
            self.last_link_down = now;
            self.blind_spells
                .back_mut()
                .into_iter()
                .for_each(|spell| *spell = *spell.start()..=now.max(*spell.end()));
        }
    }

    pub fn finish(&mut self) {
        self.finished = true;
        // Frames came again and no session did: it was the sources that had gone, not the mirror.
        if self.last_frame >= self.last_quiet && self.lbtrm_frames == self.lbtrm_frames_when_quiet {
            self.last_quiet = Time::default();
        }
    }

    /// From when a silence since `last_heard` is the source's own. Drops excuse it for
    /// `patience` at most, or a sensor that always drops a little would never see an exit.
    pub fn silence_start(&self, last_heard: Time, patience: Duration) -> Time {
        let excused = self.last_drop.unwrap_or_default().min(last_heard + patience);
        last_heard.max(excused).max(self.last_link_down)
    }

    /// Originals that nobody asked for were found missing at `opened`. Unless the sensor was
    /// dropping frames then, the mirror lost them.
    pub fn unexplained_gap(&mut self, now: Time, opened: Time, originals: u64) {
        if self.last_drop.is_none_or(|at| at + DROP_TO_GAP < opened) {
            self.mirror_lost += originals;
            self.last_mirror_loss = now;
        }
    }

    pub fn last_mirror_loss(&self) -> Time {
        self.last_mirror_loss
    }

    pub fn last_quiet(&self) -> Time {
        self.last_quiet
    }

    /// The latest moment at which a packet may have gone unseen.
    pub fn last_blind(&self) -> Time {
        self.last_drop.unwrap_or_default().max(self.last_link_down).max(self.last_quiet)
    }

    pub fn report(&self, room: &Room, unconfirmed_frames: u64) -> Capture {
        let seen = |time| (self.frames > 0).then(|| self.clock.wall(time));
        Capture {
            frames: self.frames.saturating_sub(self.duplicates),
            lbtrm_frames: self.lbtrm_frames,
            duplicates: self.duplicates,
            malformed: self.malformed,
            unconfirmed_frames,
            mirror_lost: self.mirror_lost,
            watching_since: self.watching_since.unwrap_or_default(),
            first_frame: seen(self.first_frame),
            last_frame: seen(self.last_frame),
            dropped: Dropped { limits: self.dropped.limits + room.turned_away(), ..self.dropped },
            links: self.links.clone(),
            warnings: self
                .warnings
                .iter()
                .cloned()
                .chain(self.own_warnings())
                .chain(room.warnings())
                .collect(),
            quiet_since: self.quiet_since(),
        }
    }

    fn own_warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |code, message| warnings.push(Warning { code, message });
        if self.lbtrm_frames == 0 && (self.frames > 0 || self.finished) {
            let frames = self.frames;
            warn(
                WarningCode::NoLbtrm,
                format!(
                    "no LBT-RM session was found in {frames} frames: check that the mirror carries the UM network's multicast"
                ),
            );
        }
        if self.duplicates > 0 {
            let copies = self.duplicates;
            warn(
                WarningCode::Duplicates,
                format!(
                    "{copies} frames were the mirror's copies of others, and are left out: mirror each packet once, on ingress or on egress"
                ),
            );
        }
        if self.mirror_lost > 0 {
            let lost = self.mirror_lost;
            warn(
                WarningCode::MirrorLoss,
                format!(
                    "the mirror or the capture lost {lost} originals that no receiver lacked, so it may have lost NAKs and retransmissions too: check whether the mirror port is oversubscribed"
                ),
            );
        }
        let Dropped { nic, ring, .. } = self.dropped;
        if nic + ring > 0 {
            warn(
                WarningCode::SensorDropped,
                format!(
                    "the sensor itself lost frames ({nic} in the network card, {ring} in its rings), so losses from that time may be missing or uncertain"
                ),
            );
        }
        warnings
    }
}
