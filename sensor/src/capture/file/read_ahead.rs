//! Reads and classifies on a thread of its own, so that the engine has a core and a cache to itself.

use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Context, Result};
use sensor_core::observation::Sink;

use super::batch::ObservationBatch;
use super::{Files, ReadProgress};

const FRAMES_PER_STEP: usize = 1 << 10;
const BATCHES_AHEAD: usize = 8;

/// A batch, how far the input has been read, and whether more is to come.
type Delivery = (ObservationBatch, ReadProgress, Result<bool>);

pub struct ReadAhead {
    full: Receiver<Delivery>,
    empty: SyncSender<ObservationBatch>,
    progress: ReadProgress,
}

impl ReadAhead {
    pub fn start(mut files: Files) -> Result<ReadAhead> {
        let (deliver, full) = mpsc::sync_channel(BATCHES_AHEAD);
        let (empty, reusable) = mpsc::sync_channel::<ObservationBatch>(BATCHES_AHEAD);
        let progress = files.progress();
        let read = move || {
            loop {
                let mut batch = reusable.try_recv().unwrap_or_default();
                let mut more = Ok(true);
                while matches!(more, Ok(true)) && !batch.is_full() {
                    more = files.feed(&mut batch, FRAMES_PER_STEP);
                }
                let is_last = !matches!(more, Ok(true));
                if deliver.send((batch, files.progress(), more)).is_err() || is_last {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .name("reading".to_owned())
            .spawn(read)
            .context("cannot start the reading thread")?;
        Ok(ReadAhead { full, empty, progress })
    }

    /// Sends one batch of frames to `sink`. Returns false once the input has ended.
    pub fn feed(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let (mut batch, progress, more) =
            self.full.recv().context("the reading thread has failed")?;
        batch.replay(sink);
        self.progress = progress;
        let _ = self.empty.try_send(batch);
        more
    }

    pub fn progress(&self) -> ReadProgress {
        self.progress
    }
}
