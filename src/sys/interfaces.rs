//! This host's network interfaces.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use nix::net::if_::{InterfaceFlags, if_nametoindex};
use nix::sys::socket::SockaddrStorage;

/// Whether the address is link-local IPv6, which means nothing without an interface.
pub fn is_scoped(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// One address of an interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub netmask: IpAddr,
    pub loopback: bool,
}

impl Interface {
    /// Whether `peer` is in this address's subnet.
    pub fn is_on_link(&self, peer: IpAddr) -> bool {
        match (self.address, self.netmask, peer) {
            (IpAddr::V4(ours), IpAddr::V4(mask), IpAddr::V4(peer)) => ours & mask == peer & mask,
            (IpAddr::V6(ours), IpAddr::V6(mask), IpAddr::V6(peer)) => ours & mask == peer & mask,
            _ => false,
        }
    }

    /// Whether a packet from this address can pass a router.
    pub fn is_routable(&self) -> bool {
        !self.address.is_loopback() && !is_scoped(self.address)
    }

    /// The interface's own name, where `name` is an address's label such as `eth0:1`.
    pub fn link(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    /// The kernel's number for the interface.
    pub fn index(&self) -> io::Result<u32> {
        Ok(if_nametoindex(self.link())?)
    }

    /// Makes a socket use this interface, whatever the routes say. Before Linux 5.7, that takes
    /// `CAP_NET_RAW`.
    pub fn confine(&self, socket: impl AsFd) -> io::Result<()> {
        let (fd, name) = (socket.as_fd().as_raw_fd(), self.link());
        let (level, option) = (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
        // SAFETY: the name is readable for its length.
        match unsafe { libc::setsockopt(fd, level, option, name.as_ptr().cast(), name.len() as _) }
        {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn attribute(&self, name: &str) -> std::path::PathBuf {
        ["/sys/class/net", self.link(), name].iter().collect()
    }

    /// Whether it is a port of a bridge, which takes all its packets.
    pub fn is_bridge_port(&self) -> bool {
        self.attribute("brport").exists()
    }

    /// The link's speed in Mbit/s, if its driver knows.
    pub fn speed(&self) -> Option<u32> {
        let text = std::fs::read_to_string(self.attribute("speed")).ok()?;
        text.trim().parse().ok().filter(|&speed| speed > 0)
    }

    /// The device's resolved sysfs path; a virtual interface has none.
    pub fn device_path(&self) -> Option<std::path::PathBuf> {
        self.attribute("device").canonicalize().ok()
    }
}

#[derive(Default)]
pub struct Listing {
    /// Every address of every running interface.
    pub running: Vec<Interface>,
    /// The others' addresses. A packet to one of them still stays on this host.
    pub stopped: Vec<Interface>,
}

pub fn list() -> io::Result<Listing> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    };
    let mut listing = Listing::default();
    for entry in nix::ifaddrs::getifaddrs()? {
        let Some((address, netmask)) = entry.address.and_then(ip).zip(entry.netmask.and_then(ip))
        else {
            continue;
        };
        let list = match entry.flags.contains(InterfaceFlags::IFF_RUNNING) {
            true => &mut listing.running,
            false => &mut listing.stopped,
        };
        list.push(Interface {
            name: entry.interface_name,
            address,
            netmask,
            loopback: entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
        });
    }
    Ok(listing)
}
