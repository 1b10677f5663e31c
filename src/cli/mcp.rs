//! `mcp`.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;

use super::{
    invocation::{Invocation, Output},
    sandbox::run::snapshot_of,
    values,
};
use crate::{
    serve::mcp::{server::serve, session::Session},
    sys::{
        progress::say,
        signal::{Stop, catch_suspensions},
    },
};

/// A client may make its first sandbox long after it has started this server.
const LONGEST_IDLE: Duration = Duration::from_secs(7 * 24 * 3600);
pub(super) const HELP: &str = r#"Example:
  k3d-gpu mcp --pool data

In an MCP client's settings:
  {"mcpServers": {"k3d-gpu": {"command": "k3d-gpu", "args": ["mcp"]}}}

The model gets only the sandboxes that it makes here. They are deleted when the client exits."#;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Offer only this pool [default: all of k3d-gpu's, except other users' pools with network access, an API key or volumes]
    #[arg(long, value_name = "NAME", value_parser = values::pool_name)]
    pool: Option<String>,
    /// Give each sandbox the files and the variables that this kept sandbox has now
    #[arg(long, value_name = "NAME", conflicts_with = "pool", value_parser = values::sandbox_name)]
    from: Option<String>,
}

impl Flags {
    /// stdout is the protocol's, so no report is printed.
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let mut stop = Stop::catch()?;
        // Ctrl-Z in the client's terminal reaches this process too, which must go on renewing the client's sandboxes.
        let _suspensions = catch_suspensions()?;
        let connect = || invocation.connect_and_say();
        let serving = async {
            let from = match &self.from {
                Some(name) => {
                    stop.or_interrupted(snapshot_of(&connect()?, Some(name), LONGEST_IDLE), "nothing was made").await?
                }
                None => None,
            };
            let only_pool = from.as_ref().map(|snapshot| snapshot.pool.as_str()).or(self.pool.as_deref());
            let session = Session::new(&connect, only_pool, from.clone());
            let outcome = serve(tokio::io::stdin(), tokio::io::stdout(), session, stop.received().map(drop)).await;
            if let Some(snapshot) = &from {
                snapshot.delete().await;
            }
            outcome
        };
        let outcome: Result<()> = serving.await;
        Ok(Output::Exit(outcome.inspect_err(|error| say(format!("error: {error:#}"))).map_or(1, |()| 0)))
    }
}
