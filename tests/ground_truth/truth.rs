//! The parts of the simulator's ground truth that the comparison reads.

use serde::Deserialize;
use serde_json::Value;

/// Microseconds, in which both the capture and the truth are exact.
pub type Micros = i64;

pub fn micros(seconds: f64) -> Micros {
    (seconds * 1e6).round() as Micros
}

#[derive(Deserialize)]
pub struct Truth {
    pub start: String,
    pub frames: u64,
    pub sessions: Vec<Session>,
}

impl Truth {
    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.sessions.iter().flat_map(|it| &it.receivers).flat_map(|it| &it.losses)
    }
}

#[derive(Deserialize)]
pub struct Session {
    pub source: String,
    pub last_packet: f64,
    pub exit: Option<Exit>,
    pub data: Value,
    pub session_messages: u64,
    pub naks: Value,
    pub ncfs: Value,
    pub receivers: Vec<Receiver>,
}

#[derive(Deserialize)]
pub struct Exit {
    pub at: f64,
    pub kind: String,
}

#[derive(Deserialize)]
pub struct Receiver {
    pub address: String,
    pub lost: u64,
    pub losses: Vec<Loss>,
}

#[derive(Debug, Deserialize)]
pub struct Loss {
    pub sqn: u32,
    pub reason: Option<Reason>,
    pub latency: Option<f64>,
    pub revealed: f64,
    pub ended: Option<f64>,
    pub left_window: Option<f64>,
    pub naks: Vec<f64>,
    pub retransmissions: Vec<f64>,
    pub last_nak_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    SourceExit,
    WindowAdvance,
    NakExpired,
}
