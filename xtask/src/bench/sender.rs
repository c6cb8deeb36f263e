//! Sends a fixed number of frames into the veth, through its queueing discipline.
#![allow(unsafe_code, reason = "nix's sendmmsg fills in its headers while the clock runs")]

use std::os::fd::AsRawFd;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, bind, socket};

use super::mirror::{self, SWITCH};
use super::table::median;

pub struct Sent {
    /// Frames a second, as achieved.
    pub rate: f64,
    /// Nanoseconds a frame in the kernel, where a veth runs the receiving side's path too. It is
    /// the median batch's, which leaves out the times when the CPU was taken away.
    pub busy: f64,
}

pub fn send(frames: &[&[u8]], rate: f64) -> Result<Sent> {
    let address = nix::ifaddrs::getifaddrs()?
        .filter(|entry| entry.interface_name == SWITCH)
        .find_map(|entry| entry.address?.as_link_addr().copied())
        .context("no veth to send on")?;
    let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    bind(socket.as_raw_fd(), &address)?;
    mirror::on_senders_cpu(|| {
        let buffer = |frame: &&[u8]| libc::iovec {
            iov_base: frame.as_ptr().cast_mut().cast(),
            iov_len: frame.len(),
        };
        let mut buffers: Vec<_> = frames.iter().map(buffer).collect();
        let mut messages: Vec<_> = buffers.iter_mut().map(message).collect();
        let (start, mut busy) = (Instant::now(), Vec::new());
        mirror::pace(&mut messages, rate, |mut batch| {
            let (batch_start, length) = (Instant::now(), batch.len());
            while !batch.is_empty() {
                // SAFETY: each message points to one of `buffers`, and that to one of `frames`,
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
                ensure!(batch_start.elapsed().as_secs() < 5, "the veth takes no more frames");
            }
            busy.push(batch_start.elapsed().as_nanos() as f64 / length as f64);
            Ok(())
        })?;
        let rate = frames.len() as f64 / start.elapsed().as_secs_f64();
        Ok(Sent { rate, busy: median(&busy) })
    })
}

fn message(buffer: &mut libc::iovec) -> libc::mmsghdr {
    // SAFETY: all zeros is a message with no address, no buffers and no flags.
    let mut message: libc::mmsghdr = unsafe { std::mem::zeroed() };
    (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (buffer, 1);
    message
}
