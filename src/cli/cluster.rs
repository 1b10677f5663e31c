//! The commands for the cluster and the machine.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{CommandFactory, Subcommand};

use super::{Cli, Context, Output};
use crate::{
    apply::Report,
    cluster::{self, Driver, Existing, doctor, gpu_test},
    finding::{Finding, Reason},
    host::cpuset::CpuSet,
    install::Manifest,
    progress::printable,
    signal::Stop,
};

#[derive(Subcommand)]
pub enum Command {
    /// Bring the cluster up, or back after a reboot; one that runs is left as it is
    #[command(after_help = "Example:\n  k3d-gpu up --driver local --efficient-cpus 8-15")]
    Up {
        /// [default: k3d where k3d and Docker answer, else local]
        #[arg(long)]
        driver: Option<Driver>,
        /// The CPUs to treat as efficiency cores, instead of those detected; the cluster remembers them
        #[arg(long, value_name = "LIST")]
        efficient_cpus: Option<CpuSet>,
    },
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
    #[command(after_help = "Example:\n  k3d-gpu kubeconfig > gpu.yaml")]
    Kubeconfig,
    /// Load images into the cluster
    #[command(subcommand, after_help = "Example:\n  k3d-gpu image import python.tar")]
    Image(Image),
    /// Print the manifest that `sandbox up` applies, as a start for --manifest
    #[command(after_help = "Example:\n  k3d-gpu manifest > agent-sandbox.yml")]
    Manifest,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(k3d-gpu completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the version
    #[command(after_help = "Example:\n  k3d-gpu version")]
    Version,
}

#[derive(Subcommand)]
pub enum Image {
    /// Load the images in a tar file, as `docker save` writes it
    #[command(after_help = "Example:\n  k3d-gpu image import python.tar")]
    Import {
        #[arg(required_unless_present = "builtin")]
        file: Option<PathBuf>,
        /// Load the built-in controller and runtime into a k3d cluster
        #[arg(long, conflicts_with = "file")]
        builtin: bool,
    },
}

impl Command {
    pub fn asks_for_json(&self) -> bool {
        matches!(self, Self::Doctor { json: true, .. })
    }

    pub(super) async fn run(self, context: &Context) -> Result<Output> {
        let target = &context.target;
        let existing = || Existing::require(&target.cluster);
        Ok(match self {
            Self::Up { driver, efficient_cpus } => {
                Output::Report(cluster::up(target, driver, efficient_cpus, &mut Stop::catch()?).await?)
            }
            Self::Down => {
                let mut stop = Stop::catch()?;
                tokio::select! {
                    report = cluster::down(target) => Output::Report(report?),
                    _ = stop.received() => bail!(Finding::new(Reason::Interrupted, "interrupted; `k3d-gpu down` removes what is left")),
                }
            }
            Self::Test => Output::Text(
                "output",
                printable(&gpu_test::run(&context.connect_and_say()?, &mut Stop::catch()?).await?),
            ),
            Self::Doctor { setup_script: true, .. } => Output::Text("script", doctor::SETUP_SCRIPT.into()),
            Self::Doctor { .. } => Output::Report(doctor::run(target).await),
            Self::Logs { service, tail } => {
                Output::Text("log", printable(&existing()?.logs(service.as_deref(), tail)?))
            }
            Self::Kubeconfig => Output::Text("kubeconfig", existing()?.kubeconfig()?),
            Self::Image(Image::Import { file, .. }) => {
                Output::Report(existing()?.import(target, file.as_deref()).await?)
            }
            Self::Manifest => Output::Text("manifest", Manifest::text()?),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "k3d-gpu", &mut script);
                Output::Text("script", String::from_utf8(script)?)
            }
            Self::Version => {
                Output::Both(Report::default().with("version", crate::VERSION), format!("k3d-gpu {}\n", crate::VERSION))
            }
        })
    }
}
