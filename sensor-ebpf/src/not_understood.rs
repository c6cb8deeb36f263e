//! Headers that may hide LBT-RM, but that the classifier cannot read. A user who finds no session
//! is told the commonest.

use bytemuck::{Pod, Zeroable};

/// Frames that switches and hosts send on any link: ARP, slow protocols, 802.1X, LLDP, PTP and
/// loop detection.
const LINK_PROTOCOLS: [u16; 6] = [0x0806, 0x8809, 0x888e, 0x88cc, 0x88f7, 0x9000];
/// A smaller value is the length of an 802.3 frame, such as STP's.
const FIRST_ETHERTYPE: u16 = 0x0600;

/// A [`Layer`], and the number that names the header there.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct NotUnderstood(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    EtherType = 1,
    IpProtocol,
    GreProtocol,
    UdpPort,
    /// The number is that of the tunnels that can be read, one inside the other.
    TooManyTunnels,
}

impl NotUnderstood {
    pub const NOTHING: Self = Self(0);

    #[inline(always)]
    pub fn new(layer: Layer, number: u16) -> Self {
        Self((layer as u32) << 16 | u32::from(number))
    }

    #[inline(always)]
    pub(crate) fn ethertype(ethertype: u16) -> Self {
        Self::new(Layer::EtherType, ethertype)
    }

    pub fn parts(self) -> Option<(Layer, u16)> {
        use Layer::*;
        let mut layers = [EtherType, IpProtocol, GreProtocol, UdpPort, TooManyTunnels].into_iter();
        layers.find(|&it| it as u32 == self.0 >> 16).map(|layer| (layer, self.0 as u16))
    }

    #[inline(always)]
    fn may_hide_ip(self) -> bool {
        self.0 >= Self::ethertype(FIRST_ETHERTYPE).0
            && !(self.0 >> 16 == Layer::EtherType as u32
                && LINK_PROTOCOLS.contains(&(self.0 as u16)))
    }
}

/// Counts frames by the header that was not understood. Two headers that share a place cancel each
/// other out, so the commonest keeps its place and each count is a lower bound.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct NotUnderstoodCounts([Count; 16]);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
struct Count {
    header: NotUnderstood,
    padding: u32,
    frames: u64,
}

impl NotUnderstoodCounts {
    #[inline(always)]
    pub fn add(&mut self, header: NotUnderstood) {
        if header.may_hide_ip() {
            let count = &mut self.0[(header.0.wrapping_mul(0x9e37_79b1) >> 28) as usize];
            if count.frames == 0 {
                count.header = header;
            }
            count.frames = if count.header == header { count.frames + 1 } else { count.frames - 1 };
        }
    }

    /// The header with the most frames in all of `counts` together, and that number.
    pub fn commonest<'a>(
        counts: impl Iterator<Item = &'a Self> + Clone,
    ) -> Option<(NotUnderstood, u64)> {
        let at = |place: usize| counts.clone().map(move |it| it.0[place]);
        let at = &at;
        let totals = (0..Self::default().0.len()).flat_map(|place| {
            let of = move |header| at(place).filter(move |it| it.header == header);
            let counted = at(place).filter(|it| it.frames > 0);
            counted.map(move |it| (it.header, of(it.header).map(|it| it.frames).sum()))
        });
        totals.max_by_key(|&(header, frames)| (frames, header))
    }
}
