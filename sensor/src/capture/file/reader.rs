//! The frames of one capture, as far as it can be read.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use sensor_core::observation::{Warning, WarningCode};
use sensor_core::time::Time;

use super::format::Format;
use super::input::Input;
use super::link::LinkType;
use super::outlet::Packet;
use super::record::{Frame, Record};
use super::sorter::{self, Sorter};
use super::stray::{self, WITNESSES};

/// How far one interface's times may run back, as a card's queues are merged.
const DISORDER: Duration = Duration::from_millis(100);
/// On a pipe, only a frame that jumps further than this waits for later ones to vouch for it.
const JUMP_WORTH_A_WAIT: Duration = Duration::from_secs(15);
const MAX_BYTES_AHEAD: usize = 4 << 20;

pub struct Reader {
    pub input: Input,
    format: Format,
    /// The frame at the start of the input, once its time is settled.
    head: Option<Frame>,
    /// Only where there are several interfaces.
    sorter: Option<Sorter>,
    /// The number of the last frame taken from the input.
    frames: u64,
    /// The latest timestamp since the clock last stepped back.
    reached: Option<Time>,
    /// Drops that the file has told of, and no frame has carried yet.
    pub dropped: u64,
    /// Why nothing more can be read: the end, or an error.
    exhausted: Option<io::Result<()>>,
    ended: bool,
    has_strays: bool,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy)]
pub enum Next {
    Frame(Time),
    /// Only another read can tell, and that may wait.
    Unread,
    End,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader> {
        let mut input = Input::open(path, Format::HEADER_BYTES)?;
        let (format, header_len) =
            Format::detect(input.buffered()).map_err(|why| anyhow!("{} {why}", input.name))?;
        input.consume(header_len);
        let mut reader = Reader {
            input,
            format,
            head: None,
            sorter: None,
            frames: 0,
            reached: None,
            dropped: 0,
            exhausted: None,
            ended: false,
            has_strays: false,
            warnings: Vec::new(),
        };
        // What cannot be used is refused now, as far as that shows without waiting for a frame.
        if let Format::Pcap(pcap) = &reader.format
            && let LinkType::Unknown(link) = pcap.link
        {
            return Err(reader.unusable(&format!(
                "has link type {link}, and only Ethernet, Linux cooked and raw IP can be read"
            )));
        }
        reader.peek()?;
        Ok(reader)
    }

    /// How far times may run back without the clock having stepped.
    #[inline]
    pub fn disorder(&self) -> Duration {
        if self.sorter.is_some() { sorter::WINDOW } else { DISORDER }
    }

    /// The next frame's time, if it has been read already. It stays the next until it is delivered.
    #[inline]
    pub fn peek(&mut self) -> Result<Next> {
        if self.sorter.is_none() {
            let next = self.parse()?;
            // The blocks before the frame may have described a second interface.
            if self.sorter.is_none() {
                return Ok(next);
            }
        }
        self.peek_sorted()
    }

    /// Hands on the frame that `peek` has just found.
    #[inline]
    pub fn deliver(&mut self, take: impl FnOnce(Packet<'_>)) {
        let (file, disorder) = (&self.input.name, self.disorder());
        let held = self.sorter.as_mut().and_then(Sorter::take);
        let (frame, number, bytes, record_len) = match &held {
            Some((frame, number, bytes)) => (*frame, *number, &bytes[..], 0),
            None => {
                let Some(frame) = self.head.take() else { return };
                self.frames += 1;
                (frame, self.frames, frame.bytes(self.input.buffered()), frame.record_len)
            }
        };
        take(Packet { file, number, frame, bytes, disorder });
        self.input.consume(record_len);
    }

    /// Hands on up to `most` frames from before that time, for as long as they are buffered and
    /// need no second look, which is nearly always. Gives how many.
    #[inline]
    pub fn deliver_run(
        &mut self,
        before: Time,
        most: usize,
        take: impl FnMut(Packet<'_>),
    ) -> usize {
        let is_plain =
            self.sorter.is_none() && self.head.is_none() && self.dropped == 0 && !self.ended;
        let Some(reached) = self.reached.filter(|_| is_plain) else { return 0 };
        let (file, rest) = (&self.input.name, self.input.buffered());
        let run = Run { file, rest, reached, frames: self.frames };
        let last = self.frames.saturating_add(most as u64);
        // A loop for each format keeps a frame's fields in registers.
        let Run { rest: left, reached, frames, .. } = match &self.format {
            Format::Pcap(pcap) => run.until(before, last, |bytes| pcap.record(bytes), take),
            Format::Pcapng(pcapng) => run.until(before, last, |bytes| pcapng.record(bytes), take),
        };
        self.input.consume(rest.len() - left.len());
        self.reached = Some(reached);
        (frames - std::mem::replace(&mut self.frames, frames)) as usize
    }

    /// Reads until the next frame is there, and gives its time. None at the end.
    pub fn wait_for_frame(&mut self) -> Result<Option<Time>> {
        loop {
            match self.peek()? {
                Next::Frame(at) => return Ok(Some(at)),
                Next::End => return Ok(None),
                Next::Unread => match self.input.read_more() {
                    Ok(true) => {}
                    last => self.exhausted = Some(last.map(drop)),
                },
            }
        }
    }

    #[inline(never)]
    fn peek_sorted(&mut self) -> Result<Next> {
        while !self.sorter.as_ref().is_some_and(Sorter::is_ready) {
            let next = self.parse()?;
            match (self.head.take(), &mut self.sorter) {
                (Some(frame), Some(sorter)) => {
                    self.frames += 1;
                    sorter.hold(frame, self.frames, frame.bytes(self.input.buffered()));
                    self.input.consume(frame.record_len);
                }
                _ if self.ended => break,
                _ => return Ok(next),
            }
        }
        Ok(self.sorter.as_ref().and_then(Sorter::earliest).map_or(Next::End, Next::Frame))
    }

    /// Finds the next frame in the file's own order, and makes it the head.
    #[inline]
    fn parse(&mut self) -> Result<Next> {
        if let Some(frame) = &self.head {
            return Ok(Next::Frame(frame.at));
        }
        while !self.ended {
            match self.format.record(self.input.buffered()) {
                Record::Frame(frame) => return Ok(self.settle(frame)),
                Record::Incomplete if self.exhausted.is_none() => return Ok(Next::Unread),
                other => self.pass(other)?,
            }
        }
        Ok(Next::End)
    }

    #[inline]
    fn settle(&mut self, mut frame: Frame) -> Next {
        let disorder = self.disorder();
        match self.reached {
            Some(reached) if is_near(frame.at, reached, disorder) => {
                self.reached = Some(reached.max(frame.at));
            }
            _ => match self.judge_jump(frame.at) {
                Some(at) => frame.at = at,
                None => return Next::Unread,
            },
        }
        if frame.dropped | self.dropped > 0
            && let Format::Pcapng(pcapng) = &mut self.format
        {
            let since_last = pcapng.count_drops(frame.interface, frame.dropped);
            frame.dropped = since_last.saturating_add(std::mem::take(&mut self.dropped));
        }
        self.head = Some(frame);
        Next::Frame(frame.at)
    }

    /// The time for a frame that is stamped far from the last. None until more has been read.
    #[cold]
    fn judge_jump(&mut self, stamp: Time) -> Option<Time> {
        let (later, all_there) = self.later_times();
        let far = |reached: Time| stamp < reached || stamp.since(reached) > JUMP_WORTH_A_WAIT;
        if !all_there && (self.input.size.is_some() || self.reached.is_some_and(far)) {
            return None;
        }
        let correction = stray::correction(self.reached, stamp, &later, self.disorder());
        if correction.is_some() && !std::mem::replace(&mut self.has_strays, true) {
            let (name, number) = (&self.input.name, self.frames + 1);
            let message = format!(
                "frame {number} of {name} is stamped far from the frames around it. Such frames are given their neighbours' time."
            );
            self.warnings.push(Warning { code: WarningCode::TimeWentBack, message });
        }
        self.reached = correction.or(Some(stamp));
        self.reached
    }

    /// The times of the frames after the first in the input, and whether that is all there will be.
    fn later_times(&self) -> (Vec<Time>, bool) {
        let (bytes, mut at) = (self.input.buffered(), 0);
        let mut times = Vec::with_capacity(WITNESSES);
        while times.len() < WITNESSES && at < MAX_BYTES_AHEAD {
            at += match self.format.record(&bytes[at..]) {
                Record::Frame(frame) => {
                    times.extend((at > 0).then_some(frame.at));
                    frame.record_len
                }
                Record::Other(len) | Record::Numbered(len) | Record::Statistics(len) => len,
                Record::Incomplete => return (times, self.exhausted.is_some()),
                Record::Description(_) | Record::Damaged(_) | Record::Unusable(_) => break,
            };
        }
        (times, true)
    }

    /// Deals with a record that is no frame.
    #[cold]
    fn pass(&mut self, record: Record) -> Result<()> {
        match record {
            Record::Frame(_) => {}
            Record::Other(len) => self.input.consume(len),
            Record::Numbered(len) => {
                self.input.consume(len);
                self.frames += 1;
            }
            Record::Description(len) | Record::Statistics(len) => {
                if let Format::Pcapng(pcapng) = &mut self.format {
                    let outcome = pcapng.learn(&self.input.buffered()[..len]);
                    if pcapng.has_several_interfaces() {
                        self.sorter.get_or_insert_default();
                    }
                    match outcome {
                        Ok(dropped) => self.dropped = self.dropped.saturating_add(dropped),
                        Err(why) => self.end_early(&format!("is damaged ({why})")),
                    }
                }
                self.input.consume(len);
            }
            Record::Incomplete => match self.exhausted.take() {
                Some(Err(error)) if error.kind() != ErrorKind::UnexpectedEof => {
                    self.end_early(&format!("cannot be read ({error})"));
                }
                Some(Ok(())) if self.input.buffered().is_empty() => self.ended = true,
                _ => self.end_early("is cut off"),
            },
            Record::Damaged(why) => self.end_early(&format!("is damaged ({why})")),
            Record::Unusable(why) => return Err(self.unusable(why)),
        }
        Ok(())
    }

    fn end_early(&mut self, what: &str) {
        let name = &self.input.name;
        let message = match self.frames {
            0 => format!("{name} {what} before its first frame."),
            last => format!("{name} {what} after frame {last}. What came later is not counted."),
        };
        self.warnings.push(Warning { code: WarningCode::TruncatedFile, message });
        self.ended = true;
    }

    fn unusable(&self, why: &str) -> Error {
        let name = &self.input.name;
        anyhow!("{name} {why}: capture on an Ethernet interface, with `tcpdump -i eth0 -w FILE`")
    }
}

/// A reader's place among its buffered frames.
struct Run<'a> {
    file: &'a str,
    rest: &'a [u8],
    reached: Time,
    frames: u64,
}

impl Run<'_> {
    #[inline(always)]
    fn until(
        mut self,
        before: Time,
        last_frame: u64,
        parse: impl Fn(&[u8]) -> Record,
        mut take: impl FnMut(Packet<'_>),
    ) -> Self {
        while self.frames < last_frame
            && let Record::Frame(frame) = parse(self.rest)
            && frame.at < before
            && frame.dropped == 0
            && is_near(frame.at, self.reached, DISORDER)
        {
            self.reached = self.reached.max(frame.at);
            self.frames += 1;
            let (file, number, bytes) = (self.file, self.frames, frame.bytes(self.rest));
            take(Packet { file, number, frame, bytes, disorder: DISORDER });
            self.rest = &self.rest[frame.record_len..];
        }
        self
    }
}

#[inline]
fn is_near(a: Time, b: Time, disorder: Duration) -> bool {
    a.min(b) + disorder >= a.max(b)
}
