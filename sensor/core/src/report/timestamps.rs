//! Which clock gave the packets their times.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A kind of timestamp that a switch puts in each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StampKind {
    Arista,
    Metamako,
    Hpt,
    Erspan,
}

names!(StampKind: Arista = "arista", Metamako = "metamako", Hpt = "hpt", Erspan = "erspan");

/// The counts are of frames that may be Ultra Messaging's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timestamps {
    /// The switch's stamps that give the times. Null if the host's clock does.
    pub kind: Option<StampKind>,
    /// How far the stamps are ahead of the host's clock, by the least delayed frame.
    pub offset_seconds: Option<f64>,
    pub stamped: u64,
    /// Frames with no stamp, or with one that does not fit those around it.
    pub unstamped: u64,
    /// Frames that the switch received damaged. They count as other traffic.
    pub bad_fcs: u64,
    /// How often the stamps stepped against the host's clock.
    pub steps: u64,
    /// Stamps that the frames have, but that are not in use. Plain XDP does not look for them.
    pub unused: Option<StampKind>,
}

impl Timestamps {
    /// Which clock was used. None if it was the host's, and there was no other.
    pub fn sentence(&self) -> Option<String> {
        let unused = self.unused.map(StampKind::name);
        // Any bytes can pass for a first trailer.
        let used = self.kind.filter(|_| self.stamped + self.bad_fcs > 1 && unused.is_none());
        let Some((kind, offset)) = used.map(StampKind::name).zip(self.offset_seconds) else {
            return match (unused, self.kind) {
                (Some(unused), _) => Some(format!(
                    "Times are from the host's clock, but the frames have the switch's timestamps: use them with --timestamps {unused}."
                )),
                (None, kind) => kind.map(|_| "Times are from the host's clock.".to_owned()),
            };
        };
        let side = if offset < 0.0 { "behind" } else { "ahead of" };
        let steps = match self.steps {
            0 => String::new(),
            steps => format!(" ({} left out)", crate::words::counted(steps, "step")),
        };
        let damaged = match self.bad_fcs {
            0 => String::new(),
            frames => format!(" Left out: {}.", crate::words::counted(frames, "damaged frame")),
        };
        Some(format!(
            "Times are from the {kind} timestamps{steps}, which are {:.3} s {side} the host's clock.{damaged}",
            offset.abs()
        ))
    }
}
