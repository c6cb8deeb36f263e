//! Whether this host and its mirror port are fit to run the sensor. No setting is changed.

mod check;
mod host;
mod link;
mod mirror;
mod port;
mod tap;

use std::time::Duration;

use anyhow::Result;
pub use check::{Check, Grade};
use link::Link;

/// Hands each check to `tell` as soon as it is made.
pub fn examine(
    interface: Option<&str>,
    listen_for: Duration,
    mut tell: impl FnMut(Check),
) -> Result<()> {
    let link = interface.map(Link::find).transpose()?;

    let capabilities = host::capabilities()?;
    let is_privileged = capabilities.grade == Grade::Ok;
    let kernel = host::kernel(is_privileged)?;
    let can_load = kernel.grade == Grade::Ok;
    [capabilities, kernel].into_iter().chain(host::jit()).for_each(&mut tell);

    let Some(link) = link else {
        let unchecked = Check::warning("mirror", "no interface was named, so none was checked");
        tell(unchecked.mend("lbt-sensor doctor -i IFACE"));
        return Ok(());
    };
    port::settings(&link)?.into_iter().for_each(&mut tell);

    // Before the trial of driver mode, after which a card may be without a link for seconds.
    if is_privileged && link.status.has_carrier {
        mirror::checks(&link, &tap::listen(&link, listen_for)?).into_iter().for_each(&mut tell);
    } else {
        tell(Check::warning("mirror", "not listened to, because of the failure above"));
    }
    tell(port::xdp_mode(&link, can_load)?);
    Ok(())
}
