//! The description of a recording, as the API and the metadata file give it.

use std::fmt;
use std::time::Duration;

use sensor_core::time::WallTime;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The share of the disk quota that is counted for a metadata file.
pub const METADATA_BYTES: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Recording {
    pub id: String,
    /// The path at which it can be downloaded, once it is saved.
    pub url: String,
    pub state: State,
    /// Why it could not be saved.
    pub error: Option<String>,
    /// The first 20 alerts or requests that it is for.
    pub causes: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub triggered_at: WallTime,
    /// The time of its first frame.
    #[schema(value_type = String, format = DateTime)]
    pub from: WallTime,
    /// The time of its last frame.
    #[schema(value_type = String, format = DateTime)]
    pub until: WallTime,
    pub frames: u64,
    /// The size of its file.
    pub bytes: u64,
    pub headers_only: bool,
}

impl Recording {
    pub(super) fn disk_bytes(&self) -> u64 {
        self.bytes + METADATA_BYTES
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RecordingState)]
pub enum State {
    Recording,
    Saved,
    Failed,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RecordingList)]
pub struct RecordingList {
    /// The newest first.
    pub recordings: Vec<Recording>,
    /// Why no recording can be made.
    pub unavailable: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerError {
    Unavailable(&'static str),
    TooOften { wait: Duration },
    DiskBusy,
}

impl fmt::Display for TriggerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TriggerError::Unavailable(why) => f.write_str(why),
            TriggerError::TooOften { wait } => write!(
                f,
                "recorder.max_per_hour is used up; the next recording can start in {} s",
                wait.as_secs() + 1
            ),
            TriggerError::DiskBusy => {
                f.write_str("earlier recordings are still waiting for the disk")
            }
        }
    }
}
