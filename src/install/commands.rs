//! `sandbox up`, `down` and `owner`: observe, plan, and hand the plan to `apply`.

use anyhow::Result;

use super::{
    inventory, key_holders, no_registry,
    observe::{core_ids, limit_ranges, observe},
    options::Options,
    plan_down::plan_down,
    plan_up::plan_up,
    setup::Install,
    vet,
};
use crate::{
    apply::{
        converge::{Mode, converge},
        plan::Plan,
        report::Report,
    },
    cluster::abilities::Abilities,
    k8s::source::Detail,
    process::signal::Stop,
};

impl Install {
    pub(crate) async fn bring_up(&self, options: &Options, mode: Mode, stop: &mut Stop) -> Report {
        let mut report = converge(&self.cluster, mode, stop, async || self.plan_up(options, mode).await).await;
        // The failure stands, with or without the advice.
        if let Ok(ways_out) = no_registry::ways_out(&self.cluster, options, &report).await {
            report.ways_out.extend(ways_out);
        }
        report
    }

    async fn plan_up(&self, options: &Options, mode: Mode) -> Result<Plan> {
        let ids = self.ids();
        let (mut live, abilities, limit_ranges) = tokio::try_join!(
            observe(self, &ids, Detail::Whole),
            Abilities::read(&self.cluster),
            limit_ranges(&self.cluster)
        )?;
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
        let live = observe(self, &core_ids(), Detail::Metadata).await?;
        let kept = [live.foreign_controllers(), live.foreign_crds(false)].concat();
        Ok(Report { kept, ..Report::default() }.with("owner", live.owner()))
    }
}
