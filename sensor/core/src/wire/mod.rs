//! The wire formats inside LBT-RM and beside it. The LBT-RM headers are in `sensor-ebpf`.

pub mod lbmc;
pub mod lbmr;
