//! Notices that frames have a switch's timestamps, so that the user can be told to use them.

use sensor_core::report::StampKind;
use sensor_core::time::Time;
use sensor_ebpf::{Classified, Frame, RawStamp, StampPlace};

use super::{PLAUSIBLE, device, formats};

/// Only the first packets are looked at, so that all others can take the fast path.
const PACKETS: u32 = 256;
/// A trailer has no mark, so one plausible time is not enough.
const MIN_STAMPS: u32 = 4;

#[derive(Default)]
pub struct UnusedStamps {
    packets: u32,
    /// By [`StampKind`].
    stamps: [u32; StampKind::ALL.len()],
}

impl UnusedStamps {
    #[inline]
    pub fn is_looking(&self) -> bool {
        self.packets < PACKETS
    }

    pub fn look_at(&mut self, at: Time, frame: &impl Frame, found: &Classified) {
        self.packets += 1;
        for (kind, stamps) in StampKind::ALL.into_iter().zip(&mut self.stamps) {
            let (mut raw, place) = (RawStamp::default(), formats::place(kind));
            raw.fill(place, frame, found);
            *stamps +=
                u32::from(formats::readings(kind, &raw).iter().flatten().any(
                    |stamp| match place {
                        StampPlace::Trailer => device::after(at.0 as i64, stamp).abs() < PLAUSIBLE,
                        _ => !stamp.may_be_off(),
                    },
                ));
        }
    }

    /// The commonest kind.
    pub fn kind(&self) -> Option<StampKind> {
        let counts = StampKind::ALL.into_iter().zip(self.stamps);
        counts.filter(|it| it.1 >= MIN_STAMPS).max_by_key(|it| it.1).map(|it| it.0)
    }
}
