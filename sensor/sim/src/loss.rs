//! The ways in which a packet fails to arrive.

use fastrand::Rng;

use super::clock::{Micros, SECOND};
use super::scenario::{Capacity, Loss};

/// A network link that loses frames.
pub struct LossyLink {
    /// Each cause of loss, and how many more frames its current burst will drop.
    causes: Vec<(Loss, u32)>,
}

impl LossyLink {
    pub fn new(losses: &[Loss]) -> Self {
        Self { causes: losses.iter().map(|loss| (loss.clone(), 0)).collect() }
    }

    /// True if a datagram of `frames` IP fragments is lost. One missing fragment is enough.
    pub fn loses(&mut self, frames: usize, now: Micros, rng: &mut Rng) -> bool {
        let mut lost = false;
        for (loss, run) in &mut self.causes {
            if loss.during.as_ref().is_some_and(|period| !period.contains(now)) {
                *run = 0;
                continue;
            }
            // Bursts start with this chance, so that the share of frames lost comes to `rate`.
            let chance = loss.rate / (f64::from(loss.burst) * (1.0 - loss.rate) + loss.rate);
            for _ in 0..frames {
                if *run == 0 && rng.f64() < chance {
                    *run = loss.burst;
                }
                lost |= *run > 0;
                *run = run.saturating_sub(1);
            }
        }
        lost
    }
}

/// A receiver's socket buffer, which drains at a fixed rate.
#[derive(Default)]
pub struct SocketBuffer {
    empty_at: f64,
}

impl SocketBuffer {
    pub fn overflows(&mut self, capacity: &Capacity, now: Micros) -> bool {
        let (now, each) = (now as f64, SECOND as f64 / capacity.rate);
        let full = self.empty_at - now > f64::from(capacity.buffer) * each;
        if !full {
            self.empty_at = self.empty_at.max(now) + each;
        }
        full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_lost_is_the_rate_whatever_the_burst() {
        for burst in [1, 20] {
            let mut link = LossyLink::new(&[Loss { burst, ..Loss::random(0.3) }]);
            let mut rng = Rng::with_seed(1);
            let lost = (0..500_000).filter(|&now| link.loses(1, now, &mut rng)).count();
            assert!((145_000..155_000).contains(&lost), "{lost} lost in runs of {burst}");
        }
    }
}
