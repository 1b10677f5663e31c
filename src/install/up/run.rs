//! `sandbox up`, from top to bottom.

use std::{cell::RefCell, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;

use super::{images, options::Options, snapshot::Snapshot, trial, trial::Trials, validate};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SYSTEM_NAMESPACE},
    apply::{Mode, Plan, Report, converge},
    cluster::{abilities::Abilities, advice},
    finding::Finding,
    id::Id,
    install::observe::Install,
    k8s::{PodExt, kinds},
    pool::{
        description,
        description::{FIELD_CHANGES, FieldChange},
        network::CHECK_CONTAINER,
    },
    sys::{invocation::on_cluster, signal::Stop},
};

const OPEN_NETWORK_FLAG: &str = "--allow-open-network";

struct Planner<'a> {
    install: &'a Install,
    options: &'a Options,
    mode: Mode,
    trials: Trials,
    /// Of the first plan that had any. A later one finds them made.
    changes: RefCell<Vec<FieldChange>>,
}

impl Install {
    /// In this order:
    /// 1. loads the images that the gateway, the router and the pools need (`images.rs`), which may take a sandbox (`setup.rs`);
    /// 2. observes the cluster (`snapshot.rs`), and plans or refuses (`plan.rs`);
    /// 3. validates what the API server cannot yet (`validate.rs`), and tries a pod of each changed pool (`trial.rs`);
    /// 4. has `apply` execute the plan, and goes back to 2 whenever the cluster has changed;
    /// 5. adds the ways out of a failure.
    pub(crate) async fn up(&mut self, mut options: Options, mode: Mode, stop: &mut Stop) -> Result<Report> {
        images::name_images(self).await?;
        options.loaded_image = images::load_builtin(self, &options, mode, stop).await?;
        // Each load may have taken minutes.
        self.cluster = self.cluster.afresh();
        let mut report = images::load(self, &options, mode, stop).await?;
        self.cluster = self.cluster.afresh();
        if report.succeeded() {
            let applied = self.apply(&options, mode, stop).await;
            report = Report { changes: [report.changes, applied.changes].concat(), ..applied };
        }
        if let Some(file) = &self.profile.file {
            advice::name_pool_file(&mut report, &file.path);
        }
        Ok(report)
    }

    pub(super) async fn apply(&self, options: &Options, mode: Mode, stop: &mut Stop) -> Report {
        let planner = Planner { install: self, options, mode, trials: Trials::default(), changes: RefCell::default() };
        let mut report = converge(&self.cluster, mode, stop, async || planner.plan().await).await;
        planner.trials.clean_up(&self.cluster).await;
        planner.trials.warnings.take().into_iter().for_each(|warning| report.warn(warning));

        let mut changes = planner.changes.take();
        changes.retain(|change| report.changes.iter().any(|made| made.object.name == change.pool));
        // The failure stands, with or without the advice.
        if let Ok(ways_out) = ways_without_registry(self, options, &report).await {
            report.ways_out.extend(ways_out);
        }
        let is_of_a_sandbox = |id: &Id| id.kind == kinds::POD && id.is_in(PROFILE_NAMESPACE);
        let names_check =
            |it: &Finding| it.evidence.contains(OPEN_NETWORK_FLAG) || it.evidence.contains(CHECK_CONTAINER);
        if report.problems.iter().any(names_check) {
            let command = format!("{} {OPEN_NETWORK_FLAG}", options.command());
            report.ways_out.push((command, "let these pools' sandboxes start, whatever they can reach".into()));
        } else if options.pool.image.is_some()
            && report.problems.iter().filter_map(|it| it.object.as_ref()).any(is_of_a_sandbox)
        {
            report
                .ways_out
                .push(("name the image in a pool file".into(), "if it serves no port 8888; see -f in --help".into()));
        }
        report.with(FIELD_CHANGES, changes)
    }
}

impl Planner<'_> {
    /// Plans, and refuses what would fail part of the way or leave a pool with no sandbox.
    async fn plan(&self) -> Result<Plan> {
        let Self { install, options, mode, .. } = *self;
        let Snapshot { live, abilities, plan } = Snapshot::of(install, options).await?;
        if let Some(refusal) = validate::refusal_by_pod_security(&install.cluster, &plan).await {
            return Ok(refusal);
        }
        let mut problems = validate::check_users_files(install, &live, &plan).await?;
        // The real run finds this out by trying.
        if mode == Mode::DryRun && options.wait {
            problems.extend(validate::too_large(&plan, &abilities));
        }
        if !problems.is_empty() {
            return Ok(Plan::refusal(
                "this would fail part of the way; correct it, and run the command again",
                problems,
            ));
        }

        let revisions = trial::revisions(&live, &plan);
        if self.changes.borrow().is_empty() {
            let changes = revisions.iter().flat_map(|it| description::changes(it.pool, &it.old, &it.new));
            let new =
                validate::written(&plan).filter(|it| it.id.kind == api::TEMPLATE && live.object(&it.id).is_none());
            self.changes.replace(changes.chain(new.filter_map(description::volumes_of_new)).collect());
        }
        if mode == Mode::Execute && options.wait {
            let problems = self.trials.run(&install.cluster, &live, &plan, &revisions).await?;
            if !problems.is_empty() {
                return Ok(Plan::refusal(
                    "a sandbox with this change does not start, so the pools stay as they are",
                    problems,
                ));
            }
        }
        Ok(plan)
    }
}

/// Each way is a command and its effect. There are none unless one of the report's problems is a failed pull.
async fn ways_without_registry(install: &Install, options: &Options, report: &Report) -> Result<Vec<(String, String)>> {
    let cluster = install.cluster.within(Duration::from_secs(5));
    let blocked = report.problems.iter().filter_map(|problem| problem.object.as_ref()).find(|id| id.kind == kinds::POD);
    let Some(pod) = blocked else { return Ok(Vec::new()) };
    if !cluster.get_as::<Pod>(pod).await?.is_some_and(|pod| pod.cannot_pull()) {
        return Ok(Vec::new());
    }
    let abilities = Abilities::read(&cluster).await?;
    let mut ways = Vec::new();
    let name = cluster.name.strip_prefix("k3d-").filter(|_| abilities.is_our_k3d());
    if let Some(name) = name
        && cfg!(target_os = "linux")
        && options.pool.image.is_none()
    {
        let up = if options.adopt { "sandbox up --adopt" } else { "sandbox up --controller builtin" };
        let line =
            format!("k3d-gpu {} && k3d-gpu {}", on_cluster("image import --builtin", name), on_cluster(up, name));
        ways.push((line, "use the built-in images, which need no registry".into()));
    }
    let flags = match (options.adopt, &install.profile.file) {
        (true, None) => "--adopt --image REF",
        (false, None) => "--controller-image REF --image REF",
        (false, Some(_)) if pod.is_in(SYSTEM_NAMESPACE) => "--controller-image REF",
        // The file names the pool's image.
        (_, Some(_)) => return Ok(ways),
    };
    ways.push((format!("k3d-gpu sandbox up {flags}"), "use images from a registry that the nodes can reach".into()));
    Ok(ways)
}
