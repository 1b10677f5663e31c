//! `sandbox up`.

use std::path::PathBuf;

use anyhow::Result;

use super::setup::{ManifestFlag, mode};
use crate::{
    apply::report::Outcome,
    checks::status::up_and_check,
    cli::{invocation::Invocation, output::Output, values},
    cluster::abilities::Abilities,
    install::options::{Controller, Options},
    k8s::{connection::Connection, quantity::Quantity},
    process::signal::Stop,
    profile::{options::Cores, remote::Endpoint, wanted::WantedPool},
};

const FLAGS_OF_THE_POOL: [&str; 8] = ["replicas", "cpu", "memory", "cores", "image", "gpu", "remote", "no_remote"];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// kubernetes-sigs/agent-sandbox, as pinned
    Upstream,
    /// This binary, in an image that needs no registry
    Builtin,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Make or change the pools of this file, and no other
    #[arg(short, long, value_name = "FILE", conflicts_with_all = FLAGS_OF_THE_POOL)]
    file: Option<PathBuf>,
    /// The built-in image in your registry, for pools with a network on a cluster that is neither local nor k3d
    #[arg(long, value_name = "REF", value_parser = values::image, requires = "file")]
    gateway_image: Option<String>,
    /// Borrow another installer's controller: write only the profile, and take nothing over
    #[arg(long, conflicts_with_all = ["reclaim", "controller", "controller_image"])]
    adopt: bool,
    /// Revert a hand edit of k3d-gpu's controller image, or use CRDs that an uninstall left behind
    #[arg(long)]
    reclaim: bool,
    /// Do not wait for the controller or the pool
    #[arg(long)]
    no_wait: bool,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// [default: builtin on a local cluster and where it already runs, else upstream]
    #[arg(long, conflicts_with = "controller_image")]
    controller: Option<Choice>,
    /// Run this controller image
    #[arg(long, value_name = "REF", value_parser = values::image)]
    controller_image: Option<String>,
    #[command(flatten)]
    manifest: ManifestFlag,

    /// Warm sandboxes in each pool [default: 1]
    #[arg(long, value_name = "N", help_heading = "The pool")]
    replicas: Option<u16>,
    /// CPU for each sandbox [default: 1]
    #[arg(long, value_name = "Q", value_parser = Quantity::parse_cpu, help_heading = "The pool")]
    cpu: Option<Quantity>,
    /// The memory limit of each sandbox [default: 1Gi]
    #[arg(long, value_name = "Q", value_parser = Quantity::parse_bytes, help_heading = "The pool")]
    memory: Option<Quantity>,
    /// Which cores sandboxes run on
    #[arg(long, default_value = "efficient", help_heading = "The pool")]
    cores: Cores,
    /// The sandboxes' image; it must answer `GET /` on port 8888, unlike one in a pool file
    #[arg(long, value_name = "REF", value_parser = values::image, help_heading = "The pool")]
    image: Option<String>,
    /// Add the pool python-gpu, with one GPU for each sandbox
    #[arg(long, help_heading = "The pool")]
    gpu: bool,

    /// Let sandboxes reach this model endpoint and nothing else [env: OPENAI_BASE_URL, OPENAI_API_KEY]
    #[arg(long, value_name = "URL", help_heading = "Remote mode")]
    remote: Option<Option<String>>,
    /// The model that sandboxes see as OPENAI_MODEL
    #[arg(long, value_name = "NAME", requires = "remote", help_heading = "Remote mode")]
    model: Option<String>,
    /// Read the key from this file, which only its owner may read
    #[arg(long, value_name = "FILE", requires = "remote", help_heading = "Remote mode")]
    api_key_file: Option<PathBuf>,
    /// Leave remote mode, and delete its Secret
    #[arg(long, conflicts_with = "remote", help_heading = "Remote mode")]
    no_remote: bool,
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let Self { adopt, reclaim, replicas, cpu, memory, cores, image, gpu, .. } = self;
        let remote = match self.remote {
            Some(url) => Some(Endpoint::stated(url, self.model, self.api_key_file.as_deref())?),
            None => None,
        };
        let mut install = self.manifest.install_with(self.file.as_deref(), || invocation.connect_and_say())?;
        if let Some(file) = &mut install.profile.file {
            file.gateway_image = self.gateway_image;
        }
        let remote = match remote {
            Some(endpoint) => Some(fitted(endpoint, &install.cluster).await?),
            None => None,
        };
        let chosen = self.controller.map(|choice| match choice {
            Choice::Upstream => Controller::Upstream,
            Choice::Builtin => Controller::Builtin,
        });
        let options = Options {
            adopt,
            reclaim,
            wait: !self.no_wait,
            leave_remote: self.no_remote,
            controller: self.controller_image.map(Controller::Image).or(chosen),
            profile: crate::profile::options::Options { gpu, replicas, cpu, memory, cores, image, remote },
        };
        let mode = mode(self.dry_run);
        let stop = &mut Stop::catch()?;
        if let Some(refusal) = install.supply_images(&options, mode, stop).await? {
            return Ok(Output::Report(refusal));
        }
        let report = up_and_check(&install, &options, mode, stop).await;
        if report.outcome != Outcome::Done || invocation.is_verbose {
            return Ok(Output::Report(report));
        }
        let next = first_run(install.profile.file_pools().first(), gpu);
        Ok(Output::Brief(report, options.wait.then_some(next)))
    }
}

/// Only sandboxes that connect by themselves need its addresses.
async fn fitted(endpoint: Endpoint, cluster: &Connection) -> Result<Endpoint> {
    let Some(gateway) = Abilities::read(cluster).await?.gateway() else { return endpoint.located().await };
    endpoint.check_for_gateway()?;
    Ok(endpoint.through(gateway))
}

fn first_run(pool: Option<&WantedPool>, gpu: bool) -> String {
    const PYTHON: &str = "python3 -c 'print(6 * 7)'";
    match pool {
        Some(pool) if pool.image.is_some() && pool.packages.is_empty() => {
            format!("k3d-gpu sandbox run --pool {} -- sh -c 'echo $((6 * 7))'", pool.name)
        }
        Some(pool) => format!("k3d-gpu sandbox run --pool {} -- {PYTHON}", pool.name),
        None if gpu => "k3d-gpu sandbox run --gpu -- nvidia-smi".into(),
        None => format!("k3d-gpu sandbox run -- {PYTHON}"),
    }
}
