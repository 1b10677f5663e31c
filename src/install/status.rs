//! `sandbox status`: whose each part is, and whether it works.

use anyhow::Result;

use super::{
    Install,
    observe::core_ids,
    refusal::{self, UP},
};
use crate::{
    api,
    apply::{Detail, Report, health, is_served, wait::View},
    cluster::Abilities,
    finding::{Check, State},
    object::Meta,
    ownership::controller_image,
    profile,
};

pub async fn status(install: &Install) -> Result<Report> {
    report(install, false).await
}

pub(super) async fn report(install: &Install, after_up: bool) -> Result<Report> {
    let (cluster, ids) = (&install.cluster, core_ids());
    let profile = async {
        let abilities = Abilities::read(cluster).await?;
        anyhow::Ok(profile::checks::run(cluster, &abilities, after_up).await)
    };
    // A CRD's status comes only with its whole schema, so discovery is asked instead whether it is served.
    let served = futures::future::join_all(api::KINDS.map(async |kind| is_served(cluster, &kind).await));
    let (live, profile, served) = tokio::join!(install.observe(&ids, Detail::Metadata), profile, served);
    let (live, profile) = (live?, profile?);

    let mut checks = vec![Check::ok("owner", live.owner())];
    let mut a_controller_works = false;
    for (controller, verdict) in live.controllers() {
        let view: View =
            cluster.list_whole(&health::pods_of(controller)).await?.into_iter().chain([controller.clone()]).collect();
        let about = |health: String| format!("{}; runs {}; {health}", verdict.summary(), controller_image(controller));
        let health = health::rollout(&controller.id, &view).health("rolled out").map(about).map_err(about);
        a_controller_works |= health.is_ok();
        checks.push(Check::of(&controller.id, health).fix(format!("kubectl describe {}", controller.id.kubectl())));
    }
    if live.controllers().is_empty() {
        checks.push(Check::new(State::Fail, "controller", format!("there is none on {}", cluster.name)).fix(UP));
    }
    let mut all_served = true;
    for (kind, served) in api::KINDS.iter().zip(served) {
        let id = api::crd_id(kind);
        let health = match (live.get(&id), served?) {
            (None, _) => Err("missing".into()),
            (Some((crd, verdict)), _) if crd.meta.terminating() => Err(format!("{}; Terminating", verdict.summary())),
            (Some((_, verdict)), false) => Err(format!("{}; does not serve {}", verdict.summary(), api::VERSION)),
            (Some((_, verdict)), true) => Ok(verdict.summary()),
        };
        all_served &= health.is_ok();
        // Where nothing is installed, the controller's row has said so.
        checks.extend((live.owner() != "none" || !live.crds().is_empty()).then(|| Check::of(&id, health)));
    }
    if all_served {
        checks.extend(profile?);
    }
    // `--adopt` mends only the profile, and waits for the controller in vain.
    let up = refusal::working_up(&live).filter(|up| !up.ends_with("--adopt") || a_controller_works);
    for check in checks.iter_mut().filter(|_| up.is_none()) {
        check.fix.take_if(|fix| fix.starts_with(UP));
    }
    let mut report = Report::default().with("owner", live.owner());
    report.add_checks(checks);
    if let Some(up) = up {
        report.rewrite_commands(|command| with_up(command, &up));
    }
    Ok(report)
}

fn with_up(command: &str, up: &str) -> String {
    command.strip_prefix(UP).map_or(command.into(), |flags| format!("{up}{flags}"))
}

/// For the failure of a command that does not know whose the controller is: makes any `sandbox up` in it one that works.
pub(crate) async fn fit_advice(install: &Install, report: &mut Report) {
    // The failure stands, with or without this.
    let Ok(live) = install.observe(&core_ids(), Detail::Metadata).await else { return };
    if let Some(up) = refusal::working_up(&live) {
        report.rewrite_commands(|command| with_up(command, &up));
    }
}
