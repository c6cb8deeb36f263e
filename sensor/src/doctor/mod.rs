//! Whether this host and its mirror port are fit to run the sensor. No setting is changed.

mod check;
mod host;
mod listen;
mod mirror;
mod nic;
mod nic_settings;

use std::time::Duration;

use anyhow::Result;
pub use check::{Check, Grade};
use nic::Nic;

/// Passes each check to `report_check` as soon as it is made.
pub fn examine(
    interface: Option<&str>,
    uses_xdp: bool,
    listen_for: Duration,
    mut report_check: impl FnMut(Check),
) -> Result<()> {
    let nic = interface.map(Nic::find).transpose()?;

    let capabilities = host::capabilities(uses_xdp)?;
    let is_privileged = capabilities.grade == Grade::Ok;
    let kernel = host::kernel(is_privileged, uses_xdp)?;
    let can_load = kernel.grade == Grade::Ok;
    let jit = host::jit().filter(|_| uses_xdp);
    [capabilities, kernel].into_iter().chain(jit).for_each(&mut report_check);

    let Some(nic) = nic else {
        let unchecked = Check::warning("mirror", "no interface was named, so none was checked");
        report_check(unchecked.fix("lbt-sensor doctor -i IFACE"));
        return Ok(());
    };
    nic_settings::settings(&nic, uses_xdp)?.into_iter().for_each(&mut report_check);

    // Listen before trying driver mode, which can take the link down for seconds.
    if is_privileged && nic.status.has_carrier {
        mirror::checks(&nic, &listen::listen(&nic, listen_for)?)
            .into_iter()
            .for_each(&mut report_check);
    } else {
        report_check(Check::warning("mirror", "not listened to, because of the failure above"));
    }
    if uses_xdp {
        report_check(nic_settings::xdp_mode(&nic, can_load)?);
    }
    Ok(())
}
