//! The `sandbox` commands.

use anyhow::Result;
use clap::Subcommand;

use super::{batch, copy, down, forward, list, proxy, run, up, up::ManifestFlag};
use crate::{
    cli::{
        invocation::{Invocation, Output},
        values,
    },
    doctor::{pools::CheckTime, status::status},
    k8s::text,
    sandbox::remove::remove,
};

pub(crate) const ABOUT: &str = "\
Install agent-sandbox, manage its pools, and run code in sandboxes

k3d-gpu owns what carries the label app.kubernetes.io/managed-by=k3d-gpu and no sign of another installer. Where another \
installer (Helm, Argo CD, kubectl) owns the controller or the CRDs, `up` refuses and changes nothing; `up --adopt` \
borrows that controller and adds only the profile, a template and a warm pool in namespace agent-sandbox.

`down` removes the profile. It keeps the controller and the CRDs if another installer owns them, if anyone else has sandbox \
objects, or if other pods run beside the controller, and it says what it kept and why.";

#[derive(Subcommand)]
pub(crate) enum SandboxCommand {
    /// Install agent-sandbox and a warm pool; refuses if another installer owns it, unless --adopt
    #[command(
        after_help = "Examples:\n  k3d-gpu sandbox up --replicas 2 --cpu 500m\n  k3d-gpu sandbox up -f sandboxes.yaml\n  k3d-gpu sandbox up --adopt --context prod"
    )]
    Up(Box<up::Flags>),
    /// Remove what k3d-gpu owns; keeps what others own or use, and says why
    ///
    /// Deletes k3d-gpu's pools and their claims first. Deletes the controller and the CRDs only if k3d-gpu owns them, no
    /// other sandbox object exists, and nothing else runs in agent-sandbox-system. Deletes a namespace only if nothing
    /// else is in it. Exits 0 even if it keeps something, unless you give --strict.
    #[command(after_help = "Examples:\n  k3d-gpu sandbox down --dry-run\n  k3d-gpu sandbox down --pool data")]
    Down(down::Flags),
    /// Show who owns each part and whether it works; exits 1 if something is wrong
    #[command(after_help = "Example:\n  k3d-gpu sandbox status -o json")]
    Status(ManifestFlag),
    /// List the pools, with their sandboxes, images, limits and network
    #[command(after_help = "Example:\n  k3d-gpu sandbox pools")]
    Pools,
    /// List the connections that the gateway allowed and refused
    #[command(after_help = "Example:\n  k3d-gpu sandbox traffic --pool data")]
    Traffic {
        /// Show only this pool's connections
        #[arg(long, value_name = "NAME", value_parser = values::pool_name)]
        pool: Option<String>,
    },
    /// Print none, k3d-gpu or other, for other installers' scripts
    #[command(after_help = "Example:\n  k3d-gpu sandbox owner --context prod")]
    Owner(ManifestFlag),
    /// Run a command in a fresh sandbox, as `docker run --rm` does
    #[command(after_help = run::HELP)]
    Run(run::RunFlags),
    /// Run many jobs from JSON lines, each in a fresh container
    #[command(after_help = batch::HELP)]
    Batch(batch::Flags),
    /// Run a command in a kept sandbox
    #[command(after_help = "Example:\n  k3d-gpu sandbox exec -t sb-4k2m9x1q -- sh")]
    Exec(run::ExecFlags),
    /// Copy files and folders into or out of a kept sandbox
    #[command(
        after_help = "Examples:\n  k3d-gpu sandbox cp ./project sb-4k2m9x1q:/app\n  k3d-gpu sandbox cp sb-4k2m9x1q:/app/out.csv ."
    )]
    Cp(copy::Flags),
    /// Forward a port on localhost to a kept sandbox, and print the address
    #[command(after_help = "Example:\n  k3d-gpu sandbox forward sb-4k2m9x1q 9000:8000")]
    Forward(forward::Flags),
    /// List the sandboxes in use
    #[command(after_help = "Example:\n  k3d-gpu sandbox ls")]
    Ls,
    /// Remove sandboxes that k3d-gpu made, or that the SDK claimed from its pools; refuses any other
    #[command(after_help = "Example:\n  k3d-gpu sandbox rm sb-4k2m9x1q")]
    Rm {
        #[arg(required = true, value_name = "NAME", value_parser = values::sandbox_name)]
        names: Vec<String>,
    },
    /// Serve the sandbox router's protocol on loopback, for the SDK's SandboxDirect mode
    #[command(after_help = "Example:\n  k3d-gpu sandbox proxy --port 8080")]
    Proxy {
        /// The port to listen on; 0 picks a free port
        #[arg(long, value_name = "N", default_value_t = 8080)]
        port: u16,
    },
}

impl SandboxCommand {
    pub(crate) async fn run(self, invocation: &Invocation) -> Result<Output> {
        match self {
            Self::Up(flags) => flags.run(invocation).await,
            Self::Down(flags) => flags.run(invocation).await,
            Self::Status(manifest) => {
                status(&manifest.install(None, || invocation.connect())?, CheckTime::Any).await.map(Output::Report)
            }
            Self::Owner(manifest) => {
                let report = manifest.install(None, || invocation.connect())?.owner().await?;
                let owner = format!("{}\n", report.details.get("owner").map_or("", text));
                Ok(Output::Both(report, owner))
            }
            Self::Run(flags) => flags.run(invocation).await,
            Self::Batch(flags) => flags.run(invocation).await,
            Self::Exec(flags) => flags.run(invocation).await,
            Self::Cp(flags) => flags.run(invocation).await,
            Self::Forward(flags) => flags.run(invocation).await,
            Self::Pools => list::pools(invocation).await,
            Self::Traffic { pool } => list::traffic(pool.as_deref(), invocation).await,
            Self::Ls => list::sandboxes(invocation).await,
            Self::Rm { names } => remove(&invocation.connect_and_say()?, &names).await.map(Output::Report),
            Self::Proxy { port } => proxy::run(port, invocation).await,
        }
    }
}
