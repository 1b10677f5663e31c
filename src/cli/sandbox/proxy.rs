//! `sandbox proxy`.

use anyhow::{Context, Result};

use crate::{
    cli::{invocation::Invocation, output::Output},
    process::{progress::say, signal::Stop},
    sandbox::proxy::serve,
};

pub(super) async fn run(port: u16, invocation: &Invocation) -> Result<Output> {
    let cluster = invocation.connect_and_say()?;
    let mut stop = Stop::catch()?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    invocation.announce("url", &format!("http://{}", listener.local_addr()?));
    tokio::select! {
        served = serve(cluster, listener) => served?,
        _ = stop.received() => say("the proxy is stopped; sandboxes are left as they are"),
    }
    Ok(Output::Exit(0))
}
