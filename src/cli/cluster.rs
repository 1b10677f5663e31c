//! The commands for the cluster and the machine.

use anyhow::Result;
use clap::Subcommand;

use super::{
    image::ImageCommand,
    invocation::{Invocation, Output, interruptible},
};
use crate::{
    apply::Report,
    cluster::{
        driver::{Driver, Hardware},
        existing, lifecycle, listing,
        listing::{ClusterState, ListedCluster},
    },
    doctor::{gpu_test, machine},
    install::manifest::Manifest,
    sys::{cpus::CpuSet, invocation::as_now, progress::printable, signal::Stop, stdio},
};

/// kubelet runs no more pods on a node.
const MAX_SHARES: i64 = 110;

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Create the cluster, or start it after a stop or a reboot
    #[command(after_help = "Example:\n  k3d-gpu up --driver local --efficient-cpus 8-15")]
    Up {
        /// [default: k3d if k3d and Docker are available, else local]
        #[arg(long)]
        driver: Option<Driver>,
        /// The CPUs to treat as efficiency cores, instead of those detected; the cluster remembers them
        #[arg(long, value_name = "LIST")]
        efficient_cpus: Option<CpuSet>,
        /// Offer each GPU to this many sandboxes, which then share its memory and its faults; the cluster remembers it
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_SHARES))]
        gpu_share: Option<u16>,
        /// Cut a local cluster off from the network: no image pulls, and no network access for pools; the cluster remembers it
        #[arg(long)]
        offline: bool,
        /// Undo --offline; a new cluster is online
        #[arg(long, conflicts_with = "offline")]
        online: bool,
    },
    /// Stop the cluster and keep its data; `up` starts it again
    #[command(after_help = "Example:\n  k3d-gpu stop --cluster lab")]
    Stop {
        /// Stop even if kept sandboxes would lose their files
        #[arg(long)]
        force: bool,
    },
    /// List k3d-gpu's clusters, with their driver, state and disk use
    #[command(after_help = "Example:\n  k3d-gpu list")]
    List,
    /// Remove the cluster that `up` made, with everything in it
    #[command(after_help = "Example:\n  k3d-gpu down --cluster ci")]
    Down,
    /// Run nvidia-smi in a pod
    #[command(after_help = "Example:\n  k3d-gpu test")]
    Test,
    /// Check this machine and its cluster, and say how to fix what is wrong
    #[command(after_help = "Example:\n  k3d-gpu doctor -o json")]
    Doctor {
        /// Print the script that installs the local driver's programs
        #[arg(long)]
        setup_script: bool,
        /// The shell k3d-gpu's spelling of `-o json`
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Print the end of the cluster's logs
    #[command(after_help = "Example:\n  k3d-gpu logs kubelet --tail 200")]
    Logs {
        /// One service of a local cluster
        service: Option<String>,
        /// How many lines of each log
        #[arg(long, value_name = "N", default_value_t = 40)]
        tail: usize,
    },
    /// Print the cluster's kubeconfig
    #[command(
        after_help = "Examples:\n  k3d-gpu kubeconfig > gpu.yaml\n  export KUBECONFIG=$(k3d-gpu kubeconfig --path)"
    )]
    Kubeconfig {
        /// Print only the path of a file that holds it
        #[arg(long)]
        path: bool,
    },
    /// Import, list and remove the cluster's images, or build a pool's image
    #[command(subcommand, after_help = "Example:\n  k3d-gpu image import python.tar")]
    Image(ImageCommand),
    /// Print the manifest that `sandbox up` applies, as a starting point for --manifest
    #[command(after_help = "Example:\n  k3d-gpu manifest > agent-sandbox.yml")]
    Manifest,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(k3d-gpu completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the version
    #[command(after_help = "Example:\n  k3d-gpu version")]
    Version,
}

impl ClusterCommand {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let target = &invocation.target;
        Ok(match self {
            Self::Up { driver, efficient_cpus, gpu_share, offline, online } => {
                let online = (online || offline).then_some(online);
                let hardware = Hardware { efficient: efficient_cpus, gpu_share, online };
                Output::Report(lifecycle::up(target, driver, hardware, &mut Stop::catch()?).await?)
            }
            Self::Stop { force } => {
                interruptible(lifecycle::stop(target, force), "`k3d-gpu list` shows whether the cluster runs").await?
            }
            Self::List => list()?,
            Self::Down => {
                interruptible(
                    lifecycle::down(target),
                    &format!("`{}` removes what is left", as_now("down", &target.cluster)),
                )
                .await?
            }
            Self::Test => Output::Text(
                "output",
                printable(&gpu_test::run(&invocation.connect_and_say()?, &mut Stop::catch()?).await?),
            ),
            Self::Doctor { setup_script: true, .. } => Output::Text("script", machine::SETUP_SCRIPT.into()),
            Self::Doctor { .. } => Output::Report(machine::run(target).await),
            Self::Logs { service, tail } => {
                Output::Text("log", printable(&existing::logs_of(&target.cluster, service.as_deref(), tail)?))
            }
            Self::Kubeconfig { path: true } => {
                let file = existing::kubeconfig_file(&target.cluster)?;
                let file = file.to_string_lossy();
                Output::Both(Report::default().with("path", &file), format!("{file}\n"))
            }
            Self::Kubeconfig { path: false } => {
                let kubeconfig = existing::kubeconfig_of(&target.cluster)?;
                stdio::make_stdout_private("the kubeconfig holds the administrator's credentials")?;
                Output::Text("kubeconfig", kubeconfig)
            }
            Self::Image(command) => command.run(invocation).await?,
            Self::Manifest => Output::Text("manifest", Manifest::text()?),
            Self::Completions { shell } => Output::Completions(shell),
            Self::Version => {
                Output::Both(Report::default().with("version", crate::VERSION), format!("k3d-gpu {}\n", crate::VERSION))
            }
        })
    }
}

fn list() -> Result<Output> {
    let row = |cluster: &ListedCluster| {
        let state = match cluster.state {
            ClusterState::Running => "running",
            ClusterState::Stopped => "stopped",
            ClusterState::Damaged => "damaged",
        };
        let disk = cluster.disk_bytes.map_or("unknown".into(), |bytes| indicatif::HumanBytes(bytes).to_string());
        [cluster.name.clone(), cluster.driver.into(), state.into(), disk]
    };
    let listing = listing::list()?;
    let report = Report { warnings: listing.warnings, ..Report::default() };
    Ok(Output::table(
        report.with("clusters", &listing.clusters),
        ["NAME", "DRIVER", "STATE", "DISK"],
        listing.clusters.iter().map(row),
    ))
}
