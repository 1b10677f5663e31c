//! The whole command line.

use clap::{Parser, Subcommand};

use super::{cluster, global::Global, mcp, sandbox};

/// A Kubernetes cluster on this machine, with a warm pool of agent sandboxes
///
/// k3d-gpu never overwrites or deletes what is not its own. Beside another installer's agent-sandbox, `sandbox up`
/// refuses and `sandbox up --adopt` adds only the pool. `sandbox down` keeps what others own or use, and says why.
#[derive(Parser)]
#[command(
    name = "k3d-gpu",
    version,
    max_term_width = 110,
    after_help = "\
Example:
  k3d-gpu up && k3d-gpu sandbox up && k3d-gpu sandbox run -- python3 -c 'print(6 * 7)'

Exit codes: 0 done, 1 refused or failed, 2 usage."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(super) command: AnyCommand,
    #[command(flatten)]
    pub(super) global: Global,
}

#[derive(Subcommand)]
pub(super) enum AnyCommand {
    #[command(flatten)]
    Cluster(cluster::ClusterCommand),
    /// Install agent-sandbox or adopt another's, run code in it, and remove only what is k3d-gpu's
    #[command(subcommand, long_about = sandbox::command::ABOUT, after_help = "Example:\n  k3d-gpu sandbox up --adopt --context prod")]
    Sandbox(sandbox::command::SandboxCommand),
    /// Serve sandboxes to an agent, as an MCP server on stdin and stdout
    #[command(after_help = mcp::HELP)]
    Mcp(mcp::Flags),
}
