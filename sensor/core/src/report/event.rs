//! Things that happened, each at its time on the wire.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{SourceName, TopicName};
use crate::time::WallTime;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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
