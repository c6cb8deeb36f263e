//! Sends a fixed number of frames into the veth, through its queueing discipline.
#![allow(unsafe_code, reason = "nix's sendmmsg fills in its headers while the clock runs")]

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, bind, socket};

use super::mirror::{self, CONTROL, SWITCH};
use super::table::median;

/// One batch in this many also goes to the unwatched veth. More would slow the sender down.
const BATCHES_PER_CONTROL: usize = 8;

pub struct Sent {
    /// Frames a second, as achieved.
    pub rate: f64,
    /// How much longer a frame took to send than on the unwatched veth: the median, in nanoseconds.
    /// A veth runs the receive path in the sender's system call, so this is the kernel's cost of
    /// capturing. `None` without [`Control::Sent`].
    pub extra: Option<f64>,
}

/// Whether some batches also go to the unwatched veth, for comparison. The machine's speed drifts
/// by more than capturing costs, so only batches sent back to back can be compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Sent,
    None,
}

pub fn send(frames: &[&[u8]], rate: f64, control: Control) -> Result<Sent> {
    let (watched, unwatched) = (socket_on(SWITCH)?, socket_on(CONTROL)?);
    mirror::on_senders_cpu(|| {
        let buffer = |frame: &&[u8]| libc::iovec {
            iov_base: frame.as_ptr().cast_mut().cast(),
            iov_len: frame.len(),
        };
        let mut buffers: Vec<_> = frames.iter().map(buffer).collect();
        let mut messages: Vec<_> = buffers.iter_mut().map(message).collect();
        let (start, mut extras, mut batches) = (Instant::now(), Vec::new(), 0);
        mirror::pace(&mut messages, rate, |batch| {
            let is_paired = control == Control::Sent && batches % BATCHES_PER_CONTROL == 0;
            batches += 1;
            // The first send of a pair pays for the cache misses, so the two veths take turns.
            if !is_paired {
                send_batch(&watched, batch)?;
            } else if extras.len() % 2 == 0 {
                extras.push(send_batch(&watched, batch)? - send_batch(&unwatched, batch)?);
            } else {
                extras.push(-send_batch(&unwatched, batch)? + send_batch(&watched, batch)?);
            }
            Ok(())
        })?;
        let rate = frames.len() as f64 / start.elapsed().as_secs_f64();
        let both_ways: Vec<_> =
            extras.as_chunks().0.iter().map(|&[a, b]: &[f64; 2]| a.midpoint(b)).collect();
        let extras = if both_ways.is_empty() { extras } else { both_ways };
        Ok(Sent { rate, extra: (!extras.is_empty()).then(|| median(&extras)) })
    })
}

fn socket_on(interface: &str) -> Result<OwnedFd> {
    let address = nix::ifaddrs::getifaddrs()?
        .filter(|entry| entry.interface_name == interface)
        .find_map(|entry| entry.address?.as_link_addr().copied())
        .context("no veth to send on")?;
    let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    bind(socket.as_raw_fd(), &address)?;
    Ok(socket)
}

/// Returns the nanoseconds for each frame.
fn send_batch(socket: &OwnedFd, mut batch: &mut [libc::mmsghdr]) -> Result<f64> {
    let (start, length) = (Instant::now(), batch.len());
    while !batch.is_empty() {
        // SAFETY: each message points to one of `send`'s buffers, and that to one of its frames,
        // which the kernel only reads.
        let sent = unsafe {
            libc::sendmmsg(socket.as_raw_fd(), batch.as_mut_ptr(), batch.len() as u32, 0)
        };
        match Errno::result(sent) {
            Ok(sent) => batch = &mut batch[sent as usize..],
            // The veth's short queue is full, and this CPU has to empty it.
            Err(Errno::ENOBUFS) => std::thread::yield_now(),
            Err(error) => return Err(error).context("cannot send"),
        }
        ensure!(start.elapsed().as_secs() < 5, "the veth takes no more frames");
    }
    Ok(start.elapsed().as_nanos() as f64 / length as f64)
}

fn message(buffer: &mut libc::iovec) -> libc::mmsghdr {
    // SAFETY: all zeros is a message with no address, no buffers and no flags.
    let mut message: libc::mmsghdr = unsafe { std::mem::zeroed() };
    (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (buffer, 1);
    message
}
