//! Reads the frames of one capture file, up to its end or to the first damage.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use sensor_core::observation::{Sink, Warning, WarningCode};
use sensor_core::time::Time;

use super::bad_timestamps::{self, FRAMES_COMPARED};
use super::buffered::{BufferedFrames, REORDER_TOLERANCE, is_near};
use super::erf;
use super::format::Format;
use super::input::InputBuffer;
use super::interface_sorter::{self, InterfaceSorter};
use super::link_type::LinkType;
use super::output::{FileFrame, MergedOutput};
use super::record::{FileRecord, FrameHeader};

/// On a pipe, only a forward jump larger than this waits for later frames to confirm it.
const LARGE_JUMP: Duration = Duration::from_secs(15);
const MAX_BYTES_AHEAD: usize = 4 << 20;

pub struct FileReader {
    pub input: InputBuffer,
    format: Format,
    /// The frame at the start of the buffer, once its timestamp has been checked.
    head: Option<FrameHeader>,
    /// Used only for a file with several interfaces.
    sorter: Option<InterfaceSorter>,
    /// The number of the last frame taken from the input.
    frames: u64,
    /// The latest timestamp since the clock last stepped back.
    reached: Option<Time>,
    /// Drops that the file has recorded since the last frame.
    pub dropped: u64,
    /// Why nothing more can be read: the end, or an error.
    exhausted: Option<io::Result<()>>,
    ended: bool,
    has_bad_timestamps: bool,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy)]
pub enum Next {
    Frame(Time),
    /// More input must be read first, which may block.
    NeedsInput,
    End,
}

impl FileReader {
    pub fn open(path: &Path) -> Result<FileReader> {
        let mut input = InputBuffer::open(path, Format::HEADER_BYTES)?;
        let mut exhausted = None;
        let format = Format::read(&mut input, &mut exhausted)
            .map_err(|why| anyhow!("{} {why}", input.name))?;
        let mut reader = FileReader {
            input,
            format,
            head: None,
            sorter: None,
            frames: 0,
            reached: None,
            dropped: 0,
            exhausted,
            ended: false,
            has_bad_timestamps: false,
            warnings: Vec::new(),
        };
        // Refuse an unusable file now, if that is possible without waiting for a frame.
        if let Format::Pcap(pcap) = &reader.format
            && let LinkType::Unknown(link) = pcap.link
        {
            return Err(reader.unusable(&format!(
                "has link type {link}, and only Ethernet, Linux cooked, raw IP, loopback, PKTAP and ERF can be read"
            )));
        }
        reader.peek()?;
        Ok(reader)
    }

    /// How far a timestamp may go back before it counts as a clock step.
    #[inline]
    pub fn tolerance(&self) -> Duration {
        if self.sorter.is_some() { interface_sorter::WINDOW } else { REORDER_TOLERANCE }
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

    /// Passes the frame that `peek` has just found to `take`.
    #[inline]
    pub fn deliver(&mut self, take: impl FnOnce(FileFrame<'_>)) {
        let (file, tolerance) = (&self.input.name, self.tolerance());
        let held = self.sorter.as_mut().and_then(InterfaceSorter::take);
        let (frame, number, bytes, record_len) = match &held {
            Some((frame, number, bytes)) => (*frame, *number, &bytes[..], 0),
            None => {
                let Some(frame) = self.head.take() else { return };
                self.frames += 1;
                (frame, self.frames, frame.bytes(self.input.buffered()), frame.record_len)
            }
        };
        take(FileFrame { file, number, frame, bytes, tolerance });
        self.input.consume(record_len);
    }

    /// The fast path: delivers up to `max` buffered frames that are older than `before`. It stops
    /// at a drop count, a jump in time or any other record. Returns the number delivered.
    #[inline]
    pub fn deliver_buffered(
        &mut self,
        before: Time,
        max: usize,
        output: &mut MergedOutput,
        sink: &mut impl Sink,
    ) -> usize {
        let is_simple =
            self.sorter.is_none() && self.head.is_none() && self.dropped == 0 && !self.ended;
        let Some(reached) = self.reached.filter(|_| is_simple) else { return 0 };
        let (file, rest) = (&self.input.name, self.input.buffered());
        let last_frame = self.frames.saturating_add(max as u64);
        let mut run =
            BufferedFrames { file, rest, reached, frames: self.frames, before, last_frame };
        // A loop for each format keeps a frame's fields in registers.
        match &self.format {
            Format::Pcap(pcap) if pcap.is_usual() => {
                let pcap = *pcap;
                run.deliver(move |bytes| pcap.as_usual().record(bytes), output, sink)
            }
            Format::Pcap(pcap) => run.deliver(|bytes| pcap.record(bytes), output, sink),
            Format::Pcapng(pcapng) => run.deliver(|bytes| pcapng.record(bytes), output, sink),
            Format::Erf => run.deliver(erf::record, output, sink),
        }
        let BufferedFrames { rest: left, reached, frames, .. } = run;
        self.input.consume(rest.len() - left.len());
        self.reached = Some(reached);
        (frames - std::mem::replace(&mut self.frames, frames)) as usize
    }

    /// Reads until the next frame is there, and returns its time. None at the end.
    pub fn wait_for_frame(&mut self) -> Result<Option<Time>> {
        loop {
            match self.peek()? {
                Next::Frame(at) => return Ok(Some(at)),
                Next::End => return Ok(None),
                Next::NeedsInput => match self.input.read_more() {
                    Ok(true) => {}
                    last => self.exhausted = Some(last.map(drop)),
                },
            }
        }
    }

    #[inline(never)]
    fn peek_sorted(&mut self) -> Result<Next> {
        while !self.sorter.as_ref().is_some_and(InterfaceSorter::is_ready) {
            let next = self.parse()?;
            match (self.head.take(), &mut self.sorter) {
                (Some(frame), Some(sorter)) => {
                    self.frames += 1;
                    sorter.push(frame, self.frames, frame.bytes(self.input.buffered()));
                    self.input.consume(frame.record_len);
                }
                _ if self.ended => break,
                _ => return Ok(next),
            }
        }
        Ok(self.sorter.as_ref().and_then(InterfaceSorter::earliest).map_or(Next::End, Next::Frame))
    }

    /// Finds the next frame in the file's own order, and makes it the head.
    #[inline]
    fn parse(&mut self) -> Result<Next> {
        if let Some(frame) = &self.head {
            return Ok(Next::Frame(frame.at));
        }
        while !self.ended {
            match self.format.record(self.input.buffered()) {
                FileRecord::Frame(frame) => return Ok(self.accept_frame(frame)),
                FileRecord::Incomplete if self.exhausted.is_none() => return Ok(Next::NeedsInput),
                other => self.handle_other_record(other)?,
            }
        }
        Ok(Next::End)
    }

    #[inline]
    fn accept_frame(&mut self, mut frame: FrameHeader) -> Next {
        let tolerance = self.tolerance();
        match self.reached {
            Some(reached) if is_near(frame.at, reached, tolerance) => {
                self.reached = Some(reached.max(frame.at));
            }
            _ => match self.resolve_jump(frame.at) {
                Some(at) => frame.at = at,
                None => return Next::NeedsInput,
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

    /// The time for a frame whose timestamp jumps. `None` if later frames must be read to decide.
    #[cold]
    fn resolve_jump(&mut self, timestamp: Time) -> Option<Time> {
        let (later, all_there) = self.later_times();
        let far = |reached: Time| timestamp < reached || timestamp.since(reached) > LARGE_JUMP;
        if !all_there && (self.input.size.is_some() || self.reached.is_some_and(far)) {
            return None;
        }
        let correction =
            bad_timestamps::correction(self.reached, timestamp, &later, self.tolerance());
        if correction.is_some() && !std::mem::replace(&mut self.has_bad_timestamps, true) {
            let (name, number) = (&self.input.name, self.frames + 1);
            let message = format!(
                "frame {number} of {name} is stamped far from the frames around it. Such frames are given their neighbours' time."
            );
            self.warnings.push(Warning { code: WarningCode::TimeWentBack, message });
        }
        self.reached = correction.or(Some(timestamp));
        self.reached
    }

    /// The timestamps of the next few frames, and whether reading more input could add none.
    fn later_times(&self) -> (Vec<Time>, bool) {
        let (bytes, mut at) = (self.input.buffered(), 0);
        let mut times = Vec::with_capacity(FRAMES_COMPARED);
        while times.len() < FRAMES_COMPARED && at < MAX_BYTES_AHEAD {
            at += match self.format.record(&bytes[at..]) {
                FileRecord::Frame(frame) => {
                    times.extend((at > 0).then_some(frame.at));
                    frame.record_len
                }
                FileRecord::Other(len)
                | FileRecord::Numbered(len)
                | FileRecord::Statistics(len) => len,
                FileRecord::Incomplete => return (times, self.exhausted.is_some()),
                FileRecord::Description(_) | FileRecord::Damaged(_) | FileRecord::Unusable(_) => {
                    break;
                }
            };
        }
        (times, true)
    }

    #[cold]
    fn handle_other_record(&mut self, record: FileRecord) -> Result<()> {
        match record {
            FileRecord::Frame(_) => {}
            FileRecord::Other(len) => self.input.consume(len),
            FileRecord::Numbered(len) => {
                self.input.consume(len);
                self.frames += 1;
            }
            FileRecord::Description(len) | FileRecord::Statistics(len) => {
                if let Format::Pcapng(pcapng) = &mut self.format {
                    let outcome = pcapng.read_metadata(&self.input.buffered()[..len]);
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
            FileRecord::Incomplete => match self.exhausted.take() {
                Some(Err(error)) if error.kind() != ErrorKind::UnexpectedEof => {
                    self.end_early(&format!("cannot be read ({error})"));
                }
                Some(Ok(())) if self.input.buffered().is_empty() => self.ended = true,
                _ => self.end_early("is cut off"),
            },
            FileRecord::Damaged(why) => self.end_early(&format!("is damaged ({why})")),
            FileRecord::Unusable(why) => return Err(self.unusable(why)),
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
