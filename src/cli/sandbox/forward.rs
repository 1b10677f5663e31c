//! `sandbox forward`.

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::net::TcpStream;

use super::run::find_kept;
use crate::{
    cli::{
        invocation::{Invocation, Output},
        values,
    },
    k8s::Connection,
    sandbox::{find, forward},
    serve::listener::{Ends, Listener},
    sys::{progress::say, signal::Stop},
};

#[derive(Clone, Copy)]
struct Ports {
    local: Option<u16>,
    remote: u16,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// As `sandbox ls` shows it
    #[arg(value_parser = values::sandbox_name)]
    name: String,
    /// The local port and the sandbox's port; LOCAL 0 picks a free port [default LOCAL: the same, if it is free]
    #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: Ports,
}

fn ports(text: &str) -> Result<Ports, &'static str> {
    const SHAPE: &str = "write a port such as 8000, or two such as 9000:8000";
    let (local, remote) = match text.split_once(':') {
        Some(("", remote)) => (Some(0), remote),
        Some((local, remote)) => (Some(local.parse().or(Err(SHAPE))?), remote),
        None => (None, text),
    };
    Ok(Ports { local, remote: remote.parse().ok().filter(|port| *port > 0).ok_or(SHAPE)? })
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let cluster = invocation.connect()?;
        forward::require_reachable(&cluster, &find_kept(&cluster, &self.name).await?).await?;
        let mut stop = Stop::catch()?;
        let mut listener = self.listen().await?;
        invocation.announce("address", &listener.address()?.to_string());
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                caller = listener.accept() => open.push(self.carry(&cluster, caller)),
                Some(outcome) = open.next() => outcome.unwrap_or_else(|error| say(format!("warning: {error:#}"))),
                _ = stop.received() => return Ok(Output::Exit(0)),
            }
        }
    }

    async fn listen(&self) -> Result<Listener> {
        let port = self.ports.local.unwrap_or(self.ports.remote);
        match Listener::bind(port).await {
            Err(_) if self.ports.local.is_none() => Ok(Listener::bind(0).await?),
            listener => listener.with_context(|| format!("cannot listen on port {port}; choose another, or 0")),
        }
    }

    /// The sandbox is found anew each time, since another may have taken its pod's name.
    async fn carry(&self, cluster: &Connection, caller: TcpStream) -> Result<()> {
        let Self { name, ports: Ports { remote, .. } } = self;
        let cluster = cluster.afresh();
        Ends::of(&caller)?.require_own_user().await?;
        let (forward, far) = forward::open(&cluster, &find::named(&cluster, name).await?.handle, *remote).await?;
        // A caller may go when it likes.
        let _ = forward::join(caller, far).await;
        match forward.node_error(*remote).await {
            Some(why) if why.contains("refused") => anyhow::bail!("nothing listens on port {remote} in {name}"),
            _ => Ok(()),
        }
    }
}
