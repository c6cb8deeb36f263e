//! The flight recorder. The capture thread gives frames to a [`FrameWriter`], which keeps the
//! latest in a ring in memory. A trigger keeps the frames around its time, and a thread saves them.

mod alert_links;
mod folder;
mod recording;
mod ring;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use alert_links::AlertLinks;
use anyhow::{Context, Result};
use folder::Folder;
pub use recording::{Recording, RecordingList, State, TriggerError};
use ring::{FrameRing, UnsavedRecording};
use tracing::{error, info, warn};
pub use writer::FrameWriter;

use crate::config::RecorderConfig;

const MAX_RECORDINGS: usize = 1000;

const OFF: &str = "the recorder is off: set recorder.enabled = true";
const NO_FRAMES: &str = "the recorder cannot record, as plain XDP leaves the frames in the \
                         kernel: run with --capture af-xdp or --capture af-packet";

pub struct Recorder {
    config: RecorderConfig,
    folder: Option<Folder>,
    /// This lock is never held during I/O, so a slow disk cannot stall the capture.
    state: Mutex<RecorderState>,
    /// Signals a change to `ring.finished`.
    changed: Condvar,
}

struct RecorderState {
    unavailable: Option<&'static str>,
    ring: FrameRing,
    /// The recordings that were saved or that failed, oldest first.
    stored: VecDeque<Recording>,
}

impl Default for Recorder {
    fn default() -> Self {
        Recorder::new(&RecorderConfig::default(), None, VecDeque::new())
    }
}

impl Recorder {
    pub fn open(config: &RecorderConfig, state_dir: Option<&Path>) -> Result<Recorder> {
        if !config.enabled {
            return Ok(Recorder::default());
        }
        let path = config.directory.clone().or_else(|| Some(state_dir?.join("recordings")));
        let path = path
            .context("the recorder has nowhere to write: give --state-dir or recorder.directory")?;
        let (folder, stored) = Folder::open(&path)
            .with_context(|| format!("cannot keep recordings in {}", path.display()))?;
        Ok(Recorder::new(config, Some(folder), stored))
    }

    fn new(config: &RecorderConfig, folder: Option<Folder>, stored: VecDeque<Recording>) -> Self {
        let state = RecorderState { unavailable: Some(OFF), ring: FrameRing::new(config), stored };
        Recorder {
            config: config.clone(),
            folder,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Starts the thread that saves recordings. `None` if the recorder is off or gets no frames.
    pub fn start(self: &Arc<Self>, has_whole_frames: bool) -> Result<Option<FrameWriter>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        self.state().unavailable = (!has_whole_frames).then_some(NO_FRAMES);
        if !has_whole_frames {
            warn!("{NO_FRAMES}");
            return Ok(None);
        }
        let recorder = self.clone();
        std::thread::Builder::new()
            .name("recorder".to_owned())
            .spawn(move || recorder.save_loop())
            .context("cannot start the recorder's thread")?;
        let what = if self.config.headers_only { "headers" } else { "whole frames" };
        info!("alerts are recorded, with {what}, in {}", folder.path().display());
        Ok(Some(FrameWriter::new(self.clone())))
    }

    /// Starts a recording around the present, or joins the one that is under way.
    pub fn trigger(&self, cause: &str) -> Result<Recording, TriggerError> {
        let mut state = self.state();
        let RecorderState { unavailable: None, ring, stored } = &mut *state else {
            return Err(TriggerError::Unavailable(state.unavailable.unwrap_or_default()));
        };
        let triggered = ring.trigger(cause, |id| stored.iter().any(|it| it.id == id));
        self.changed.notify_all();
        triggered
    }

    /// Ends the active recording. Call this when the capture ends or the daemon stops.
    pub fn end(&self) {
        self.state().ring.end();
        self.changed.notify_all();
    }

    pub fn list(&self) -> RecordingList {
        let state = self.state();
        let recordings = state.stored.iter().chain(state.ring.unsaved()).rev().cloned().collect();
        RecordingList { recordings, unavailable: state.unavailable.map(str::to_owned) }
    }

    /// The recording with this file name, and where its file is once it is saved.
    pub fn find(&self, file_name: &str) -> Option<(Recording, PathBuf)> {
        let id = file_name.strip_suffix(".pcapng")?;
        let state = self.state();
        let found = state.stored.iter().chain(state.ring.unsaved()).find(|it| it.id == id)?;
        Some((found.clone(), self.folder.as_ref()?.pcapng_path(&found.id)))
    }

    /// Waits until every recording that has ended is on disk.
    pub fn flush(&self, timeout: Duration) {
        let is_busy = |state: &mut RecorderState| !state.ring.finished.is_empty();
        drop(self.changed.wait_timeout_while(self.state(), timeout, is_busy));
    }

    fn state(&self) -> MutexGuard<'_, RecorderState> {
        crate::sync::lock(&self.state)
    }

    fn save_loop(&self) {
        let Some(folder) = &self.folder else { return };
        loop {
            let UnsavedRecording { mut recording, blocks } = self.next_finished();
            for old in self.make_room(&recording) {
                folder.remove(&old.id);
            }
            recording.state = State::Saved;
            match folder.save(&recording, &blocks) {
                Ok(()) => info!("recorded {} frames as {}", recording.frames, recording.url),
                Err(cause) => {
                    error!("cannot save a recording in {}: {cause}", folder.path().display());
                    folder.remove(&recording.id);
                    (recording.state, recording.error) = (State::Failed, Some(cause.to_string()));
                }
            }
            let mut state = self.state();
            state.ring.finished.pop_front();
            state.stored.push_back(recording);
            self.changed.notify_all();
            drop(state);
        }
    }

    fn next_finished(&self) -> UnsavedRecording {
        let mut state = self.state();
        loop {
            if let Some(unsaved) = state.ring.finished.front() {
                return unsaved.clone();
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Removes the oldest recordings from the list until `new` fits the quota, and returns them.
    fn make_room(&self, new: &Recording) -> Vec<Recording> {
        let stored = &mut self.state().stored;
        let saved = stored.iter().filter(|it| it.state == State::Saved);
        let mut used: u64 = saved.chain([new]).map(Recording::disk_bytes).sum();
        let mut removed = Vec::new();
        while (used > self.config.max_disk_bytes || stored.len() >= MAX_RECORDINGS)
            && let Some(old) = stored.pop_front()
        {
            used -= if old.state == State::Saved { old.disk_bytes() } else { 0 };
            removed.push(old);
        }
        removed
    }
}
