//! `mcp`.

use anyhow::Result;
use futures::FutureExt;

use super::{
    invocation::{Invocation, Output},
    values,
};
use crate::{
    serve::mcp::server::serve,
    sys::{
        progress::say,
        signal::{Stop, catch_suspensions},
    },
};

pub(super) const HELP: &str = r#"Example:
  k3d-gpu mcp --pool data

In an MCP client's settings:
  {"mcpServers": {"k3d-gpu": {"command": "k3d-gpu", "args": ["mcp"]}}}

The model gets only the sandboxes that it makes here. They are deleted when the client exits."#;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Offer only this pool [default: all of k3d-gpu's, except other users' pools with network access or an API key]
    #[arg(long, value_name = "NAME", value_parser = values::pool_name)]
    pool: Option<String>,
}

impl Flags {
    /// stdout is the protocol's, so no report is printed.
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let mut stop = Stop::catch()?;
        // Ctrl-Z in the client's terminal reaches this process too, which must go on renewing the client's sandboxes.
        let _suspensions = catch_suspensions()?;
        let stopped = stop.received().map(drop);
        let connect = || invocation.connect_and_say();
        let outcome = serve(tokio::io::stdin(), tokio::io::stdout(), &connect, self.pool.as_deref(), stopped).await;
        Ok(Output::Exit(outcome.inspect_err(|error| say(format!("error: {error:#}"))).map_or(1, |()| 0)))
    }
}
