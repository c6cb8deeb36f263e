//! The XDP program in the kernel, and the daemon on an interface.

mod af_packet;
mod attach;
mod filters;
pub mod forms;
mod interfaces;
mod program;
pub mod replay;
mod traffic;

#[system_test(Host, Root, IP, Tool("ethtool"))]
fn two_queues_give_what_one_does() {
    crate::af_xdp::queues::assert_two_match_one("xdp");
}
