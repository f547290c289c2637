//! How a port is named to peers, and which local port goes with which remote one.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;

use crate::sys::bytes::Reader;
use crate::sys::interfaces::Interface;
use crate::sys::verbs::LinkLayer;

/// Where a context takes requests for connections on one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locator {
    pub layer: LinkLayer,
    pub gid: Ipv6Addr,
    /// Zero on Ethernet.
    pub lid: u16,
    /// The number of its datagram queue pair, which has 24 bits.
    pub number: u32,
    /// Gbit/s.
    pub speed: u16,
    pub abilities: Abilities,
    /// How many queue pairs it takes to fill the port: 1 to `MAX_PATHS`.
    pub paths: u8,
}

pub const MAX_PATHS: usize = 4;

/// What can carry a connection to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    pub reliable: bool,
    pub datagrams: bool,
    /// Its device does the atomics on its context's memory.
    pub atomics: bool,
}

impl Abilities {
    /// What can carry a connection between two ports.
    pub fn and(self, other: Self) -> Self {
        Self {
            reliable: self.reliable && other.reliable,
            datagrams: self.datagrams && other.datagrams,
            atomics: self.reliable && other.atomics,
        }
    }
}

/// The top byte of the number holds the layer (2 bits), the abilities (3), the paths (2), and whether
/// the GID is an IPv4 address.
const LAYERS: [LinkLayer; 3] = [LinkLayer::InfiniBand, LinkLayer::RoceV1, LinkLayer::RoceV2];
const IPV4: u32 = 1 << 31;

impl Locator {
    /// 10 bytes for RoCE on IPv4, 22 on IPv6, and 24 for InfiniBand.
    pub fn to_bytes(self) -> ArrayVec<u8, 48> {
        let ipv4 = self.gid.to_ipv4_mapped();
        let Abilities {
            reliable,
            datagrams,
            atomics,
        } = self.abilities;
        let abilities = u32::from(reliable) | u32::from(datagrams) << 1 | u32::from(atomics) << 2;
        let top = self.layer as u32 | abilities << 2 | u32::from(self.paths - 1) << 5;
        let head = self.number | top << 24 | ipv4.map_or(0, |_| IPV4);
        let mut bytes: ArrayVec<_, _> = head.to_le_bytes().into_iter().collect();
        bytes.extend(self.speed.to_le_bytes());
        match ipv4 {
            Some(address) => bytes.extend(address.octets()),
            None => bytes.extend(self.gid.octets()),
        }
        if self.layer == LinkLayer::InfiniBand {
            bytes.extend(self.lid.to_le_bytes());
        }
        bytes
    }

    pub fn parse(bytes: &mut Reader<'_>) -> Option<Self> {
        let (head, speed) = (bytes.u32()?, bytes.u16()?);
        let layer = *LAYERS.get((head >> 24 & 3) as usize)?;
        let gid = match head & IPV4 {
            0 => bytes.array::<16>()?.into(),
            _ => Ipv4Addr::from(bytes.array::<4>()?).to_ipv6_mapped(),
        };
        let lid = if layer == LinkLayer::InfiniBand {
            bytes.u16()?
        } else {
            0
        };
        Some(Self {
            layer,
            gid,
            lid,
            number: head & 0xff_ffff,
            speed,
            abilities: Abilities {
                reliable: head >> 26 & 1 != 0,
                datagrams: head >> 27 & 1 != 0,
                atomics: head >> 28 & 1 != 0,
            },
            paths: (head >> 29 & 3) as u8 + 1,
        })
    }

    pub fn shares_prefix(&self, gid: Ipv6Addr) -> bool {
        self.gid.segments()[..4] == gid.segments()[..4]
    }

    /// `None` if no packet can get to `other`; else whether it takes a router.
    fn is_routed_to(&self, other: &Self, interfaces: &[Interface]) -> Option<bool> {
        let [ours, theirs] = [self, other].map(|it| IpAddr::V6(it.gid).to_canonical());
        let both = self.abilities.and(other.abilities);
        // A fabric with no LIDs, such as EFA, is not joined to one that has them.
        let fabric = |it: &Self, ip: IpAddr| (it.layer, ip.is_ipv4(), it.lid == 0);
        if fabric(self, ours) != fabric(other, theirs) || !(both.reliable || both.datagrams) {
            return None;
        }
        Some(match interfaces.iter().find(|it| it.address == ours) {
            Some(interface) => !interface.is_on_link(theirs),
            None => !self.shares_prefix(other.gid),
        })
    }
}

/// Pairs of indices, best first, given each side's ports best first. Bandwidth counts most, then
/// whether a router lies between. No port is used twice while it has an unused partner, so the first
/// pairs are separate rails; those after are for failover.
pub fn pairs(
    local: &[Locator],
    remote: &[Locator],
    interfaces: &[Interface],
) -> Vec<(usize, usize)> {
    let all = (0..remote.len()).flat_map(|to| (0..local.len()).map(move |from| (from, to)));
    let mut usable: Vec<_> = all
        .filter_map(|(from, to)| {
            Some((local[from].is_routed_to(&remote[to], interfaces)?, from, to))
        })
        .collect();
    usable.sort_by_key(|&(is_routed, from, to)| {
        let (ours, theirs) = (&local[from], &remote[to]);
        let is_reliable = ours.abilities.and(theirs.abilities).reliable;
        (
            !is_reliable,
            Reverse(ours.speed.min(theirs.speed)),
            is_routed,
        )
    });
    let mut chosen: Vec<(usize, usize)> = Vec::new();
    for may_share in [0, 1] {
        for &(_, from, to) in &usable {
            let shared = [
                chosen.iter().any(|it| it.0 == from),
                chosen.iter().any(|it| it.1 == to),
            ];
            if shared.into_iter().filter(|&it| it).count() <= may_share {
                chosen.push((from, to));
            }
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locator(layer: LinkLayer, gid: &str) -> Locator {
        let lid = if layer == LinkLayer::InfiniBand {
            0x1234
        } else {
            0
        };
        Locator {
            layer,
            gid: gid.parse().unwrap(),
            lid,
            number: 0xab_cdef,
            speed: 400,
            abilities: Abilities {
                reliable: true,
                datagrams: false,
                atomics: true,
            },
            paths: 4,
        }
    }

    fn roce(address: &str) -> Locator {
        locator(LinkLayer::RoceV2, &format!("::ffff:{address}"))
    }

    #[test]
    fn locators_are_short_and_survive_packing() {
        let v6 = locator(LinkLayer::RoceV1, "fe80::1");
        for (it, len) in [
            (roce("192.0.2.1"), 10),
            (v6, 22),
            (locator(LinkLayer::InfiniBand, "fe80::2"), 24),
        ] {
            let bytes = it.to_bytes();
            assert_eq!(
                (bytes.len(), Locator::parse(&mut Reader(&bytes))),
                (len, Some(it))
            );
            assert_eq!(Locator::parse(&mut Reader(&bytes[..len - 1])), None);
        }
    }

    #[test]
    fn rails_come_first_then_spares() {
        let two = [roce("192.0.2.1"), roce("192.0.2.2")];
        assert_eq!(pairs(&two, &two, &[]), [(0, 0), (1, 1)]);
        assert_eq!(pairs(&two, &two[1..], &[]), [(0, 0), (1, 0)]);
        assert_eq!(pairs(&two[..1], &two, &[]), [(0, 0), (0, 1)]);
        assert_eq!(
            pairs(&two, &[locator(LinkLayer::InfiniBand, "fe80::2")], &[]),
            []
        );
    }

    #[test]
    fn a_fast_routed_pair_comes_before_a_slow_one_on_the_link() {
        let slow = |gid| Locator {
            speed: 25,
            ..locator(LinkLayer::RoceV2, gid)
        };
        let local = [
            locator(LinkLayer::RoceV2, "2001:db8:1::1"),
            slow("2001:db8::1"),
        ];
        let remote = [
            locator(LinkLayer::RoceV2, "2001:db8:2::1"),
            slow("2001:db8::2"),
        ];
        assert_eq!(pairs(&local, &remote, &[]), [(0, 0), (1, 1)]);
    }

    #[test]
    fn a_port_pairs_within_its_subnet() {
        let interfaces = ["192.0.2.1", "198.51.100.1"].map(|address| Interface {
            name: String::new(),
            address: address.parse().unwrap(),
            netmask: [255, 255, 255, 0].into(),
            loopback: false,
        });
        let (local, remote) = (
            ["192.0.2.1", "198.51.100.1"].map(roce),
            ["198.51.100.2", "192.0.2.2"].map(roce),
        );
        assert_eq!(pairs(&local, &remote, &interfaces), [(1, 0), (0, 1)]);
    }
}
