//! The frames of one capture, as far as it can be read.

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow};
use pcap_parser::Linktype;

use super::format::{Format, Frame, Record};
use super::input::Input;
use crate::capture::{Sink, observe_frame};
use crate::report::{Warning, WarningCode};
use crate::time::Time;

pub struct Reader {
    input: Input,
    format: Format,
    /// The number of the last frame handed on.
    frames: u64,
    ended: bool,
    warning: Option<Warning>,
}

pub enum Next {
    Frame(Frame),
    /// Only another read can tell, and that may wait.
    Unread,
    End,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader> {
        let mut input = Input::open(path)?;
        while input.buffered().len() < Format::HEADER_BYTES
            && input.read_more().with_context(|| format!("cannot read {}", input.name()))?
        {}
        let (format, header_len) =
            Format::detect(input.buffered()).map_err(|why| anyhow!("{} {why}", input.name()))?;
        input.consume(header_len);
        let mut reader = Reader { input, format, frames: 0, ended: false, warning: None };
        // What cannot be used is refused now, as far as that shows without waiting for a frame.
        if let Some(link) = reader.format.link() {
            reader.check_link(link)?;
        }
        reader.peek()?;
        Ok(reader)
    }

    pub fn input(&self) -> &Input {
        &self.input
    }

    /// The next frame, if it has been read already. It stays the next until it is delivered.
    #[inline]
    pub fn peek(&mut self) -> Result<Next> {
        while !self.ended {
            match self.format.record(self.input.buffered()) {
                Record::Frame(frame) => {
                    self.check_link(frame.link)?;
                    return Ok(Next::Frame(frame));
                }
                Record::Other(len) => self.input.consume(len),
                Record::Numbered(len) => {
                    self.input.consume(len);
                    self.frames += 1;
                }
                Record::Incomplete => return Ok(Next::Unread),
                Record::Damaged(why) => self.end_early(&format!("is damaged ({why})")),
                Record::Unusable(why) => return Err(self.unusable(why)),
            }
        }
        Ok(Next::End)
    }

    /// Hands on the frame that `peek` has just given.
    #[inline]
    pub fn deliver(&mut self, frame: Frame, sink: &mut impl Sink) {
        self.frames += 1;
        let bytes = &self.input.buffered()[frame.data_at..][..frame.captured_len];
        observe_frame(sink, frame.at, self.frames, bytes, frame.wire_len.max(bytes.len()));
        self.input.consume(frame.record_len);
    }

    /// Reads until the next frame is there, and gives its time. None at the end.
    pub fn wait_for_frame(&mut self) -> Result<Option<Time>> {
        loop {
            match self.peek()? {
                Next::Frame(frame) => return Ok(Some(frame.at)),
                Next::End => return Ok(None),
                Next::Unread => match self.input.read_more() {
                    Ok(true) => {}
                    Ok(false) if self.input.buffered().is_empty() => self.ended = true,
                    Ok(false) => self.end_early("is cut off"),
                    Err(error) => self.end_early(&format!("cannot be read ({error})")),
                },
            }
        }
    }

    /// Why the capture ended early, if it did.
    pub fn take_warning(&mut self) -> Option<Warning> {
        self.warning.take()
    }

    #[cold]
    fn end_early(&mut self, what: &str) {
        let name = self.input.name();
        let message = match self.frames {
            0 => format!("{name} {what} before its first frame."),
            last => format!("{name} {what} after frame {last}. What came later is not counted."),
        };
        self.warning = Some(Warning { code: WarningCode::TruncatedFile, message });
        self.ended = true;
    }

    #[inline]
    fn check_link(&self, link: Linktype) -> Result<()> {
        if link == Linktype::ETHERNET { Ok(()) } else { Err(self.unsupported_link(link)) }
    }

    #[cold]
    fn unsupported_link(&self, link: Linktype) -> Error {
        self.unusable(&format!("has link type {link}, and only Ethernet can be read"))
    }

    #[cold]
    fn unusable(&self, why: &str) -> Error {
        let name = self.input.name();
        anyhow!("{name} {why}: capture on one Ethernet interface, with `tcpdump -i eth0 -w FILE`")
    }
}
