//! A rendered answer that waits for its client. It is kept compressed, since the report of 10,000
//! sessions has 30 MB, and its memory can be taken back at any time.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::time::Instant;
use zstd::bulk::{Compressor, decompress};

use crate::sync::lock;

/// Each chunk is compressed alone. A connection holds only the chunks that it is sending.
pub const CHUNK_BYTES: usize = 32 << 10;
const FASTEST_LEVEL: i32 = 1;

pub struct Answer {
    len: usize,
    /// What the compressed chunks take.
    pub memory: usize,
    pub rendered: Instant,
    last_read: Mutex<Instant>,
    /// Empty once the answer is discarded.
    chunks: Mutex<Vec<Box<[u8]>>>,
}

/// Takes an answer's bytes as they are rendered, so that they are never all in memory.
pub type AnswerWriter = BufWriter<Chunks>;

pub struct Chunks {
    compressor: Compressor<'static>,
    compressed: Vec<Box<[u8]>>,
    len: usize,
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.compressed.push(self.compressor.compress(chunk)?[..].into());
        self.len += chunk.len();
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Answer {
    pub fn render<E: From<io::Error>>(
        write: impl FnOnce(&mut AnswerWriter) -> Result<(), E>,
    ) -> Result<Answer, E> {
        let compressor = Compressor::new(FASTEST_LEVEL)?;
        let chunks = Chunks { compressor, compressed: Vec::new(), len: 0 };
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, chunks);
        write(&mut writer)?;
        let Chunks { compressed, len, .. } = writer.into_inner().map_err(io::Error::from)?;
        let (memory, rendered) = (compressed.iter().map(|it| it.len()).sum(), Instant::now());
        Ok(Answer { len, memory, rendered, last_read: rendered.into(), chunks: compressed.into() })
    }

    pub fn last_read(&self) -> Instant {
        *lock(&self.last_read)
    }

    /// Frees the memory. A client that reads on sees its connection close before the answer's end.
    pub fn discard(&self) {
        lock(&self.chunks).clear();
    }

    /// Several clients may read one answer.
    pub fn body(self: Arc<Self>) -> Body {
        Body::new(Reader { bytes_left: self.len, next_chunk: 0, answer: self })
    }

    fn chunk(&self, nth: usize) -> io::Result<Bytes> {
        *lock(&self.last_read) = Instant::now();
        match lock(&self.chunks).get(nth) {
            Some(chunk) => decompress(chunk, CHUNK_BYTES).map(Bytes::from),
            None => Err(io::Error::other("the client left its answer unread for too long")),
        }
    }
}

struct Reader {
    answer: Arc<Answer>,
    next_chunk: usize,
    bytes_left: usize,
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let chunk = self.answer.chunk(self.next_chunk);
        self.next_chunk += 1;
        self.bytes_left -= chunk.as_ref().map_or(0, Bytes::len);
        Poll::Ready(Some(chunk.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes_left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes_left as u64)
    }
}
