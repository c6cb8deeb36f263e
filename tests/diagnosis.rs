//! Topics, timers, findings and alerts: on the reference capture, and on simulated plants.

mod alerts;
mod field;
mod findings;
mod plant;
mod reference;
mod wire;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [alerts::trials(), field::trials(), findings::trials(), reference::trials(), wire::trials()]
        .into_iter()
        .flatten()
        .collect()
}
