//! `sandbox up`: all that stands between its plan and `apply`.

use std::cell::RefCell;

use anyhow::Result;

use super::{
    field_changes, no_registry,
    options::{Options, UP},
    outlook::Outlook,
    setup::Install,
    supply,
    trial::Trials,
    vet,
};
use crate::{
    api::PROFILE_NAMESPACE,
    apply::{
        converge::{Mode, converge},
        plan::Plan,
        report::Report,
    },
    finding::Finding,
    host::invocation::quoted,
    id::Id,
    k8s::kinds,
    process::signal::Stop,
    profile::{
        confinement::CHECK_CONTAINER,
        description::{FIELD_CHANGES, FieldChange},
    },
};

const OPEN_NETWORK_FLAG: &str = "--allow-open-network";

struct Ascent<'a> {
    install: &'a Install,
    options: &'a Options,
    mode: Mode,
    trials: Trials,
    /// Of the first plan that had any. A later one finds them made.
    changes: RefCell<Vec<FieldChange>>,
}

impl Install {
    /// Loads the images that packages and the gateway need. That may take minutes, so the deadline starts afresh. Returns the command's
    /// result if it cannot go on.
    pub(crate) async fn supply_images(
        &mut self,
        options: &mut Options,
        mode: Mode,
        stop: &mut Stop,
    ) -> Result<Option<Report>> {
        let mut refusal = supply::gateway_image(self, options, mode, stop).await?;
        if refusal.is_none() {
            self.cluster = self.cluster.within(self.cluster.timeout());
            refusal = supply::images(self, options, mode, stop).await?;
        }
        self.cluster = self.cluster.within(self.cluster.timeout());
        Ok(refusal.map(|plan| self.naming_file(Report::of_dry_run(plan))))
    }

    pub(crate) async fn bring_up(&self, options: &Options, mode: Mode, stop: &mut Stop) -> Report {
        let ascent = Ascent { install: self, options, mode, trials: Trials::default(), changes: RefCell::default() };
        let mut report = converge(&self.cluster, mode, stop, async || ascent.plan().await).await;
        ascent.trials.clean_up(&self.cluster).await;
        ascent.trials.warnings.take().into_iter().for_each(|warning| report.warn(warning));

        let mut changes = ascent.changes.take();
        changes.retain(|change| report.changes.iter().any(|made| made.object.name == change.pool));
        // The failure stands, with or without the advice.
        if let Ok(ways_out) = no_registry::ways_out(self, options, &report).await {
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
        self.naming_file(report.with(FIELD_CHANGES, changes))
    }

    /// Makes each `sandbox up` that the report offers one for the same pool file.
    fn naming_file(&self, mut report: Report) -> Report {
        if let Some(file) = &self.profile.file {
            let flag = format!(" -f {}", quoted(&file.path.to_string_lossy()));
            report.rewrite_commands(
                |command| if command.starts_with(UP) { format!("{command}{flag}") } else { command.into() },
            );
        }
        report
    }
}

impl Ascent<'_> {
    /// Plans, and refuses what would fail part of the way or leave a pool with no sandbox.
    async fn plan(&self) -> Result<Plan> {
        let Self { install, options, mode, .. } = *self;
        let Outlook { live, abilities, plan } = Outlook::of(install, options).await?;
        let mut problems = vet::users_files(install, &live, &plan).await?;
        // The real run finds this out by trying.
        if mode == Mode::DryRun && options.wait {
            problems.extend(vet::too_large(&plan, &abilities));
        }
        if !problems.is_empty() {
            return Ok(Plan::refusal(
                "this would fail part of the way; correct it, and run the command again",
                problems,
            ));
        }

        let revisions = field_changes::revisions(&live, &plan);
        if self.changes.borrow().is_empty() {
            self.changes.replace(field_changes::of(&revisions));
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
