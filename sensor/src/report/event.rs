//! Things that happened, each at its time on the wire.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SourceName;
use crate::time::WallTime;

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub time: WallTime,
    pub kind: EventKind,
    pub source: Option<SourceName>,
    /// An address and port, or a host.
    pub receiver: Option<String>,
    pub topic: Option<TopicName>,
    /// May hold text from the wire.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    SessionStart,
    /// A session that takes the place of another on its address and port.
    SessionRestart,
    SourceSilent,
    SourceExit,
    /// A source that was silent, or taken for exited, is heard again.
    SourceBack,
    NewTopic,
    NewReceiver,
    LossBurst,
    UnrecoveredLoss,
    AlertFiring,
    AlertResolved,
}

/// A topic of one session. Shown by its name, or by its index if no advertisement was seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TopicName {
    /// Text from the wire.
    pub name: Option<Arc<str>>,
    pub index: u32,
}

impl std::fmt::Display for TopicName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "{}", self.index),
        }
    }
}
