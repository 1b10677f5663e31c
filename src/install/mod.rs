//! agent-sandbox itself: observe, plan, and hand the plan to `apply`.

mod crd;
mod inventory;
mod key_holders;
mod manifest;
mod no_registry;
mod observe;
mod plan_down;
mod plan_up;
mod refusal;
mod schema;
mod status;
mod vet;

use anyhow::Result;

pub use inventory::{Contents, Inventory};
pub use manifest::Manifest;
pub use plan_down::plan_down;
pub use plan_up::{Controller, Options, plan_up};
pub(crate) use status::fit_advice;
pub use status::status;

use crate::{
    apply::{Connection, Detail, Mode, Plan, Report, converge},
    cluster::Abilities,
    profile::Profile,
    signal::Stop,
};

/// What a command works on: one cluster, one manifest and one profile.
pub struct Install {
    pub cluster: Connection,
    pub manifest: Manifest,
    pub profile: Profile,
}

impl Install {
    pub async fn up(&self, options: &Options, mode: Mode, stop: &mut Stop) -> Report {
        let mut report = converge(&self.cluster, mode, stop, async || self.plan_up(options, mode).await).await;
        // The failure stands, with or without the advice.
        if let Ok(ways_out) = no_registry::ways_out(&self.cluster, options, &report).await {
            report.ways_out.extend(ways_out);
        }
        if report.succeeded() && mode == Mode::Execute && options.wait {
            tokio::select! {
                checks = status::report(self, true) => match checks {
                    Ok(status) => report.add_checks(status.checks),
                    Err(error) => report.fail(error),
                },
                _ = stop.received() => report.warn("interrupted after all was done; `k3d-gpu sandbox status` shows it".into()),
            }
        }
        report
    }

    async fn plan_up(&self, options: &Options, mode: Mode) -> Result<Plan> {
        let ids = [self.manifest.ids(), self.profile.ids()].concat();
        let (mut live, abilities, limit_ranges) =
            tokio::try_join!(self.observe(&ids, Detail::Whole), Abilities::read(&self.cluster), self.limit_ranges())?;
        live.add_bystanders(limit_ranges);
        let plan = plan_up(&self.cluster.name, &self.manifest, &self.profile, options, &live, &abilities)?;
        let mut problems = vet::users_files(self, &live, &plan).await?;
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
        key_holders::guard(self, options, &live, plan).await
    }

    pub async fn down(&self, mode: Mode, stop: &mut Stop) -> Report {
        converge(&self.cluster, mode, stop, async || {
            let (live, inventory) = inventory::take(self).await?;
            Ok(plan_down(&self.cluster.name, &self.manifest.ids(), &self.profile.ids(), &live, &inventory))
        })
        .await
    }

    /// `none`, `k3d-gpu` or `other`, with the evidence for `other` as what is kept.
    pub async fn owner(&self) -> Result<Report> {
        let live = self.observe(&observe::core_ids(), Detail::Metadata).await?;
        let kept = [live.foreign_controllers(), live.foreign_crds(false)].concat();
        Ok(Report { kept, ..Report::default() }.with("owner", live.owner()))
    }
}
