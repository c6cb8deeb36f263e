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
    /// Of those, the ones that came before a trailer had proved to be a time.
    #[serde(skip)]
    pub before_proof: u64,
    /// Frames that the switch received damaged. They count as other traffic.
    pub bad_fcs: u64,
    /// How often the stamps stepped against the host's clock.
    pub steps: u64,
    /// Stamps that the frames have, but that are not in use. Plain XDP does not look for them.
    pub unused: Option<StampKind>,
}

/// A warning is due when more than one frame in this many has no stamp.
const UNSTAMPED_ONE_IN: u64 = 100;

impl Timestamps {
    /// The warning for too many frames without a stamp.
    pub fn missing(&self) -> Option<String> {
        let (kind, Self { stamped, unstamped, before_proof, .. }) = (self.kind?.name(), self);
        (unstamped - before_proof > stamped / UNSTAMPED_ONE_IN).then_some(())?;
        let advice = match self.unused {
            Some(unused) => format!("use --timestamps {}", unused.name()),
            None if *stamped == 0 => {
                "check the kind and the switch's stamp format, and capture whole frames".to_owned()
            }
            None => "have the switch stamp both directions, and capture whole frames".to_owned(),
        };
        Some(format!(
            "{unstamped} of {} frames have no {kind} timestamp that can be used, so their times are from the host's clock: {advice}",
            stamped + unstamped,
        ))
    }

    /// The advice to use stamps that the frames have, if none were asked for.
    pub fn hint(&self) -> Option<String> {
        self.sentence().filter(|_| self.kind.is_none())
    }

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
