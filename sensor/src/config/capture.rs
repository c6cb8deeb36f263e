//! `[capture]`: the live capture.

mod filter;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use filter::{Addresses, PortRange, excluded};
use sensor_core::report::StampKind;
use sensor_ebpf::{DenyList, Filter};
use serde::Deserialize;

/// Ultra Messaging's default `mim_outgoing_address` and `mim_destination_port`.
const MIM_DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(224, 10, 10, 21), 14401);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaptureConfig {
    pub xdp_mode: XdpMode,
    pub verdict: Verdict,
    /// A network card drops mirrored frames unless it is in promiscuous mode.
    pub promiscuous: bool,
    /// Memory that the rings of all CPUs and shards share.
    pub ring_bytes: usize,
    /// Memory for the frames of all AF_XDP sockets together.
    pub umem_bytes: usize,
    /// Lets AF_XDP take frames from an interface that the host seems to use.
    pub allow_interface_address: bool,
    /// The CPU of the first packet thread. Each further thread takes the next CPU.
    pub cpu: Option<usize>,
    /// How long a record waits for older ones from other CPUs.
    #[serde(with = "humantime_serde")]
    pub merge_delay: Duration,
    /// The switch's stamps that give each frame its time. Without them, the host's clock does.
    pub timestamps: Option<StampKind>,
    /// Filters sessions by the source's address. An empty include list includes everything.
    pub include_sources: Vec<Addresses>,
    pub exclude_sources: Vec<Addresses>,
    pub include_groups: Vec<Addresses>,
    pub exclude_groups: Vec<Addresses>,
    /// Filters sessions by the group's UDP port.
    pub include_ports: Vec<PortRange>,
    pub exclude_ports: Vec<PortRange>,
    /// Where multicast immediate messages go. They are framed as LBT-RM, and are left out.
    pub mim_destinations: Vec<SocketAddrV4>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum XdpMode {
    /// In the driver if the driver supports XDP, and else in generic mode.
    Auto,
    Driver,
    Generic,
}

/// What the XDP program does with each frame after counting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    /// Costs much less CPU, but the host then gets no traffic from the interface.
    Drop,
}

impl Default for CaptureConfig {
    fn default() -> Self {
        Self {
            xdp_mode: XdpMode::Auto,
            verdict: Verdict::Pass,
            promiscuous: true,
            ring_bytes: 8 << 20,
            umem_bytes: 64 << 20,
            allow_interface_address: false,
            cpu: None,
            merge_delay: Duration::from_micros(500),
            timestamps: None,
            include_sources: Vec::new(),
            exclude_sources: Vec::new(),
            include_groups: Vec::new(),
            exclude_groups: Vec::new(),
            include_ports: Vec::new(),
            exclude_ports: Vec::new(),
            mim_destinations: vec![MIM_DESTINATION],
        }
    }
}

impl CaptureConfig {
    pub fn filter(&self) -> Filter {
        // `check` has already rejected lists that are too long, so `NONE` is never used.
        let [sources, groups, ports] =
            self.excluded().map(|(_, ranges)| DenyList::new(&ranges).unwrap_or(DenyList::NONE));
        Filter { sources, groups, ports }
    }

    pub fn has_filter(&self) -> bool {
        self.excluded().iter().any(|(_, ranges)| !ranges.is_empty())
    }

    fn excluded(&self) -> [(&'static str, Vec<[u32; 2]>); 3] {
        [
            ("sources", excluded(&self.include_sources, &self.exclude_sources)),
            ("groups", excluded(&self.include_groups, &self.exclude_groups)),
            ("ports", excluded(&self.include_ports, &self.exclude_ports)),
        ]
    }

    pub(super) fn check(&self) -> Result<()> {
        super::within("capture.ring_bytes", self.ring_bytes, 64 << 10..=1 << 30)?;
        super::within("capture.umem_bytes", self.umem_bytes, 2 << 20..=2 << 30)?;
        let delays = Duration::ZERO..=Duration::from_millis(100);
        super::within("capture.merge_delay", self.merge_delay, delays)?;
        for (list, ranges) in self.excluded() {
            ensure!(
                ranges.len() <= DenyList::MAX_RANGES,
                "capture.include_{list} and exclude_{list} leave out {} separate ranges, and the most is {}: use fewer, wider ones",
                ranges.len(),
                DenyList::MAX_RANGES
            );
        }
        for (key, groups, sources) in [
            ("include", &self.include_groups, &self.include_sources),
            ("exclude", &self.exclude_groups, &self.exclude_sources),
        ] {
            if let Some(Addresses(group)) = groups.iter().find(|it| !it.0.network().is_multicast())
            {
                bail!(
                    "capture.{key}_groups: {group} is not multicast; a sender's address goes in {key}_sources"
                );
            }
            if let Some(Addresses(source)) = sources.iter().find(|it| it.0.network().is_multicast())
            {
                bail!("capture.{key}_sources: {source} is multicast; a group goes in {key}_groups");
            }
        }
        Ok(())
    }
}
