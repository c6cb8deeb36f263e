//! The facts about each driver, as read from its source.

use Counter::{Fifo, Missed, Named, Over};

/// The standard `rx_dropped` is not among these. The kernel adds to it the frames that the host
/// has no use for, which is most frames on a mirror port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counter {
    /// The driver's own, by its name in `ethtool -S`.
    Named(&'static str),
    Missed,
    Fifo,
    Over,
    Length,
    Crc,
}

pub struct Driver {
    /// As `ethtool -i` shows it.
    name: &'static str,
    /// One list for each place where the card drops. The counters in a list may count the same
    /// frames, so only the highest is used.
    pub(super) overruns: &'static [&'static [Counter]],
    /// The largest MTU for driver mode without frags, with pages of 4 KiB.
    pub max_mtu: Option<u32>,
    /// Whether some versions take a larger MTU, for a program with frags.
    pub may_have_frags: bool,
    /// Whether XDP needs half of the channels for itself.
    pub needs_half_of_channels: bool,
    pub(super) refuses_dcb: bool,
}

const OTHER: Driver = Driver {
    name: "",
    overruns: &[&[Missed, Fifo, Over]],
    max_mtu: None,
    may_have_frags: true,
    needs_half_of_channels: false,
    refuses_dcb: false,
};

const KNOWN: &[Driver] = &[
    Driver {
        name: "mlx5_core",
        overruns: &[&[Named("rx_out_of_buffer"), Missed], &[Named("rx_discards_phy")]],
        max_mtu: Some(3498),
        ..OTHER
    },
    Driver {
        name: "ice",
        overruns: &[&[Named("rx_dropped")], &[Named("rx_dropped.nic"), Missed]],
        max_mtu: Some(3046),
        ..OTHER
    },
    Driver {
        name: "i40e",
        // Older kernels and Intel's own driver count overruns in `rx_dropped`.
        overruns: &[&[Named("rx_dropped"), Missed], &[Named("port.rx_dropped")]],
        max_mtu: Some(3046),
        ..OTHER
    },
    Driver {
        name: "ixgbe",
        overruns: &[&[Named("rx_no_dma_resources")], &[Missed]],
        max_mtu: Some(3050),
        may_have_frags: false,
        refuses_dcb: true,
        ..OTHER
    },
    Driver {
        name: "sfc",
        overruns: &[&[Named("port_rx_nodesc_drops")], &[Named("port_rx_overflow"), Fifo]],
        max_mtu: Some(3530),
        may_have_frags: false,
        ..OTHER
    },
    // The counters `*_allowance_exceeded` are left out: they include frames that were only queued.
    Driver {
        name: "ena",
        overruns: &[&[Over]],
        max_mtu: Some(3498),
        needs_half_of_channels: true,
        ..OTHER
    },
];

impl Driver {
    pub fn named(name: &str) -> &'static Driver {
        KNOWN.iter().find(|it| it.name == name).unwrap_or(&OTHER)
    }
}
