//! The flight recorder. The sensing thread puts frames on a [`Tape`], whose blocks go onto a reel
//! in memory. A freeze holds on to those of its time, and a thread of its own writes them out.

mod folder;
mod links;
mod pcapng;
mod recording;
mod reel;
mod tape;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use folder::Folder;
pub use links::Links;
pub use recording::{Listing, Recording, Refusal, State};
use reel::{Cut, Reel};
pub use tape::Tape;
use tracing::{error, info, warn};

use crate::config::RecorderConfig;

const MAX_RECORDINGS: usize = 1000;

const OFF: &str = "the recorder is off: set recorder.enabled = true";
const NO_FRAMES: &str = "the recorder cannot record, as plain XDP leaves the frames in the \
                         kernel: run with --capture af-xdp";

pub struct Recorder {
    config: RecorderConfig,
    folder: Option<Folder>,
    /// Never held during I/O.
    desk: Mutex<Desk>,
    /// Tells of a change to the reel's finished cuts.
    changed: Condvar,
}

struct Desk {
    unavailable: Option<&'static str>,
    reel: Reel,
    /// Those that the writer is done with, oldest first.
    shelf: VecDeque<Recording>,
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
        let (folder, shelf) = Folder::open(&path)
            .with_context(|| format!("cannot keep recordings in {}", path.display()))?;
        Ok(Recorder::new(config, Some(folder), shelf))
    }

    fn new(config: &RecorderConfig, folder: Option<Folder>, shelf: VecDeque<Recording>) -> Self {
        let desk = Desk { unavailable: Some(OFF), reel: Reel::new(config), shelf };
        Recorder { config: config.clone(), folder, desk: Mutex::new(desk), changed: Condvar::new() }
    }

    /// Starts the writer and gives the tape, unless there will be nothing to record.
    pub fn start(self: &Arc<Self>, has_whole_frames: bool) -> Result<Option<Tape>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        self.desk().unavailable = (!has_whole_frames).then_some(NO_FRAMES);
        if !has_whole_frames {
            warn!("{NO_FRAMES}");
            return Ok(None);
        }
        let recorder = self.clone();
        std::thread::Builder::new()
            .name("recorder".to_owned())
            .spawn(move || recorder.write())
            .context("cannot start the recorder's thread")?;
        let what = if self.config.headers_only { "headers" } else { "whole frames" };
        info!("alerts are recorded, with {what}, in {}", folder.path().display());
        Ok(Some(Tape::new(self.clone())))
    }

    /// Starts a recording around the present, or joins the one that is under way.
    pub fn freeze(&self, cause: &str) -> Result<Recording, Refusal> {
        let mut desk = self.desk();
        let Desk { unavailable: None, reel, shelf } = &mut *desk else {
            return Err(Refusal::Unavailable(desk.unavailable.unwrap_or_default()));
        };
        let frozen = reel.freeze(cause, |id| shelf.iter().any(|it| it.id == id));
        self.changed.notify_all();
        frozen
    }

    pub fn list(&self) -> Listing {
        let desk = self.desk();
        let recordings = desk.shelf.iter().chain(desk.reel.unsaved()).rev().cloned().collect();
        Listing { recordings, unavailable: desk.unavailable.map(str::to_owned) }
    }

    /// The recording with this file name, and where its file is once it is saved.
    pub fn find(&self, file_name: &str) -> Option<(Recording, PathBuf)> {
        let id = file_name.strip_suffix(".pcapng")?;
        let desk = self.desk();
        let found = desk.shelf.iter().chain(desk.reel.unsaved()).find(|it| it.id == id)?;
        Some((found.clone(), self.folder.as_ref()?.frames_of(&found.id)))
    }

    /// Waits until every recording that has ended is on disk.
    pub fn flush(&self, patience: Duration) {
        let is_busy = |desk: &mut Desk| !desk.reel.finished.is_empty();
        drop(self.changed.wait_timeout_while(self.desk(), patience, is_busy));
    }

    fn desk(&self) -> MutexGuard<'_, Desk> {
        crate::sync::lock(&self.desk)
    }

    fn write(&self) {
        let Some(folder) = &self.folder else { return };
        loop {
            let Cut { mut recording, blocks } = self.next_cut();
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
            let mut desk = self.desk();
            desk.reel.finished.pop_front();
            desk.shelf.push_back(recording);
            self.changed.notify_all();
            drop(desk);
        }
    }

    fn next_cut(&self) -> Cut {
        let mut desk = self.desk();
        loop {
            if let Some(cut) = desk.reel.finished.front() {
                return cut.clone();
            }
            desk = self.changed.wait(desk).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Takes the oldest off the shelf until `new` fits the quota.
    fn make_room(&self, new: &Recording) -> Vec<Recording> {
        let shelf = &mut self.desk().shelf;
        let saved = shelf.iter().filter(|it| it.state == State::Saved);
        let mut used: u64 = saved.chain([new]).map(Recording::disk_bytes).sum();
        let mut removed = Vec::new();
        while (used > self.config.max_disk_bytes || shelf.len() >= MAX_RECORDINGS)
            && let Some(old) = shelf.pop_front()
        {
            used -= if old.state == State::Saved { old.disk_bytes() } else { 0 };
            removed.push(old);
        }
        removed
    }
}
