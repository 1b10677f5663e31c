//! Where an address leads. Pure.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;

/// The addresses that a local node's DNS gives to allowed names. The range is reserved, and no network routes it.
pub(crate) const MADE_UP: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(240, 0, 0, 0), 5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    Public,
    /// The user's or the cluster's own network, or a cloud's metadata service.
    Private,
    Loopback,
}

pub(crate) fn reach_of(address: IpAddr) -> Reach {
    match address.to_canonical() {
        IpAddr::V4(address) => of_v4(address),
        IpAddr::V6(address) => of_v6(address),
    }
}

fn of_v4(address: Ipv4Addr) -> Reach {
    match address.octets() {
        // Linux takes 0.0.0.0 for the loopback.
        [0 | 127, ..] => Reach::Loopback,
        // Carrier-grade NAT; IETF's own block; Azure's host agent; multicast and reserved.
        [100, 64..128, ..] | [192, 0, 0, _] | [168, 63, 129, 16] | [224..=255, ..] => Reach::Private,
        _ if address.is_private() || address.is_link_local() => Reach::Private,
        _ => Reach::Public,
    }
}

fn of_v6(address: Ipv6Addr) -> Reach {
    let carrying = |high: u16, low: u16| match of_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low))) {
        Reach::Public => Reach::Public,
        Reach::Private | Reach::Loopback => Reach::Private,
    };
    match address.segments() {
        _ if address.is_loopback() || address.is_unspecified() => Reach::Loopback,
        // NAT64 and 6to4 lead to the IPv4 address within.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => carrying(high, low),
        // Teredo may lead to any.
        [0x2001, 0, ..] => Reach::Private,
        [0x2000..0x4000, ..] => Reach::Public,
        _ => Reach::Private,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_public_only_if_nothing_of_ones_own_can_be_behind_it() {
        let private = "10.42.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 100.100.100.200 169.254.169.254 168.63.129.16 \
                   192.0.0.192 224.0.0.1 255.255.255.255 fd00:ec2::254 fe80::1 fec0::1 ff02::1 ::10.0.0.1 ::ffff:10.0.0.1 \
                   64:ff9b::a00:1 64:ff9b::7f00:1 64:ff9b:1::1 2002:a9fe:a9fe::1 2001:0:1::1";
        let public =
            "203.0.113.7 172.32.0.1 100.128.0.1 223.255.255.255 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::cb00:7107";
        let loopback = "127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 ::1 :: ::ffff:127.0.0.1";
        for (addresses, reach) in [(private, Reach::Private), (public, Reach::Public), (loopback, Reach::Loopback)] {
            for address in addresses.split(' ') {
                assert_eq!(reach_of(address.parse().unwrap()), reach, "{address}");
            }
        }
    }
}
