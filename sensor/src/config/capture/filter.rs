//! Parses the include and exclude lists, and turns each pair into ranges to leave out.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::Deserialize;

/// The first and the last value.
type Range = [u32; 2];

/// An address, or a network such as `10.1.0.0/16`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Addresses(pub Ipv4Net);

impl TryFrom<String> for Addresses {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from));
        network.map(Addresses).map_err(|_| {
            format!("{text:?} is no IPv4 address or network: write \"10.1.2.3\" or \"10.1.0.0/16\"")
        })
    }
}

impl From<Addresses> for Range {
    fn from(Addresses(network): Addresses) -> Range {
        [network.network(), network.broadcast()].map(u32::from)
    }
}

/// A port, or a range such as `"14400-14409"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct PortRange(u16, u16);

impl TryFrom<toml::Value> for PortRange {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(PortRange(first, last)),
            _ => {
                Err(format!("{value} is no port or range of ports: write 14400 or \"14400-14409\""))
            }
        }
    }
}

impl From<PortRange> for Range {
    fn from(PortRange(first, last): PortRange) -> Range {
        [first.into(), last.into()]
    }
}

/// The sorted ranges of values that are excluded, or missing from a non-empty `include`.
pub fn excluded<T: Copy + Into<Range>>(include: &[T], exclude: &[T]) -> Vec<Range> {
    let ranges = |list: &[T]| list.iter().map(|&item| item.into()).collect::<Vec<Range>>();
    let mut excluded = ranges(exclude);
    if !include.is_empty() {
        excluded.extend(gaps(ranges(include)));
    }
    gaps(gaps(excluded))
}

/// The values that are in none of `ranges`, in order. Applied twice, this merges ranges.
fn gaps(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.sort_unstable();
    let mut gaps = Vec::new();
    let mut next = 0;
    for [first, last] in ranges {
        if first > next {
            gaps.push([next, first - 1]);
        }
        let Some(after) = last.checked_add(1) else { return gaps };
        next = next.max(after);
    }
    gaps.push([next, u32::MAX]);
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exclusion_wins_and_neighbours_merge() {
        let include = [PortRange(20, 29), PortRange(10, 19), PortRange(12, 13), PortRange(50, 50)];
        let excluded = excluded(&include, &[PortRange(15, 15), PortRange(28, 35)]);
        assert_eq!(excluded, [[0, 9], [15, 15], [28, 49], [51, u32::MAX]]);
        assert!(super::excluded::<PortRange>(&[], &[]).is_empty());
    }
}
