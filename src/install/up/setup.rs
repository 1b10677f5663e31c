//! Runs a pool's `setup`, and installs the packages that this machine cannot, in a sandbox. That is of a temporary pool, so
//! it is confined as any other, and the pool itself goes on as it was until its image is made.

use std::{cell::RefCell, net::ToSocketAddrs, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{empty, sink};
use tokio_util::{io::InspectWriter, sync::CancellationToken};

use super::options::Options;
use crate::{
    api,
    api::PROFILE_NAMESPACE,
    apply::{Mode, Report},
    daemons::{
        gateway::{
            addresses::{Reach, reach_of},
            destination::MACHINE,
        },
        node::requests::TimeLimits,
    },
    finding::reworded,
    image::pip::{PipCommand, PipInstall, UPLOADS},
    install::observe::Install,
    k8s::{ContainerExt, Detail, PodExt},
    pool::{description::Description, setup::temporary_pool, wanted::WantedPool},
    sandbox::{
        claim::{Claim, ClaimOptions},
        copy::upload::upload,
        handle::Handle,
        job::{Caller, Job},
        list,
        runner::{Streams, read_script},
    },
    sys::{
        programs::last_lines,
        progress::{Activity, say},
        signal,
        signal::Stop,
    },
};

const LONGEST_STEP: Duration = Duration::from_secs(3600);
const SHOWN_LINES: usize = 10;
const LONGEST_LINE: usize = 2000;

pub(super) struct Setup<'a> {
    pub(super) pool: &'a WantedPool,
    temporary: WantedPool,
    pip: Option<PipInstall>,
}

impl<'a> Setup<'a> {
    /// Unless it `installs_packages`, the `base` image has them.
    pub(super) fn new(pool: &'a WantedPool, base: String, installs_packages: bool) -> Result<Self> {
        let needs_pip = installs_packages && !pool.packages.is_empty();
        let pip = needs_pip.then(|| PipInstall::new(&pool.packages, MACHINE)).transpose()?;
        Ok(Self { pool, temporary: temporary_pool(pool, base), pip })
    }

    /// The pool's own network, and the package indexes.
    fn with_network(&self) -> WantedPool {
        let mut pool = self.temporary.clone();
        let Some(pip) = &self.pip else { return pool };
        // A name alone leads only to public addresses.
        let addresses = pip.hosts.iter().flat_map(ToSocketAddrs::to_socket_addrs).flatten();
        let private =
            addresses.filter(|socket| reach_of(socket.ip()) != Reach::Public).map(|socket| socket.to_string());
        pool.network.allow.extend(pip.hosts.iter().cloned().chain(private).filter_map(|entry| entry.try_into().ok()));
        pool.network.host_ports.extend(&pip.host_ports);
        pool
    }

    /// Calls `work` with a new sandbox. The report has what else was installed for that, or why there is none.
    pub(super) async fn in_sandbox(
        &self,
        install: &Install,
        options: &Options,
        stop: &mut Stop,
        work: impl AsyncFnOnce(&Handle) -> Result<()>,
    ) -> Result<Report> {
        let name = &self.temporary.name;
        let profile = install.profile.with_only(self.with_network());
        let mut install = Install { cluster: install.cluster.afresh(), manifest: install.manifest.clone(), profile };
        // The pool remembers the flag.
        let template =
            install.cluster.get(&api::TEMPLATE.at(PROFILE_NAMESPACE, &self.pool.name), Detail::Whole).await?;
        let allow_open_network =
            options.allow_open_network.or(template.map(|it| Description::of(&it).allow_open_network));
        let mut report =
            install.apply(&Options { wait: true, allow_open_network, ..options.clone() }, Mode::Execute, stop).await;
        let is_made = !report.changes.is_empty();
        let mut outcome = Ok(());
        if report.succeeded() {
            let claim = Claim::new(
                &install.cluster.afresh(),
                ClaimOptions { pool: Some(name.clone()), ..ClaimOptions::default() },
            );
            let working = async { claim.renewing(work(&claim.acquire().await?)).await };
            outcome = stop.or_interrupted(working, "no pool was changed").await;
            // If this fails, it goes with its pool.
            let _ = claim.release().await;
        }
        signal::forget();
        install.cluster = install.cluster.afresh();
        if is_made && !install.down(Some(name), true, Mode::Execute, stop).await.succeeded() {
            say(format!("warning: pool {name} is left; `k3d-gpu sandbox down --pool {name}` removes it"));
        }
        outcome.map_err(|error| reworded(error, |why| format!("cannot set up pool {}: {why}", self.pool.name)))?;
        report.changes.retain(|change| !change.object.name.ends_with(name));
        Ok(Report { warnings: Vec::new(), details: Default::default(), ..report })
    }

    /// Wheels come first, since the lines may use them. What must be built comes last, since they may bring its compiler.
    pub(super) async fn run(&self, sandbox: &Handle) -> Result<()> {
        let step = Activity::start(format!("setting up pool {}", self.pool.name));
        for local in self.pip.iter().flat_map(|pip| &pip.uploads) {
            let folder = format!("{UPLOADS}{}/", local.parent().unwrap_or(local).display());
            upload(sandbox, local, &folder, None, &CancellationToken::new()).await?;
        }
        let mut unfinished = None;
        if let Some(pip) = &self.pip {
            step.detail("installing its packages");
            unfinished = (!self.install_wheels(sandbox, pip).await).then_some(pip);
        }
        for (index, line) in self.pool.setup.iter().enumerate() {
            self.show(&format!("$ {line}"));
            let job = Job { words: ["sh", "-c", line].map(String::from).into(), ..Job::default() };
            let outcome = self.run_step(sandbox, job, true).await;
            outcome.with_context(|| format!("line {} of its setup, `{line:.200}`", index + 1))?;
        }
        // The lines may have brought pip itself.
        if let Some(pip) = unfinished
            && !(pip.has_logins() && !self.pool.setup.is_empty() && self.install_wheels(sandbox, pip).await)
        {
            let logins = if pip.has_logins() { ", which builds a package without your logins" } else { "" };
            self.run_step(sandbox, job_of(pip.building()), true).await.with_context(|| format!("pip{logins}"))?;
        }
        read_script(sandbox, "rm -rf /tmp/.k3d-gpu-*", &[], &[], 0).await?;
        step.done();
        Ok(())
    }

    async fn install_wheels(&self, sandbox: &Handle, pip: &PipInstall) -> bool {
        let output = self.run_step(sandbox, job_of(pip.of_wheels()), false).await;
        output.map(|output| self.show(&last_lines(&output, 1))).is_ok()
    }

    fn show(&self, line: &str) {
        say(format!("pool {}: {line}", self.pool.name));
    }

    /// Returns the end of its output.
    async fn run_step(&self, sandbox: &Handle, job: Job, is_shown: bool) -> Result<String> {
        let variables = vec![("DEBIAN_FRONTEND".into(), "noninteractive".into())];
        let job = Job { variables, limits: TimeLimits { wall: Some(LONGEST_STEP), cpu: None }, ..job };
        let last = RefCell::new(String::new());
        let take_line = |line: &[u8]| {
            let line = String::from_utf8_lossy(line);
            let line = self.pip.as_ref().map_or(line.to_string(), |pip| pip.without_secrets(&line));
            let line = format!("{:.LONGEST_LINE$}", anstream::adapter::strip_str(line.trim_end()).to_string());
            if is_shown && !line.is_empty() {
                self.show(&line);
            }
            last.replace_with(|last| last_lines(&format!("{last}\n{line}"), SHOWN_LINES));
        };
        let mut pending = [Vec::new(), Vec::new()];
        let [stdout, stderr] = pending.each_mut().map(|pending| {
            InspectWriter::new(sink(), |data: &[u8]| {
                for piece in data.split_inclusive(|byte| b"\n\r".contains(byte)) {
                    pending.extend(piece.iter().take((16 * LONGEST_LINE).saturating_sub(pending.len())));
                    if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                        take_line(&std::mem::take(pending));
                    }
                }
            })
        });
        let result =
            job.run(sandbox, Caller::quiet(Streams::new(empty(), stdout, stderr), &CancellationToken::new())).await;
        pending.iter().for_each(|rest| take_line(rest));
        let output = last.take();
        match (result.error, result.exit_code) {
            (Some(error), _) => Err(error),
            (None, 0) => Ok(output),
            (None, code) => {
                let why =
                    result.note.unwrap_or(format!("it ended with exit code {code}")).replace("--timeout", "an hour");
                bail!("{why}{}. Its last output:\n{}", self.refusals(sandbox).await, output.trim_start())
            }
        }
    }

    /// What to add to the error of a step that the gateway has refused something.
    async fn refusals(&self, sandbox: &Handle) -> String {
        let records = list::traffic(&sandbox.cluster.afresh()).await.ok().flatten().unwrap_or_default();
        let refused = records.iter().filter(|record| record.pool == self.temporary.name && !record.allowed);
        let hosts = std::collections::BTreeSet::from_iter(refused.map(|record| record.host.as_str()));
        if hosts.is_empty() {
            return String::new();
        }
        format!(
            "; it could not reach {:.300}, which `allow` or `hostPorts` must list",
            Vec::from_iter(hosts).join(", ")
        )
    }
}

fn job_of(PipCommand { words, files }: PipCommand) -> Job {
    Job { words, files, ..Job::default() }
}

/// As much of its image's configuration as a sandbox shows: the variables that its pod does not set, and its folder.
pub(super) async fn configuration_of(sandbox: &Handle) -> Result<Value> {
    let printed = read_script(sandbox, r#"printf '%s\0' "$PWD"; cat /proc/1/environ"#, &[], &[], 1 << 20).await?;
    let printed = String::from_utf8_lossy(&printed);
    let mut parts = printed.split_terminator('\0');
    let folder = parts.next();
    let is_of_image = |variable: &&str| {
        let name = variable.split('=').next().unwrap_or_default();
        let is_of_pod = sandbox.pod.containers().iter().any(|container| container.variable(name).is_some());
        !is_of_pod && !name.starts_with("KUBERNETES_") && !["HOSTNAME", "HOME", "PWD", "SHLVL", "_"].contains(&name)
    };
    Ok(json!({"WorkingDir": folder, "Env": Vec::from_iter(parts.filter(is_of_image))}))
}
