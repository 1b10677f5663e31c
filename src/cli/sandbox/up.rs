//! `sandbox up`.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    apply::{Mode, Outcome},
    cli::{
        invocation::{Invocation, Output},
        values,
    },
    daemons::gateway::endpoint::ModelEndpoint,
    doctor::status::with_checks,
    install::{
        manifest::Manifest,
        observe::Install,
        up::options::{Controller, Options},
    },
    k8s::{Connection, Quantity},
    pool::{
        profile::{PoolFlags, Profile, Remote},
        wanted::{Cores, WantedPool},
    },
    sys::{invocation::user_name, signal::Stop, state::read_text, variables},
};

const POOL_HEADING: &str = "The default pool (an omitted flag keeps its last value)";
const DEFAULT_POOL_FLAGS: [&str; 8] = ["replicas", "cpu", "memory", "cores", "image", "gpu", "remote", "no_remote"];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// kubernetes-sigs/agent-sandbox, as pinned
    Upstream,
    /// This binary, in an image that needs no registry
    Builtin,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Create or update the pools in this pool file; other pools are left alone
    #[arg(short, long, value_name = "FILE", conflicts_with_all = DEFAULT_POOL_FLAGS)]
    file: Option<PathBuf>,
    /// The built-in image in your registry, for the router and for pools with a network, on a cluster that is neither local nor k3d
    #[arg(long, value_name = "REF", value_parser = values::image)]
    gateway_image: Option<String>,
    /// Replace another project's pool of the same name, or another user's remote mode
    #[arg(long)]
    force: bool,
    /// Let sandboxes start on a cluster that does not enforce NetworkPolicy; the pool remembers it until `=false`
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    allow_open_network: Option<bool>,
    /// Use another installer's controller as it is, and add only k3d-gpu's pools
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
    #[arg(long, value_name = "N", help_heading = POOL_HEADING)]
    replicas: Option<u16>,
    /// The CPU that each sandbox reserves and may use [default: reserve 100m, use up to 1]
    #[arg(long, value_name = "Q", value_parser = Quantity::parse_cpu, help_heading = POOL_HEADING)]
    cpu: Option<Quantity>,
    /// The memory limit of each sandbox [default: 1Gi]
    #[arg(long, value_name = "Q", value_parser = Quantity::parse_bytes, help_heading = POOL_HEADING)]
    memory: Option<Quantity>,
    /// Which cores sandboxes run on [default: efficient]
    #[arg(long, help_heading = POOL_HEADING)]
    cores: Option<Cores>,
    /// The sandboxes' image, or `default`; it must answer `GET /` on port 8888, unlike one in a pool file
    #[arg(long, value_name = "REF", value_parser = values::image, help_heading = POOL_HEADING)]
    image: Option<String>,
    /// Add the pool python-gpu, with one GPU for each sandbox
    #[arg(long, help_heading = POOL_HEADING)]
    gpu: bool,

    /// Let sandboxes reach only this model endpoint, with the key kept outside them [env: OPENAI_BASE_URL, OPENAI_API_KEY]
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
        let remote = match self.remote {
            Some(url) => Remote::On(endpoint(url, self.model, self.api_key_file.as_deref())?.into()),
            None if self.no_remote => Remote::Off,
            None => Remote::AsStored,
        };
        let mut install = self.manifest.install(self.file.as_deref(), || invocation.connect_and_say())?;
        let chosen = self.controller.map(|choice| match choice {
            Choice::Upstream => Controller::Upstream,
            Choice::Builtin => Controller::Builtin,
        });
        let options = Options {
            adopt: self.adopt,
            reclaim: self.reclaim,
            wait: !self.no_wait,
            force: self.force,
            allow_open_network: self.allow_open_network,
            controller: self.controller_image.map(Controller::Image).or(chosen),
            gateway_image: self.gateway_image,
            loaded_image: None,
            pool: PoolFlags {
                replicas: self.replicas,
                cpu: self.cpu.map(|cpu| cpu.text),
                memory: self.memory.map(|memory| memory.text),
                cores: self.cores,
                image: self.image,
                gpu: self.gpu,
                remote,
            },
            user: user_name(),
        };
        let stop = &mut Stop::catch()?;
        let mut report = install.up(options, mode(self.dry_run), stop).await?;
        if report.outcome == Outcome::Done && !self.no_wait {
            report = with_checks(report, &install, stop).await;
        }
        if report.outcome != Outcome::Done || invocation.is_verbose {
            return Ok(Output::Report(report));
        }
        let next = first_run(install.profile.file_pools().first(), self.gpu);
        Ok(Output::Brief(report, (!self.no_wait).then_some(next)))
    }
}

/// No error repeats the URL, which may hold a secret of its own.
fn endpoint(url: Option<String>, model: Option<String>, key_file: Option<&Path>) -> Result<ModelEndpoint> {
    let url = url.or_else(|| variables::REMOTE_URLS.into_iter().find_map(|variable| variable.get()));
    let url = url.context("--remote needs the endpoint; give its URL after the flag, or in OPENAI_BASE_URL")?;
    let mut endpoint = ModelEndpoint::at(&url).context("the endpoint's URL")?;
    endpoint.name = model.or_else(|| variables::REMOTE_MODEL.get()).map(|name| name.trim().into());
    let key = match key_file {
        Some(file) => {
            let key = read_text(file)?;
            ensure!(file.metadata()?.mode() & 0o077 == 0, "others can read {0}; run `chmod 600 {0}`", file.display());
            Some(key)
        }
        None => variables::REMOTE_KEY.get(),
    };
    let key = key.filter(|key| !key.trim().is_empty());
    let key = key.context("--remote needs the key; set OPENAI_API_KEY or give --api-key-file")?;
    endpoint.with_key(&key).context("the key")
}

fn first_run(pool: Option<&WantedPool>, gpu: bool) -> String {
    const PYTHON: &str = "python3 -c 'print(6 * 7)'";
    match pool {
        Some(pool) if pool.base_image.is_some() && pool.packages.is_empty() => {
            format!("k3d-gpu sandbox run --pool {} -- sh -c 'echo $((6 * 7))'", pool.name)
        }
        Some(pool) => format!("k3d-gpu sandbox run --pool {} -- {PYTHON}", pool.name),
        None if gpu => "k3d-gpu sandbox run --gpu -- nvidia-smi".into(),
        None => format!("k3d-gpu sandbox run -- {PYTHON}"),
    }
}

#[derive(clap::Args)]
pub(crate) struct ManifestFlag {
    /// The controller's manifest, instead of the built-in one [env: K3D_GPU_SANDBOX]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

impl ManifestFlag {
    /// Files are read before the cluster is, so that a bad one stops the command with no request made.
    /// With a `pool_file`, its pools are the profile.
    pub(super) fn install(
        &self,
        pool_file: Option<&Path>,
        connect: impl FnOnce() -> Result<Connection>,
    ) -> Result<Install> {
        Ok(Install {
            manifest: Manifest::load(self.manifest.as_deref())?,
            profile: pool_file.map_or_else(Profile::load, Profile::of_file)?,
            cluster: connect()?,
        })
    }
}

pub(super) fn mode(dry_run: bool) -> Mode {
    if dry_run { Mode::DryRun } else { Mode::Execute }
}
