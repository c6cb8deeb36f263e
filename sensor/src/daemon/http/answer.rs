//! A rendered answer that waits for its client. Its memory can be taken back at any time.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::time::Instant;

use crate::sync::lock;

/// The connection gets a copy of one chunk at a time, so it never keeps the whole answer alive.
pub const CHUNK_BYTES: usize = 32 << 10;

pub struct Answer {
    pub len: usize,
    pub rendered: Instant,
    last_read: Mutex<Instant>,
    /// None once the answer is discarded.
    bytes: Mutex<Option<Vec<u8>>>,
}

impl Answer {
    pub fn new(bytes: Vec<u8>) -> Arc<Answer> {
        let (len, rendered) = (bytes.len(), Instant::now());
        let (last_read, bytes) = (Mutex::new(rendered), Mutex::new(Some(bytes)));
        Arc::new(Answer { len, rendered, last_read, bytes })
    }

    pub fn last_read(&self) -> Instant {
        *lock(&self.last_read)
    }

    /// Frees the memory. A client that reads on sees its connection close before the answer's end.
    pub fn discard(&self) {
        lock(&self.bytes).take();
    }

    /// Several clients may read one answer.
    pub fn body(self: Arc<Self>) -> Body {
        Body::new(Reader { answer: self, position: 0 })
    }

    fn chunk(&self, start: usize) -> io::Result<Bytes> {
        *lock(&self.last_read) = Instant::now();
        let range = start..self.len.min(start + CHUNK_BYTES);
        let chunk = lock(&self.bytes).as_ref().map(|bytes| Bytes::copy_from_slice(&bytes[range]));
        chunk.ok_or_else(|| io::Error::other("the client left its answer unread for too long"))
    }
}

struct Reader {
    answer: Arc<Answer>,
    position: usize,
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
        let chunk = self.answer.chunk(self.position);
        self.position += chunk.as_ref().map_or(0, Bytes::len);
        Poll::Ready(Some(chunk.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.position == self.answer.len
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.answer.len - self.position) as u64)
    }
}
