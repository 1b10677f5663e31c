//! Listens on this machine's loopback, and tells the user's own connections from those of the machine's other users.

use std::{
    io,
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, geteuid};
use procfs_core::{ExplicitSystemInfo, FromReadSI, net::TcpNetEntries};
use tokio::net::{TcpListener, TcpStream};

use crate::sys::{child, child::Limit, invocation::user_name, variables::sudo_caller};

/// It holds its port on `::1` too, or another user could listen there and get what is sent to `localhost`.
pub(crate) struct Listener {
    ipv4: TcpListener,
    ipv6: Option<TcpListener>,
}

impl Listener {
    /// Port 0 takes a free one.
    pub(crate) async fn bind(port: u16) -> io::Result<Self> {
        loop {
            let ipv4 = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
            match TcpListener::bind((Ipv6Addr::LOCALHOST, ipv4.local_addr()?.port())).await {
                Err(error) if error.kind() == ErrorKind::AddrInUse && port == 0 => {}
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                // Any other error means that the machine has no IPv6.
                ipv6 => return Ok(Self { ipv4, ipv6: ipv6.ok() }),
            }
        }
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.ipv4.local_addr()
    }

    /// Anyone's connection, which must pass `require_own_user` before it is served.
    pub(crate) async fn accept(&mut self) -> TcpStream {
        // axum's waits out an error, such as too many open files.
        let accept = axum::serve::Listener::accept;
        let (stream, _) = match &mut self.ipv6 {
            Some(ipv6) => tokio::select! { it = accept(&mut self.ipv4) => it, it = accept(ipv6) => it },
            None => accept(&mut self.ipv4).await,
        };
        // It fails only for a connection that is gone.
        let _ = stream.set_nodelay(true);
        stream
    }
}

/// The two addresses of a connection.
#[derive(Clone, Copy)]
pub(crate) struct Ends {
    client: SocketAddr,
    server: SocketAddr,
}

impl Ends {
    pub(crate) fn of(stream: &TcpStream) -> io::Result<Self> {
        Ok(Self { client: stream.peer_addr()?, server: stream.local_addr()? })
    }

    /// Fails unless the other end is known to be this process's user, whoever ran it through sudo, or root.
    pub(crate) async fn require_own_user(self) -> Result<()> {
        let Self { client, server } = self;
        let look_up = if cfg!(target_os = "linux") { owner_by_proc } else { owner_by_lsof };
        let owner = tokio::task::spawn_blocking(move || look_up(client, server)).await?;
        let owner = owner.context("cannot tell which user is calling")?;
        let owner =
            owner.context("a caller was refused, since it is another user's or has closed its connection already")?;
        ensure!(
            owner.is_root() || owner == geteuid() || Some(owner) == sudo_caller(),
            "port {} serves only {} and root, not user {owner}, who can run k3d-gpu on another port",
            server.port(),
            user_name()
        );
        Ok(())
    }
}

fn owner_by_proc(client: SocketAddr, server: SocketAddr) -> Result<Option<Uid>> {
    let is_little_endian = cfg!(target_endian = "little");
    let system = ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 0, page_size: 0, is_little_endian };
    // An IPv6 socket can call an IPv4 address, as Java's do.
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        if table.ends_with('6') && !std::fs::exists(table)? {
            continue;
        }
        for socket in TcpNetEntries::from_file(table, &system)?.0 {
            // One that its process has closed has no inode, and shows as root's.
            let is_open = socket.inode != 0;
            if is_open && canonical(socket.local_address) == client && canonical(socket.remote_address) == server {
                return Ok(Some(Uid::from_raw(socket.uid)));
            }
        }
    }
    Ok(None)
}

/// For macOS. Only root's lsof sees the sockets of other users.
fn owner_by_lsof(client: SocketAddr, server: SocketAddr) -> Result<Option<Uid>> {
    let mut lsof = Command::new("/usr/sbin/lsof");
    lsof.args(["-n", "-P", "-w", "-Fun", &format!("-iTCP:{}", client.port())]);
    let listing = child::output(&mut lsof, Limit::Query)?.stdout;
    Ok(owner_in(&String::from_utf8_lossy(&listing), client, server))
}

/// lsof gives a process's user on a line `uID`, and then each of its sockets on a line `nFROM->TO`.
fn owner_in(listing: &str, client: SocketAddr, server: SocketAddr) -> Option<Uid> {
    let (before, _) = listing.split_once(&format!("\nn{client}->{server}\n"))?;
    let mut of_process = before.lines().rev().take_while(|line| !line.starts_with('p'));
    of_process.find_map(|line| line.strip_prefix('u'))?.parse().ok().map(Uid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lsof_names_the_owner_of_the_calling_end_alone() {
        let listing = "p7\nu0\nf9\nn127.0.0.1:80->127.0.0.1:5000\np8\nu501\nf3\nn127.0.0.1:5000->127.0.0.1:80\n\
                       f4\nn[::1]:5000->[::1]:80\np9\nf3\nn127.0.0.1:5001->127.0.0.1:80\n";
        let owner = |client: &str, server: &str| {
            owner_in(listing, client.parse().unwrap(), server.parse().unwrap()).map(Uid::as_raw)
        };
        assert_eq!([owner("127.0.0.1:5000", "127.0.0.1:80"), owner("[::1]:5000", "[::1]:80")], [Some(501); 2]);
        assert_eq!([owner("127.0.0.1:5000", "127.0.0.1:8"), owner("127.0.0.1:5001", "127.0.0.1:80")], [None; 2]);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_socket_that_is_closed_has_no_owner() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = std::net::TcpStream::connect(server).unwrap();
        let client = stream.local_addr().unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(owner_by_proc(client, server).unwrap(), Some(geteuid()));
        drop(stream);
        // Another test's child may hold it between fork and exec.
        assert!((0..1000).any(|_| owner_by_proc(client, server).unwrap().is_none()));
    }
}
