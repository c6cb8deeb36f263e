//! Gives frames and notes their times, when those come from the switch. All arguments are the
//! host's times.

use sensor_core::observation::{Note, Sink};
use sensor_core::report::Timestamps;
use sensor_core::time::Time;
use sensor_ebpf::{Classified, NotUnderstoodCounts, RawStamp, classify_into};

use super::{CapturedFrame, Decoder};
use crate::capture::switch_clock::{self, SwitchClock};

impl Decoder {
    /// The frame's time. None if the switch received it damaged, and it has been counted.
    #[inline(never)]
    pub(super) fn read_stamps(
        &mut self,
        sink: &mut impl Sink,
        frame: CapturedFrame<'_>,
    ) -> Option<Time> {
        let (view, mut found) = ((frame.bytes, frame.wire_len), Classified::default());
        let has_record = classify_into(&view, frame.link, &mut found).is_some();
        if has_record && self.unused_stamps.is_looking() {
            self.unused_stamps.look_at(frame.at, &view, &found);
        }
        let Some(clock) = &self.clock else { return Some(frame.at) };
        let mut raw = RawStamp::default();
        raw.fill(switch_clock::place(clock.kind), &view, &found);
        self.stamped_time(sink, frame.at, &raw, has_record || found.fragment.len > 0)
    }

    /// As [`Self::read_stamps`], once the stamp has been found.
    pub(super) fn stamped_time(
        &mut self,
        sink: &mut impl Sink,
        at: Time,
        raw: &RawStamp,
        may_be_um: bool,
    ) -> Option<Time> {
        let Some(clock) = &mut self.clock else { return Some(at) };
        let time = clock.time(at, raw, may_be_um);
        let now = time.unwrap_or_else(|| clock.unstamped(at));
        clock.new_wall().into_iter().for_each(|wall| sink.note(now, Note::WallClock(wall)));
        if time.is_none() {
            sink.other_frames(now, 1);
        }
        time
    }

    #[inline]
    pub fn unstamped_time(&self, at: Time) -> Time {
        self.clock.as_ref().map_or(at, |clock| clock.unstamped(at))
    }

    /// How far the host's clock must go for the sink's to reach `time`.
    pub fn host_time(&self, time: Time) -> Time {
        self.clock.as_ref().map_or(time, |clock| clock.on_host(time))
    }

    /// Passes a note on.
    pub fn note(&mut self, sink: &mut impl Sink, at: Time, note: Note) {
        let at = self.unstamped_time(at);
        match (note, &mut self.clock) {
            (Note::WallClock(host_wall), Some(clock)) => {
                clock.host_wall = host_wall;
                clock.new_wall().into_iter().for_each(|wall| sink.note(at, Note::WallClock(wall)));
            }
            (note, _) => sink.note(at, note),
        }
    }

    /// Tells the sink of the stamps, and of the headers that could not be read, if there is news.
    pub fn send_totals(&mut self, sink: &mut impl Sink, at: Time) {
        let used = self.clock.as_ref().map(SwitchClock::report).unwrap_or_default();
        let is_missing = used.stamped <= used.unstamped;
        let unused = self.unused_stamps.kind().filter(|&it| is_missing && Some(it) != used.kind);
        let timestamps = Timestamps { unused, ..used };
        if std::mem::replace(&mut self.sent_timestamps, timestamps) != timestamps {
            self.note(sink, at, Note::Timestamps(Box::new(timestamps)));
        }
        if std::mem::take(&mut self.has_new_headers)
            && let Some((header, frames)) =
                NotUnderstoodCounts::commonest([&self.not_understood].into_iter())
        {
            self.note(sink, at, Note::NotUnderstood(header, frames));
        }
    }
}
